"""The basic layers. A layer is a function of a placeholder, and infers its weights' sizes at first use.

In a sample of an image, the channels come first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from netsharp.cntk import ops
from netsharp.cntk.core.functions import Function, Operation, block, operation
from netsharp.cntk.default_options import DEFAULT, option
from netsharp.cntk.errors import call_error, refuse, refuse_sequences
from netsharp.cntk.initializer import Initializer, glorot_uniform, initializer_with_rank
from netsharp.cntk.ops.products import linear
from netsharp.cntk.ops.windows import convolution, convolution_transpose
from netsharp.cntk.variables import (
    INFERRED,
    Constant,
    Parameter,
    Variable,
    as_integers,
    as_shape,
    placeholder,
)
from netsharp.errors import ShapeError
from netsharp.graph import Node, Shape

__all__ = [
    "Activation",
    "AveragePooling",
    "BatchNormalization",
    "Convolution",
    "Convolution1D",
    "Convolution2D",
    "Convolution3D",
    "ConvolutionTranspose",
    "ConvolutionTranspose1D",
    "ConvolutionTranspose2D",
    "ConvolutionTranspose3D",
    "Dense",
    "Dropout",
    "Embedding",
    "GlobalAveragePooling",
    "GlobalMaxPooling",
    "Label",
    "LayerNormalization",
    "MaxPooling",
    "MaxUnpooling",
]


@dataclass(frozen=True)
class _WeightOptions:
    """The options that all layers with weights have, with `default_options` applied."""

    activation: Callable[[Variable], Any] | None
    init: Any
    bias: bool
    init_bias: Any

    @staticmethod
    def of(
        layer: Callable[..., Any], activation: Any, init: Any, bias: Any, init_bias: Any
    ) -> "_WeightOptions":
        return _WeightOptions(
            option(layer, "activation", activation, None),
            option(layer, "init", init, glorot_uniform()),
            option(layer, "bias", bias, True),
            option(layer, "init_bias", init_bias, 0),
        )

    def weights(self, shape: tuple[int, ...], output_rank: int, filter_rank: int = 0) -> Parameter:
        is_random = isinstance(self.init, Initializer)
        init = initializer_with_rank(self.init, output_rank, filter_rank) if is_random else self.init
        return Parameter(shape, init, name="W")


def _activated(x: Variable, activation: Any) -> Any:
    if activation is not None and not callable(activation):
        raise call_error(f"an activation is a function such as C.relu, not {activation!r}")
    return x if activation is None else activation(x)


def Dense(
    shape: Any,
    activation: Any = DEFAULT,
    init: Any = DEFAULT,
    input_rank: int | None = None,
    map_rank: int | None = None,
    bias: bool = DEFAULT,
    init_bias: Any = DEFAULT,
    name: str = "",
) -> Function:
    """A fully connected layer over all axes of its input, the last `input_rank`, or all after `map_rank`."""
    if input_rank is not None and map_rank is not None:
        raise call_error("Dense takes input_rank or map_rank, not both")
    given, outputs = _WeightOptions.of(Dense, activation, init, bias, init_bias), as_shape(shape)
    array_rank = np.ndim(given.init) - len(outputs)
    weights = given.weights(INFERRED * (input_rank or max(1, array_rank)) + outputs, len(outputs))
    ranks, x = (len(outputs), -1 if input_rank else map_rank or 0), placeholder(name="x")
    if given.bias:
        y = linear(weights, Parameter(outputs, given.init_bias, name="b"), x, *ranks)
    else:
        y = ops.times(x, weights, *ranks)
    return block(_activated(y, given.activation), "Dense", name)


def Embedding(shape: Any = None, init: Any = DEFAULT, weights: Any = None, name: str = "") -> Function:
    """Map a one-hot last axis to a row of a table. A table given as `weights` is not trained."""
    table: Variable
    if weights is not None and shape is None and init is DEFAULT:
        table = Constant(weights, name="E")
    elif weights is None and shape is not None:
        table = Parameter(
            INFERRED + as_shape(shape), option(Embedding, "init", init, glorot_uniform()), name="E"
        )
    else:
        raise call_error("Embedding takes either a shape, or weights without shape and init")
    return block(ops.times(placeholder(name="x"), table, len(table.shape) - 1), "Embedding", name)


def Activation(activation: Any = DEFAULT, name: str = "") -> Function:
    chosen = option(Activation, "activation", activation, None)
    return block(_activated(placeholder(name="x"), chosen), "Activation", name)


def Label(name: str) -> Function:
    """Give a name to the value that passes through."""
    return block(placeholder(name="x"), "Label", name)


def Dropout(
    dropout_rate: float | None = None, keep_prob: float | None = None, seed: int | None = None, name: str = ""
) -> Function:
    if (dropout_rate is None) == (keep_prob is None):
        raise call_error("Dropout takes one of dropout_rate and keep_prob")
    rate = dropout_rate or 0 if keep_prob is None else 1 - keep_prob
    return ops.dropout(placeholder(name="x"), rate, seed, name)


def BatchNormalization(
    map_rank: int | None = DEFAULT,
    init_scale: Any = 1,
    normalization_time_constant: float = DEFAULT,
    blend_time_constant: float = 0,
    epsilon: float = DEFAULT,
    use_cntk_engine: bool = DEFAULT,
    disable_regularization: bool = DEFAULT,
    name: str = "",
) -> Function:
    """Normalise each element over the batch, or with `map_rank=1` each channel."""
    map_rank = option(BatchNormalization, "map_rank", map_rank, None)
    if map_rank not in (None, 1):
        refuse(f"map_rank={map_rank}", "it is None for each element, or 1 for each channel")
    return ops.batch_normalization(
        placeholder(name="x"),
        Parameter(INFERRED, init_scale, name="scale"),
        Parameter(INFERRED, 0, name="bias"),
        Constant(0, INFERRED, name="aggregate_mean"),
        Constant(0, INFERRED, name="aggregate_variance"),
        map_rank == 1,
        option(BatchNormalization, "normalization_time_constant", normalization_time_constant, 5000),
        blend_time_constant,
        option(BatchNormalization, "epsilon", epsilon, 1e-5),
        disable_regularization=option(
            BatchNormalization, "disable_regularization", disable_regularization, False
        ),
        name=name,
        running_count=Constant(0, name="aggregate_count"),
    )


def LayerNormalization(
    initial_scale: Any = 1, initial_bias: Any = 0, epsilon: float = DEFAULT, name: str = ""
) -> Function:
    """Normalise each whole sample, with a scale and a bias for each place along its last axis."""
    x = placeholder(name="x")
    centred = x - ops.reduce_mean(x)
    spread = ops.sqrt(
        ops.reduce_mean(centred * centred) + option(LayerNormalization, "epsilon", epsilon, 1e-5)
    )
    scale, bias = (
        Parameter(INFERRED, initial_scale, name="scale"),
        Parameter(INFERRED, initial_bias, name="bias"),
    )
    return block(centred / spread * scale + bias, "LayerNormalization", name)


def _per_axis(values: Any, rank: int, what: str) -> tuple[int, ...]:
    given = as_integers(values)
    if len(given) not in (1, rank):
        raise call_error(f"{what} needs one value or {rank}, not {values}", ShapeError)
    return given * (rank // len(given))


def _geometry(window: Shape, strides: Any, pad: Any) -> dict[str, Any]:
    padding = (False, *_per_axis(pad, len(window), "pad"))
    return {"strides": _per_axis(strides, len(window), "strides"), "auto_padding": padding}


@operation("Convolution")
def _with_bias(weights: Node, bias: Node, x: Node, kind: Any, settings: dict[str, Any]) -> Node:
    """A convolution and a bias as one operation, which makes the two neighbours in `parameters`."""
    return ops.plus.rule(kind.rule(weights, x, **settings), bias)


@_with_bias.inferring
def _infer_weights(
    weights: Variable, bias: Variable, x: Variable, kind: Any, settings: dict[str, Any]
) -> None:
    kind.infer(weights, x, **settings)


def _convolved(
    kind: Operation, given: _WeightOptions, shape: Shape, filters: int, settings: dict[str, Any]
) -> Function:
    """Apply either kind of convolution to a placeholder, with new weights of this shape and any bias."""
    rank, x = len(shape) - 2, placeholder(name="x")
    weights = given.weights(shape, -1, rank)
    if not given.bias:
        return kind(weights, x, **settings)
    return _with_bias(
        weights, Parameter((filters, *[1] * rank), given.init_bias, name="b"), x, kind, settings
    )


def Convolution(
    filter_shape: Any,
    num_filters: Any = None,
    sequential: bool = False,
    activation: Any = DEFAULT,
    init: Any = DEFAULT,
    pad: Any = DEFAULT,
    strides: Any = 1,
    sharing: bool = True,
    bias: bool = DEFAULT,
    init_bias: Any = DEFAULT,
    reduction_rank: int = 1,
    transpose_weight: bool = False,
    dilation: Any = 1,
    groups: int = 1,
    max_temp_mem_size_in_samples: int = 0,
    op_name: str = "Convolution",
    name: str = "",
) -> Function:
    """With `reduction_rank=0` the input has no channel axis. Without `num_filters`, the output has none."""
    if sequential:
        refuse_sequences("sequential=True")
    if transpose_weight:
        refuse("transpose_weight")
    given, window = _WeightOptions.of(Convolution, activation, init, bias, init_bias), as_shape(filter_shape)
    filters = _count(1 if num_filters in (None, ()) else num_filters)
    settings = _geometry(window, strides, option(Convolution, "pad", pad, False)) | {
        "dilation": _per_axis(dilation, len(window), "dilation"),
        "sharing": sharing,
        "reduction_rank": reduction_rank,
        "groups": _count(groups),
    }
    y = _convolved(convolution, given, (filters, *INFERRED, *window), filters, settings)
    return block(
        _activated(ops.squeeze(y, 0) if num_filters in (None, ()) else y, given.activation), op_name, name
    )


def ConvolutionTranspose(
    filter_shape: Any,
    num_filters: Any,
    activation: Any = DEFAULT,
    init: Any = DEFAULT,
    pad: Any = DEFAULT,
    strides: Any = 1,
    sharing: bool = True,
    bias: bool = DEFAULT,
    init_bias: Any = DEFAULT,
    output_shape: Any = None,
    reduction_rank: int = 1,
    dilation: Any = 1,
    max_temp_mem_size_in_samples: int = 0,
    name: str = "",
) -> Function:
    given = _WeightOptions.of(ConvolutionTranspose, activation, init, bias, init_bias)
    window, filters = as_shape(filter_shape), _count(num_filters)
    settings = _geometry(window, strides, option(ConvolutionTranspose, "pad", pad, False)) | {
        "dilation": _per_axis(dilation, len(window), "dilation"),
        "sharing": sharing,
        "reduction_rank": reduction_rank,
        "output_shape": output_shape,
    }
    y = _convolved(convolution_transpose, given, (*INFERRED, filters, *window), filters, settings)
    return block(_activated(y, given.activation), "ConvolutionTranspose", name)


def _count(value: Any) -> int:
    sizes = as_integers(value)
    if len(sizes) != 1 or sizes[0] < 1:
        raise call_error(f"a count of filters or groups is one number above 0, not {value}", ShapeError)
    return sizes[0]


def _of_rank(general: Callable[..., Function], rank: int, *later: str) -> Callable[..., Function]:
    """Specialise a convolution layer to a rank, so that one number can stand for its whole window.

    `later` names the positional parameters that come after `init_bias`.
    """

    def layer(
        filter_shape: Any,
        num_filters: Any = None,
        activation: Any = DEFAULT,
        init: Any = DEFAULT,
        pad: Any = DEFAULT,
        strides: Any = 1,
        bias: bool = DEFAULT,
        init_bias: Any = DEFAULT,
        *more: Any,
        **others: Any,
    ) -> Function:
        given = {"activation": activation, "init": init, "pad": pad, "bias": bias, "init_bias": init_bias}
        options = {key: option(layer, key, value, DEFAULT) for key, value in given.items()}
        others |= zip(later[: len(more)], more, strict=True)
        return general(
            _per_axis(filter_shape, rank, "filter_shape"), num_filters, strides=strides, **options, **others
        )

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


def MaxPooling(filter_shape: Any, strides: Any = 1, pad: Any = DEFAULT, name: str = "") -> Function:
    """Take the largest value of each window. The stride is 1 unless given, not the window's size."""
    return _pooling(
        ops.MAX_POOLING, "MaxPooling", filter_shape, strides, option(MaxPooling, "pad", pad, False), name
    )


def AveragePooling(filter_shape: Any, strides: Any = 1, pad: Any = DEFAULT, name: str = "") -> Function:
    """Take the mean of each window, in which padding doesn't count."""
    pad = option(AveragePooling, "pad", pad, False)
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
