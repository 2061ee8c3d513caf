"""Refusing the rows that a model refuses, and those that the export would misread.

ONNX has no assertion, but an index outside a table is an error.
"""

from collections.abc import Mapping
from math import inf, nan

import numpy as np

from netsharp.backends.onnx.functions import cast, elementwise, select
from netsharp.backends.onnx.layout import concat, reshape, take
from netsharp.backends.onnx.values import Value, apply, constant
from netsharp.graph import BATCH
from netsharp.model.schema import Schema

_MISREAD = "refuse known text in an unusual spelling; mend its spacing or case (idx is its input, from 1)"


def with_refusal(
    answer: Value, features: Value, misread: Mapping[int, Value], schema: Schema
) -> tuple[Value, Value]:
    """The answer's real numbers, and an int64 zero for each row, which other outputs must depend on.

    A runtime that lets the index pass still gives NaN.
    """
    is_refused = elementwise(
        "Or", _in_any_column(_are_unusable(features, schema)), _in_any_column(_beyond(answer))
    )
    zeros = take(constant([0], np.int64), cast(is_refused, np.int64)).named(_reason(schema))
    if misread:
        # A runtime's message has the index, which thus tells the input.
        numbers = constant([position + 1 for position in misread], np.int32)
        marks = elementwise("Mul", cast(concat(list(misread.values()), 1), np.int32), numbers)
        at_fault = apply("ReduceMax", marks, shape=(BATCH,), axes=[1], keepdims=0)
        zeros = elementwise("Add", zeros, take(constant([0], np.int64), at_fault).named(_MISREAD))
        is_refused = elementwise("Or", is_refused, cast(at_fault, bool))
    by_row = (BATCH, *[1] * (len(answer.shape) - 1))
    answer = elementwise("Add", answer, reshape(cast(zeros, np.float32), by_row))
    return select(reshape(is_refused, by_row), constant(nan, np.float32), answer), zeros


def _reason(schema: Schema) -> str:
    """The name of the node that fails, which runtimes put in their message."""
    gap, percentage = ", missing" * (not schema.takes_gaps), ", 12 for 12%" * bool(schema.percentages)
    return f"refuse a number that is infinite{gap}{percentage} or far out of range"


def _are_unusable(features: Value, schema: Schema) -> Value:
    limits: Value | float = inf
    if schema.percentages:
        columns = schema.columns or ()
        if any(origins := [column.origin if column.reach < inf else 0 for column in columns]):
            features = elementwise("Add", features, constant(origins, np.float32))
        reaches = np.array([column.reach for column in columns], np.float32)
        limits = constant(np.nextafter(reaches, inf), np.float32, "limits")
    if schema.takes_gaps:
        return elementwise("GreaterOrEqual", elementwise("Abs", features), limits, dtype=bool)
    return _beyond(features, limits)


def _beyond(x: Value, limits: Value | float = inf) -> Value:
    """NaN is, too."""
    return elementwise("Not", elementwise("Less", elementwise("Abs", x), limits, dtype=bool))


def _in_any_column(flags: Value) -> Value:
    if len(flags.shape) == 1:
        return flags
    return cast(apply("ReduceMax", cast(flags, np.uint8), shape=(BATCH,), axes=[1], keepdims=0), bool)
