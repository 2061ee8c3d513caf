"""Compile time and memory as sequences grow."""

import resource
import time

import psutil

from benchmarks.processes import call_afresh, peak_bytes
from benchmarks.report import Report
from benchmarks.sequences.cases import TRANSFORMER, Case
from benchmarks.sequences.contenders import load_the_compiler, trainer_for

LENGTHS = (100, 1000, 10_000)
CASES = [
    *(Case("LSTM", length, 16, 9, 64) for length in LENGTHS),
    *(Case("GRU", length, 16, 9, 33, 2, loss_on="each", bidirectional=True) for length in LENGTHS),
    *(Case("RNN", length, 16, 24, 64, vocabulary=1000, loss_on="mean") for length in LENGTHS),
    # Attention's memory grows with the square of the length.
    *(Case(TRANSFORMER, n, 4, 9, 64, 2, loss_on="mean", heads=4, feedforward=128) for n in LENGTHS[:2]),
]


def measure_lengths(report: Report, kinds: list[str]) -> None:
    report.table("Long sequences", "Net", "Batch", "Steps", "Compiling", "A step", "Memory")
    for case in (case for case in CASES if case.kind in kinds):
        with report.surviving(f"{case.name} at {case.length}"):
            compiling, step, memory = call_afresh(_measure, case)
            figures = f"{compiling:.2f} s", f"{1000 * step:,.1f} ms", f"{memory / 1e6:,.0f} MB"
            report.row(case.name, case.batch_size, f"{case.length:,}", *figures)


def _measure(case: Case) -> tuple[float, float, int]:
    trainer, batch, seconds = trainer_for(case), case.data(case.batch_size), []
    load_the_compiler()
    before = psutil.Process().memory_info().rss
    for _ in range(4):
        start = time.perf_counter()
        trainer.step(*batch)
        seconds.append(time.perf_counter() - start)
    return (
        seconds[0] - min(seconds),
        min(seconds),
        peak_bytes(resource.getrusage(resource.RUSAGE_SELF)) - before,
    )
