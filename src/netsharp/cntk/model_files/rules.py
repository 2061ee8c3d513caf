"""A rule for each saved operation, which calls `netsharp.cntk`. A file's axes run the other way round."""

from collections.abc import Callable
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np

from netsharp.cntk import losses, metrics, ops, random
from netsharp.cntk.axis import Axis
from netsharp.cntk.errors import NO_SEQUENCES
from netsharp.cntk.model_files import shape_rules, window_rules
from netsharp.cntk.model_files.saved_graph import ALIAS, Fields, unsupported
from netsharp.cntk.model_files.shape_rules import require_few
from netsharp.cntk.ops.legacy import elementwise_operations, fitted, total
from netsharp.cntk.variables import Constant, Stored, Variable
from netsharp.graph.node import require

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


def _times(attributes: Fields, weights: Variable, x: Variable) -> Variable:
    if attributes.one("inferInputRankToMap", int, default=-1) == _SUM_OVER_SEQUENCE:
        unsupported("a product that sums over a sequence", NO_SEQUENCES)
    if not (weights.shape and x.shape):
        return ops.element_times(x, weights)
    rank = attributes.one("outputRank", int)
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
    require_few(like.shape[0], "an identity matrix")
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
    **shape_rules.RULES,
    **window_rules.RULES,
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
