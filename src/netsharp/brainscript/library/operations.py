"""Arithmetic, products, reductions and changes of shape. Axes count from 1, and 0 means all of them."""

from collections.abc import Callable
from functools import partial
from math import ceil, floor, prod
from typing import Any

import netsharp.cntk as C
from netsharp import graph as g
from netsharp.brainscript.language.values import Value, describe, show_shape
from netsharp.brainscript.library.registry import BUILTINS, BuildContext, Nodes, OpenSizes, builtin
from netsharp.brainscript.limits import MAX_DIMENSIONS, MAX_OPERATIONS
from netsharp.cntk import Variable
from netsharp.cntk.core.functions import operation
from netsharp.cntk.ops.legacy import elementwise_operations, fitted, on_one_axis, total, with_rank
from netsharp.cntk.variables import Stored
from netsharp.frontends.diagnostics import Code, Mistake
from netsharp.graph import Node


def python_axis(axis: int) -> int:
    """Convert BrainScript's axis, which counts from the fastest, to Python's."""
    if axis < 0:
        raise Mistake(Code.UNSUPPORTED, "only `Slice` takes a negative axis, which is that of a sequence")
    if not 1 <= axis <= MAX_DIMENSIONS:
        raise Mistake(Code.SIZE, f"there is no axis {axis}", "axes count from 1")
    return -axis


def _with_axis(x: Variable, axis: int) -> Variable:
    return with_rank(x, -python_axis(axis)) if x.has_shape else x


def _broadcasting(op: Any, *nodes: Variable) -> Variable:
    """Apply an element-wise operation, after checking the shapes and inferring parameters' open sizes."""
    rank = max(len(x.shape) for x in nodes)
    known = [(1,) * (rank - len(x.shape)) + x.shape for x in nodes if x.has_shape]
    sizes = [set(along) - {1} for along in zip(*known, strict=True)]
    if any(len(along) > 1 for along in sizes):
        shapes = " and ".join(show_shape(x.shape) for x in nodes)
        raise Mistake(
            Code.SIZE, f"the shapes {shapes} do not fit", "along each axis, sizes must be equal or 1"
        )
    for x in nodes:
        if isinstance(x, Stored) and known:
            others = sizes[rank - len(x.shape) :]
            x.infer_shape(
                tuple(max(b, default=1) if a < 0 else a for a, b in zip(x.shape, others, strict=True))
            )
    result: Variable = op(*on_one_axis(nodes))
    return result


def _unary(op: Any, x: Variable) -> Value:
    return op(x)


def _binary(op: Any, a: Variable, b: Variable) -> Variable:
    return _broadcasting(op, a, b)


def _ternary(op: Any, a: Variable, b: Variable, c: Variable) -> Variable:
    return _broadcasting(op, a, b, c)


def _along(op: Any, x: Variable, *, axis: int | None = None) -> Value:
    return op(_with_axis(x, axis), python_axis(axis)) if axis else op(x)


def _rounding(op: Any, on_number: Callable[[float], float], x: Value) -> Value:
    """Round a node or a number. A number stays one, so that it can serve as a size."""
    if isinstance(x, float) and abs(x) < 1e300:
        return float(on_number(x))
    if not isinstance(x, Variable):
        raise Mistake(Code.TYPE, f"expected a node or a finite number, found {describe(x)}")
    return op(x)


_UNARY = elementwise_operations("ReLU RectifiedLinear Sigmoid Tanh ELU ExponentialLinearUnit StopGradient")
_UNARY |= elementwise_operations("Negate Reciprocal Exp Log Sqrt Abs Sin Cosine Sinh Cosh Asin Acos Atanh")
_UNARY |= {"Hardmax": C.hardmax, "Pass": C.alias, "SumColumnElements": C.reduce_sum, "SumElements": total}
_BINARY = elementwise_operations("Plus Minus ElementTimes Scale ColumnElementTimes DiagTimes ElementDivide")
_BINARY |= elementwise_operations("LogPlus Equal NotEqual Less LessEqual Greater GreaterEqual")
_BINARY |= {"CosDistance": C.cosine_distance}
_ALONG: dict[str, Any] = {
    "ReduceSum": C.reduce_sum,
    "ReduceMean": C.reduce_mean,
    "ReduceLogSum": C.reduce_log_sum_exp,
    "ReduceMax": C.reduce_max,
    "ReduceMin": C.reduce_min,
    "Softmax": C.softmax,
    "LogSoftmax": C.log_softmax,
}
BUILTINS.update({name: partial(_unary, op) for name, op in _UNARY.items()})
BUILTINS.update({name: partial(_binary, op) for name, op in _BINARY.items()})
BUILTINS.update({name: partial(_along, op) for name, op in _ALONG.items()})
BUILTINS.update(
    Floor=partial(_rounding, C.floor, floor),
    Ceil=partial(_rounding, C.ceil, ceil),
    Round=partial(_rounding, C.round, lambda x: floor(x + 0.5)),
    If=partial(_ternary, C.element_select),
    Clip=partial(_ternary, lambda low, high, x: C.clip(x, low, high)),
    PerDimMeanVarNormalization=partial(_ternary, C.per_dim_mean_variance_normalize),
    PerDimMeanVarDeNormalization=partial(_ternary, lambda x, mean, inverse: x / inverse + mean),
)
BUILTINS["BS.Boolean.If"] = BUILTINS["If"]
BUILTINS["BS.Boolean.And"] = BUILTINS["ElementTimes"]
BUILTINS["BS.Boolean.Or"] = partial(_binary, lambda a, b: a + b - a * b)
BUILTINS["BS.Boolean.Xor"] = partial(_binary, lambda a, b: a + b - 2 * a * b)
BUILTINS["BS.Boolean.Not"] = partial(_unary, lambda x: 1 - x)


