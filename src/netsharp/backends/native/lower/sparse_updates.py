"""Sparse updates: a step that changes only the looked-up rows of a large table computes only those rows.

The graph updates the whole table, as in `table - rate * ScatterAdd(...)`. Where the other rows provably keep
their values, this pass moves a gather through that formula, and writes its result over the table's own rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from netsharp.backends.native.request import Request
from netsharp.graph import BATCH, Node, Program, Shape, broadcast, concat, gather, reshape
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.indexing import ScatterAdd
from netsharp.graph.layout import Broadcast, Reshape
from netsharp.graph.node import Op, batch_axes, topological_order, with_rows
from netsharp.graph.simplify import number_in

ROWS_TO_A_LOOKUP = 3
"""A table with fewer rows than this for each lookup of a batch is quicker to update as a whole."""


@dataclass(frozen=True)
class SumsAt(Op, abstract=True):
    """`gather(ScatterAdd(size)(rows, positions), wanted)`, where `wanted` includes all the positions."""

    size: int
    arity = 3

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        rows, positions, wanted = operands
        return wanted.shape + rows.shape[len(positions.shape) :], rows.dtype


@dataclass(frozen=True)
class SetRows(Op, abstract=True):
    """The table, which is state, after `table[positions] = rows`. Equal positions have equal rows."""

    arity = 3

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        return operands[0].shape, operands[0].dtype


def update_sparsely(program: Program, request: Request) -> Program:
    return replace(program, updates={x: _sparse(x, new, request) for x, new in program.updates.items()})


def _sparse(table: Node, new: Node, request: Request) -> Node:
    if new is table or not table.shape or (lookups := _changed_rows(new, table)) is None:
        return new
    has_rows = {x.shape[:1] == (BATCH,) and not batch_axes(x.shape[1:]) for x in lookups}
    if not lookups or (has_rows != {True} and any(batch_axes(x.shape) for x in lookups)):
        return new
    leading = (BATCH,) * (has_rows == {True})
    flat = [reshape(x, (*leading, prod(x.shape[len(leading) :]))) for x in lookups]
    positions = lookups[0] if len(lookups) == 1 else concat(flat, -1)
    is_large = table.shape[0] > ROWS_TO_A_LOOKUP * prod(with_rows(positions.shape, request.capacity))
    if not request.heuristics.either("sparse update", table.shape[0], is_large):
        return new
    return SetRows()(table, positions, _rows_at(new, positions))


def _changed_rows(new: Node, table: Node) -> list[Node] | None:
    """The positions outside which `new` equals the table, or None if any row may change."""
    zero: dict[Node, bool] = {}
    same = {table}
    nodes = _row_by_row(new)
    for node in nodes:
        zero[node] = _is_zero_elsewhere(node, [zero.get(x, False) for x in node.operands])
        match node.op, node.operands:
            case Elementwise("add" | "subtract"), [x, change] if x in same and zero[change]:
                same.add(node)
            case Elementwise("select"), [condition, _, x] if x in same and zero[condition]:
                same.add(node)
    lookups = dict.fromkeys(node.operands[1] for node in nodes if _is_lookup_gradient(node))
    return list(lookups) if new in same else None


def _is_zero_elsewhere(node: Node, operands: list[bool]) -> bool:
    """Whether it is zero, or false, in the rows that nothing looks up, given that of its operands."""
    match node.op:
        case Elementwise("multiply"):
            return any(operands)
        case Elementwise("add" | "subtract" | "negate" | "less") | Broadcast() | Reshape() if all(operands):
            return True
    return _is_lookup_gradient(node) or number_in(node) == 0


def _is_lookup_gradient(node: Node) -> bool:
    return isinstance(node.op, ScatterAdd) and not node.op.stacked


def _keeps_rows(node: Node) -> bool:
    """Whether each of its rows comes from the same row of its operands."""
    is_by_element = isinstance(node.op, Elementwise | Cast | Broadcast | Reshape)
    return is_by_element and all(x.shape[:1] == node.shape[:1] for x in node.operands)


def _row_by_row(root: Node) -> list[Node]:
    return topological_order([root], lambda node: node.operands if _keeps_rows(node) else ())


def _rows_at(root: Node, positions: Node) -> Node:
    """`gather(root, positions)`, computed without the other rows."""
    rows: dict[Node, Node] = {}
    for node in _row_by_row(root):
        shape = positions.shape + node.shape[1:]
        if _is_lookup_gradient(node):
            rows[node] = SumsAt(node.shape[0])(*node.operands, positions)
        elif _keeps_rows(node):
            op = replace(node.op, shape=shape) if isinstance(node.op, Broadcast | Reshape) else node.op
            rows[node] = op(*(rows[x] for x in node.operands))
        elif isinstance(node.op, Broadcast):
            (x,) = node.operands
            rows[node] = broadcast(reshape(x, x.shape[1:]), shape)
        else:
            rows[node] = gather(node, positions)
    return rows[root]
