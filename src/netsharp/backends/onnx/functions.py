"""The graph's scalar functions and casts as ONNX operators."""

from math import isnan, prod

import numpy as np
from numpy.typing import DTypeLike
from onnx.helper import np_dtype_to_tensor_dtype

from netsharp.backends.onnx.layout import expand, reshape, unexpanded
from netsharp.backends.onnx.values import Sizes, Value, apply, constant, has_batch
from netsharp.graph.layout import broadcast_shapes

_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negate": "Neg",
    "abs": "Abs",
    "exp": "Exp",
    "log": "Log",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
    "sin": "Sin",
    "cos": "Cos",
    "floor": "Floor",
    "and": "And",
    "or": "Or",
    "not": "Not",
}
_COMPARISONS = {"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal"}


def scalar_function(name: str, *operands: Value) -> Value | None:
    """Applies one of the graph's scalar functions, or gives None if ONNX lacks it."""
    if name == "stop_gradient":
        return operands[0]
    if name == "select":
        return select(*operands)
    if name in ("maximum", "minimum"):
        return _extreme(name == "maximum", *operands)
    if name == "equal" and operands[0] is operands[1] and operands[0].dtype == np.float32:
        return elementwise("Not", elementwise("IsNaN", operands[0], dtype=bool))
    if name in _COMPARISONS:
        return elementwise(_COMPARISONS[name], *operands, dtype=bool)
    return elementwise(_OPERATORS[name], *operands) if name in _OPERATORS else None


def elementwise(operator: str, *operands: Value | float, dtype: DTypeLike | None = None) -> Value:
    """Applies an operator with broadcasting. Numbers, and by default the result, get the last one's type."""
    own = next(x.dtype for x in reversed(operands) if isinstance(x, Value))
    values = [x if isinstance(x, Value) else constant(x, own) for x in operands]
    shape, values = _joint_shape(values), list(map(unexpanded, values))
    if earlier := _before_reshaping(values):
        result = apply(operator, *earlier, shape=_joint_shape(earlier), dtype=dtype or own)
        return expand(reshape(result, _joint_shape(values)), shape)
    return expand(apply(operator, *values, shape=_joint_shape(values), dtype=dtype or own), shape)


def _joint_shape(values: list[Value]) -> Sizes:
    return broadcast_shapes([x.shape for x in values])


def _before_reshaping(values: list[Value]) -> list[Value] | None:
    """Moves the operands to before a reshape, if it can, so that a bias and an activation meet their Conv."""
    varying = [x for x in values if not x.is_constant]
    if len(varying) != 1 or varying[0].operator != "Reshape" or varying[0].shape != _joint_shape(values):
        return None
    (reshaped,), source = varying, varying[0].operands[0]
    keeps_rows = has_batch(source.shape[:1]) and source.shape[:1] == reshaped.shape[:1]
    if not keeps_rows or has_batch(source.shape[1:]):
        return None
    moved = [source if x is reshaped else _relaid(x, reshaped.shape[1:], source.shape[1:]) for x in values]
    grows = (x.is_constant and prod(y.shape) > prod(x.shape) for x, y in zip(values, moved, strict=True))
    return None if any(grows) else moved


def _relaid(x: Value, old: Sizes, new: Sizes) -> Value:
    """Reshapes a constant for rows of another shape, with size 1 along the axes where it doesn't vary."""
    if x.array.size == 1:
        return reshape(x, ())
    array = np.broadcast_to(x.array, (1, *old)).reshape(1, *new)
    for axis in range(array.ndim):
        if (array == (first := array.take([0], axis))).all():
            array = first
    return constant(array, name=x.name)


def number_in(x: Value) -> float | None:
    """The constant that fills the value, if a single one does."""
    x = unexpanded(x)
    return x.array.item() if x.is_constant and x.array.size == 1 else None


def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    if condition.operator == "Not":
        return select(condition.operands[0], if_false, if_true)
    if if_true.dtype == bool:  # ONNX Runtime has no Where for these
        return cast(select(condition, cast(if_true, np.uint8), cast(if_false, np.uint8)), bool)
    return elementwise("Where", condition, if_true, if_false)


def _extreme(is_maximum: bool, a: Value, b: Value) -> Value:
    """The maximum or minimum, which is `b` for a NaN. Runtimes disagree on what Max and Min make of one."""
    if a.dtype != np.float32:
        return elementwise("Max" if is_maximum else "Min", a, b)
    limit = number_in(a)
    if limit is None or isnan(limit):
        return select(elementwise("Greater" if is_maximum else "Less", a, b, dtype=bool), a, b)
    if b.operator == "Clip" and (low := b.operands[1].array.item()) <= limit and not is_maximum:
        return clip(b.operands[0], low, min(limit, b.operands[2].array.item()))
    return clip(b, limit, np.inf) if is_maximum else clip(b, -np.inf, limit)


def clip(x: Value, low: float, high: float) -> Value:
    return elementwise("Clip", x, low, high)


def cast(x: Value, dtype: DTypeLike) -> Value:
    """Casts as ONNX does, which leaves open what becomes of a real that the new type can't hold."""
    to = np_dtype_to_tensor_dtype(np.dtype(dtype))
    return x if x.dtype == dtype else apply("Cast", x, dtype=dtype, to=to)


def saturating_cast(x: Value, dtype: DTypeLike) -> Value:
    """Casts as the graph's `Cast` does."""
    if x.dtype == np.float32 and np.dtype(dtype).kind in "iu":
        known = select(elementwise("IsNaN", x, dtype=bool), constant(0, np.float32), x)
        limits = np.iinfo(np.dtype(dtype).name)
        x = clip(cast(known, np.float64), limits.min, limits.max)  # float32 can't hold int32's largest
    return cast(x, dtype)
