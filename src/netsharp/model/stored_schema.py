"""A schema as model files, checkpoints and Net# scripts store it, in JSON. See docs/model-file.md."""

from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta, Struct

from netsharp.data.dataset import TensorSpec
from netsharp.data.schema import LARGEST, NUMBER, Column, ImageFormat, Ranges, Source
from netsharp.errors import ShapeError
from netsharp.graph.node import Array, require
from netsharp.graph.padding import STEPS
from netsharp.model.schema import Schema
from netsharp.options import OF_NUMBERS, Label, Metric, Task

_MOST_FEATURES = 1 << 27
_MOST_BACKGROUND_ROWS = 256
MOST_AXES = 64
"""This is NumPy's limit. Sliding windows have two axes for each of their dimensions."""
_Count: TypeAlias = Annotated[int, Meta(ge=0, le=_MOST_FEATURES)]
_Real: TypeAlias = Annotated[float, Meta(gt=-1e40, lt=1e40)]
_Share: TypeAlias = Annotated[float, Meta(gt=0, lt=1)]


class _StoredLabel(Struct, omit_defaults=True, kw_only=True):
    name: str | None = ""  # not None, which is then written out as null
    classes: tuple[Label, ...]
    assumed: bool = False
    count: Annotated[int, Meta(ge=1)] = 1
    scores: bool = False
    unit: str | None = None
    largest: Annotated[float, Meta(ge=0, lt=1e39)] | None = None
    metric: Metric | None = None
    positive: Annotated[int, Meta(ge=0, le=1)] | None = None
    threshold: _Share | None = None
    factors: tuple[Annotated[float, Meta(gt=0, lt=1e30)], ...] = ()
    interval: _Share | None = None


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
    sizes: tuple[_Count, ...] = ()
    longest: _Count = 0
    scores_a_text: _Count = 0
    false_alarms: _Share | None = None
    learned_photos: tuple[int, ...] = ()
    background: list[list[Annotated[float, Meta(ge=-LARGEST, le=LARGEST)] | None]] | None = None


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
        metric=schema.metric,
        positive=schema.positive,
        threshold=schema.threshold,
        factors=schema.class_factors,
        interval=schema.interval,
    )
    features = _StoredFeatures(
        schema.feature_count, schema.feature_names, None, schema.has_fills, schema.image, inputs=schema.inputs
    )
    features.sizes, features.longest = schema.padded_sizes, schema.longest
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
    features.scores_a_text, features.false_alarms = schema.scores_a_text, schema.false_alarms
    features.learned_photos = schema.learned_photos
    if schema.background is not None:
        features.background = [[x if x == x else None for x in row] for row in schema.background.tolist()]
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
    has_text = any(x.kind == "text" for x in columns or () if x is not NUMBER)
    is_table = not (features.image or features.inputs)
    require(
        bool(features.scores_a_text) == has_text and (is_table or not has_text),
        "its text doesn't suit its columns",
    )
    _check_decision(stored)
    _check_sequences(stored)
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
        features.sizes,
        features.longest,
        label.metric,
        label.positive,
        label.threshold,
        label.factors,
        label.interval,
        features.scores_a_text,
        _background(features.background, count) if features.background else None,
        features.false_alarms if features.image and stored.task else None,
        features.learned_photos,
    )


def _check_decision(stored: _StoredSchema) -> None:
    label, count = stored.label, len(stored.label.classes)
    is_sound = (
        (not label.metric or (label.metric in OF_NUMBERS) != bool(count))
        and (label.positive is None or count == 2)
        and (not label.threshold or label.positive is not None)
        and len(label.factors) in (0, count * (count > 2))
        and not (label.scores and (label.threshold or label.factors))
        and (not label.interval or stored.task == "regress")
    )
    require(is_sound, "its metric, threshold or interval doesn't suit its task")


def _background(rows: list[list[float | None]], count: int) -> Array:
    fits = len(rows) <= _MOST_BACKGROUND_ROWS and {len(row) for row in rows} == {count}
    require(fits, "its typical rows don't suit its features")
    return np.array(rows, np.float32)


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
    inputs, count = [x.sized(1) for x in stored.features.inputs], stored.features.count
    sizes = [prod(x.shape) if len(x.shape) < MOST_AXES and min((1, *x.shape)) > 0 else 0 for x in inputs]
    are_shapes = all(0 < size <= _MOST_FEATURES for size in sizes)
    fit = sum(sizes) in (0, count) if count else len({x.name for x in inputs}) == len(inputs) > 0
    require(are_shapes and fit, "its inputs don't suit its features")
    has_outputs = len({y.name for y in stored.outputs}) == len(stored.outputs) > 0 and not count
    require(not stored.outputs if stored.task else has_outputs, "its outputs don't suit its task")


def _check_sequences(stored: _StoredSchema) -> None:
    features, sizes = stored.features, stored.features.sizes
    lengths = {x.lengths for x in features.inputs if x.lengths}
    counts = {y.name for y in stored.outputs if (y.shape, y.dtype) == ((), "int32")}
    are_sound = (
        all(x.shape.count(STEPS) == (x.shape[:1] == (STEPS,)) == bool(x.lengths) for x in features.inputs)
        and all(y.lengths in lengths | counts if STEPS in y.shape else not y.lengths for y in stored.outputs)
        and lengths.isdisjoint(x.name for x in (*features.inputs, *stored.outputs))
        and bool(lengths) == bool(sizes) == bool(features.longest)
        and all(a < b for a, b in pairwise((0, *sizes)))
        and features.longest <= max(sizes, default=0)
        and not (sizes and features.count)
    )
    require(are_sound, "its sequences don't suit its sizes")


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
