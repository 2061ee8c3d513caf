"""A linear model's loss and gradient, in one pass over the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from netsharp.graph import Array
from netsharp.llvm.builder import DOUBLE, INT
from netsharp.llvm.routines import Code, Fixed, Memory, Scratch, Term, aligned, routine
from netsharp.llvm.target import ceil_div, host, round_up
from netsharp.solvers.linear_blocks import BLOCK_ROWS, TILE_ROWS, DenseBlock, Layer, SparseBlock
from netsharp.solvers.matrix import Matrix

Loss: TypeAlias = Literal["logistic", "squared_hinge", "hinge"]

_MOST_PARTS = 32
_VALUES_A_PART = 1 << 15
_COLUMNS_A_TASK = 256


class Labels(NamedTuple):
    """Arrays and numbers in Python, and their terms in a routine."""

    classes: Any
    outputs: Any
    """One for each class, or just one for the second of two."""
    costs: Any
    other_costs: Any
    """What each row's loss is multiplied by: for its own output, and with the hinge loss for the others."""
    rounding: Any = inf
    """The hinge loss is a square for violations up to this, and straight beyond."""


class _Padded(NamedTuple):
    values: Any
    """The weights, and then each part's gradient."""
    parts: Any
    size: Any
    output_step: Any
    column_step: Any


@dataclass(frozen=True)
class Sums:
    loss: float
    by_weight: Array
    """[outputs, columns + 1]"""


class Derivatives(NamedTuple):
    """Of a block of rows' losses, by one output's scores."""

    slope: Term
    bend: Term
    root: Term
    """That of the bend. Under softmax, two outputs' roots multiply to how far they pull apart."""


def kind_of(loss: Loss, outputs: int) -> str:
    return "softmax" if loss == "logistic" and outputs > 1 else loss


