"""The matrix product."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from netsharp.graph.layout import broadcast, broadcast_shapes, reshape, transpose
from netsharp.graph.node import Array, Gradients, Node, Op, Shape, batch_axes, method, require, show_shape


@dataclass(frozen=True)
class MatMul(Op):
    """Multiplies [..., m, k] by [..., k, n], whose leading axes are equal. `a @ b` broadcasts them first."""

    arity = 2

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        a, b = operands
        _check(a, b, a.shape[:-2] == b.shape[:-2])
        return (*a.shape[:-1], b.shape[-1]), a.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        return np.asarray(operands[0] @ operands[1])

    def gradient(self, node: Node, dy: Node) -> Gradients:
        a, b = node.operands
        return [dy @ matrix_transpose(b), matrix_transpose(a) @ dy]


def _check(a: Node, b: Node, stacks_fit: bool) -> None:
    fits = stacks_fit and min(len(a.shape), len(b.shape)) >= 2 and a.shape[-1] == b.shape[-2]
    require(fits, f"cannot multiply {show_shape(a.shape)} by {show_shape(b.shape)}")
    require(a.dtype == b.dtype == "float32", "a matrix product takes float32 operands")


@method
def matmul(a: Node, b: Node) -> Node:
    """The product `a @ b` of matrices or stacks of them. The leading axes broadcast by NumPy's rule."""
    left, right = a.shape[:-2], b.shape[:-2]
    if left == right:
        return MatMul()(a, b)
    _check(a, b, all(m == n or 1 in (m, n) for m, n in zip(left[::-1], right[::-1], strict=False)))
    stack = broadcast_shapes([left, right])
    if set(right) <= {1} and len(batch_axes(a.shape[:-1])) <= 1:
        return _by_one_matrix(reshape(a, stack + a.shape[-2:]), reshape(b, b.shape[-2:]))
    if set(left) <= {1} and 0 < b.shape[-1] < min(a.shape[-2:]) and len(batch_axes(right)) <= 1:
        columns = reshape(matrix_transpose(b), (*stack, b.shape[-1], b.shape[-2]))  # few, so they become rows
        return matrix_transpose(_by_one_matrix(columns, matrix_transpose(reshape(a, a.shape[-2:]))))
    return MatMul()(broadcast(a, stack + a.shape[-2:]), broadcast(b, stack + b.shape[-2:]))


def _by_one_matrix(a: Node, matrix: Node) -> Node:
    """Merges all the rows of a stack, so that the matrix's gradient is one product and not a sum of many."""
    *leading, last = range(len(a.shape))
    order = sorted(leading, key=lambda axis: a.shape[axis] > 0)  # a batch merges only with later axes
    sizes = [a.shape[axis] for axis in order]
    rows = a if order == leading else transpose(a, [*order, last])
    product = reshape(reshape(rows, (prod(sizes), a.shape[-1])) @ matrix, (*sizes, matrix.shape[1]))
    return product if order == leading else transpose(product, [*map(order.index, leading), last])


def matrix_transpose(x: Node) -> Node:
    """Swaps the last two axes."""
    rank = len(x.shape)
    return transpose(x, [*range(rank - 2), rank - 1, rank - 2])
