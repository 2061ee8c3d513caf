"""Running the epochs: shuffle, train, watch for divergence, validate, and keep the best weights."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import repeat

import numpy as np

from netsharp.backends.runner import Runner
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model import Model
from netsharp.training.recipe import Recipe
from netsharp.training.reports import Epoch, Observer
from netsharp.training.shuffling import shuffled_epochs
from netsharp.training.step import DIVERGED_AT, LOSS_SUM, PEAK_RATE, STEP, WEIGHT_SUM

_RUNAWAY_LOSS = 1e6
"""A loss that grows to this many times that of guessing never comes back."""
_HOPELESS = 100
"""A run that ends with this many times the loss of guessing has diverged too, only more slowly."""
_PROBE_ROWS = 256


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

    def run(self, rng: np.random.Generator) -> tuple[dict[str, Array], int, tuple[Epoch, ...]]:
        """The best weights, their epoch, and the history. Without validation, the last are the best."""
        history: list[Epoch] = []
        best_weights: dict[str, Array] = {}
        best_epoch, least_loss, least_epoch = 0, math.inf, 0
        try:
            for epoch, weights in self._epochs(rng):
                history.append(epoch)
                if self.observer:
                    self.observer.epoch_finished(epoch)
                if epoch.validation_loss is None:
                    if epoch.loss < _HOPELESS * self.guessing_loss and _are_finite(weights):
                        best_weights, best_epoch = weights, epoch.epoch
                    continue
                if epoch.validation_loss <= least_loss:
                    least_loss, least_epoch = epoch.validation_loss, epoch.epoch
                if epoch.validation_loss <= least_loss * (1 + self.recipe.tolerance):
                    best_weights, best_epoch = weights, epoch.epoch
                if self.early_stopping and epoch.epoch - least_epoch >= self.recipe.patience:
                    break
            self._check(weights, epoch.loss, rng)
        except DivergenceError as error:
            error.weights = best_weights
            raise
        if not self.validate:
            best_weights, best_epoch = weights, len(history)
        return best_weights, best_epoch, tuple(history)

    def _epochs(self, rng: np.random.Generator) -> Iterator[tuple[Epoch, dict[str, Array]]]:
        """Trains each epoch, and gives its scores and the weights after it."""
        orders = shuffled_epochs(self.rows, rng) if self.shuffle else repeat(self.rows)
        rate, losses = self.recipe.learning_rate or 1.0, []
        for number in range(1, self.recipe.epochs + 1):
            progress = partial(self.observer.progressed, number) if self.observer else None
            self.runner.write({PEAK_RATE: rate})
            losses.append(self._train(next(orders), progress))
            if self.recipe.reduction:
                rate *= self.recipe.reduction.factor_after(losses)
            weights = self.runner.read(self.weight_names)
            scores = self.validate(weights) if self.validate else ()
            if scores and not math.isfinite(scores[0]):
                self._check(weights, losses[-1], rng)
                raise NetsharpError(
                    "the network's answer overflows on a validation row, though not on the training rows; "
                    "look for a value far outside the range of the others"
                )
            yield Epoch(number, losses[-1], *scores), weights

    def _train(self, order: Array, progress: Callable[[int], None] | None, last_step: int = 0) -> float:
        """The mean loss of these rows. Divergence is never dated later than a `last_step` that is given."""
        self.runner.write({LOSS_SUM: 0, WEIGHT_SUM: 0})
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
        self.runner.write({PEAK_RATE: 0})
        probe = rng.choice(self.rows, min(_PROBE_ROWS, len(self.rows)), replace=False)
        # Both must be high: the epoch's loss may come from its first steps, and the probe's from one outlier.
        if min(self._train(probe, None, step), last_loss) > _HOPELESS * self.guessing_loss:
            raise self._diverged(step, f"the loss has grown to {last_loss:.2g}")

    def _diverged(self, step: int, symptom: str) -> DivergenceError:
        epoch, rate = math.ceil(step * self.recipe.epochs / self.recipe.steps), self.recipe.learning_rate
        advice = (
            f"Lower the learning rate from {rate:g}, to {min(rate / 10, 0.01):g} or less"
            if rate
            else "Lower Adadelta's conditioning, or let a normalizer scale the features"
        )
        when = f"step {step:,} (epoch {epoch:,} of {self.recipe.epochs:,})"
        return DivergenceError(f"training diverged at {when}: {symptom}. {advice}", step)


def _are_finite(weights: Mapping[str, Array]) -> bool:
    return all(np.isfinite(array).all() for array in weights.values())
