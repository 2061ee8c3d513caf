"""The network that is chosen for series, beside MiniRocket, on the classification sets that aeon ships.

    python -m venv aeon && aeon/bin/pip install aeon          apart, since its Numba holds llvmlite back
    python -m benchmarks.series aeon/bin/python               all the sets, in about four minutes
    python -m benchmarks.series aeon/bin/python GunPoint --seeds 2 --threads 1 --alone
    python -m benchmarks.series aeon/bin/python --sizes       made-up series, from few rows to many

Each set has its own split, and accuracy is the mean over the seeds. The peer is aeon's MiniRocketClassifier
with its defaults, on as many threads. It takes only rows of one length, so others are padded with zeros for
it, as aeon's Padder does.

Times leave out imports. "Warm" is the best of the later fits in one process. "First" is a fit and a
prediction in a new process, with the library's cache of compiled code filled, and "cold" is the same with
that cache empty. Numba compiles alike for every set of one channel, and for every set of several, so
MiniRocket's cold time is measured only for the first of each.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import machine
from benchmarks.processes import run_command
from benchmarks.report import Report
from netsharp.data.formats.ts import read_ts

SETS = (
    *("ACSF1", "ArrowHead", "BasicMotions", "Covid3Month_disc", "GunPoint", "ItalyPowerDemand"),
    *("JapaneseVowels", "OSULeaf", "PickupGestureWiimoteZ", "UnitTest"),
)
SIZES = ((20, 16, 1), (200, 5000, 1), (500, 128, 100), (2000, 128, 6), (50_000, 128, 3))
"""Rows, steps and channels."""
_JOB = str(Path(__file__).parent / "peers" / "series_job.py")
_LONGEST = 300
_MOST_ROWS_FOR_PEER = 5000
"""MiniRocketClassifier's head takes minutes and gigabytes beyond this."""
_FOLDER_OF_AEON = "import importlib.util as x; print(x.find_spec('aeon').submodule_search_locations[0])"


def shipped(folder: Path, name: str) -> dict[str, np.ndarray]:
    """A set's two parts, with every row padded to the longest."""
    parts = {x: read_ts(folder / name / f"{name}_{x.upper()}.ts", labelled=True) for x in ("train", "test")}
    longest, arrays = max(len(row) for rows, *_ in parts.values() for row in rows), {}
    for part, (rows, labels, _) in parts.items():
        X = np.array([np.pad(row, ((0, longest - len(row)), (0, 0))) for row in rows], np.float32)
        arrays |= {f"X_{part}": X, f"y_{part}": labels, f"lengths_{part}": [len(row) for row in rows]}
    return arrays


def made_up(rows: int, steps: int, channels: int) -> dict[str, np.ndarray]:
    """Drifting noise, in which each of six classes has a shape of its own, at any place and of any width."""
    rng, arrays = np.random.default_rng(0), {}
    shapes, where = rng.normal(size=(6, 8)), rng.integers(channels, size=6)
    for part, count in (("train", rows), ("test", 1000)):
        X, y = rng.standard_normal((count, steps, channels), np.float32), np.arange(count) % 6
        X += X.cumsum(1) / steps**0.5
        for row, label in zip(X, y, strict=True):
            width = int(max(8, steps / 4) * rng.uniform(0.8, 1.25))
            start, places = rng.integers(steps - width + 1), np.linspace(0, 7, width)
            shape = np.interp(places, np.arange(8), shapes[label]) * 2
            row[start : start + width, where[label]] += shape
        arrays |= {f"X_{part}": X, f"y_{part}": y, f"lengths_{part}": np.full(count, steps)}
    return arrays


def runs(python: str, learner: str, data: Path, threads: int, seeds: int, cache: Path) -> np.ndarray:
    """For each seed: the accuracy, and the seconds to fit and to predict."""
    environment = dict.fromkeys(("NETSHARP_CACHE_DIR", "NUMBA_CACHE_DIR"), str(cache))
    environment |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    command = [python, _JOB, learner, str(data), str(threads), str(seeds)]
    return np.array(json.loads(run_command(command, environment, _LONGEST).output))


def cases(options: argparse.Namespace) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    if options.sizes:
        yield from (("made up", made_up(*size)) for size in SIZES)
        return
    package = Path(run_command([options.python, "-c", _FOLDER_OF_AEON], {}).output.strip())
    yield from ((name, shipped(package / "datasets" / "data", name)) for name in options.sets or SETS)


def cells(figures: Sequence[float]) -> list[str]:
    accuracy, fit, predict, first, cold = figures
    return [f"{accuracy:.1%}", f"{fit:.3f}", f"{predict:.3f}", f"{first:.2f}", f"{cold:.1f}" if cold else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", help="the Python of an environment that has aeon")
    parser.add_argument("sets", nargs="*", help=f"some of {', '.join(SETS)}")
    parser.add_argument("--seeds", type=int, help="at least 2; by default 5, or 2 with --sizes")
    parser.add_argument("--threads", type=int, default=machine.CORES)
    parser.add_argument("--sizes", action="store_true", help="use made-up series of several sizes")
    parser.add_argument("--alone", action="store_true", help="leave MiniRocket out")
    options = parser.parse_args()
    seeds = max(2, options.seeds or (2 if options.sizes else 5))
    learners = {"netsharp": sys.executable} | ({} if options.alone else {"minirocket": options.python})

    report = Report(machine.description())
    times = "Warm fit, s", "Warm prediction, s", "First, s", "Cold, s"
    report.table("Series", "Set", "Rows, steps, channels", "Learner", "Accuracy", *times)
    found: dict[str, list[list[float]]] = {learner: [] for learner in learners}
    with tempfile.TemporaryDirectory() as temporary:
        for number, (name, arrays) in enumerate(cases(options)):
            np.savez(data := Path(temporary, "data.npz"), **arrays)
            shape = arrays["X_train"].shape
            for learner, python in learners.items():
                if learner != "netsharp" and shape[0] > _MOST_ROWS_FOR_PEER:
                    continue
                cache = Path(temporary, f"{learner} {number if learner == 'netsharp' else shape[2] > 1}")
                job = python, learner, data, options.threads
                cold = 0 if cache.exists() else runs(*job, 1, cache)[0, 1:].sum()
                each = runs(*job, seeds, cache)
                found[learner].append([each[:, 0].mean(), *each[1:, 1:].min(0), each[0, 1:].sum(), cold])
                report.row(name, " x ".join(f"{x:,}" for x in shape), learner, *cells(found[learner][-1]))
    for learner, figures in () if options.sizes else found.items():
        accuracies, *seconds = np.transpose(figures)
        means = [geometric_mean(x[x > 0]) for x in seconds]
        report.row("Mean; geometric for times", "", learner, *cells([accuracies.mean(), *means]))


if __name__ == "__main__":
    main()
