"""Logistic regression and linear SVMs: half the squared weights plus the rows' weighted losses, minimised."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import ceil, inf, log

import numpy as np

from netsharp.backends.native.blas import one_blas_thread
from netsharp.backends.native.index import ceil_div
from netsharp.graph import Array
from netsharp.solvers.coordinates import descend
from netsharp.solvers.linear_loss import Labels, LinearLoss, Loss
from netsharp.solvers.matrix import Matrix
from netsharp.solvers.newton import Newton, suits_newton
from netsharp.solvers.quasi_newton import Minimum, minimise

_GAIN_PER_TOLERANCE = 0.01
"""The gain that a step promises is about a tenth of what is left."""
_MANY_VALUES = 1 << 20
"""From here on passes take most of the time, and are in float32 for as long as that makes progress."""
_MOST_SHARED_STEPS = 100
_MOST_ROUNDS, _FEW_ROUNDS, _MOST_ROWS_A_COLUMN = 300, 50, 3
_ROUNDINGS_OF = {np.float32: 1e-8, np.float64: 1e-15}
_EASY_STIFFNESS = 200
"""A row's squared norm times its cost."""
_ROWS_FOR_STIFFNESS = 64
_STAGE_RATIO, _ROUGH_TOLERANCE = 6, 0.01
_SAMPLED_ROWS_A_COLUMN, _FEWEST_SAMPLED_ROWS = 4, 2048
_MOST_CORRELATED_COLUMNS = 2048
_LEAST_SHARE_LEFT = 1e-3
"""Of a column's curvature, once it is centred."""
_STEP_OVERHEAD, _PASS_COST = 3_000_000, 2
"""In multiply-adds: for Python's part of a step, and for each value and output in a pass."""
_FIRST_SAVINGS, _DIAGONAL_STEPS = 6, 20


@dataclass(frozen=True)
class LinearProblem:
    matrix: Matrix
    labels: Labels
    loss: Loss
    intercept_penalty: float | None
    """What its square counts beside a weight's; None for no intercept. Only a free one allows a centre."""
    threads: int


def solve_linear(problem: LinearProblem, tolerance: float, most_steps: int) -> Minimum:
    """The point is [outputs, columns + 1], with the intercepts last, for the centred rows."""
    matrix, labels, loss, penalty = problem.matrix, problem.labels, problem.loss, problem.intercept_penalty
    if rounds := min(most_steps, _rounds_worth_trying(problem)):
        quick = descend(matrix, labels, loss == "squared_hinge", penalty, tolerance, rounds, problem.threads)
        if quick.converged:
            return quick
    found = Minimum(np.zeros((labels.outputs, matrix.width + 1)), 0, False)
    with one_blas_thread(matrix.values.size):
        if suits_newton(matrix, labels, loss):
            newton = Newton(matrix, labels.outputs, loss, penalty, problem.threads)
            for easier, stage_tolerance in _stages(problem, tolerance):
                found = newton.minimise(easier, found, _GAIN_PER_TOLERANCE * stage_tolerance, most_steps)
            return found if found.converged else _solve_stage(problem, found, tolerance, most_steps)
        for easier, stage_tolerance in _stages(problem, tolerance):
            found = _solve_stage(replace(problem, labels=easier), found, stage_tolerance, most_steps)
    return found


def _rounds_worth_trying(problem: LinearProblem) -> int:
    """Of coordinate descent, which suits wide rows, but crawls on columns of very different sizes."""
    matrix = problem.matrix
    if problem.loss == "logistic":
        return 0
    if matrix.is_sparse and matrix.width > _MOST_CORRELATED_COLUMNS:
        return _MOST_ROUNDS
    return _FEW_ROUNDS if matrix.rows < _MOST_ROWS_A_COLUMN * matrix.width else 0


