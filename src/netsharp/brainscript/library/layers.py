"""Layers. Each makes its weights once, and gives a function that can be applied many times."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import netsharp.cntk as C
from netsharp.brainscript.language.values import Callee, Value
from netsharp.brainscript.library import windows
from netsharp.brainscript.library.operations import times
from netsharp.brainscript.library.registry import (
    BUILTINS,
    BuildContext,
    Flags,
    OpenSizes,
    Sizes,
    builtin,
    with_options_of,
)
from netsharp.brainscript.library.variables import check_layout, initializer, table_in
from netsharp.brainscript.limits import MAX_DIMENSIONS
from netsharp.cntk import Variable
from netsharp.cntk.variables import INFERRED
from netsharp.frontends.diagnostics import Code, Mistake

Layer = Callable[..., Value]


def _activated(x: Variable, activation: Callee | None) -> Value:
    return activation(x) if activation else x


@builtin("LinearLayer")
def linear_layer(
    out_dim: Sizes,
    *,
    bias: bool = True,
    init: str = "glorotUniform",
    init_value_scale: float = 1,
    input_rank: int | None = None,
    map_rank: int | None = None,
    init_bias: float = 0,
) -> Layer:
    if not all(0 <= (rank or 0) <= MAX_DIMENSIONS for rank in (input_rank, map_rank)):
        raise Mistake(Code.SIZE, f"`inputRank` and `mapRank` must be from 0 to {MAX_DIMENSIONS}")
    layer = C.layers.Dense(
        out_dim, None, initializer(init, init_value_scale), input_rank, map_rank, bias, init_bias
    )

    def apply(x: Variable) -> Value:
        return layer(x)

    return apply


@builtin("DenseLayer")
@with_options_of(linear_layer)
def dense_layer(out_dim: Sizes, *, activation: Callee | None = None, **options: Any) -> Layer:
    linear = linear_layer(out_dim, **options)

    def apply(x: Variable) -> Value:
        return _activated(linear(x), activation)

    return apply


@builtin("EmbeddingLayer")
def embedding_layer(
    out_dim: Sizes,
    context: BuildContext,
    *,
    init: str = "glorotUniform",
    init_value_scale: float = 1,
    embedding_path: str = "",
    transpose: bool = False,
) -> Layer:
    """A file's table stays fixed. It has a line for each output, or with `transpose` for each word."""
    table: Variable
    if embedding_path:
        values = table_in(embedding_path, context)
        values = values.T if transpose else values
        if values.shape[1] != prod(out_dim):
            message = f"{embedding_path} has {values.shape[1]:,} values for each word, not {prod(out_dim):,}"
            raise Mistake(Code.VALUE_COUNT, message, "`transpose = true` means a line for each word")
        table = C.Constant(values.reshape(-1, *out_dim), name="E")
    else:
        table = C.Parameter(INFERRED + out_dim, initializer(init, init_value_scale), name="E")

    def apply(x: Variable) -> Value:
        return times(table, x, output_rank=len(out_dim))

    return apply


def _geometry(
    *, stride: Sizes = (1,), pad: Flags = (False,), lower_pad: OpenSizes = (0,), upper_pad: OpenSizes = (0,)
) -> windows.Geometry:
    """The options of every layer that has a window. Unlike an operation, a layer doesn't pad by default."""
    return windows.Geometry(stride=stride, auto_padding=pad, lower_pad=lower_pad, upper_pad=upper_pad)


def _biased(filters: int, window: Sizes, start: float | None) -> Callable[[Variable], Variable]:
    if start is None:
        return lambda x: x
    bias = C.Parameter((filters, *[1] * len(window)), start, name="b")
    return lambda x: x + bias


def _count(filters: Sizes) -> int:
    if len(filters) > 1:
        help = "the filters come first, as in `ConvolutionalLayer {16, (5:5)}`"
        raise Mistake(Code.TYPE, "the number of filters must be one number", help)
    return filters[0]


@builtin("ConvolutionalLayer")
@with_options_of(_geometry)
def convolutional_layer(
    filters: Sizes,
    window: Sizes,
    *,
    dilation: Sizes = (1,),
    bias: bool = True,
    activation: Callee | None = None,
    init: str = "glorotUniform",
    init_value_scale: float = 1,
    init_bias: float = 0,
    max_temp_mem_size_in_samples: int = 0,
    **options: Any,
) -> Layer:
    start = C.initializer_with_rank(initializer(init, init_value_scale), -1, len(window))
    weights = C.Parameter((_count(filters), *INFERRED, *window), start, name="W")
    biased = _biased(_count(filters), window, init_bias if bias else None)

    def apply(x: Variable) -> Value:
        maps = windows.convolved(weights, windows.image(x, window), _geometry(**options), dilation)
        return _activated(biased(maps), activation)

    return apply


