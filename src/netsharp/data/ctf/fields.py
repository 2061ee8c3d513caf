"""Where the lines and the fields of a block of text are."""

import re

import numpy as np

from netsharp.graph import Array

_PIPE, _LINE_FEED, _HASH = b"|\n#"
_ENDS_A_WORD = np.isin(np.arange(256), list(b" \t\r\n|"))
_WORD = re.compile(rb"[^ \t\r\n|]{0,255}")


class Fields:
    """A field runs from after a pipe to the next pipe or the line's end. Comments are left out."""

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
        """The positions of a stream's fields."""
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
