"""Saved convolution and pooling. A file describes windows over all axes, the channels' among them."""

from collections.abc import Callable
from math import prod
from typing import Any

from netsharp.cntk import ops
from netsharp.cntk.mistakes import NO_SEQUENCES
from netsharp.cntk.model_files.shape_rules import fitted
from netsharp.cntk.model_files.steps import Fields, unsupported
from netsharp.cntk.variables import UNKNOWN_SHAPE, Variable
from netsharp.graph.node import require


def require_planar(attributes: Fields) -> None:
    if not attributes.one("is_planar", bool, default=True):
        unsupported('images with interleaved channels (imageLayout = "legacy")')


def _per_axis(attributes: Fields, key: str, rank: int, default: Any) -> list[Any]:
    """For the first `rank` axes of the file, in Python's order. A short list's last entry repeats."""
    given = attributes.per_axis(key, type(default), default=[default]) or [default]
    return (given + given[-1:] * rank)[:rank][::-1]


def _paddings(attributes: Fields, rank: int) -> list[Any]:
    lower, upper = (_per_axis(attributes, key, rank, 0) for key in ("lowerPad", "upperPad"))
    automatic = _per_axis(attributes, "autoPadding", rank, False)
    return [is_on or pads for is_on, pads in zip(automatic, zip(lower, upper, strict=True), strict=True)]


def _convolution(attributes: Fields, kernel: Variable, x: Variable) -> Variable:
    require_planar(attributes)
    if attributes.one("sequential", bool, default=False):
        unsupported("a convolution along a sequence", NO_SEQUENCES)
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
    kernel = fitted(kernel, [maps, *window])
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


RULES: dict[str, Callable[..., Variable]] = {
    "Convolution": _convolution,
    "Pooling": _pooling,
    "Unpooling": _unpooling,
    "ROIPooling": _region_pooling,
}
