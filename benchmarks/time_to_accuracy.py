"""From MNIST in memory to a model with 99.0%, compiling included: netsharp beside the fastest peer."""

import tempfile
import time
from collections.abc import Callable, Sequence
from math import prod
from statistics import mean
from typing import NamedTuple

import numpy as np

from benchmarks.contenders import check_same_size, estimator_for
from benchmarks.datasets import mnist
from benchmarks.layers import Array
from benchmarks.peers import peer_factory, train_on_schedule
from benchmarks.peers.setups import KEEP_MEMORY, SLOW_TO_START, Setup
from benchmarks.processes import call_afresh, repeats_within
from benchmarks.racing import FINALISTS, Track, leaders
from benchmarks.recipe import EPOCHS, NET, PEAK_RATE, SCRIPT, TASK
from benchmarks.report import Report, verdict
from netsharp.frontends.netsharp import parse_script, read_script

SEEDS = range(5)
ACCURACY = 0.99
LEAST_RATIO = 2.5
SECONDS_FOR_PEER_REPEATS = 15
LONGEST_PEER_RUN = 180


class Trained(NamedTuple):
    seconds: float
    accuracy: float


def measure_time_to_accuracy(report: Report, peers: Sequence[str]) -> None:
    title = f"MNIST to {ACCURACY:.1%} with {SCRIPT.name}, from a cold start"
    report.table(title, "Program", "Time", "Test accuracy")
    _check_same_layers()
    runs = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as cache:
            runs.append(call_afresh(_ours, seed, NETSHARP_CACHE_DIR=cache))
        report.row(f"netsharp, seed {seed}", *_cells(runs[-1]))
    ours = Trained(*map(mean, zip(*runs, strict=True)))
    report.row("netsharp, mean", *_cells(ours))
    report.note(f"Mean accuracy of at least {ACCURACY:.1%}: {verdict(ours.accuracy >= ACCURACY)}.")

    if theirs := _fastest_peers([peer for peer in peers if peer != SLOW_TO_START]):
        for setup, run in theirs.items():
            report.row(f"{setup}, best run", *_cells(run))
        leader = min(theirs, key=theirs.__getitem__)
        ratio = theirs[leader].seconds / ours.seconds
        report.note(
            f"{ratio:.2f}x sooner than {leader}; target {LEAST_RATIO}x: {verdict(ratio >= LEAST_RATIO)}."
        )


def _fastest_peers(peers: Sequence[str]) -> dict[Setup, Trained]:
    """A peer's time doesn't depend on its seed, so it gets its best run where we take our mean."""
    with Track() as track:
        ranked = leaders(track.search(TASK, peers))
    best_of_library = {setup.library: setup for setup in reversed(ranked)}
    runs: dict[Setup, Trained] = {}
    for _ in repeats_within(SECONDS_FOR_PEER_REPEATS):
        for setup in dict.fromkeys([*ranked[:FINALISTS], *best_of_library.values()]):
            run = call_afresh(_theirs, setup, limit=LONGEST_PEER_RUN, **setup.environment, **KEEP_MEMORY)
            runs[setup] = min(run, runs.get(setup, run))
    return runs


def _check_same_layers() -> None:
    layers = read_script(SCRIPT).lower(features=prod(NET.input), classes=10).layers
    in_script = [(layer.nodes, layer.parameters) for layer in layers]
    described = parse_script(NET.net_sharp(), filename="net").lower().layers
    if in_script != [(layer.nodes, layer.parameters) for layer in described]:
        raise AssertionError(f"recipe.py no longer describes {SCRIPT.name}, whose layers have {in_script}")


def _cells(run: Trained) -> tuple[str, str]:
    return f"{run.seconds:.2f} s", f"{run.accuracy:.2%}"


def _ours(seed: int) -> Trained:
    pixels, labels = mnist("train")
    estimator = estimator_for(TASK, str(SCRIPT), PEAK_RATE, seed).set_params(epochs=EPOCHS)
    start = time.perf_counter()
    estimator.fit(pixels, labels)
    return Trained(time.perf_counter() - start, _test_accuracy(estimator.predict))


def _theirs(setup: Setup) -> Trained:
    pixels, labels = mnist("train")
    factory = peer_factory(setup.peer)
    start = time.perf_counter()
    peer = factory(TASK, pixels, labels, setup.switches)
    train_on_schedule(peer, len(pixels), TASK.batch_size, EPOCHS, PEAK_RATE)
    seconds = time.perf_counter() - start
    check_same_size(peer, NET.net_sharp())
    return Trained(seconds, _test_accuracy(peer.predict))


def _test_accuracy(predict: Callable[[Array], Array]) -> float:
    pixels, labels = mnist("t10k")
    return float(np.mean(np.concatenate([predict(part) for part in np.split(pixels, 20)]) == labels))
