"""The training driver, which every interface trains through.

An epoch is one or more *passes*, and a pass is one call of the compiled step over many batches. The step
keeps running sums in its own state, which the driver sets to zero before a pass and reads after it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, repeat
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from netsharp.backends.runner import Runner
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.training.step import DIVERGED_AT, LOSS_SUM, STEP, WEIGHT_SUM

if TYPE_CHECKING:
    from netsharp.model import Model

Sums: TypeAlias = dict[str, Any]
"""Running sums by their names in the step's state, as float64 numbers or arrays."""

TRAINING_SUMS = (LOSS_SUM, WEIGHT_SUM, DIVERGED_AT)
_MANY_ROWS = 4096


class DivergenceError(NetsharpError):
    """The loss or the weights ran away."""

    def __init__(self, message: str, step: int | None = None) -> None:
        super().__init__(message)
        self.step = step
        self.weights: Mapping[str, Array] = {}
        """The best weights before that, or without validation the last sound ones. There may be none."""
        self.model: Model | None = None
        """A model with those weights."""


@dataclass(frozen=True, eq=False)
class Pass:
    """One call of a compiled step, over many batches."""

    runner: Runner
    inputs: Mapping[str, Any]
    order: Array
    """The rows to take from the inputs."""


@dataclass
class Position:
    """How far a run has come. With the step's state, it is all that the driver needs to go on."""

    epochs: int = 0
    passes: int = 0
    """The finished passes of the epoch under way."""
    rows: int = 0
    """The finished rows of the pass under way."""
    sums: Sums = field(default_factory=dict)
    """The sums over those passes."""
    counters: Sums = field(default_factory=dict)
    """The running sums and the step count after those rows, for a caller that doesn't store all state."""


class Driver:
    """Runs epochs from a given position, and keeps track of how far they have come.

    It calls `between_steps` about ten times a second, at moments when a checkpoint can be taken.
    """

    def __init__(
        self,
        sums: Sequence[str] = TRAINING_SUMS,
        start: Position | None = None,
        between_steps: Callable[[], None] = lambda: None,
    ) -> None:
        self._sums, self._at, self._between_steps = sums, start or Position(), between_steps
        self._runner: Runner | None = None

    def position(self) -> Position:
        """The present position, in plain numbers."""
        counters = self._runner.read([*self._sums, STEP]) if self._runner and self._at.rows else {}
        sums, counters = (
            {k: np.asarray(v).tolist() for k, v in x.items()} for x in (self._at.sums, counters)
        )
        return Position(self._at.epochs, self._at.passes, self._at.rows, sums, counters)

    def epochs(
        self,
        count: int,
        passes_of: Callable[[int], Iterable[Pass]],
        progress: Callable[[int, int], None] | None = None,
    ) -> Iterator[tuple[int, Sums]]:
        """Trains each of the epochs that are left, and then gives its number, from 1, and its sums.

        `progress` hears the epoch's number and the rows done in it.
        """
        for number in range(self._at.epochs + 1, count + 1):
            sums = self.run(passes_of(number), progress and partial(progress, number))
            self._at = Position(number)
            yield number, sums
            if number < count:
                self._between_steps()

    def run(self, passes: Iterable[Pass], progress: Callable[[int], None] | None = None) -> Sums:
        """Runs these passes and returns their sums. A resumed epoch skips what it has done already."""
        at, rows_before = self._at, 0
        for index, rows in enumerate(passes):
            if index == at.passes:
                for name, value in self._finish(rows, rows_before, progress).items():
                    at.sums[name] = at.sums.get(name, 0) + value.astype(np.float64)
                if step := int(at.sums.get(DIVERGED_AT, 0)):
                    raise DivergenceError("the loss is no longer a finite number", step)
                at.passes, at.rows = index + 1, 0
            rows_before += len(rows.order)
        self._at = Position(at.epochs)
        return at.sums

    def _finish(self, rows: Pass, rows_before: int, progress: Callable[[int], None] | None) -> Sums:
        at, done, self._runner = self._at, self._at.rows, rows.runner

        def report(count: int) -> None:
            at.rows = done + count
            self._between_steps()
            if progress:
                progress(rows_before + at.rows)

        rows.runner.write(at.counters if done else dict.fromkeys(self._sums, 0))
        if done < len(rows.order):
            rows.runner.run(rows.inputs, rows.order[done:], report)
        return rows.runner.read(self._sums)


def mean_loss(sums: Sums) -> float:
    return float(sums[LOSS_SUM]) / float(sums[WEIGHT_SUM])


def are_finite(arrays: Mapping[str, Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values())


def require_finite(weights: Mapping[str, Array], step: int) -> None:
    if not are_finite(weights):
        raise DivergenceError("the weights are no longer finite numbers", step)


def epoch_orders(rows: Array, shuffle: bool, rng: np.random.Generator, epochs_done: int) -> Iterator[Array]:
    """The order of the rows in each epoch that is left. Earlier ones are drawn again, so none is stored."""
    return islice(shuffled_epochs(rows, rng) if shuffle else repeat(rows), epochs_done, None)


def shuffled_epochs(rows: Array, rng: np.random.Generator) -> Iterator[Array]:
    """A random order of the rows for each epoch.

    With many rows, each order is the last one put through a fixed permutation that is rotated at random.
    That is several times quicker than shuffling afresh, which would take a tenth of a small network's time.
    """
    while len(rows) < _MANY_ROWS:
        yield rng.permutation(rows)
    mixer = np.tile(rng.permutation(len(rows)), 2)
    while True:
        turn = rng.integers(len(rows))
        rows = rows.take(mixer[turn : turn + len(rows)], mode="clip")
        yield rows
