"""From CSV files to a tested model: `netsharp train` with a cold cache, beside the peers' scripts."""

import json
import sys
import tempfile
from collections.abc import Sequence

from benchmarks.datasets import write_mnist_csv
from benchmarks.peers.script import TASK
from benchmarks.peers.setups import SLOW_TO_START, every_setup
from benchmarks.processes import (
    CLEARLY_SLOWER,
    LONGEST_JOB,
    NETSHARP,
    REPEATS,
    Finished,
    call_afresh,
    run_command,
)
from benchmarks.report import Report, verdict

FINALISTS = 3
ACCURACY = 0.977
LEAST_RATIO = 2
MOST_BYTES = 10**9


def measure_whole_command(report: Report, peers: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        train, test = f"{folder}/mnist_train.csv", f"{folder}/mnist_test.csv"
        for part, path in (("train", train), ("t10k", test)):
            call_afresh(write_mnist_csv, part, path)  # a child's peak memory starts from its parent's

        report.table("From CSV to a tested model", "Program", "Wall time", "Peak memory", "Test accuracy")
        script = [sys.executable, "-m", "benchmarks.peers.script"]
        jobs = {
            str(setup): ([*script, peer, train, test, *setup.switches], setup.environment)
            for peer in peers
            if peer != SLOW_TO_START
            for setup in every_setup(peer, TASK.net)
        }
        theirs: dict[str, Finished] = {}
        for label, job in jobs.items():
            limit = CLEARLY_SLOWER * min(theirs.values()).seconds if theirs else LONGEST_JOB
            try:
                theirs[label] = run_command(*job, limit)
            except TimeoutError:
                report.row(label, f"stopped at {limit:.2f} s", "", "")
        finalists = sorted(theirs, key=theirs.__getitem__)[:FINALISTS]

        command = [NETSHARP, "train", train, "--net", "examples/digits.nn", "--test", test, "--json"]
        runs = []
        for repeat in range(REPEATS):
            cold = {"NETSHARP_CACHE_DIR": f"{folder}/cache-{repeat}"}
            runs.append(run_command([*command, "-o", f"{folder}/digits.netsharp"], cold))
            if repeat:
                theirs |= {label: min(theirs[label], run_command(*jobs[label])) for label in finalists}

    ours = min(runs)._replace(peak_bytes=max(run.peak_bytes for run in runs))
    for label, run in (theirs | {"netsharp train": ours}).items():
        report.row(label, f"{run.seconds:.2f} s", f"{run.peak_bytes / 1e6:,.0f} MB", f"{_accuracy(run):.2%}")
    if theirs:
        leader = min(theirs, key=theirs.__getitem__)
        ratio = theirs[leader].seconds / ours.seconds
        report.note(
            f"{ratio:.2f}x the speed of {leader}; target {LEAST_RATIO}x: {verdict(ratio >= LEAST_RATIO)}."
        )
    report.note(f"Memory of at most {MOST_BYTES / 1e9:g} GB: {verdict(ours.peak_bytes <= MOST_BYTES)}.")
    report.note(
        f"Accuracy of at least {ACCURACY:.1%}, on this one seed: {verdict(_accuracy(ours) >= ACCURACY)}."
    )


def _accuracy(run: Finished) -> float:
    return float(json.loads(run.output)["test"]["accuracy"])
