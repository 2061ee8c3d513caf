"""A rule for each saved operation, which calls `netsharp.cntk`. A file's axes run the other way round."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np

from netsharp.cntk import losses, metrics, ops, random
from netsharp.cntk.arguments import InferredDimension
from netsharp.cntk.axis import Axis
from netsharp.cntk.model_files import sequence_rules, window_rules
from netsharp.cntk.model_files.saved_graph import (
    ALIAS,
    ALL_AXES,
    ALL_STATIC_AXES,
    END_OF_AXES,
    MOST_AXES,
    Fields,
    is_sequence_axis,
    unsupported,
)
from netsharp.cntk.ops.legacy import elementwise_operations, fitted, total, with_rank
from netsharp.cntk.variables import Constant, Stored, Variable
from netsharp.graph.node import require

_MOST_PIECES = 2000
"""Reversing or mirroring an axis, and choosing its largest values, add nodes for each place."""
_NAMED_AXES = {
    ALL_STATIC_AXES: Axis.all_static_axes(),
    ALL_AXES: Axis.all_axes(),
    "batch": Axis.default_batch_axis(),
}
_REDUCTIONS: dict[str, Callable[..., Variable]] = {
    **dict.fromkeys(("Sum", "Plus"), ops.reduce_sum),
    "Mean": ops.reduce_mean,
    "Max": ops.reduce_max,
    "Min": ops.reduce_min,
    "Prod": ops.reduce_prod,
    "LogSum": ops.reduce_log_sum_exp,
    "Argmax": ops.argmax,
    "Argmin": ops.argmin,
}


def _axis(saved: int | str) -> Any:
    if is_sequence_axis(saved):
        unsupported("an operation of this kind along a sequence")
    if saved in _NAMED_AXES:
        return _NAMED_AXES[saved]
    require(isinstance(saved, int) and abs(saved) < MOST_AXES, f"there is no axis {saved!r:.20}")
    return -1 - int(saved)


def _axes(attributes: Fields, key: str = "axis") -> list[Any]:
    return list(map(_axis, _listed(attributes, key, int, str)))


def _listed(attributes: Fields, key: str, *kinds: type, default: Any = None) -> list[Any]:
    return attributes.per_axis(f"{key}Vec" if f"{key}Vec" in attributes else key, *kinds, default=default)


def _with_axes(x: Variable, axes: Sequence[Any]) -> Variable:
    """Give x enough axes for all of these."""
    return with_rank(x, max((-axis for axis in axes if isinstance(axis, int)), default=0))


def _require_few(pieces: int, what: str) -> None:
    if pieces > _MOST_PIECES:
        unsupported(f"{what} of more than {_MOST_PIECES:,} places")


def _reshape(attributes: Fields, x: Variable) -> Variable:
    rank = len(x.shape)
    saved = (attributes.one("beginAxis", int, default=0), attributes.one("endAxis", int, default=END_OF_AXES))
    begin, end = (min(axis, rank) if axis >= 0 else axis + rank + 1 for axis in saved)
    shape = [max(size, InferredDimension) for size in attributes.per_axis("newShape", int)]
    return ops.reshape(x, shape[::-1], rank - end, rank - begin)


def _transpose(attributes: Fields, x: Variable) -> Variable:
    if "axisVec" in attributes:
        order = _axes(attributes)
        return ops.transpose(_with_axes(x, order), order[::-1])
    pair = [_axis(attributes.one(key, int, str)) for key in ("axis1", "axis2")]
    return ops.swapaxes(_with_axes(x, pair), *pair)


def _slice(attributes: Fields, x: Variable) -> Variable:
    axes = _axes(attributes)
    begins, ends = (_listed(attributes, key, int) for key in ("beginIndex", "endIndex"))
    strides = _listed(attributes, "sliceStrides", int, default=[1] * len(axes))
    x = _with_axes(x, axes)
    for axis, stride in zip(axes, strides, strict=False):
        if stride < 0 and isinstance(axis, int) and axis < len(x.shape):
            _require_few(x.shape[axis], "a backward slice")
    return ops.slice(x, axes, begins, ends, strides)


def _reduce(attributes: Fields, x: Variable) -> Variable:
    kind = attributes.one("reductionOpName", str)
    saved = _listed(attributes, "axis", int, str)
    if kind in ("Sum", "Max") and len(saved) == 1 and is_sequence_axis(saved[0]):
        return (ops.sequence.reduce_sum if kind == "Sum" else ops.sequence.reduce_max)(x)
    axes = _axes(attributes)
    if kind not in _REDUCTIONS:
        unsupported(f"the reduction {kind!r:.40}")
    x = _with_axes(x, axes)
    y = _REDUCTIONS[kind](x, axes[0] if len(axes) == 1 else axes)
    gone = [axis for axis in axes if isinstance(axis, int)]
    return (
        ops.squeeze(y, gone)
        if gone and not attributes.one("reductionKeepDimensions", bool, default=True)
        else y
    )


def _pad(attributes: Fields, x: Variable) -> Variable:
    heads, feet = (attributes.per_axis(key, int)[::-1] for key in ("paddingHead", "paddingFoot"))
    require(len(heads) == len(feet), "it pads more axes at one end than at the other")
    mode = attributes.one("paddingMode", int)
    _require_few(0 if mode == ops.CONSTANT_PAD else max([0, *heads, *feet]), "mirrored padding")
    fill = attributes.one("paddingConstantValue", float, default=0.0)
    return ops.pad(x, list(zip(heads, feet, strict=True)), mode, fill)


def _top(attributes: Fields, x: Variable) -> Variable:
    count, output = attributes.one("numItems", int), attributes.one("output", int)
    _require_few(count, "a TopK")
    require(output < 2, f"it has no output {output}")
    outputs = ops.top_k(x, count, _axis(attributes.one("axis", int))).outputs
    return outputs[int(output)]


def _one_hot(attributes: Fields, x: Variable) -> Variable:
    axis = _axis(attributes.one("onehotAxis", int, default=0))
    return ops.one_hot(x, attributes.one("numClass", int), axis=axis)


def _squeeze(attributes: Fields, x: Variable) -> Variable:
    return ops.squeeze(x, _axes(attributes) if "axisVec" in attributes else None)


Rule = Callable[..., Variable]
"""A rule takes the node's attributes and then its operands."""

