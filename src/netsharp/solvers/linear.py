"""Logistic regression and linear SVMs: half the squared weights plus the rows' weighted losses, minimised.

Wide rows go to coordinate descent, and few weights to Newton's method. L-BFGS takes all other problems, and
those that the first two leave unfinished.
"""

from dataclasses import replace
from math import ceil, inf, log

import numpy as np

from netsharp.llvm.blas import one_blas_thread
from netsharp.llvm.sizes import ceil_div
from netsharp.solvers.coordinate_descent import Effort, descend
from netsharp.solvers.lbfgs import Goal, Minimum, minimise
from netsharp.solvers.linear_loss import Labels
from netsharp.solvers.linear_objective import MOST_CORRELATED_COLUMNS, LinearObjective, LinearProblem
from netsharp.solvers.newton import Newton, suits_newton

_GAIN_PER_TOLERANCE = 0.01
"""The gain that a step promises is about a tenth of what is left."""
_SLOPE_PER_TOLERANCE = 100
"""The weights' penalty keeps what is left under half of the squared gradient, and it is mostly far less."""
_DOUBTED_GAIN_PER_TOLERANCE = 1e-5
"""This one is for the logistic loss, where a far row's curvature outlasts its loss by many steps."""
_MOST_SHARED_STEPS = 100
_BRIEF, _FOR_TEXT, _FOR_STIFF_ROWS = Effort(50, 4), Effort(300, 4), Effort(600, 30)
_SEPARABLE_ROWS_A_COLUMN, _MOST_ROWS_A_COLUMN = 2, 3
_FEW_COLUMNS = 32
"""On so few columns Newton's method costs little more than coordinate descent, and it is exact."""
_EASY_STIFFNESS, _GREAT_STIFFNESS_A_COLUMN = 200, 50
_ROWS_FOR_STIFFNESS = 64
_STAGE_RATIO, _ROUGH_TOLERANCE = 6, 0.01


def solve_linear(problem: LinearProblem, tolerance: float, most_steps: int) -> Minimum:
    """Minimises the loss. The point is [outputs, columns + 1], intercepts last, for the centred rows."""
    matrix, stiffness = problem.matrix, _stiffness(problem)
    problem = replace(problem, is_stiff=stiffness > _GREAT_STIFFNESS_A_COLUMN * matrix.width)
    if effort := _effort_for_descent(problem):
        effort = effort._replace(rounds=min(effort.rounds, most_steps))
        quick = descend(problem, tolerance, effort)
        if quick.converged:
            return quick
    found = Minimum(np.zeros((problem.labels.outputs, matrix.width + 1)), 0, False)
    with one_blas_thread(matrix.values.size):
        stages = _stages(problem, stiffness, tolerance)
        if suits_newton(problem):
            newton = Newton(problem)
            for easier, goal in stages:
                found = newton.minimise(easier, found, goal, most_steps)
            stages = [] if found.converged else stages[-1:]
        for easier, goal in stages:
            found = _solve_stage(replace(problem, labels=easier), found, goal, most_steps)
    return found


def _effort_for_descent(problem: LinearProblem) -> Effort | None:
    """How long to try coordinate descent, if at all.

    It suits wide rows. It crawls on stiff ones, but L-BFGS is slower still if they are separable.
    """
    matrix = problem.matrix
    if problem.loss == "logistic" or (problem.loss == "squared_hinge" and matrix.width <= _FEW_COLUMNS):
        return None
    if matrix.is_sparse and matrix.width > MOST_CORRELATED_COLUMNS:
        return _FOR_TEXT
    if problem.is_stiff and matrix.rows < _SEPARABLE_ROWS_A_COLUMN * matrix.width:
        return _FOR_STIFF_ROWS
    return _BRIEF if matrix.rows < _MOST_ROWS_A_COLUMN * matrix.width else None


def _stiffness(problem: LinearProblem) -> float:
    """A typical row's squared norm times its cost. The larger that is, the worse the conditioning."""
    matrix = problem.matrix
    sample = matrix.some(np.arange(0, matrix.rows, ceil_div(matrix.rows, _ROWS_FOR_STIFFNESS)))
    squares = np.square(sample.data if matrix.is_sparse else sample, dtype=np.float64).sum()
    return float(squares / sample.shape[0] * problem.labels.costs.mean(dtype=np.float64))


def _stages(problem: LinearProblem, stiffness: float, tolerance: float) -> list[tuple[Labels, Goal]]:
    """Lists the problems to solve in turn, each of which gives a start for the next.

    For a hinge, easier ones come first: lower costs, then a rounder corner. Where classes are nearly
    separable, steps from a cold start would keep running into rows.
    """
    labels = problem.labels
    last_goal = Goal(_GAIN_PER_TOLERANCE * tolerance, _SLOPE_PER_TOLERANCE * tolerance)
    if problem.loss == "logistic":
        doubted_gain = _DOUBTED_GAIN_PER_TOLERANCE * tolerance
        return [(labels, replace(last_goal, doubted_gain=doubted_gain, value=problem.negligible))]

    def scaled(factor: float, rounding: float) -> Labels:
        return labels._replace(
            costs=labels.costs * factor, other_costs=labels.other_costs * factor, rounding=rounding
        )

    rough = Goal(_GAIN_PER_TOLERANCE * max(tolerance, _ROUGH_TOLERANCE))
    factors = _ladder(min(1, _EASY_STIFFNESS / max(1, stiffness)), 1)[:-1]
    stages = [(scaled(factor, inf), rough) for factor in factors]
    if problem.loss == "squared_hinge":
        return [*stages, (labels, last_goal)]
    # The objective is off by less than the rounding.
    *roundings, last = _ladder(max(1, 4 * tolerance), 4 * tolerance)
    stages += [(scaled(0.5 / each, each), Goal(_GAIN_PER_TOLERANCE * each / 4)) for each in roundings]
    return [*stages, (scaled(0.5 / last, last), last_goal)]


def _ladder(first: float, last: float) -> list[float]:
    """A geometric sequence between two numbers, whose ratio is at most _STAGE_RATIO."""
    steps = ceil(abs(log(last / first, _STAGE_RATIO)))
    return [first * (last / first) ** (step / steps) for step in range(steps)] + [last]


def _solve_stage(problem: LinearProblem, found: Minimum, goal: Goal, most_steps: int) -> Minimum:
    if problem.loss == "logistic" or problem.labels.outputs == 1:
        return _continue(problem, found, goal, most_steps)
    # All classes share each pass over the rows. But near separation, each needs a preconditioner of its own.
    if problem.labels.rounding >= 1 and (problem.is_large or not problem.is_stiff):
        found = _continue(problem, found, goal, min(most_steps, found.steps + _MOST_SHARED_STEPS))
        if found.converged:
            return found
    parts = []
    for output, weights in enumerate(found.point):
        is_own = (problem.labels.classes == output).astype(np.int32)
        alone = replace(problem, labels=problem.labels._replace(classes=is_own, outputs=1))
        parts.append(_continue(alone, replace(found, point=weights[None]), goal, most_steps))
    points = np.concatenate([part.point for part in parts])
    return Minimum(points, max(part.steps for part in parts), all(part.converged for part in parts))


def _continue(problem: LinearProblem, start: Minimum, goal: Goal, most_steps: int) -> Minimum:
    found = minimise(LinearObjective(problem), start.point, goal, most_steps - start.steps)
    return replace(found, steps=start.steps + found.steps)
