"""What a request's JSON may hold for a model: each check, and beside it the same as JSON Schema."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import core_schema as core

from netsharp.data.dataset import TensorSpec
from netsharp.data.schema import CLOCK, ISO_DATE, Column
from netsharp.model import Schema
from netsharp.model.tensors import WHOLE_RANGES

_LARGEST = 3.4e38
_MOST_EXAMPLES = 20
_MOST_EXAMPLE_VALUES = 20_000
_DATE, _TIME = f"^{ISO_DATE}$", f"^{CLOCK}$"
_PERCENTAGE = r"^-?[0-9]{1,20}(\.[0-9]{1,20})? ?%$"


class Cell(NamedTuple):
    """What one value may be: in words, as a check, and as JSON Schema's types and limits."""

    expected: str
    check: core.CoreSchema
    types: list[str]
    limits: dict[str, Any]


_TEXT, _TRUTH = core.str_schema(strict=True), core.bool_schema(strict=True)
_NUMBER = core.float_schema(strict=True, ge=-_LARGEST, le=_LARGEST)
_RANGE = {"minimum": -_LARGEST, "maximum": _LARGEST}
_CELLS: dict[str, Cell] = {
    "number": Cell("a number within float32's range", _NUMBER, ["number"], _RANGE),
    "percentage": Cell(
        'a share such as 0.12, or text such as "12%"',
        core.union_schema([_NUMBER, core.str_schema(strict=True, pattern=_PERCENTAGE)]),
        ["number", "string"],
        {**_RANGE, "pattern": _PERCENTAGE},
    ),
    "category": Cell(
        "a category, as text or a number",
        core.union_schema([_TEXT, _TRUTH, core.int_schema(strict=True), core.float_schema(strict=True)]),
        ["string", "number", "boolean"],
        {},
    ),
    "boolean": Cell(
        'true or false, 1 or 0, or text such as "yes"',
        core.union_schema(
            [_TRUTH, _TEXT, core.int_schema(strict=True, ge=0, le=1), core.literal_schema([0.0, 1.0])]
        ),
        ["boolean", "string", "integer"],
        {"minimum": 0, "maximum": 1},
    ),
    "date": Cell(
        'a date such as "2024-12-31" or "2024-12-31T23:59:00Z"',
        core.str_schema(strict=True, pattern=_DATE),
        ["string"],
        {"pattern": _DATE},
    ),
    "time": Cell(
        'a time such as "23:59" or "23:59:30"',
        core.str_schema(strict=True, pattern=_TIME),
        ["string"],
        {"pattern": _TIME},
    ),
}


class RowFormat:
    """A table's row in JSON. It is an object if the model's columns have names, and else a list."""

    def __init__(self, schema: Schema) -> None:
        self.names, self.columns = schema.feature_names, schema.all_columns
        self.is_matrix = not self.names and all(_form(column) == "number" for column in self.columns)
        self._allows_gaps, self._ranges = schema.takes_gaps, schema.ranges

    def expected(self, position: int) -> str:
        gaps = ", or null for a gap" if self._allows_gaps else " (this model has no value to put in a gap)"
        return _CELLS[_form(self.columns[position])].expected + gaps

    def check(self) -> core.CoreSchema:
        checks = {
            kind: core.nullable_schema(cell.check) if self._allows_gaps else cell.check
            for kind, cell in _CELLS.items()
        }
        width = len(self.columns)
        if self.is_matrix:
            return core.list_schema(checks["number"], min_length=width, max_length=width, fail_fast=True)
        cells = [checks[_form(column)] for column in self.columns]
        if not self.names:
            return core.tuple_schema(cells)
        return core.typed_dict_schema(dict(zip(self.names, map(core.typed_dict_field, cells), strict=True)))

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


class TensorFormat:
    """One row of a named input or output in JSON, as nested lists."""

    def __init__(self, spec: TensorSpec) -> None:
        self._shape, self.cell = spec.shape, _CELLS["number"]
        if spec.dtype == "bool":
            self.cell = Cell("true or false", _TRUTH, ["boolean"], {})
        elif spec.dtype != "float32":
            low, high = WHOLE_RANGES[spec.dtype]
            check, limits = core.int_schema(strict=True, ge=low, le=high), {"minimum": low, "maximum": high}
            self.cell = Cell(f"a whole number within {spec.dtype}'s range", check, ["integer"], limits)

    def check(self) -> core.CoreSchema:
        check = self.cell.check
        for size in reversed(self._shape):
            check = core.list_schema(check, min_length=size, max_length=size, fail_fast=True)
        return check

    def json_schema(self, is_nullable: bool = False) -> dict[str, Any]:
        described = {"type": [*self.cell.types, *["null"] * is_nullable], **self.cell.limits}
        for size in reversed(self._shape):
            described = {"type": "array", "minItems": size, "maxItems": size, "items": described}
        return described


def example_body(schema: Schema) -> dict[str, Any] | None:
    """A request for one row. A model of tensors gets zeros, or None if there would be too many."""
    if not schema.takes_tensors:
        return {"rows": [RowFormat(schema).example()]}
    if sum(prod(x.shape) for x in schema.inputs) > _MOST_EXAMPLE_VALUES:
        return None
    return {"inputs": {x.name: np.zeros((1, *x.shape), x.dtype).tolist() for x in schema.inputs}}


def _form(column: Column) -> str:
    return "percentage" if column.is_percentage else column.kind


def _example(column: Column, middle: float) -> Any:
    if column.kind == "category":
        return column.categories[0] if column.categories else None
    if column.kind in ("date", "time"):
        return column.spelled(middle, str)
    return True if column.kind == "boolean" else float(f"{middle:.12g}")
