"""Deserializers, which read a data file as named streams. A `MinibatchSource` makes minibatches of those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from netsharp.cntk.arguments import as_shape
from netsharp.cntk.errors import call_error, refuse
from netsharp.cntk.io.transforms import Crop, Scale, Transform
from netsharp.cntk.variables import Variable
from netsharp.data.dataset import Features
from netsharp.data.formats.file import DataFile, reading
from netsharp.data.photos import Photos
from netsharp.data.schema import ImageFormat
from netsharp.errors import NetsharpError
from netsharp.graph import Array, Shape


class Record(dict[str, Any]):
    """A dictionary whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def updated_with(self, **changes: Any) -> "Record":
        return Record(self, **changes)


StreamDefs = Record


@dataclass(frozen=True)
class StreamDef:
    """A stream as the user declares it. `field` is its name in the file, if that is not its key."""

    field: str | None = None
    shape: Any = None
    is_sparse: bool = False
    transforms: Sequence[Any] | None = None
    context: Any = None
    scp: Any = None
    mlf: Any = None
    broadcast: Any = None
    defines_mb_size: bool = False
    """Whether its samples count towards a minibatch's size, and not those of a sequence's longest stream."""
    max_sequence_length: int = 65535
    """Only HTK's deserializers looked at it."""

    def __post_init__(self) -> None:
        if self.context or self.scp or self.mlf or self.broadcast:
            refuse(
                "a stream of HTK's files (scp, mlf, context, broadcast)", "convert them to the Text Format"
            )


@dataclass(frozen=True, eq=False)
class StreamInformation:
    """A stream that has been read."""

    name: str
    sample_shape: Shape
    values: Features = field(repr=False)
    """An array [samples, values], or a function that makes the rows for positions and a seed."""
    starts: Array | None = field(default=None, repr=False)
    """Where each sequence starts and the last one ends, or None if each is one sample."""
    defines_mb_size: bool = False

    @property
    def m_name(self) -> str:
        return self.name

    def take(self, sequences: Array, seed: Sequence[int]) -> tuple[Features, Array | None]:
        """The samples of these sequences, and the sequences' lengths unless all are 1."""
        rows, lengths = sequences, None
        if self.starts is not None:
            lengths = self.starts[sequences + 1] - self.starts[sequences]
            rows = np.arange(lengths.sum()) + (self.starts[sequences + 1] - lengths.cumsum()).repeat(lengths)
        return self.values(rows, seed) if callable(self.values) else self.values[rows], lengths

    def fits(self, x: Variable) -> bool:
        """Whether it can feed x. Flat values fill any shape, but a photo's axes must be x's."""
        own, wanted = ([size for size in shape if size != 1] for shape in (self.sample_shape, x.shape))
        return prod(own) == prod(wanted) and (min(len(own), len(wanted)) <= 1 or own == wanted)


@dataclass(frozen=True, eq=False)
class Corpus:
    """All the streams that one deserializer has read."""

    origin: str
    streams: tuple[StreamInformation, ...]
    keys: Array
    """The identifier of each sequence."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Deserializer:
    filename: str | PathLike[str]
    streams: Mapping[str, StreamDef]

    def __post_init__(self) -> None:
        given = list(self.streams.values()) if isinstance(self.streams, Mapping) else []
        if not given or not all(isinstance(stream, StreamDef) for stream in given):
            raise call_error("expected streams such as StreamDefs(x=StreamDef('x', 3))")

    def read(self, max_errors: int) -> Corpus:
        raise NotImplementedError

    def _shape(self, name: str) -> Shape:
        shape = self.streams[name].shape
        if shape is None or min(sizes := as_shape(shape), default=1) < 1:
            raise call_error(f"the stream {name!r} needs a shape")
        return sizes


@dataclass(frozen=True)
class CTFDeserializer(Deserializer):
    """Reads a file in CNTK's text format."""

    skip_sequence_ids: bool = False

    def read(self, max_errors: int) -> Corpus:
        from netsharp.data.formats.ctf.parser import Stream, parse

        if any(stream.transforms for stream in self.streams.values()):
            raise call_error("only an ImageDeserializer has transforms")
        wanted = {
            name: Stream(stream.field or name, prod(self._shape(name)), bool(stream.is_sparse))
            for name, stream in self.streams.items()
        }
        path = Path(self.filename)
        with reading(path), DataFile(path, path.name).open(is_bounded=True) as file:
            content = parse(file, path.name, list(wanted.values()), self.skip_sequence_ids, max_errors)
        streams = tuple(
            StreamInformation(
                name,
                self._shape(name),
                x.values,
                x.starts if x.has_sequences else None,
                self.streams[name].defines_mb_size,
            )
            for name, stream in wanted.items()
            for x in [content.streams[stream]]
        )
        return Corpus(path.name, streams, content.ids, content.notes)


