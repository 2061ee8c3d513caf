"""Fuzzes the readers of CNTK's model files, for so many seconds from a seed:

    PYTHONPATH=tests python -m cntk_files.fuzzing 600 1

A file that breaks something is saved in the working folder.
"""

import random
import re
import sys
import time
from math import prod
from pathlib import Path

import numpy as np
from cntk_files.recording import recorded
from cntk_files.recording_sequences import ARCHIVE
from cntk_files.writing import dictionary, pack

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.cntk import load_model
from netsharp.cntk.conversion import as_model
from netsharp.cntk.model_files.v2 import read_dictionary
from netsharp.errors import NetsharpError

NUMBERS = [0, 1, 2, 3, 4, 5, 7, 16, 100, -1, -2, -3, 2**16, 2**27, 2**30, *range(2**31 - 5, 2**31), -(2**31)]
ODD_VALUES = [
    None,
    True,
    False,
    0.5,
    -1.0,
    float("nan"),
    float("inf"),
    "",
    "batch",
    "sequence",
    [],
    (),
    {},
    2**62,
    np.ones(2),
]
_WORD = re.compile(rb"(?:[!-~]\0){2,}\0\0")
_MOST_VALUES = 20_000


def seeds(version):
    results = (*recorded().values(), *recorded(ARCHIVE).values())
    return [result[version] for result in results if version in result]


def mutated_v1(content, others, rng):
    """Most changes keep the file's structure, so that they reach the operations."""
    data = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        words, choice = list(_WORD.finditer(bytes(data))), rng.random()
        word = rng.choice(words) if words else re.match(b"", b"")
        at = min(len(data), word.end() + rng.choice([4, 1]) * rng.randrange(30))
        if choice < 0.5:
            data[at : at + 4] = pack("i", rng.choice(NUMBERS))
        elif choice < 0.65:
            data[at : at + 1] = [rng.randrange(256)]
        elif choice < 0.95:
            donors = _WORD.findall(rng.choice([content, rng.choice(others)]))
            alike = [donor for donor in donors if donor[:2].isupper() == word[0][:2].isupper()]
            data[word.start() : word.end()] = rng.choice(alike or donors)
        else:
            del data[at : at + rng.choice([1, 8, len(data)])]
    return bytes(data)


def _places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from _places(item)


def mutated_v2(content, others, rng):
    top = read_dictionary(content)
    for _ in range(rng.randint(1, 3)):
        places = list(_places(top))
        parent, key = rng.choice([(parent, key) for parent, key in places if key not in ("version", "type")])
        old = parent[key]
        if rng.random() < 0.1:
            del parent[key]
        elif rng.random() < 0.15:
            parent[key] = rng.choice(ODD_VALUES)
        elif type(old) is int:
            parent[key] = rng.randrange(98) if key == "op" else rng.choice(NUMBERS)
        elif type(old) is tuple:
            sizes = [rng.choice([size, size, rng.choice(NUMBERS)]) for size in (*old, 1)]
            parent[key] = tuple(sizes[: rng.choice([len(old), len(old), rng.randint(0, len(sizes))])])
        elif isinstance(old, np.ndarray):
            parent[key] = np.ones([rng.randint(1, 3) for _ in range(rng.randrange(5))])
        elif not isinstance(old, dict | list):
            parent[key] = rng.choice([other[at] for other, at in places if type(other[at]) is type(old)])
    return dictionary(top)


MUTATIONS = {"v1": mutated_v1, "v2": mutated_v2}


def check(content):
    """Whether the file becomes a model. If so it must run, and otherwise be refused in one short line."""
    try:
        predictor = as_model(load_model(content)).predictor
    except NetsharpError as error:
        assert str(error).isprintable() and len(str(error)) < 1500
        return False
    roots = predictor.program.roots
    if all(abs(prod(node.shape)) <= _MOST_VALUES for node in g.walk(roots)):
        rows = {name: np.ones((2, *x.shape[1:]), x.dtype) for name, x in predictor.program.inputs.items()}
        with np.errstate(all="ignore"):
            results = evaluate(roots, predictor.arrays | rows)
        assert all(len(result) == 2 for result in results)
    return True


def main(seconds, seed):
    rng, files = random.Random(seed), {version: seeds(version) for version in MUTATIONS}
    end, tried, loaded = time.monotonic() + seconds, 0, 0
    while time.monotonic() < end:
        version = rng.choice(list(files))
        content, start = MUTATIONS[version](rng.choice(files[version]), files[version], rng), time.monotonic()
        try:
            tried, loaded = tried + 1, loaded + check(content)
            assert time.monotonic() - start < 5, "too slow"
        except Exception as error:
            Path(f"failure-{seed}-{tried}.model").write_bytes(content)
            print(f"failure-{seed}-{tried}.model: {error!r:.200}")
    print(f"{tried:,} files, of which {loaded:,} loaded")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
