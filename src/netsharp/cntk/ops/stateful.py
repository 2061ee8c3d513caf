"""Operations that change stored values, or work differently in training and in evaluation."""

import math
from typing import Any

from netsharp import graph as g
from netsharp.cntk.core.functions import Function, operation
from netsharp.cntk.core.lowering import ASSIGN
from netsharp.cntk.core.rules import reshaped, seeded
from netsharp.cntk.errors import call_error, refuse
from netsharp.cntk.exports import export_definitions
from netsharp.cntk.variables import Constant, Stored, Variable
from netsharp.graph import BATCH, Node
from netsharp.graph.leaves import State
from netsharp.graph.modes import tracking
from netsharp.graph.node import require
from netsharp.graph.normalisation import NormaliseByBatch


@operation(ASSIGN)
def assign(ref: Node, input: Node) -> Node:
    """Give `input`, and store it in `ref` once the evaluation or the training step is over."""
    old = reshaped(ref, ref.shape[1:]) if ref.shape[0] != BATCH else ref
    require(isinstance(old.op, State), "only a parameter or a constant can be assigned to")
    require(input.shape[0] != BATCH, "the value cannot differ between samples")
    require(input.shape == ref.shape, "their shapes must be equal")
    value = g.stop_gradient(input)
    return tracking(value, {old: g.reshape(value, old.shape)})


def dropout(x: Any, dropout_rate: float = 0.0, seed: int | None = None, name: str = "") -> Function:
    if not 0 <= dropout_rate < 1:
        raise call_error(f"a dropout rate must be from 0 to below 1, not {dropout_rate}")
    return _dropout(x, float(dropout_rate), seed or 0, name=name)


@operation("Dropout")
def _dropout(x: Node, rate: float, seed: int, stream: int = 0) -> Node:
    require(x.shape[0] == BATCH, "it needs an operand that depends on an input")
    return g.dropout(x, rate, seeded(stream, seed)) if rate else x


def batch_normalization(
    operand: Any,
    scale: Any,
    bias: Any,
    running_mean: Any,
    running_inv_std: Any,
    spatial: bool,
    normalization_time_constant: float = 5000,
    blend_time_constant: float = 0,
    epsilon: float = 1e-5,
    use_cudnn_engine: bool = False,
    disable_regularization: bool = False,
    name: str = "",
    running_count: Any = None,
) -> Function:
    """`running_inv_std` holds the variance, whatever its name. `spatial` means one mean for each channel.

    `disable_regularization` does nothing, as in CNTK, where only BrainScript's learners looked at it.
    """
    if blend_time_constant not in (0, math.inf):
        refuse("a blend_time_constant other than 0 or infinity")
    arrays = (
        scale,
        bias,
        running_mean,
        running_inv_std,
        Constant(0) if running_count is None else running_count,
    )
    settings = bool(spatial), normalization_time_constant, bool(blend_time_constant), epsilon
    return _batch_normalization(*arrays, operand, *settings, name=name)


@operation("BatchNormalization")
def _batch_normalization(
    scale: Node,
    bias: Node,
    mean: Node,
    variance: Node,
    count: Node,
    x: Node,
    spatial: bool,
    time_constant: float,
    is_fixed: bool,
    epsilon: float,
) -> Node:
    shape = (1, *x.shape[1:2], *[1] * (len(x.shape) - 2)) if spatial else (1, *x.shape[1:])
    sizes = {math.prod(array.shape) for array in (scale, bias, mean, variance)}
    require(
        sizes == {math.prod(shape)}, f"the scale, the bias and the statistics need {math.prod(shape)} values"
    )
    running = [reshaped(array, array.shape[1:]) for array in (mean, variance, count)]
    require(all(isinstance(array.op, State) for array in running), "the statistics must be constants")
    scale, bias, mean, variance = (reshaped(array, shape) for array in (scale, bias, mean, variance))
    evaluated = g.normalise(x, mean, variance, scale, bias, epsilon)
    if is_fixed or x.shape[0] != BATCH:
        return evaluated

    axes = (0, *range(2, len(x.shape))) if spatial else (0,)
    moments = g.batch_moments(x, axes)
    rows, seen = g.row_count(), g.reshape(running[2], ())
    values = rows * (math.prod(x.shape[1:]) // math.prod(shape))
    unbiased = moments[1] * (values / g.maximum(values - 1, 1))
    share = _share(rows, seen, time_constant)
    moved = [mean + share * (moments[0] - mean), variance + share * (unbiased - variance), seen + rows]
    updates = {old: g.reshape(new, old.shape) for old, new in zip(running, moved, strict=True)}
    return g.when_training(
        tracking(NormaliseByBatch(axes, float(epsilon))(x, scale, bias), updates), evaluated
    )


def _share(rows: Node, seen: Node, time_constant: float) -> Node:
    """How far the running statistics move towards those of a minibatch."""
    if time_constant <= 0:
        return rows / (seen + rows) if time_constant else g.constant(1)
    return g.select(g.equal(seen, 0), 1, g.one_minus_exp(rows * (-1 / time_constant)))


@_batch_normalization.inferring
def _infer_sizes(*operands: Variable, spatial: bool, **others: Any) -> None:
    *arrays, _, x = operands
    for array in arrays:
        if isinstance(array, Stored) and x.has_shape:
            array.infer_shape((math.prod(x.shape[:1] if spatial else x.shape),))


export_definitions(__name__)
