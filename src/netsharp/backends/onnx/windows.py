"""Convolution, pooling and other sliding windows as ONNX operators."""

from math import prod
from typing import Any

import numpy as np

from netsharp.backends.onnx.functions import elementwise
from netsharp.backends.onnx.layout import pad, reshape, slice_axis, take, transpose
from netsharp.backends.onnx.values import Sizes, Value, apply, constant, has_batch, integers
from netsharp.graph.windows import Slides, counts, kernels

_MOST_POOLED_AXES = 3


def convolve(images: Value, filters: Value, slides: Slides) -> Value:
    (rows, groups, channels, *sizes), maps = images.shape, filters.shape[1]
    x = _cropped(reshape(images, (rows, groups * channels, *sizes)), slides)
    shape = rows, groups * maps, *counts(slides)
    attributes = _convolution_attributes(slides, tuple(sizes), groups)
    result = apply("Conv", x, _ungrouped(filters), shape=shape, **attributes)
    return reshape(result, (rows, groups, maps, *counts(slides)))


def convolve_transposed(maps: Value, filters: Value, slides: Slides, sizes: Sizes) -> Value:
    (rows, groups, count, *windows), channels = maps.shape, filters.shape[2]
    spans = [(max(s.first, 0), min(s.stop, size)) for s, size in zip(slides, sizes, strict=True)]
    shape = (rows, groups * channels, *(stop - start for start, stop in spans))
    x = reshape(maps, (rows, groups * count, *windows))
    x = apply(
        "ConvTranspose", x, _ungrouped(filters), shape=shape, **_convolution_attributes(slides, sizes, groups)
    )
    for axis, ((start, stop), size) in enumerate(zip(spans, sizes, strict=True), 2):
        x = pad(x, axis, start, size - stop)
    return reshape(x, (rows, groups, channels, *sizes))


def can_pool(x: Value, slides: Slides) -> bool:
    """Whether ONNX's pooling operators take these windows."""
    is_plain = len(slides) <= _MOST_POOLED_AXES and all(slide.dilation == 1 for slide in slides)
    return is_plain and len(x.shape) > len(slides) and not has_batch(x.shape[1:])


def max_pool(x: Value, slides: Slides) -> Value:
    return _pool("MaxPool", x, slides)


def sum_pool(x: Value, slides: Slides) -> Value:
    return elementwise("Mul", _pool("AveragePool", x, slides, count_include_pad=1), prod(kernels(slides)))


def unfold(x: Value, slides: Slides, padding: float) -> Value:
    leading = len(x.shape) - len(slides)
    for number, slide in enumerate(slides):
        axis, before = leading + 2 * number, max(-slide.first, 0)
        x = pad(x, axis, before, max(slide.stop - x.shape[axis], 0), padding)
        places = np.add.outer(np.arange(slide.count) * slide.stride, np.arange(slide.kernel) * slide.dilation)
        x = take(x, integers(places + slide.first + before), axis)
    axes = range(len(x.shape))
    return transpose(x, [*axes[:leading], *axes[leading::2], *axes[leading + 1 :: 2]])


def fold(cells: Value, slides: Slides, sizes: Sizes) -> Value:
    """Lowers `Fold` as a transposed convolution, with a map for each cell and kernels of a single 1."""
    leading, count = cells.shape[: -2 * len(slides)], prod(kernels(slides))
    rows, planes = (leading or (1,))[0], prod(leading[1:])
    listed = transpose(reshape(cells, (rows, planes, prod(counts(slides)), count)), (0, 1, 3, 2))
    ones = np.tile(np.eye(count), (planes, 1)).reshape(planes, count, 1, *kernels(slides))
    maps = reshape(listed, (rows, planes, count, *counts(slides)))
    return reshape(convolve_transposed(maps, constant(ones, np.float32), slides, sizes), (*leading, *sizes))


def _pool(operator: str, x: Value, slides: Slides, **attributes: Any) -> Value:
    leading, sizes = x.shape[: -len(slides)], x.shape[-len(slides) :]
    planes = (leading[0], prod(leading[1:]))
    images, shape = _cropped(reshape(x, (*planes, *sizes)), slides), (*planes, *counts(slides))
    pooled = apply(operator, images, shape=shape, **_window_attributes(slides, sizes), **attributes)
    return reshape(pooled, (*leading, *counts(slides)))


def _ungrouped(filters: Value) -> Value:
    groups, maps, *kernel = filters.shape
    return reshape(filters, (groups * maps, *kernel))


def _cropped(x: Value, slides: Slides) -> Value:
    """Crops to what the windows cover, since ONNX starts at the first cell and makes as many as fit."""
    for axis, slide in enumerate(slides, 2):
        size = x.shape[axis]
        x = slice_axis(
            x, axis, max(slide.first, 0), slide.stop if slide.stop + slide.stride <= size else size
        )
    return x


def _window_attributes(slides: Slides, sizes: Sizes) -> dict[str, Any]:
    before = [max(-slide.first, 0) for slide in slides]
    after = [max(slide.stop - size, 0) for slide, size in zip(slides, sizes, strict=True)]
    return {"kernel_shape": kernels(slides), "strides": [s.stride for s in slides], "pads": before + after}


def _convolution_attributes(slides: Slides, sizes: Sizes, groups: int) -> dict[str, Any]:
    return {
        **_window_attributes(slides, sizes),
        "dilations": [slide.dilation for slide in slides],
        "group": groups,
    }
