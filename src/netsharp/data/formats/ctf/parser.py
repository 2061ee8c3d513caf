"""Parsing a CNTK Text Format file into each stream's sequences of samples."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np

from netsharp.data.dataset import Features, narrowed
from netsharp.data.formats.ctf.lexer import LARGEST_INDEX, SOUND, Fields, Numbers, read_numbers
from netsharp.data.formats.file import FREE_BYTES, LARGEST_EXPANSION, most_unpacked
from netsharp.data.spool import allocate
from netsharp.errors import NetsharpError, Place
from netsharp.graph import Array
from netsharp.wording import counted, listed, quoted

MOST_VALUES = 50_000_000
"""The most values that one sample may have."""
_SHORTEST_PAIR = len(" 0:1")
_SAMPLED_FIELDS = 100
_TOO_LARGE = "a number is not between -3.4e38 and 3.4e38"

MOST_STREAMS = 100
BLOCK_BYTES = 2_000_000


@dataclass(frozen=True)
class Stream:
    """A stream to read. What is left as None is inferred from the file."""

    field: str
    dim: int | None = None
    is_sparse: bool | None = None


@dataclass(frozen=True, eq=False)
class Samples:
    values: Features
    """[samples, dim]: bytes where that loses nothing, or float32, or a sparse matrix."""
    starts: Array
    """Sequence i has the samples from `starts[i]` to before `starts[i + 1]`."""

    @property
    def has_sequences(self) -> bool:
        """Whether any sequence has more than one sample."""
        return bool(self.values.shape[0] >= len(self.starts))


@dataclass(frozen=True, eq=False)
class Content:
    streams: dict[Stream, Samples]
    lines: Array
    """The line on which each sequence starts."""
    ids: Array
    """Each sequence's number, or else its position."""
    notes: tuple[str, ...]

    @property
    def first_long_sequence(self) -> int | None:
        """The line of the first sequence that has several samples, if any has."""
        longer = [np.diff(x.starts) > 1 for x in self.streams.values() if x.has_sequences]
        return min((int(self.lines[is_long.argmax()]) for is_long in longer), default=None)


def parse(
    file: IO[bytes],
    origin: str,
    streams: Sequence[Stream] | None = None,
    skip_ids: bool = False,
    max_errors: int = 0,
) -> Content:
    """Read these `streams`, or all that the file has.

    Up to `max_errors` faulty lines lose their sequences.
    """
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


class Faults:
    """The lines that cannot be read. One more than `allowed` is an error."""

    def __init__(self, origin: str, allowed: int) -> None:
        self._origin, self._allowed = origin, allowed
        self.lines = np.zeros(0, np.int64)
        self.first = ""
        """What is wrong with the first of them, as it follows the line's number in a message."""

    def add(self, lines: Array, is_faulty: Array, explain: Callable[[int], str]) -> None:
        """Record the faulty ones among these lines. `explain` is given a position in `lines`."""
        if is_faulty.any():
            position = int(is_faulty.argmax())
            if not len(self.lines) or lines[position] < self.lines[0]:
                self.first = explain(position)
            self.lines = np.union1d(self.lines, lines[is_faulty])

    def check(self) -> None:
        if len(self.lines) > self._allowed:
            beyond = f" (more lines are faulty than the {self._allowed:,} allowed)" if self._allowed else ""
            raise self.error(beyond)

    def error(self, remark: str = "") -> NetsharpError:
        return NetsharpError(Place(self._origin, int(self.lines[0])), self.first, remark)


