"""A request's JSON body as a Dataset: a table's `rows`, or the named `inputs` of a model of tensors."""

import codecs
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from math import prod
from typing import Any

import numpy as np
import orjson
from pydantic_core import SchemaValidator, ValidationError
from pydantic_core import core_schema as core

from netsharp.backends.ragged import Ragged
from netsharp.data import Dataset
from netsharp.data.dataset import TensorSpec
from netsharp.data.schema import PERCENT
from netsharp.errors import NetsharpError
from netsharp.graph.padding import STEPS
from netsharp.model import Schema
from netsharp.model.inputs import as_dataset
from netsharp.web.json_formats import RowFormat, check_for, tensor_cell, tensor_schema
from netsharp.web.refusals import Refusal
from netsharp.wording import counted, listed, quoted, shortened, show_some

MOST_BRACKETS = 1_000_000
"""Two bytes of JSON can ask for a list of 60, so these are counted before parsing."""
_CELLS_AT_ONCE = 20_000
"""Rows are checked in pieces of this many values, since no other thread runs meanwhile."""


class JsonRows:
    """Reads `{"rows": [...]}`, in two steps, so that the rows can be counted before they are checked."""

    field = "rows"

    def __init__(self, schema: Schema, most_rows: int) -> None:
        self._schema, self._most_rows, self._format = schema, most_rows, RowFormat(schema)
        self._validator = _rows_validator(self._format.json_schema())

    def parse(self, body: bytes) -> tuple[Any, int]:
        """The content, not yet checked, and its number of rows."""
        if type(rows := _parsed(body, self.field)) is not list:
            form = '{"column": value, ...}' if self._format.names else "[value, ...]"
            raise Refusal(422, "rows", f'rows: expected a body of the form {{"rows": [{form}, ...]}}')
        return rows, _counted_rows(rows, self._most_rows, "rows")

    def dataset(self, rows: list[Any]) -> Dataset:
        """Check and convert what `parse` gave, which this changes."""
        width = self._schema.feature_count
        _validate(rows, self._validator, width, self._explained)
        if not rows:
            return Dataset(np.zeros((0, width), np.float32), columns=self._schema.columns)
        table = rows if self._format.names else np.array(rows, float if self._format.is_matrix else object)
        try:
            return replace(as_dataset(table, schema=self._schema), origin="rows")
        except NetsharpError as error:
            place, names = error.place, self._format.names
            if not place or place.row is None or place.position is None:
                raise Refusal(422, "rows", str(error)) from None
            key = names[place.position] if names else place.position
            if place.position in self._schema.percentages:
                field = f"rows[{place.row}].{key}" if names else f"rows[{place.row}][{key}]"
                raise Refusal(422, field, f"{field}: " + error.fault) from None
            raise self._explained(rows[place.row], place.row, [key]) from None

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


