"""Feature encoding, which turns a table's columns into the inputs of its network.

Each encoding learns its arrays from the training rows, and is applied by graph, so exports have it too.
"""

import math
from bisect import bisect
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from netsharp import graph as g
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.elementwise import apply
from netsharp.graph.random import ROW_NUMBERS
from netsharp.training.recipes.scaling import reciprocals
from netsharp.training.recipes.tables.table import Block, Table

_T = TypeVar("_T")

_CLIP, _LINEAR_CLIP = 3, 10
_FAR = 1e4
"""Scaled values stop here, long before their squares overflow."""
_BINS, _BIN_THRESHOLDS = (0, 8, 32, 48, 64), (100, 400, 2000, 8000)
"""The number of bins for each column, which grows as the rows pass these thresholds."""
MOST_RAMPS = 512
_RAMPS_SIZE = 2
YEAR = 365.2425
_CYCLES = {1: 3, 7: 3, YEAR / 12: 1, YEAR: 3}
"""Periods in days, each with its number of harmonics. Three tell all the days of a week apart."""
_FEWEST_PERIODS = 1.5

_GAP = float(np.finfo(np.float32).min)
"""A code for NaN, which itself equals nothing."""
_FEWEST_ROWS = 2
FEW_CATEGORIES = 16
_MOST_FLAGS_A_COLUMN, _MOST_FLAGS = 128, 1024
_FOLDS, _FOLD_SHIFT = 8, 29
_SCRAMBLER = 0x61C88647
"""A row's fold is the top bits of its number times this, which no order of the file lines up with."""
_MOST_EFFECTS = 8
_STEPS_TO_ORIGINAL = "effects/steps to original"


@dataclass(frozen=True, eq=False)
class Encoding:
    """The graph from a table's columns to the network's inputs, and the arrays that it reads."""

    table: Table
    values: Node
    """The inputs, as [batch, inputs]."""
    columns: Array
    """For each input, the column that it is made from."""
    is_detail: Array
    """Whether each input only refines what another says. Its weights then start at zero."""
    arrays: dict[str, Array]


def learn_encoding(table: Table, most_ramps: int = MOST_RAMPS) -> Encoding:
    """Without ramps it suits a linear model, whose numbers stay straight for longer."""
    details = _piecewise_linear(table, most_ramps)
    found = [
        _scaled_numbers(table, _CLIP if most_ramps else _LINEAR_CLIP),
        details,
        periodic(table),
        one_hot(table),
    ]
    parts = [
        part for part in found + [target_encoding(table, at) for at in table.positions("category")] if part
    ]
    return Encoding(
        table,
        g.concat([part.values for part in parts], 1),
        np.concatenate([part.columns for part in parts]),
        np.concatenate([np.full(len(part.columns), part is details) for part in parts]),
        table.arrays | {name: array for part in parts for name, array in part.arrays.items()},
    )


def _scaled_numbers(table: Table, clip: float) -> Block | None:
    """Robust scaling: each value's distance from the median in usual spreads, with outliers drawn in."""
    columns = table.positions("number", "boolean", "date", "time")
    if not columns:
        return None
    middles, spreads = np.array([_middle_and_spread(table.known(column)) for column in columns]).T
    block = Block("numbers", columns)
    values = block.read(table.node) - block.state("middles", middles)
    scaled = g.fill_gaps(values * block.state("factors", reciprocals(spreads)), 0)
    near = g.minimum(_FAR, g.maximum(-_FAR, scaled))
    return block.giving(near / g.sqrt(1 + near * near * clip**-2))


def _middle_and_spread(values: Array) -> tuple[float, float]:
    if not len(values):
        return 0, 0
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    others = np.abs(values[values != middle] - middle)
    if not len(others):
        return middle, 0
    # Where most rows have one value, the quartiles say nothing about the others.
    return middle, high - low if 2 * len(others) > len(values) and high > low else np.median(others)


