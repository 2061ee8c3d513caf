"""Convolution and pooling, with CNTK's placing of windows."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.cntk.arguments import as_integers, per_axis
from netsharp.cntk.core.functions import operation
from netsharp.cntk.core.rules import reshaped, with_sample_shape
from netsharp.cntk.errors import refuse
from netsharp.cntk.exports import export_definitions
from netsharp.cntk.variables import Stored, Variable
from netsharp.graph import BATCH, Node, Shape, Slide
from netsharp.graph.convolution import ImageGradient
from netsharp.graph.node import require
from netsharp.graph.windows import counts

MAX_POOLING, AVG_POOLING = range(2)
MAX_UNPOOLING = MAX_POOLING

Padding = bool | tuple[int, ...]
"""The padding of one axis: whether it is automatic, or else the cells that go before and after."""


def _slide(
    size: int, kernel: int, stride: int, padding: Padding, dilation: int = 1, round_up: bool = False
) -> Slide:
    """Place a window along an axis.

    With automatic padding, the windows are centred on the axis as a group. That can differ by a cell from the
    SAME rule of TensorFlow and ONNX.
    """
    require(min(kernel, stride, dilation) > 0, "windows, strides and dilations must be at least 1")
    span = (kernel - 1) * dilation + 1
    if padding is True:
        count = (size - 1 + (stride - 1) * round_up) // stride + 1
        centre = int((size - 1 - (count - 1) * stride) / 2)  # towards 0, where rounding up made it negative
        return Slide(kernel, count, stride, centre - (span - 1) // 2, dilation)
    before, after = padding or (0, 0)
    spare = before + size + after - span
    require(spare >= 0, f"a window of {span} does not fit an axis of {size} without padding")
    return Slide(kernel, (spare + (stride - 1) * round_up) // stride + 1, stride, -before, dilation)


def _integers(values: Any, rank: int) -> tuple[int, ...]:
    return per_axis(as_integers(values), rank)


def _paddings(values: Any, rank: int) -> tuple[Padding, ...]:
    given = values if np.iterable(values) else [values]
    return per_axis(tuple(as_integers(x) if np.iterable(x) else bool(x) for x in given), rank)


def _slides(
    sizes: Shape, kernel: Shape, strides: Any, padding: Any, dilation: Any = 1, round_up: bool = False
) -> list[Slide]:
    along = _settings(len(kernel), strides, padding, dilation)
    return [
        _slide(size, cells, *own, round_up) for size, cells, own in zip(sizes, kernel, along, strict=True)
    ]


def _settings(rank: int, strides: Any, padding: Any, dilation: Any) -> list[tuple[int, Padding, int]]:
    """The stride, the padding and the dilation along each axis."""
    return list(
        zip(_integers(strides, rank), _paddings(padding, rank), _integers(dilation, rank), strict=True)
    )


def _images(weights: Node, x: Node, reduction_rank: int, sharing: Any) -> Node:
    """Check what both kinds of convolution need, and give the input with a channel axis."""
    if not all(as_integers(sharing)):
        refuse("sharing=False", "Net# scripts can have kernels that are not shared")
    require(weights.shape[0] != BATCH, "the kernel cannot depend on an input")
    return x if reduction_rank else with_sample_shape(x, (1, *x.shape[1:]))


@operation("Convolution")
def convolution(
    convolution_map: Node,
    operand: Node,
    strides: Any = (1,),
    sharing: Any = (True,),
    auto_padding: Any = (True,),
    sequential: bool = False,
    dilation: Any = (1,),
    reduction_rank: int = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
) -> Node:
    """Convolve with a kernel of shape (filters, channels / groups, *window).

    A kernel with no more axes than the operand is one filter, which slides along the channels too.
    """
    if sequential:
        refuse("sequential=True", "splice each step with its past_value and future_value instead")
    if _lacks_axes(convolution_map.shape[1:], operand.shape[1:], reduction_rank):
        window = convolution_map.shape[1 - len(operand.shape) :]
        filters = prod(convolution_map.shape[1:]) // prod(window)
        whole = with_sample_shape(convolution_map, (filters, 1, *window))
        y = convolution.rule(whole, operand, strides, sharing, auto_padding, False, dilation, 0, groups)
        return with_sample_shape(y, y.shape[2:]) if reduction_rank else y
    images = _images(convolution_map, operand, reduction_rank, sharing)
    (rows, channels, *sizes), (_, filters, depth, *kernel) = images.shape, convolution_map.shape
    require(depth * groups == channels, f"the kernel is for {depth * groups} channels, not {channels}")
    require(filters % groups == 0, f"{filters} filters do not make {groups} equal groups")
    if channels > 1 and _paddings(auto_padding, len(sizes) + 1)[0]:
        slides_along = _integers(strides, len(sizes) + 1)[0] < channels
        require(not slides_along, "this would pad the channel axis; start auto_padding with False")
    slides = _slides(tuple(sizes), tuple(kernel), strides, auto_padding, dilation)
    weights = reshaped(convolution_map, (groups, filters // groups, depth, *kernel))
    maps = g.convolve_groups(g.reshape(images, (rows, groups, depth, *sizes)), weights, slides)
    return g.reshape(maps, (rows, filters, *counts(slides)))


def _lacks_axes(kernel: Shape, x: Shape, reduction_rank: int) -> bool:
    """Whether the kernel has no axis for filters, or with `reduction_rank=0` none for channels."""
    return 0 < len(x) <= len(kernel) <= len(x) + 1 - reduction_rank and min(kernel) > 0


@convolution.inferring
def _infer_depth(kernel: Variable, x: Variable, reduction_rank: int, groups: int, **others: Any) -> None:
    if _lacks_axes(kernel.shape, x.shape, reduction_rank):
        return
    channels = _channels(kernel, x, reduction_rank)
    if isinstance(kernel, Stored) and channels:
        kernel.infer_shape((kernel.shape[0], max(1, channels // groups), *kernel.shape[2:]))


def _channels(kernel: Variable, x: Variable, reduction_rank: int) -> int | None:
    rank = len(kernel.shape) - 2
    require(reduction_rank in (0, 1), "reduction_rank must be 0 or 1")
    require(rank > 0, "the kernel needs an axis for filters, one for channels, and the window's")
    hint = ", channels first; without channels, pass reduction_rank=0" if reduction_rank else ""
    needed = rank + reduction_rank
    require(len(x.shape) == needed, f"a window of {rank} axes needs an input of {needed}{hint}")
    return (x.shape[0] if reduction_rank else 1) if x.has_shape else None


@operation("ConvolutionTranspose")
def convolution_transpose(
    convolution_map: Node,
    operand: Node,
    strides: Any = (1,),
    sharing: Any = (True,),
    auto_padding: Any = (True,),
    output_shape: Any = None,
    dilation: Any = (1,),
    reduction_rank: int = 1,
    max_temp_mem_size_in_samples: int = 0,
) -> Node:
    """The transpose of a convolution, with a kernel of shape (channels, filters, *window)."""
    maps = _images(convolution_map, operand, reduction_rank, sharing)
    (rows, channels, *places), (_, depth, filters, *kernel) = maps.shape, convolution_map.shape
    require(depth == channels, f"the kernel is for {depth} channels, not {channels}")
    settings = zip(places, kernel, _settings(len(kernel), strides, auto_padding, dilation), strict=True)
    sizes = tuple(
        (n - 1) * stride + 1 + (0 if padding is True else (k - 1) * d - sum(padding or ()))
        for n, k, (stride, padding, d) in settings
    )
    sizes = sizes if output_shape is None else _integers(output_shape, len(kernel))
    slides = _slides(sizes, tuple(kernel), strides, auto_padding, dilation)
    require(
        counts(slides) == tuple(places), f"convolving an output of {sizes} would not give {tuple(places)}"
    )
    grouped = g.reshape(maps, (rows, 1, channels, *places))
    images = ImageGradient(tuple(slides), sizes)(grouped, convolution_map)
    return g.reshape(images, (rows, filters, *sizes))


@convolution_transpose.inferring
def _infer_channels(kernel: Variable, x: Variable, reduction_rank: int, **others: Any) -> None:
    channels = _channels(kernel, x, reduction_rank)
    if isinstance(kernel, Stored) and channels:
        kernel.infer_shape((channels, *kernel.shape[1:]))


@operation("Pooling")
def pooling(
    operand: Node,
    pooling_type: int,
    pooling_window_shape: Sequence[int] | None,
    strides: Any = (1,),
    auto_padding: Any = (False,),
    ceil_out_dim: bool = False,
    include_pad: bool = False,
) -> Node:
    """Pool over the last axes. A window of None covers all axes but the first."""
    require(pooling_type in (MAX_POOLING, AVG_POOLING), f"there is no pooling type {pooling_type}")
    kernel = operand.shape[2:] if pooling_window_shape is None else as_integers(pooling_window_shape)
    require(0 < len(kernel) < len(operand.shape), f"the input has too few axes for a window of {kernel}")
    slides = _slides(operand.shape[-len(kernel) :], kernel, strides, auto_padding, round_up=ceil_out_dim)
    if pooling_type == MAX_POOLING:
        return g.max_pool(operand, slides)
    return g.sum_pool(operand, slides) * (1 / prod(kernel)) if include_pad else g.mean_pool(operand, slides)


@operation("Unpooling")
def unpooling(
    operand: Node,
    pooling_input: Node,
    unpooling_type: int,
    unpooling_window_shape: Sequence[int],
    strides: Any = (1,),
    auto_padding: Any = (False,),
) -> Node:
    """Put each value where its window of `pooling_input` is largest, and 0 everywhere else."""
    require(unpooling_type == MAX_UNPOOLING, f"there is no unpooling type {unpooling_type}")
    source = g.stop_gradient(pooling_input)
    pooled = pooling.rule(source, MAX_POOLING, unpooling_window_shape, strides, auto_padding)
    require(
        operand.shape == pooled.shape, f"pooling the second gives {pooled.shape[1:]}, not the first's shape"
    )
    ones = g.broadcast(g.constant(1), pooled.shape)
    (sums,), (winners,) = (pooled.op.gradient(pooled, values) for values in (operand, ones))
    assert sums is not None and winners is not None
    return sums / g.maximum(winners, 1)  # a place may win several windows that overlap


@operation("LocalResponseNormalization")
def local_response_normalization(
    operand: Node, depth_radius: int, bias: float, alpha: float, beta: float
) -> Node:
    """Scale each value down by the squares of its neighbouring channels."""
    require(len(operand.shape) > 1, "the input needs a channel axis")
    slides = [
        _slide(operand.shape[1], 2 * depth_radius + 1, 1, True),
        *(Slide(1, n) for n in operand.shape[2:]),
    ]
    return g.response_norm(operand, slides, alpha, beta, bias)


@operation("ROIPooling")
def roipooling(
    operand: Node, rois: Node, pooling_type: int, roi_output_shape: Any, spatial_scale: float
) -> Node:
    """Pool over regions that come with the data, as object detectors do.

    A region is its first and last cell: x1, y1, x2, y2. The result is (regions, channels, *roi_output_shape).
    """
    shape = as_integers(roi_output_shape)
    require(pooling_type == MAX_POOLING, "regions have only max pooling")
    require(len(operand.shape) == 4 and len(shape) == 2 and min(shape) > 0, "it pools images into images")
    require(len(rois.shape) == 3 and rois.shape[2] == 4, "the regions must have the shape (regions, 4)")
    rows, channels, height, width = operand.shape
    corners = g.floor(rois * spatial_scale + 0.5)
    left, top, right, bottom = (g.slice_axis(corners, 2, n, n + 1) for n in range(4))
    down, across = _bins(top, bottom, shape[0], height), _bins(left, right, shape[1], width)
    images = g.reshape(operand, (rows, 1, channels, 1, height, width))
    bands = g.reduce_max(
        g.select(g.reshape(down, (*down.shape[:2], 1, shape[0], height, 1)), images, -inf), 4, True
    )
    largest = g.reduce_max(
        g.select(g.reshape(across, (*down.shape[:2], 1, 1, shape[1], width)), bands, -inf), 5
    )
    return g.select(largest > -inf, largest, 0)


def _bins(first: Node, last: Node, count: int, size: int) -> Node:
    """Whether each cell of an axis is in each bin of each region, as [rows, regions, count, size]."""
    first, last = (g.reshape(x, (*x.shape, 1)) for x in (first, last))
    numbers, cells = g.reshape(g.cast(g.iota(count), "float32"), (count, 1)), g.cast(g.iota(size), "float32")
    length, places = g.maximum(last - first + 1, 1), cells - first
    # Whole numbers throughout, so that no rounding of length / count moves an edge.
    return ((places + 1) * count > numbers * length) & (places * count < (numbers + 1) * length)


export_definitions(__name__, "AVG_POOLING", "MAX_POOLING", "MAX_UNPOOLING")
