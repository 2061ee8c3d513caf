"""Timed training, for us and for the peers alike. This runs in the worker processes."""

import time
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

import netsharp as ns
from benchmarks.datasets import training_data
from benchmarks.layers import Array
from benchmarks.peers import Peer, peer_factory, shuffled_batches, whole_steps
from benchmarks.peers.setups import Setup, switches_for
from benchmarks.tasks import Task
from netsharp.frontends.netsharp import parse_script

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

SCORED_ROWS = 1000
LEAST_SCORE = 0.7
"""Accuracy or R squared on training rows. Guessing gives at most 0.17."""
LEAST_PHOTO_SCORE = 0.56
"""Cats and dogs take minutes to learn well. This is nearly four deviations above guessing."""
SECONDS_TO_LEARN = 6
FEWEST_ROWS_TO_FIT = 1024


def estimator_for(task: Task, script: str, rate: float, seed: int = 0) -> "BaseEstimator":
    return (ns.NeuralNetClassifier if task.classifies else ns.NeuralNetRegressor)(
        net=script,
        batch_size=task.batch_size,
        optimizer=task.optimiser,
        learning_rate=rate,
        validation_fraction=0,
        random_state=seed,
    )


def check_same_size(peer: Peer, script: str) -> None:
    ours, theirs = parse_script(script, filename="net").lower().parameter_count, peer.parameter_count()
    if ours != theirs:
        raise AssertionError(f"netsharp trains {ours:,} parameters, but the peer trains {theirs:,}")


class Contender(Protocol):
    def train(self, rows: float) -> int:
        """Train on about this many rows, and say how many it was."""

    def predict(self, features: Array) -> Array: ...


class Ours:
    """Each run is a whole `fit` from nothing but the compile cache."""

    def __init__(self, task: Task) -> None:
        self.features, self.labels = training_data(task.data)
        self.estimator = estimator_for(task, task.net.net_sharp(), task.rate)
        self.predict = self.estimator.predict
        self.train(1)  # compiles

    def train(self, rows: float) -> int:
        epochs = max(1, round(rows / len(self.features)))
        # A whole epoch of a large net would take many seconds.
        size = min(len(self.features), max(FEWEST_ROWS_TO_FIT, round(rows)))
        self.estimator.set_params(epochs=epochs).fit(self.features[:size], self.labels[:size])
        return epochs * size


class Theirs:
    """Each run carries on from the last, so a peer pays for no set-up."""

    def __init__(self, task: Task, setup: Setup) -> None:
        features, labels = training_data(task.data)
        self.task, self.size, self.rng = task, len(features), np.random.default_rng(0)
        self.peer = peer_factory(setup.peer)(task, features, labels, setup.switches)
        self.predict = self.peer.predict
        self.train(1)  # compiles
        check_same_size(self.peer, task.net.net_sharp())

    def train(self, rows: float) -> int:
        steps = whole_steps(self.peer, rows, self.task.batch_size)
        batches = shuffled_batches(self.rng, self.size, self.task.batch_size, steps)
        self.peer.train(batches, np.full(steps, self.task.rate, np.float32))
        return batches.size


class Rules(NamedTuple):
    """How a kind of task is raced. The functions are sent to the workers by name."""

    contender: Callable[[Any, Setup | None], Contender]
    """A peer, or netsharp when there is no setup."""
    switches: Callable[[Any, str], list[str]]
    """Those that are worth trying for a task and a peer."""


def _contender(task: Task, setup: Setup | None) -> Contender:
    return Theirs(task, setup) if setup else Ours(task)


def _switches(task: Task, peer: str) -> list[str]:
    return switches_for(peer, task.net)


NET_SHARP = Rules(_contender, _switches)


class Stopwatch:
    def __init__(self, task: Any, contender: Contender) -> None:
        self.task, self.contender, self.speed = task, contender, 0.0

    def run(self, seconds: float) -> float:
        """Train for about this long, and give the best speed so far in rows a second."""
        taken = 0.0
        while taken < seconds / 2:  # the shorter runs only find out how many rows that takes
            start = time.perf_counter()
            rows = self.contender.train(self.speed * seconds)
            taken = time.perf_counter() - start
            self.speed = max(self.speed, rows / taken)
        return self.speed

    def learned(self) -> bool:
        """It may need some more training, off the clock, to show it."""
        features, labels = (array[:SCORED_ROWS] for array in training_data(self.task.data))
        least = LEAST_PHOTO_SCORE if self.task.data == "photos" else LEAST_SCORE
        seconds = 0.75
        while self._score(features, labels) < least:
            if seconds > SECONDS_TO_LEARN:
                return False
            self.contender.train(self.speed * seconds)
            seconds *= 2
        return True

    def _score(self, features: Array, labels: Array) -> float:
        found = self.contender.predict(features)
        if self.task.classifies:
            return float(np.mean(found == labels))
        return float(1 - np.mean((found - labels) ** 2) / labels.var())

    def fact(self, name: str) -> Any:
        return getattr(self.contender, name)


@lru_cache(maxsize=1)
def _stopwatches(task: Hashable) -> dict[Setup | None, Stopwatch]:
    """Those of the last task are let go, with their copies of the data."""
    return {}


def prepare(rules: Rules, task: Hashable, setup: Setup | None) -> None:
    """Load and compile for a peer, or for netsharp when `setup` is None."""
    known = _stopwatches(task)
    if setup not in known:
        known[setup] = Stopwatch(task, rules.contender(task, setup))


def call(rules: Rules, task: Hashable, setup: Setup | None, method: Callable[..., Any], *more: object) -> Any:
    """Calls a method of a contender's stopwatch."""
    prepare(rules, task, setup)
    return method(_stopwatches(task)[setup], *more)
