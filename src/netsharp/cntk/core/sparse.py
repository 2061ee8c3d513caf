"""Sparse data in the graph: the positions and the values of each sample's entries, scattered into zeros.

Operations see ordinary dense samples. A product then looks up its table's rows instead, so the dense samples
are computed only if something else needs them.
"""

from collections.abc import Sequence
from math import prod

from netsharp import graph as g
from netsharp.graph import Node
from netsharp.graph.indexing import ScatterAdd
from netsharp.graph.layout import Reshape
from netsharp.graph.products import MatMul


def scattered(values: Node, positions: Node, sample: Sequence[int]) -> Node:
    """The dense samples of entries that lie along the last axis."""
    leading = values.shape[:-1]
    return g.reshape(ScatterAdd(prod(sample), stacked=len(leading))(values, positions), (*leading, *sample))


def entries_of(x: Node, size: int) -> tuple[Node, Node] | None:
    """The values and the positions, if x is `scattered` samples of so many numbers, in any shape."""
    while isinstance(x.op, Reshape):
        x = x.operands[0]
    if x.op != ScatterAdd(size, stacked=len(x.shape) - 1) or len(x.shape) < 2:
        return None
    values, positions = x.operands
    return (values, positions) if len(values.shape) == len(x.shape) else None


def as_lookup(node: Node) -> Node:
    """A product of sparse samples and a table as a sum of the table's rows, and any other node as it is."""
    if not isinstance(node.op, MatMul):
        return node
    left, table = node.operands
    if len(table.shape) != 2 or min(table.shape) < 0 or not (entries := entries_of(left, table.shape[0])):
        return node
    values, positions = entries
    rows = g.gather(table, positions) * g.reshape(values, (*values.shape, 1))
    return g.reshape(g.reduce_sum(rows, -2), node.shape)
