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
"""A line goes on for so many widths of the range that it was seen over. A value further out is ever likelier
a mistake, so its effect then falls back, until at twice that distance it counts as the edge of the range."""
_RIDGE, _FURTHEST = 1e-6, 1e6
_ERRORS_FOR_A_SLOPE, _ERRORS_FOR_A_BEND = 10, 2.5
"""How many standard errors a slope must exceed, and a bend before it counts."""
_HARMLESS_BEND = 0.25
_STRAY_ERRORS, _MOST_STRAYS = 9, 0.02
"""A row is a stray if it misses by so many median errors, and is among this share of the worst."""


class Trends(NamedTuple):
    slopes: Array
    """[columns, targets], for the model's columns. It is 0 where there is no steady trend."""
    is_on_line: Array
    """Whether each row agrees with the fit."""
    left_out: Array
    """What the additive model predicts for each row, when it is fitted to the others."""


class _Fit(NamedTuple):
    products: Array
    inverse: Array
    wanted: Array
    errors: Array
    """Each row's, had it been left out."""


class AdditiveModel:
    """A quick fit to a sample of the rows: a bent line for each number, beside flags and waves."""

    def __init__(self, table: Table) -> None:
        self._table, step = table, -(-len(table.sampled_rows) // _MOST_ROWS)
        self.rows, problem = table.sampled_rows[::step], table.problem
        weights = problem.weights_of(self.rows)
        self.weights = weights / weights.mean()
        labels, sample = (
            problem.targets.values[self.rows].reshape(len(self.rows), -1),
            table.sample[:, ::step],
        )

        numbers = np.array(table.positions("number", "date", "time"), int)
        ordered = np.sort(sample[numbers], 1)
        has_values = (ordered[:, 1:] > ordered[:, :-1]).sum(1) >= _FEWEST_VALUES - 1
        numbers = numbers[has_values & ~(np.abs(ordered) > LARGEST / 4).any(1)]  # or its width may overflow
        most = min(_MOST_COLUMNS, len(self.rows) // _ROWS_FOR_A_COLUMN)
        self._columns = numbers[_most_telling(sample[numbers].T, labels, most)]
        found = [np.quantile(table.known(at), _QUANTILES, method="nearest") for at in self._columns]
        marks = np.reshape(found, (-1, len(_QUANTILES))).T
        self._middles, self._widths = marks[2], np.where(marks[-1] > marks[0], marks[-1] - marks[0], 1)
        x = self._x = np.nan_to_num((sample[self._columns].T - self._middles) / self._widths)
        ends = (marks - self._middles) / self._widths
        self._is_far = (np.abs(x - x.clip(ends[0], ends[-1])) > _REACH).any(1)
        self._is_far &= self._is_far.mean() < 0.5
        ends[0], ends[-1] = -_FURTHEST, _FURTHEST
        pieces = x[:, :, None].clip(ends[:-1].T, ends[1:].T).reshape(len(x), -1)

        blocks = [block for block in (periodic(table), one_hot(table)) if block]
        others = [table.computed(block.values, block.arrays, self.rows) for block in blocks]
        few = sorted({*table.positions("number", "boolean")} - {*numbers.tolist()})
        rest = np.hstack([*others, np.nan_to_num(sample[few].T)]).astype(np.float64)
        rest = rest[:, np.ptp(rest, 0) > 0]
        rest = rest[:, _most_telling(rest, labels, min(_MOST_OTHERS, len(self.rows) // _ROWS_FOR_ANOTHER))]
        self._design = np.hstack([pieces, (rest - rest.mean(0)) / rest.std(0)])

    def fit(self, labels: Array) -> Trends:
        """`labels` is [rows, targets], for `self.rows`. A first fit finds the strays, to leave them out."""
        errors = self._solved(labels, ~self._is_far).errors
        sizes = np.abs(errors)
        limits = np.maximum(
            _STRAY_ERRORS * np.median(sizes, 0), np.quantile(sizes[~self._is_far], 1 - _MOST_STRAYS, 0)
        )
        slack = _HARMLESS_BEND * np.abs(labels - np.median(labels, 0))  # the line is least sure far out
        is_on_line = (sizes <= limits + slack).all(1)
        fit = self._solved(labels, is_on_line)
        noise = np.average(fit.errors**2, 0, self.weights * is_on_line)
        return Trends(
            self._steady_slopes(fit, noise), is_on_line, (labels - errors).clip(labels.min(0), labels.max(0))
        )

    def _solved(self, labels: Array, is_used: Array) -> _Fit:
        weights = self.weights * is_used
        design, labels = (x - np.average(x, 0, weights) for x in (self._design, labels))
        weighted = design * weights[:, None]
        products, wanted = weighted.T @ design, weighted.T @ labels
        inverse = self._inverse(products)
        leverages = ((design @ inverse) * weighted).sum(1) + weights / weights.sum()
        return _Fit(
            products,
            inverse,
            wanted,
            (labels - design @ (inverse @ wanted)) / (1 - leverages[:, None]).clip(0.01),
        )

    def _inverse(self, products: Array) -> Array:
        return np.linalg.inv(products + np.diag(_RIDGE * (len(self.rows) + products.diagonal())))

    def _steady_slopes(self, fit: _Fit, noise: Array) -> Array:
        """Fits straight lines, each the sum of its pieces, and keeps those that no piece contradicts."""
        count, size = len(self._columns), len(self._columns) * _PIECES
        owners = np.append(np.arange(size) // _PIECES, count + np.arange(len(fit.products) - size))
        joined = (owners[:, None] == np.arange(owners.max(initial=-1) + 1)).astype(float)
        inverse = self._inverse(straight := joined.T @ fit.products @ joined)
        slopes, variances = (
            (inverse @ (joined.T @ fit.wanted))[:count],
            (inverse @ straight @ inverse).diagonal()[:count],
        )
        is_clear = np.abs(slopes) > _ERRORS_FOR_A_SLOPE * np.sqrt(np.outer(variances.clip(0), noise))

        own, pieces = slopes.repeat(_PIECES, 0), (fit.inverse @ fit.wanted)[:size]
        luck = _ERRORS_FOR_A_BEND * np.sqrt(np.outer(fit.inverse.diagonal()[:size], noise))
        has_rows = fit.products.diagonal()[:size, None] > _RIDGE
        is_bent = has_rows & (np.abs(pieces - own) > luck + _HARMLESS_BEND * np.abs(own))
        return np.where(is_clear & ~is_bent.reshape(count, _PIECES, len(noise)).any(1), slopes, 0)

    def lines(self, trends: Trends) -> Block | None:
        """The sum of the steady lines as [batch, targets], if there are any."""
        if not len(steady := np.flatnonzero(trends.slopes.any(1))):
            return None
        chosen = np.array(padded(steady.tolist(), int(steady[0]), 8))
        block, seen = Block("trends", self._columns[chosen].tolist()), self._x[trends.is_on_line][:, chosen]
        offsets = block.read(self._table.node) - block.state("middles", self._middles[chosen])
        x = g.fill_gaps(offsets / block.state("widths", self._widths[chosen]), 0)
        inside = g.minimum(block.state("highs", seen.max(0)), g.maximum(block.state("lows", seen.min(0)), x))
        allowed = g.maximum(0, block.state("limits", 2 * _REACH * np.ptp(seen, 0)) - abs(x - inside))
        slopes = block.state(
            "slopes", trends.slopes[chosen] * (np.arange(len(chosen)) < len(steady))[:, None]
        )
        return block.giving((inside + g.minimum(allowed, g.maximum(-allowed, x - inside))) @ slopes)


def _most_telling(columns: Array, labels: Array, most: int) -> Array:
    """The positions of the columns that go most with a label."""
    if columns.shape[1] <= most:
        return np.arange(columns.shape[1])
    is_known = np.isfinite(columns)
    x = np.where(is_known, columns, 0).astype(np.float64)
    x, y = (x - x.sum(0) / is_known.sum(0).clip(1)) * is_known, labels - labels.mean(0)
    strengths = np.abs(x.T @ (y / (y.std(0) + 1e-300))).max(1) / (x.std(0) + 1e-300)
    return np.sort(np.argsort(-strengths, kind="stable")[:most])
