"""What a request's JSON may hold for a model, as JSON Schema, and the checks that follow from that."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import core_schema as core

from netsharp.data.dataset import TensorSpec
from netsharp.data.schema import CLOCK, ISO_DATE, Column
from netsharp.graph.padding import STEPS
from netsharp.model import Schema
from netsharp.model.tensors import WHOLE_RANGES

_LARGEST = 3.4e38
_MOST_EXAMPLES = 20
_MOST_EXAMPLE_VALUES = 20_000
_EXAMPLE_STEPS = 5
_DATE, _TIME = f"^{ISO_DATE}$", f"^{CLOCK}$"
_PERCENTAGE = r"^-?[0-9]{1,20}(\.[0-9]{1,20})? ?%$"


class Cell(NamedTuple):
    """What one value may be: in words, and as JSON Schema's types and limits."""

    expected: str
    types: list[str]
    limits: dict[str, Any]


_RANGE = {"minimum": -_LARGEST, "maximum": _LARGEST}
_CELLS = {
    "number": Cell("a number within float32's range", ["number"], _RANGE),
    "percentage": Cell(
        'a share such as 0.12, or text such as "12%"',
        ["number", "string"],
        {**_RANGE, "pattern": _PERCENTAGE},
    ),
    "category": Cell("a category, as text or a number", ["string", "integer", "number", "boolean"], {}),
    "boolean": Cell(
        'true or false, 1 or 0, or text such as "yes"',
        ["boolean", "string", "integer"],
        {"minimum": 0, "maximum": 1},
    ),
    "date": Cell('a date such as "2024-12-31" or "2024-12-31T23:59:00Z"', ["string"], {"pattern": _DATE}),
    "text": Cell("text", ["string"], {}),
    "time": Cell('a time such as "23:59" or "23:59:30"', ["string"], {"pattern": _TIME}),
}


def check_for(described: dict[str, Any]) -> core.CoreSchema:
    """Translate the JSON Schema of this module to a check, so that the server keeps to its document."""
    types, limits = described["type"], {"ge": described.get("minimum"), "le": described.get("maximum")}
    if types == "object":
        fields = described["properties"].items()
        return core.typed_dict_schema({name: core.typed_dict_field(check_for(x)) for name, x in fields})
    if "prefixItems" in described:
        return core.tuple_schema(list(map(check_for, described["prefixItems"])))
    if types == "array":
        least, most = described["minItems"], described.get("maxItems")
        return core.list_schema(
            check_for(described["items"]), min_length=least, max_length=most, fail_fast=True
        )
    whole_real = core.chain_schema([core.float_schema(strict=True), core.int_schema(**limits)])  # such as 3.0
    checks: dict[str, list[Any]] = {
        "string": [core.str_schema(strict=True, pattern=described.get("pattern"))],
        "boolean": [core.bool_schema(strict=True)],
        "number": [core.float_schema(strict=True, **limits)],
        "integer": [core.int_schema(strict=True, **limits), whole_real],
    }
    check = core.union_schema([x for name in types for x in checks.get(name, ())], mode="left_to_right")
    return core.nullable_schema(check) if "null" in types else check


class RowFormat:
    """A table's row in JSON. It is an object if the model's columns have names, and else a list."""

    def __init__(self, schema: Schema) -> None:
        self.names, self.columns = schema.feature_names, schema.all_columns
        self.is_matrix = not self.names and all(_form(column) == "number" for column in self.columns)
        self._allows_gaps, self._ranges = schema.takes_gaps, schema.ranges

    def expected(self, position: int) -> str:
        gaps = ", or null for a gap" if self._allows_gaps else " (this model has no value to put in a gap)"
        return _CELLS[_form(self.columns[position])].expected + gaps

    def json_schema(self) -> dict[str, Any]:
        width = len(self.columns)
        listed = {"type": "array", "minItems": width, "maxItems": width}
        if self.is_matrix:
            return {**listed, "items": self._described(0)}
        cells = list(map(self._described, range(width)))
        if not self.names:
            return {**listed, "prefixItems": cells}
        return {
            "type": "object",
            "properties": dict(zip(self.names, cells, strict=True)),
            "required": self.names,
        }

    def example(self) -> Any:
        ranges = self._ranges
        middles = ((ranges.low + ranges.high) / 2).tolist() if ranges else [x.origin for x in self.columns]
        cells = list(map(_example, self.columns, middles))
        return dict(zip(self.names, cells, strict=True)) if self.names else cells

    def _described(self, position: int) -> dict[str, Any]:
        column = self.columns[position]
        cell = _CELLS[_form(column)]
        known = {"examples": column.categories[:_MOST_EXAMPLES]} if column.categories else {}
        types = [*cell.types, "null"] if self._allows_gaps else cell.types
        return {"type": types, "description": self.expected(position), **cell.limits, **known}


def tensor_cell(spec: TensorSpec) -> Cell:
    if spec.dtype == "float32":
        expected, types, limits = number = _CELLS["number"]
        return Cell(f"{expected}, or null for a gap", [*types, "null"], limits) if spec.gaps else number
    if spec.dtype == "bool":
        return Cell("true or false", ["boolean"], {})
    low, high = WHOLE_RANGES[spec.dtype]
    return Cell(f"a whole number within {spec.dtype}'s range", ["integer"], {"minimum": low, "maximum": high})


def tensor_schema(
    spec: TensorSpec, is_nullable: bool = False, most_steps: int | None = None
) -> dict[str, Any]:
    """Describe one row of a named input or output, as nested lists."""
    cell = tensor_cell(spec)
    described = {"type": [*cell.types, *["null"] * is_nullable], **cell.limits}
    for size in reversed(spec.shape):
        steps = {"minItems": 1, "maxItems": most_steps} if most_steps else {"minItems": 0}
        limits = steps if size == STEPS else {"minItems": size, "maxItems": size}
        described = {"type": "array", **limits, "items": described}
    return described


def example_body(schema: Schema) -> dict[str, Any] | None:
    """A request for one row. A model of tensors gets zeros, or None if there would be too many."""
    if not schema.takes_tensors:
        return {"rows": [RowFormat(schema).example()]}
    # A sequence may have any length, but an ONNX file's open axis is known to work only at the longest.
    specs = [
        x.sized(min(_EXAMPLE_STEPS, schema.longest) if x.lengths else schema.longest) for x in schema.inputs
    ]
    if sum(prod(x.shape) for x in specs) > _MOST_EXAMPLE_VALUES:
        return None
    return {"inputs": {x.name: np.zeros((1, *x.shape), x.dtype).tolist() for x in specs}}


def _form(column: Column) -> str:
    return "percentage" if column.is_percentage else column.kind


def _example(column: Column, middle: float) -> Any:
    if column.kind == "category":
        return column.categories[0] if column.categories else None
    if column.kind == "text":
        return "some words"
    if column.kind in ("date", "time"):
        return column.spelled(middle, str)
    return True if column.kind == "boolean" else float(f"{middle:.12g}")
