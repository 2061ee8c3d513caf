"""Streams: as they are declared, and as they are once read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from netsharp.cntk.variables import Variable
from netsharp.data.dataset import Features
from netsharp.graph import Array, Shape


class Record(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


StreamDefs = Record


@dataclass(frozen=True)
class StreamDef:
    """`field` is the stream's name in the file, if that is not its key in `StreamDefs`."""

    field: str | None = None
    shape: Any = None
    is_sparse: bool = False
    transforms: Sequence[Any] | None = None


@dataclass(frozen=True, eq=False)
class StreamInformation:
    name: str
    sample_shape: Shape
    values: Features = field(repr=False)
    """[samples, values], or a function from some samples' positions and a seed to their values."""
    starts: Array | None = field(default=None, repr=False)
    """Where each sequence starts and the last one ends. None if each is one sample."""

    @property
    def m_name(self) -> str:
        return self.name

    def take(self, sequences: Array, seed: Sequence[int]) -> tuple[Features, Array | None]:
        """Their samples, and their lengths unless all are 1."""
        rows, lengths = sequences, None
        if self.starts is not None:
            lengths = self.starts[sequences + 1] - self.starts[sequences]
            rows = np.arange(lengths.sum()) + (self.starts[sequences + 1] - lengths.cumsum()).repeat(lengths)
        return self.values(rows, seed) if callable(self.values) else self.values[rows], lengths

    def fits(self, x: Variable) -> bool:
        """Flat values fill any shape in memory order. A photo's axes must be the input's."""
        own, wanted = ([size for size in shape if size != 1] for shape in (self.sample_shape, x.shape))
        return prod(own) == prod(wanted) and (min(len(own), len(wanted)) <= 1 or own == wanted)


@dataclass(frozen=True, eq=False)
class Corpus:
    """What one deserializer read."""

    origin: str
    streams: tuple[StreamInformation, ...]
    keys: Array
    """One for each sequence."""
    notes: tuple[str, ...] = ()
    first_long_sequence: int | None = None
    """Its line."""