_SUM_OVER_SEQUENCE = -2

_UNARY: dict[str, Callable[..., Variable]] = {
    **elementwise_operations("Negate Abs Reciprocal Exp Log Sqrt Floor StopGradient StraightThrough"),
    **elementwise_operations("Sigmoid StableSigmoid ReLU ELU Sin Cos Tan Asin Acos Atan"),
    **elementwise_operations("Sinh Cosh Tanh Asinh Atanh"),
    **dict.fromkeys((ALIAS, "Pass", "NoOp", "Cast"), lambda x: x),
    "Softmax": ops.softmax,
    "LogSoftmax": partial(ops.log_softmax, axis=Axis.all_static_axes()),
    "Hardmax": ops.hardmax,
    "SumAll": total,
}
_BINARY: dict[str, Callable[..., Variable]] = {
    **elementwise_operations("Plus Minus ElementTimes Pow LogPlus"),
    **elementwise_operations("Equal NotEqual Less LessEqual Greater GreaterEqual"),
    "CosDistance": losses.cosine_distance,
    "ReconcileDynamicAxis": ops.reconcile_dynamic_axes,
    "Assign": ops.assign,
}


def sums_over_sequence(product: Fields) -> bool:
    return bool(product.one("inferInputRankToMap", int, default=-1) == _SUM_OVER_SEQUENCE)


def _times(attributes: Fields, weights: Variable, x: Variable) -> Variable:
    product = _product(weights, x, attributes.one("outputRank", int))
    return ops.sequence.reduce_sum(product) if sums_over_sequence(attributes) else product


def _product(weights: Variable, x: Variable, rank: int) -> Variable:
    if not (weights.shape and x.shape):
        return ops.element_times(x, weights)
    require(0 <= rank <= len(weights.shape), f"the weights have no {rank} output axes")
    inner = weights.shape[: len(weights.shape) - rank]
    if x.shape[max(0, len(x.shape) - len(inner)) :] != inner:  # v1 lets a matrix take an image
        x = fitted(x, inner)
    return ops.times(x, weights, rank)


def _batch_normalization(
    attributes: Fields,
    x: Variable,
    scale: Variable,
    bias: Variable,
    mean: Variable,
    variance: Variable,
    count: Variable | None = None,
) -> Variable:
    window_rules.require_planar(attributes)
    epsilon = attributes.one("epsilon", float)
    if attributes.one("has_inverse_deviation", bool, default=False) and isinstance(variance, Stored):
        with np.errstate(all="ignore"):
            variance = Constant(np.nan_to_num(variance.current() ** -2 + epsilon), name=variance.name)
    if count is None:  # any but 0 keeps the next minibatch from replacing the statistics
        count = Constant(attributes.one("samples_seen", int, default=1))
    require(prod(count.shape) == 1, "the count of samples is not one number")
    return ops.batch_normalization(
        *(x, scale, bias, mean, variance),
        attributes.one("spatial", bool),
        attributes.one("normalizationTimeConstant", float),
        inf if attributes.one("blendTimeConstant", float, default=0.0) == inf else 0,
        epsilon,
        running_count=count,
    )


