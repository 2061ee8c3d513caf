"""A linear SVM by dual coordinate descent (Hsieh and others, 2008), for wide rows such as text."""

from typing import Any, NamedTuple

import numpy as np

from netsharp.graph import Array
from netsharp.llvm.builder import DOUBLE, INT
from netsharp.llvm.routines import Code, Memory, Scratch, Term, routine
from netsharp.solvers.kernels import squared_norms
from netsharp.solvers.lbfgs import Minimum
from netsharp.solvers.linear_loss import Labels
from netsharp.solvers.linear_objective import LinearProblem
from netsharp.solvers.matrix import DENSE_LANES, Matrix

_NEAR = 0.05
"""A row whose violation is within this of zero counts as near the margin."""
_GAP_PER_TOLERANCE = 0.1
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407
"""These are the constants of Knuth's linear congruential generator."""


class Effort(NamedTuple):
    rounds: int
    short_passes: int
    """The passes over the rows near the margin that follow a round's pass over all rows."""


class _State(NamedTuple):
    """The solver's arrays, each of which has a row for each output."""

    weights: Any
    multipliers: Any
    duals: Any
    gaps: Any
    """The duality gap, as the last whole pass saw it."""


def descend(problem: LinearProblem, tolerance: float, effort: Effort) -> Minimum:
    """Runs coordinate descent on each output. The point is laid out as in `solve_linear`."""
    matrix, outputs, threads = problem.matrix, problem.labels.outputs, problem.threads
    reach = 1 / problem.intercept_penalty if problem.intercept_penalty else 0.0
    given = matrix, squared_norms(matrix, threads), problem.labels, problem.loss == "squared_hinge", reach
    state = _State(
        np.zeros((outputs, matrix.width + DENSE_LANES)),
        np.zeros((outputs, matrix.rows)),
        np.zeros(outputs),
        np.zeros(outputs),
    )
    unfinished: Array = np.arange(outputs)
    order, rounds = Scratch(matrix.rows, np.int32), 0
    while len(unfinished) and rounds < effort.rounds:
        _round(len(unfinished), threads, unfinished, rounds, effort.short_passes, *given, state, order)
        unfinished = np.flatnonzero(~(state.gaps <= _GAP_PER_TOLERANCE * tolerance * state.duals))
        rounds += 1
    return Minimum(state.weights[:, : matrix.width + 1], rounds, not len(unfinished))


@routine
def _round(
    code: Code,
    task: Term,
    outputs: Memory,
    number: Term,
    short_passes: Term,
    matrix: Matrix,
    norms: Memory,
    labels: Labels,
    is_squared: bool,
    reach: Term,
    state: _State,
    order: Memory,
) -> None:
    """Runs one output's round. `reach` is the square of the constant feature that carries the intercept."""
    output, one = outputs[task], code.constant(1, DOUBLE)
    weights = state.weights + output * (matrix.width + DENSE_LANES)
    multipliers = state.multipliers + output * matrix.rows
    random = code.variable(number)
    count = code.variable(matrix.rows)
    dual = code.variable(state.duals[output])
    with code.loop(matrix.rows) as row:
        order[row] = row
    with code.loop(1 + short_passes) as pass_:
        with code.loop(count) as place:
            random.set(random * _MULTIPLIER + _INCREMENT)
            other = (random >> 32) * (place + 1) >> 32
            order[place], order[other] = order[other], order[place]
        kept, gap = code.variable(0), code.variable(0, DOUBLE)
        with code.loop(count) as place:
            row = order[place].to(place.element)
            is_own = labels.classes[row].equals((output + labels.outputs.equals(1)).to(INT))
            sign, cost = is_own.choose(one, -1), is_own.choose(labels.costs[row], labels.other_costs[row])
            violation = 1 - sign * (matrix.dot(code, row, weights) + weights[matrix.width])
            old, loss = multipliers[row], violation.at_least(0)
            softness = 0.5 / cost.at_least(1e-300) if is_squared else one.like(0)
            gap.add(cost * loss * (loss if is_squared else 1) - old * violation + old * old * softness * 0.5)
            slope, curvature = violation - softness * old, (norms[row] + reach + softness).at_least(1e-300)
            new = (old + slope / curvature).at_least(0)
            new = (cost > 0).choose(new, 0) if is_squared else new.at_most(cost)
            with code.unless(new.equals(old)):
                multipliers[row], step = new, new - old
                dual.add(step * (slope - 0.5 * step * curvature))
                weights[matrix.width] += step * sign * reach
                matrix.add_row(code, row, step * sign, weights)
            order[kept] = row
            kept.add(((new > 0) | (violation > -_NEAR)) & ((new < cost) | (violation < _NEAR) | is_squared))
        count.set(kept)
        with code.when(pass_.equals(0)):
            state.gaps[output] = gap
    state.duals[output] = dual
