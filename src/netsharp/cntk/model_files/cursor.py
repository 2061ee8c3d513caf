"""The values that a v1 file is made of: little-endian and unaligned."""

import re
import struct
from typing import Any

import numpy as np

from netsharp.cntk.model_files.steps import MOST_AXES, unsupported
from netsharp.graph import Array
from netsharp.graph.node import require
from netsharp.wording import quoted

_LONGEST_TEXT = 4096
_TEXT = re.compile(rb"((?:..){0,%d}?)\0\0" % _LONGEST_TEXT, re.DOTALL)
_CUT_SHORT = "it is cut short"


class Cursor:
    """No count in the file is believed until the bytes that it promises are seen to be there."""

    def __init__(self, content: bytes) -> None:
        self._content, self._at = memoryview(content), 0

    def _take(self, size: int) -> memoryview:
        require(size <= len(self._content) - self._at, _CUT_SHORT)
        self._at += size
        return self._content[self._at - size : self._at]

    def several(self, codes: str) -> tuple[Any, ...]:
        """By the codes of `struct`."""
        return struct.unpack(f"<{codes}", self._take(struct.calcsize(f"<{codes}")))

    def one(self, code: str) -> Any:
        return self.several(code)[0]

    def count(self, most: int, what: str, code: str = "Q") -> int:
        count: int = self.one(code)
        require(count <= most, f"it claims {count:,} {what}, where the limit is {most:,}")
        return count

    def per_axis(self, count_code: str, code: str) -> list[Any]:
        return list(self.several(code * self.count(MOST_AXES, "axes", count_code)))

    def shape(self) -> list[int]:
        return self.per_axis("I", "I")

    def flags(self) -> list[bool]:
        return self.per_axis("Q", "?")

    def text(self) -> str:
        match = _TEXT.match(self._content, self._at)
        is_last = len(self._content) - self._at <= 2 * _LONGEST_TEXT
        require(bool(match), _CUT_SHORT if is_last else f"the name at byte {self._at:,} has no end")
        assert match
        self._at = match.end()
        return match[1].decode("utf-16-le", "replace")

    def is_at(self, *texts: str) -> bool:
        """Whether a text that begins in one of these ways comes next."""
        return bytes(self._content[self._at : self._at + 32]).startswith(
            tuple(text.encode("utf-16-le") for text in texts)
        )

    def require_more(self) -> None:
        require(len(self._content) - self._at >= 32, _CUT_SHORT)

    def expect(self, marker: str) -> None:
        at, found = self._at, self.text()
        require(found == marker, f"at byte {at:,} it has {quoted(found)} in the place of {quoted(marker)}")

    def matrix(self) -> Array:
        """Flat."""
        kind = self.one("c")
        if kind == b"s":
            unsupported("a sparse parameter")
        require(kind == b"d", f"no matrix starts at byte {self._at - 1:,}")
        self.expect("BMAT")
        width = self.one("Q")
        if width == 2:
            unsupported("half precision in the v1 format")
        require(width in (4, 8), f"a matrix has numbers of {width:,} bytes")
        self.text()
        _, rows, columns = self.several("iQQ")
        values = np.frombuffer(self._take(rows * columns * width), f"<f{width}")
        self.expect("EMAT")
        return values
