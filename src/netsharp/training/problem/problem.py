"""A data set made ready to learn from: its task, targets, split and ranges."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from netsharp.data import Dataset
from netsharp.data.schema import Ranges
from netsharp.graph import Array
from netsharp.model import Schema
from netsharp.options import Settings
from netsharp.training.problem.copies import Copies
from netsharp.training.problem.targets import Targets


class Fold(NamedTuple):
    training_rows: Array
    scored_rows: Array


@dataclass(frozen=True, eq=False)
class Problem:
    """The data as every learner takes it. Whatever a model learns must come from `training_rows`."""

    dataset: Dataset
    """Its columns are the schema's: the categories that the model keeps, the commonest first."""
    schema: Schema
    targets: Targets
    row_weights: Array | None
    training_rows: Array
    validation_rows: Array
    copies: Copies
    ranges: Ranges
    """The columns' ranges on the training rows."""
    settings: Settings
    """The user's settings, with the task filled in."""
    rng: np.random.Generator
    is_partial: bool = False
    """More rows are to come, so a column that is constant so far may yet matter."""
    task_reason: str | None = None
    """Why the task was guessed so, or None if the user chose it."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """What to tell the user about the photos, by heading."""
    folds: tuple[Fold, ...] = ()
    """If there are any, the validation score comes from a model for each."""

    def groups_of(self, rows: Array) -> Array | None:
        """A number that rows share if they are no separate evidence, as in a group. None if none do."""
        if (key := self.dataset.split_key) and not key.is_date:
            return np.asarray(key.values[rows])
        return self.copies.originals(rows) if self.copies.are_among(rows) else None

    def weights_of(self, rows: Array) -> Array:
        return np.ones(len(rows)) if self.row_weights is None else self.row_weights[rows]


_STREAMS = ("split", "design", "start", "shuffle", "folds", "fits of folds", "summaries", "text")
"""The uses of randomness. A new one goes at the end, so that seeds keep their meaning."""


def stream(settings: Settings, use: str) -> np.random.Generator:
    """The generator for one use. Each has its own, so that a change in one leaves the others as they were."""
    return np.random.default_rng(np.random.SeedSequence(settings.seed, spawn_key=[_STREAMS.index(use)]))
