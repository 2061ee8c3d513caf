"""Constants, shapes, and operators that rearrange a value."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from math import ceil, prod
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp import nn
from netsharp.frontends.onnx.files import MOST_VALUES, check_size
from netsharp.frontends.onnx.rules import MOST_FOLDED, Ints, Labels, Site, Value, rule
from netsharp.graph import Array, Node
from netsharp.graph.node import require
from netsharp.nn import Tensor
from netsharp.nn import functional as F
from netsharp.nn.shapes import index, take

_PADDING_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def axis_among(rank: int, axis: int) -> int:
    require(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
    return axis % rank


def reshaped(x: Value, shape: Ints) -> Value:
    check_size(shape)
    require(prod(shape) == prod(x.shape), f"cannot reshape {list(x.shape)} to {shape}")
    if isinstance(x, Labels):
        return replace(x, positions=g.reshape(x.positions, shape))
    return g.reshape(x, shape) if isinstance(x, Node) else x.reshape(shape)


def for_one_row(site: Site, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """Where one row meets a constant that has the file's number of rows, takes the first of those."""
    rows, rank = site.lowerer.file_rows, max(x.ndim for x in operands)
    widest = [x for x in operands if x.ndim == rank > 0 and not x.is_stored]
    if rows > 1 and any(x.shape[0] == 1 and site.lowerer.varies(x.node) for x in widest):
        return [x[:1] if (x.ndim, *x.shape[:1]) == (rank, rows) else x for x in operands]
    return operands


@rule("Identity", "ai.onnx.ml.ZipMap")
def identity(x: Value, *, classlabels_int64s: Any = (), classlabels_strings: Any = ()) -> Value:
    """ZipMap would make a dict of each row's probabilities. Here they stay a row, in the classes' order."""
    return x


@rule("Dropout", limit="in prediction")
def dropout(x: Tensor, ratio: float = 0.5, training_mode: int = 0, *, seed: int = 0, is_test: int = 1) -> Any:
    require(not (training_mode and ratio), "it draws random numbers; export the network in prediction mode")
    return x, np.broadcast_to(True, x.shape)


@rule("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Array | None = None,
    value_int: Array | None = None,
    value_ints: Array | None = None,
) -> Array:
    for reals in (value_float, value_floats):
        value = value if reals is None else np.array(reals, np.float32)
    for integers in (value_int, value_ints):
        value = value if integers is None else integers.astype(np.int64)
    assert value is not None, "it has no value"
    return value


