"""Arrays whose rows differ in length, and their padding to the one size that a graph takes."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from netsharp.errors import NetsharpError
from netsharp.forking import cached_property, to_numpy
from netsharp.graph import Array, Shape
from netsharp.graph.padding import STEPS


@dataclass(frozen=True, eq=False)
class Ragged:
    """An array of [rows, steps, ...] whose rows have their own numbers of steps, at least one."""

    values: Array
    """The steps of all the rows, one after another."""
    lengths: Array
    lengths_name: str
    """The graph's input for the lengths. Arrays that name the same one have the same lengths."""

    @classmethod
    def of(cls, rows: Sequence[Array] | Array, lengths_name: str) -> Self:
        if isinstance(rows, np.ndarray):
            lengths = np.full(len(rows), rows.shape[1], np.int32)
            return cls(rows.reshape(len(rows) * rows.shape[1], *rows.shape[2:]), lengths, lengths_name)
        return cls(np.concatenate(rows), np.fromiter(map(len, rows), np.int32, len(rows)), lengths_name)

    @property
    def shape(self) -> Shape:
        return (len(self), STEPS, *self.values.shape[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @cached_property
    def starts(self) -> Array:
        return np.asarray(self.lengths.cumsum(dtype=np.int64) - self.lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Array]:
        return (self.values[at : at + n] for at, n in zip(self.starts, self.lengths, strict=True))

    def __getitem__(self, rows: Array | slice) -> "Ragged":
        lengths = self.lengths[rows]
        shifts = self.starts[rows] - (lengths.cumsum() - lengths)
        return Ragged(
            self.values[shifts.repeat(lengths) + np.arange(lengths.sum())], lengths, self.lengths_name
        )

    def astype(self, dtype: Any) -> "Ragged":
        return Ragged(self.values.astype(dtype), self.lengths, self.lengths_name)

    def padded(self, size: int, rows: Array | slice = slice(None)) -> Array:
        """The rows as [rows, size, ...], cut short or with their last steps repeated.

        Zeros might be no valid index, or have no logarithm, whose NaN would reach the gradients.
        """
        steps = np.minimum(np.arange(size), self.lengths[rows, None] - 1)
        return np.asarray(self.values.take(self.starts[rows, None] + steps, 0))


Inputs: TypeAlias = Mapping[str, Any]
"""Arrays by name, some of which may be `Ragged`."""


def is_ragged(rows: Any) -> bool:
    """Whether it is a list, or an array or a column of objects, whose rows differ in length."""
    if not isinstance(rows := rows_as_list(rows), list):
        return isinstance(rows, Ragged)
    are_rows = all(isinstance(row, list | tuple) or getattr(row, "shape", ()) for row in rows)
    return are_rows and len(set(map(len, rows))) > 1


def rows_as_list(rows: Any) -> Any:
    """A column of objects, or Polars' column of lists, as a list. Anything else stays as it is."""
    dtype = getattr(rows, "dtype", None)
    if type(dtype).__name__ == "List":
        return rows.to_list()
    return rows.tolist() if isinstance(dtype, np.dtype) and dtype.kind == "O" and rows.ndim == 1 else rows


def as_ragged(given: Any, lengths_name: str, what: str) -> Ragged:
    """Converts a user's rows, whatever their lengths. `what` is their name in an error."""
    if isinstance(given, Ragged):
        return replace(given, lengths_name=lengths_name)
    if getattr(given, "ndim", 0) > 1 and given.shape[1] and not np.ma.is_masked(given):
        return Ragged.of(to_numpy(given), lengths_name)
    if isinstance(given, str | Mapping) or not hasattr(given, "__len__"):
        raise NetsharpError(f"{what} must be a list with a sequence for each row, not {given!r:.60}")
    rows: list[Array] = []
    for at, item in enumerate(rows_as_list(given)):
        if np.ma.is_masked(item):
            raise NetsharpError(f"{what}[{at}] has masked values; fill them, as `filled` does")
        try:
            row = np.asarray(item) if isinstance(item, list | tuple) else to_numpy(item)
        except ValueError:
            raise NetsharpError(
                f"{what}[{at}] has steps of different shapes; give each the same values"
            ) from None
        if not row.ndim or row.dtype.kind not in "fiub":
            advice = "; for a single row, pass [x]" * (row.dtype.kind in "fiub")
            raise NetsharpError(f"{what}[{at}] must be a sequence of numbers, not {item!r:.60}{advice}")
        if not len(row):
            raise NetsharpError(f"{what}[{at}] is empty; a sequence needs at least one step")
        if rows and row.shape[1:] != rows[0].shape[1:]:
            raise NetsharpError(
                f"{what}[{at}] is of shape {list(row.shape)} and {what}[0] of {list(rows[0].shape)}, but "
                "rows may differ only in their first axis, the steps; transpose [channels, steps]"
            )
        rows.append(row)
    return Ragged.of(rows, lengths_name)


def concatenated(parts: Sequence[Any]) -> Any:
    """The rows of several arrays, or of several ragged ones, in turn."""
    if not isinstance(parts[0], Ragged):
        return np.concatenate(parts)
    values, lengths = np.concatenate([x.values for x in parts]), np.concatenate([x.lengths for x in parts])
    return Ragged(values, lengths, parts[0].lengths_name)


def lengths_name(name: str) -> str:
    return f"{name}/lengths"


def sharing_lengths(inputs: Inputs) -> dict[str, Any]:
    """The arrays, of which those that have the same lengths share the input for them."""
    firsts: dict[bytes, str] = {}
    return {
        name: replace(x, lengths_name=firsts.setdefault(x.lengths.tobytes(), lengths_name(name)))
        if isinstance(x, Ragged)
        else x
        for name, x in inputs.items()
    }


def lengths_in(inputs: Inputs) -> dict[str, Array]:
    """The ragged arrays' lengths, by their names as inputs."""
    return {x.lengths_name: x.lengths for x in inputs.values() if isinstance(x, Ragged)}


def steps_needed(inputs: Inputs) -> Array:
    """The length of each row's longest sequence."""
    return np.asarray(np.maximum.reduce(list(lengths_in(inputs).values())))


def padded_batch(inputs: Inputs, size: int, rows: Array | slice = slice(None)) -> dict[str, Array]:
    """Some rows as the graph of this size takes them."""
    arrays = {name: x.padded(size, rows) if isinstance(x, Ragged) else x[rows] for name, x in inputs.items()}
    return arrays | {name: lengths[rows] for name, lengths in lengths_in(inputs).items()}


def unpadded(padded: Array, lengths: Array, axes: Container[int]) -> Array:
    """The rows as an array of arrays, each cut to its length along these axes of the whole."""
    rows = np.empty(len(padded), object)
    for at, length in enumerate(lengths.clip(0).tolist()):
        cut = tuple(slice(length if axis in axes else None) for axis in range(1, padded.ndim))
        rows[at] = padded[at][cut].copy()
    return rows
