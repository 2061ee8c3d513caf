"""Fusing biases, scales and batch norm into the layers beside them, as runtimes like to find them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import isclose, prod

import numpy as np

from netsharp.backends.onnx.functions import number_in
from netsharp.backends.onnx.layout import reshape
from netsharp.backends.onnx.values import Value, apply, constant, has_batch, walk
from netsharp.graph import Array

_LARGEST_FACTOR = 1e12
"""A larger factor, or a smaller one than its reciprocal, could take weights out of float32's range."""


def fuse(roots: Sequence[Value]) -> list[Value]:
    values = walk(roots)
    uses = Counter([*roots, *(operand for value in values for operand in value.operands)])
    new: dict[Value, Value] = {}
    shared: set[Value] = set()  # fusing into one of these would compute it twice
    for old in values:
        operands = tuple(new[operand] for operand in old.operands)
        value = old if operands == old.operands else replace(old, operands=operands)
        if (fused := _fused(value, shared)) is not None:
            value = fused.named(old.name)
        new[old] = value
        if uses[old] > 1:
            shared.add(value)
    return [new[root] for root in roots]


def _fused(value: Value, shared: set[Value]) -> Value | None:
    match value.operator, value.operands:
        case "Reshape", [x, _] if x.operator == "Reshape" or x.shape == value.shape:
            return reshape(x, value.shape)
        case "MatMul", [x, weights] if weights.is_constant and len(x.shape) == 2:
            return _with_scaled_rows(value, x, weights)
        case "Where", [Value("IsNaN", [tested]), fills, x] if tested is x and fills.is_constant:
            return _imputed(x, fills) if x.shape == value.shape else None
        case "Add" | "Mul", [a, b] if a.is_constant != b.is_constant:
            x, fixed = (b, a) if a.is_constant else (a, b)
        case "Sub", [x, fixed] if fixed.is_constant:
            pass
        case _:
            return None
    if x.shape != value.shape or x.dtype != np.float32:
        return None
    if value.operator == "Mul" and (mean := _mean(x, number_in(fixed))):
        return mean
    numbers = _by_channel(fixed, x)
    if numbers is None:
        return None
    if value.operator == "Mul":
        return _scaled(x, numbers, np.zeros_like(numbers), shared) if _is_tame(numbers) else None
    return _scaled(x, np.ones_like(numbers), -numbers if value.operator == "Sub" else numbers, shared)


def _by_channel(fixed: Value, x: Value) -> Array | None:
    """The constant's number for each place on x's second axis, if it varies along no other."""
    if len(x.shape) < 2 or has_batch(x.shape[1:2]):
        return None
    shape = (1,) * (len(x.shape) - len(fixed.shape)) + fixed.shape
    return np.broadcast_to(fixed.array.ravel(), x.shape[1]) if prod(shape) == shape[1] else None


def _is_tame(factors: Array) -> bool:
    sizes = np.abs(factors[factors != 0])
    return bool(((sizes > 1 / _LARGEST_FACTOR) & (sizes < _LARGEST_FACTOR)).all())


def _scaled(x: Value, factors: Array, shifts: Array, shared: set[Value]) -> Value | None:
    """Rewrites `x * factors + shifts` as x's own operator with other weights, if it can."""
    if x in shared:
        return None
    if x.operator == "MaxPool" and (factors >= 0).all():
        inner = _scaled(x.operands[0], factors, shifts, shared)
        return inner and replace(x, operands=(inner,))
    is_dense = x.operator in ("MatMul", "Gemm") and len(x.shape) == 2
    if not (is_dense or x.operator == "Conv") or not x.operands[1].is_constant:
        return None
    source, weights, *biases = x.operands
    along = factors if is_dense else factors.reshape(-1, *[1] * (len(weights.shape) - 1))
    total = constant(
        shifts + (biases[0].array * factors if biases else 0),
        name=weights.layer and f"{weights.layer}/biases",
    )
    operands = source, constant(weights.array * along, name=weights.name), total
    return replace(x, operator="Gemm" if is_dense else "Conv", operands=operands)


def _imputed(x: Value, fills: Value) -> Value | None:
    """Fills gaps with an Imputer, because ONNX Runtime's Where takes as long as a dense layer does."""
    numbers = _by_channel(fills, x) if len(x.shape) == 2 else None
    if numbers is None:
        return None
    return apply("Imputer", x, imputed_value_floats=numbers.tolist(), replaced_value_float=np.nan)


def _with_scaled_rows(product: Value, x: Value, weights: Value) -> Value | None:
    """Moves a factor for each input into the weights. An offset stays out: it would cancel their digits."""
    if x.operator != "Mul" or not x.operands[1].is_constant or x.operands[0].shape != x.shape:
        return None
    factors = _by_channel(x.operands[1], x)
    if factors is None or not _is_tame(factors):
        return None
    return replace(
        product, operands=(x.operands[0], constant(weights.array * factors[:, None], name=weights.name))
    )


def _mean(x: Value, factor: float | None) -> Value | None:
    """Rewrites `x * factor` as a mean, if x is a sum and the factor is one over its count."""
    if factor is None:
        return None
    if x.operator == "Reshape":
        mean = _mean(x.operands[0], factor)
        return mean and reshape(mean, x.shape)
    if x.operator == "Mul" and x.operands[0].operator == "AveragePool":
        cells = number_in(x.operands[1])
        return x.operands[0] if cells and isclose(cells * factor, 1, rel_tol=1e-6) else None
    if x.operator != "ReduceSum":
        return None
    source, axes = x.operands[0], x.operands[1].array.tolist()
    sizes = tuple(source.shape[axis] for axis in axes)
    if has_batch(sizes) or not isclose(prod(sizes) * factor, 1, rel_tol=1e-6):
        return None
    if len(source.shape) == 4 and axes == [2, 3]:
        return apply("GlobalAveragePool", source, shape=x.shape)
    return apply("ReduceMean", source, shape=x.shape, axes=axes)
