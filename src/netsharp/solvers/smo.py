"""Sequential minimal optimisation on a small set of rows, whose whole kernel matrix is at hand.

Pairs are chosen by their second-order gain (Fan, Chen and Lin, 2005).
"""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from netsharp.graph import Array
from netsharp.llvm.builder import DOUBLE, INT, REAL
from netsharp.llvm.routines import Code, Memory, Scratch, Term, routine
from netsharp.llvm.sizes import round_up
from netsharp.solvers.kernels import PADDING

_LEAST_CURVATURE = 1e-12


class Duals(NamedTuple):
    """Arrays with a value for each row of a problem. In Python they may be [problem, row]."""

    weights: Any
    lows: Any
    highs: Any
    slopes: Any


def optimise_pairs(gram: Array, duals: Duals, tolerance: float, most_steps: int) -> int:
    """Optimises one problem's weights in place, and gives the number of steps."""
    steps, (size, stride) = np.zeros(1, np.int64), gram.shape
    _optimise_one(1, 1, gram, stride, size, duals, float(tolerance), most_steps, steps, Scratch(4 * stride))
    return int(steps[0])


def optimise_each(
    gram: Array, rows: Array, sizes: Array, duals: Duals, tolerance: float, most_steps: int, threads: int
) -> Array:
    """Optimises many problems from zero, each on `sizes[i]` of `rows[i]`, which are rows of `gram`.

    The slopes change too. It gives each problem's steps.
    """
    (count, longest), steps = rows.shape, np.zeros(len(rows), np.int64)
    stride = round_up(longest, PADDING)
    rooms = Scratch(stride * longest), Scratch(4 * stride)
    problems = gram, gram.shape[1], rows, longest, sizes, duals
    _optimise_each(count, threads, *problems, float(tolerance), most_steps, steps, *rooms)
    return steps


class _Best:
    """The largest value in each lane, and where it was first seen."""

    def __init__(self, code: Code, lanes: int) -> None:
        self._numbers = code.lane_numbers(lanes)
        self._values, self._places = code.variable(-inf, REAL, lanes), code.variable(0, INT, lanes)

    def see(self, values: Term, at: Term) -> None:
        self._places.set((values > self._values).choose(at.to(INT), self._places))
        self._values.set(values.at_least(self._values))

    def found(self) -> tuple[Term, Term]:
        top = self._values.reduce(Term.at_least)
        return top, self._values.equals(top).choose(self._places + self._numbers, 2**30).reduce(Term.at_most)


@routine
def _optimise_one(
    code: Code,
    _: Term,
    gram: Memory,
    stride: Term,
    size: Term,
    duals: Duals,
    tolerance: Term,
    most_steps: Term,
    steps: Memory,
    room: Memory,
) -> None:
    steps[0] = _optimise(code, gram, stride, size, duals, tolerance, most_steps, room)


@routine
def _optimise_each(
    code: Code,
    task: Term,
    whole: Memory,
    whole_stride: Term,
    all_rows: Memory,
    longest: Term,
    sizes: Memory,
    all_duals: Duals,
    tolerance: Term,
    most_steps: Term,
    steps: Memory,
    gram: Memory,
    room: Memory,
) -> None:
    rows, size, lanes = all_rows + task * longest, sizes[task], 2 * code.lanes
    duals, stride = Duals(*(array + task * longest for array in all_duals)), (size + lanes - 1) & -lanes
    with code.loop(size) as row:
        source = whole + rows[row] * whole_stride
        with code.loop(size) as column:
            gram[row * stride + column] = source[rows[column]]
    steps[task] = _optimise(code, gram, stride, size, duals, tolerance, most_steps, room)
    with code.loop(size) as row, code.unless(duals.weights[row].equals(0)), code.loop(size) as column:
        duals.slopes[column] -= duals.weights[row] * gram[row * stride + column]


def _optimise(
    code: Code,
    gram: Memory,
    stride: Term,
    size: Term,
    duals: Duals,
    tolerance: Term,
    most_steps: Term,
    room: Memory,
) -> Term:
    """Emits the steps for one problem, and gives their number. Each raises one weight and lowers another."""
    lanes, (weights, lows, highs, given_slopes) = 2 * code.lanes, duals
    # The last two hold 0 for a weight that may rise, or fall, and otherwise an infinity that rules it out.
    slopes, diagonal, may_rise, may_fall = (room + stride * number for number in range(4))
    zero = code.constant(0, REAL)

    def note_limits(row: Term) -> None:
        may_rise[row] = (weights[row] < highs[row]).choose(zero, -inf)
        may_fall[row] = (weights[row] > lows[row]).choose(zero, inf)

    def steepest_after(move: Term, up: Term, down: Term) -> tuple[Term, Term]:
        """Corrects the slopes for a move, and gives the steepest that may rise, with its row."""
        with code.scope():
            best = _Best(code, lanes)
            with code.loop(size, step=lanes) as at:
                change = gram.vector(up * stride + at, lanes) - gram.vector(down * stride + at, lanes)
                slopes[at] = slope = slopes.vector(at, lanes) - move * change
                best.see(slope + may_rise.vector(at, lanes), at)
        return best.found()

    def partner_for(top: Term, kernel_row: Memory, own: Term) -> tuple[Term, Term]:
        """The largest violation, and the row whose weight gains most by falling."""
        with code.scope():
            best, widest = _Best(code, lanes), code.variable(0, REAL, lanes)
            with code.loop(size, step=lanes) as at:
                rise = (top - (slopes.vector(at, lanes) + may_fall.vector(at, lanes))).at_least(0)
                curvature = own + diagonal.vector(at, lanes) - 2 * kernel_row.vector(at, lanes)
                curvature = curvature.at_least(_LEAST_CURVATURE)
                best.see((rise > 0).choose(rise * rise / curvature, -inf), at)
                widest.set(rise.at_least(widest))
        return widest.reduce(Term.at_least), best.found()[1]

    with code.loop(stride, start=size) as row:
        slopes[row], diagonal[row], may_rise[row], may_fall[row] = 0, 0, -inf, inf
    with code.loop(size) as row:
        slopes[row], diagonal[row] = given_slopes[row], gram[row * stride + row]
        note_limits(row)
    top, up = map(code.variable, steepest_after(zero, code.constant(0), code.constant(0)))
    steps, gap = code.variable(0), code.variable(inf, REAL)
    with code.while_(lambda: (steps < most_steps) & (gap >= tolerance)):
        violation, down = partner_for(top.now, gram + up * stride, diagonal[up])
        gap.set(violation)
        with code.when(gap >= tolerance):
            curvature = diagonal[up].to(DOUBLE) + diagonal[down] - 2 * gram[up * stride + down]
            curvature = curvature.at_least(_LEAST_CURVATURE)
            headroom, footroom = highs[up] - weights[up], weights[down] - lows[down]
            move = ((top - slopes[down]) / curvature).at_most(headroom).at_most(footroom)
            weights[up] = move.equals(headroom).choose(highs[up], weights[up] + move)
            weights[down] = move.equals(footroom).choose(lows[down], weights[down] - move)
            note_limits(up.now)
            note_limits(down)
            for variable, value in zip((top, up), steepest_after(move.to(REAL), up.now, down), strict=True):
                variable.set(value)
            steps.add(1)
    return steps.now
