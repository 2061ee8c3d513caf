"""What a model takes and gives, in the user's terms."""

from dataclasses import asdict, dataclass, field, fields, replace
from itertools import pairwise
from math import prod
from typing import Any, get_args

import numpy as np

from netsharp.data.kinds import NUMBER, Column, ImageFormat, Kind, Source, are_bare, are_plain
from netsharp.data.plain_rows import PlainRows
from netsharp.data.ranges import Ranges
from netsharp.forking import cached_property
from netsharp.graph.node import Array, Shape, require
from netsharp.options import DateOrder, Label, Task

_MOST_FEATURES = 1 << 27


@dataclass(frozen=True)
class Schema:
    task: Task
    feature_count: int
    classes: tuple[Label, ...] = ()
    """As the training data spelled them, in the order of the probabilities. Empty for regression."""
    feature_names: tuple[str, ...] | None = None
    label_name: str | None = None
    classes_assumed: bool = False
    """A script or a CNTK model named no classes, so the numbers of its output nodes stand in for them."""
    columns: tuple[Column, ...] | None = None
    """One for each feature. A model without them takes plain numbers, and has no fills for gaps."""
    image: ImageFormat | None = None
    target_count: int = 1
    """The numbers that regression predicts for a row."""
    source: Source | None = None
    """The training table's layout, if it had other columns than the features."""
    has_scores: bool = False
    """Whether a classifier's number for each class is a raw score, and not a probability."""
    inputs: tuple[tuple[str, Shape], ...] = ()
    """Of a network from CNTK: the name and the shape of each input. The features are their values in turn."""
    has_fills: bool = True
    """False for a script that knows its columns' units, but has nothing to put in a gap."""
    ranges: Ranges | None = field(default=None, compare=False)
    """Of the training data, in the user's units."""

    @cached_property
    def bounds(self) -> Array | None:
        """[2, features]: beyond these, a feature is far outside the range of the training data."""
        return self.ranges.bounds(self.columns or ()) if self.ranges else None

    @property
    def label_column(self) -> Column | None:
        """How a table wrote the number that is predicted."""
        return self.source.label_column if self.source and self.task == "regress" else None

    @property
    def target_names(self) -> tuple[str, ...]:
        """Of several numbers that are predicted. Where they have none, they are counted from 1."""
        named = self.source.label_names if self.source else ()
        return named or tuple(str(1 + at) for at in range(self.target_count))

    @property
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

    @property
    def per_class(self) -> str:
        """What those numbers are called, wherever they are given out."""
        return "scores" if self.has_scores else "probabilities"

    @property
    def class_heading(self) -> str:
        """The same for one of them."""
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
        """Without what is cached, which holds closures."""
        return {x.name: getattr(self, x.name) for x in fields(self)}

    @property
    def sizes(self) -> dict[str, int]:
        """What a script is lowered for."""
        answers = {"classes": len(self.classes)} if self.classes else {"targets": self.target_count}
        return {"features": self.feature_count, **answers}


def schema_to_json(schema: Schema) -> dict[str, Any]:
    assumed = {"assumed": True} if schema.classes_assumed else {}
    raw = {"scores": True} if schema.has_scores else {}
    several = {"count": schema.target_count} if schema.target_count > 1 else {}
    written = _departures(schema.label_column or NUMBER)
    features: dict[str, Any] = {"count": schema.feature_count, "names": schema.feature_names}
    if schema.columns is not None:
        features["columns"] = [
            {"position": position, **entry}
            for position, column in enumerate(schema.columns)
            if column is not NUMBER and (entry := _departures(column))
        ]
    if not schema.has_fills:
        features["fills"] = False
    if schema.image:
        features["image"] = asdict(schema.image)
    if schema.source:
        keys = [
            "width",
            "label",
            "unused",
            *["other_labels", "label_names"] * (len(schema.source.labels) > 1),
        ]
        features["source"] = {key: getattr(schema.source, key) for key in keys}
    if ranges := schema.ranges:
        features["ranges"] = {
            "low": ranges.low.tolist(),
            "high": ranges.high.tolist(),
            "gaps": np.flatnonzero(ranges.gaps).tolist(),
        }
    if schema.inputs:
        features["inputs"] = [{"name": name, "shape": shape} for name, shape in schema.inputs]
    return {
        "task": schema.task,
        "label": {
            "name": schema.label_name,
            "classes": schema.classes,
            **assumed,
            **several,
            **raw,
            **written,
        },
        "features": features,
    }


def _departures(column: Column) -> dict[str, Any]:
    """From a plain number."""
    return {key: value for key, value in vars(column).items() if value != getattr(NUMBER, key)}


