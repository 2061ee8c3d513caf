"""The other libraries, each behind one small interface. A library is imported only when it is asked for."""

from collections.abc import Callable
from importlib import import_module
from typing import Protocol

import numpy as np

from benchmarks.layers import Array
from benchmarks.tasks import Task

PEERS = {
    "jax.scan": ("jax", "Scanned"),
    "jax.jit": ("jax", "Stepped"),
    "torch": ("torch", "Eager"),
    "torch.compile": ("torch", "Compiled"),
    "sklearn": ("sklearn", "Perceptron"),
}
"""The library and the class of each."""

WARMUP_SHARE = 0.1


class Peer(Protocol):
    """A network in training. uint8 features stand for values of 0..1."""

    stride: int
    """The number of steps must be a multiple of this."""

    def train(self, batches: Array, rates: Array) -> None:
        """Take one step for each row of `batches`, which holds row numbers, and wait for the result."""

    def predict(self, features: Array) -> Array:
        """Classes, or values."""

    def parameter_count(self) -> int: ...


def peer_factory(peer: str) -> Callable[[Task, Array, Array, frozenset[str]], Peer]:
    """It takes the task, the features, the labels and a setup's switches."""
    library, name = PEERS[peer]
    return getattr(import_module(f"{__name__}.with_{library}"), name)


def whole_steps(peer: Peer, rows: float, batch_size: int) -> int:
    return max(1, round(rows / batch_size / peer.stride)) * peer.stride


def shuffled_batches(rng: np.random.Generator, rows: int, batch_size: int, steps: int) -> Array:
    """[steps, batch_size] row numbers. Every batch is full, so a compiler meets only one shape."""
    epochs = [rng.permutation(rows).astype(np.int32) for _ in range(-(-steps * batch_size // rows))]
    return np.concatenate(epochs)[: steps * batch_size].reshape(steps, batch_size)


def train_on_schedule(peer: Peer, rows: int, batch_size: int, epochs: int, peak_rate: float) -> None:
    """With netsharp's schedule: a straight rise to the peak rate, and a straight fall to zero."""
    steps = whole_steps(peer, epochs * rows, batch_size)
    rates = np.interp(np.arange(steps), [-1, WARMUP_SHARE * steps, steps], [0, peak_rate, 0])
    peer.train(shuffled_batches(np.random.default_rng(0), rows, batch_size, steps), rates.astype(np.float32))
