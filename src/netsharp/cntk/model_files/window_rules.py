"""The rules for convolution, pooling and cropping. A file describes a window over the channels too."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.cntk import ops
from netsharp.cntk.arguments import per_axis
from netsharp.cntk.core.functions import Function
from netsharp.cntk.model_files.saved_graph import Fields, block_output, unsupported
from netsharp.cntk.ops.legacy import fitted
from netsharp.cntk.variables import UNKNOWN_SHAPE, Variable, walk
from netsharp.graph import Array
from netsharp.graph.node import require


def require_planar(attributes: Fields) -> None:
    if not attributes.one("is_planar", bool, default=True):
        unsupported('images with interleaved channels (imageLayout = "legacy")')


def _per_axis(attributes: Fields, key: str, rank: int, default: Any) -> list[Any]:
    """An attribute for the file's first `rank` axes, in Python's order. A short list's last entry repeats."""
    given = attributes.per_axis(key, type(default), default=[default]) or [default]
    return list(per_axis(tuple(given[::-1]), rank))


def _paddings(attributes: Fields, rank: int) -> list[Any]:
    lower, upper = (_per_axis(attributes, key, rank, 0) for key in ("lowerPad", "upperPad"))
    automatic = _per_axis(attributes, "autoPadding", rank, False)
    return [is_on or pads for is_on, pads in zip(automatic, zip(lower, upper, strict=True), strict=True)]


def _convolution(attributes: Fields, kernel: Variable, x: Variable) -> Variable:
    require_planar(attributes)
    if attributes.one("sequential", bool, default=False):
        unsupported("a convolution along a sequence")
    rank = len(x.shape)
    require(rank > 0, "its input has no axes")
    if not all(_per_axis(attributes, "sharing", rank, True)):
        unsupported("a convolution whose kernels are not shared")
    if "mapCount" in attributes:  # v1 keeps the kernel as a matrix
        maps, window = attributes.one("mapCount", int), attributes.per_axis("kernelShape", int)[::-1]
    else:
        maps, window = prod(kernel.shape[:-rank]), list(kernel.shape[-rank:])
    states_depth = len(window) == rank  # an axis that the window leaves out is summed over, whole
    window = [*x.shape[: max(0, rank - len(window))], *window]
    require(len(window) == rank and maps * prod(window) == prod(kernel.shape), "its kernel has another shape")
    kernel = fitted(kernel, (maps, *window))
    if rank == 1:
        unsupported("a convolution of a vector without a channel axis")

    settings: dict[str, Any] = {
        "strides": _per_axis(attributes, "strides", rank - 1, 1),
        "auto_padding": [False, *_paddings(attributes, rank - 1)],
        "dilation": _per_axis(attributes, "dilation", rank - 1, 1),
    }
    if attributes.one("transpose", bool, default=False):
        sizes = attributes.per_axis("outputShape", int, default=[0])[: rank - 1][::-1]
        return ops.convolution_transpose(kernel, x, output_shape=sizes if any(sizes) else None, **settings)
    groups = attributes.one("groups", int, default=1)
    require(groups > 0, f"it has {groups} groups")
    if states_depth and _slides_over_channels(attributes, x, window[0] * groups):
        unsupported("a convolution that slides along the channel axis")
    return ops.convolution(kernel, x, groups=groups, **settings)


def _slides_over_channels(attributes: Fields, x: Variable, depth: int) -> bool:
    rank, channels = len(x.shape), x.shape[0]
    is_padded = _paddings(attributes, rank)[0] != (0, 0)
    return depth < channels or (is_padded and _per_axis(attributes, "strides", rank, 1)[0] < channels)


def _pooling_window(attributes: Fields, key: str, x: Variable) -> tuple[Any, ...]:
    """The window, the strides and the padding, without the axes that v1 lists only to leave them alone."""
    require_planar(attributes)
    window = attributes.per_axis(key, int)[::-1]
    window = list(x.shape[1:]) if tuple(window) == UNKNOWN_SHAPE else window
    strides, paddings = _per_axis(attributes, "strides", len(window), 1), _paddings(attributes, len(window))
    while len(window) > 1 and window[0] == strides[0] == 1:
        window, strides, paddings = window[1:], strides[1:], paddings[1:]
    return window, strides, paddings


def _pooling(attributes: Fields, x: Variable) -> Variable:
    flags = (attributes.one(key, bool, default=False) for key in ("ceilOutDim", "includePad"))
    window = _pooling_window(attributes, "poolingWindowShape", x)
    return ops.pooling(x, attributes.one("poolingType", int), *window, *flags)


