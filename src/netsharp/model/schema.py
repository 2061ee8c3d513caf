"""What a model takes and gives, in the user's terms."""

from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from math import prod
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct

from netsharp.data.columns.plain_rows import PlainRows
from netsharp.data.dataset import FEATURES, TensorSpec
from netsharp.data.schema import NUMBER, Column, ImageFormat, Ranges, Source, are_bare, are_plain
from netsharp.errors import ShapeError
from netsharp.forking import cached_property
from netsharp.graph.node import Array, require
from netsharp.model.predictor import PREDICTION, PROBABILITIES, SCORES
from netsharp.options import Label, Task

_MOST_FEATURES = 1 << 27
MOST_AXES = 64
"""This is NumPy's limit. Sliding windows have two axes for each of their dimensions."""


@dataclass(frozen=True)
class Schema:
    """A model takes either a table's features, as one matrix, or named tensors of any shape."""

    task: Task | None
    """None for a model that just gives its `outputs`."""
    feature_count: int
    """The width of the matrix, or 0 for a model of tensors."""
    classes: tuple[Label, ...] = ()
    """The classes as the training data spelled them, in the order of the probabilities."""
    feature_names: tuple[str, ...] | None = None
    label_name: str | None = None
    classes_assumed: bool = False
    """Whether the output nodes' numbers stand in for classes that a script or a CNTK model didn't name."""
    columns: tuple[Column, ...] | None = None
    """What each feature stands for. A model without columns takes plain numbers, and no gaps."""
    image: ImageFormat | None = None
    target_count: int = 1
    """How many numbers regression predicts for a row."""
    source: Source | None = None
    """The training table's layout, if it had other columns than the features."""
    has_scores: bool = False
    """Whether a classifier's number for each class is a raw score, and not a probability."""
    inputs: tuple[TensorSpec, ...] = ()
    """The named tensors. An imported CNTK network has features too, which are its inputs' values in turn."""
    has_fills: bool = True
    """False for a script that knows its columns' units, but has nothing to put in a gap."""
    ranges: Ranges | None = field(default=None, compare=False)
    """The range of each column in the training data, in the user's units."""
    outputs: tuple[TensorSpec, ...] = ()
    """What a model with no task gives."""

    @cached_property
    def takes_tensors(self) -> bool:
        return not self.feature_count

    @cached_property
    def is_imported(self) -> bool:
        """Whether it describes a CNTK network, whose file says little about its data."""
        return bool(self.inputs and self.feature_count)

    @property
    def graph_inputs(self) -> tuple[TensorSpec, ...]:
        """What the graph takes. A table is the case of one input."""
        return self.inputs if self.takes_tensors else (TensorSpec(FEATURES, (self.feature_count,)),)

    @property
    def input_summary(self) -> str:
        """What the model takes, for a message."""
        return ", ".join(map(str, self.inputs)) if self.takes_tensors else f"{self.feature_count:,} features"

    @property
    def answer_size(self) -> int:
        """How many numbers the model gives for each row, apart from a classifier's choice of class."""
        return sum(prod(y.shape) for y in self.outputs) or len(self.classes) or self.target_count

    @property
    def graph_outputs(self) -> tuple[TensorSpec, ...]:
        """What the graph gives. A classifier's prediction is the position of its class."""
        if self.task == "classify":
            return TensorSpec(PREDICTION, (), "int32"), TensorSpec(self.per_class, (len(self.classes),))
        return self.outputs or (TensorSpec(PREDICTION, (self.target_count,) * (self.target_count > 1)),)

    @property
    def all_columns(self) -> tuple[Column, ...]:
        """A description of each feature, even where `columns` is None."""
        return self.columns or (NUMBER,) * self.feature_count

    @cached_property
    def bounds(self) -> Array | None:
        """The limits, as [2, features], beyond which a value is far outside the training data's range."""
        return self.ranges.bounds(self.columns or ()) if self.ranges else None

    @property
    def label_column(self) -> Column | None:
        """How a table wrote the number that is predicted."""
        return self.source.label_column if self.source and self.task == "regress" else None

    @property
    def target_names(self) -> tuple[str, ...]:
        """The names of the numbers that are predicted. Those without names are counted from 1."""
        named = self.source.label_names if self.source else ()
        return named or tuple(str(1 + at) for at in range(self.target_count))

    @cached_property
    def takes_gaps(self) -> bool:
        return self.has_fills and self.columns is not None

    @cached_property
    def bounded(self) -> dict[int, Column]:
        """The columns that don't take just any number, by position: Booleans, and those in percent."""
        columns = self.columns or ()
        if are_bare(columns):
            return {}
        return {at: x for at, x in enumerate(columns) if x.kind == "boolean" or x.is_percentage}

    @cached_property
    def percentages(self) -> dict[int, Column]:
        return {at: column for at, column in self.bounded.items() if column.is_percentage}

    @cached_property
    def per_class(self) -> str:
        """What a classifier's numbers for its classes are called, wherever they are given out."""
        return SCORES if self.has_scores else PROBABILITIES

    @property
    def class_heading(self) -> str:
        """What one of those numbers is called, as in a column's heading."""
        return "score" if self.has_scores else "probability"

    @cached_property
    def takes_numbers(self) -> bool:
        """Whether it has no categories, dates or times."""
        return all(column.kind in ("number", "boolean") for column in self.columns or ())

    @cached_property
    def is_plain(self) -> bool:
        """Whether an array of numbers can be the features as it stands."""
        return are_plain(self.columns or ())

    @cached_property
    def plain_rows(self) -> PlainRows | None:
        return PlainRows(self.feature_names, self.columns) if self.feature_names else None

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cached properties out of a pickle, since some hold closures."""
        return {x.name: getattr(self, x.name) for x in fields(self)}

    @property
    def sizes(self) -> dict[str, int]:
        """The sizes that a Net# script's `auto` layers take for this model."""
        answers = {"classes": len(self.classes)} if self.classes else {"targets": self.target_count}
        return {"features": self.feature_count, **answers}