def _normalization(attributes: Fields, x: Variable, mean: Variable, inverse: Variable) -> Variable:
    return ops.per_dim_mean_variance_normalize(x, fitted(mean, x.shape), fitted(inverse, x.shape))


def _denormalization(attributes: Fields, x: Variable, mean: Variable, inverse: Variable) -> Variable:
    return ops.plus(ops.element_divide(x, fitted(inverse, x.shape)), fitted(mean, x.shape))


def _dropout(attributes: Fields, x: Variable) -> Variable:
    return ops.dropout(x, attributes.one("dropoutRate", float)) if x.has_batch_axis else x


def _random(attributes: Fields, like: Variable | None = None) -> Variable:
    kind, numbers = (
        attributes.one("randomDistributionType", str),
        attributes.several("randomDistributionArgs", float),
    )
    if kind not in ("uniform", "normal", "gumbel", "bernoulli"):
        unsupported(f"random numbers of the kind {kind!r:.40}")
    require(len(numbers) == 1 + (kind != "bernoulli"), f"{len(numbers)} numbers describe its distribution")
    like = like or Constant(0, attributes.per_axis("newShape", int)[::-1])
    result: Variable = getattr(random, f"{kind}_like")(like, *numbers)
    return result


def _identity_matrix(attributes: Fields, like: Variable) -> Variable:
    if like.has_batch_axis or len(like.shape) != 2:
        unsupported("an identity matrix along the batch axis")
    _require_few(like.shape[0], "an identity matrix")
    return ops.one_hot(Constant(np.arange(like.shape[0])), like.shape[1])


def _error_count(attributes: Fields, z: Variable, labels: Variable, top: Variable | None = None) -> Variable:
    count = float(top.current().flat[0]) if isinstance(top, Stored) else 1
    require(1 <= count < 2**31, f"it cannot look among the {count} largest outputs")
    return total(metrics.classification_error(z, labels, Axis.all_static_axes(), int(count)))


def _logistic(attributes: Fields, p: Variable, labels: Variable, weights: Variable | None = None) -> Variable:
    if weights is None:
        return total(losses.binary_cross_entropy(p, labels))
    return losses.weighted_binary_cross_entropy(p, labels, weights)


def _unary(function: Callable[..., Variable]) -> Rule:
    return lambda attributes, x: function(x)


def _binary(function: Callable[..., Variable]) -> Rule:
    return lambda attributes, left, right: function(left, right)


def _filled(attributes: Fields, like: Any) -> Variable:
    return ops.plus(ops.zeros_like(like), attributes.one("fillValue", float))


RULES: dict[str, Rule] = {
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    "Reshape": _reshape,
    "TransposeAxes": _transpose,
    "Slice": _slice,
    "Splice": lambda attributes, *parts: ops.splice(*parts, axis=_axis(attributes.one("axis", int, str))),
    "ReduceElements": _reduce,
    "Pad": _pad,
    "TopK": _top,
    "OneHot": _one_hot,
    "Squeeze": _squeeze,
    "Gather": lambda attributes, indices, reference: ops.gather(reference, indices),
    **window_rules.RULES,
    **sequence_rules.RULES,
    "Clip": lambda attributes, x, low, high: ops.clip(x, low, high),
    "Select": lambda attributes, flag, then, otherwise: ops.element_select(flag, then, otherwise),
    "Times": _times,
    "TransposeTimes": lambda attributes, weights, x: ops.times_transpose(x, weights),
    "BatchNormalization": _batch_normalization,
    "PerDimMeanVarNormalization": _normalization,
    "PerDimMeanVarDeNormalization": _denormalization,
    "Dropout": _dropout,
    "RandomDistribution": _random,
    "ConstantOp": _filled,
    "EyeLikeOp": _identity_matrix,
    "SquaredError": lambda attributes, z, labels: total(losses.squared_error(z, labels)),
    "CrossEntropyWithSoftmax": lambda attributes, z, labels: total(
        losses.cross_entropy_with_softmax(z, labels, Axis.all_static_axes())
    ),
    "ClassificationError": _error_count,
    "Logistic": _logistic,
}