def _piecewise_linear(table: Table, most: int) -> Block | None:
    """Makes ramps, which each rise across one bin of a column, so that its effect can take any shape."""
    columns = table.positions("number", "date", "time")
    by_rows = _BINS[bisect(_BIN_THRESHOLDS, len(table.rows))]
    bins = min(by_rows, most // max(1, len(columns)))
    found = [ramp for column in columns for ramp in _ramps_of(column, table, bins)] if bins > 2 else []
    if not found:
        return None
    found = padded(found, (0, 0.0, 0.0, 0.0, 0.0), 64, most=bins * len(columns))
    sources, starts, slopes, means, sizes = zip(*found, strict=True)
    block = Block("ramps", sources)
    along = (block.read(table.node) - block.state("starts", starts)) * block.state("slopes", slopes)
    centred = g.minimum(1, g.maximum(0, along)) - block.state("means", means)
    return block.giving(g.fill_gaps(centred, 0) * block.state("sizes", sizes))


def _ramps_of(column: int, table: Table, bins: int) -> list[tuple[int, float, float, float, float]]:
    """Returns the column, start, slope, mean and size of each ramp. A column of two values needs none."""
    values = table.known(column)
    edges = _bin_edges(values, bins)
    if len(edges) <= 2:
        return []
    size = _RAMPS_SIZE / math.sqrt(len(edges) - 1)
    facts = zip(edges[:-1], reciprocals(np.diff(edges)), _mean_heights(values, edges), strict=True)
    return [(column, start, slope, mean, size) for start, slope, mean in facts]


def _bin_edges(values: Array, bins: int) -> Array:
    """Makes bins of about equal numbers of rows. A very common value, such as 0, takes up only one."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= bins + 1:
        return distinct
    shares = counts.astype(np.float64)
    for _ in range(8):
        shares = np.minimum(shares, shares.sum() / bins)
    ends = shares.cumsum()
    return np.unique(distinct[ends.searchsorted(np.linspace(0, ends[-1], bins + 1))])


def _mean_heights(values: Array, edges: Array) -> Array:
    places = np.interp(values, edges, np.arange(len(edges)))
    bins = places.astype(np.int32)
    above = len(values) - np.bincount(bins, minlength=len(edges)).cumsum()
    return np.asarray((above + np.bincount(bins, places - bins, len(edges)))[:-1] / len(values))


def periodic(table: Table) -> Block | None:
    """Makes waves that follow the day, the week, the month and the year, where the dates go round them."""
    waves = [
        (column, period, 2 * math.pi * harmonic / period, phase)
        for column in table.positions("date")
        for period, harmonics in _CYCLES.items()
        if goes_round(table.known(column), period)
        for harmonic in range(1, harmonics + 1)
        for phase in (0, math.pi / 2)
    ]
    if not waves:
        return None
    columns, periods, speeds, phases = zip(*waves, strict=True)
    block = Block("cycles", columns)
    days, period = block.read(table.node), block.state("periods", periods)
    within = g.minimum(period, g.maximum(0, days - g.floor(days / period) * period))
    wave = g.sin(within * block.state("speeds", speeds) + block.state("phases", phases))
    return block.giving(g.select(g.equal(days, days), wave, 0))


def goes_round(days: Array, period: float) -> bool:
    return bool(len(days) and np.ptp(days) >= _FEWEST_PERIODS * period and np.ptp(days % period))


def one_hot(table: Table) -> Block | None:
    """Makes an input for each of a column's commonest categories, and one for its gaps if it has any."""
    pairs = [(column, _GAP) for column in np.flatnonzero(table.problem.ranges.gaps).tolist()]
    categorical = table.positions("category")
    most = max(FEW_CATEGORIES, min(_MOST_FLAGS_A_COLUMN, _MOST_FLAGS // max(1, len(categorical))))
    for column in categorical:
        counts = np.bincount(table.codes(column, table.rows) + 1)[1:][
            : min(most, len(table.columns[column].categories))
        ]
        pairs += [(column, code) for code in range(max(1, int((counts >= _FEWEST_ROWS).sum())))]
    if not pairs:
        return None
    columns, codes = zip(*padded(sorted(pairs), (pairs[0][0], -_GAP), 16), strict=True)
    block = Block("flags", columns)
    is_lit = g.equal(g.fill_gaps(block.read(table.node), _GAP), block.state("codes", codes))
    return block.giving(g.cast(is_lit, "float32"))


def target_encoding(table: Table, column: int) -> Block | None:
    """Encodes a column of many categories by how the label differs in each, and how common each is.

    A training row is shown what the rows of the other folds say, and so never its own label or a copy's.
    """
    size = len(table.columns[column].categories)
    if size <= FEW_CATEGORIES:
        return None
    rows = table.problem.training_rows
    originals, codes = table.problem.copies.originals(rows), table.codes(column, rows)
    folds = (originals.astype(np.uint32) * _SCRAMBLER >> _FOLD_SHIFT).astype(np.int32)
    cells = folds * (size + 2) + codes + 1  # an unseen category comes first

    def totals(values: Array | None) -> Array:
        """Sums into [folds + 1, categories + 2]: without each fold in turn, and then with all."""
        by_fold = np.bincount(cells, values, _FOLDS * (size + 2)).reshape(_FOLDS, -1)
        by_fold[:, 0] = 0  # rare categories have nothing in common, and show how a new one will look
        return np.vstack([by_fold.sum(0) - by_fold, by_fold.sum(0)])

    weights = table.problem.row_weights
    weights = np.ones(len(cells), np.float32) if weights is None else weights[rows]
    counts = totals(weights)
    means = [_shrunk_means(totals(signal * weights), counts) for signal in signals(table, weights)]
    rarity = (1 + np.vstack([counts[:-1], counts[-1] * (1 - 1 / _FOLDS)])) ** -0.5
    found = np.stack([*means, rarity], -1)

    block = Block(f"effects {column}", [column] * found.shape[-1])
    code = g.reshape(g.slice_axis(table.raw, 1, column, column + 1), (BATCH,))
    place = g.cast(g.fill_gaps(code, size) + 1, "int32")
    fold = apply("shift_right", _original_row(table, block) * _SCRAMBLER, _FOLD_SHIFT)
    by_fold = block.state("by fold", found[:-1].reshape(-1, found.shape[-1]))
    training = g.gather(by_fold, fold * (size + 2) + place)
    return block.giving(g.when_training(training, g.gather(block.state("table", found[-1]), place)))


def _original_row(table: Table, block: Block) -> Node:
    """Builds the number of each row in a batch, or of the row that it is a copy of."""
    problem, row = table.problem, g.batch_input(ROW_NUMBERS, (), "int32")
    if not problem.copies.are_among(problem.training_rows):
        return row
    # Padded, so that tables of about one size share their compiled code. Rows beyond it are no copies.
    rows = np.arange(1 << problem.dataset.rows.bit_length(), dtype=np.int32)
    steps_back = block.arrays[_STEPS_TO_ORIGINAL] = rows - problem.copies.originals(rows)
    return row - g.gather(g.state(_STEPS_TO_ORIGINAL, steps_back.shape, "int32"), row)


def signals(table: Table, weights: Array) -> list[Array]:
    """Returns the targets, or whether a row has each of the commonest classes, standardised."""
    targets = table.problem.targets
    values = table.labels[table.problem.training_rows]
    if targets.classes:
        commonest = np.argsort(-np.bincount(values), kind="stable")
        signals = [values == number for number in commonest[: 1 if len(commonest) == 2 else _MOST_EFFECTS]]
    else:
        signals = list(values.reshape(len(values), -1).T[:_MOST_EFFECTS])
    centred = (signal - np.average(signal, weights=weights) for signal in signals)
    return [(x / (np.sqrt(np.average(x * x, weights=weights)) or 1)).astype(np.float32) for x in centred]


def _shrunk_means(sums: Array, counts: Array) -> Array:
    """Draws each mean towards 0, as far as chance explains the differences between categories."""
    seen = counts[-1] > 0
    rows, groups = counts[-1].sum(), seen.sum()
    explained = (sums[-1, seen] ** 2 / counts[-1, seen]).sum()
    within = np.clip((rows - explained) / max(rows - groups, 1), 0.01, 1)
    between = max((explained - groups * within) / rows, 0.01)
    return np.asarray(sums / (counts + within / between))


def padded(inputs: list[_T], idle: _T, step: int, most: float = math.inf) -> list[_T]:
    """Adds idle inputs up to a round number, so that the folds of a search share their compiled code."""
    return inputs + [idle] * int(min(-len(inputs) % step, most - len(inputs)))
