"""A table's columns as ONNX inputs, and from those to a model's features."""

from collections.abc import Sequence

import numpy as np

from netsharp.backends.onnx.functions import cast, elementwise
from netsharp.backends.onnx.layout import concat
from netsharp.backends.onnx.values import Value, constant, input_value
from netsharp.backends.onnx.writing import Names
from netsharp.data.schema import NUMBER, Column
from netsharp.graph import BATCH
from netsharp.model.export.onnx_spellings import are_misread, codes_of
from netsharp.model.schema import Schema
from netsharp.model.tensors import INPUT


def columns_of(schema: Schema) -> Sequence[Column]:
    return schema.columns or (NUMBER,) * schema.feature_count


def is_text(column: Column) -> bool:
    return column.kind in ("category", "boolean")


def is_matrix(schema: Schema) -> bool:
    """Whether the export takes one matrix, and not an input for each column."""
    numbers = schema.is_plain or not any(map(is_text, columns_of(schema)))
    return schema.feature_names is None and numbers


def table_inputs(schema: Schema) -> tuple[list[Value], Value, dict[int, Value]]:
    """Gives the inputs, the features, and for each text input's position which of its cells are misread."""
    columns = columns_of(schema)
    if is_matrix(schema):
        matrix = input_value(INPUT, (BATCH, len(columns)), np.float32 if schema.is_plain else np.float64)
        return [matrix], _from_origins(matrix, columns), {}
    names = schema.feature_names or [f"x{position}" for position in range(schema.feature_count)]
    inputs = [
        input_value(name, (BATCH, 1), object if is_text(column) else _real_type(column))
        for name, column in zip(input_names(names, schema), columns, strict=True)
    ]
    features = [
        codes_of(x, column) if is_text(column) else _from_origins(x, [column])
        for x, column in zip(inputs, columns, strict=True)
    ]
    misread = {at: are_misread(inputs[at], features[at], x) for at, x in enumerate(columns) if is_text(x)}
    return inputs, concat(features, 1).named("features"), misread


def _real_type(column: Column) -> type[np.generic]:
    return np.float32 if column.is_plain else np.float64


def input_names(names: Sequence[str], schema: Schema) -> list[str]:
    """Each input keeps its name, unless an output has it, or it is empty, or a runtime would cut it short."""
    reserved = (*(y.name for y in schema.graph_outputs), "")
    free = Names([*names, *reserved])
    return [
        free.new(f"{name.replace(chr(0), '')}_input") if name in reserved or "\0" in name else name
        for name in names
    ]


def _from_origins(x: Value, columns: Sequence[Column]) -> Value:
    if any(origins := [column.origin for column in columns]):
        x = elementwise("Sub", x, constant(origins, np.float64, f"{x.name}/origin"))
    return cast(x, np.float32)