def schema_from_json(stored: Any) -> Schema:
    """Raises ShapeError, with the reason, for what `schema_to_json` could not have written."""
    task, features, label = json_field(stored, "task", str), stored.get("features"), stored.get("label")
    count, names = json_field(features, "count", int), json_field(features, "names", list, type(None))
    classes = json_field(label, "classes", list)
    require(task in get_args(Task), f"there is no task {task!r}")
    require(len(classes) >= 2 if task == "classify" else not classes, "its classes don't suit its task")
    kinds = {type(name) for name in classes}
    require(len(kinds) <= 1 and kinds <= {str, int, float, bool}, "its classes are not of one plain type")
    require(len(set(classes)) == len(classes), "it lists a class twice")
    if names is not None:
        named = all(type(name) is str for name in names) and len(names) == len(set(names)) == count
        require(named, "it doesn't have one name for each feature")
        names = tuple(names)
    label_name = json_field(label, "name", str, type(None))
    columns = _columns(json_field(features, "columns", list), count) if "columns" in features else None
    image = _image(json_field(features, "image", dict), count) if "image" in features else None
    targets = json_field(label, "count", int, type(None)) or 1
    assumed, has_scores = (label.get(key) is True for key in ("assumed", "scores"))
    source = _source(json_field(features, "source", dict), count) if "source" in features else None
    if source and {"unit", "largest"} & label.keys():
        source = replace(source, label_column=_column({key: label.get(key) for key in ("unit", "largest")}))
    inputs = _inputs(json_field(features, "inputs", list), count) if "inputs" in features else ()
    described = columns, image, targets, source, has_scores, inputs, features.get("fills") is not False
    require(not source or len(source.label_names) in (0, targets), "its labels' names don't suit its targets")
    ranges = _ranges(features["ranges"], count) if "ranges" in features and columns else None
    return Schema(task, count, tuple(classes), names, label_name, assumed, *described, ranges)


def _ranges(stored: Any, count: int) -> Ranges:
    low, high, gaps = (json_field(stored, key, list) for key in ("low", "high", "gaps"))
    are_numbers = all(type(x) in (int, float) and abs(x) < 1e40 for x in low + high)
    are_positions = all(type(position) is int and 0 <= position < count for position in gaps)
    require(
        are_numbers and are_positions and len(low) == len(high) == count, "its ranges don't suit its features"
    )
    return Ranges(np.array(low, np.float64), np.array(high, np.float64), np.isin(np.arange(count), gaps))


def _inputs(stored: list[Any], count: int) -> tuple[tuple[str, Shape], ...]:
    inputs = tuple((json_field(x, "name", str), tuple(json_field(x, "shape", list))) for x in stored)
    are_shapes = all(type(size) is int and size > 0 for _, shape in inputs for size in shape)
    require(
        are_shapes and sum(prod(shape) for _, shape in inputs) == count, "its inputs don't suit its features"
    )
    return inputs


def _columns(stored: list[Any], count: int) -> tuple[Column, ...]:
    require(0 < count <= _MOST_FEATURES, "its number of features is out of range")
    columns = [NUMBER] * count
    for entry in stored:
        position = json_field(entry, "position", int)
        require(0 <= position < count, "it describes a column wrongly")
        columns[position] = _column(entry)
    return tuple(columns)


def _column(entry: dict[str, Any]) -> Column:
    def optional(key: str, *kinds: type) -> Any:
        found = json_field(entry, key, *kinds, type(None))
        return getattr(NUMBER, key) if found is None else tuple(found) if type(found) is list else found

    column = Column(
        **{key: optional(key, str) for key in ("kind", "date_order", "unit", "thousands")},
        **{key: optional(key, list) for key in ("categories", "variants")},
        **{key: optional(key, float, int) for key in ("origin", "largest", "rare_share")},
        first_year=optional("first_year", int),
        words_are_gaps=optional("words_are_gaps", bool),
    )
    require(all(type(x) is str for x in column.categories + column.variants), "its categories are not text")
    are_known = column.kind in get_args(Kind) and column.date_order in (None, *get_args(DateOrder))
    are_sizes = abs(column.origin) < 1e39 and 0 <= (column.largest or 0) < 1e39
    are_sizes &= 0 <= (column.first_year or 0) < 9900 and 0 <= column.rare_share <= 1
    require(are_known and are_sizes and column.thousands in (None, ",", "."), "it describes a column wrongly")
    return column


def _source(stored: Any, count: int) -> Source:
    width, label = json_field(stored, "width", int), json_field(stored, "label", int, type(None))
    unused = json_field(stored, "unused", list)
    labels, names = (
        json_field(stored, key, list, type(None)) or [] for key in ("other_labels", "label_names")
    )
    others = unused if label is None else [label, *labels, *unused]
    require(all(type(name) is str for name in names), "its labels' names are not text")
    are_inside = all(type(position) is int and 0 <= position < width for position in others)
    require(are_inside and len(set(others)) == width - count, "its source doesn't suit its features")
    return Source(width, label, tuple(unused), None, tuple(labels), tuple(names))


def _image(stored: Any, count: int) -> ImageFormat:
    channels, height, width = (json_field(stored, key, int) for key in ("channels", "height", "width"))
    fits = channels in (1, 3) and height > 0 and channels * height * width == count
    require(fits, "its image doesn't suit its features")
    levels = json_field(stored, "levels", list, type(None))
    if levels is not None:
        are_pairs = all(type(x) is list and list(map(type, x)) == [float, float] for x in levels)
        are_sound = are_pairs and all(abs(value) < 1e39 and 0 <= byte <= 255 for value, byte in levels)
        rise = are_sound and len(levels) > 1 and all(a[0] < b[0] for a, b in pairwise(levels))
        require(rise, "its image's levels are not rising values, each with a brightness")
        levels = tuple(map(tuple, levels))
    return ImageFormat(channels, height, width, json_field(stored, "channels_last", bool), levels)


def json_field(parent: Any, key: str, *kinds: type) -> Any:
    require(
        type(parent) is dict and type(parent.get(key)) in kinds, f'"{key}" is missing or of the wrong type'
    )
    return parent.get(key)