def _stages(problem: LinearProblem, tolerance: float) -> Iterator[tuple[Labels, float]]:
    """For a hinge, easier problems come first, each a start for the next: lower costs, then a rounder corner.

    Where classes are nearly separable, steps from a cold start would keep running into rows.
    """
    matrix, labels = problem.matrix, problem.labels
    if problem.loss == "logistic":
        yield labels, tolerance
        return

    def scaled(factor: float, rounding: float) -> Labels:
        return labels._replace(
            costs=labels.costs * factor, other_costs=labels.other_costs * factor, rounding=rounding
        )

    sample = matrix.dense(np.arange(0, matrix.rows, ceil_div(matrix.rows, _ROWS_FOR_STIFFNESS)))
    stiffness = np.square(sample, dtype=np.float64).sum(1).mean() * labels.costs.mean(dtype=np.float64)
    for factor in _ladder(min(1, _EASY_STIFFNESS / max(1, stiffness)), 1)[:-1]:
        yield scaled(factor, inf), max(tolerance, _ROUGH_TOLERANCE)
    if problem.loss == "squared_hinge":
        yield labels, tolerance
        return
    # The objective is off by less than the rounding.
    for rounding in _ladder(max(1, 4 * tolerance), 4 * tolerance):
        yield scaled(1 / (2 * rounding), rounding), rounding / 4


def _ladder(first: float, last: float) -> list[float]:
    steps = ceil(abs(log(last / first, _STAGE_RATIO)))
    return [first * (last / first) ** (step / steps) for step in range(steps)] + [last]


def _solve_stage(problem: LinearProblem, found: Minimum, tolerance: float, most_steps: int) -> Minimum:
    if problem.loss == "logistic" or problem.labels.outputs == 1:
        return _continue(problem, found, tolerance, most_steps)
    # All classes share each pass over the rows. But near separation, each needs a preconditioner of its own.
    if problem.labels.rounding >= 1:
        found = _continue(problem, found, tolerance, min(most_steps, found.steps + _MOST_SHARED_STEPS))
        if found.converged:
            return found
    starts = (replace(found, point=weights[None]) for weights in found.point)
    return _joined(
        [
            _continue(part, start, tolerance, most_steps)
            for part, start in zip(_each_output(problem), starts, strict=True)
        ]
    )


def _each_output(problem: LinearProblem) -> Iterator[LinearProblem]:
    for output in range(problem.labels.outputs):
        is_own = (problem.labels.classes == output).astype(np.int32)
        yield replace(problem, labels=problem.labels._replace(classes=is_own, outputs=1))


def _joined(parts: list[Minimum]) -> Minimum:
    points = np.concatenate([part.point for part in parts])
    return Minimum(points, max(part.steps for part in parts), all(part.converged for part in parts))


def _continue(problem: LinearProblem, start: Minimum, tolerance: float, most_steps: int) -> Minimum:
    found = minimise(
        _Objective(problem), start.point, _GAIN_PER_TOLERANCE * tolerance, most_steps - start.steps
    )
    return replace(found, steps=start.steps + found.steps)


