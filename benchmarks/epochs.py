"""netsharp's speed once it is under way, for runs whose start would hide it."""

from time import perf_counter

import numpy as np

from benchmarks.datasets import training_data
from benchmarks.layers import Array
from benchmarks.tasks import Task
from netsharp.model.inputs import as_dataset
from netsharp.training import Epoch, Outline, Settings, train

_WARMING_EPOCHS = 2
"""One compiles, and the next captures the CUDA graph of an epoch's last chunk."""


class _Clock:
    def __init__(self) -> None:
        self.ends: list[float] = []

    def decoded(self, done: int, total: int) -> None: ...

    def planned(self, plan: Outline) -> None: ...

    def progressed(self, epoch: int, rows_done: int) -> None: ...

    def epoch_finished(self, epoch: Epoch) -> None:
        self.ends.append(perf_counter())


def epoch_seconds(task: Task, rows: int, epochs: int, **more: object) -> Array:
    """Of so many epochs on the first `rows`, after those that warm up. `more` has further `Settings`."""
    clock, (features, labels) = _Clock(), training_data(task.data)
    settings = Settings(
        epochs=_WARMING_EPOCHS + epochs,
        batch_size=task.batch_size,
        optimizer=task.optimiser,
        learning_rate=task.rate,
        validation_fraction=0,
        **more,
    )
    train(as_dataset(features[:rows], labels[:rows]), task.net.net_sharp(), settings, clock)
    return np.diff(clock.ends[_WARMING_EPOCHS - 1 :])


def steady_speed(task: Task, rows: int, epochs: int, **more: object) -> float:
    """Rows a second in the best epoch."""
    return min(rows, len(training_data(task.data)[1])) / float(
        epoch_seconds(task, rows, epochs, **more).min()
    )
