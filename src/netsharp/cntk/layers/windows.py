"""Convolution and pooling layers. Channels come first in a sample."""

from collections.abc import Callable
from typing import Any

from netsharp.cntk import ops
from netsharp.cntk.composing import block
from netsharp.cntk.default_options import DEFAULT, option
from netsharp.cntk.function import Function
from netsharp.cntk.layers.dense import Weighted, activated
from netsharp.cntk.mistakes import refuse, refuse_sequences, users_line
from netsharp.cntk.operations import operation
from netsharp.cntk.ops.windows import convolution, convolution_transpose
from netsharp.cntk.stored import INFERRED, Parameter
from netsharp.cntk.variables import Variable, as_integers, as_shape, placeholder
from netsharp.errors import ShapeError
from netsharp.graph import Node, Shape


def _for_each(values: Any, rank: int, what: str) -> tuple[int, ...]:
    given = as_integers(values)
    if len(given) not in (1, rank):
        raise ShapeError(f"{users_line()}: {what} needs one value or {rank}, not {values}")
    return given * (rank // len(given))


def _geometry(window: Shape, strides: Any, pad: Any) -> dict[str, Any]:
    padding = (False, *_for_each(pad, len(window), "pad"))
    return {"strides": _for_each(strides, len(window), "strides"), "auto_padding": padding}


@operation("Convolution")
def _with_bias(weights: Node, bias: Node, x: Node, kind: Any, settings: dict[str, Any]) -> Node:
    """One operation, so that a layer's weights and bias are neighbours in `parameters`."""
    return ops.plus.rule(kind.rule(weights, x, **settings), bias)


@_with_bias.inferring
def _infer_weights(
    weights: Variable, bias: Variable, x: Variable, kind: Any, settings: dict[str, Any]
) -> None:
    kind.infer(weights, x, **settings)


def _filtered(
    kind: Any, given: Weighted, weights: Parameter, filters: int, settings: dict[str, Any]
) -> Function:
    x: Any = placeholder(name="x")
    if not given.bias:
        return kind(weights, x, **settings)  # type: ignore[no-any-return]
    bias = Parameter((filters, *[1] * (len(weights.shape) - 2)), given.init_bias, name="b")
    return _with_bias(weights, bias, x, kind, settings)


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
    """With `reduction_rank=0` the input has no channel axis; without `num_filters`, the output."""
    if sequential:
        refuse_sequences("sequential=True")
    if transpose_weight:
        refuse("transpose_weight")
    given, window = Weighted.of(Convolution, activation, init, bias, init_bias), as_shape(filter_shape)
    filters = _count(1 if num_filters in (None, ()) else num_filters)
    settings = _geometry(window, strides, option(Convolution, "pad", pad, False)) | {
        "dilation": _for_each(dilation, len(window), "dilation"),
        "sharing": sharing,
        "reduction_rank": reduction_rank,
        "groups": _count(groups),
    }
    weights = given.weights((filters, *INFERRED, *window), -1, len(window))
    y = _filtered(convolution, given, weights, filters, settings)
    return block(
        activated(ops.squeeze(y, 0) if num_filters in (None, ()) else y, given.activation), op_name, name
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
    given, window = (
        Weighted.of(ConvolutionTranspose, activation, init, bias, init_bias),
        as_shape(filter_shape),
    )
    settings = _geometry(window, strides, option(ConvolutionTranspose, "pad", pad, False)) | {
        "dilation": _for_each(dilation, len(window), "dilation"),
        "sharing": sharing,
        "reduction_rank": reduction_rank,
        "output_shape": output_shape,
    }
    weights = given.weights((*INFERRED, _count(num_filters), *window), -1, len(window))
    y = _filtered(convolution_transpose, given, weights, _count(num_filters), settings)
    return block(activated(y, given.activation), "ConvolutionTranspose", name)


def _count(value: Any) -> int:
    sizes = as_integers(value)
    if len(sizes) != 1 or sizes[0] < 1:
        raise ShapeError(f"{users_line()}: a count of filters or groups is one number above 0, not {value}")
    return sizes[0]


def _of_rank(general: Callable[..., Function], rank: int, *later: str) -> Callable[..., Function]:
    """The same layer, for which one number stands for a window of this rank. `later` names `more`."""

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
            _for_each(filter_shape, rank, "filter_shape"), num_filters, strides=strides, **options, **others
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
        raise ShapeError(f"{users_line()}: {op_name} needs a size for each axis, as in {(filter_shape,) * 2}")
    window = as_shape(filter_shape)
    return block(
        ops.pooling(placeholder(name="x"), kind, window, **_geometry(window, strides, pad)), op_name, name
    )


def MaxPooling(filter_shape: Any, strides: Any = 1, pad: Any = DEFAULT, name: str = "") -> Function:
    """The stride is 1 unless given, not the window's size."""
    return _pooling(
        ops.MAX_POOLING, "MaxPooling", filter_shape, strides, option(MaxPooling, "pad", pad, False), name
    )


def AveragePooling(filter_shape: Any, strides: Any = 1, pad: Any = DEFAULT, name: str = "") -> Function:
    """Padding doesn't count."""
    pad = option(AveragePooling, "pad", pad, False)
    return _pooling(ops.AVG_POOLING, "AveragePooling", filter_shape, strides, pad, name)


def MaxUnpooling(filter_shape: Any, strides: Any = 1, pad: Any = False, name: str = "") -> Function:
    """Takes the pooled values, and then what was pooled."""
    window, arguments = as_shape(filter_shape), (placeholder(name="x"), placeholder(name="y"))
    unpooled = ops.unpooling(*arguments, ops.MAX_UNPOOLING, window, **_geometry(window, strides, pad))
    return block(unpooled, "MaxUnpooling", name)


def GlobalMaxPooling(name: str = "") -> Function:
    return block(ops.pooling(placeholder(name="x"), ops.MAX_POOLING, None), "GlobalMaxPooling", name)


def GlobalAveragePooling(name: str = "") -> Function:
    return block(ops.pooling(placeholder(name="x"), ops.AVG_POOLING, None), "GlobalAveragePooling", name)