class _Objective:
    def __init__(self, problem: LinearProblem) -> None:
        self._problem, matrix = problem, problem.matrix
        self._loss = LinearLoss(matrix, problem.labels, problem.loss, problem.threads)
        self._penalties = np.append(np.ones(matrix.width), problem.intercept_penalty or 0)
        self._real: type = np.float32 if matrix.values.size > _MANY_VALUES else np.float64
        self.rounding = _ROUNDINGS_OF[self._real]
        self._sample_size = max(_FEWEST_SAMPLED_ROWS, _SAMPLED_ROWS_A_COLUMN * matrix.width)
        work = (min(self._sample_size, matrix.rows) + 3 * matrix.width) * matrix.width**2
        pass_work = _PASS_COST * (2 + problem.labels.outputs) * matrix.values.size
        self._price = (work + 2 * pass_work) // (_STEP_OVERHEAD + pass_work)
        """Of the columns' correlations, in steps. An easy problem is solved before they would pay."""
        if matrix.width > _MOST_CORRELATED_COLUMNS:
            self._price = inf
        self._savings, self._purchases = _FIRST_SAVINGS, 0
        self._inverse: tuple[Array, Array] | None = None
        """With the diagonal that it was made for."""
        self.steps_a_renewal = int(min(1 + 3 * self._price, _DIAGONAL_STEPS))

    def refine(self) -> bool:
        before, self._real = self._real, np.float64
        self.rounding = _ROUNDINGS_OF[self._real]
        return before is not np.float64

    def __call__(self, point: Array) -> tuple[float, Array]:
        sums, pull = self._loss.gradient(point, self._real), self._penalties * point
        self._savings += 1
        value = sums.loss + float(np.vdot(pull, point)) / 2
        return value, np.add(pull, sums.by_weight, out=pull)

    def preconditioner(self, point: Array) -> Callable[[Array], Array]:
        problem = self._problem
        diagonal, by_row = self._loss.curvature(point, self._real)
        free = problem.matrix.width + (problem.intercept_penalty is not None)
        # Rows that are all far from the boundary leave a free intercept no curvature.
        diagonal = np.maximum(diagonal + self._penalties, 1e-12)[:, :free]
        if self._savings >= self._price * min(3, 1 + self._purchases) / 2:
            self._savings, self._purchases = _FIRST_SAVINGS, self._purchases + 1
            self._inverse = self._shared_inverse(diagonal.mean(0), by_row), diagonal.mean(0)
        divide = (
            _correlated(*self._inverse, diagonal) if self._inverse else self._uncorrelated(diagonal, by_row)
        )

        def precondition(gradient: Array) -> Array:
            result = divide(gradient)
            if problem.loss == "logistic" and len(point) > 1:
                # Softmax ignores what all outputs have in common, so that stays zero.
                result -= result.mean(0)
            return result

        return precondition

    def _uncorrelated(self, diagonal: Array, by_row: Array) -> Callable[[Array], Array]:
        """By the diagonal. Sparse columns count as centred, or common ones would all mimic the intercept."""
        matrix, (outputs, free) = self._problem.matrix, diagonal.shape
        factors = np.zeros((outputs, matrix.width + 1))
        if not matrix.is_sparse or free == matrix.width:
            factors[:, :free] = 1 / (1 + diagonal)
            return lambda gradient: gradient * factors
        shared = diagonal.mean(0)
        means = np.append(matrix.weighted_sums(by_row) / (shared[-1] * outputs), 0)
        factors[:] = 1 / (1 + diagonal * np.maximum(1 - shared[-1] * means**2 / shared, _LEAST_SHARE_LEFT))

        def divide(gradient: Array) -> Array:
            result: Array = (gradient - gradient[:, -1:] * means) * factors
            result[:, -1] -= result @ means
            return result

        return divide

    def _shared_inverse(self, diagonal: Array, by_row: Array) -> Array:
        matrix, outputs, width = self._problem.matrix, self._problem.labels.outputs, len(diagonal)
        count, total = self._sample_size, by_row.cumsum(dtype=np.float64)
        if np.count_nonzero(is_bent := by_row > 0) <= count:
            rows = np.flatnonzero(is_bent)
            shares = by_row[rows].astype(np.float64)
        else:
            rows, repeats = np.unique(
                total.searchsorted((np.arange(count) + 0.5) * total[-1] / count), return_counts=True
            )
            shares = repeats * total[-1] / count
        products, scales = np.zeros((width, width)), np.sqrt(shares / outputs)[:, None]
        for start in range(0, len(rows), _FEWEST_SAMPLED_ROWS):
            some = slice(start, start + _FEWEST_SAMPLED_ROWS)
            sample = np.column_stack([matrix.dense(rows[some]), np.ones(len(rows[some]))])[:, :width]
            sample *= scales[some]
            products += sample.T @ sample
        # A column that the sample hardly saw gets its true diagonal, and so counts as uncorrelated.
        seen = products.diagonal() + self._penalties[:width]
        np.fill_diagonal(
            products, np.where(seen < diagonal / 2, diagonal, np.maximum(seen, 1e-12)) * (1 + 1e-10)
        )
        spreads = np.sqrt(np.outer(products.diagonal(), products.diagonal()))
        return np.asarray(np.linalg.inv(products / spreads) / spreads)


def _correlated(inverse: Array, shared: Array, diagonal: Array) -> Callable[[Array], Array]:
    """The outputs share one Hessian, from a sample of rows, and each rescales it by its own diagonal."""
    factors, free = np.sqrt(shared / diagonal), len(shared)

    def divide(gradient: Array) -> Array:
        result = np.zeros_like(gradient)
        result[:, :free] = (gradient[:, :free] * factors) @ inverse * factors
        return result

    return divide
