"""Distances from each row to fixed points, and the nearest of those."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from netsharp.graph.composite import Composed
from netsharp.graph.layout import reshape
from netsharp.graph.leaves import State, batch_input
from netsharp.graph.node import BATCH, Array, Node, Op, Shape, require, rewrite, show_shape, walk
from netsharp.graph.program import Program
from netsharp.graph.reductions import reduce_sum

Metric: TypeAlias = Literal["euclidean", "manhattan"]

ROWS, DISTANCES, POSITIONS = "search/rows", "search/distances", "search/positions"


@dataclass(frozen=True)
class Nearest(Op):
    """The `k` points nearest to each row, the nearest first, and the earlier first where two are as near.

    A distance is summed in float64 and then rounded, so that all back ends see the same ties. A Euclidean
    one is left squared. The points are state, so that a back end can index them.
    """

    k: int
    metric: Metric
    gives: Literal["distances", "positions"]
    arity = 2

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        rows, points = operands
        fits = (
            len(points.shape) == 2
            and rows.shape == (BATCH, points.shape[1])
            and 0 < self.k <= points.shape[0]
        )
        require(fits, f"cannot find {self.k} of {show_shape(points.shape)} for {show_shape(rows.shape)}")
        is_stored = isinstance(points.op, State) and points.dtype in ("float32", "uint8")
        require(is_stored and rows.dtype == "float32", "needs real rows, and points that are state")
        return (BATCH, self.k), "float32" if self.gives == "distances" else "int32"

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        rows, points = operands
        term = np.square if self.metric == "euclidean" else np.abs
        distances = np.array([term(row - points).sum(1) for row in rows.astype(np.float64)], np.float32)
        positions = distances.argsort(kind="stable")[:, : self.k]
        return np.take_along_axis(distances, positions, 1) if self.gives == "distances" else positions


def nearest(rows: Node, points: Node, k: int, metric: Metric) -> tuple[Node, Node]:
    """The distances and the positions of the `k` points nearest to each row."""
    return Nearest(k, metric, "distances")(rows, points), Nearest(k, metric, "positions")(rows, points)


@dataclass(frozen=True, eq=False)
class Search:
    """A program cut at its search for neighbours."""

    before: Program
    """The part before the search, whose output is ROWS."""
    k: int
    metric: Metric
    points: Node
    after: Program
    """The part after it, which may take the inputs of the whole, and DISTANCES and POSITIONS."""


def split_at_search(program: Program) -> Search | None:
    found = [(node, node.op) for node in walk(program.roots) if isinstance(node.op, Nearest)]
    if not found:
        return None
    is_single = len({(op.k, op.metric, node.operands) for node, op in found}) == 1
    require(is_single and not program.updates, "a program may have one search for neighbours, and no updates")
    (rows, points), op = found[0][0].operands, found[0][1]

    def cut(node: Node) -> Node:
        if not isinstance(node.op, Nearest):
            return node
        return batch_input(DISTANCES if node.op.gives == "distances" else POSITIONS, (op.k,), node.dtype)

    return Search(
        Program({ROWS: rows}), op.k, op.metric, points, program.transformed(lambda roots: rewrite(roots, cut))
    )


@dataclass(frozen=True)
class SquaredDistances(Composed):
    """Gives [rows, points] from differences, so near points lose no digits however far from the origin."""

    arity = 2

    def body(self, *operands: Node) -> Node:
        rows, points = operands
        require(len(rows.shape) == len(points.shape) == 2, "distances are between the rows of two matrices")
        differences = reshape(rows, (rows.shape[0], 1, rows.shape[1])) - points
        return reduce_sum(differences * differences, 2)
