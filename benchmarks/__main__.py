"""The command line of the benchmarks."""

import argparse
import os
from fnmatch import fnmatch

import benchmarks
from benchmarks import machine
from benchmarks.datasets import MNIST_FOLDER
from benchmarks.peers import PEERS
from benchmarks.steady_state import measure_steady_state
from benchmarks.targets import TARGETS
from benchmarks.waiting import measure_compile_time, measure_help_time
from benchmarks.whole_command import measure_whole_command

PARTS = ("steady", "command", "compile", "help")


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=benchmarks.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="by default all, or steady with --rows")
    parser.add_argument("--rows", nargs="+", help="NET/BATCH/DATA/OPTIMISER or its start; * matches anything")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="none runs us alone")
    options = parser.parse_args()

    parts = options.parts or (["steady"] if options.rows else PARTS)
    patterns = [f"{pattern.rstrip('/')}/*" for pattern in options.rows or ["*"]]
    tasks = [task for task in TARGETS if any(fnmatch(f"{task.name}/", pattern) for pattern in patterns)]
    if not tasks:
        parser.error("no row matches. The rows are:\n" + "\n".join(task.name for task in TARGETS))
    steady_mnist = "steady" in parts and any(task.classifies for task in tasks)
    if (steady_mnist or "command" in parts or "compile" in parts) and not MNIST_FOLDER.is_dir():
        parser.error(f"{MNIST_FOLDER} is missing; set NETSHARP_DATA to a folder with the IDX files in mnist/")

    # Where these are set, they hold NumPy to slower kernels.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)

    print(machine.description())
    if "steady" in parts:
        measure_steady_state(tasks, options.peers)
    if "command" in parts:
        measure_whole_command(options.peers)
    if "compile" in parts:
        measure_compile_time()
    if "help" in parts:
        measure_help_time()


if __name__ == "__main__":
    main()
