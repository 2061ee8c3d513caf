"""Two one-thread ranks beside one, and what adding the ranks' sums up costs.

    python -m benchmarks.ranks

Each figure is the best epoch of several, with SGD on MNIST. torchrun's store listens on every interface while
this runs; on a shared network, run it under `unshare -n` with the loopback interface up.
"""

import json
import subprocess
import sys
from time import perf_counter

import numpy as np

from benchmarks.epochs import steady_speed
from benchmarks.machine import description
from benchmarks.networks import LENET, perceptron
from benchmarks.processes import call_afresh
from benchmarks.report import Report, verdict
from benchmarks.tasks import Task
from netsharp.cli.ranks import is_one_of_several, launched
from netsharp.frontends.netsharp import parse_script
from netsharp.training import Settings

ROWS, EPOCHS, TARGET = 15_360, 4, 1.7
TASKS = [
    Task(LENET, 256, "mnist"),
    Task(LENET, 64, "mnist"),
    Task(LENET, 1024, "mnist"),
    Task(perceptron(784, 100, 10), 256, "mnist"),
    Task(perceptron(784, 1000, 1000, 10), 256, "mnist"),
    Task(perceptron(784, 1000, 1000, 10), 2048, "mnist"),
]
SIZES = (1, 10_000, 100_000, 1_000_000, 10_000_000)


def alone(task: Task, threads: int) -> float:
    return steady_speed(task, ROWS, EPOCHS, threads=threads)


def as_a_rank() -> None:
    import torch

    with launched(Settings()) as settings:
        speeds = [steady_speed(task, ROWS, EPOCHS, threads=1, ranks=settings.ranks) for task in TASKS]
        sums = []
        for size in SIZES:
            values, ends = torch.zeros(size), []
            for _ in range(max(20, min(500, 10**8 // size))):
                settings.ranks.add_up(values)
                ends.append(perf_counter())
            sums.append(np.diff(ends).mean())
        print(json.dumps([speeds, sums]))


def main() -> None:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    place = ["--master-addr", "127.0.0.1", "--master-port", "29611"]
    speeds, sums = json.loads(subprocess.check_output([*launcher, *place, "-m", "benchmarks.ranks"]))
    report = Report(description())
    columns = "Net", "Parameters", "Batch", "One rank", "Two ranks", "Ratio", "One rank, two threads"
    report.table("Rows a second", *columns)
    for task, together in zip(TASKS, speeds, strict=True):
        one, threaded = (call_afresh(alone, task, threads) for threads in (1, 2))
        size = parse_script(task.net.net_sharp(), filename="net").lower().parameter_count
        cells = f"{one:,.0f}", f"{together:,.0f}", f"{together / one:.2f}x", f"{threaded:,.0f}"
        report.row(task.net.name, f"{size:,}", task.batch_size, *cells)
        if task is TASKS[0]:
            report.note(f"The first row's target of {TARGET}x is {verdict(together / one >= TARGET)}.")
    report.table("Adding up over two ranks, through gloo and the loopback interface", "Floats", "Mean ms")
    for size, seconds in zip(SIZES, sums, strict=True):
        report.row(f"{size:,}", f"{seconds * 1e3:.2f}")


if __name__ == "__main__":
    as_a_rank() if is_one_of_several() else main()