class JsonTensors:
    """Reads `{"inputs": {"name": [...]}}`, with a list of rows for each input, in the same two steps."""

    field = "inputs"

    def __init__(self, schema: Schema, most_rows: int) -> None:
        self._specs, self._most_rows = schema.inputs, most_rows
        self._most_steps = steps = schema.most_steps
        self._validators = [_rows_validator(tensor_schema(spec, most_steps=steps)) for spec in self._specs]

    def parse(self, body: bytes) -> tuple[Any, int]:
        inputs, names = _parsed(body, self.field), [spec.name for spec in self._specs]
        if type(inputs) is not dict:
            form = ", ".join(f"{quoted(name)}: [row, ...]" for name in names)
            raise Refusal(422, "inputs", f'inputs: expected a body of the form {{"inputs": {{{form}}}}}')
        if inputs.keys() != set(names):
            found = listed(list(inputs)) or "none"
            raise Refusal(422, "inputs", f"inputs: the model takes {listed(names)}, but the body has {found}")
        for name in names:
            field, rows = f"inputs.{name}", inputs[name]
            if type(rows) is not list:
                raise Refusal(422, field, f"{field}: expected a list of rows, found {_shown(rows)}")
            if _counted_rows(rows, self._most_rows, field) != (first := len(inputs[names[0]])):
                detail = f"{field}: expected {counted(first, 'row')}, as in {names[0]}, found {len(rows):,}"
                raise Refusal(422, field, detail)
        return inputs, first

    def dataset(self, inputs: dict[str, list[Any]]) -> Dataset:
        tensors: dict[str, Any] = {}
        for spec, validator in zip(self._specs, self._validators, strict=True):
            width = prod(spec.sized(self._most_steps or 1).shape)
            _validate(rows := inputs[spec.name], validator, width, partial(self._explained, spec))
            if spec.lengths:
                steps = np.array(list(chain.from_iterable(rows)), spec.dtype).reshape(-1, *spec.shape[1:])
                tensors[spec.name] = Ragged(steps, np.array(list(map(len, rows)), np.int32), spec.lengths)
            elif STEPS in spec.shape:
                tensors[spec.name] = _of_one_shape(rows, spec)
            else:
                tensors[spec.name] = np.array(rows, spec.dtype).reshape(len(rows), *spec.shape)
        return Dataset.of_tensors(tensors, self.field)

    def _explained(self, spec: TensorSpec, value: Any, at: int, keys: list[Any]) -> Refusal:
        """`keys` lead from the row to the list or the number that is at fault."""
        keys = keys[: len(spec.shape)]  # any further one names the type that was tried
        field = f"inputs.{spec.name}" + "".join(f"[{key}]" for key in (at, *keys))
        for key in keys:
            value = value[key]
        sizes = spec.shape[len(keys) :]
        expected = f"a list of {counted(sizes[0], 'value')}" if sizes else tensor_cell(spec).expected
        if sizes[:1] == (STEPS,):
            expected = f"a list of 1 to {self._most_steps:,} steps" if spec.lengths else "a list"
        return Refusal(
            422, field, f"{field}: expected {expected}, found {_shown(value)}; the input is {spec}"
        )


def _of_one_shape(rows: list[Any], spec: TensorSpec) -> Any:
    """The rows of an input whose sizes are open."""
    try:
        return np.array(rows, spec.dtype) if rows else np.zeros((0, *spec.sized(1).shape), spec.dtype)
    except ValueError:
        field = f"inputs.{spec.name}"
        raise Refusal(422, field, f"{field}: the rows of one request must all have one shape") from None


def _parsed(body: bytes, key: str) -> Any:
    """The value that the body's object has for a key, or None."""
    if len(body) > MOST_BRACKETS and body.count(b"[") + body.count(b"{") > MOST_BRACKETS:
        detail = f"the body has over {MOST_BRACKETS:,} lists and objects; send fewer rows at a time"
        raise Refusal(413, "body", detail)
    try:
        content = orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        advice = "; write a gap as null" if key == "rows" and error.doc.startswith("NaN", error.pos) else ""
        raise Refusal(400, "body", f"the body is not valid JSON: {error}{advice}") from None
    return content.get(key) if type(content) is dict else None


def _counted_rows(rows: list[Any], most: int, field: str) -> int:
    if len(rows) > most:
        detail = f"{field}: {len(rows):,} are more than the limit of {most:,}; send fewer at a time"
        raise Refusal(422, field, detail)
    return len(rows)


def _rows_validator(row: dict[str, Any]) -> SchemaValidator:
    return SchemaValidator(core.list_schema(check_for(row), fail_fast=True))


def _validate(
    rows: list[Any], validator: SchemaValidator, width: int, explain: Callable[[Any, int, list[Any]], Refusal]
) -> None:
    """Check rows of `width` values in place. `explain` gets a bad row, its number and the keys into it."""
    step = 1 + _CELLS_AT_ONCE // width
    for start in range(0, len(rows), step):
        try:
            rows[start : start + step] = validator.validate_python(rows[start : start + step])
        except ValidationError as error:
            first, *keys = error.errors(include_url=False)[0]["loc"]
            raise explain(rows[start + int(first)], start + int(first), keys) from None


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"a list of {counted(len(value), 'value')}"
    if isinstance(value, dict):
        return "an object"
    return f"the text {quoted(value)}" if isinstance(value, str) else shortened(json.dumps(value))
