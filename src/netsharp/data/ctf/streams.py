"""One stream's samples, collected block by block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from netsharp.data.ctf.fields import Fields
from netsharp.data.ctf.numbers import LARGEST_INDEX, SOUND, Numbers, read_numbers
from netsharp.data.dataset import Features, narrowed
from netsharp.data.spooling import room_for
from netsharp.errors import NetsharpError, Place
from netsharp.graph import Array
from netsharp.wording import counted, quoted

MOST_VALUES = 50_000_000
"""In one sample."""
_SHORTEST_PAIR = len(" 0:1")
_SAMPLED_FIELDS = 100
_TOO_LARGE = "a number is not between -3.4e38 and 3.4e38"


@dataclass(frozen=True)
class Stream:
    """What is left as None is learned from the file."""

    field: str
    dim: int | None = None
    is_sparse: bool | None = None


class Faults:
    """The lines that cannot be read. One more than `allowed` is an error."""

    def __init__(self, origin: str, allowed: int) -> None:
        self._origin, self._allowed = origin, allowed
        self.lines = np.zeros(0, np.int64)
        self.first = ""
        """What is wrong with the first of them, as it follows the line's number in a message."""

    def add(self, lines: Array, is_faulty: Array, explain: Callable[[int], str]) -> None:
        """`explain` gets a position in `lines`."""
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
        """Gives the positions of the fields that were its own."""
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
        """A declared stream keeps such values, as in CNTK. A Dataset cannot."""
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
        """[samples, width]. It gives up its blocks, so that their memory is free again."""
        blocks, self._blocks = self._blocks, []
        if self._is_sparse:
            from scipy.sparse import csr_array

            ends = np.append(0, np.cumsum(np.concatenate(self._counts)))
            parts = map(np.concatenate, zip(*blocks, strict=True))
            matrix = csr_array((*parts, ends), (len(ends) - 1, self.width))
            matrix.sum_duplicates()
            return matrix
        whole = room_for((sum(map(len, blocks)), self.width), np.result_type(*{x.dtype for x in blocks}))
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
