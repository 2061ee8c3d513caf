"""The command line of the benchmarks."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import benchmarks
from benchmarks import machine
from benchmarks.datasets import MNIST_FOLDER, SOURCES
from benchmarks.networks import perceptron
from benchmarks.peers import PEERS
from benchmarks.report import Report, print_saved
from benchmarks.steady_state import measure_steady_state
from benchmarks.targets import BUNDLE_TARGETS, DENSE_TARGETS, TARGETS
from benchmarks.tasks import Task
from benchmarks.time_to_accuracy import measure_time_to_accuracy
from benchmarks.waiting import measure_compile_time, measure_help_time, measure_parse_time
from benchmarks.whole_command import measure_whole_command

PARTS = ("steady", "command", "accuracy", "compile", "parse", "help")
SUITES = ("dense", "bundles")


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=benchmarks.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suite", nargs="?", choices=SUITES, help="by default both")
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="by default all, or steady with --rows")
    parser.add_argument("--rows", nargs="+", help="NET/BATCH/DATA/OPTIMISER or its start; * matches anything")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="none runs us alone")
    parser.add_argument("--save", type=Path, metavar="FILE.json", help="keep the tables, row by row")
    parser.add_argument("--show", type=Path, nargs="+", metavar="FILE.json", help="only print saved tables")
    options = parser.parse_args()
    if options.show:
        for path in options.show:
            try:
                print_saved(path)
            except (OSError, ValueError, KeyError) as error:
                parser.error(f"{path} is not a file from --save: {error}")
        return

    parts = options.parts or (["steady"] if options.rows else PARTS)
    patterns = [f"{pattern.rstrip('/')}/*" for pattern in options.rows or ["*"]]
    rows = {None: TARGETS, "dense": DENSE_TARGETS, "bundles": BUNDLE_TARGETS}[options.suite]
    tasks = [task for task in rows if any(fnmatch(f"{task.name}/", pattern) for pattern in patterns)]
    if not tasks:
        parser.error("no row matches. The rows are:\n" + "\n".join(task.name for task in rows))
    jobs = [(part, job) for part, job in _jobs(tasks, options.peers) if part in parts]
    if not jobs:
        parser.error("these rows have none of those parts")
    needed = {MNIST_FOLDER} if {"command", "accuracy"} & {part for part, _ in jobs} else set()
    if {"steady", "compile"} & set(parts):
        needed |= {SOURCES[task.data] for task in tasks if task.data in SOURCES}
    if missing := sorted(path for path in needed if not path.exists()):
        parser.error(f"{missing[0]} is missing; set NETSHARP_DATA to a folder that has {missing[0].name}")

    # Where these are set, they hold NumPy to slower kernels.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)

    report = Report(machine.description(), options.save)
    for part, job in jobs:
        with report.surviving(part):
            job(report)
    report.print_notes()
    sys.exit(report.failed)


def _jobs(tasks: Sequence[Task], peers: Sequence[str]) -> list[tuple[str, Callable[[Report], None]]]:
    """The parts of each suite that has one of these tasks."""
    jobs: dict[str, Callable[[Report], None]]
    found: list[tuple[str, Callable[[Report], None]]] = []
    if dense := [task for task in tasks if task in DENSE_TARGETS]:
        nets = [Task(perceptron(784, *hidden, 10), 128, "mnist") for hidden in ((100,), (200, 200))]
        jobs = {
            "steady": partial(
                measure_steady_state, title="Dense nets", tasks=dense, peers=peers, with_peak=True
            ),
            "command": partial(measure_whole_command, peers=peers),
            "compile": partial(measure_compile_time, tasks=nets, targets={"cold": 0.5, "cached": 0.02}),
            "help": measure_help_time,
        }
        found += jobs.items()
    if bundles := [task for task in tasks if task in BUNDLE_TARGETS]:
        able = [peer for peer in peers if peer != "sklearn"]
        nets = list({task.net: task for task in bundles if task.net.convolves}.values())
        title = "Convolutions and filters"
        jobs = {
            "steady": partial(measure_steady_state, title=title, tasks=bundles, peers=able, with_peak=False),
            "accuracy": partial(measure_time_to_accuracy, peers=able),
            "compile": partial(measure_compile_time, tasks=nets, targets={"cold": 2}),
            "parse": measure_parse_time,
        }
        found += jobs.items()
    return found


if __name__ == "__main__":
    main()
