"""Convolution and pooling, with weights and windows given. The layers are made of these."""

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import netsharp.cntk as C
from netsharp.brainscript.language.values import show_shape
from netsharp.brainscript.library.registry import (
    BUILTINS,
    Flags,
    OpenSizes,
    Sizes,
    builtin,
    check_size,
    one_of,
    with_options_of,
)
from netsharp.brainscript.library.variables import check_layout
from netsharp.brainscript.limits import MAX_NODE_VALUES
from netsharp.cntk import Variable
from netsharp.cntk.arguments import per_axis
from netsharp.cntk.ops.legacy import fitted
from netsharp.cntk.ops.windows import Padding
from netsharp.cntk.variables import Stored
from netsharp.frontends.diagnostics import Code, Mistake
from netsharp.graph import Shape

_LARGEST_BOX = 1_000


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """How a window moves over an image. These are optional arguments of every function in this module."""

    stride: Sizes = (1,)
    auto_padding: Flags = (True,)
    lower_pad: OpenSizes = (0,)
    upper_pad: OpenSizes = (0,)
    image_layout: str = "CHW"

    def __post_init__(self) -> None:
        check_layout(self.image_layout)


def image(x: Variable, window: Shape) -> Variable:
    """Reshape x to have exactly one axis of channels before the axes of the window."""
    extra = len(x.shape) - len(window) - 1
    if extra < -1 or prod(x.shape[: max(0, extra)]) != 1:
        raise _cannot_slide(x, window)
    return fitted(x, (1, *x.shape)[extra + 1 :])


def _cannot_slide(x: Variable, window: Shape) -> Mistake:
    message = f"a window of {show_shape(window)} cannot slide over {show_shape(x.shape)}"
    return Mistake(Code.WINDOW, message, "give an image its shape, as in `Input {(28:28:1)}`")


def _paddings(x: Variable | None, window: Shape, geometry: Geometry) -> list[Padding]:
    """The padding of each axis of the window. If x is given, the window must fit into it."""
    check_size(window, MAX_NODE_VALUES)
    rank = len(window)
    paddings: list[Padding] = []
    for size, cells, is_on, before, after in zip(
        x.shape[-rank:] if x else window,
        window,
        per_axis(geometry.auto_padding, rank),
        per_axis(geometry.lower_pad, rank),
        per_axis(geometry.upper_pad, rank),
        strict=True,
    ):
        if is_on and (before or after):
            message = "`lowerPad` and `upperPad` cannot be combined with automatic padding"
            raise Mistake(Code.WINDOW, message, "set `pad` or `autoPadding` to `false`")
        if max(before, after) >= cells:
            raise Mistake(Code.WINDOW, f"a padding must be smaller than its window of {show_shape(window)}")
        if x and cells > before + size + after and not is_on:
            message = f"a window of {show_shape(window)} does not fit into {show_shape(x.shape)}"
            raise Mistake(Code.WINDOW, message, "use a smaller window, or `pad = true`")
        paddings.append(is_on or (before, after))
    return paddings


def convolved(
    weights: Variable,
    x: Variable,
    geometry: Geometry,
    dilation: Shape,
    transpose: bool = False,
    output_shape: Shape | None = None,
) -> Variable:
    """Convolve an `image` with weights (filters, channels, *window), the first two swapped if transposed."""
    window = weights.shape[2:]
    stride, dilation = per_axis(geometry.stride, len(window)), per_axis(dilation, len(window))
    paddings = (False, *_paddings(None if transpose else x, window, geometry))
    if transpose:
        return C.convolution_transpose(
            weights, x, stride, auto_padding=paddings, output_shape=output_shape, dilation=dilation
        )
    return C.convolution(weights, x, stride, auto_padding=paddings, dilation=dilation)


