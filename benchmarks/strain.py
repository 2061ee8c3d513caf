"""Training among too many threads or on too few cores, and late epochs beside early ones. Linux only.

    python -m benchmarks.strain

Each figure is the throughput of whole fits as a multiple of one thread's on an idle machine. The target is
two thirds. The last column is the speed of the last of 60 epochs over that of the first, with a weight decay
and unlit pixels that drive weights and moments towards denormal numbers.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter, sleep, time

import numpy as np

from benchmarks.contenders import estimator_for
from benchmarks.datasets import training_data
from benchmarks.epochs import epoch_seconds
from benchmarks.machine import CORES, description
from benchmarks.networks import GUIDE, perceptron
from benchmarks.processes import Worker, call_afresh
from benchmarks.report import Report, verdict
from benchmarks.tasks import Task

CROWD, SECONDS, ROWS, TARGET = 4 * CORES, 2, 20_000, 2 / 3
TASKS = [
    Task(perceptron(784, 100, 10), 32, "mnist", "adamw"),
    Task(perceptron(784, 200, 200, 10), 128, "mnist", "adamw"),
    Task(GUIDE, 32, "mnist", "adamw"),
]


def rows_a_second(
    task: Task, jobs: int, callers: int = 1, is_pinned: bool = False, start: float = 0
) -> float:
    """`start` is when to begin, by the wall clock."""
    features, labels = (array[:ROWS] for array in training_data(task.data))

    def fit() -> None:
        estimator_for(task, task.net.net_sharp(), task.rate).set_params(epochs=5, n_jobs=jobs).fit(
            features, labels
        )

    def count(_: int) -> int:
        fits = 0
        while perf_counter() - started < SECONDS:
            fit()
            fits += 1
        return 5 * ROWS * fits

    fit()
    if is_pinned:  # behind its back: the code has been split for all the cores, and their threads are running
        from netsharp.backends.native.runtime import runner

        runner.thread_limit = lambda _: CORES
        core = {min(os.sched_getaffinity(0))}
        for thread in os.listdir("/proc/self/task"):  # noqa: PTH208
            os.sched_setaffinity(int(thread), core)
    sleep(max(0, start - time()))
    with ThreadPoolExecutor(callers) as threads:
        started = perf_counter()
        return sum(threads.map(count, range(callers))) / (perf_counter() - started)


def in_processes(task: Task) -> float:
    """Each takes itself for alone, and so uses every core."""
    workers = [Worker({}) for _ in range(CROWD)]
    try:
        for start in (0, None):  # the first round loads the data
            moment = time() + CROWD / 2 if start is None else start
            jobs = [worker.start(rows_a_second, task, -1, 1, False, moment) for worker in workers]
            speeds = [worker.finish(job) for worker, job in zip(workers, jobs, strict=True)]
        return sum(speeds)
    finally:
        for worker in workers:
            worker.stop()


def late_over_early(task: Task) -> float:
    seconds = epoch_seconds(task, ROWS, 60, weight_decay=20.0, rate_reduction_ratio=1.0)
    return float(np.median(seconds[:5]) / np.median(seconds[-5:]))


def main() -> None:
    report = Report(description())
    columns = f"n_jobs={CROWD}", f"{CROWD} threads fit", f"{CROWD} processes fit", "Pinned to one core"
    report.table("As a multiple of one thread", "Net", "Batch", *columns, "Result", "Late epochs")
    for task in TASKS:
        one = call_afresh(rows_a_second, task, 1)
        speeds = [call_afresh(rows_a_second, task, *way) for way in ((CROWD,), (-1, CROWD))]
        speeds += [in_processes(task), call_afresh(rows_a_second, task, -1, 1, True)]
        cells = *(f"{speed / one:.2f}x" for speed in speeds), verdict(min(speeds) >= TARGET * one)
        report.row(task.net.name, task.batch_size, *cells, f"{call_afresh(late_over_early, task):.2f}x")


if __name__ == "__main__":
    main()
