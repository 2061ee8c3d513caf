"""The matrix product."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netsharp.graph.layout import transpose
from netsharp.graph.node import Array, DType, Gradients, Node, Op, Shape, require, show_shape


@dataclass(frozen=True)
class MatMul(Op):
    """[..., m, k] times [..., k, n], with equal leading axes. Written `a @ b`."""

    arity = 2

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, DType]:
        a, b = operands
        fits = len(a.shape) >= 2 and (*a.shape[:-2], a.shape[-1]) == b.shape[:-1]
        require(fits, f"cannot multiply {show_shape(a.shape)} by {show_shape(b.shape)}")
        require(a.dtype == b.dtype == "float32", "a matrix product takes float32 operands")
        return (*a.shape[:-1], b.shape[-1]), "float32"

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        return np.asarray(operands[0] @ operands[1])

    def gradient(self, node: Node, dy: Node) -> Gradients:
        a, b = node.operands
        return [dy @ matrix_transpose(b), matrix_transpose(a) @ dy]


def matrix_transpose(x: Node) -> Node:
    rank = len(x.shape)
    return transpose(x, [*range(rank - 2), rank - 1, rank - 2])
