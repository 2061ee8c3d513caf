"""Reductions along axes. Over the batch axis they see only the rows that the batch really has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import mul
from typing import Literal, TypeAlias

import numpy as np

from netsharp.graph.elementwise import NUMBER, cast, equal, select
from netsharp.graph.layout import broadcast, positive_axis, reshape
from netsharp.graph.leaves import constant, iota
from netsharp.graph.node import (
    BATCH,
    Array,
    Gradients,
    Node,
    Op,
    Shape,
    batch_axes,
    method,
    require,
    show_shape,
    with_rows,
)

Axes: TypeAlias = int | Sequence[int] | None
Reducer: TypeAlias = Literal["add", "maximum", "minimum"]


@dataclass(frozen=True)
class Reduce(Op):
    """Combines the values along the axes with a scalar function, and keeps those axes with size 1."""

    reducer: Reducer
    axes: tuple[int, ...]

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        (x,) = operands
        valid = list(self.axes) == [axis for axis in range(len(x.shape)) if axis in self.axes]
        fits = bool(self.axes) and valid and x.dtype in NUMBER
        require(fits, f"cannot reduce {x.dtype}{show_shape(x.shape)} over {self.axes}")
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape)), x.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        return np.asarray(getattr(np, self.reducer).reduce(operands[0], self.axes, keepdims=True))

    def gradient(self, node: Node, dy: Node) -> Gradients:
        (x,) = node.operands
        if self.reducer == "add":
            return [broadcast(dy, x.shape)]
        winners = cast(equal(x, node), "float32")
        return [winners * (dy / reduce_sum(winners, self.axes, keepdims=True))]


def _axes(x: Node, axes: Axes) -> tuple[int, ...]:
    chosen = range(len(x.shape)) if axes is None else [axes] if isinstance(axes, int) else axes
    return tuple(sorted(positive_axis(x, axis) for axis in chosen))


def _reduce(reducer: Reducer, x: Node, axes: Axes, keepdims: bool) -> Node:
    axes = _axes(x, axes)
    y = Reduce(reducer, axes)(x) if any(x.shape[axis] != 1 for axis in axes) else x
    return y if keepdims else reshape(y, [size for axis, size in enumerate(x.shape) if axis not in axes])


@method
def reduce_sum(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return _reduce("add", x, axes, keepdims)


def reduce_max(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return _reduce("maximum", x, axes, keepdims)


def reduce_min(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return _reduce("minimum", x, axes, keepdims)


def row_count() -> Node:
    """The number of rows in the batch, as a real."""
    return reduce_sum(broadcast(constant(1), (BATCH,)))


def cell_count(x: Node, axes: Axes) -> Node:
    """How many values a reduction over these axes combines into one."""
    sizes = tuple(x.shape[axis] for axis in _axes(x, axes))
    return reduce(mul, [row_count()] * len(batch_axes(sizes)), constant(prod(with_rows(sizes, 1))))


def reduce_mean(x: Node, axes: Axes = None, keepdims: bool = False) -> Node:
    return reduce_sum(x, axes, keepdims) * (1 / cell_count(x, axes))


def argmax(x: Node) -> Node:
    """The position of the first largest value along the last axis."""
    size = x.shape[positive_axis(x, -1)]
    require(size > 0, "argmax cannot run over the batch axis")
    return reduce_min(select(x < reduce_max(x, -1, keepdims=True), size - 1, iota(size)), -1)
