"""Which file to read, and as which streams. A `MinibatchSource` does the reading."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from os import PathLike
from pathlib import Path

import numpy as np

from netsharp.cntk.io.streams import Corpus, StreamDef, StreamInformation
from netsharp.cntk.mistakes import users_line
from netsharp.cntk.variables import as_shape
from netsharp.data.packing import reading, unpacked
from netsharp.errors import NetsharpError
from netsharp.graph import Shape


@dataclass(frozen=True)
class Deserializer:
    filename: str | PathLike[str]
    streams: Mapping[str, StreamDef]

    def __post_init__(self) -> None:
        given = list(self.streams.values()) if isinstance(self.streams, Mapping) else []
        if not given or not all(isinstance(stream, StreamDef) for stream in given):
            raise NetsharpError(f"{users_line()}: expected streams such as StreamDefs(x=StreamDef('x', 3))")

    def read(self, max_errors: int) -> Corpus:
        raise NotImplementedError

    def _shape(self, name: str) -> Shape:
        shape = self.streams[name].shape
        if shape is None or min(sizes := as_shape(shape), default=1) < 1:
            raise NetsharpError(f"{users_line()}: the stream {name!r} needs a shape")
        return sizes


@dataclass(frozen=True)
class CTFDeserializer(Deserializer):
    skip_sequence_ids: bool = False

    def read(self, max_errors: int) -> Corpus:
        from netsharp.data.ctf.parsing import parse
        from netsharp.data.ctf.streams import Stream

        if any(stream.transforms for stream in self.streams.values()):
            raise NetsharpError(f"{users_line()}: only an ImageDeserializer has transforms")
        wanted = {
            name: Stream(stream.field or name, prod(self._shape(name)), bool(stream.is_sparse))
            for name, stream in self.streams.items()
        }
        path = Path(self.filename)
        with reading(path), unpacked(path, path.name, None, True) as file:
            content = parse(file, path.name, list(wanted.values()), self.skip_sequence_ids, max_errors)
        streams = tuple(
            StreamInformation(name, self._shape(name), x.values, x.starts if x.has_sequences else None)
            for name, stream in wanted.items()
            for x in [content.streams[stream]]
        )
        return Corpus(path.name, streams, content.ids, content.notes, content.first_long_sequence)


class ImageDeserializer(Deserializer):
    """One stream has the field "image" and transforms, and another the field "label" and a shape."""

    def read(self, max_errors: int) -> Corpus:
        from scipy.sparse import csr_array

        from netsharp.cntk.io.pictures import picture_stream
        from netsharp.data.ctf.streams import MOST_VALUES
        from netsharp.data.photos.map_file import read_map_file

        names = {stream.field: name for name, stream in self.streams.items()}
        if len(names) < len(self.streams) or set(names) - {"label"} != {"image"}:
            raise NetsharpError(
                f"{users_line()}: an ImageDeserializer takes one stream with field='image', and one with "
                "field='label'"
            )
        classes = prod(self._shape(names["label"])) if "label" in names else None
        if (classes or 0) > MOST_VALUES:
            raise NetsharpError(f"{users_line()}: there may be at most {MOST_VALUES:,} classes")
        photos, keys = read_map_file(Path(self.filename), classes)
        streams = [picture_stream(names["image"], photos, self.streams[names["image"]].transforms or ())]
        if classes:
            entries = np.ones(photos.rows, np.float32), photos.labels, np.arange(photos.rows + 1)
            streams.append(
                StreamInformation(names["label"], (classes,), csr_array(entries, (photos.rows, classes)))
            )
        return Corpus(photos.origin, tuple(streams), np.array(keys))
