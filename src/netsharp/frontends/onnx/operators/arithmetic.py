"""Functions of each element, activations, reductions and products."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp import nn
from netsharp.frontends.onnx.files import TYPES
from netsharp.frontends.onnx.operators.shapes import for_one_row
from netsharp.frontends.onnx.rules import Ints, Labels, Site, Value, rule
from netsharp.graph.activations import normal_distribution
from netsharp.graph.node import require
from netsharp.nn import Tensor, where
from netsharp.nn import functional as F

_NARROW = {2: np.uint8, 3: np.int8, 4: np.uint16, 5: np.int16, 12: np.uint32, 13: np.uint64}
"""The integer types that lack some values of int32, by their numbers in ONNX."""
_MOST_EXACT = 1 << 22


def _unary(kind: str, function: Callable[[Tensor], Any], may_overflow: bool = False) -> None:
    @rule(kind, may_overflow=may_overflow)
    def apply(x: Tensor) -> Any:
        return x if x.is_stored and x.dtype == "float32" else function(x)


def _chained(kind: str, function: Callable[[Tensor, Tensor], Any], may_overflow: bool = False) -> None:
    @rule(kind, may_overflow=may_overflow)
    def apply(*operands: Tensor, site: Site) -> Any:
        return reduce(function, for_one_row(site, operands))


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    """That of integers is rounded towards zero."""
    if a.dtype == "float32":
        return a / b
    whole = a.abs() // b.abs()
    rest = a.abs() - whole * b.abs()  # rounding in the reals may have left it one off
    return (whole + (rest >= b.abs()) - (rest < 0)) * a.sign() * b.sign()


def _exact(site: Site, y: Tensor, largest: Tensor) -> Tensor:
    """An integer that was computed in reals, through values no further from 0 than `largest`."""
    reason = f"a product, mean or norm of integers passes {_MOST_EXACT:,}, beyond which it may not be exact"
    return site.lowerer.refusing(y.long(), largest >= float(_MOST_EXACT), reason)


for _name in ("Ceil", "Cos", "Erf", "Exp", "Expm1", "Floor", "Log", "Log1p", "Round", "Sign", "Sin", "Sqrt"):
    _unary(_name, getattr(Tensor, _name.lower()))
_unary("Abs", Tensor.abs, may_overflow=True)
_unary("Neg", operator.neg, may_overflow=True)
_unary("Reciprocal", lambda x: 1 / x)
_unary("Erfc", lambda x: 2 * normal_distribution(-math.sqrt(2) * x.node))  # tf2onnx writes it, for GELU
_unary("Tan", lambda x: x.sin() / x.cos())
_unary("Atan", Tensor.atan)
_unary("Sinh", lambda x: (x.expm1() - (-x).expm1()) / 2)
_unary("Cosh", lambda x: (x.exp() + (-x).exp()) / 2)
_unary("IsNaN", Tensor.isnan)
_unary("Not", Tensor.logical_not)
_unary("Relu", lambda x: x.relu() if x.dtype == "float32" else x.clamp(0))
_unary("Sigmoid", F.sigmoid)
_unary("Tanh", F.tanh)
_unary("Softplus", lambda x: g.softplus(x.node))
_unary("Softsign", F.softsign)
_unary("Mish", F.mish)
_unary("HardSwish", F.hardswish)

_chained("Add", operator.add, may_overflow=True)
_chained("Sum", operator.add)
_chained("Sub", operator.sub, may_overflow=True)
_chained("Mul", operator.mul, may_overflow=True)
_chained("Div", _quotient, may_overflow=True)
_chained("Max", Tensor.maximum)
_chained("Min", Tensor.minimum)
_chained("Equal", Tensor.eq)
_chained("Less", operator.lt)
_chained("LessOrEqual", operator.le)
_chained("Greater", operator.gt)
_chained("GreaterOrEqual", operator.ge)
_chained("And", Tensor.logical_and)
_chained("Or", Tensor.logical_or)
_chained("Xor", Tensor.ne)
_chained("PRelu", lambda x, slope: where(x < 0, x * slope, x))


@rule("Mean")
def mean(*operands: Tensor) -> Tensor:
    return reduce(operator.add, operands) / len(operands)


@rule("Pow", may_overflow=True)
def power(x: Tensor, exponent: Value, *, site: Site) -> Tensor:
    if isinstance(exponent, np.ndarray) and exponent.size == 1 and abs(exponent.item()) <= 64:
        y = x.pow(exponent.item()).view([1] * (exponent.ndim - x.ndim) + list(x.shape))
    else:
        y = x.float().pow(site.lowerer.tensor(exponent).float())
    if x.dtype == "float32" or y.dtype != "float32":
        return y
    # A logarithm and an exponential keep about six digits.
    y = site.lowerer.refusing(y, ~(y.abs() < 2.0**17), "a power of integers is too large to be exact")
    return (y + y.sign() / 4).long()


@rule("Mod", limit="of integers")
def modulo(a: Tensor, b: Tensor, *, site: Site, fmod: int = 0) -> Tensor:
    require(a.dtype != "float32", "only integers are supported")
    rest = site.lowerer.refusing(a - _quotient(a, b) * b, b == 0, "an integer is divided by zero")
    return rest if fmod else where(rest.sign() * b.sign() < 0, rest + b, rest)


@rule("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return ((x == -math.inf) & bool(detect_negative)) | ((x == math.inf) & bool(detect_positive))


@rule("Where")
def choose(condition: Tensor, a: Tensor, b: Tensor, *, site: Site) -> Any:
    condition, a, b = for_one_row(site, (condition, a, b))
    return b.masked_fill(condition, a)


@rule("Clip")
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    return x.clamp(min, max)


@rule("Cast")
def cast(x: Value, *, site: Site, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    if isinstance(x, Labels) and x.classes.dtype == object and to not in TYPES:
        return x
    require(to in TYPES, f"the type number {to} is not supported")
    stored = np.int64 if TYPES[to] == "int32" else TYPES[to]  # a constant may hold more than 32 bits
    if isinstance(x, Labels) and x.classes.dtype != object and to not in _NARROW:
        return replace(x, classes=x.classes.astype(stored))
    if isinstance(x, np.ndarray) and x.dtype.kind in "iu" and to not in _NARROW and x.size <= 64:
        return x.astype(stored)
    return _converted(site, site.lowerer.tensor(x), TYPES[to], _NARROW.get(to, np.int32))


@rule("CastLike")
def cast_like(x: Tensor, target: Tensor, *, site: Site, saturate: int = 1, round_mode: str = "up") -> Any:
    return _converted(site, x, target.dtype, np.uint8 if target.dtype == "uint8" else np.int32)


def _converted(site: Site, x: Tensor, dtype: str, whole: Any) -> Any:
    if x.is_stored:
        return x.numpy().astype(dtype)
    if (x.dtype, dtype) == ("bool", "int32"):  # a model checks the indices that were cast from reals
        return x.float().long()
    if dtype in ("float32", "bool") or x.dtype in ("bool", np.dtype(whole).name):
        return x.to(dtype)
    limits, reals = np.iinfo(whole), x.float()
    fits = (reals >= float(limits.min)) & (reals < min(limits.max + 1.0, 2.0**31))
    reason = f"a number is outside the range of {limits.dtype}, to which the network converts it"
    return site.lowerer.refusing(x.long(), ~fits, reason).to(dtype)


# Activations that have settings


@rule("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@rule("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@rule("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.celu(x, alpha)


@rule("Selu")
def selu(x: Tensor, *, alpha: float = 1.67326319217681885, gamma: float = 1.05070102214813232) -> Tensor:
    return gamma * F.elu(x, alpha)


@rule("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return F.gelu(x, approximate)


@rule("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * (alpha * x).sigmoid()


@rule("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (alpha * x + beta).clamp(0, 1)


@rule("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


def _along_an_axis(kind: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @rule(kind)
    def apply(x: Tensor, *, site: Site, axis: int | None = None) -> Tensor:
        if x.is_stored:
            return x
        if site.lowerer.opset >= 13:
            return function(x, -1 if axis is None else axis)
        return function(x.flatten(1 if axis is None else axis), -1).view(x.shape)  # all axes from it on


def _log_softmax(x: Tensor, axis: int) -> Any:
    """The largest term, which is 1, stays out of the sum, so that a result near 0 keeps its digits."""
    shifted = x - x.amax(axis, True).detach()
    is_top = (shifted == 0).float()
    return shifted - ((shifted.exp() - is_top).sum(axis, True) + (is_top.sum(axis, True) - 1)).log1p()


_along_an_axis("Softmax", F.softmax)
_along_an_axis("LogSoftmax", _log_softmax)


# Reductions


def _reduction(
    kind: str, function: Callable[[Tensor, Ints], Tensor], of_nothing: float, may_overflow: bool = False
) -> None:
    """The function keeps the axes that it reduces."""

    @rule(kind, may_overflow=may_overflow)
    def apply(
        x: Tensor, axes: Ints | None = None, *, site: Site, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        require(all(-x.ndim <= axis < x.ndim for axis in axes or ()), f"{list(x.shape)} has no axes {axes}")
        chosen = [axis % x.ndim for axis in axes or range(0 if noop_with_empty_axes else x.ndim)]
        shape = [
            1 if at in chosen else size for at, size in enumerate(x.shape) if keepdims or at not in chosen
        ]
        if x.is_stored:
            return np.broadcast_to(
                np.array(of_nothing > 0 if x.dtype == "bool" else of_nothing).astype(x.dtype), shape
            )
        y = function(x, chosen).view(shape)
        if y.dtype == "float32" and x.dtype != "float32":
            return _exact(site, y, x.float().abs().sum(chosen, True))
        return y if may_overflow else y.to(x)


def _mean(x: Tensor, axes: Ints) -> Tensor:
    if x.dtype == "float32":
        return x.mean(axes, True)
    # The half keeps a whole mean from being rounded to just under itself, and then cut to one less.
    total = x.float().sum(axes, True)
    return (total + total.sign() / 2) / math.prod(x.shape[axis] for axis in axes)


def _log_sum_exp(x: Tensor, axes: Ints) -> Tensor:
    return where(x.amax(axes, True) == -math.inf, -math.inf, x.logsumexp(axes, True))


_reduction("ReduceSum", lambda x, axes: x.sum(axes, True), 0, may_overflow=True)
_reduction("ReduceSumSquare", lambda x, axes: x.square().sum(axes, True), 0, may_overflow=True)
_reduction("ReduceL1", lambda x, axes: x.abs().sum(axes, True), 0, may_overflow=True)
_reduction(
    "ReduceProd", lambda x, axes: reduce(lambda y, at: y.prod(at, True), axes, x), 1, may_overflow=True
)
_reduction("ReduceL2", lambda x, axes: x.float().norm(2, axes, True), 0)
_reduction("ReduceMean", _mean, math.nan)
_reduction("ReduceMax", lambda x, axes: x.amax(axes, True), -math.inf)
_reduction("ReduceMin", lambda x, axes: x.amin(axes, True), math.inf)
_reduction("ReduceLogSum", lambda x, axes: x.sum(axes, True).log(), -math.inf)
_reduction("ReduceLogSumExp", _log_sum_exp, -math.inf)


def _place_of_extreme(kind: str, function: Callable[..., Tensor]) -> None:
    @rule(kind)
    def apply(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        if select_last_index:
            return x.shape[axis] - 1 - function(x.flip(axis), axis, keepdims)
        return function(x, axis, keepdims)


_place_of_extreme("ArgMax", Tensor.argmax)
_place_of_extreme("ArgMin", Tensor.argmin)


@rule("TopK")
def top_k(x: Tensor, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    require(0 < k <= min(x.shape[axis], 1024), f"k must be from 1 to {min(x.shape[axis], 1024):,}, not {k}")
    values, places = x.topk(k, axis, bool(largest))
    return values, places


@rule("CumSum", may_overflow=True)
def cumulative_sum(x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    x = x.flip(axis) if reverse else x
    if exclusive:
        x = Tensor(g.slice_axis(g.pad(x.node, axis, 1, 0), axis, 0, x.shape[axis]))
    return x.cumsum(axis).flip(axis) if reverse else x.cumsum(axis)


# Products


@rule("MatMul")
def multiply_matrices(a: Tensor, b: Tensor, *, site: Site) -> Tensor:
    return a @ b if a.dtype == "float32" else _exact(site, a @ b, a.float().abs() @ b.float().abs())


@rule("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    require(a.dtype == "float32", "only reals are supported")
    swaps = transA and a.ndim > 1
    if a.is_stored or b.is_stored:
        rows = (*a.shape[:-2], a.shape[-1]) if swaps else a.shape[:-1]
        if 0 in (shape := (*rows, b.shape[0 if transB else 1])):
            return np.zeros(shape, np.float32)
        y = Tensor(g.broadcast(g.constant(0), shape))
    else:
        y = (a.transpose(-2, -1) if swaps else a) @ (b.t() if transB else b)
    y = y if alpha == 1 else alpha * y
    return y if c is None or not beta else y.add(c, alpha=beta)


@rule("Einsum", limit="without a repeated letter in one operand")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    require(all(x.dtype == "float32" for x in operands), "only reals are supported")
    return nn.einsum(equation, *operands)
