"""Steady trends: the columns along which the label keeps to a straight line, from one end to the other.

Trees are flat beyond the rows that they saw, and so is a network whose inputs are clipped. So these lines are
taken out of the labels before learning, and added to the answers, where they go on past the rows.
"""

from typing import NamedTuple

import numpy as np

from netsharp import graph as g
from netsharp.data.schema import LARGEST
from netsharp.graph import Array
from netsharp.training.recipes.tables.encoding import one_hot, padded, periodic
from netsharp.training.recipes.tables.table import Block, Table

_MOST_ROWS, _MOST_COLUMNS, _MOST_OTHERS = 8192, 48, 64
_ROWS_FOR_A_COLUMN, _ROWS_FOR_ANOTHER = 16, 8
_FEWEST_VALUES = 5
_QUANTILES = (0.02, 0.15, 0.5, 0.85, 0.98)
"""A column's usual range, with the places where its line may bend."""
_PIECES = len(_QUANTILES) - 1
_REACH = 3
"""A line goes on for so many widths of the usual range. A value further out is ever likelier a mistake, so
its effect then falls back, until at twice that distance it counts as the edge of the range."""
_RIDGE = 1e-6
_ERRORS_FOR_A_SLOPE, _ERRORS_FOR_A_BEND = 10, 2.5
"""How many standard errors a slope must exceed, and a bend before it counts."""
_HARMLESS_BEND = 0.25


class Trends(NamedTuple):
    slopes: Array
    """[columns, targets], for the model's columns. It is 0 where there is no steady trend."""
    left_out: Array
    """What the additive model predicts for each row, when it is fitted to the others."""


