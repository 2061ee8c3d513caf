"""Constant folding, algebraic simplification and common subexpression elimination. All are exact."""

from collections.abc import Sequence

import numpy as np

from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.layout import Broadcast, Reshape, Slice, Transpose, broadcast, reshape
from netsharp.graph.leaves import Constant, constant
from netsharp.graph.node import Node, rewrite


def simplify(roots: Sequence[Node]) -> list[Node]:
    return eliminate_common_subexpressions(rewrite(roots, _simplified))


def eliminate_common_subexpressions(roots: Sequence[Node]) -> list[Node]:
    # Operations are compared as text, because the constants 0.0 and -0.0 would be equal.
    seen: dict[tuple[str, tuple[Node, ...]], Node] = {}
    return rewrite(roots, lambda node: seen.setdefault((repr(node.op), node.operands), node))


def _simplified(node: Node) -> Node:
    match node.op, node.operands:
        case Elementwise("stop_gradient"), [x]:
            return x
        case Elementwise("multiply"), [a, b] if 1 in (number_in(a), number_in(b)):
            return b if number_in(a) == 1 else a
        case Elementwise("equal"), [a, b] if a is b and _is_whole(a):
            return broadcast(constant(True, "bool"), node.shape)
        case Elementwise("select"), [condition, a, b] if number_in(condition) is not None:
            return a if number_in(condition) else b
        case Elementwise("select"), [_, a, b] if a is b:
            return a
        case Elementwise() | Cast(), operands:
            return _folded(node) if None not in map(number_in, operands) else _before_broadcasting(node)
        case Reshape(shape), [x] if isinstance(x.op, Reshape):
            return reshape(x.operands[0], shape)
        case Reshape() | Broadcast() | Transpose(), [x] if x.shape and (single := _single(x)) is not None:
            return broadcast(single, node.shape)
    return node


def _is_whole(node: Node) -> bool:
    """Whether the value holds only integers, and so no NaN."""
    while node.dtype == "float32" and isinstance(node.op, Cast | Reshape | Transpose | Slice):
        (node,) = node.operands
    return node.dtype != "float32"


def _single(node: Node) -> Node | None:
    """The scalar that fills the node, if one does."""
    while node.shape and isinstance(node.op, Broadcast | Reshape):
        (node,) = node.operands
    return None if node.shape else node


def number_in(node: Node) -> float | None:
    """The constant that fills the node, if one does."""
    single = _single(node)
    return single.op.number if single is not None and isinstance(single.op, Constant) else None


def _folded(node: Node) -> Node:
    with np.errstate(all="ignore"):
        operands = [np.asarray(number_in(x)).astype(x.dtype) for x in node.operands]
        value = np.asarray(node.op.value(operands, ())).astype(node.dtype)
    return broadcast(constant(value.item(), node.dtype), node.shape)


def _before_broadcasting(node: Node) -> Node:
    """Computes a function of broadcast values once, and broadcasts the result."""
    if not all(isinstance(x.op, Broadcast) for x in node.operands):
        return node
    sources = [x.operands[0] for x in node.operands]
    shape = tuple(
        size if any(x.shape[axis] != 1 for x in sources) else 1 for axis, size in enumerate(node.shape)
    )
    if shape == node.shape:
        return node
    return broadcast(node.op(*(broadcast(x, shape) for x in sources)), node.shape)
