"""Operations that move values about without computing. None of them slices or pads the batch axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod

import numpy as np

from netsharp.errors import ShapeError
from netsharp.graph.node import BATCH, Array, Gradients, Node, Op, Shape, require, show_shape


def unmerged(shape: Shape) -> Shape:
    """The shape with each merged axis, of size `BATCH * time`, as the two axes [batch, time]."""
    return tuple(part for size in shape for part in ((BATCH, -size) if size < BATCH else (size,)))


def _sizes_between_batch_axes(shape: Shape) -> list[int]:
    """The number of elements in each run of fixed axes. A reshape may move none across a batch axis."""
    runs = [1]
    for size in unmerged(shape):
        if size == BATCH:
            runs.append(1)
        else:
            runs[-1] *= size
    return runs


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    fixed = 0 <= axis < len(shape) and shape[axis] > 0
    require(fixed, f"{show_shape(shape)} has no axis {axis} of fixed size")
    return (*shape[:axis], size, *shape[axis + 1 :])


def _size(x: Node, axis: int) -> int:
    _resized(x.shape, axis, 1)
    return x.shape[axis]


@dataclass(frozen=True)
class Reshape(Op):
    """Keeps the elements in row-major order. [batch, time, d] can become [batch*time, d], and back."""

    shape: Shape

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        (x,) = operands
        old, new = _sizes_between_batch_axes(x.shape), _sizes_between_batch_axes(self.shape)
        if old != new:
            mixes_rows = (len(old), prod(old)) == (len(new), prod(new))
            advice = "; only a transposition can move the batch past another axis" * mixes_rows
            raise ShapeError(f"cannot reshape {show_shape(x.shape)} to {show_shape(self.shape)}{advice}")
        return self.shape, x.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        return operands[0].reshape(shape)

    def gradient(self, node: Node, dy: Node) -> Gradients:
        return [reshape(dy, node.operands[0].shape)]


@dataclass(frozen=True)
class Transpose(Op):
    axes: tuple[int, ...]

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        (x,) = operands
        complete = sorted(self.axes) == list(range(len(x.shape)))
        require(complete, f"{self.axes} is not an order of the axes of {show_shape(x.shape)}")
        return tuple(x.shape[axis] for axis in self.axes), x.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        return operands[0].transpose(self.axes)

    def gradient(self, node: Node, dy: Node) -> Gradients:
        return [transpose(dy, [self.axes.index(axis) for axis in range(len(self.axes))])]


@dataclass(frozen=True)
class Broadcast(Op):
    """Repeats a value along its axes of size 1."""

    shape: Shape

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        (x,) = operands
        fits = len(x.shape) == len(self.shape) and all(
            old in (1, new) for old, new in zip(x.shape, self.shape, strict=True)
        )
        if not fits:
            raise ShapeError(f"cannot broadcast {show_shape(x.shape)} to {show_shape(self.shape)}")
        return self.shape, x.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        return np.broadcast_to(operands[0], shape)

    def gradient(self, node: Node, dy: Node) -> Gradients:
        repeated = [axis for axis, size in enumerate(node.operands[0].shape) if size != self.shape[axis]]
        return [dy.sum(repeated, keepdims=True)]


@dataclass(frozen=True)
class Slice(Op):
    axis: int
    start: int
    stop: int

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        (x,) = operands
        inside = 0 <= self.start < self.stop <= _size(x, self.axis)
        require(inside, f"{self.start}:{self.stop} is outside axis {self.axis} of {show_shape(x.shape)}")
        return _resized(x.shape, self.axis, self.stop - self.start), x.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        return operands[0].take(np.arange(self.start, self.stop), self.axis)

    def gradient(self, node: Node, dy: Node) -> Gradients:
        return [pad(dy, self.axis, self.start, node.operands[0].shape[self.axis] - self.stop)]


@dataclass(frozen=True)
class Pad(Op):
    """Adds zeros at both ends of an axis."""

    axis: int
    before: int
    after: int

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        (x,) = operands
        require(min(self.before, self.after) >= 0, "padding cannot be negative")
        return _resized(x.shape, self.axis, self.before + _size(x, self.axis) + self.after), x.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        widths = [(self.before, self.after) if axis == self.axis else (0, 0) for axis in range(len(shape))]
        return np.pad(operands[0], widths)

    def gradient(self, node: Node, dy: Node) -> Gradients:
        return [slice_axis(dy, self.axis, self.before, node.shape[self.axis] - self.after)]


@dataclass(frozen=True)
class Concat(Op):
    axis: int
    arity = None

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        kinds = {(_resized(x.shape, self.axis, 1), x.dtype) for x in operands}
        require(len(kinds) == 1, f"cannot join {', '.join(show_shape(x.shape) for x in operands)}")
        first = operands[0]
        return _resized(first.shape, self.axis, sum(x.shape[self.axis] for x in operands)), first.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        return np.concatenate(operands, self.axis)

    def spans(self, node: Node) -> list[tuple[int, int]]:
        """Where each operand starts and stops in the result."""
        sizes = [x.shape[self.axis] for x in node.operands]
        return [(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes), strict=True)]

    def gradient(self, node: Node, dy: Node) -> Gradients:
        return [slice_axis(dy, self.axis, start, stop) for start, stop in self.spans(node)]


def positive_axis(x: Node, axis: int) -> int:
    require(-len(x.shape) <= axis < len(x.shape), f"{show_shape(x.shape)} has no axis {axis}")
    return axis % len(x.shape)


def reshape(x: Node, shape: Sequence[int]) -> Node:
    return x if tuple(shape) == x.shape else Reshape(tuple(shape))(x)


def transpose(x: Node, axes: Sequence[int]) -> Node:
    return Transpose(tuple(axes))(x)


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    """The shape that all of these broadcast to, if they broadcast at all."""
    rank = max(map(len, shapes))
    aligned = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*aligned, strict=True))


def broadcast(x: Node, shape: Sequence[int]) -> Node:
    """Broadcasts by NumPy's rule: missing axes are added in front."""
    if x.shape == tuple(shape):
        return x
    x = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    return x if tuple(shape) == x.shape else Broadcast(tuple(shape))(x)


def slice_axis(x: Node, axis: int, start: int, stop: int) -> Node:
    axis = positive_axis(x, axis)
    return x if (start, stop) == (0, x.shape[axis]) else Slice(axis, start, stop)(x)


def pad(x: Node, axis: int, before: int, after: int) -> Node:
    return x if before == after == 0 else Pad(positive_axis(x, axis), before, after)(x)


def concat(parts: Sequence[Node], axis: int) -> Node:
    require(bool(parts), "there is nothing to join")
    return parts[0] if len(parts) == 1 else Concat(positive_axis(parts[0], axis))(*parts)