class AdditiveModel:
    """A quick fit to a sample of the rows: a bent line for each number, beside flags and waves."""

    def __init__(self, table: Table) -> None:
        self._table, step = table, -(-len(table.sampled_rows) // _MOST_ROWS)
        self.rows, problem = table.sampled_rows[::step], table.problem
        weights = np.ones(len(self.rows)) if problem.row_weights is None else problem.row_weights[self.rows]
        self.weights = weights / weights.mean()
        labels = problem.targets.values[self.rows].reshape(len(self.rows), -1)

        numbers = np.array(table.positions("number", "date", "time"), int)
        sample = np.sort(table.sample[numbers, ::step], 1)
        has_values = (sample[:, 1:] > sample[:, :-1]).sum(1) >= _FEWEST_VALUES - 1
        numbers = numbers[has_values & ~(np.abs(sample) > LARGEST / 4).any(1)]  # or its width may overflow
        most = min(_MOST_COLUMNS, len(self.rows) // _ROWS_FOR_A_COLUMN)
        self._columns = numbers[_most_telling(table.sample[numbers, ::step].T, labels, most)]
        marks = [np.quantile(table.known(at), _QUANTILES, method="nearest") for at in self._columns]
        self._marks = np.reshape(marks, (-1, len(_QUANTILES))).T

        pieces = np.zeros((len(self.rows), 0))
        if len(self._columns):
            block = self._distances(np.arange(len(self._columns)))
            lines = table.computed(block.values, block.arrays, self.rows).astype(np.float64)
            ends = (self._marks - self._marks[2]) / self._widths
            ends[0], ends[-1] = -np.inf, np.inf
            pieces = lines[:, :, None].clip(ends[:-1].T, ends[1:].T).reshape(len(lines), -1)
        blocks = [block for block in (periodic(table), one_hot(table)) if block]
        others = [table.computed(block.values, block.arrays, self.rows) for block in blocks]
        few = sorted({*table.positions("number", "boolean")} - {*numbers.tolist()})
        rest = np.hstack([*others, np.nan_to_num(table.sample[few, ::step].T)]).astype(np.float64)
        rest = rest[:, np.ptp(rest, 0) > 0]
        rest = rest[:, _most_telling(rest, labels, min(_MOST_OTHERS, len(self.rows) // _ROWS_FOR_ANOTHER))]
        design = np.hstack([pieces, (rest - rest.mean(0)) / rest.std(0)])
        self._design = design - np.average(design, 0, self.weights)

    @property
    def _widths(self) -> Array:
        return np.where((widths := self._marks[-1] - self._marks[0]) > 0, widths, 1)

    def _distances(self, chosen: Array) -> Block:
        """Each column's distance from its median, in widths of its range."""
        block, marks, widths = Block("trends", self._columns[chosen].tolist()), self._marks, self._widths
        low, high = (((marks[at] - marks[2]) / widths)[chosen] for at in (0, -1))
        offsets = block.read(self._table.node) - block.state("middles", marks[2, chosen])
        x = g.fill_gaps(offsets / block.state("widths", widths[chosen]), 0)
        inside = g.minimum(block.state("highs", high), g.maximum(block.state("lows", low), x))
        allowed = g.maximum(0, 2 * _REACH - abs(x - inside))
        return block.giving(inside + g.minimum(allowed, g.maximum(-allowed, x - inside)))

    def fit(self, labels: Array) -> Trends:
        """`labels` is [rows, targets], for `self.rows`."""
        design, weights, count = self._design, self.weights[:, None], len(self._columns)
        mean = np.average(labels, 0, self.weights)
        products, wanted = design.T @ (design * weights), design.T @ ((labels - mean) * weights)
        inverse = np.linalg.inv(products + np.eye(len(products)) * _RIDGE * len(design))
        found = inverse @ wanted
        leverages = weights * (((design @ inverse) * design).sum(1, keepdims=True) + 1 / len(design))
        errors = (labels - mean - design @ found) / (1 - leverages).clip(0.01)
        noise = np.average(errors**2, 0, self.weights)

        # The same fit with straight lines, each of which is the sum of its pieces.
        size = count * _PIECES
        owners = np.append(np.arange(size) // _PIECES, count + np.arange(len(products) - size))
        joined = owners[:, None] == np.arange(owners.max(initial=-1) + 1)
        straight = joined.T @ products @ joined
        straight_inverse = np.linalg.inv(straight + np.eye(len(straight)) * _RIDGE * len(design))
        slopes = (straight_inverse @ (joined.T @ wanted))[:count]
        variances = (straight_inverse @ straight @ straight_inverse).diagonal()[:count]
        is_clear = np.abs(slopes) > _ERRORS_FOR_A_SLOPE * np.sqrt(np.outer(variances, noise))

        own = slopes.repeat(_PIECES, 0)
        luck = _ERRORS_FOR_A_BEND * np.sqrt(np.outer(inverse.diagonal()[:size], noise))
        is_used = products.diagonal()[:size, None] > 0
        is_bent = is_used & (np.abs(found[:size] - own) > luck + _HARMLESS_BEND * np.abs(own))
        is_steady = is_clear & ~is_bent.reshape(count, _PIECES, labels.shape[1]).any(1)
        return Trends(np.where(is_steady, slopes, 0), labels - errors)

    def lines(self, slopes: Array) -> Block | None:
        """The sum of the steady lines as [batch, targets], if there are any."""
        if not len(steady := np.flatnonzero(slopes.any(1))):
            return None
        block = self._distances(chosen := np.array(padded(steady.tolist(), int(steady[0]), 8)))
        is_own = np.arange(len(chosen))[:, None] < len(steady)
        return block.giving(block.values @ block.state("slopes", slopes[chosen] * is_own))


def _most_telling(columns: Array, labels: Array, most: int) -> Array:
    """The positions of the columns that go most with a label."""
    if columns.shape[1] <= most:
        return np.arange(columns.shape[1])
    is_known = np.isfinite(columns)
    x = np.where(is_known, columns, 0).astype(np.float64)
    x, y = (x - x.sum(0) / is_known.sum(0).clip(1)) * is_known, labels - labels.mean(0)
    strengths = np.abs(x.T @ (y / (y.std(0) + 1e-300))).max(1) / (x.std(0) + 1e-300)
    return np.sort(np.argsort(-strengths, kind="stable")[:most])
