"""What the machine code, its header and its C# class agree on."""

import json
import zlib
from dataclasses import dataclass
from enum import IntEnum
from math import prod
from typing import Literal, NamedTuple

from netsharp.data.dataset import TensorSpec
from netsharp.data.schema import NUMBER, Column
from netsharp.forking import cached_property
from netsharp.model.export.native.names import c_names
from netsharp.model.schema import Schema, schema_to_json

MARK = "Written by netsharp export, which replaces this file while this line is here."
_RELIED_ON = ("position", "kind", "categories", "origin", "unit")
"""The facts about a column that the header and the C# class state."""


class Fault(IntEnum):
    """What a prediction returns in place of a class."""

    BAD_INPUT = -1
    OVERFLOW = -2
    SMALL_SCRATCH = -3


@dataclass(frozen=True)
class Field:
    """A member of the struct or the class that holds a table's row."""

    name: str
    """The column's name, as the user wrote it."""
    column: Column

    @property
    def holds(self) -> Literal["float", "double", "text"]:
        return "text" if self.column.kind == "category" else "float" if self.column.is_plain else "double"

    @property
    def unit_remark(self) -> str:
        if self.column.is_percentage:
            return f": a share up to {self.column.reach:g}, with 0.12 for 12%"
        return f": in {self.column.unit}" if self.column.unit else ""


class Parameter(NamedTuple):
    """An array that the function which predicts reads or writes. It holds one row, flat and row-major."""

    name: str
    """Its identifier, in C and C# alike."""
    spec: TensorSpec

    @property
    def size(self) -> int:
        return prod(self.spec.shape)

    @property
    def remark(self) -> str:
        """Its shape, for a comment."""
        return f": {list(self.spec.shape)}" + ", each 0 or 1" * (self.spec.dtype == "bool")


@dataclass(frozen=True)
class Interface:
    prefix: str
    """The start of every symbol."""
    schema: Schema

    @cached_property
    def fields(self) -> list[Field]:
        """The fields of a row. Photos, tensors and plain numbers without names have none."""
        schema = self.schema
        if schema.image or (schema.feature_names is None and schema.is_plain):
            return []
        names = schema.feature_names or [f"column {n + 1}" for n in range(schema.feature_count)]
        return list(map(Field, names, schema.columns or [NUMBER] * len(names)))

    @cached_property
    def _parameters(self) -> list[Parameter]:
        schema = self.schema
        answer = TensorSpec(schema.per_class if schema.classes else "values", (schema.answer_size,))
        specs = [*schema.graph_inputs, *(schema.outputs or [answer])]
        return list(map(Parameter, c_names((x.name for x in specs), are_parameters=True), specs))

    @property
    def inputs(self) -> list[Parameter]:
        """The graph's inputs. A table's are its features."""
        return self._parameters[: len(self.schema.graph_inputs)]

    @property
    def outputs(self) -> list[Parameter]:
        """The arrays that a prediction fills. A classifier's choice of class is the function's result."""
        return self._parameters[len(self.schema.graph_inputs) :]

    @property
    def takes_features(self) -> bool:
        """Whether `predict` takes the graph's own inputs. If not, `predict_features` takes them."""
        return not (self.fields or self.schema.image)

    @property
    def takes_gaps(self) -> bool:
        return self.schema.takes_gaps

    @property
    def bad_number(self) -> str:
        """What BAD_INPUT means for a table or for tensors."""
        if self.schema.takes_tensors:
            return "a number is not finite, or an index is outside its table"
        gap, percentage = (
            " or NAN" * (not self.takes_gaps),
            ", or 12% is given as 12" * bool(self.schema.percentages),
        )
        return f"a number is infinite{gap}{percentage}"

    @property
    def has_categories(self) -> bool:
        return any(field.holds == "text" for field in self.fields)

    @property
    def signature(self) -> int:
        """A checksum of what a caller relies on, which tells a library from one that doesn't fit it.

        It leaves out what training only measured or noted, so that training again needn't change it.
        """
        described = schema_to_json(self.schema)
        described["features"].pop("ranges", None)
        described["label"].pop("largest", None)
        columns = described["features"].get("columns", ())
        relied_on = ({key: x[key] for key in x if key in _RELIED_ON} for x in columns)
        described["features"]["columns"] = [entry for entry in relied_on if len(entry) > 1]
        return zlib.crc32(json.dumps(described).encode()) >> 1
