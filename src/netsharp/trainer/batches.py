"""The user's inputs and targets, as arrays by name."""

from collections.abc import Iterator, Mapping, Sequence
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from netsharp import graph as g
from netsharp import nn
from netsharp.backends.devices import is_from_torch
from netsharp.backends.ragged import as_ragged, lengths_in, sharing_lengths, steps_needed
from netsharp.data.dataset import TensorSpec
from netsharp.errors import NetsharpError
from netsharp.graph import Array, Node
from netsharp.model.tensors import are_several, as_tensors
from netsharp.nn.lengths import lengths_argument, needs_lengths
from netsharp.nn.tracing import mapped

_TARGET = "target/"


class Batch(NamedTuple):
    """Inputs and targets as arrays by name, with the way in which the user had packed them."""

    arrays: dict[str, Any]
    rows: int
    input_names: tuple[str, ...]
    are_keywords: bool
    target_names: Any
    """A name, a tuple or dict of names, or None."""
    longest: int = 0
    """The most steps in a row, if some arrays are ragged."""
    is_whole: bool = False
    """Whether each array has a single row, which holds the user's whole batch: see `StepCache`."""

    @staticmethod
    def of(x: Any, y: Any, module: nn.Module) -> "Batch":
        batch = Batch._packed(x, y)
        arrays, first = batch.arrays, batch.arrays[batch.input_names[0]]
        if lengths_in(arrays):
            return batch.with_steps(())
        if first.ndim > 1 and needs_lengths(module, *batch._filled):
            return batch.with_steps([name for name, x in arrays.items() if x.shape[1:2] == first.shape[1:2]])
        return batch

    @staticmethod
    def _packed(x: Any, y: Any) -> "Batch":
        for name, value in {"X": x, "y": y}.items():
            if type(value) is tuple and not are_several(value) and any(are_several((p,)) for p in value):
                raise NetsharpError(
                    f"each part of {name} must be an array with an axis of rows; unpack an inner tuple, and "
                    "keep a single number in the module"
                )
        arrays = as_tensors(x)
        names, rows = tuple(arrays), len(next(iter(arrays.values())))
        if not rows:
            raise NetsharpError("X has no rows to train on")
        target_names: Any = None
        if y is not None:
            targets = as_tensors(y, origin="y")
            if (count := len(next(iter(targets.values())))) != rows:
                raise NetsharpError(f"X has {rows:,} rows, but y has {count:,}; give a target for each row")
            arrays |= {_TARGET + name: array for name, array in targets.items()}
            target_names = tuple(arrays)[len(names) :]
            if isinstance(y, Mapping):
                target_names = dict(zip(targets, target_names, strict=True))
            elif not are_several(y):
                (target_names,) = target_names
        return Batch(arrays, rows, names, isinstance(x, Mapping), target_names)

    @staticmethod
    def uneven(x: Any, y: Any) -> "Batch | None":
        """A whole batch of arrays that differ along their first axis, as a mask or a flat target does."""
        parts = [*_parts(x), *_parts(y)]
        are_arrays = all((isinstance(p, np.ndarray) or is_from_torch(p, "Tensor")) and p.ndim for p in parts)
        if not are_arrays or len(set(map(len, parts))) < 2:
            return None
        x, y = mapped(lambda part: part[None], (x, y), tuple(set(map(type, parts))))  # type: ignore[arg-type]
        return Batch._packed(x, y)._replace(is_whole=True)

    def like(self, x: Any, y: Any) -> "Batch | None":
        """Does as `of` for sound arrays that have this batch's names, shapes and types, but far sooner."""
        if (
            self.longest
            or self.are_keywords != (type(x) is dict)
            or (y is None) != (self.target_names is None)
        ):
            return None
        inputs = (
            [x.get(name) for name in self.input_names]
            if self.are_keywords
            else x
            if type(x) is tuple
            else [x]
        )
        if len(inputs) != len(self.input_names) or (self.are_keywords and len(x) != len(inputs)):
            return None
        arrays, rows = {}, None
        if type(self.target_names) is tuple and type(y) is tuple and len(y) == len(self.target_names):
            values = [*inputs, *y]
        elif y is None or type(self.target_names) is str:
            values = [*inputs, y]
        else:
            return None
        for (name, old), value in zip(self.arrays.items(), values, strict=False):
            if (array := _as_like(value, old, self.is_whole)) is None or rows not in (None, len(array)):
                return None
            arrays[name], rows = array, len(array)
        return Batch(arrays, rows, *self[2:]) if rows else None

    def with_steps(self, names: Sequence[str]) -> "Batch":
        """The same, with these arrays taken as sequences too."""
        arrays = sharing_lengths(
            self.arrays | {name: as_ragged(self.arrays[name], name, name) for name in names}
        )
        return self._replace(arrays=arrays, longest=int(steps_needed(arrays).max()))

    def as_whole(self) -> "Batch":
        return self._replace(arrays={name: x[None] for name, x in self.arrays.items()}, rows=1, is_whole=True)

    def as_given(self) -> "Batch":
        """Undoes `as_whole`, for the names, shapes and types alone."""
        if not self.is_whole:
            return self
        arrays = {name: x.reshape(-1, *x.shape[2:]) for name, x in self.arrays.items()}
        return self._replace(arrays=arrays, is_whole=False)

    @property
    def given_rows(self) -> int:
        return int(self.arrays[self.input_names[0]].shape[1]) if self.is_whole else self.rows

    def batches(self, order: Array, size: int) -> Iterator[tuple[Any, Any]]:
        """Some of its rows at a time, as inputs and targets that are packed as the user's were."""
        for start in range(0, len(order), size):
            arrays = {name: x[order[start : start + size]] for name, x in self.arrays.items()}
            inputs = {name: arrays[name] for name in self.input_names}
            target = mapped(arrays.__getitem__, self.target_names, str)
            yield inputs if self.are_keywords else tuple(inputs.values()), target

    @property
    def is_ragged(self) -> bool:
        return bool(self.longest)

    @property
    def key(self) -> object:
        """Batches with equal keys can share a compiled step."""
        return self.family, *[getattr(x, "lengths_name", x.shape[1:2]) for x in self.arrays.values()]

    @property
    def family(self) -> object:
        """What batches have in common if they differ only along axis 1."""
        kinds = [(name, len(x.shape), x.shape[2:], x.dtype) for name, x in self.arrays.items()]
        return self.is_whole, self.are_keywords, type(self.target_names), *kinds

    @property
    def specs(self) -> tuple[TensorSpec, ...]:
        return tuple(TensorSpec.of(name, self.arrays[name]) for name in self.input_names)

    @property
    def leaves(self) -> dict[str, Node]:
        """The graph's inputs, for those arrays that are not ragged."""
        specs = (TensorSpec.of(name, x) for name, x in self.arrays.items())
        return {x.name: _only_row(x.node()) if self.is_whole else x.node() for x in specs if not x.lengths}

    def arguments(self, leaves: Mapping[str, Node], module: nn.Module) -> tuple[list[Node], dict[str, Node]]:
        """The arguments of `forward`, by position and by name."""
        given = {name: leaves[name] for name in self.input_names}
        lengths = lengths_argument(module, *self._filled, {name: self.arrays[name] for name in given}, leaves)
        return ([], given | lengths) if self.are_keywords else (list(given.values()), lengths)

    @property
    def _filled(self) -> tuple[int, tuple[str, ...]]:
        return (0, self.input_names) if self.are_keywords else (len(self.input_names), ())


def _parts(value: Any) -> list[Any]:
    if not are_several(value):
        return [] if value is None else [value]
    return list(value.values() if isinstance(value, Mapping) else value)


def _only_row(x: Node) -> Node:
    """The graph cannot index its batch, but the sum of one row is that row."""
    return g.cast(g.reduce_sum(g.cast(x, "int32") if x.dtype == "bool" else x, 0), x.dtype)


def _as_like(value: Any, old: Array, is_whole: bool) -> Array | None:
    """The value as an array of the old one's kind, or None if it needs a closer look."""
    try:
        array: Array = value if type(value) is np.ndarray else value.numpy()
    except (AttributeError, RuntimeError, TypeError):  # it is no tensor, has a gradient, or is on a GPU
        return None
    if is_whole:
        array = array[None]
    if not array.ndim or array.shape[1:] != old.shape[1:]:
        return None
    if array.dtype == old.dtype:
        return array if old.dtype.kind != "f" or isfinite(np.vdot(array, array)) else None
    if array.dtype.kind != "i" or old.dtype.kind != "i":
        return None
    narrow = array.astype(old.dtype)
    return narrow if narrow.astype(array.dtype).tobytes() == array.tobytes() else None