@rule("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Array | None = None) -> Array:
    check_size(shape)
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


@rule("Range")
def numbers(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    count = max(0, ceil((limit.item() - start.item()) / delta.item()))
    require(count <= 1 << 20, f"{count:,} numbers are too many")
    return np.asarray(start.item() + np.arange(count) * delta.item(), start.dtype)


@rule("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@rule("Size")
def size_of(x: Value) -> Array:
    return np.array(prod(x.shape), np.int64)


@rule("Reshape")
def reshape(x: Value, shape: Ints, *, site: Site, allowzero: int = 0) -> Value:
    shape = [size if size or allowzero else x.shape[at] for at, size in enumerate(shape)]
    rows, is_open = site.lowerer.file_rows, -1 in shape
    has_rows = prod(shape) == rows * prod(x.shape) or (is_open and (shape[0], *x.shape[:1]) == (rows, 1))
    if rows > 1 and has_rows:  # their number is written into the shape, perhaps as a factor
        shape[shape.index(rows) if rows in shape else [size % rows for size in shape].index(0)] //= rows
    if is_open:
        shape[shape.index(-1)] = prod(x.shape) // -prod(shape)
    return reshaped(x, shape)


@rule("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return reshaped(x, [prod(x.shape[:axis]), prod(x.shape[axis:])])


@rule("Squeeze")
def squeeze(x: Value, axes: Ints | None = None) -> Value:
    units = [at for at, size in enumerate(x.shape) if size == 1]
    chosen = {axis_among(len(x.shape), axis) for axis in axes or units}
    return reshaped(x, [size for at, size in enumerate(x.shape) if at not in chosen])


@rule("Unsqueeze")
def unsqueeze(x: Value, axes: Ints) -> Value:
    rank, sizes = len(x.shape) + len(axes), iter(x.shape)
    chosen = {axis_among(rank, axis) for axis in axes}
    return reshaped(x, [1 if at in chosen else next(sizes) for at in range(rank)])


@rule("Transpose")
def transpose(x: Tensor, *, perm: Ints | None = None) -> Any:
    return x.numpy().transpose(perm) if x.is_stored else x.permute(perm or range(x.ndim)[::-1])


@rule("Expand")
def expand(x: Value, shape: Ints, *, site: Site) -> Value:
    check_size(shape)
    is_row = isinstance(x, Node) and len(x.shape) == len(shape) and site.lowerer.varies(x)
    if is_row and (*x.shape[:1], *shape[:1]) == (1, site.lowerer.file_rows):
        shape[0] = 1
    check_size(whole := np.broadcast_shapes(x.shape, tuple(shape)))
    if isinstance(x, np.ndarray):
        return np.broadcast_to(x, whole)
    return g.broadcast(site.lowerer.tensor(x).node, whole)


@rule("Tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    return x.repeat(repeats)


@rule("Concat")
def concat(*parts: Value, site: Site, axis: int) -> Any:
    if all(isinstance(x, np.ndarray) for x in parts) and sum(prod(x.shape) for x in parts) <= MOST_FOLDED:
        return np.concatenate(parts, axis)  # type: ignore[arg-type]
    tensors = [site.lowerer.tensor(x) for x in parts if 0 not in x.shape]
    return nn.cat(for_one_row(site, tensors) if axis % tensors[0].ndim else tensors, axis)


def sliced(site: Site, x: Value, axis: int, places: range) -> Value:
    """The part of x at these places along an axis."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if isinstance(x, np.ndarray):
        stop = places.stop if places.stop >= 0 else None
        key = slice(places.start, stop, places.step) if places else slice(0)
        return x[(*[slice(None)] * axis, key)]
    node = site.lowerer.tensor(x).node
    if not places:
        return np.broadcast_to(np.zeros((), node.dtype), (*before, 0, *after))
    if places.step < 0 and len(places) > 1:
        return take(node, axis, places.start + places.step * g.iota(len(places)))
    key = slice(places[0], places[-1] + 1, places.step if len(places) > 1 else 1)
    return index(node, [*[slice(None)] * axis, key], lambda *_: None)


@rule("Slice")
def slice_(
    x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None, *, site: Site
) -> Value:
    each = axes or range(len(starts)), starts, ends, steps or [1] * len(starts)
    for axis, start, end, step in zip(*each, strict=True):
        size = x.shape[axis := axis_among(len(x.shape), axis)]
        if isinstance(x, Node) and any(size < bound < MOST_VALUES for bound in (abs(start), abs(end))):
            site.lowerer.short_axes.append(size)
        x = sliced(site, x, axis, range(size)[max(start, -size) : end : step])
    return x


@rule("Split")
def split(x: Value, split: Ints | None = None, *, site: Site, axis: int = 0, num_outputs: int = 0) -> Any:
    size = x.shape[axis := axis_among(len(x.shape), axis)]
    stops = list(accumulate(split or [ceil(size / site.outputs)] * site.outputs))
    require(
        len(stops) == site.outputs and (not split or stops[-1] == size), f"cannot split {size} into {split}"
    )
    return [sliced(site, x, axis, range(size)[a:b]) for a, b in zip([0, *stops], stops, strict=False)]


@rule("Pad")
def pad(
    x: Tensor, pads: Ints, value: Tensor | None = None, axes: Ints | None = None, *, mode: str = "constant"
) -> Any:
    chosen = [axis_among(x.ndim, axis) for axis in axes or range(x.ndim)]
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[chosen] = np.reshape(pads, (2, len(chosen))).T
    check_size([size + sum(sides) for size, sides in zip(x.shape, widths.clip(0).tolist(), strict=True)])
    if 0 in (shape := widths.sum(1) + x.shape):
        return np.zeros(shape, x.dtype)
    require(mode in _PADDING_MODES, f"the mode must be one of {', '.join(_PADDING_MODES)}")
    is_zero = value is None or value.is_stored or value.node.op == g.constant(0, value.dtype).op
    if mode == "constant":
        return F.pad(x, widths[::-1].ravel().tolist(), value=None if is_zero else value)
    cropped = F.pad(x, widths[::-1].clip(max=0).ravel().tolist())
    return F.pad(cropped, widths[::-1].clip(0).ravel().tolist(), _PADDING_MODES[mode])


@rule("Trilu")
def triangle(x: Tensor, k: int = 0, *, upper: int = 1) -> Tensor:
    return x if x.is_stored else (x.triu if upper else x.tril)(min(max(k, -x.shape[-2]), x.shape[-1]))


def _regrouped(x: Tensor, outer: int) -> Tensor:
    """Swaps the two factors of the channels, of which the first has the size `outer`."""
    return x.unflatten(1, (outer, -1)).transpose(1, 2).flatten(1, 2)


@rule("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return F.pixel_shuffle(_regrouped(x, blocksize**2) if mode == "DCR" else x, blocksize)


@rule("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    y = F.pixel_unshuffle(x, blocksize)
    return _regrouped(y, x.shape[1]) if mode == "DCR" else y
