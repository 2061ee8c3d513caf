"""A whole file, as sequences of samples."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np

from netsharp.data.binary import FREE_BYTES, LARGEST_EXPANSION
from netsharp.data.ctf.fields import Fields
from netsharp.data.ctf.numbers import SOUND, read_numbers
from netsharp.data.ctf.streams import MOST_VALUES, Collector, Faults, Stream
from netsharp.data.dataset import Features
from netsharp.errors import NetsharpError, Place
from netsharp.graph import Array
from netsharp.wording import counted, listed, quoted

MOST_STREAMS = 100
BLOCK_BYTES = 2_000_000


@dataclass(frozen=True, eq=False)
class Samples:
    values: Features
    """[samples, dim]: bytes where that loses nothing, or float32, or a sparse matrix."""
    starts: Array
    """Sequence i has the samples from `starts[i]` to before `starts[i + 1]`."""

    @property
    def has_sequences(self) -> bool:
        """Of more than one sample."""
        return bool(self.values.shape[0] >= len(self.starts))


@dataclass(frozen=True, eq=False)
class Content:
    streams: dict[Stream, Samples]
    lines: Array
    """Where each sequence starts."""
    ids: Array
    """Each sequence's number, or else its position."""
    notes: tuple[str, ...]

    @property
    def first_long_sequence(self) -> int | None:
        """Its line."""
        longer = [np.diff(x.starts) > 1 for x in self.streams.values() if x.has_sequences]
        return min((int(self.lines[is_long.argmax()]) for is_long in longer), default=None)


def parse(
    file: IO[bytes],
    origin: str,
    streams: Sequence[Stream] | None = None,
    skip_ids: bool = False,
    max_errors: int = 0,
) -> Content:
    """Without `streams`, all that the file has. Up to `max_errors` faulty lines lose their sequences."""
    if any(not 0 < (stream.dim or 1) <= MOST_VALUES for stream in streams or ()):
        raise NetsharpError(f"{origin}: a stream's dim must be from 1 to {MOST_VALUES:,}")
    parser = _Parser(origin, streams, Faults(origin, max_errors))
    line = 1
    for content in _blocks(file, origin):
        fields = Fields(content, line)
        parser.read(fields)
        line += len(fields.line_starts)
    return parser.finish(skip_ids)


def _blocks(file: IO[bytes], origin: str) -> Iterator[bytes]:
    content = file.read(max(BLOCK_BYTES, len(codecs.BOM_UTF8))).removeprefix(codecs.BOM_UTF8)
    if b"\0" in content[:100]:
        raise NetsharpError(f"{origin} is not UTF-8 text; save it as UTF-8")
    while content := content + file.readline():
        if b"\n" not in content:
            content = content.replace(b"\r", b"\n")
        yield content if content.endswith(b"\n") else content + b"\n"
        content = file.read(BLOCK_BYTES)


