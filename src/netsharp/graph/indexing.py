"""Looking rows up in a table, and the transpose of that. A position past either end is clamped to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netsharp.graph.elementwise import cast, equal
from netsharp.graph.layout import reshape
from netsharp.graph.leaves import iota
from netsharp.graph.node import BATCH, Array, DType, Gradients, Node, Op, Shape, require


@dataclass(frozen=True)
class Gather(Op):
    """`table[positions]`."""

    arity = 2

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, DType]:
        table, positions = operands
        require(bool(table.shape) and table.shape[0] != BATCH, "a table needs a fixed number of rows")
        require(positions.dtype == "int32", "positions must be int32")
        return positions.shape + table.shape[1:], table.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        table, positions = operands
        return table.take(positions, axis=0, mode="clip")

    def gradient(self, node: Node, dy: Node) -> Gradients:
        table, positions = node.operands
        return [ScatterAdd(table.shape[0])(dy, positions), None]


@dataclass(frozen=True)
class ScatterAdd(Op):
    """A table of `size` rows of zeros, after `table[positions] += rows`."""

    size: int
    arity = 2

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, DType]:
        rows, positions = operands
        rank = len(positions.shape)
        require(self.size > 0 and rows.shape[:rank] == positions.shape, "each row needs one position")
        require((rows.dtype, positions.dtype) == ("float32", "int32"), "needs real rows, int32 positions")
        return (self.size, *rows.shape[rank:]), rows.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        rows, positions = operands
        table = np.zeros(shape, rows.dtype)
        np.add.at(table, positions.clip(0, self.size - 1), rows)
        return table

    def gradient(self, node: Node, dy: Node) -> Gradients:
        return [gather(dy, node.operands[1]), None]


def gather(table: Node, positions: Node) -> Node:
    return Gather()(table, positions)


def one_hot(positions: Node, size: int) -> Node:
    return cast(equal(reshape(positions, (*positions.shape, 1)), iota(size)), "float32")
