"""The other libraries, each behind one small interface. A library is imported only when it is asked for."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from benchmarks.tasks import Task

Array: TypeAlias = NDArray[Any]

PEERS = {
    "torch": ("with_torch", "Eager"),
    "torch.compile": ("with_torch", "Compiled"),
    "jax.scan": ("with_jax", "Scanned"),
    "jax.jit": ("with_jax", "Stepped"),
    "sklearn": ("with_sklearn", "Perceptron"),
}
"""The module and the class of each."""


class Peer(Protocol):
    """A network in training. uint8 features stand for values of 0..1."""

    stride: int
    """The number of steps must be a multiple of this."""

    def train(self, batches: Array, rates: Array) -> None:
        """Take one step for each row of `batches`, which holds row numbers, and wait for the result."""

    def predict(self, features: Array) -> Array:
        """Classes, or values."""


class Setup(NamedTuple):
    """One way to run a peer."""

    peer: str
    threads: int
    eigen: bool = False
    """For JAX only: which of its two libraries multiplies matrices."""

    def __str__(self) -> str:
        return f"{self.peer} ({self.threads} thread{'s' * (self.threads > 1)}{', Eigen' * self.eigen})"

    @property
    def environment(self) -> dict[str, str]:
        """Thread pools take their size when the process starts."""
        pools = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC")
        return dict.fromkeys(pools, str(self.threads))


def setups(peer: str, cores: int) -> list[Setup]:
    """No one setting is best: small nets often run faster on one thread."""
    kernels = (False, True) if peer.startswith("jax") else (False,)
    return [Setup(peer, threads, eigen) for threads in sorted({1, cores}) for eigen in kernels]


def peer_factory(peer: str, eigen: bool) -> Callable[[Task, Array, Array], Peer]:
    """It takes the task, the features and the labels."""
    module, name = PEERS[peer]
    factory = getattr(import_module(f"{__name__}.{module}"), name)
    return partial(factory, eigen=True) if eigen else factory


def shuffled_batches(rng: np.random.Generator, rows: int, batch_size: int, steps: int) -> Array:
    """[steps, batch_size] row numbers. Every batch is full, so a compiler meets only one shape."""
    epochs = [rng.permutation(rows).astype(np.int32) for _ in range(-(-steps * batch_size // rows))]
    return np.concatenate(epochs)[: steps * batch_size].reshape(steps, batch_size)


def starting_weights(task: Task) -> Iterator[Array]:
    """Each layer's [inputs, outputs] weight and then its bias, after Glorot."""
    rng = np.random.default_rng(0)
    for inputs, outputs in pairwise(task.widths):
        yield rng.normal(0, (2 / (inputs + outputs)) ** 0.5, (inputs, outputs)).astype(np.float32)
        yield np.zeros(outputs, np.float32)


def as_predictions(task: Task, outputs: Array) -> Array:
    return outputs.argmax(1) if task.classifies else outputs[:, 0]
