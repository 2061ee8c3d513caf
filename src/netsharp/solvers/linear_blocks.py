"""In a routine: a linear model's scores for a block of rows, and their share of the weights' gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from netsharp.llvm.builder import REAL
from netsharp.llvm.routines import Code, Memory, Term
from netsharp.solvers.matrix import Matrix

BLOCK_ROWS = 16
TILE_ROWS = 4


class Layer(NamedTuple):
    weights: Any
    """[output, column] for dense rows, and the transpose for sparse ones. The intercept comes last."""
    outputs: Any
    columns: Any
    """Both with their padding."""
    chunk: Any
    """The outputs that share a pass over a row."""


@dataclass(frozen=True)
class _Block:
    code: Code
    matrix: Matrix
    layer: Layer
    first: Term
    count: Term
    scores: Memory


class DenseBlock(_Block):
    """Vectors run along the columns of a centred copy, which has a 1 for the intercept."""

    @property
    def _lanes(self) -> int:
        return self.code.lanes // (1 if self.scores.element == REAL else 2)

    def row(self, row: Term) -> Memory:
        start: Term = row * self.layer.columns + self.layer.outputs * BLOCK_ROWS
        return self.scores + start

    def forward(self) -> None:
        code, matrix, layer, lanes, real = (
            self.code,
            self.matrix,
            self.layer,
            self._lanes,
            self.scores.element,
        )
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
    """Vectors run along the outputs."""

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
