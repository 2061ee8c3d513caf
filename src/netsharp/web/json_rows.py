"""A JSON body becomes a Dataset."""

import codecs
import json
import re
from dataclasses import replace
from typing import Any

import numpy as np
import orjson
from pydantic_core import SchemaValidator, ValidationError
from pydantic_core import core_schema as core

from netsharp.data import Dataset
from netsharp.data.kinds import PERCENT
from netsharp.errors import NetsharpError
from netsharp.model import Schema
from netsharp.model.inputs import as_dataset
from netsharp.web.cells import RowFormat
from netsharp.web.refusals import Refusal
from netsharp.wording import counted, quoted, shortened, show_some

MOST_BRACKETS = 1_000_000
"""Two bytes of JSON can ask for a list of 60, so these are counted before parsing."""
_CELLS_AT_ONCE = 20_000
"""No other thread runs while these are checked."""
_PYTHON_PLACE = re.compile(r"^X\[(\d+), (\d+)\]")


class JsonRows:
    def __init__(self, schema: Schema, most_rows: int) -> None:
        self._schema, self._most_rows, self._format = schema, most_rows, RowFormat(schema)
        self._validator = SchemaValidator(core.list_schema(self._format.check(), fail_fast=True))

    def parse(self, body: bytes) -> list[Any]:
        """The rows, not yet checked."""
        if len(body) > MOST_BRACKETS and body.count(b"[") + body.count(b"{") > MOST_BRACKETS:
            detail = f"the body has over {MOST_BRACKETS:,} lists and objects; send fewer rows at a time"
            raise Refusal(413, "body", detail)
        try:
            content = orjson.loads(body.removeprefix(codecs.BOM_UTF8))
        except orjson.JSONDecodeError as error:
            advice = "; write a gap as null" if error.doc.startswith("NaN", error.pos) else ""
            raise Refusal(400, "body", f"the body is not valid JSON: {error}{advice}") from None
        rows = content.get("rows") if type(content) is dict else None
        if type(rows) is not list:
            form = '{"column": value, ...}' if self._format.names else "[value, ...]"
            raise Refusal(422, "rows", f'rows: expected a body of the form {{"rows": [{form}, ...]}}')
        if len(rows) > self._most_rows:
            detail = (
                f"rows: {len(rows):,} are more than the limit of {self._most_rows:,}; send fewer at a time"
            )
            raise Refusal(422, "rows", detail)
        return rows

    def dataset(self, rows: list[Any]) -> Dataset:
        """Uses the rows up."""
        step = 1 + _CELLS_AT_ONCE // self._schema.feature_count
        for start in range(0, len(rows), step):
            try:
                rows[start : start + step] = self._validator.validate_python(rows[start : start + step])
            except ValidationError as error:
                first, *keys = error.errors(include_url=False)[0]["loc"]
                raise self._explained(rows[start + int(first)], start + int(first), keys) from None
        if not rows:
            return Dataset(
                np.zeros((0, self._schema.feature_count), np.float32), columns=self._schema.columns
            )
        table = rows if self._format.names else np.array(rows, float if self._format.is_matrix else object)
        try:
            return replace(as_dataset(table, schema=self._schema), origin="rows")
        except NetsharpError as error:
            if not (place := _PYTHON_PLACE.match(str(error))):
                raise Refusal(422, "rows", str(error)) from None
            at, position, names = int(place[1]), int(place[2]), self._format.names
            key = names[position] if names else position
            if position in self._schema.percentages:
                field = f"rows[{at}].{key}" if names else f"rows[{at}][{key}]"
                raise Refusal(
                    422, field, f"{field}: {str(error)[place.end() :].rpartition(': ')[2]}"
                ) from None
            raise self._explained(rows[at], at, [key]) from None

    def _explained(self, row: Any, at: int, keys: list[Any]) -> Refusal:
        """`keys` starts with the name or the position of the row's first bad cell, if a cell is at fault."""
        names, width, field = self._format.names, self._schema.feature_count, f"rows[{at}]"
        is_of_its_type = isinstance(row, dict if names else list | tuple)
        if not is_of_its_type or (not names and len(row) != width):
            form = f"an object with {show_some(names)}" if names else f"a list of {counted(width, 'value')}"
            return Refusal(422, field, f"{field}: expected {form}, found {_shown(row)}")
        if names and (missing := [name for name in names if name not in row]):
            others = list(row.keys() - set(names))
            detail = (
                f"{field} lacks {counted(len(missing), 'column')} that the model needs: {show_some(missing)}"
            )
            detail += f"; it has {show_some(sorted(others))}" if others else ""
            detail += "; write a gap as null" if self._schema.takes_gaps else ""
            return Refusal(422, f"{field}.{missing[0]}", detail)
        key = keys[0]
        field += f".{key}" if names else f"[{key}]"
        position = names.index(key) if names else key
        expected, value = self._format.expected(position), row[key]
        is_percentage = isinstance(value, str) and value.rstrip().endswith(PERCENT)
        # Whoever only dropped the sign might get a wrong answer, and no error.
        advice = "; write it as the training data did, where 12% may be 12 or 0.12" * (
            is_percentage and position not in self._schema.percentages
        )
        return Refusal(422, field, f"{field}: expected {expected}, found {_shown(value)}{advice}")


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"a list of {counted(len(value), 'value')}"
    if isinstance(value, dict):
        return "an object"
    return f"the text {quoted(value)}" if isinstance(value, str) else shortened(json.dumps(value))
