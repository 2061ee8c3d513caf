"""The columns that encodings are learned from, and the blocks of inputs that they make."""

from collections.abc import Mapping, Sequence
from copy import copy
from itertools import chain, combinations, islice
from typing import Any, Self

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.data.dataset import FEATURES, column_name
from netsharp.data.schema import NUMBER, Kind
from netsharp.forking import cached_property
from netsharp.graph import Array, Node, Program
from netsharp.graph.random import ROW_NUMBERS
from netsharp.model.predictor import Predictor, features_input
from netsharp.model.scaling import take_columns
from netsharp.training.problem.problem import Problem

_SAMPLE_VALUES = 1 << 21
_FEWEST_SAMPLE_ROWS = 2000
"""Quantiles come from a sample, since they needn't be exact."""
_MOST_INTERVALS = 28
_VALUES_WORTH_COMPILING = 1 << 22


class Block:
    """Some inputs of a learner, each made from one column, and the arrays that their graph reads."""

    values: Node
    """The inputs, as [batch, inputs]."""

    def __init__(self, name: str, columns: Sequence[int]) -> None:
        self.name, self.columns = name, np.array(columns, np.int32)
        self.arrays: dict[str, Array] = {}

    def state(self, name: str, values: Any, dtype: str = "float32") -> Node:
        array = self.arrays[f"{self.name}/{name}"] = np.asarray(values, dtype)
        return g.state(f"{self.name}/{name}", array.shape, dtype)

    def read(self, table: Node) -> Node:
        """Picks out the column of each input."""
        if np.array_equal(self.columns, np.arange(table.shape[1])):
            return table
        return take_columns(table, self.state("columns", self.columns, "int32"))

    def giving(self, values: Node) -> Self:
        self.values = values
        return self


class Table:
    """The training rows, by column. After the user's columns come the intervals between dates or times."""

    def __init__(self, problem: Problem) -> None:
        count = problem.schema.feature_count
        self.problem, self.labels = problem, problem.targets.values
        self.rows = problem.training_rows
        """The rows for all that is learned without the labels."""
        self.columns = problem.schema.columns or (NUMBER,) * count
        self.raw = self.node = features_input(count)
        self.arrays: dict[str, Array] = {}
        all_pairs = chain(combinations(self.positions("date"), 2), combinations(self.positions("time"), 2))
        pairs = self._pairs = list(islice(all_pairs, _MOST_INTERVALS))
        if pairs:
            starts, ends = (
                Block("interval starts", [x for x, _ in pairs]),
                Block("interval ends", [x for _, x in pairs]),
            )
            self.node = g.concat([self.raw, ends.read(self.raw) - starts.read(self.raw)], 1)
            self.columns, self.arrays = (*self.columns, *[NUMBER] * len(pairs)), starts.arrays | ends.arrays

    @cached_property
    def sampled_rows(self) -> Array:
        rows, size = self.rows, max(_FEWEST_SAMPLE_ROWS, _SAMPLE_VALUES // self.raw.shape[1])
        return rows if len(rows) <= size else rows[np.sort(self.problem.rng.integers(len(rows), size=size))]

    @cached_property
    def sample(self) -> Array:
        """[columns, sampled rows]."""
        return np.ascontiguousarray(self.computed(self.node, {}, self.sampled_rows).T)

    def teaching(self, labels: Array) -> "Table":
        """The same table, whose encodings learn from other labels."""
        table = copy(self)
        table.labels = labels
        return table

    def split_as(self, problem: Problem) -> "Table":
        """The table of another split. Its `rows` stay, so its inputs keep their shapes and their code."""
        table = copy(self)
        table.problem, table.sampled_rows, table.sample = problem, self.sampled_rows, self.sample
        return table

    def positions(self, *kinds: Kind) -> list[int]:
        return [position for position, column in enumerate(self.columns) if column.kind in kinds]

    def name(self, column: int) -> str:
        schema = self.problem.schema
        if column < schema.feature_count:
            return f"column {column_name(schema, column)}"
        start, end = self._pairs[column - schema.feature_count]
        return f"the time from {column_name(schema, start)} to {column_name(schema, end)}"

    def known(self, column: int) -> Array:
        """Returns a sample of a column's values, without the gaps, as float64."""
        values = self.sample[column].astype(np.float64)
        return np.asarray(values[np.isfinite(values)])

    def codes(self, column: int, rows: Array) -> Array:
        """Returns each row's category, or UNSEEN for a rare one.

        A gap is numbered after the last.
        """
        values = self.problem.dataset.features[rows, column]
        gap = np.float32(len(self.columns[column].categories))
        return np.where(values == values, values, gap).astype(np.int32)

    def computed(
        self, node: Node, arrays: Mapping[str, Array], rows: Array, in_training: bool = False
    ) -> Array:
        """The values of a graph of the columns, for these rows of the data."""
        features, arrays = self.problem.dataset.features, {**self.arrays, **arrays}
        if node is self.raw:
            some: Array = features if len(rows) == features.shape[0] else features[rows]
            return some
        (node,) = g.for_training([node])[0] if in_training else g.for_prediction([node])
        widest = max(x.shape[-1] for x in g.walk([node]) if x.shape[:1] == (g.BATCH,))
        if len(rows) * widest < _VALUES_WORTH_COMPILING:
            return evaluate([node], {**arrays, FEATURES: features[rows], ROW_NUMBERS: rows})[0]
        inputs = {FEATURES: features}
        if ROW_NUMBERS in Program({FEATURES: node}).inputs:
            inputs[ROW_NUMBERS] = np.arange(len(features), dtype=np.int32)
        return Predictor({FEATURES: node}, arrays, self.problem.settings.threads).run(inputs, rows)[FEATURES]
