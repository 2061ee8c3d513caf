"""A linear model's penalised loss as L-BFGS needs it, with a preconditioner that improves once that pays."""

from dataclasses import dataclass
from math import inf

import numpy as np

from netsharp.graph import Array
from netsharp.solvers.lbfgs import Preconditioner
from netsharp.solvers.linear_loss import Labels, LinearLoss, Loss
from netsharp.solvers.matrix import Matrix

MOST_CORRELATED_COLUMNS = 2048
_MANY_VALUES = 1 << 20
"""With more values, passes take most of the time, and are in float32 for as long as that makes progress."""
_ROUNDINGS_OF = {np.float32: 1e-8, np.float64: 1e-15}
_SAMPLED_ROWS_A_COLUMN, _FEWEST_SAMPLED_ROWS = 4, 2048
_LEAST_SHARE_LEFT = 1e-3
"""Centring a column leaves at least this share of its curvature."""
_OWN_SHARE = 0.5
"""A column's share in its own rescaling. At 1, steps run wild where an output has no curvature left."""
_STEP_OVERHEAD, _PASS_COST = 3_000_000, 2
"""The multiply-adds for Python's part of a step, and for each value and output in a pass."""
_FIRST_SAVINGS, _DIAGONAL_STEPS, _STIFF_DISCOUNT = 6, 20, 40
_CHECK_COST = 4
"""The most that a check of convergence may cost, over that of the steps before it."""


@dataclass(frozen=True)
class LinearProblem:
    matrix: Matrix
    labels: Labels
    loss: Loss
    intercept_penalty: float | None
    """The intercept's weight in the penalty, or None for no intercept. Only 0 allows centred rows."""
    threads: int
    negligible: float = 0
    """A value that is as good as the least."""
    is_stiff: bool = False
    """Whether the penalty counts for next to nothing, as with raw pixels. Cheap steps then get nowhere."""

    @property
    def is_large(self) -> bool:
        return bool(self.matrix.values.size > _MANY_VALUES)

    @property
    def penalties(self) -> Array:
        """The weight in the penalty of each column's weight, and last of the intercept."""
        return np.append(np.ones(self.matrix.width), self.intercept_penalty or 0)

    @property
    def free_weights(self) -> int:
        """The number of weights that each output may change, with the intercept if there is one."""
        return int(self.matrix.width + (self.intercept_penalty is not None))


class LinearObjective:
    """The `Objective` of a linear problem.

    The preconditioner starts as the Hessian's diagonal. The inverse of a whole Hessian has a *price* in
    steps, and is *bought* once the steps taken so far have cost about as much.
    """

    def __init__(self, problem: LinearProblem) -> None:
        self._problem, matrix = problem, problem.matrix
        self._loss = LinearLoss(matrix, problem.labels, problem.loss, problem.threads)
        self._penalties = problem.penalties
        self._real: type = np.float32 if problem.is_large else np.float64
        self.rounding = _ROUNDINGS_OF[self._real]
        self._sample_size = max(_FEWEST_SAMPLED_ROWS, _SAMPLED_ROWS_A_COLUMN * matrix.width)
        work = (min(self._sample_size, matrix.rows) + 3 * matrix.width) * matrix.width**2
        pass_work = _PASS_COST * (2 + problem.labels.outputs) * matrix.values.size
        self._price = (work + 2 * pass_work) // (_STEP_OVERHEAD + pass_work)
        """The cost of the columns' correlations, in steps. An easy problem ends before they would pay."""
        self.steps_a_renewal = int(min(1 + 3 * self._price, _DIAGONAL_STEPS))
        if problem.is_stiff:
            self._price /= _STIFF_DISCOUNT
        if matrix.width > MOST_CORRELATED_COLUMNS:
            self._price = inf
        self._steps_saved, self._purchases = _FIRST_SAVINGS, 0
        self._inverse: tuple[Array, Array] | None = None
        """The shared inverse Hessian, with the diagonal that it was made for."""

    def refine(self) -> bool:
        before, self._real = self._real, np.float64
        self.rounding = _ROUNDINGS_OF[self._real]
        return before is not np.float64

    def __call__(self, point: Array) -> tuple[float, Array]:
        loss, gradient = self._loss.gradient(point, self._real)
        pull = self._penalties * point
        self._steps_saved += 1
        return loss + float(np.vdot(pull, point)) / 2, np.add(pull, gradient, out=pull)

    def preconditioner(self, point: Array) -> Preconditioner:
        """Makes the first inverse once the steps have cost half its price, and later ones more rarely."""
        return self._preconditioner(point, self._steps_saved >= self._price * min(3, 1 + self._purchases) / 2)

    def best_preconditioner(self, point: Array, steps: int) -> Preconditioner | None:
        is_affordable = self._price <= _CHECK_COST * (_FIRST_SAVINGS + steps)
        return self._preconditioner(point, True) if is_affordable else None

    def _preconditioner(self, point: Array, buys_inverse: bool) -> Preconditioner:
        problem = self._problem
        diagonal, by_row = self._loss.curvature(point, self._real)
        # Rows that are all far from the boundary leave a free intercept no curvature.
        diagonal = np.maximum(diagonal + self._penalties, 1e-12)[:, : problem.free_weights]
        if buys_inverse:
            self._steps_saved, self._purchases = _FIRST_SAVINGS, self._purchases + 1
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

    def _uncorrelated(self, diagonal: Array, by_row: Array) -> Preconditioner:
        """Divides by the diagonal. Sparse columns count as centred, or common ones mimic the intercept."""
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
        sums = np.zeros(width)
        for start in range(0, len(rows), _FEWEST_SAMPLED_ROWS):
            some = slice(start, start + _FEWEST_SAMPLED_ROWS)
            sample = np.column_stack([matrix.dense(rows[some]), np.ones(len(rows[some]))])[:, :width]
            sample *= scales[some]
            products += sample.T @ sample
            sums += scales[some, 0] @ sample
        # A column that the sample hardly saw gets its true diagonal, and so counts as uncorrelated.
        seen = products.diagonal() + self._penalties[:width]
        if (is_missed := seen < diagonal / 2).any() and len(rows):
            # Without a rare category the others seem collinear, so each gets one more row's variance.
            seen += np.maximum(products.diagonal() - sums**2 / np.square(scales).sum(), 0) / count
        np.fill_diagonal(products, np.where(is_missed, diagonal, np.maximum(seen, 1e-12)) * (1 + 1e-10))
        spreads = np.sqrt(np.outer(products.diagonal(), products.diagonal()))
        return np.asarray(np.linalg.inv(products / spreads) / spreads)


def _correlated(inverse: Array, shared: Array, diagonal: Array) -> Preconditioner:
    """Preconditions by one Hessian from a sample of rows, which each output rescales by its own diagonal."""
    ratios, free = diagonal / shared, len(shared)
    medians = np.sort(ratios)[:, free // 2, None]
    factors = (_OWN_SHARE * ratios + (1 - _OWN_SHARE) * medians) ** -0.5

    def divide(gradient: Array) -> Array:
        result = np.zeros_like(gradient)
        result[:, :free] = (gradient[:, :free] * factors) @ inverse * factors
        return result

    return divide