class _Parser:
    def __init__(self, origin: str, streams: Sequence[Stream] | None, faults: Faults) -> None:
        self._origin, self._faults, self._learns_streams = origin, faults, streams is None
        self._collectors = {stream: Collector(stream, faults, self._reserve) for stream in streams or ()}
        self._others: dict[str, None] = {}
        self._lines: list[Array] = [np.zeros(0, np.int64)]
        self._ids: list[Array] = [np.zeros(0)]
        self._bytes_read = self._values = 0

    def read(self, fields: Fields) -> None:
        self._bytes_read += len(fields.content)
        lines = fields.lines[np.diff(fields.lines, prepend=0) > 0]
        self._lines.append(lines)
        self._ids.append(self._ids_of(fields)[lines - fields.first_line])
        is_left = np.ones(len(fields.starts), bool)
        for collector in self._collectors.values():
            is_left[collector.read(fields)] = False
        while is_left.any() and len(self._others) < MOST_STREAMS:
            position = int(is_left.argmax())
            word = fields.word_at(fields.starts[position])
            name = word.decode(errors="surrogateescape")
            self._others[name], is_left[position] = None, False
            is_left[self._learn(name, fields, position) if self._learns_streams else fields.named(word)] = (
                False
            )
            if len(self._lines) > 2 and not self._learns_streams:
                break  # these names only serve a message
        self._faults.check()

    def _learn(self, name: str, fields: Fields, position: int) -> Array:
        place = Place(self._origin, int(fields.lines[position]))
        if not name:
            raise NetsharpError(place, ": a stream's name must follow each | at once, as in |features 1 2")
        if len(self._others) == MOST_STREAMS:
            raise NetsharpError(place, f": the file reaches the limit of {MOST_STREAMS} streams")
        self._collectors[Stream(name)] = collector = Collector(Stream(name), self._faults, self._reserve)
        if position not in (own := collector.read(fields)):
            raise NetsharpError(place, f": the stream's name {quoted(name)} is too long")
        return own

    def _ids_of(self, fields: Fields) -> Array:
        """For each line, the number of its sequence, or NaN."""
        ids = np.full(len(fields.line_starts), np.nan)
        given = np.flatnonzero(fields.line_starts < fields.first_marks)
        starts, stops = fields.line_starts[given], fields.first_marks[given]
        found = read_numbers(fields.text, starts, stops, np.arange(len(given) + 1), False, np.float64)
        is_faulty = (found.faults != SOUND) | (found.counts > 1) | (found.values != abs(found.values.round()))
        is_faulty |= (found.counts > 0) & (fields.text[stops] != ord("|"))

        def explain(at: int) -> str:
            text = fields.content[starts[at] : stops[at]].strip()[:200].decode(errors="replace")
            return f": expected a stream, as in |features 1 2, found {quoted(text)}; a comment starts with |#"

        self._faults.add(fields.first_line + given, is_faulty, explain)
        ids[given] = np.where(found.counts > 0, found.values, np.nan)
        return ids

    def _reserve(self, values: int) -> None:
        self._values += values
        if 4 * self._values > max(FREE_BYTES, LARGEST_EXPANSION * self._bytes_read):
            self._faults.check()
            raise NetsharpError(
                f"{self._origin}: filling its short samples with zeros would take more than "
                f"{FREE_BYTES // 1_000_000} MB and {LARGEST_EXPANSION} times the text's size; check each "
                "stream's dim, or write it in the sparse form"
            )

    def finish(self, skip_ids: bool) -> Content:
        firsts, ids = _sequences(np.concatenate(self._lines), np.concatenate(self._ids), skip_ids)
        if not len(firsts):
            raise NetsharpError(f"{self._origin} holds no samples")
        lengths = {stream: self._lengths(stream, firsts) for stream in self._collectors}
        self._faults.check()
        is_kept = np.ones(len(firsts), bool)
        is_kept[
            np.intersect1d(np.searchsorted(firsts, self._faults.lines, "right") - 1, range(len(firsts)))
        ] = 0
        if not is_kept.any():
            raise self._faults.error()
        streams = {}
        notes: list[str] = []
        for stream, collector in self._collectors.items():
            values = collector.values()
            kept = values if is_kept.all() else values[np.flatnonzero(is_kept.repeat(lengths[stream]))]
            streams[stream] = Samples(kept, np.append(0, np.cumsum(lengths[stream][is_kept])))
            notes += collector.notes()
        if len(self._faults.lines):
            lines, first = self._faults.lines, self._faults.first
            notes.append(f"left out {counted(len(lines), 'faulty line')}: line {lines[0]}{first}")
        return Content(streams, firsts[is_kept], ids[is_kept], tuple(notes))

    def _lengths(self, stream: Stream, firsts: Array) -> Array:
        lines, name = self._collectors[stream].lines, quoted(stream.field)
        if not len(lines):
            found = [x.field for x, collector in self._collectors.items() if len(collector.lines)]
            raise NetsharpError(
                f"{self._origin} has no stream {name}, only {listed([*found, *self._others])}"
            )
        lengths = np.bincount(np.searchsorted(firsts, lines, "right") - 1, minlength=len(firsts))
        self._faults.add(
            firsts, lengths == 0, lambda _: f": the stream {name} is missing; add it, or delete the line"
        )
        return lengths


def _sequences(lines: Array, ids: Array, skip_ids: bool) -> tuple[Array, Array]:
    """Their first lines and their numbers. If the first line has no number, every line stands alone."""
    if skip_ids or np.isnan(ids[:1]).all():
        return lines, np.arange(len(lines))
    numbered = np.flatnonzero(~np.isnan(ids))
    firsts = numbered[np.diff(ids[numbered], prepend=-1) != 0]
    return lines[firsts], ids[firsts].clip(max=2**62).astype(np.int64)
