"""Refusing the rows that a model refuses, and those that the export would misread.

ONNX has no assertion, but an index outside a table is an error.
"""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from math import inf, nan, prod

import numpy as np

from netsharp.backends.onnx.functions import cast, elementwise, select
from netsharp.backends.onnx.layout import concat, reshape, take
from netsharp.backends.onnx.values import Value, apply, constant
from netsharp.graph import BATCH
from netsharp.model.predictor import numbers_among
from netsharp.model.schema import Schema

_MISREAD = "refuse known text in an unusual spelling; mend its spacing or case (idx is its input, from 1)"


def with_refusal(
    outputs: Mapping[str, Value], faults: Sequence[Value], misread: Mapping[int, Value], schema: Schema
) -> dict[str, Value]:
    """The outputs, made to depend on a lookup that fails for a row that has any of the `faults`.

    ONNX has no assertion, but an index outside a table is an error. A runtime that lets it pass gives NaN.
    """
    if schema.task:
        faults = [*faults, _is_beyond(outputs[numbers_among(outputs)])]
    if not faults:
        return dict(outputs)
    is_refused = reduce(partial(elementwise, "Or"), map(_in_any_column, faults))
    zeros = take(constant([0], np.int64), cast(is_refused, np.int64)).named(_reason(schema))
    if misread:
        # A runtime's message has the index, which thus tells the input.
        numbers = constant([position + 1 for position in misread], np.int32)
        marks = elementwise("Mul", cast(concat(list(misread.values()), 1), np.int32), numbers)
        at_fault = apply("ReduceMax", marks, shape=(BATCH,), axes=[1], keepdims=0)
        zeros = elementwise("Add", zeros, take(constant([0], np.int64), at_fault).named(_MISREAD))
        is_refused = elementwise("Or", is_refused, cast(at_fault, bool))

    def guarded(y: Value) -> Value:
        by_row = (BATCH, *[1] * (len(y.shape) - 1))
        y = elementwise("Or" if y.dtype == bool else "Add", y, reshape(cast(zeros, y.dtype), by_row))
        return select(reshape(is_refused, by_row), constant(nan, np.float32), y) if y.dtype.kind == "f" else y

    return {name: guarded(y) for name, y in outputs.items()}


def _reason(schema: Schema) -> str:
    """The name of the node that fails, which runtimes put in their message."""
    if schema.takes_tensors:
        return "refuse an index outside its table, or a number that is not finite or far out of range"
    gap, percentage = ", missing" * (not schema.takes_gaps), ", 12 for 12%" * bool(schema.percentages)
    return f"refuse a number that is infinite{gap}{percentage} or far out of range"


def unusable_numbers(features: Value, schema: Schema) -> Value:
    """Which values of a float input the model refuses."""
    limits: Value | float = inf
    if schema.percentages:
        columns = schema.columns or ()
        if any(origins := [column.origin if column.reach < inf else 0 for column in columns]):
            features = elementwise("Add", features, constant(origins, np.float32))
        reaches = np.array([column.reach for column in columns], np.float32)
        limits = constant(np.nextafter(reaches, inf), np.float32, "limits")
    if schema.takes_gaps:
        return elementwise("GreaterOrEqual", elementwise("Abs", features), limits, dtype=bool)
    return _is_beyond(features, limits)


def _is_beyond(x: Value, limits: Value | float = inf) -> Value:
    """Whether each value is NaN, or has reached its limit."""
    return elementwise("Not", elementwise("Less", elementwise("Abs", x), limits, dtype=bool))


def _in_any_column(flags: Value) -> Value:
    if len(flags.shape) == 1:
        return flags
    flags = reshape(flags, (BATCH, prod(flags.shape[1:])))
    return cast(apply("ReduceMax", cast(flags, np.uint8), shape=(BATCH,), axes=[1], keepdims=0), bool)
