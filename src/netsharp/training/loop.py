"""Running the epochs: shuffle, train, watch for divergence, validate, and keep the best weights."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import repeat
from typing import TypeAlias

import numpy as np

from netsharp.backends.runner import Runner
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model import Model
from netsharp.training.checkpoint import Standing
from netsharp.training.recipes.recipe import Recipe
from netsharp.training.reports import Epoch, Observer
from netsharp.training.step import DIVERGED_AT, LOSS_SUM, PEAK_RATE, STEP, WEIGHT_SUM

_RUNAWAY_LOSS = 1e6
"""A loss that grows to this many times that of guessing never comes back."""
_HOPELESS = 100
"""A run that ends with this many times the loss of guessing has diverged too, only more slowly."""
_PROBE_ROWS = 256
_FRESH_BOOKS = {LOSS_SUM: 0, WEIGHT_SUM: 0}

Keeping: TypeAlias = AbstractContextManager[Callable[[], None]]
"""See `Guard.keeping`."""


class DivergenceError(NetsharpError):
    """The loss or the weights ran away."""

    def __init__(self, message: str, step: int | None = None) -> None:
        super().__init__(message)
        self.step = step
        self.weights: Mapping[str, Array] = {}
        """The best before that, or without validation the last that were sound. Empty if there were none."""
        self.model: Model | None = None
        """One with those weights."""


@dataclass(frozen=True, eq=False)
class Loop:
    runner: Runner
    inputs: Mapping[str, Array]
    rows: Array
    """Those to train on."""
    weight_names: list[str]
    recipe: Recipe
    guessing_loss: float
    validate: Callable[[Mapping[str, Array]], tuple[float, float]] | None
    """From weights to their validation loss and score."""
    shuffle: bool
    early_stopping: bool
    observer: Observer | None

    def run(self, rng: np.random.Generator, standing: Standing, keeping: Keeping) -> None:
        """Goes on from the runner's state, and keeps `standing` up to date.

        Without validation, the last weights are the best.
        """
        least = reduce(_lesser, standing.history, Epoch(0, math.inf, math.inf))
        try:
            with keeping as between_steps:
                for epoch, weights in self._epochs(rng, standing.history, between_steps):
                    standing.history.append(epoch)
                    least = _lesser(least, epoch)
                    if self._is_best(epoch, weights, least):
                        standing.best_weights, standing.best_epoch = weights, epoch.epoch
                    if self.observer:
                        self.observer.epoch_finished(epoch)
                    has_stalled = self.validate and epoch.epoch - least.epoch >= self.recipe.patience
                    if self.early_stopping and has_stalled:
                        break
            self._check(weights, epoch.loss, rng)
        except DivergenceError as error:
            error.weights = standing.best_weights
            raise
        if not self.validate:
            standing.best_weights, standing.best_epoch = weights, epoch.epoch

    def _is_best(self, epoch: Epoch, weights: Mapping[str, Array], least: Epoch) -> bool:
        if epoch.validation_loss is None or least.validation_loss is None:
            return epoch.loss < _HOPELESS * self.guessing_loss and _are_finite(weights)
        return epoch.validation_loss <= least.validation_loss * (1 + self.recipe.tolerance)

    def _epochs(
        self, rng: np.random.Generator, history: Sequence[Epoch], between_steps: Callable[[], None]
    ) -> Iterator[tuple[Epoch, dict[str, Array]]]:
        """Trains each epoch that the history lacks, and gives its scores and the weights after it."""
        orders = shuffled_epochs(self.rows, rng) if self.shuffle else repeat(self.rows)
        recipe, rate, losses = self.recipe, self.recipe.learning_rate or 1.0, []
        steps = int(self.runner.read([STEP])[STEP]) - len(history) * recipe.steps_per_epoch
        done = min(len(self.rows), steps * recipe.batch_size)

        def progress(number: int, before: int, rows: int) -> None:
            between_steps()
            if self.observer:
                self.observer.progressed(number, before + rows)

        for number, order in zip(range(1, recipe.epochs + 1), orders, strict=False):
            if number <= len(history):  # its shuffle and its rate are made again, and need no storing
                losses.append(history[number - 1].loss)
            else:
                self.runner.write({PEAK_RATE: rate, **({} if done else _FRESH_BOOKS)})
                losses.append(self._train(order[done:], partial(progress, number, done)))
                done = 0
                yield self._scored(number, losses[-1], rng)
            if recipe.reduction:
                rate *= recipe.reduction.factor_after(losses)

    def _scored(self, number: int, loss: float, rng: np.random.Generator) -> tuple[Epoch, dict[str, Array]]:
        weights = self.runner.read(self.weight_names)
        scores = self.validate(weights) if self.validate else ()
        if scores and not math.isfinite(scores[0]):
            self._check(weights, loss, rng)
            raise NetsharpError(
                "the network's answer overflows on a validation row, though not on the training rows; "
                "look for a value far outside the range of the others"
            )
        return Epoch(number, loss, *scores), weights

    def _train(self, order: Array, progress: Callable[[int], None] | None, last_step: int = 0) -> float:
        """The mean loss in the books after these rows. Divergence is dated no later than a `last_step`."""
        if len(order):
            self.runner.run(self.inputs, order, progress)
        books = self.runner.read([LOSS_SUM, WEIGHT_SUM, DIVERGED_AT, STEP])
        loss = float(books[LOSS_SUM]) / float(books[WEIGHT_SUM])
        if books[DIVERGED_AT]:
            raise self._diverged(
                last_step or int(books[DIVERGED_AT]), "the loss is no longer a finite number"
            )
        if not loss < _RUNAWAY_LOSS * self.guessing_loss:
            raise self._diverged(last_step or int(books[STEP]), f"the loss has grown to {loss:.2g}")
        return loss

    def _check(self, weights: Mapping[str, Array], last_loss: float, rng: np.random.Generator) -> None:
        """No loss has seen the last update yet, so try it on some rows with the rate at zero."""
        step = int(self.runner.read([STEP])[STEP])
        if not _are_finite(weights):
            raise self._diverged(step, "the weights are no longer finite numbers")
        self.runner.write({PEAK_RATE: 0, **_FRESH_BOOKS})
        probe = rng.choice(self.rows, min(_PROBE_ROWS, len(self.rows)), replace=False)
        # Both must be high: the epoch's loss may come from its first steps, and the probe's from one outlier.
        if min(self._train(probe, None, step), last_loss) > _HOPELESS * self.guessing_loss:
            raise self._diverged(step, f"the loss has grown to {last_loss:.2g}")

    def _diverged(self, step: int, symptom: str) -> DivergenceError:
        epoch, rate = math.ceil(step / self.recipe.steps_per_epoch), self.recipe.learning_rate
        advice = (
            f"Lower the learning rate from {rate:g}, to {min(rate / 10, 0.01):g} or less"
            if rate
            else "Lower Adadelta's conditioning, or let a normalizer scale the features"
        )
        when = f"step {step:,} (epoch {epoch:,} of {self.recipe.epochs:,})"
        return DivergenceError(f"training diverged at {when}: {symptom}. {advice}", step)


def _lesser(least: Epoch, later: Epoch) -> Epoch:
    """By validation loss."""
    if later.validation_loss is None or least.validation_loss is None:
        return least
    return later if later.validation_loss <= least.validation_loss else least


def _are_finite(weights: Mapping[str, Array]) -> bool:
    return all(np.isfinite(array).all() for array in weights.values())


_MANY_ROWS = 4096


def shuffled_epochs(rows: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Of many rows, each order is the last one put through a random permutation that is rotated at random.

    That is several times quicker than shuffling afresh, which would take a tenth of a small network's time.
    Few rows have too few rotations for it.
    """
    while len(rows) < _MANY_ROWS:
        yield rng.permutation(rows)
    mixer = np.tile(rng.permutation(len(rows)), 2)
    while True:
        turn = rng.integers(len(rows))
        rows = rows.take(mixer[turn : turn + len(rows)], mode="clip")
        yield rows
