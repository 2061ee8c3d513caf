"""A linear model's loss and gradient, in one pass over the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from netsharp.graph import Array
from netsharp.llvm.builder import DOUBLE, INT, REAL
from netsharp.llvm.routines import Code, Fixed, Memory, Scratch, Term, aligned, routine
from netsharp.llvm.sizes import ceil_div, round_up
from netsharp.llvm.target import host
from netsharp.solvers.matrix import Matrix

Loss: TypeAlias = Literal["logistic", "squared_hinge", "hinge"]

BLOCK_ROWS = 16
TILE_ROWS = 4
_MOST_PARTS = 32
_VALUES_A_PART = 1 << 15
_COLUMNS_A_TASK = 256


class Labels(NamedTuple):
    """The rows' classes and costs. Fields are arrays and numbers in Python, and their terms in a routine."""

    classes: Any
    outputs: Any
    """The number of outputs: one for each class, or just one for the second of two."""
    costs: Any
    other_costs: Any
    """What each row's loss is multiplied by: for its own output, and with the hinge loss for the others."""
    rounding: Any = inf
    """The hinge loss is a square for violations up to this, and straight beyond."""


class _Padded(NamedTuple):
    """The arrays that a pass works on, each of which is padded to whole vectors."""

    values: Any
    """The weights, and then each part's gradient."""
    parts: Any
    size: Any
    output_step: Any
    column_step: Any


class Derivatives(NamedTuple):
    """The first (`slope`) and second (`bend`) derivatives of a block's losses by one output's scores."""

    slope: Term
    bend: Term
    root: Term
    """The square root of the bend. Under softmax, two outputs' roots multiply to their cross term."""


class Layer(NamedTuple):
    """The weights: [output, column] for dense rows, and transposed for sparse ones. The intercept is last."""

    weights: Any
    outputs: Any
    columns: Any
    """Both of these counts include their padding."""
    chunk: Any
    """The number of outputs that share a pass over a row."""


@dataclass(frozen=True)
class _Block:
    """Emits the products of up to BLOCK_ROWS rows. `scores` holds their scores, and then their slopes."""

    code: Code
    matrix: Matrix
    layer: Layer
    first: Term
    count: Term
    scores: Memory


class DenseBlock(_Block):
    """A block of dense rows. Vectors run along a centred copy's columns, with a 1 for the intercept."""

    @property
    def _lanes(self) -> int:
        return self.code.lanes // (1 if self.scores.element == REAL else 2)

    def row(self, row: Term) -> Memory:
        start: Term = row * self.layer.columns + self.layer.outputs * BLOCK_ROWS
        return self.scores + start

    def forward(self) -> None:
        code = self.code
        matrix = self.matrix
        layer = self.layer
        lanes = self._lanes
        real = self.scores.element
        with code.loop(self.count) as row:
            source, copy = matrix.values + (self.first + row) * matrix.width, self.row(row)

            def centre(at: Term, read: Callable[[Memory], Term]) -> None:
                copy[at] = read(source).to(real) - read(matrix.centre)

            code.along(matrix.width, 16, centre)
            copy[matrix.width] = 1
        with (
            code.loop(layer.outputs, step=layer.chunk) as output,
            code.loop(BLOCK_ROWS, step=TILE_ROWS) as row,
        ):
            sums = [[code.variable(0, real, lanes) for _ in range(TILE_ROWS)] for _ in range(layer.chunk)]
            with code.loop(matrix.width + 1, step=lanes) as at:
                values = [self.row(row + r).vector(at, lanes) for r in range(TILE_ROWS)]
                for o, totals in enumerate(sums):
                    weights = layer.weights.vector((output + o) * layer.columns + at, lanes)
                    for total, value in zip(totals, values, strict=True):
                        total.add(value * weights)
            for o, totals in enumerate(sums):
                for r, total in enumerate(totals):
                    self.scores[(output + o) * BLOCK_ROWS + row + r] = total.sum()

    def backward(self, gradient: Memory, shaped: Callable[[Term], Term]) -> None:
        code, layer, lanes = self.code, self.layer, self._lanes
        with (
            code.loop(layer.outputs, step=layer.chunk) as output,
            code.loop(BLOCK_ROWS, step=TILE_ROWS) as row,
        ):
            slopes = [
                [self.scores[(output + o) * BLOCK_ROWS + row + r].spread(lanes) for r in range(TILE_ROWS)]
                for o in range(layer.chunk)
            ]
            with code.loop(self.matrix.width + 1, step=lanes) as at:
                values = [shaped(self.row(row + r).vector(at, lanes)) for r in range(TILE_ROWS)]
                for o, factors in enumerate(slopes):
                    place = gradient + ((output + o) * layer.columns + at)
                    place[0] = sum(
                        (a * b for a, b in zip(factors, values, strict=True)), place.vector(0, lanes)
                    )