@builtin("Convolution")
@with_options_of(Geometry)
def convolution(
    weights: Variable,
    x: Variable,
    kernel_dims: Sizes,
    *,
    map_dims: OpenSizes = (0,),
    sharing: Flags = (True,),
    dilation: Sizes = (1,),
    transpose: bool = False,
    output_shape: Sizes | None = None,
    max_temp_mem_size_in_samples: int = 0,
    **options: Any,
) -> Variable:
    """The kernel's sizes may end in the channels. The weights may be a matrix with a row for each filter.

    Transposed, the sizes are those of the convolution that leads back from the result to x.
    """
    geometry = Geometry(**options)
    if not all(sharing):
        raise Mistake(Code.UNSUPPORTED, "`sharing = false` is not supported", "Net# has unshared kernels")
    has_depth = len(kernel_dims) == len(x.shape) > 1
    if transpose and not has_depth:
        raise Mistake(Code.SIZE, "a transposed kernel's sizes must end in the result's channels")
    if output_shape and not transpose:
        raise Mistake(Code.ATTRIBUTE, "`outputShape` counts only for a transposed convolution")
    window = kernel_dims[has_depth:]
    x = image(x, window)
    channels, rank = kernel_dims[0] if transpose else x.shape[0], len(window) + 1
    slides = per_axis(geometry.auto_padding, rank)[0] and per_axis(geometry.stride, rank)[0] < channels
    if has_depth and (kernel_dims[0] != channels or slides):
        help = f"end the kernel's sizes in {channels}, and `autoPadding` in `false`"
        raise Mistake(Code.UNSUPPORTED, "a kernel that slides along the channels is not supported", help)
    filters = prod(map_dims) or (weights.shape[-1 if len(weights.shape) == 2 else 0] if weights.shape else 1)
    shape = (filters, channels, *window)
    if isinstance(weights, Stored) and filters > 0:
        weights.infer_shape((prod(shape[1:]), filters) if len(weights.shape) == 2 else shape)
    if prod(weights.shape) != prod(shape) or not weights.has_shape:
        message = f"the weights are {show_shape(weights.shape)}, but the kernels need {show_shape(shape)}"
        raise Mistake(Code.VALUE_COUNT, message)
    is_plain = filters == channels == prod(geometry.stride + dilation) == 1 and not transpose
    if is_plain and (gain := _box_gain(weights)):
        return gain * C.pooling(x, C.AVG_POOLING, window, 1, _paddings(x, window, geometry), include_pad=True)
    return convolved(fitted(weights, shape), x, geometry, dilation, transpose, output_shape)


def _box_gain(weights: Variable) -> float:
    """The sum of a fixed kernel whose values are all equal, or else 0.

    Scripts build local response normalisation from one. As a pool it trains about ten times as fast.
    """
    if not isinstance(weights, C.Constant) or prod(weights.shape) > _LARGEST_BOX:
        return 0
    values = weights.current()
    return float(values.sum()) if values.min() == values.max() else 0


@builtin("ConvolutionTranspose")
@with_options_of(convolution)
def convolution_transpose(weights: Variable, x: Variable, kernel_dims: Sizes, **options: Any) -> Variable:
    options.setdefault("transpose", True)
    return convolution(weights, x, kernel_dims, **options)


def _pooling_window(x: Variable, window: Shape, geometry: Geometry) -> tuple[Shape, Shape, list[Padding]]:
    """The window, its strides and its paddings, less any axes that are listed only to be left alone."""
    if len(window) > len(x.shape):
        raise _cannot_slide(x, window)
    stride = per_axis(geometry.stride, len(window))
    while len(window) > 2 and window[0] == stride[0] == 1:
        window, stride = window[1:], stride[1:]
    return window, stride, _paddings(x, window, geometry)


@builtin("Pooling")
@with_options_of(Geometry)
def pooling(
    x: Variable,
    pool_kind: str,
    kernel_dims: Sizes,
    *,
    ceil_out_dim: bool = False,
    include_pad: bool = False,
    **options: Any,
) -> Variable:
    kind = C.MAX_POOLING if one_of(pool_kind, ["max", "average"], "poolKind") == "max" else C.AVG_POOLING
    window = _pooling_window(x, kernel_dims, Geometry(**options))
    return C.pooling(x, kind, *window, ceil_out_dim, include_pad)


def _plain_pooling(
    kind: str, x: Variable, width: int, height: int, across: int, down: int, *, image_layout: str = "CHW"
) -> Variable:
    check_layout(image_layout)
    return pooling(x, kind, (height, width), stride=(down, across), auto_padding=(False,))


BUILTINS.update(MaxPooling=partial(_plain_pooling, "max"), AveragePooling=partial(_plain_pooling, "average"))


@builtin("ROIPooling")
def region_pooling(
    x: Variable, regions: Variable, shape: Sizes, *, spatial_scale: float = 0.0625
) -> Variable:
    return C.roipooling(x, regions, C.MAX_POOLING, shape, spatial_scale)


@builtin("MaxUnpooling")
@with_options_of(Geometry)
def max_unpooling(pooled: Variable, source: Variable, kernel_dims: Sizes, **options: Any) -> Variable:
    window = _pooling_window(source, kernel_dims, Geometry(**options))
    return C.unpooling(pooled, source, C.MAX_UNPOOLING, *window)
