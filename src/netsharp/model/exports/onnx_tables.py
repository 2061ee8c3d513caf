"""A table's columns as ONNX inputs, and from those to a model's features."""

import unicodedata
from collections.abc import Iterator, Sequence
from math import nan
from typing import Any

import numpy as np

from netsharp.backends.onnx.functions import cast, elementwise
from netsharp.backends.onnx.layout import concat
from netsharp.backends.onnx.values import Value, apply, constant, input_value
from netsharp.backends.onnx.writing import Names
from netsharp.data.categories import GAPS, GAPS_AMONG_VALUES, TRUTHS, matcher
from netsharp.data.kinds import NUMBER, UNSEEN, Column
from netsharp.graph import BATCH
from netsharp.model.predictor import PREDICTION
from netsharp.model.schema import Schema

INPUT = "input"
"""The only input of a model whose features have no names."""
_MIXED_CASE_GAPS = ("NaN", "NaT")


def columns_of(schema: Schema) -> Sequence[Column]:
    return schema.columns or (NUMBER,) * schema.feature_count


def is_text(column: Column) -> bool:
    return column.kind in ("category", "boolean")


def is_matrix(schema: Schema) -> bool:
    numbers = schema.is_plain or not any(map(is_text, columns_of(schema)))
    return schema.feature_names is None and numbers


def table_inputs(schema: Schema) -> tuple[list[Value], Value]:
    """The inputs, and the features."""
    columns = columns_of(schema)
    if is_matrix(schema):
        matrix = input_value(INPUT, (BATCH, len(columns)), np.float32 if schema.is_plain else np.float64)
        return [matrix], _from_origins(matrix, columns)
    inputs = [
        input_value(name, (BATCH, 1), object if is_text(column) else _real_type(column))
        for name, column in zip(_input_names(schema), columns, strict=True)
    ]
    features = [
        _codes(x, column) if is_text(column) else _from_origins(x, [column])
        for x, column in zip(inputs, columns, strict=True)
    ]
    return inputs, concat(features, 1).named("features")


def _real_type(column: Column) -> type[np.generic]:
    return np.float32 if column.is_plain else np.float64


def _input_names(schema: Schema) -> list[str]:
    """Each column's own, unless an output has it, or it is empty, or a runtime would cut it short."""
    names = schema.feature_names or [f"x{position}" for position in range(schema.feature_count)]
    reserved = (PREDICTION, schema.per_class, "")
    free = Names([*names, *reserved])
    return [
        free.new(f"{name.replace(chr(0), '')}_input") if name in reserved or "\0" in name else name
        for name in names
    ]


def _from_origins(x: Value, columns: Sequence[Column]) -> Value:
    if any(origins := [column.origin for column in columns]):
        x = elementwise("Sub", x, constant(origins, np.float64, f"{x.name}/origin"))
    return cast(x, np.float32)


def _codes(x: Value, column: Column) -> Value:
    is_boolean, match = column.kind == "boolean", matcher(column)
    words = [*TRUTHS, *sorted(GAPS_AMONG_VALUES)] if is_boolean else [*column.categories, *sorted(GAPS)]
    usual = (text for word in [*words, *_MIXED_CASE_GAPS] for text in _usual_spellings(word))
    codes = {text: match(text) for text in [*usual, *column.variants]}
    codes = {text: float(code) for text, code in codes.items() if code != UNSEEN}
    table: dict[str, Any] = {"keys_strings": list(codes), "values_floats": list(codes.values())}
    unknown = nan if is_boolean else float(UNSEEN)
    return apply("LabelEncoder", x, dtype=np.float32, default_float=unknown, **table).named(f"{x.name}/code")


def _usual_spellings(word: str) -> Iterator[str]:
    """ONNX can only look text up, so the differences that the readers see past are listed."""
    for cased in dict.fromkeys([word, word.lower(), word.upper(), word.title(), word.capitalize()]):
        yield from (cased, f" {cased}", f"{cased} ")
    yield from (f" {word} ", unicodedata.normalize("NFD", word))
    if word.lstrip("-").isdecimal():
        yield f"{word}.0"
