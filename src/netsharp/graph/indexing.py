"""Looking rows up in a table, and the transpose of that. A position past either end is clamped to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netsharp.graph.elementwise import cast, equal
from netsharp.graph.layout import reshape
from netsharp.graph.leaves import State, iota, state
from netsharp.graph.node import Array, Gradients, Node, Op, Shape, require, show_shape
from netsharp.graph.reductions import reduce_max


@dataclass(frozen=True)
class Gather(Op):
    """Gives `table[positions]` for each place on the first `stacked` axes, which the two operands share."""

    stacked: int = 0
    arity = 2

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        table, positions = operands
        stack = positions.shape[: self.stacked]
        shared = 0 <= self.stacked == len(stack) < len(table.shape) and table.shape[: self.stacked] == stack
        require(shared, f"cannot look {show_shape(positions.shape)} up in {show_shape(table.shape)}")
        require(table.shape[self.stacked] > 0, "a table needs a fixed number of rows")
        require(positions.dtype == "int32", "positions must be int32")
        return positions.shape + table.shape[self.stacked + 1 :], table.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        table, positions = operands
        return np.asarray(table[_places(positions, self.stacked, table.shape[self.stacked])])

    def gradient(self, node: Node, dy: Node) -> Gradients:
        table, positions = node.operands
        return [ScatterAdd(table.shape[self.stacked], self.stacked)(dy, positions), None]


@dataclass(frozen=True)
class ScatterAdd(Op):
    """A table of `size` rows of zeros, after `table[positions] += rows`. Tables stack as in `Gather`."""

    size: int
    stacked: int = 0
    arity = 2

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        rows, positions = operands
        rank = len(positions.shape)
        fits = self.size > 0 and rows.shape[:rank] == positions.shape and 0 <= self.stacked <= rank
        require(fits, "each row needs one position")
        require((rows.dtype, positions.dtype) == ("float32", "int32"), "needs real rows, int32 positions")
        return (*rows.shape[: self.stacked], self.size, *rows.shape[rank:]), rows.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        rows, positions = operands
        table = np.zeros(shape, rows.dtype)
        np.add.at(table, _places(positions, self.stacked, self.size), rows)
        return table

    def gradient(self, node: Node, dy: Node) -> Gradients:
        return [Gather(self.stacked)(dy, node.operands[1]), None]


def _places(positions: Array, stacked: int, size: int) -> tuple[Array, ...]:
    return (*np.indices(positions.shape, sparse=True)[:stacked], positions.clip(0, size - 1))


def gather(table: Node, positions: Node) -> Node:
    return Gather()(table, positions)


def gather_in_rows(tables: Node, positions: Node) -> Node:
    """Row r of the result is `tables[r][positions[r]]`."""
    return Gather(stacked=1)(tables, positions)


def one_hot(positions: Node, size: int) -> Node:
    return cast(equal(reshape(positions, (*positions.shape, 1)), iota(size)), "float32")


REFUSAL = "refusal: "
"""The start of the name of a table that exists only to be missed. The rest of its name is the reason."""


def refusing(value: Node, is_bad: Node, reason: str) -> tuple[Node, dict[str, Array]]:
    """The value of one example, made to look outside a table if any of `is_bad` is true, and that table.

    A graph has no assertion, but models and their exports all refuse such a lookup.
    """
    position = cast(reduce_max(cast(is_bad, "float32")), "int32")
    zero = gather(state(REFUSAL + reason, (1,), "int32"), position)
    total = cast(value, "float32" if value.dtype == "float32" else "int32")
    return cast(total + cast(zero, total.dtype), value.dtype), {REFUSAL + reason: np.zeros(1, np.int32)}


def without_refusal(value: Node) -> Node:
    """The scalar integer that `refusing` was given."""
    match value.operands:
        case [x, Node(Gather(), [Node(State(name)), _])] if name.startswith(REFUSAL):
            return x
    return value
