"""Operators that move values about. Each function adds as few as will do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netsharp.backends.onnx.values import ROWS, Sizes, Value, apply, constant, has_batch, integers, with_size
from netsharp.graph import BATCH


def reshape(x: Value, shape: Sizes) -> Value:
    if x.is_constant:
        return constant(x.array.reshape(shape), name=x.name)
    if x.operator == "Reshape":
        x = x.operands[0]
    if x.shape == shape:
        return x
    # ONNX works one size out, where it is given as -1, which is what BATCH is.
    sizes = [max(size, BATCH) for size in shape]
    return apply("Reshape", x, integers(sizes) if sizes.count(BATCH) < 2 else _sizes(shape), shape=shape)


def transpose(x: Value, axes: Sequence[int]) -> Value:
    if x.operator == "Transpose":
        x, axes = x.operands[0], [x.attributes["perm"][axis] for axis in axes]
    if list(axes) == sorted(axes):
        return x
    return apply("Transpose", x, shape=tuple(x.shape[axis] for axis in axes), perm=list(axes))


def expand(x: Value, shape: Sizes) -> Value:
    return x if x.shape == shape else apply("Expand", unexpanded(x), _sizes(shape), shape=shape)


def unexpanded(x: Value) -> Value:
    """The value before it was expanded, for an operator that broadcasts by itself."""
    return x.operands[0] if x.operator == "Expand" else x


def _sizes(shape: Sizes) -> Value:
    if not has_batch(shape):
        return integers(shape)
    return concat([_size(size) for size in shape], 0)


def _size(size: int) -> Value:
    return ROWS if size == BATCH else apply("Mul", ROWS, integers([-size])) if size < 0 else integers([size])


def concat(parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    shape = with_size(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return apply("Concat", *parts, shape=shape, axis=axis)


def slice_axis(x: Value, axis: int, start: int, stop: int) -> Value:
    if (start, stop) == (0, x.shape[axis]):
        return x
    bounds = integers([start]), integers([stop]), integers([axis])
    return apply("Slice", x, *bounds, shape=with_size(x.shape, axis, stop - start))


def pad(x: Value, axis: int, before: int, after: int, fill: float = 0.0) -> Value:
    if before == after == 0:
        return x
    widths = np.zeros((2, len(x.shape)), np.int64)
    widths[:, axis] = before, after
    shape = with_size(x.shape, axis, before + x.shape[axis] + after)
    return apply("Pad", x, integers(widths.ravel()), constant(fill, x.dtype), shape=shape)


def take(table: Value, positions: Value, axis: int = 0) -> Value:
    """Gathers along an axis. The positions must be inside the table."""
    if table.attributes.get("perm") == [1, 0] and axis == 0 and len(positions.shape) == 1:
        return transpose(take(table.operands[0], positions, 1), [1, 0])
    shape = (*table.shape[:axis], *positions.shape, *table.shape[axis + 1 :])
    return apply("Gather", table, positions, shape=shape, axis=axis)


def size_of(x: Value, axis: Any) -> Value:
    """The size of x along `axis`, as an int64 value with the shape that `axis` has."""
    return take(apply("Shape", x, shape=(len(x.shape),), dtype=np.int64), integers(axis))