@builtin("Times")
def times(a: Variable, b: Variable, *, output_rank: int = 1, infer_input_rank_to_map: int = -1) -> Variable:
    """The matrix product. A number scales, and a matrix may take all of an image's values as one column."""
    if not (a.shape and b.shape):
        return _broadcasting(C.element_times, a, b)
    inner = a.shape[: max(0, len(a.shape) - output_rank)]
    if a.has_shape and b.has_shape and b.shape[len(b.shape) - len(inner) :] != inner:
        if prod(inner) != prod(b.shape):
            message = f"cannot multiply {show_shape(a.shape)} by {show_shape(b.shape)}"
            help = (
                "`*` is the matrix product, as in `W * x` with W of [outputs x inputs]; `.*` is element-wise"
            )
            raise Mistake(Code.SIZE, message, help)
        b = fitted(b, inner)
    b, a = on_one_axis([b, a])
    return C.times(b, a, output_rank, infer_input_rank_to_map)


@builtin("TransposeTimes")
def transpose_times(a: Variable, b: Variable) -> Variable:
    if isinstance(a, Stored) and b.has_shape and b.shape:
        a.infer_shape((*a.shape[:-1], b.shape[-1]))
    return times(transposed(a, 1, 2), b)


@builtin("TransposeDimensions")
def transposed(x: Variable, axis1: int, axis2: int) -> Variable:
    return C.swapaxes(_with_axis(x, max(axis1, axis2)), python_axis(axis1), python_axis(axis2))


@builtin("Transpose")
def matrix_transposed(x: Variable) -> Variable:
    return transposed(x, 1, 2)


@operation("Dropout")
def _dropout_by(x: Node, rate: Node, stream: int = 0) -> Node:
    """Dropout whose rate is an operand, so that it can follow a schedule without being compiled again."""
    return g.dropout(x, g.reshape(rate, ()), stream)


@builtin("Dropout")
def dropout(x: Variable, context: BuildContext) -> Variable:
    if not x.has_batch_axis:
        raise Mistake(Code.UNSUPPORTED, "dropout is supported only for a node that depends on an input")
    context.has_dropout = True
    return C.alias(x) if context.dropout_rate is None else _dropout_by(x, context.dropout_rate)


@builtin("Splice", "RowStack")
def splice(nodes: Nodes, *, axis: int = 1) -> Variable:
    if len(nodes) > MAX_OPERATIONS:
        raise Mistake(Code.LIMIT, f"at most {MAX_OPERATIONS:,} nodes can be joined")
    return C.splice(*on_one_axis(nodes), axis=python_axis(axis))


@builtin("RowRepeat")
def row_repeat(x: Variable, count: int) -> Variable:
    return splice([x] * min(count, MAX_OPERATIONS + 1))


@builtin("Slice")
def sliced(
    begin_index: int, end_index: int, x: Variable, context: BuildContext, *, axis: int = 1
) -> Variable:
    if axis == -1:
        context.require_sequences()
        return C.sequence.slice(x, begin_index, end_index) if begin_index or end_index else C.alias(x)
    return C.slice(_with_axis(x, axis), python_axis(axis), begin_index, end_index)


@builtin("RowSlice")
def row_slice(begin_index: int, rows: int, x: Variable, context: BuildContext) -> Variable:
    return sliced(begin_index, begin_index + rows, x, context)


@builtin("NewReshape")
def reshape(x: Variable, shape: OpenSizes, *, begin_axis: int = 0, end_axis: int = 0) -> Variable:
    rank = len(x.shape)
    begin, end = begin_axis or 1, end_axis or rank + 1
    if not 1 <= begin <= end <= rank + 1:
        raise Mistake(Code.SIZE, f"{show_shape(x.shape)} has no axes from {begin} to before {end}")
    return C.reshape(x, [size or C.InferredDimension for size in shape], rank + 1 - end, rank + 1 - begin)


@builtin("ReshapeDimension")
def reshape_dimension(x: Variable, axis: int, shape: OpenSizes) -> Variable:
    return reshape(x, shape, begin_axis=axis, end_axis=axis + 1)


@builtin("FlattenDimensions")
def flatten_dimensions(x: Variable, axis: int, count: int) -> Variable:
    return reshape(x, (0,), begin_axis=axis, end_axis=axis + count)


@builtin("SplitDimension")
def split_dimension(x: Variable, axis: int, parts: int) -> Variable:
    return reshape_dimension(x, axis, (parts, 0))
