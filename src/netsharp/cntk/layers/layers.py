"""The basic layers. A layer is a function of a placeholder, and infers its weights' sizes at first use.

In a sample of an image, the channels come first.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from netsharp.cntk import ops
from netsharp.cntk.arguments import as_integers, as_shape
from netsharp.cntk.core.functions import Function, Operation, as_layer, block, operation
from netsharp.cntk.default_options import defaults_for, takes_defaults
from netsharp.cntk.errors import call_error, refuse
from netsharp.cntk.exports import export_definitions
from netsharp.cntk.initializer import Initializer, glorot_uniform, initializer_with_rank
from netsharp.cntk.ops.windows import convolution, convolution_transpose
from netsharp.cntk.variables import INFERRED, Constant, Parameter, Variable, placeholder
from netsharp.errors import ShapeError
from netsharp.graph import Node, Shape

_GLOROT = glorot_uniform()
_WEIGHT_OPTIONS = "activation", "init", "bias", "init_bias"


def _weights(shape: Shape, init: Any, output_rank: int, filter_rank: int = 0) -> Parameter:
    if isinstance(init, Initializer):
        init = initializer_with_rank(init, output_rank, filter_rank)
    return Parameter(shape, init, name="W")


def _activated(x: Variable, activation: Any) -> Any:
    if activation is not None and not callable(activation):
        raise call_error(f"an activation is a function such as C.relu, not {activation!r}")
    return x if activation is None else activation(x)


@operation("Dense")
def _linear(weights: Node, bias: Node, x: Node, output_rank: int, infer_input_rank_to_map: int) -> Node:
    """A product and a bias as one operation, which makes the two neighbours in `parameters`."""
    return ops.plus.rule(ops.times.rule(x, weights, output_rank), bias)


@_linear.inferring
def _infer_linear_weights(weights: Variable, bias: Variable, x: Variable, **ranks: int) -> None:
    ops.times.infer(x, weights, **ranks)


_linear.guess = lambda weights, bias, x, **ranks: bias.shape


@takes_defaults(*_WEIGHT_OPTIONS)
def Dense(
    shape: Any,
    activation: Any = None,
    init: Any = _GLOROT,
    input_rank: int | None = None,
    map_rank: int | None = None,
    bias: bool = True,
    init_bias: Any = 0,
    name: str = "",
) -> Function:
    """A fully connected layer over all axes of its input, the last `input_rank`, or all after `map_rank`."""
    if input_rank is not None and map_rank is not None:
        raise call_error("Dense takes input_rank or map_rank, not both")
    outputs = as_shape(shape)
    input_axes = input_rank or max(1, np.ndim(init) - len(outputs))
    weights = _weights(INFERRED * input_axes + outputs, init, len(outputs))
    ranks, x = (len(outputs), -1 if input_rank else map_rank or 0), placeholder(name="x")
    if bias:
        y = _linear(weights, Parameter(outputs, init_bias, name="b"), x, *ranks)
    else:
        y = ops.times(x, weights, *ranks)
    return block(_activated(y, activation), "Dense", name)


def Embedding(shape: Any = None, init: Any = None, weights: Any = None, name: str = "") -> Function:
    """Map a one-hot last axis to a row of a table. A table given as `weights` is not trained."""
    table: Variable
    if weights is not None and shape is None and init is None:
        table = Constant(weights, name="E")
    elif weights is None and shape is not None:
        start = defaults_for(Embedding).get("init", _GLOROT) if init is None else init
        table = Parameter(INFERRED + as_shape(shape), start, name="E")
    else:
        raise call_error("Embedding takes either a shape, or weights without shape and init")
    return block(ops.times(placeholder(name="x"), table, len(table.shape) - 1), "Embedding", name)


@takes_defaults("activation")
def Activation(activation: Any = None, name: str = "") -> Function:
    return block(_activated(placeholder(name="x"), activation), "Activation", name)


def Label(name: str) -> Function:
    """Give a name to the value that passes through."""
    return block(placeholder(name="x"), "Label", name)


def Dropout(
    dropout_rate: float | None = None, keep_prob: float | None = None, seed: int | None = None, name: str = ""
) -> Function:
    if (dropout_rate is None) == (keep_prob is None):
        raise call_error("Dropout takes one of dropout_rate and keep_prob")
    rate = dropout_rate or 0 if keep_prob is None else 1 - keep_prob
    return as_layer(ops.dropout(placeholder(name="x"), rate, seed, name))


@takes_defaults("map_rank", "normalization_time_constant", "epsilon", "disable_regularization")
def BatchNormalization(
    map_rank: int | None = None,
    init_scale: Any = 1,
    normalization_time_constant: float = 5000,
    blend_time_constant: float = 0,
    epsilon: float = 1e-5,
    use_cntk_engine: bool = False,
    disable_regularization: bool = False,
    name: str = "",
) -> Function:
    """Normalise each element over the batch, or with `map_rank=1` each channel."""
    if map_rank not in (None, 1):
        refuse(f"map_rank={map_rank}", "it is None for each element, or 1 for each channel")
    normalised = ops.batch_normalization(
        placeholder(name="x"),
        Parameter(INFERRED, init_scale, name="scale"),
        Parameter(INFERRED, 0, name="bias"),
        Constant(0, INFERRED, name="aggregate_mean"),
        Constant(0, INFERRED, name="aggregate_variance"),
        map_rank == 1,
        normalization_time_constant,
        blend_time_constant,
        epsilon,
        disable_regularization=disable_regularization,
        name=name,
        running_count=Constant(0, name="aggregate_count"),
    )
    return as_layer(normalised)


@takes_defaults("epsilon")
def LayerNormalization(
    initial_scale: Any = 1, initial_bias: Any = 0, epsilon: float = 1e-5, name: str = ""
) -> Function:
    """Normalise each whole sample, with a scale and a bias for each place along its last axis."""
    x = placeholder(name="x")
    centred = x - ops.reduce_mean(x)
    spread = ops.sqrt(ops.reduce_mean(centred * centred) + epsilon)
    scale = Parameter(INFERRED, initial_scale, name="scale")
    bias = Parameter(INFERRED, initial_bias, name="bias")
    return block(centred / spread * scale + bias, "LayerNormalization", name)


def _per_axis(values: Any, rank: int, what: str) -> tuple[int, ...]:
    given = as_integers(values)
    if len(given) not in (1, rank):
        raise call_error(f"{what} needs one value or {rank}, not {values}", ShapeError)
    return given * (rank // len(given))


def _geometry(window: Shape, strides: Any, pad: Any, dilation: Any = None) -> dict[str, Any]:
    """A layer's window arguments as the operations take them. The channel axis is never padded."""
    rank = len(window)
    padding = (False, *_per_axis(pad, rank, "pad"))
    settings = {"strides": _per_axis(strides, rank, "strides"), "auto_padding": padding}
    return settings if dilation is None else settings | {"dilation": _per_axis(dilation, rank, "dilation")}