class LinearLoss:
    """The rows are in a fixed number of parts, so any number of threads gives the same bits."""

    def __init__(self, matrix: Matrix, labels: Labels, loss: Loss, threads: int) -> None:
        self._matrix, self._labels, self._loss, self._threads = matrix, labels, loss, threads
        outputs, target = labels.outputs, host()
        if matrix.is_sparse:
            self._chunk = min(16, 1 << (outputs - 1).bit_length())
        else:
            self._chunk = ceil_div(
                outputs, ceil_div(outputs, (target.registers - TILE_ROWS - 2) // (TILE_ROWS + 1))
            )
        self._shape = round_up(outputs, self._chunk), round_up(matrix.width + 1, 16)
        # A part's own gradient must cost less to clear and add up than to compute.
        least = max(_VALUES_A_PART, (12 if matrix.is_sparse else 32) * matrix.width)
        self._parts = 1 << min(max(1, matrix.values.size // least), _MOST_PARTS).bit_length() - 1
        self._room: dict[type, Array] = {}

    def gradient(self, weights: Array, real: type) -> Sums:
        return self._sums(weights, real, None)

    def curvature(self, weights: Array, real: type) -> tuple[Array, Array]:
        """The Hessian's diagonal, and each row's second derivative summed over the outputs."""
        by_row = np.zeros(round_up(self._matrix.rows, BLOCK_ROWS), np.float32)
        return self._sums(weights, real, by_row).by_weight, by_row[: self._matrix.rows]

    def _sums(self, weights: Array, real: type, curvatures: Array | None) -> Sums:
        matrix, (outputs, columns), parts = self._matrix, self._shape, self._parts
        if real not in self._room:
            self._room[real] = aligned((parts + 1, *self._shape[:: -1 if matrix.is_sparse else 1]), real)
        room, losses = self._room[real], np.zeros(parts)
        steps = (1, outputs) if matrix.is_sparse else (columns, 1)
        padded, weights = (
            _Padded(room, parts, room[0].size, *steps),
            np.ascontiguousarray(weights, np.float64),
        )
        tasks, found = ceil_div(matrix.width + 1, _COLUMNS_A_TASK), np.empty_like(weights)
        _exchange(tasks, self._threads, padded, weights, *weights.shape, False)
        layer = Layer(room[0], outputs, columns, Fixed(self._chunk))
        scratch = Scratch(BLOCK_ROWS * (outputs + (0 if matrix.is_sparse else columns)), real)
        kind = kind_of(self._loss, len(weights))
        _pass(
            parts,
            self._threads,
            parts,
            matrix,
            self._labels,
            kind,
            layer,
            room[1:],
            losses,
            curvatures,
            scratch,
        )
        _exchange(tasks, self._threads, padded, found, *found.shape, True)
        return Sums(losses.sum(), found)


@routine
def _exchange(
    code: Code, task: Term, padded: _Padded, plain: Memory, outputs: Term, columns: Term, collects: bool
) -> None:
    """Copies the weights from [output, column] to a pass's layout, or adds up its parts' gradients there."""
    with code.loop(outputs) as output, code.share(task, _COLUMNS_A_TASK, columns) as column:
        place = padded.values + (output * padded.output_step + column * padded.column_step)
        if collects:
            total = code.variable(0, DOUBLE)
            with code.loop(padded.parts + 1, start=1) as part:
                total.add(place[part * padded.size])
            plain[output * columns + column] = total
        else:
            place[0] = plain[output * columns + column]


@routine
def _pass(
    code: Code,
    part: Term,
    parts: Term,
    matrix: Matrix,
    labels: Labels,
    kind: str,
    layer: Layer,
    gradients: Memory,
    losses: Memory,
    curvatures: Memory | None,
    scratch: Memory,
) -> None:
    """With `curvatures`, second derivatives and squared values take the place of first ones and values."""
    size = layer.outputs * layer.columns
    gradient, total = gradients + part * size, code.variable(0, DOUBLE, BLOCK_ROWS)
    with code.loop(size, step=16) as at:
        gradient[at] = code.constant(0, gradient.element, 16)
    blocks = (matrix.rows + BLOCK_ROWS - 1) // BLOCK_ROWS
    with code.loop((part + 1) * blocks // parts, start=part * blocks // parts) as number:
        first = number * BLOCK_ROWS
        count = (matrix.rows - first).at_most(BLOCK_ROWS)
        block = (SparseBlock if matrix.is_sparse else DenseBlock)(code, matrix, layer, first, count, scratch)
        curvature, classes = code.variable(0, scratch.element, BLOCK_ROWS), labels.outputs.equals(1)

        def keep(at: Term, found: Derivatives) -> None:
            scratch[at] = found.bend if curvatures else found.slope
            curvature.add(found.bend)

        block.forward()
        total.add(derive(code, labels, kind, classes, labels.outputs, first, matrix.rows, scratch, keep))
        if curvatures:
            curvatures[first] = curvature
        block.backward(gradient, (lambda x: x * x) if curvatures else (lambda x: x))
    losses[part] = total.sum()


def derive(
    code: Code,
    labels: Labels,
    kind: str,
    first_class: Term,
    outputs: Term,
    first: Term,
    rows: Term,
    scores: Memory,
    keep: Callable[[Term, Derivatives], None],
) -> Term:
    """The losses of a block of rows. It uses up their scores, [output, row], and names each one's place."""
    classes, costs, other_costs = (
        x.vector_before(first, rows, BLOCK_ROWS) for x in (labels.classes, labels.costs, labels.other_costs)
    )
    real, one = scores.element, code.constant(1, scores.element)
    costs, other_costs = costs.to(real), other_costs.to(real)
    loss = code.variable(0, real, BLOCK_ROWS)
    if kind == "softmax":
        top, total = code.variable(-inf, real, BLOCK_ROWS), code.variable(loss)
        with code.loop(outputs) as output:
            top.set(top.at_least(scores.vector(output * BLOCK_ROWS, BLOCK_ROWS)))
        with code.loop(outputs) as output:
            score = scores.vector(output * BLOCK_ROWS, BLOCK_ROWS) - top
            scores[output * BLOCK_ROWS] = power = score.function("exp")
            total.add(power)
            loss.set(classes.equals(output.to(INT)).choose(-score, loss))
        loss.set((loss + total.function("log")) * costs)
    with code.loop(outputs) as output:
        score = scores.vector(output * BLOCK_ROWS, BLOCK_ROWS)
        is_own = classes.equals((output + first_class).to(INT))
        sign, cost = is_own.choose(one, -1), is_own.choose(costs, other_costs)
        if kind == "softmax":
            share = score * (1 / total)
            slope, bend = (share - is_own.choose(one, 0)) * costs, share * (1 - share) * costs
        elif kind == "logistic":
            power = (-abs(score)).function("exp")
            loss.add(((1 + power).function("log") + (-sign * score).at_least(0)) * cost)
            wrong = (sign * score > 0).choose(power, 1) / (1 + power)
            slope, bend = -sign * wrong * cost, wrong * (1 - wrong) * cost
        else:
            violation = (1 - sign * score).at_least(0)
            rounded = violation.at_most(labels.rounding.to(real))
            loss.add(rounded * (2 * violation - rounded) * cost)
            slope, bend = (
                -2 * sign * rounded * cost,
                ((violation > 0) & violation.equals(rounded)).choose(2 * cost, 0),
            )
        root = share * costs.function("sqrt") if kind == "softmax" else bend.function("sqrt")
        keep(output * BLOCK_ROWS, Derivatives(slope, bend, root))
    return loss.now