class ImageDeserializer(Deserializer):
    """Reads the photos that a map file lists.

    One stream has the field "image" and transforms, and another has the field "label" and a shape.
    """

    def read(self, max_errors: int) -> Corpus:
        from scipy.sparse import csr_array

        from netsharp.data.formats.ctf.parser import MOST_VALUES
        from netsharp.data.photos.map_file import read_map_file

        names = {stream.field: name for name, stream in self.streams.items()}
        if len(names) < len(self.streams) or set(names) - {"label"} != {"image"}:
            raise call_error(
                "an ImageDeserializer takes one stream with field='image', and one with field='label'"
            )
        classes = prod(self._shape(names["label"])) if "label" in names else None
        if (classes or 0) > MOST_VALUES:
            raise call_error(f"there may be at most {MOST_VALUES:,} classes")
        photos, keys = read_map_file(Path(self.filename), classes)
        streams = [_photo_stream(names["image"], photos, self.streams[names["image"]].transforms or ())]
        if classes:
            entries = np.ones(photos.rows, np.float32), photos.labels, np.arange(photos.rows + 1)
            streams.append(
                StreamInformation(names["label"], (classes,), csr_array(entries, (photos.rows, classes)))
            )
        return Corpus(photos.origin, tuple(streams), np.array(keys))


_CACHE_BYTES = 1_000_000_000
"""The memory for decoded photos. Those that don't fit are decoded again in each sweep."""


def _photo_stream(name: str, photos: Photos, transforms: Sequence[Any]) -> StreamInformation:
    if not all(isinstance(transform, Transform) for transform in transforms):
        raise call_error("the transforms must come from C.io.transforms")
    sizing = [transform for transform in transforms if isinstance(transform, Crop | Scale)]
    if not sizing or not isinstance(last := sizing[-1], Scale):
        raise call_error("photos need a scale transform, after any crop")
    shape = last.channels, last.height, last.width
    return StreamInformation(name, shape, _PhotoReader(photos, transforms, last.channels, prod(shape)))


class _PhotoReader:
    """Gives photos as CNTK got them from OpenCV: blue, green and red planes of values from 0 to 255.

    A photo is cached as it is before the first random transform.
    """

    def __init__(self, photos: Photos, transforms: Sequence[Transform], channels: int, size: int) -> None:
        self._photos, self._channels, self._size = photos, channels, size
        fixed = next((at for at, transform in enumerate(transforms) if transform.is_random), len(transforms))
        self._fixed, self._varying = transforms[:fixed], transforms[fixed:]
        self._cache: dict[int, Array] = {}
        self._room = _CACHE_BYTES

    def __call__(self, rows: Array, seed: Sequence[int]) -> Array:
        rng, values = np.random.default_rng(seed), np.empty((len(rows), self._size), np.float32)
        for place, row in enumerate(rows.tolist()):
            pixels = self._cache[row] if row in self._cache else self._decode(row, rng)
            for transform in self._varying:
                pixels = transform(pixels, rng)
            values[place] = pixels.transpose(2, 0, 1).reshape(-1)
        return values

    def _decode(self, row: int, rng: np.random.Generator) -> Array:
        from netsharp.data.photos.pixels import (  # Pillow is slow to import
            BrokenPhoto,
            read_pixels,
            read_size,
        )

        source = self._photos.sources[row]
        try:
            pixels = read_pixels(source, ImageFormat(self._channels, *read_size(source)))
        except BrokenPhoto as fault:
            broken = self._photos.describe_faults({row: str(fault)})
            raise NetsharpError(
                f"{self._photos.origin}: cannot read {broken}; replace or remove it"
            ) from None
        pixels = np.broadcast_to(pixels, (*pixels.shape[:2], self._channels))[..., ::-1]
        for transform in self._fixed:
            pixels = transform(pixels, rng)
        if pixels.nbytes <= self._room:
            self._cache[row], self._room = pixels.copy(), self._room - pixels.nbytes
        return pixels