def _unpooling(attributes: Fields, pooled: Variable, x: Variable) -> Variable:
    return ops.unpooling(
        pooled, x, ops.MAX_UNPOOLING, *_pooling_window(attributes, "unpoolingWindowShape", x)
    )


def _region_pooling(attributes: Fields, x: Variable, regions: Variable) -> Variable:
    if "spatialScale" not in attributes:
        unsupported("the ROIPooling of CNTK 2.0, whose regions are shares of the image")
    shape, scale = attributes.per_axis("roiOutputShape", int)[::-1], attributes.one("spatialScale", float)
    return ops.roipooling(x, regions, attributes.one("poolingType", int), shape, scale)


Alignment = tuple[Array, Array]
"""A scale and an offset for x and y: cell n of a value lies over cell `scale * n + offset` of another."""

MOST_CROPS = 32
"""The most crops without offsets, since each searches all that comes before it."""
_MOST_ANCESTORS = 3000
_ALIGNED = np.ones(2), np.zeros(2)
_AXES = [-1, -2]


def _crop(attributes: Fields, x: Variable, like: Variable, *equals: Variable) -> Variable:
    """Crop x to the size of `like`. Without offsets, keep the part that lies over `like`.

    `equals` may be an ancestor of each, and those two then count as lying over each other.
    """
    require(min(len(x.shape), len(like.shape)) >= 2 and len(equals) in (0, 2), "it needs two images")
    with np.errstate(all="ignore"):
        offsets = given_offsets(attributes) or _offsets(x, like, equals)
    require(len(offsets) == 2 and min(offsets) >= 0, f"it cannot start at {offsets}")
    ends = [offset + like.shape[axis] for offset, axis in zip(offsets, _AXES, strict=True)]
    return ops.slice(x, _AXES, offsets, ends)


def given_offsets(attributes: Fields) -> list[int]:
    return attributes.per_axis("offset", int, default=[])


def _offsets(x: Variable, like: Variable, equals: tuple[Variable, ...]) -> list[int]:
    own, other = _alignments(x), _alignments(like)
    pairs = [*((y, y) for y in other), *([equals] if equals else [])]
    shared = [(own[a], other[b]) for a, b in pairs if a in own and b in other]
    require(bool(shared), "its operands don't come from one image")
    (scale, offset), (other_scale, other_offset) = shared[0]
    cells = (other_offset - offset) / scale
    require(np.allclose(scale / other_scale, 1) and np.isfinite(cells).all(), "its operands differ in scale")
    return [int(round(count, 6)) for count in cells.tolist()]


def _alignments(x: Variable) -> dict[Variable, Alignment]:
    """How x lies over each image that it was computed from, nearest first."""
    alignments, ancestors = {x: _ALIGNED}, walk([x])
    require(len(ancestors) <= _MOST_ANCESTORS, f"more than {_MOST_ANCESTORS:,} nodes come before it")
    for y in reversed(ancestors):
        if isinstance(y, Function) and y in alignments:
            (scale, offset), (step, shift) = alignments[y], _operand_alignment(y)
            followed = {ops.unpooling: y.inputs[:1], block_output: y.inputs[-1:]}
            for image in followed.get(y.operation, y.inputs):
                if image.has_batch_axis:
                    alignments.setdefault(image, (step * scale, step * offset + shift))
    return alignments


def _operand_alignment(y: Function) -> Alignment:
    if y.operation is ops.slice:
        starts = dict(zip(y.attributes["axis"], y.attributes["begin_index"], strict=True))
        return np.ones(2), np.array([starts.get(axis, 0) for axis in _AXES])
    is_inverse = y.operation in (ops.convolution_transpose, ops.unpooling)
    if not (is_inverse or y.operation in (ops.convolution, ops.pooling)):
        return _ALIGNED
    windows = max((getattr(node.op, "slides", ()) for node in g.walk([y.subgraph()])), key=len)
    slides = [g.Slide(1, 1), *windows][:-3:-1]
    strides = np.array([slide.stride for slide in slides], float)
    centres = np.array([slide.first + (slide.kernel - 1) // 2 for slide in slides])
    return (1 / strides, -centres / strides) if is_inverse else (strides, centres)


RULES: dict[str, Callable[..., Variable]] = {
    "Convolution": _convolution,
    "Pooling": _pooling,
    "Unpooling": _unpooling,
    "ROIPooling": _region_pooling,
    "Crop": _crop,
}