class SparseBlock(_Block):
    """A block of sparse rows. Vectors run along the outputs."""

    def forward(self) -> None:
        code, layer, matrix = self.code, self.layer, self.matrix
        with code.loop(layer.outputs, step=layer.chunk) as output, code.loop(self.count) as row:
            weights = layer.weights + output
            total = matrix.product(
                code, self.first + row, lambda column: weights.vector(column * layer.outputs, layer.chunk)
            )
            total += weights.vector(matrix.width * layer.outputs, layer.chunk)
            for o, score in enumerate(total.pieces(1)):
                self.scores[(output + o) * BLOCK_ROWS + row] = score

    def backward(self, gradient: Memory, shaped: Callable[[Term], Term]) -> None:
        code, layer = self.code, self.layer
        with code.loop(layer.outputs, step=layer.chunk) as output, code.loop(self.count) as row:
            slopes = code.joined([self.scores[(output + o) * BLOCK_ROWS + row] for o in range(layer.chunk)])

            def add(column: Term, term: Term) -> None:
                place = gradient + (column * layer.outputs + output)
                place[0] = place.vector(0, layer.chunk) + term

            with code.unless(slopes.equals(0).bits().equals(2**layer.chunk - 1)):
                add(self.matrix.width, slopes)
                with self.matrix.each_entry(code, self.first + row) as (column, value):
                    add(column, shaped(value.to(slopes.element)) * slopes)


def kind_of(loss: Loss, outputs: int) -> str:
    return "softmax" if loss == "logistic" and outputs > 1 else loss


class LinearLoss:
    """Sums the loss over the rows in a fixed number of parts, so that any threads give the same bits."""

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

    def gradient(self, weights: Array, real: type) -> tuple[float, Array]:
        """The loss, and its gradient as [outputs, columns + 1]."""
        return self._sums(weights, real, None)

    def curvature(self, weights: Array, real: type) -> tuple[Array, Array]:
        """The Hessian's diagonal, and each row's second derivative summed over the outputs."""
        by_row = np.zeros(round_up(self._matrix.rows, BLOCK_ROWS), np.float32)
        return self._sums(weights, real, by_row)[1], by_row[: self._matrix.rows]

    def _sums(self, weights: Array, real: type, curvatures: Array | None) -> tuple[float, Array]:
        matrix, (outputs, columns), parts = self._matrix, self._shape, self._parts
        if real not in self._room:
            self._room[real] = aligned((parts + 1, *self._shape[:: -1 if matrix.is_sparse else 1]), real)
        room, losses = self._room[real], np.zeros(parts)
        steps = (1, outputs) if matrix.is_sparse else (columns, 1)
        padded = _Padded(room, parts, room[0].size, *steps)
        weights = np.ascontiguousarray(weights, np.float64)
        tasks, found = ceil_div(matrix.width + 1, _COLUMNS_A_TASK), np.empty_like(weights)
        _exchange(tasks, self._threads, padded, weights, *weights.shape, False)
        layer = Layer(room[0], outputs, columns, Fixed(self._chunk))
        scratch = Scratch(BLOCK_ROWS * (outputs + (0 if matrix.is_sparse else columns)), real)
        problem = matrix, self._labels, kind_of(self._loss, len(weights))
        _pass(parts, self._threads, parts, *problem, layer, room[1:], losses, curvatures, scratch)
        _exchange(tasks, self._threads, padded, found, *found.shape, True)
        return losses.sum(), found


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
    """Sums one part's loss and gradient, or with `curvatures` the Hessian's diagonal in its place."""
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
    """Gives a block's losses, and hands `keep` each output's derivatives. It overwrites the scores."""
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
            slope = -2 * sign * rounded * cost
            bend = ((violation > 0) & violation.equals(rounded)).choose(2 * cost, 0)
        root = share * costs.function("sqrt") if kind == "softmax" else bend.function("sqrt")
        keep(output * BLOCK_ROWS, Derivatives(slope, bend, root))
    return loss.now
