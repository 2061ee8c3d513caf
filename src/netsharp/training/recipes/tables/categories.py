"""The inputs that stand for categories and gaps."""

import numpy as np

from netsharp import graph as g
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.elementwise import apply
from netsharp.graph.random import ROW_NUMBERS
from netsharp.training.recipes.tables.inputs import Inputs, Table, padded

_GAP = float(np.finfo(np.float32).min)
"""A code for NaN, which itself equals nothing."""
_FEWEST_ROWS = 2
_FEW_CATEGORIES = 16
_MOST_FLAGS_A_COLUMN, _MOST_FLAGS = 128, 1024
_FOLDS, _FOLD_SHIFT = 8, 29
_SCRAMBLER = 0x61C88647
"""A row's fold is the top bits of its number times this, which no order of the file lines up with."""
_MOST_EFFECTS = 8
_STEPS_TO_ORIGINAL = "effects/steps to original"


def flags(table: Table) -> Inputs | None:
    """An input for each of a column's commonest categories, and one for its gaps if it has any."""
    pairs = [(column, _GAP) for column in np.flatnonzero(table.problem.ranges.gaps).tolist()]
    categorical = table.positions("category")
    most = max(_FEW_CATEGORIES, min(_MOST_FLAGS_A_COLUMN, _MOST_FLAGS // max(1, len(categorical))))
    for column in categorical:
        counts = np.bincount(table.codes(column) + 1)[1:][: min(most, len(table.columns[column].categories))]
        pairs += [(column, code) for code in range(max(1, int((counts >= _FEWEST_ROWS).sum())))]
    if not pairs:
        return None
    columns, codes = zip(*padded(sorted(pairs), (pairs[0][0], -_GAP), 16), strict=True)
    inputs = Inputs("flags", columns)
    is_lit = g.equal(g.fill_gaps(inputs.read(table.raw), _GAP), inputs.state("codes", codes))
    return inputs.giving(g.cast(is_lit, "float32"))


def effects(table: Table, column: int) -> Inputs | None:
    """For a column of many categories: how the label differs in each, and how common each is.

    A training row is shown what the rows of the other folds say, and so never its own label or a copy's.
    """
    size = len(table.columns[column].categories)
    if size <= _FEW_CATEGORIES:
        return None
    originals, codes = table.problem.copies.originals(table.problem.training_rows), table.codes(column)
    folds = (originals.astype(np.uint32) * _SCRAMBLER >> _FOLD_SHIFT).astype(np.int32)
    cells = folds * (size + 2) + codes + 1  # an unseen category comes first

    def totals(values: Array | None) -> Array:
        """[folds + 1, categories + 2]: without each fold in turn, and then with all."""
        by_fold = np.bincount(cells, values, _FOLDS * (size + 2)).reshape(_FOLDS, -1)
        by_fold[:, 0] = 0  # rare categories have nothing in common, and show how a new one will look
        return np.vstack([by_fold.sum(0) - by_fold, by_fold.sum(0)])

    weights = table.problem.row_weights
    weights = np.ones(len(cells), np.float32) if weights is None else weights[table.problem.training_rows]
    counts = totals(weights)
    means = [_shrunk_means(totals(signal * weights), counts) for signal in _signals(table, weights)]
    rarity = (1 + np.vstack([counts[:-1], counts[-1] * (1 - 1 / _FOLDS)])) ** -0.5
    found = np.stack([*means, rarity], -1)

    inputs = Inputs(f"effects {column}", [column] * found.shape[-1])
    code = g.reshape(g.slice_axis(table.raw, 1, column, column + 1), (BATCH,))
    place = g.cast(g.fill_gaps(code, size) + 1, "int32")
    fold = apply("shift_right", _original_row(table, inputs) * _SCRAMBLER, _FOLD_SHIFT)
    by_fold = inputs.state("by fold", found[:-1].reshape(-1, found.shape[-1]))
    training = g.gather(by_fold, fold * (size + 2) + place)
    return inputs.giving(g.when_training(training, g.gather(inputs.state("table", found[-1]), place)))


def _original_row(table: Table, inputs: Inputs) -> Node:
    """The number of each row in a batch, or of the row that it is a copy of."""
    problem, row = table.problem, g.batch_input(ROW_NUMBERS, (), "int32")
    if not problem.copies.are_among(problem.training_rows):
        return row
    # Padded, so that tables of about one size share their compiled code. Rows beyond it are no copies.
    rows = np.arange(1 << problem.dataset.rows.bit_length(), dtype=np.int32)
    steps_back = inputs.arrays[_STEPS_TO_ORIGINAL] = rows - problem.copies.originals(rows)
    return row - g.gather(g.state(_STEPS_TO_ORIGINAL, steps_back.shape, "int32"), row)


def _signals(table: Table, weights: Array) -> list[Array]:
    """The targets, or whether a row has each of the commonest classes, with mean 0 and variance 1."""
    targets = table.problem.targets
    values = targets.values[table.problem.training_rows]
    if targets.classes:
        commonest = np.argsort(-np.bincount(values), kind="stable")
        signals = [values == number for number in commonest[: 1 if len(commonest) == 2 else _MOST_EFFECTS]]
    else:
        signals = list(values.reshape(len(values), -1).T[:_MOST_EFFECTS])
    centred = (signal - np.average(signal, weights=weights) for signal in signals)
    return [(x / (np.sqrt(np.average(x * x, weights=weights)) or 1)).astype(np.float32) for x in centred]


def _shrunk_means(sums: Array, counts: Array) -> Array:
    """Each mean is drawn towards 0 as far as chance explains the differences between categories."""
    seen = counts[-1] > 0
    rows, groups = counts[-1].sum(), seen.sum()
    explained = (sums[-1, seen] ** 2 / counts[-1, seen]).sum()
    within = np.clip((rows - explained) / max(rows - groups, 1), 0.01, 1)
    between = max((explained - groups * within) / rows, 0.01)
    return np.asarray(sums / (counts + within / between))
