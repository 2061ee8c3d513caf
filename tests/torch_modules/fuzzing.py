"""Damages .pt2 files at random. Each must open, or get a clear error, and soon.

PYTHONPATH=tests python -m torch_modules.fuzzing SECONDS FILE...
"""

import json
import random
import sys
import tempfile
import time
import zipfile
from itertools import count
from pathlib import Path

import netsharp as ns

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    3,
    7,
    10**6,
    2**31,
    -(2**63),
    1e300,
    "",
    "NaN",
    "../x",
    [],
    {},
    [0],
    [10**9],
]


def rewritten(source, target, members):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            if (data := members.get(name, old.read(name))) is not None:
                new.writestr(name, data)
    return target


def places(value):
    """Every item of a JSON document, as its container and its key."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if key not in ("metadata", "device"):
            yield value, key
            if isinstance(item, dict | list):
                yield from places(item)


def damaged(source, target, seed):
    rng = random.Random(seed)
    if seed % 10 == 0:
        data = bytearray(source.read_bytes())
        for _ in range(3):
            data[-rng.randrange(1, len(data)) // rng.choice([1, 50])] = rng.randrange(256)
        target.write_bytes(data[: rng.choice([None, None, rng.randrange(len(data))])])
        return target
    with zipfile.ZipFile(source) as file:
        suffix = rng.choice(["", "config.json", *["model.json"] * 6])
        data = file.read(name := rng.choice([x for x in file.namelist() if x.endswith(suffix)]))
    if not suffix:
        return rewritten(
            source, target, {name: rng.choice([None, data[: len(data) // 2], rng.randbytes(len(data))])}
        )
    document = json.loads(data)
    every = list(
        places(
            document["graph_module"]["graph"]["nodes"] if seed % 2 and suffix == "model.json" else document
        )
    )
    for container, key in rng.sample(every, rng.choice([1, 1, 3])):
        alike = [x[k] for x, k in every if k == key and not isinstance(x[k], dict | list)]
        container[key] = rng.choice(rng.choice([ODD_VALUES, alike or ODD_VALUES]))
    return rewritten(source, target, {name: json.dumps(document).encode()})


if __name__ == "__main__":
    sources, end, opened = list(map(Path, sys.argv[2:])), time.process_time() + float(sys.argv[1]), 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in count():
            if (start := time.process_time()) > end:
                sys.exit(print(f"{seed:,} files, of which {opened:,} opened"))
            path = damaged(random.Random(seed).choice(sources), Path(folder, "damaged.pt2"), seed)
            try:
                opened += bool(ns.load(path))
            except ns.NetsharpError:
                pass
            except Exception as error:
                print(f"seed {seed}: {error!r:.200}")
            if time.process_time() > start + 2:
                print(f"seed {seed} is slow")
