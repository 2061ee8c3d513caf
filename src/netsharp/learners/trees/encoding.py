"""The columns that trees split on. Numbers and their gaps stay as they are, and others get help."""

from itertools import combinations, islice

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import FEATURES, Features
from netsharp.graph.random import ROW_NUMBERS
from netsharp.learners.encoding import Encoder
from netsharp.model.predictor import Predictor, features_input
from netsharp.model.scaling import take_columns
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.tables.encoding import (
    FEW_CATEGORIES,
    YEAR,
    Block,
    Table,
    goes_round,
    signals,
    target_encoding,
)

_PERIODS = (1, 7, YEAR)
_MOST_INTERVALS = 28
_PRIOR_ROWS = 10


class TreeEncoding(Encoder):
    """The table's own columns come first. A category's number there tells how common it is."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self.node = problem, features_input(problem.schema.feature_count)
        self._blocks: list[Block] = []
        if any(column.kind in ("category", "date") for column in problem.schema.columns or ()):
            table = Table(problem)
            found = [_phases(table), _intervals(table), _ranks(table)]
            found += [target_encoding(table, column) for column in table.positions("category")]
            self._blocks = [block for block in found if block]
            self.node = g.concat([table.raw, *(block.values for block in self._blocks)], 1)
        (self._in_training,), _ = g.for_training([self.node])
        (self.node,) = g.for_prediction([self.node])
        self.arrays = {name: array for block in self._blocks for name, array in block.arrays.items()}
        self.origins, self.notes = np.zeros(self.node.shape[1]), ()

    def training_features(self) -> Features:
        features, rows = self._problem.dataset.features, self._problem.training_rows
        if not self._blocks:
            return features if len(rows) == features.shape[0] else features[rows]
        encoder = Predictor({FEATURES: self._in_training}, self.arrays, self._problem.settings.threads)
        numbers = np.arange(len(features), dtype=np.int32)
        return encoder.run({FEATURES: features, ROW_NUMBERS: numbers}, rows)[FEATURES]


def _phases(table: Table) -> Block | None:
    """How far each date is into its day, its week and its year."""
    found = [(at, x) for at in table.positions("date") for x in _PERIODS if goes_round(table.known(at), x)]
    if not found:
        return None
    block = Block("phases", [column for column, _ in found])
    days, periods = block.read(table.raw), block.state("periods", [period for _, period in found])
    return block.giving(days - g.floor(days / periods) * periods)


def _intervals(table: Table) -> Block | None:
    """The time between two dates."""
    if not (pairs := list(islice(combinations(table.positions("date"), 2), _MOST_INTERVALS))):
        return None
    starts, ends = zip(*pairs, strict=True)
    block = Block("intervals", ends)
    return block.giving(block.read(table.raw) - take_columns(table.raw, block.state("starts", starts, "int32")))


def _ranks(table: Table) -> Block | None:
    """Orders a column's few categories by their labels, so that one split can part the like from the unlike."""
    columns = [at for at in table.positions("category") if 2 < len(table.columns[at].categories) <= FEW_CATEGORIES]
    if not columns:
        return None
    labels, size = signals(table, np.ones(len(table.problem.training_rows))), FEW_CATEGORIES + 2
    means = []
    for column in columns:
        codes = table.codes(column) + 1  # an unseen category comes first
        counts = np.bincount(codes, minlength=size) + _PRIOR_ROWS
        means += [np.bincount(codes, label, size) / counts for label in labels]
    block = Block("ranks", np.repeat(columns, len(labels)).tolist())
    gaps = block.state("gaps", [len(table.columns[column].categories) for column in block.columns])
    places = g.cast(g.fill_gaps(block.read(table.raw), gaps) + 1, "int32") + g.iota(len(means)) * size
    return block.giving(g.gather(block.state("means", np.concatenate(means)), places))