_Count: TypeAlias = Annotated[int, Meta(ge=0, le=_MOST_FEATURES)]
_Real: TypeAlias = Annotated[float, Meta(gt=-1e40, lt=1e40)]


# The structs below are the schema as files store it. See docs/model-file.md.
class _StoredLabel(Struct, omit_defaults=True, kw_only=True):
    name: str | None = ""  # not None, which is then written out as null
    classes: tuple[Label, ...]
    assumed: bool = False
    count: Annotated[int, Meta(ge=1)] = 1
    scores: bool = False
    unit: str | None = None
    largest: Annotated[float, Meta(ge=0, lt=1e39)] | None = None


class _StoredSource(Struct, omit_defaults=True):
    width: int
    label: _Count | None
    unused: tuple[_Count, ...]
    other_labels: tuple[_Count, ...] = ()
    label_names: tuple[str, ...] = ()


class _StoredRanges(Struct):
    low: list[_Real]
    high: list[_Real]
    gaps: list[_Count]


class _StoredFeatures(Struct, omit_defaults=True):
    count: int
    names: tuple[str, ...] | None = ()
    columns: list[dict[str, Any]] | None = None
    """For each column that is not a plain number, its position and the fields in which it differs."""
    fills: bool = True
    image: ImageFormat | None = None
    source: _StoredSource | None = None
    ranges: _StoredRanges | None = None
    inputs: tuple[TensorSpec, ...] = ()


class _StoredSchema(Struct, omit_defaults=True):
    task: Task | None
    label: _StoredLabel
    features: _StoredFeatures
    outputs: tuple[TensorSpec, ...] = ()


def schema_to_json(schema: Schema) -> dict[str, Any]:
    written = schema.label_column or NUMBER
    label = _StoredLabel(
        name=schema.label_name,
        classes=schema.classes,
        assumed=schema.classes_assumed,
        count=schema.target_count,
        scores=schema.has_scores,
        unit=written.unit,
        largest=written.largest,
    )
    features = _StoredFeatures(
        schema.feature_count, schema.feature_names, None, schema.has_fills, schema.image, inputs=schema.inputs
    )
    if schema.columns is not None:
        features.columns = [
            {"position": position, **entry}
            for position, column in enumerate(schema.columns)
            if column is not NUMBER and (entry := _departures(column))
        ]
    if source := schema.source:
        names = source.label_names if source.other_labels else ()
        features.source = _StoredSource(source.width, source.label, source.unused, source.other_labels, names)
    if ranges := schema.ranges:
        gaps = np.flatnonzero(ranges.gaps).tolist()
        features.ranges = _StoredRanges(ranges.low.tolist(), ranges.high.tolist(), gaps)
    stored: dict[str, Any] = as_json(_StoredSchema(schema.task, label, features, schema.outputs))
    return stored


