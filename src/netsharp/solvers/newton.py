"""Newton's method for a linear model with few weights, where it takes a fraction of L-BFGS's steps.

Outputs that softmax doesn't tie together are separate problems, and take their steps side by side.
"""

import numpy as np

from netsharp.graph import Array
from netsharp.llvm.builder import DOUBLE
from netsharp.llvm.routines import Code, Fixed, Memory, Scratch, Term, aligned, routine
from netsharp.llvm.sizes import round_up
from netsharp.solvers.lbfgs import SUFFICIENT_DECREASE, Goal, Minimum
from netsharp.solvers.linear_loss import BLOCK_ROWS, DenseBlock, Derivatives, Labels, Layer, derive, kind_of
from netsharp.solvers.linear_objective import LinearProblem
from netsharp.solvers.matrix import Matrix
from netsharp.solvers.moments import PRODUCT_ROWS, add_products, room_for_rows, stride_for

_MOST_WEIGHTS, _MOST_WORK = 160, 4e7
"""These limit one problem. Its work is its rows times the size of its Hessian."""
_NARROWEST = 32
_MOST_PASSES = 100
_DAMPING, _ROUNDING = 1e-13, 1e-14
_LAST_FALL = 0.02
"""Near the minimum, a step leaves at most this share of the squared gradient."""
_VALUES_WORTH_A_THREAD = 20_000


def suits_newton(problem: LinearProblem) -> bool:
    """Whether the problem is small enough. The plain hinge never suits, having too little curvature."""
    matrix, loss = problem.matrix, problem.loss
    weights = (matrix.width + 1) * (problem.labels.outputs if loss == "logistic" else 1)
    work = matrix.rows * max(weights, _NARROWEST) ** 2
    return bool(loss != "hinge" and weights <= _MOST_WEIGHTS and work <= _MOST_WORK)


class Newton:
    def __init__(self, problem: LinearProblem) -> None:
        matrix, outputs = problem.matrix, problem.labels.outputs
        if matrix.is_sparse:
            values = matrix.dense(np.arange(matrix.rows))
            matrix = Matrix(matrix.rows, matrix.width, values, np.zeros_like(matrix.centre))
        self._matrix, self._kind = matrix, kind_of(problem.loss, outputs)
        self._threads = problem.threads if matrix.values.size * outputs > _VALUES_WORTH_A_THREAD else 1
        self._tied = outputs if self._kind == "softmax" else 1
        """The number of outputs in each of the separate problems."""
        self._free = problem.free_weights
        self._penalties = np.tile(problem.penalties[: self._free], self._tied)
        self._is_upper = np.tri(len(self._penalties), dtype=bool).T

    def minimise(self, labels: Labels, start: Minimum, goal: Goal, most_steps: int) -> Minimum:
        """Takes damped Newton steps. Each pass counts as one, whether it is taken or shortened."""
        points = start.point[:, : self._free].reshape(-1, len(self._penalties)).copy()
        directions, live = np.zeros_like(points), np.arange(len(points))
        values, (promises, slopes) = np.full(len(points), np.inf), np.zeros((2, len(points)))
        is_near, steps = np.zeros(len(points), bool), start.steps - 1  # the first pass moves nothing
        while len(live) and steps < min(most_steps, start.steps + _MOST_PASSES):
            trials, steps = points[live] - directions[live], steps + 1
            found, gradients, hessians = self._measure(labels, trials, live)
            is_gain = found < values[live] - SUFFICIENT_DECREASE * promises[live]
            if not is_gain.all():
                back = live[~is_gain]
                shares = _shortening(found[~is_gain] - values[back], promises[back])
                directions[back] *= shares[:, None]
                promises[back] *= shares
                trials, found, gradients, hessians = (
                    x[is_gain] for x in (trials, found, gradients, hessians)
                )
            taken, solved = live[is_gain], self._solved(hessians, gradients)
            points[taken], values[taken], directions[taken] = trials, found, solved
            promises[taken] = promised = np.einsum("ij,ij->i", solved, gradients)
            is_near[taken] = np.abs(promised) <= max(goal.gain, _ROUNDING) * found
            # One far row can have nearly all the curvature, and so hide a gain. Then the slope hardly falls.
            before, slopes[taken] = slopes.copy(), np.einsum("ij,ij->i", gradients, gradients)
            is_flat = (slopes <= _LAST_FALL * before) | (slopes / goal.slope <= values)
            is_done = is_near & (is_flat | (promises <= _ROUNDING * values)) | (values <= goal.value)
            live = live[~is_done[live]]
        point = np.zeros_like(start.point)
        point[:, : self._free] = points.reshape(-1, self._free)
        return Minimum(point, steps, not len(live))

    def _measure(self, labels: Labels, points: Array, numbers: Array) -> tuple[Array, Array, Array]:
        """The value, the gradient and the Hessian of each of these problems."""
        (count, size), tied, free = points.shape, self._tied, self._free
        columns, side = round_up(self._matrix.width + 1, 16), round_up(size, 16)
        weights, slopes = aligned((2, count, tied, columns), np.float64)
        weights[..., :free] = points.reshape(count, tied, free)
        losses, products = np.empty(count), aligned((count, side, side), np.float64)
        layer, sums = Layer(weights, tied, columns, Fixed(1)), (losses, slopes, products, side)
        rooms = Scratch(BLOCK_ROWS * (2 * tied + columns), np.float64), room_for_rows(side)
        _measure(count, self._threads, numbers, self._matrix, labels, self._kind, layer, free, *sums, *rooms)
        upper, pulls = products[:, :size, :size], self._penalties * points
        hessians = np.where(self._is_upper, upper, upper.swapaxes(1, 2))
        if tied > 1:
            # Softmax's is diag(p) - pp', and each of its rows adds up to zero.
            blocks, own = hessians.reshape(tied, free, tied, free), np.arange(tied)
            blocks[own, :, own] = 0
            blocks *= -1
            blocks[own, :, own] = -blocks.sum(2)
        values = losses + np.einsum("ij,ij->i", pulls, points) / 2
        return values, pulls + slopes[..., :free].reshape(count, size), hessians

    def _solved(self, hessians: Array, gradients: Array) -> Array:
        diagonals = np.einsum("ijj->ij", hessians)
        scales = np.maximum(diagonals + self._penalties, 1e-12) ** -0.5
        hessians *= scales[:, None] * scales[..., None]
        diagonals[:] = 1 + _DAMPING
        solved = np.linalg.solve(hessians, (gradients * scales)[..., None])[..., 0] * scales
        if self._tied > 1:  # softmax ignores what all outputs have in common, so that stays zero
            by_output = solved.reshape(-1, self._tied, self._free)
            by_output -= by_output.sum(1, keepdims=True) / self._tied
        return np.asarray(solved)


