"""What the encodings learn from, and what each of them makes."""

import math
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np

from netsharp import graph as g
from netsharp.data.kinds import NUMBER, Kind
from netsharp.graph import Array, Node
from netsharp.model.predictor import features_input
from netsharp.model.scaling import take_columns
from netsharp.training.problem.problem import Problem

T = TypeVar("T")

_SAMPLE_VALUES = 1 << 21
_FEWEST_SAMPLE_ROWS = 2000
"""Quantiles come from a sample, since they needn't be exact."""


class Table:
    """The training rows, column by column."""

    def __init__(self, problem: Problem) -> None:
        rows, count = problem.training_rows, problem.schema.feature_count
        self.problem = problem
        self.columns = problem.schema.columns or (NUMBER,) * count
        self.raw = features_input(count)
        size = max(_FEWEST_SAMPLE_ROWS, _SAMPLE_VALUES // count)
        if len(rows) > size:
            rows = rows[np.sort(problem.rng.integers(len(rows), size=size))]
        self._sample = np.ascontiguousarray(problem.dataset.features[rows].T)

    def positions(self, *kinds: Kind) -> list[int]:
        return [position for position, column in enumerate(self.columns) if column.kind in kinds]

    def known(self, column: int) -> Array:
        """A sample of a column's values, without the gaps, as float64."""
        values = self._sample[column].astype(np.float64)
        return np.asarray(values[~np.isnan(values)])

    def codes(self, column: int) -> Array:
        """Each training row's category, or UNSEEN for a rare one. A gap has the number after the last."""
        values = self.problem.dataset.features[self.problem.training_rows, column]
        gap = np.float32(len(self.columns[column].categories))
        return np.where(values == values, values, gap).astype(np.int32)


class Inputs:
    """Some inputs of the network, each made from one column, and the arrays that their graph reads."""

    values: Node
    """[batch, inputs]."""

    def __init__(self, name: str, columns: Sequence[int]) -> None:
        self.name, self.columns = name, np.array(columns, np.int32)
        self.arrays: dict[str, Array] = {}

    def state(self, name: str, values: Any, dtype: g.DType = "float32") -> Node:
        array = self.arrays[f"{self.name}/{name}"] = np.asarray(values, dtype)
        return g.state(f"{self.name}/{name}", array.shape, dtype)

    def read(self, raw: Node) -> Node:
        """For each input, its column's value."""
        if np.array_equal(self.columns, np.arange(raw.shape[1])):
            return raw
        return take_columns(raw, self.state("columns", self.columns, "int32"))

    def giving(self, values: Node) -> Self:
        self.values = values
        return self


def padded(inputs: list[T], idle: T, step: int, most: float = math.inf) -> list[T]:
    """With idle inputs up to a round number, so that the folds of a search share their compiled code."""
    return inputs + [idle] * int(min(-len(inputs) % step, most - len(inputs)))
