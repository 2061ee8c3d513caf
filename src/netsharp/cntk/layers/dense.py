"""Layers without windows. A layer is a function of a placeholder, and learns its sizes at first use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from netsharp.cntk import ops
from netsharp.cntk.composing import block
from netsharp.cntk.default_options import DEFAULT, option
from netsharp.cntk.function import Function
from netsharp.cntk.initializer import Initializer, glorot_uniform, initializer_with_rank
from netsharp.cntk.mistakes import refuse, users_line
from netsharp.cntk.ops.products import linear
from netsharp.cntk.stored import INFERRED, Constant, Parameter
from netsharp.cntk.variables import Variable, as_shape, placeholder
from netsharp.errors import NetsharpError


@dataclass(frozen=True)
class Weighted:
    """The options that the layers with weights share, after `default_options`."""

    activation: Callable[[Variable], Any] | None
    init: Any
    bias: bool
    init_bias: Any

    @staticmethod
    def of(layer: Callable[..., Any], activation: Any, init: Any, bias: Any, init_bias: Any) -> "Weighted":
        return Weighted(
            option(layer, "activation", activation, None),
            option(layer, "init", init, glorot_uniform()),
            option(layer, "bias", bias, True),
            option(layer, "init_bias", init_bias, 0),
        )

    def weights(self, shape: tuple[int, ...], output_rank: int, filter_rank: int = 0) -> Parameter:
        is_random = isinstance(self.init, Initializer)
        init = initializer_with_rank(self.init, output_rank, filter_rank) if is_random else self.init
        return Parameter(shape, init, name="W")


def activated(x: Variable, activation: Any) -> Any:
    if activation is not None and not callable(activation):
        raise NetsharpError(f"{users_line()}: an activation is a function such as C.relu, not {activation!r}")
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
    """It takes all axes of its input, or the last `input_rank`, or all but the first `map_rank`."""
    if input_rank is not None and map_rank is not None:
        raise NetsharpError(f"{users_line()}: Dense takes input_rank or map_rank, not both")
    given, outputs = Weighted.of(Dense, activation, init, bias, init_bias), as_shape(shape)
    array_rank = np.ndim(given.init) - len(outputs)
    weights = given.weights(INFERRED * (input_rank or max(1, array_rank)) + outputs, len(outputs))
    ranks, x = (len(outputs), -1 if input_rank else map_rank or 0), placeholder(name="x")
    if given.bias:
        y = linear(weights, Parameter(outputs, given.init_bias, name="b"), x, *ranks)
    else:
        y = ops.times(x, weights, *ranks)
    return block(activated(y, given.activation), "Dense", name)


def Embedding(shape: Any = None, init: Any = DEFAULT, weights: Any = None, name: str = "") -> Function:
    """Of a one-hot last axis. Given `weights` stay as they are."""
    table: Variable
    if weights is not None and shape is None and init is DEFAULT:
        table = Constant(weights, name="E")
    elif weights is None and shape is not None:
        table = Parameter(
            INFERRED + as_shape(shape), option(Embedding, "init", init, glorot_uniform()), name="E"
        )
    else:
        raise NetsharpError(
            f"{users_line()}: Embedding takes either a shape, or weights without shape and init"
        )
    return block(ops.times(placeholder(name="x"), table, len(table.shape) - 1), "Embedding", name)


def Activation(activation: Any = DEFAULT, name: str = "") -> Function:
    chosen = option(Activation, "activation", activation, None)
    return block(activated(placeholder(name="x"), chosen), "Activation", name)


def Label(name: str) -> Function:
    """Names the value that passes through it."""
    return block(placeholder(name="x"), "Label", name)


def Dropout(
    dropout_rate: float | None = None, keep_prob: float | None = None, seed: int | None = None, name: str = ""
) -> Function:
    if (dropout_rate is None) == (keep_prob is None):
        raise NetsharpError(f"{users_line()}: Dropout takes one of dropout_rate and keep_prob")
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
    """For each element, or with `map_rank=1` for each channel."""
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
    """Over the whole sample, with a scale and a bias for each place along its last axis."""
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
