"""A setting's text as a number, a list, a choice or a path."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from netsharp.brainscript.limits import MAX_ITEMS
from netsharp.brainscript.places import Place, as_path, fail, is_file, looked_in
from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import did_you_mean, listed
from netsharp.wording import shortened

_NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?|1#INF", re.IGNORECASE)
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
LARGEST_COUNT = 2**53


class Text:
    def __init__(self, key: Place, values: list[Place]) -> None:
        self.key, self.values = key, values

    @property
    def name(self) -> str:
        return self.key.text

    @property
    def place(self) -> Place:
        return self.values[-1]

    @property
    def text(self) -> str:
        raise NotImplementedError

    def items(self) -> list[str]:
        """`a:b*2` is a, b and b."""
        text = self.text.strip()
        items: list[str] = []
        for item in (text[1:-1] if text[:1] + text[-1:] == "()" else text).split(":"):
            value, star, times = (part.strip() for part in item.rpartition("*"))
            is_repeated = bool(star) and times.isascii() and times.isdecimal()
            count = int(times[:12]) if is_repeated else 1
            if len(items) + count > MAX_ITEMS:
                fail(Code.LIMIT, f"this list is longer than the limit of {MAX_ITEMS:,} items", self.place)
            items += [unquoted(value if is_repeated else item.strip())] * count
        if not items or not all(items):
            self.refuse_value("a list such as `a:b`, with no empty item", text)
        return items

    def numbers(self, low: float = 0, high: float = math.inf) -> list[float]:
        return [self._number(item, low, high) for item in self.items()]

    def number(self, low: float = 0, high: float = math.inf) -> float:
        return self._number(self.text, low, high)

    def counts(self, low: int, high: int) -> list[int]:
        return [int(self._number(item, low, high, is_whole=True)) for item in self.items()]

    def count(self, low: int = 0, high: int = LARGEST_COUNT) -> int:
        return int(self._number(self.text, low, high, is_whole=True))

    def _number(self, text: str, low: float, high: float, is_whole: bool = False) -> float:
        number = _as_number(text)
        if not low <= number <= high or (is_whole and not number.is_integer()):
            span = f"from {low:,} to {high:,}" if high < LARGEST_COUNT else f"of at least {low:,}"
            self.refuse_value(f"a {'whole ' * is_whole}number {span}", text)
        return number

    def truth(self) -> bool:
        if self.text.lower() not in _TRUTHS:
            self.refuse_value("`true` or `false`", self.text)
        return _TRUTHS[self.text.lower()]

    def choice(self, choices: Sequence[str], text: str | None = None) -> str:
        text = self.text if text is None else text
        chosen = next((choice for choice in choices if choice.lower() == text.lower()), None)
        if chosen is None:
            help = did_you_mean(text, choices) or f"it may be {listed(dict.fromkeys(choices), 'or')}"
            fail(
                Code.UNSUPPORTED, f"`{shortened(text)}` is not supported for `{self.name}`", self.place, help
            )
        return chosen

    def means(self, value: str) -> bool:
        text = self.text.lower()
        return (
            text == value
            or _as_number(text) == _as_number(value)
            or _TRUTHS.get(text, 2) == _TRUTHS.get(value)
        )

    def path(self) -> Path:
        if not self.text:
            self.refuse_value("a file's path", "")
        return as_path(self.text)

    def existing_path(self) -> Path:
        if not is_file(path := self.path()):
            fail(Code.NEEDS_DATA, f"there is no file {path}", self.place, looked_in(path))
        return path

    def refuse_value(self, wanted: str, found: str) -> NoReturn:
        help = None
        if "#" in found or "//" in found:
            help = "a comment starts with `#`, after a space"
        elif "=" in found:
            help = "put `;` or a line end between settings"
        elif "," in found:
            help = "write a point before decimals, and `:` between the items of a list"
        shown = f"`{shortened(found)}`" if found else "nothing"
        fail(Code.TYPE, f"`{self.name}` must be {wanted}, not {shown}", self.place, help)


def unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" and text[0] not in text[1:-1]
    return text[1:-1] if is_quoted else text


def _as_number(text: str) -> float:
    """NaN if it is none."""
    if not _NUMBER.fullmatch(text := text.strip()):
        return math.nan
    return math.inf if "#" in text else float(text)
