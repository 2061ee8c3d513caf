"""Timed training of a case, in the worker processes. Each contender starts with three steps on one batch."""

import time
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import netsharp as ns
from benchmarks.contenders import Rules
from benchmarks.peers import shuffled_batches, whole_steps
from benchmarks.peers.setups import EIGEN, ONE_THREAD, Setup
from benchmarks.sequences.cases import RATES, TRANSFORMER, Case, cross_entropy, module

CHECKED_STEPS = 3
UNROLLED, NO_ONEDNN, UNFUSED, SPARSE = "unrolled", "no oneDNN", "unfused optimiser", "sparse gradients"


def trainer_for(case: Case) -> ns.Trainer:
    network = module(ns.nn, case)
    network.load_state_dict(case.weights())
    kind = ns.nn.optim.SGD if case.optimiser == "sgd" else ns.nn.optim.AdamW
    return ns.Trainer(
        network, partial(cross_entropy, ns.nn), kind(network.parameters(), RATES[case.optimiser])
    )


def load_the_compiler() -> None:
    """So that a compile time holds no imports."""
    layer = ns.nn.Linear(1, 1)
    ns.Trainer(layer, ns.nn.MSELoss(), ns.nn.optim.SGD(layer.parameters())).fit([[0.0]], [[0.0]])


class Ours:
    def __init__(self, case: Case) -> None:
        self.batch_size, self.data = case.batch_size, case.data()
        self.fit = partial(trainer_for(case).fit, batch_size=case.batch_size)
        first = [array[: case.batch_size] for array in self.data]
        load_the_compiler()
        start = time.perf_counter()
        self.losses = self.fit(*first)
        self.first_seconds = time.perf_counter() - start
        self.losses += self.fit(*first, epochs=CHECKED_STEPS - 1)

    def train(self, rows: float) -> int:
        size = min(len(self.data[0]), max(1, round(rows / self.batch_size)) * self.batch_size)
        epochs = max(1, round(rows / size))
        self.fit(*(array[:size] for array in self.data), epochs=epochs)
        return epochs * size


class Theirs:
    def __init__(self, case: Case, setup: Setup) -> None:
        data = case.data()
        self.batch_size, self.size, self.rng = case.batch_size, len(data[0]), np.random.default_rng(0)
        self.peer = import_module(f"{__package__}.with_{setup.library}").Peer(case, setup, *data)
        steps = -(-CHECKED_STEPS // self.peer.stride) * self.peer.stride
        first = np.tile(np.arange(case.batch_size, dtype=np.int32), (steps, 1))
        self.losses = np.hstack(self.peer.train(first))[:CHECKED_STEPS]

    def train(self, rows: float) -> int:
        steps = whole_steps(self.peer, rows, self.batch_size)
        self.peer.train(shuffled_batches(self.rng, self.size, self.batch_size, steps))
        return steps * self.batch_size


def _contender(case: Case, setup: Setup | None) -> Any:
    return Theirs(case, setup) if setup else Ours(case)


def _switches(case: Case, peer: str) -> list[str]:
    is_jax = Setup(peer).library == "jax"
    applies = {
        SPARSE: peer == "torch" and case.vocabulary and case.optimiser == "sgd",
        ONE_THREAD: True,
        EIGEN: is_jax,
        UNROLLED: is_jax and case.kind != TRANSFORMER,
        NO_ONEDNN: peer == "torch" and case.kind == "LSTM",
        UNFUSED: peer == "torch",
    }
    return [switch for switch, wanted in applies.items() if wanted]


SEQUENCES = Rules(_contender, _switches)
