"""Examples in memory, as every reader delivers them and every learner takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeAlias

import msgspec
import numpy as np

from netsharp.backends.ragged import Ragged
from netsharp.data.schema import Column, ImageFormat, Source
from netsharp.data.texts import TEXTS, Texts
from netsharp.graph.leaves import batch_input
from netsharp.graph.node import Array, Node, Shape
from netsharp.graph.padding import STEPS
from netsharp.wording import quoted

Features: TypeAlias = Any
"""An array, or a float32 `scipy.sparse.csr_array` without duplicate entries."""

FEATURES = "features"
"""The name of a table's only input: float32 [batch, features], unscaled."""


class TensorSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """The name, shape and type of an input or an output. The shape is that of one row."""

    name: str
    shape: Shape
    dtype: Literal["float32", "int32", "uint8", "bool"] = "float32"
    lengths: str | None = None
    """For a sequence, whose shape has STEPS: the graph's input or output that holds each row's length."""
    gaps: bool = False
    """Whether NaN is allowed, as a gap that the graph fills."""

    @classmethod
    def of(cls, name: str, value: Array | Node | Ragged) -> Self:
        """Describe an array or a node whose first axis is the rows."""
        lengths = value.lengths_name if isinstance(value, Ragged) else None
        return cls(name, tuple(value.shape[1:]), str(value.dtype), lengths)  # type: ignore[arg-type]

    def sized(self, steps: int) -> Self:
        """The same, padded to so many steps."""
        shape = tuple(steps if size == STEPS else size for size in self.shape)
        return msgspec.structs.replace(self, shape=shape, lengths=None)

    def takes(self, shape: Shape) -> bool:
        """Whether it takes rows of this shape. Without `lengths`, STEPS is any size that all rows share."""
        return shape == self.shape or (
            len(shape) == len(self.shape)
            and all(a in (b, STEPS) and b for a, b in zip(self.shape, shape, strict=True))
        )

    def node(self) -> Node:
        """The leaf that stands for this input in a graph."""
        return batch_input(self.name, self.shape, self.dtype)

    def __str__(self) -> str:
        sizes = (("steps" if self.lengths else "any") if size == STEPS else str(size) for size in self.shape)
        return f"{quoted(self.name)} ({self.dtype} [{', '.join(['rows', *sizes])}])"


@dataclass(frozen=True, eq=False)
class SplitKey:
    """A column that decides which rows may be held out for validation."""

    name: str
    values: Array
    """For each row, the number of its group, or its date in days as float64."""
    is_date: bool = False


class SpelledRow(NamedTuple):
    """A row as its table has it."""

    place: str
    """What the user knows it by, such as "line 12"."""
    features: list[str]
    labels: list[str]


class Cells(Protocol):
    def after(self, rows: int) -> "Cells":
        """The same for a data set that has so many other rows before these."""

    def spelled(self, rows: Sequence[int]) -> list[SpelledRow] | None:
        """Reads these rows again. It gives None if the table has changed or gone."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows with their labels. A row is a table's features, or else a slice of each of some named tensors."""

    features: Features
    """[rows, n] and C-contiguous: uint8 when every value is an integer in 0..255, else float32.

    NaN is a gap. No value is infinite. A data set of tensors has no features, so n is 0.
    """
    labels: Array | None = None
    """A number or a string for each row. Several targets are [rows, n].

    A file's strings are objects that the rows share, so use `distinct_labels`, which doesn't sort them all.
    """
    feature_names: tuple[str, ...] | None = None
    """The columns' names, or None if the source doesn't give any."""
    label_name: str | None = None
    origin: str = "X"
    """What messages call the source: a file's name, or "X" for an array."""
    notes: tuple[str, ...] = ()
    """What the reader decided or noticed that the user should hear of."""
    columns: tuple[Column, ...] | None = None
    """What each feature stands for, or None if all are plain numbers."""
    image: ImageFormat | None = None
    split_key: SplitKey | None = None
    kept: Mapping[str, Array] = field(default_factory=dict)
    """Text to pass on beside the predictions, such as an ID or a photo's name."""
    source: Source | None = None
    """The layout of the source table, or None if the features were its only columns."""
    labels_are_classes: bool = False
    """Whether the source shows that the labels are classes, as one-hot rows do, though they are numbers."""
    tensors: Mapping[str, Any] = field(default_factory=dict)
    """Inputs of any shape, by name. Each is `Ragged` or C-contiguous, with the rows on its first axis."""
    is_series: bool = False
    """Whether its one tensor is [rows, steps, channels] for a network of our choice, and may have gaps."""
    texts: Texts | None = None
    derived_columns: int = 0
    """How many of the last features were worked out from the labels, as the scores of text are."""
    cells: Cells | None = None
    """Finds its rows again in the table that it was read from."""

    @classmethod
    def of_tensors(cls, tensors: Mapping[str, Any], origin: str = "X") -> Self:
        rows = len(next(iter(tensors.values())))
        return cls(np.empty((rows, 0), np.float32), origin=origin, tensors=tensors)

    @property
    def inputs(self) -> dict[str, Features]:
        """What a graph is fed, by name. A table is the case of one input."""
        if self.texts:
            return {FEATURES: self.features, TEXTS: self.texts}
        return dict(self.tensors) if self.tensors else {FEATURES: self.features}

    @property
    def specs(self) -> tuple[TensorSpec, ...]:
        """A description of each of the tensors."""
        specs = (TensorSpec.of(name, array) for name, array in self.tensors.items())
        return tuple(msgspec.structs.replace(spec, gaps=self.is_series) for spec in specs)

    @property
    def rows(self) -> int:
        return int(self.features.shape[0])


class Described(Protocol):
    """What data sets and schemas have in common, so that messages can name the columns of either."""

    @property
    def feature_names(self) -> tuple[str, ...] | None: ...

    @property
    def source(self) -> Source | None: ...


def feature_names(described: Described, width: int) -> Sequence[str]:
    """The features' names. Features without names go by their positions in the file, counted from 1."""
    positions = described.source.features if described.source else range(width)
    return described.feature_names or [str(position + 1) for position in positions]


def column_name(described: Described, feature: int) -> str:
    """A feature's name as a message gives it, after the word "column"."""
    name = feature_names(described, feature + 1)[feature]
    return quoted(name) if described.feature_names else name


def is_sparse(features: Features) -> bool:
    return not isinstance(features, np.ndarray)


def dense_rows(features: Features, rows: Array) -> Array:
    return np.asarray(features[rows].toarray() if is_sparse(features) else features.take(rows, 0))


def narrowed(values: Array) -> Array:
    """Convert float32 values to uint8, if that loses nothing."""
    if values.size and values.min() >= 0 and values.max() <= 255:
        narrow = values.astype(np.uint8)
        if np.array_equal(narrow, values):
            return narrow
    return values
