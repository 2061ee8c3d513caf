"""The columns that trees split on. Numbers and their gaps stay as they are, and others get help."""

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import Features
from netsharp.graph import Array
from netsharp.learners.encoding import Encoder
from netsharp.training.recipes.tables.encoding import (
    FEW_CATEGORIES,
    YEAR,
    goes_round,
    signals,
    target_encoding,
)
from netsharp.training.recipes.tables.table import Block, Table

_PERIODS = (1, 7, YEAR)
_PRIOR_ROWS = 10


class TreeEncoding(Encoder):
    """The table's own columns come first. A category's number there tells how common it is."""

    def __init__(self, table: Table) -> None:
        found = [
            _phases(table),
            _ranks(table),
            *(target_encoding(table, at) for at in table.positions("category")),
        ]
        blocks = [block for block in found if block]
        self._table = table
        self._values = (
            g.concat([table.node, *(block.values for block in blocks)], 1) if blocks else table.node
        )
        (self.node,) = g.for_prediction([self._values])
        self.arrays = table.arrays | {name: array for block in blocks for name, array in block.arrays.items()}
        self.origins, self.notes = np.zeros(self.node.shape[1]), ()

    def training_features(self) -> Features:
        return self._table.computed(self._values, self.arrays, self._table.problem.training_rows, True)

    def features(self, rows: Array) -> Array:
        """Other rows, as the model will see them."""
        return self._table.computed(self._values, self.arrays, rows)


def _phases(table: Table) -> Block | None:
    """How far each date is into its day, its week and its year."""
    found = [(at, x) for at in table.positions("date") for x in _PERIODS if goes_round(table.known(at), x)]
    if not found:
        return None
    block = Block("phases", [column for column, _ in found])
    days, periods = block.read(table.node), block.state("periods", [period for _, period in found])
    return block.giving(days - g.floor(days / periods) * periods)


def _ranks(table: Table) -> Block | None:
    """Orders a column's few categories by their labels, so that one split can part like from unlike."""
    columns = [
        at for at in table.positions("category") if 2 < len(table.columns[at].categories) <= FEW_CATEGORIES
    ]
    if not columns:
        return None
    weights = table.problem.weights_of(table.problem.training_rows)
    weights = weights / weights.mean()
    labels, size = signals(table, weights), FEW_CATEGORIES + 2
    means = []
    for column in columns:
        codes = table.codes(column, table.problem.training_rows) + 1  # an unseen category comes first
        counts = np.bincount(codes, weights, size) + _PRIOR_ROWS
        means += [np.bincount(codes, label * weights, size) / counts for label in labels]
    block = Block("ranks", np.repeat(columns, len(labels)).tolist())
    gaps = block.state("gaps", [len(table.columns[column].categories) for column in block.columns])
    places = g.cast(g.fill_gaps(block.read(table.node), gaps) + 1, "int32") + g.iota(len(means)) * size
    return block.giving(g.gather(block.state("means", np.concatenate(means)), places))
