"""Operations that reshape, select and rearrange a sample's values."""

import builtins
from collections.abc import Sequence
from math import prod
from typing import Any

from netsharp import graph as g
from netsharp.cntk.arguments import InferredDimension, as_integers, as_list
from netsharp.cntk.axis import Axis
from netsharp.cntk.core.functions import operation
from netsharp.cntk.core.rules import aligned, position, reshaped, swapped, with_sample_shape
from netsharp.cntk.exports import export_definitions
from netsharp.graph import BATCH, Node
from netsharp.graph.node import require

CONSTANT_PAD, REFLECT_PAD, SYMMETRIC_PAD = range(3)


def _boundary(axis: Any, default: int, rank: int) -> int:
    """The place between two axes at which a range of axes begins or ends."""
    (index,) = as_integers(default if axis is None else axis.key if isinstance(axis, Axis) else axis)
    require(-rank <= index <= rank, f"there is no axis {index}")
    return index + rank if index < 0 else index


@operation("Reshape")
def reshape(x: Node, shape: Any, begin_axis: Any = None, end_axis: Any = None) -> Node:
    """Replace the axes from `begin_axis` to before `end_axis` by `shape`, in which one size may be -1."""
    old, sizes = x.shape[1:], as_integers(shape)
    begin, end = _boundary(begin_axis, 0, len(old)), _boundary(end_axis, len(old), len(old))
    total, known = prod(old[begin:end]), prod(size for size in sizes if size != InferredDimension)
    valid = sizes.count(InferredDimension) <= 1 and all(
        size > 0 or size == InferredDimension for size in sizes
    )
    fits = valid and begin <= end and (total % known == 0 if InferredDimension in sizes else total == known)
    require(fits, f"{total} values do not fill the shape {sizes}")
    new = [total // known if size == InferredDimension else size for size in sizes]
    return with_sample_shape(x, [*old[:begin], *new, *old[end:]])


@operation("ReconcileDynamicAxis")
def reconcile_dynamic_axes(x: Node, dynamic_axes_as: Node) -> Node:
    """Repeat `x` for each sample of the other operand, or put a sequence of equal lengths on its axis."""
    return g.broadcast(x, (min(x.shape[0], dynamic_axes_as.shape[0]), *x.shape[1:]))


reconcile_dynamic_axes.axis = lambda x, like: like.sequence_axis or x.sequence_axis


@operation("Flatten")
def flatten(x: Node, axis: Any = None) -> Node:
    """Reshape to a matrix, whose rows are the axes before `axis`."""
    cut = 1 + _boundary(axis, 0, len(x.shape) - 1)
    return with_sample_shape(x, [prod(x.shape[1:cut]), prod(x.shape[cut:])])


@operation("Squeeze")
def squeeze(x: Node, axes: Any = None) -> Node:
    ones = {axis for axis in range(1, len(x.shape)) if x.shape[axis] == 1}
    gone = ones if axes is None else {position(axis, len(x.shape) - 1) for axis in as_list(axes)}
    require(gone <= ones, "only axes of size 1 can go")
    return g.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


@operation("ExpandDims")
def expand_dims(x: Node, axis: Any) -> Node:
    """Add an axis of size 1. As in CNTK, and unlike in NumPy, it goes after the axis named."""
    cut = 1 if axis == Axis.new_leading_axis() or len(x.shape) == 1 else position(axis, len(x.shape) - 1) + 1
    return g.reshape(x, [*x.shape[:cut], 1, *x.shape[cut:]])


@operation("TransposeAxes")
def transpose(x: Node, perm: Any) -> Node:
    order = [position(axis, len(x.shape) - 1) for axis in as_list(perm)]
    require(sorted(order) == list(range(1, len(x.shape))), f"{perm} must name each axis once")
    return g.transpose(x, [0, *order])


@operation("TransposeAxes")
def swapaxes(x: Node, axis1: Any = 0, axis2: Any = 1) -> Node:
    return swapped(x, *(position(axis, len(x.shape) - 1) for axis in (axis1, axis2)))


def _take(x: Node, axis: int, places: Sequence[int]) -> Node:
    """Select these places along an axis."""
    require(bool(places), "the result would be empty")
    if isinstance(places, range) and places.step > 1:  # windows of one cell
        last = len(x.shape) - 1
        slide = g.Slide(1, len(places), places.step, places.start)
        return swapped(g.sum_pool(swapped(x, axis, last), [slide]), axis, last)
    if isinstance(places, range) and places.step == 1:
        return g.slice_axis(x, axis, places.start, places.stop)
    return g.concat([g.slice_axis(x, axis, place, place + 1) for place in places], axis)


@operation("Slice")
def slice(x: Node, axis: Any, begin_index: Any, end_index: Any, strides: Any = None) -> Node:
    """Take a span of each axis. An end of 0 is the axis's end, and a negative stride reverses the span."""
    axes = as_list(axis)
    spans = [as_integers(value) for value in (begin_index, end_index, strides or [1] * len(axes))]
    require(all(len(values) == len(axes) for values in spans), "each axis needs a beginning and an end")
    for one, begin, end, stride in zip(axes, *spans, strict=True):
        at = position(one, len(x.shape) - 1)
        require(
            stride != 0 and max(abs(begin), abs(end)) <= x.shape[at], f"{begin}:{end} is outside the axis"
        )
        x = _take(x, at, range(x.shape[at])[begin : end or None][::stride])
    return x


@operation("Slice")
def subscript(x: Node, index: Any) -> Node:
    """This is `x[index]`. A number keeps its axis, with size 1."""
    rank, parts = len(x.shape) - 1, list(index) if isinstance(index, tuple) else [index]
    if ... in parts:
        at = parts.index(...)
        parts[at : at + 1] = [builtins.slice(None)] * (rank - len(parts) + 1)
    require(len(parts) <= rank, f"there are {len(parts)} indices: the batch axis takes none")
    for axis, part in enumerate(parts, 1):
        size = x.shape[axis]
        if isinstance(part, builtins.slice):
            x = _take(x, axis, range(size)[part])
        else:
            require(all(-size <= i < size for i in as_integers(part)), f"{part} is outside an axis of {size}")
            x = _take(x, axis, [i % size for i in as_integers(part)])
    return x


@operation("Splice")
def splice(*inputs: Node, axis: Any = -1) -> Node:
    """Concatenate along an axis, and broadcast the other axes. An axis before the first is a new one."""
    require(bool(inputs), "there is nothing to join")
    rank = max(len(x.shape) for x in inputs) - 1
    if axis == Axis.new_leading_axis():
        axis = -rank - 1
    rank = max(rank, -axis) if isinstance(axis, int) else rank
    _, *parts = aligned(g.reshape(g.constant(0), [1] * (rank + 1)), *inputs)
    at = position(axis, rank)
    others = [[size for i, size in enumerate(x.shape) if i != at] for x in parts]
    sizes = [set(along) - {1} for along in zip(*others, strict=True)]
    require(all(len(along) <= 1 for along in sizes), f"the sizes differ along more than axis {axis}")
    common = [min(along, default=1) for along in sizes]
    return g.concat([g.broadcast(x, [*common[:at], x.shape[at], *common[at:]]) for x in parts], at)


@operation("Pad")
def pad(x: Node, pattern: Any, mode: int = CONSTANT_PAD, constant_value: float = 0) -> Node:
    """Pad a sample. `pattern` has a pair for each axis: how many cells go before, and how many after."""
    require(len(pattern) == len(x.shape) - 1, "the pattern needs a pair for each axis")
    require(mode in (CONSTANT_PAD, REFLECT_PAD, SYMMETRIC_PAD), f"there is no mode {mode}")
    for axis, (before, after) in enumerate(map(as_integers, pattern), 1):
        size, skipped = x.shape[axis], int(mode == REFLECT_PAD)
        require(min(before, after) >= 0, "padding cannot be negative")
        if mode != CONSTANT_PAD:
            require(max(before, after) + skipped <= size, "the padding is wider than what it mirrors")
            ends = [
                range(skipped, skipped + before)[::-1],
                range(size - skipped - after, size - skipped)[::-1],
            ]
            x = g.concat([_take(x, axis, part) for part in (ends[0], range(size), ends[1]) if part], axis)
        elif constant_value:
            fills = ([*x.shape[:axis], width, *x.shape[axis + 1 :]] for width in (before, after))
            head, foot = ([g.broadcast(g.constant(constant_value), f)] if f[axis] else [] for f in fills)
            x = g.concat([*head, x, *foot], axis)
        else:
            x = g.pad(x, axis, before, after)
    return x


@operation("OneHotOp")
def one_hot(x: Node, num_classes: int, sparse_output: bool = False, axis: Any = -1) -> Node:
    rank = len(x.shape)
    at, hot = position(axis, rank), g.one_hot(g.cast(x, "int32"), *as_integers(num_classes))
    return hot if at == rank else g.transpose(hot, [*range(at), rank, *range(at, rank)])


@operation("Gather")
def gather(reference: Node, indices: Node) -> Node:
    """Look up rows of a parameter or a constant. An index past either end takes the row at that end."""
    require(reference.shape[0] != BATCH, "the rows must come from a parameter or a constant")
    return g.gather(reshaped(reference, reference.shape[1:]), g.cast(indices, "int32"))


export_definitions(__name__, "CONSTANT_PAD", "REFLECT_PAD", "SYMMETRIC_PAD")