@builtin("ConvolutionTransposeLayer", "DeconvLayer")
@with_options_of(_geometry)
def convolution_transpose_layer(
    filters: Sizes,
    window: Sizes,
    input_channels: Sizes,
    *,
    dilation: Sizes = (1,),
    output_shape: Sizes | None = None,
    bias: bool = True,
    activation: Callee | None = None,
    init: str = "glorotUniform",
    init_value_scale: float = 0.001,
    init_bias: float = 0,
    max_temp_mem_size_in_samples: int = 0,
    **options: Any,
) -> Layer:
    start = replace(initializer(init, init_value_scale), output_rank=-1)
    weights = C.Parameter((_count(input_channels), _count(filters), *window), start, name="W")
    biased = _biased(_count(filters), window, init_bias if bias else None)

    def apply(x: Variable) -> Value:
        geometry = _geometry(**options)
        maps = windows.convolved(weights, windows.image(x, window), geometry, dilation, True, output_shape)
        return _activated(biased(maps), activation)

    return apply


@with_options_of(_geometry)
def _pooling_layer(
    kind: str, window: Sizes, *, ceil_out_dim: bool = False, include_pad: bool = False, **options: Any
) -> Layer:
    def apply(x: Variable) -> Value:
        geometry = vars(_geometry(**options))
        return windows.pooling(
            x, kind, window, ceil_out_dim=ceil_out_dim, include_pad=include_pad, **geometry
        )

    return apply


BUILTINS["MaxPoolingLayer"] = partial(_pooling_layer, "max")
BUILTINS["AveragePoolingLayer"] = partial(_pooling_layer, "average")


@builtin("MaxUnpoolingLayer")
@with_options_of(_geometry)
def max_unpooling_layer(window: Sizes, **options: Any) -> Layer:
    def apply(pooled: Variable, source: Variable) -> Value:
        return windows.max_unpooling(pooled, source, window, **vars(_geometry(**options)))

    return apply


@builtin("BatchNormalizationLayer")
def batch_normalization_layer(
    context: BuildContext,
    *,
    spatial_rank: int = 0,
    initial_scale: float = 1,
    normalization_time_constant: float = 5000,
    blend_time_constant: float = 0,
    epsilon: float = 1e-5,
    use_cntk_engine: bool = False,
    disable_regularization: bool = False,
) -> Layer:
    _check_blending(blend_time_constant)
    map_rank = 1 if spatial_rank > 0 else None
    layer = C.layers.BatchNormalization(map_rank, initial_scale, normalization_time_constant, 0, epsilon)

    def apply(x: Variable) -> Value:
        normalised = layer(x)
        context.unregularised.update(normalised.inputs[:2] if disable_regularization else ())
        return normalised

    return apply


@builtin("BatchNormalization")
def batch_normalization(
    x: Variable,
    scale: Variable,
    bias: Variable,
    run_mean: Variable,
    run_variance: Variable,
    context: BuildContext,
    *,
    run_count: Variable | None = None,
    spatial: bool = False,
    normalization_time_constant: float = 0,
    blend_time_constant: float = 0,
    epsilon: float = 1e-5,
    use_cntk_engine: bool = True,
    disable_regularization: bool = False,
    image_layout: str = "CHW",
) -> Variable:
    check_layout(image_layout)
    _check_blending(blend_time_constant)
    running = [run_mean, run_variance, *filter(None, [run_count])]
    if not all(node.is_constant for node in running) or len(set(running)) < len(running):
        help = "make each with `initValue = 0, learningRateMultiplier = 0`"
        raise Mistake(
            Code.TYPE, "the running statistics must be parameters of their own that don't learn", help
        )
    context.unregularised.update((scale, bias) if disable_regularization else ())
    arrays = scale, bias, run_mean, run_variance
    return C.batch_normalization(
        x, *arrays, spatial, normalization_time_constant, 0, epsilon, running_count=run_count
    )


def _check_blending(time_constant: float) -> None:
    if time_constant:
        raise Mistake(Code.UNSUPPORTED, "a `blendTimeConstant` other than 0 is not supported")


@builtin("LayerNormalizationLayer")
def layer_normalization_layer(*, init_scale: float = 1, init_bias: float = 0) -> Layer:
    """Unlike the layers API's, this has one gain and one bias in all, and no epsilon."""
    gain, bias = C.Parameter((1,), init_scale, name="gain"), C.Parameter((1,), init_bias, name="bias")

    def apply(x: Variable) -> Value:
        centred = x - C.reduce_mean(x)
        return centred / C.sqrt(C.reduce_mean(centred * centred)) * gain + bias

    return apply
