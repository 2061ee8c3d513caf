"""Timed training, for us and for the peers alike. This runs in the worker processes."""

import time
from typing import Protocol

import numpy as np

import netsharp as ns
from benchmarks.datasets import training_data
from benchmarks.peers import Array, Setup, peer_factory, shuffled_batches
from benchmarks.tasks import Task

LEAST_SCORE = 0.7
"""Accuracy or R squared on training rows. Guessing gives 0.1 or 0."""


def net_sharp(task: Task) -> str:
    hidden, last = ("sigmoid", "softmax") if task.classifies else ("rlinear", "linear")
    kinds = [("hidden", hidden)] * (len(task.widths) - 2) + [("output", last)]
    layers = [
        f"{kind} L{index + 1} [{width}] {activation} from L{index} all;"
        for index, (width, (kind, activation)) in enumerate(zip(task.widths[1:], kinds, strict=True))
    ]
    return "\n".join([f"input L0 [{task.widths[0]}];", *layers])


class Contender(Protocol):
    def train(self, rows: float) -> int:
        """Train on about this many rows, and say how many it was."""

    def predict(self, features: Array) -> Array: ...


class Ours:
    """Each run is a whole `fit` from nothing but the compile cache."""

    def __init__(self, task: Task) -> None:
        self.features, self.labels = training_data(task.data)
        self.estimator = (ns.NeuralNetClassifier if task.classifies else ns.NeuralNetRegressor)(
            net=net_sharp(task),
            batch_size=task.batch_size,
            optimizer=task.optimiser,
            learning_rate=task.rate,
            validation_fraction=0,
            random_state=0,
        )

    def train(self, rows: float) -> int:
        epochs = max(1, round(rows / len(self.features)))
        self.estimator.set_params(epochs=epochs).fit(self.features, self.labels)
        return epochs * len(self.features)

    def predict(self, features: Array) -> Array:
        return self.estimator.predict(features)


class Theirs:
    """Each run carries on from the last, so a peer pays for no set-up."""

    def __init__(self, task: Task, setup: Setup) -> None:
        features, labels = training_data(task.data)
        self.task, self.size, self.rng = task, len(features), np.random.default_rng(0)
        self.peer = peer_factory(setup.peer, setup.eigen)(task, features, labels)
        self.predict = self.peer.predict

    def train(self, rows: float) -> int:
        steps = max(1, round(rows / self.task.batch_size / self.peer.stride)) * self.peer.stride
        batches = shuffled_batches(self.rng, self.size, self.task.batch_size, steps)
        self.peer.train(batches, np.full(steps, self.task.rate, np.float32))
        return batches.size


class Stopwatch:
    def __init__(self, task: Task, setup: Setup | None) -> None:
        self.task = task
        self.contender: Contender = Theirs(task, setup) if setup else Ours(task)
        self.contender.train(1)  # compiles
        self.speed = 0.0

    def _timed(self, rows: float) -> float:
        start = time.perf_counter()
        return self.contender.train(rows) / (time.perf_counter() - start)

    def run(self, seconds: float) -> float:
        """Train for about this long, and give the best speed so far in rows a second."""
        expected = self.speed or self._timed(20 * self.task.batch_size)
        self.speed = max(self.speed, self._timed(expected * seconds))
        return self.speed

    def learned(self) -> bool:
        """A slow peer may need some more training, off the clock, to show it."""
        features, labels = (array[:2000] for array in training_data(self.task.data))
        for _ in range(10):
            found = self.contender.predict(features)
            errors = (
                np.mean(found != labels)
                if self.task.classifies
                else np.mean((found - labels) ** 2) / labels.var()
            )
            if 1 - errors >= LEAST_SCORE:
                return True
            self.contender.train(100 * max(self.task.batch_size, 10))
        return False


_stopwatches: dict[tuple[Task, Setup | None], Stopwatch] = {}


def prepare(task: Task, setup: Setup | None) -> None:
    """Load and compile for a peer, or for netsharp when `setup` is None."""
    _stopwatches[task, setup] = Stopwatch(task, setup)


def best_speed(task: Task, setup: Setup | None, seconds: float) -> float:
    return _stopwatches[task, setup].run(seconds)


def finish(task: Task, setup: Setup | None) -> None:
    if not _stopwatches.pop((task, setup)).learned():
        raise RuntimeError(f"{setup or 'netsharp'} did not learn {task.name}, so its speed means nothing")