def as_json(value: Any) -> Any:
    """Convert structs, dataclasses and NumPy's scalars to the values that `json` writes."""
    return msgspec.to_builtins(value, enc_hook=np.generic.item)


def _departures(column: Column) -> dict[str, Any]:
    """The fields in which a column differs from a plain number."""
    return {key: value for key, value in vars(column).items() if value != getattr(NUMBER, key)}


def schema_from_json(value: Any) -> Schema:
    """Read a stored schema. Raises ShapeError, with the reason, for what could not have been written."""
    try:
        stored = msgspec.convert(value, _StoredSchema)
        features, label, count = stored.features, stored.label, stored.features.count
        columns = None if features.columns is None else _columns(features.columns, count)
    except msgspec.ValidationError as error:
        raise ShapeError(f"its schema is wrong ({error})") from error
    classes, names = label.classes, features.names or None
    is_classifier = stored.task == "classify"
    require(len(classes) >= 2 if is_classifier else not classes, "its classes don't suit its task")
    require(len(set(map(type, classes))) <= 1, "its classes are not of one plain type")
    require(len(set(classes)) == len(classes), "it lists a class twice")
    require(not names or len(names) == len(set(names)) == count, "it doesn't have one name for each feature")
    _check_tensors(stored)
    if features.image:
        _check_image(features.image, count)
    return Schema(
        stored.task,
        count,
        classes,
        names,
        label.name or None,
        label.assumed,
        columns,
        features.image and replace(features.image),  # msgspec leaves the defaults unset
        label.count,
        _source(features.source, count, label) if features.source else None,
        label.scores,
        features.inputs,
        features.fills,
        _ranges(features.ranges, count) if features.ranges and columns else None,
        stored.outputs,
    )


def _columns(entries: list[dict[str, Any]], count: int) -> tuple[Column, ...]:
    require(0 < count <= _MOST_FEATURES, "its number of features is out of range")
    columns = [NUMBER] * count
    for entry in entries:
        position, column = msgspec.convert(entry.get("position"), _Count), msgspec.convert(entry, Column)
        are_sizes = abs(column.origin) < 1e39 and 0 <= (column.largest or 0) < 1e39
        are_sizes &= 0 <= (column.first_year or 0) < 9900 and 0 <= column.rare_share <= 1
        is_sound = position < count and are_sizes and column.thousands in (None, ",", ".")
        require(is_sound, "it describes a column wrongly")
        columns[position] = replace(column)  # msgspec sets the fields in the order of the file
    return tuple(columns)


def _check_tensors(stored: _StoredSchema) -> None:
    inputs, count = stored.features.inputs, stored.features.count
    sizes = [prod(x.shape) if len(x.shape) < MOST_AXES and min((1, *x.shape)) > 0 else 0 for x in inputs]
    are_shapes = all(0 < size <= _MOST_FEATURES for size in sizes)
    fit = sum(sizes) in (0, count) if count else len({x.name for x in inputs}) == len(inputs) > 0
    require(are_shapes and fit, "its inputs don't suit its features")
    has_outputs = len({y.name for y in stored.outputs}) == len(stored.outputs) > 0 and not count
    require(not stored.outputs if stored.task else has_outputs, "its outputs don't suit its task")


def _check_image(image: ImageFormat, count: int) -> None:
    fits = image.channels in (1, 3) and image.height > 0 and prod(image.shape) == count > 0
    require(fits, "its image doesn't suit its features")
    if (levels := image.levels) is not None:
        are_sound = all(abs(value) < 1e39 and 0 <= byte <= 255 for value, byte in levels)
        rise = len(levels) > 1 and all(a[0] < b[0] for a, b in pairwise(levels))
        require(are_sound and rise, "its image's levels are not rising values, each with a brightness")


def _source(stored: _StoredSource, count: int, label: _StoredLabel) -> Source:
    source = Source(**msgspec.structs.asdict(stored))
    others = {*source.labels, *source.unused}
    fits = max(others, default=-1) < source.width == count + len(others)
    require(fits, "its source doesn't suit its features")
    require(len(source.label_names) in (0, label.count), "its labels' names don't suit its targets")
    written = Column(unit=label.unit, largest=label.largest)
    return replace(source, label_column=written) if _departures(written) else source


def _ranges(stored: _StoredRanges, count: int) -> Ranges:
    fit = len(stored.low) == len(stored.high) == count > max(stored.gaps, default=0)
    require(fit, "its ranges don't suit its features")
    return Ranges(np.array(stored.low), np.array(stored.high), np.isin(np.arange(count), stored.gaps))