class Collector:
    """Collects one stream's samples, block by block."""

    def __init__(self, stream: Stream, faults: Faults, reserve: Callable[[int], None]) -> None:
        """`reserve` hears of the values that are about to be stored, and may refuse them."""
        self._stream, self._faults, self._reserve = stream, faults, reserve
        self._name = stream.field.encode(errors="surrogateescape")
        self._is_sparse, self.width = stream.is_sparse, stream.dim or 0
        self._blocks: list[Features] = []
        self._lines: list[Array] = [np.zeros(0, np.int64)]
        self._counts: list[Array] = []
        self._first_infinite = 0

    def read(self, fields: Fields) -> Array:
        """Read the stream's fields in a block, and give their positions."""
        own = fields.named(self._name)
        if not len(own):
            return own
        starts, stops, lines = fields.starts[own] + len(self._name), fields.stops[own], fields.lines[own]
        if self._is_sparse is None:
            sampled = zip(starts[:_SAMPLED_FIELDS], stops, strict=False)
            texts = (fields.content[start:stop].strip() for start, stop in sampled)
            self._is_sparse = b":" in next(filter(None, texts), b":")
        self._fault(lines, np.diff(lines, prepend=0) == 0, lambda _: "it stands twice on the line; keep one")
        numbers = (self._read_sparse if self._is_sparse else self._read_dense)(fields, starts, stops, lines)
        self._fault(lines, numbers.faults != SOUND, lambda at: self._misread(fields, numbers.faults[at]))
        self._lines.append(lines)
        return own

    def _check_finite(self, lines: Array, is_infinite: Array) -> None:
        """Refuse infinity, which a Dataset cannot hold. A declared stream keeps it, as in CNTK."""
        if self._stream.dim is None:
            self._fault(lines, is_infinite, lambda _: f"{_TOO_LARGE}; correct it, or delete the line")
        elif is_infinite.any() and not self._first_infinite:
            self._first_infinite = int(lines[is_infinite.argmax()])

    def _fault(self, lines: Array, is_faulty: Array, explain: Callable[[int], str]) -> None:
        self._faults.add(lines, is_faulty, lambda at: f", stream {quoted(self._stream.field)}: {explain(at)}")

    def _misread(self, fields: Fields, start: int) -> str:
        word = fields.word_at(start).decode(errors="replace")
        wanted = "index:value, as in 3:0.5" if self._is_sparse else "a number"
        advice = "correct it, or delete the line"
        if "," in word:
            advice = "put spaces between values, and a point before decimals"
        elif (":" in word) != self._is_sparse and word[:1].isdigit():
            kind = "sparse" if self._is_sparse else "dense"
            declared = self._stream.is_sparse is not None
            advice = f"the stream is declared {kind}" if declared else f"the stream starts out {kind}"
        return f"expected {wanted}, found {quoted(word)}; {advice}"

    def _read_dense(self, fields: Fields, starts: Array, stops: Array, lines: Array) -> Numbers:
        def read() -> Numbers:
            self._reserve(self.width * len(starts))
            return read_numbers(fields.text, starts, stops, np.arange(len(starts) + 1) * self.width, False)

        numbers, limit = read(), self._stream.dim or MOST_VALUES
        if self.width < (widest := int(numbers.counts.max())) <= limit:
            self._reserve((widest - self.width) * sum(map(len, self._lines)))
            self.width = widest
            numbers = read()
        self._fault(
            lines,
            (numbers.counts > limit) & (numbers.faults == SOUND),
            lambda at: f"it has {counted(numbers.counts[at], 'value')}, but {self._limit()}",
        )
        self._blocks.append(narrowed(numbers.values).reshape(len(starts), self.width))
        if self._blocks[-1].dtype != np.uint8:
            self._check_finite(lines, np.isinf(self._blocks[-1]).any(1))
        self._counts.append(numbers.counts)
        return numbers

    def _read_sparse(self, fields: Fields, starts: Array, stops: Array, lines: Array) -> Numbers:
        rooms = np.append(0, np.cumsum((stops - starts) // _SHORTEST_PAIR))
        numbers = read_numbers(fields.text, starts, stops, rooms, True)
        assert numbers.indices is not None
        counts = np.where(numbers.faults == SOUND, numbers.counts, 0)
        rows = np.repeat(np.arange(len(starts)), counts)
        used = np.arange(len(rows)) + (rooms[:-1] - (np.cumsum(counts) - counts))[rows]
        indices, values = numbers.indices[used], numbers.values[used]
        is_beyond = indices >= (self._stream.dim or MOST_VALUES)

        def explain(at: int) -> str:
            index = f"index {indices[at]:,}" if indices[at] < LARGEST_INDEX else "an index"
            return f"{index} is too large, since indices count from 0 and {self._limit()}"

        self._fault(lines[rows], is_beyond, explain)
        self._check_finite(lines[rows], np.isinf(values))
        indices[is_beyond] = 0
        self.width = max(self.width, int(indices.max(initial=0)) + 1)
        self._blocks.append((values, indices))
        self._counts.append(counts)
        return numbers

    def _limit(self) -> str:
        dim = self._stream.dim
        return f"the stream's dim is {dim:,}" if dim else f"a sample may have {MOST_VALUES:,} values"

    @property
    def lines(self) -> Array:
        return np.concatenate(self._lines)

    def values(self) -> Features:
        """Give the [samples, width] values. The blocks are given up, so that their memory is free again."""
        blocks, self._blocks = self._blocks, []
        if self._is_sparse:
            from scipy.sparse import csr_array

            ends = np.append(0, np.cumsum(np.concatenate(self._counts)))
            parts = map(np.concatenate, zip(*blocks, strict=True))
            matrix = csr_array((*parts, ends), (len(ends) - 1, self.width))
            matrix.sum_duplicates()
            return matrix
        whole = allocate((sum(map(len, blocks)), self.width), np.result_type(*{x.dtype for x in blocks}))
        stop = len(whole)
        while blocks:
            block = blocks.pop()
            whole[stop - len(block) : stop, : block.shape[1]] = block
            stop -= len(block)
        return whole

    def notes(self) -> Iterator[str]:
        counts, name = np.concatenate(self._counts), quoted(self._stream.field)
        if self._first_infinite:
            yield f"line {self._first_infinite}, stream {name}: {_TOO_LARGE}, so it is infinite"
        if not self._is_sparse and (is_short := counts < self.width).any():
            first = is_short.argmax()
            yield (
                f"filled up {counted(int(is_short.sum()), 'sample')} of stream {name} with zeros, as CNTK "
                f"does; line {self.lines[first]} has {counts[first]:,} of {self.width:,} values"
            )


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
            own = self._learn(name, fields, position) if self._learns_streams else fields.named(word)
            is_left[own] = False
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
        """Give each line the number of its sequence, or NaN."""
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
        if 4 * self._values > most_unpacked(self._bytes_read):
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
        faulty = np.searchsorted(firsts, self._faults.lines, "right") - 1
        is_kept = ~np.isin(np.arange(len(firsts)), faulty)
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
    """Find the sequences' first lines and numbers. If the first line has none, every line stands alone."""
    if skip_ids or np.isnan(ids[:1]).all():
        return lines, np.arange(len(lines))
    numbered = np.flatnonzero(~np.isnan(ids))
    firsts = numbered[np.diff(ids[numbered], prepend=-1) != 0]
    return lines[firsts], ids[firsts].clip(max=2**62).astype(np.int64)