def _shortening(rises: Array, promises: Array) -> Array:
    """The share of a failed step that leads to the bottom of a parabola through its ends."""
    with np.errstate(all="ignore"):
        return np.asarray(np.fmin(0.5, np.fmax(0.2, promises / (2 * (rises + promises)))))


@routine
def _measure(
    code: Code,
    task: Term,
    numbers: Memory,
    matrix: Matrix,
    labels: Labels,
    kind: str,
    layer: Layer,
    free: Term,
    losses: Memory,
    gradients: Memory,
    products: Memory,
    side: Term,
    scratch: Memory,
    bent_rows: Memory,
) -> None:
    """Sums one problem's loss, gradient and Hessian. Only rows with curvature add to the Hessian."""
    tied, start = layer.outputs, task * layer.outputs * layer.columns
    roots, scores, stride = scratch, scratch + tied * BLOCK_ROWS, stride_for(side)
    own, classes = layer._replace(weights=layer.weights + start), numbers[task] + labels.outputs.equals(1)
    total, held = code.variable(0, DOUBLE, BLOCK_ROWS), code.variable(0)

    def keep(at: Term, found: Derivatives) -> None:
        scores[at], roots[at] = found.slope, found.root

    with code.loop(matrix.rows, step=BLOCK_ROWS) as first:
        block = DenseBlock(code, matrix, own, first, (matrix.rows - first).at_most(BLOCK_ROWS), scores)
        block.forward()
        total.add(derive(code, labels, kind, classes, tied, first, matrix.rows, scores, keep))
        block.backward(gradients + start, lambda x: x)
        with code.each_bit(((roots.vector(0, BLOCK_ROWS) > 0) | (kind == "softmax")).bits()) as row:
            # Vectors run over the end of an output's place, which the next one then takes.
            with code.loop(tied) as output, code.loop(free, step=8) as at:
                value = block.row(row).vector(at, 8) * roots[output * BLOCK_ROWS + row]
                bent_rows[held * stride + output * free + at] = value
            held.add(1)
        with code.when((held > PRODUCT_ROWS - BLOCK_ROWS) | (first + BLOCK_ROWS >= matrix.rows)):
            add_products(code, bent_rows, held.now, tied * free, products + task * side * side, side)
            held.set(0)
    losses[task] = total.sum()
