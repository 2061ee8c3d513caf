"""The user's inputs and targets, as arrays by name."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from netsharp import nn
from netsharp.backends.ragged import as_ragged, lengths_in, sharing_lengths, steps_needed
from netsharp.data.dataset import TensorSpec
from netsharp.errors import NetsharpError
from netsharp.graph import Array, Node
from netsharp.model.tensors import are_several, as_tensors
from netsharp.nn.lengths import lengths_argument, needs_lengths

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

    @staticmethod
    def of(x: Any, y: Any, module: nn.Module) -> "Batch":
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
        batch = Batch(arrays, rows, names, isinstance(x, Mapping), target_names)
        if lengths_in(arrays):
            return batch.with_steps(())
        if arrays[names[0]].ndim > 1 and needs_lengths(module, *batch._filled):
            steps = arrays[names[0]].shape[1:2]
            return batch.with_steps([name for name, array in arrays.items() if array.shape[1:2] == steps])
        return batch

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
            if (array := _as_like(value, old)) is None or rows not in (None, len(array)):
                return None
            arrays[name], rows = array, len(array)
        return Batch(arrays, rows, *self[2:]) if rows else None

    def with_steps(self, names: Sequence[str]) -> "Batch":
        """The same, with these arrays taken as sequences too."""
        arrays = sharing_lengths(
            self.arrays | {name: as_ragged(self.arrays[name], name, name) for name in names}
        )
        return self._replace(arrays=arrays, longest=int(steps_needed(arrays).max()))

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
        return self.are_keywords, type(self.target_names), *kinds

    @property
    def specs(self) -> tuple[TensorSpec, ...]:
        return tuple(TensorSpec.of(name, self.arrays[name]) for name in self.input_names)

    @property
    def leaves(self) -> dict[str, Node]:
        """The graph's inputs, for those arrays that are not ragged."""
        specs = (TensorSpec.of(name, x) for name, x in self.arrays.items())
        return {x.name: x.node() for x in specs if not x.lengths}

    def arguments(self, leaves: Mapping[str, Node], module: nn.Module) -> tuple[list[Node], dict[str, Node]]:
        """The arguments of `forward`, by position and by name."""
        given = {name: leaves[name] for name in self.input_names}
        lengths = lengths_argument(module, *self._filled, {name: self.arrays[name] for name in given}, leaves)
        return ([], given | lengths) if self.are_keywords else (list(given.values()), lengths)

    @property
    def _filled(self) -> tuple[int, tuple[str, ...]]:
        return (0, self.input_names) if self.are_keywords else (len(self.input_names), ())


def _as_like(value: Any, old: Array) -> Array | None:
    """The value as an array of the old one's kind, or None if it needs a closer look."""
    try:
        array: Array = value if type(value) is np.ndarray else value.numpy()
    except (AttributeError, RuntimeError, TypeError):  # it is no tensor, has a gradient, or is on a GPU
        return None
    if not array.ndim or array.shape[1:] != old.shape[1:]:
        return None
    if array.dtype == old.dtype:
        return array if old.dtype.kind != "f" or isfinite(np.vdot(array, array)) else None
    if array.dtype.kind != "i" or old.dtype.kind != "i":
        return None
    narrow = array.astype(old.dtype)
    return narrow if narrow.astype(array.dtype).tobytes() == array.tobytes() else None
