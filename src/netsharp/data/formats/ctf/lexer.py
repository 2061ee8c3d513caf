"""Finding the fields in a block of text, and parsing their numbers with machine code."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netsharp.graph import Array
from netsharp.llvm.builder import DOUBLE, WORD
from netsharp.llvm.routines import Code, Memory, Term, routine
from netsharp.llvm.routines.language import Variable

_PIPE, _LINE_FEED, _HASH = b"|\n#"
_ENDS_A_WORD = np.isin(np.arange(256), list(b" \t\r\n|"))
_WORD = re.compile(rb"[^ \t\r\n|]{0,255}")

SOUND = -1
LARGEST_INDEX = 2**31 - 1

_LARGEST_EXPONENT = 308
_POWERS_OF_TEN = np.array([float(f"1e{n}") for n in range(-_LARGEST_EXPONENT, _LARGEST_EXPONENT + 1)])


class Fields:
    """The fields of a block. Each runs from after a pipe to the next or the line's end, and is no comment."""

    def __init__(self, content: bytes, first_line: int) -> None:
        """`content` ends with a line feed."""
        self.content, self.first_line = content, first_line
        self.text = text = np.frombuffer(content, np.uint8)
        marks = np.flatnonzero((text == _PIPE) | (text == _LINE_FEED))
        ends_line = text[marks] == _LINE_FEED
        pipes = np.flatnonzero(~ends_line)
        lines = first_line + pipes - np.arange(len(pipes))
        is_data = text[marks[pipes] + 1] != _HASH
        self.starts, self.stops = marks[pipes[is_data]] + 1, marks[pipes[is_data] + 1]
        self.lines = lines[is_data]
        """Each field's line in the file, counted from 1."""
        last_marks = np.flatnonzero(ends_line)
        self.line_starts = np.append(0, marks[last_marks[:-1]] + 1)
        self.first_marks = marks[np.append(0, last_marks[:-1] + 1)]
        """A sequence's number may stand between a line's start and this."""

    def named(self, name: bytes) -> Array:
        """Find the positions of a stream's fields."""
        if not _WORD.fullmatch(name):  # matching it could run past the text's end
            return np.zeros(0, np.intp)
        found = np.arange(len(self.starts))
        for offset, byte in enumerate(name):
            found = found[self.text[self.starts[found] + offset] == byte]
        return np.asarray(found[_ENDS_A_WORD[self.text[self.starts[found] + len(name)]]])

    def word_at(self, start: int) -> bytes:
        match = _WORD.match(self.content, start)
        assert match
        return match[0]


class Numbers(NamedTuple):
    values: Array
    indices: Array | None
    """The indices, if the stretches hold `index:value` pairs."""
    counts: Array
    """How many numbers each stretch has, including any that it had no room for."""
    faults: Array
    """For each stretch, where its first malformed word starts, or SOUND."""


def read_numbers(
    text: Array, starts: Array, stops: Array, rooms: Array, are_pairs: bool, dtype: DTypeLike = np.float32
) -> Numbers:
    """Parse the numbers in many stretches of a text.

    The values of stretch i go to `rooms[i]:rooms[i + 1]`, and zeros fill the rest. Each stop must be at a
    pipe or a line feed, which is what ends the routine's inner loops.
    """
    count, size = len(starts), int(rooms[-1])
    indices = np.zeros(size, np.int32) if are_pairs else None
    found = Numbers(np.zeros(size, dtype), indices, np.zeros(count, np.int64), np.zeros(count, np.int64))
    _read_stretch(count, 1, text, starts, stops, rooms, _POWERS_OF_TEN, *found)
    return found


class _Cursor:
    def __init__(self, code: Code, text: Memory, start: Term) -> None:
        self._code, self._text = code, text
        self.at = code.variable(start)

    @property
    def byte(self) -> Term:
        return self._text[self.at].to(WORD)

    def is_at(self, characters: str) -> Term:
        first, *others = (self.byte.equals(ord(character)) for character in characters)
        for other in others:
            first |= other
        return first

    def skip_blanks(self) -> None:
        with self._code.while_(lambda: self.is_at(" \t\r")):
            self.at.add(1)

    def sign(self) -> Term:
        """Step over any sign, and tell whether it was a minus."""
        is_negative = self.is_at("-")
        with self._code.when(self.is_at("+-")):
            self.at.add(1)
        return is_negative

    def digits(self, number: Variable) -> Term:
        """Append the next digits to a real, which cannot wrap around, and give their count."""
        start = self.at.now
        with self._code.while_(lambda: (self.byte >= ord("0")) & (self.byte <= ord("9"))):
            number.set(number * 10 + (self.byte - ord("0")))
            self.at.add(1)
        return self.at - start


def _number(code: Code, cursor: _Cursor, powers: Memory) -> tuple[Term, Term]:
    """Parse a number, and tell whether it is well formed. One that is too large becomes infinite."""
    is_negative, size = cursor.sign(), code.variable(0, DOUBLE)
    digits = code.variable(cursor.digits(size))
    with code.when(cursor.byte > ord(" ")):
        exponent = code.variable(0, DOUBLE)
        with code.when(cursor.is_at(".")):
            cursor.at.add(1)
            decimals = cursor.digits(size)
            digits.add(decimals)
            exponent.set(exponent - decimals)
        with code.when(cursor.is_at("eE")):
            cursor.at.add(1)
            is_small, written = cursor.sign(), code.variable(0, DOUBLE)
            digits.set((cursor.digits(written) > 0).choose(digits, 0))
            exponent.add(is_small.choose(-written, written))
        place = exponent.at_least(-_LARGEST_EXPONENT).at_most(_LARGEST_EXPONENT) + _LARGEST_EXPONENT
        size.set(size * powers[place.to(WORD)])
    return is_negative.choose(-size, size), digits > 0


@routine
def _read_stretch(
    code: Code,
    stretch: Term,
    text: Memory,
    starts: Memory,
    stops: Memory,
    rooms: Memory,
    powers: Memory,
    values: Memory,
    indices: Memory | None,
    counts: Memory,
    faults: Memory,
) -> None:
    cursor, stop = _Cursor(code, text, starts[stretch]), stops[stretch]
    first, full = rooms[stretch], rooms[stretch + 1]
    place = code.variable(first)
    faults[stretch] = SOUND
    cursor.skip_blanks()
    with code.while_(lambda: cursor.at < stop):
        word, is_labelled = cursor.at.now, None
        if indices is not None:
            index = code.variable(0, DOUBLE)
            is_labelled = (cursor.digits(index) > 0) & cursor.is_at(":")
            cursor.at.add(is_labelled)
        value, is_number = _number(code, cursor, powers)
        with code.when(place < full):
            values[place] = value
            if indices is not None:
                indices[place] = index.at_most(LARGEST_INDEX).to(WORD)
        place.add(1)
        end = cursor.at.now
        cursor.skip_blanks()
        is_sound = is_number & ((cursor.at > end) | end.equals(stop))
        with code.unless(is_sound if is_labelled is None else is_sound & is_labelled):
            faults[stretch] = word
            cursor.at.set(stop)
    counts[stretch] = place - first