@operation("Convolution")
def _with_bias(weights: Node, bias: Node, x: Node, kind: Any, settings: dict[str, Any]) -> Node:
    """A convolution and a bias as one operation, which makes the two neighbours in `parameters`."""
    return ops.plus.rule(kind.rule(weights, x, **settings), bias)


@_with_bias.inferring
def _infer_weights(
    weights: Variable, bias: Variable, x: Variable, kind: Any, settings: dict[str, Any]
) -> None:
    kind.infer(weights, x, **settings)


def _convolved(kind: Operation, weights: Parameter, bias: Parameter | None, **settings: Any) -> Function:
    """Apply either kind of convolution to a placeholder."""
    x = placeholder(name="x")
    return kind(weights, x, **settings) if bias is None else _with_bias(weights, bias, x, kind, settings)


def _bias(filters: int, window: Shape, start: Any) -> Parameter:
    return Parameter((filters, *[1] * len(window)), start, name="b")


@takes_defaults(*_WEIGHT_OPTIONS, "pad")
def Convolution(
    filter_shape: Any,
    num_filters: Any = None,
    sequential: bool = False,
    activation: Any = None,
    init: Any = _GLOROT,
    pad: Any = False,
    strides: Any = 1,
    sharing: bool = True,
    bias: bool = True,
    init_bias: Any = 0,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: Any = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """With `reduction_rank=0` the input has no channel axis. Without `num_filters`, the output has none.

    With `sequential`, the window's first axis lies along a sequence.
    """
    if transpose_weight:
        refuse("transpose_weight")
    has_filter_axis = num_filters not in (None, ())
    window, filters = as_shape(filter_shape), _count(num_filters if has_filter_axis else 1)
    geometry = _geometry(window, strides, pad, dilation)
    _, pads_time, *others = geometry["auto_padding"]
    if sequential:
        if (geometry["strides"][0], geometry["dilation"][0]) != (1, 1):
            refuse("a stride or a dilation along a sequence")
        geometry["auto_padding"] = (False, False, *others)
    y = _convolved(
        convolution,
        _weights((filters, *INFERRED, *window), init, -1, len(window)),
        _bias(filters, window, init_bias) if bias else None,
        **geometry,
        sharing=sharing,
        reduction_rank=reduction_rank,
        groups=_count(groups),
    )
    if sequential:
        y = ops.squeeze(y(_neighbours(placeholder(name="x"), window, pads_time)), 1)
    return block(_activated(y if has_filter_axis else ops.squeeze(y, 0), activation), op_name, name)


def _neighbours(x: Variable, window: Shape, pads: bool) -> Function:
    """Lay the steps around each step along a new axis of the sample, where the window begins."""
    before, after, at = (window[0] - 1) // 2, window[0] // 2, -len(window)
    step = ops.reshape(x, 1, at + 1, at + 1) if len(window) > 1 else ops.expand_dims(x, -1)
    near = ops.splice(*(ops.sequence.delay(step, 0, -time) for time in range(-before, after + 1)), axis=at)
    return near if pads else ops.sequence.slice(near, before, -after)


@takes_defaults("activation", "init", "pad")
def SequentialConvolution(
    filter_shape: Any,
    num_filters: Any = None,
    activation: Any = None,
    init: Any = _GLOROT,
    pad: Any = False,
    *more: Any,
    **others: Any,
) -> Function:
    return Convolution(filter_shape, num_filters, True, activation, init, pad, *more, **others)


@takes_defaults(*_WEIGHT_OPTIONS, "pad")
def ConvolutionTranspose(
    filter_shape: Any,
    num_filters: Any,
    activation: Any = None,
    init: Any = _GLOROT,
    pad: Any = False,
    strides: Any = 1,
    sharing: bool = True,
    bias: bool = True,
    init_bias: Any = 0,
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    window, filters = as_shape(filter_shape), _count(num_filters)
    y = _convolved(
        convolution_transpose,
        _weights((*INFERRED, filters, *window), init, -1, len(window)),
        _bias(filters, window, init_bias) if bias else None,
        **_geometry(window, strides, pad, dilation),
        sharing=sharing,
        reduction_rank=reduction_rank,
        output_shape=output_shape,
    )
    return block(_activated(y, activation), "ConvolutionTranspose", name)


def _count(value: Any) -> int:
    sizes = as_integers(value)
    if len(sizes) != 1 or sizes[0] < 1:
        raise call_error(f"a count of filters or groups is one number above 0, not {value}", ShapeError)
    return sizes[0]


def _of_rank(general: Callable[..., Function], rank: int, *later: str) -> Callable[..., Function]:
    """Specialise a convolution layer to a rank, so that one number can stand for its whole window.

    `later` names the positional parameters that come after `init_bias`.
    """

    @takes_defaults(*_WEIGHT_OPTIONS, "pad")
    def layer(
        filter_shape: Any,
        num_filters: Any = None,
        activation: Any = None,
        init: Any = _GLOROT,
        pad: Any = False,
        strides: Any = 1,
        bias: bool = True,
        init_bias: Any = 0,
        *more: Any,
        **others: Any,
    ) -> Function:
        if len(more) > len(later):
            raise call_error(f"there are too many arguments: only {', '.join(later)} come after init_bias")
        given = {"activation": activation, "init": init, "pad": pad, "bias": bias, "init_bias": init_bias}
        given |= zip(later, more, strict=False)
        window = _per_axis(filter_shape, rank, "filter_shape")
        return general(window, num_filters, strides=strides, **given, **others)

    return layer


Convolution1D, Convolution2D, Convolution3D = (
    _of_rank(Convolution, rank, "reduction_rank", "dilation", *["groups"] * (rank > 1), "name")
    for rank in (1, 2, 3)
)
ConvolutionTranspose1D, ConvolutionTranspose2D, ConvolutionTranspose3D = (
    _of_rank(ConvolutionTranspose, rank, "output_shape", "reduction_rank", "dilation", "name")
    for rank in (1, 2, 3)
)


def _pooling(kind: int, op_name: str, filter_shape: Any, strides: Any, pad: Any, name: str) -> Function:
    if not isinstance(filter_shape, tuple | list):
        raise call_error(f"{op_name} needs a size for each axis, as in {(filter_shape,) * 2}", ShapeError)
    window = as_shape(filter_shape)
    return block(
        ops.pooling(placeholder(name="x"), kind, window, **_geometry(window, strides, pad)), op_name, name
    )


@takes_defaults("pad")
def MaxPooling(filter_shape: Any, strides: Any = 1, pad: Any = False, name: str = "") -> Function:
    """Take the largest value of each window. The stride is 1 unless given, not the window's size."""
    return _pooling(ops.MAX_POOLING, "MaxPooling", filter_shape, strides, pad, name)


@takes_defaults("pad")
def AveragePooling(filter_shape: Any, strides: Any = 1, pad: Any = False, name: str = "") -> Function:
    """Take the mean of each window, in which padding doesn't count."""
    return _pooling(ops.AVG_POOLING, "AveragePooling", filter_shape, strides, pad, name)


def MaxUnpooling(filter_shape: Any, strides: Any = 1, pad: Any = False, name: str = "") -> Function:
    """Undo a max pooling. The layer takes the pooled values, and then the input of that pooling."""
    window, arguments = as_shape(filter_shape), (placeholder(name="x"), placeholder(name="y"))
    unpooled = ops.unpooling(*arguments, ops.MAX_UNPOOLING, window, **_geometry(window, strides, pad))
    return block(unpooled, "MaxUnpooling", name)


def GlobalMaxPooling(name: str = "") -> Function:
    return block(ops.pooling(placeholder(name="x"), ops.MAX_POOLING, None), "GlobalMaxPooling", name)


def GlobalAveragePooling(name: str = "") -> Function:
    return block(ops.pooling(placeholder(name="x"), ops.AVG_POOLING, None), "GlobalAveragePooling", name)


export_definitions(__name__)
