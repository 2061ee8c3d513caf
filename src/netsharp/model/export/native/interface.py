"""What the machine code, its header and its C# class agree on."""

import json
import zlib
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from netsharp.data.kinds import NUMBER, Column
from netsharp.forking import cached_property
from netsharp.model.schema import Schema, schema_to_json

MARK = "Written by netsharp export, which replaces this file while this line is here."


class Fault(IntEnum):
    """What a prediction returns in place of a class."""

    BAD_INPUT = -1
    OVERFLOW = -2
    SMALL_SCRATCH = -3


@dataclass(frozen=True)
class Field:
    name: str
    """The column's, as the user wrote it."""
    column: Column

    @property
    def holds(self) -> Literal["float", "double", "text"]:
        return "text" if self.column.kind == "category" else "float" if self.column.is_plain else "double"

    @property
    def unit_remark(self) -> str:
        if self.column.is_percentage:
            return f": a share up to {self.column.reach:g}, with 0.12 for 12%"
        return f": in {self.column.unit}" if self.column.unit else ""


@dataclass(frozen=True)
class Interface:
    prefix: str
    """Of every symbol."""
    schema: Schema

    @cached_property
    def fields(self) -> list[Field]:
        """Empty for an image, and for plain numbers without names."""
        schema = self.schema
        if schema.image or (schema.feature_names is None and schema.is_plain):
            return []
        names = schema.feature_names or [f"column {n + 1}" for n in range(schema.feature_count)]
        return list(map(Field, names, schema.columns or [NUMBER] * len(names)))

    @property
    def takes_features(self) -> bool:
        """Whether `predict` itself does. If not, `predict_features` does."""
        return not (self.fields or self.schema.image)

    @property
    def takes_gaps(self) -> bool:
        return self.schema.takes_gaps

    @property
    def bad_number(self) -> str:
        """What BAD_INPUT means for a table."""
        gap, percentage = (
            " or NAN" * (not self.takes_gaps),
            ", or 12% is given as 12" * bool(self.schema.percentages),
        )
        return f"a number is infinite{gap}{percentage}"

    @property
    def has_categories(self) -> bool:
        return any(field.holds == "text" for field in self.fields)

    @property
    def outputs(self) -> int:
        return len(self.schema.classes) or self.schema.target_count

    @property
    def signature(self) -> int:
        """Tells a library from one with other columns or classes."""
        described = schema_to_json(self.schema)
        described["features"].pop("ranges", None)
        columns = described["features"].get("columns", ())
        sizeless = ({key: x[key] for key in x if key not in ("largest", "first_year")} for x in columns)
        described["features"]["columns"] = [entry for entry in sizeless if len(entry) > 1]
        described["label"].pop("largest", None)
        return zlib.crc32(json.dumps(described).encode()) >> 1
