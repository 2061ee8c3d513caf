"""Blocks and their settings. Keys ignore letter case, and a block sees the keys of the blocks around it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from netsharp.brainscript.config import scanner
from netsharp.brainscript.limits import MAX_ITEMS, MAX_NESTING
from netsharp.brainscript.places import Files, Place, as_path, fail, is_file, looked_in
from netsharp.forking import cached_property
from netsharp.frontends.diagnostics import CURLY_QUOTES, Code, did_you_mean, listed
from netsharp.wording import shortened

_VARIABLE = re.compile(r"\$([\w.-]++)\$")
_NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?|1#INF", re.IGNORECASE)
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_LARGEST_COUNT = 2**53


class Block:
    """The settings between a pair of brackets, or of the whole config. It notes which have been read."""

    def __init__(self, title: str, place: Place, bodies: Iterable[Place], outer: Block | Files) -> None:
        """`place` is where an error about the whole block points."""
        self.title, self.place = title, place
        self.outer = outer if isinstance(outer, Block) else None
        self.files: Files = outer.files if isinstance(outer, Block) else outer
        self.settings: dict[str, Setting] = {}
        self.asked: dict[str, None] = {}
        """The keys that were looked for, among which a typo's correction is sought."""
        for body in bodies:
            self.add(body)

    def add(self, body: Place) -> None:
        for key, value in scanner.settings_in(body):
            setting = Setting(self, key, [value])
            if key.text.lower() in ("include", "configfile"):
                for name in setting.text.split("+"):
                    self.add(self.files.include(name, value))
                continue
            earlier = self.settings.get(key.text.lower())
            if earlier and earlier.is_block and setting.is_block:
                earlier.values.append(value)
            else:
                self.settings[key.text.lower()] = setting

    def own(self, key: str) -> Setting | None:
        """Look a key up in this block alone."""
        self.asked[key] = None
        if setting := self.settings.get(key.lower()):
            setting.is_read = True
        return setting

    def find(self, key: str) -> Setting | None:
        """Look a key up in this block, and then in those around it."""
        return self.own(key) or (self.outer.find(key) if self.outer else None)

    def require(self, key: str, example: str = "...") -> Setting:
        if (setting := self.find(key)) is None:
            for typo in (x for x in self.unread() if did_you_mean(x.name, [key])):
                fail(Code.ATTRIBUTE, f"{self.title} has no `{key}`", typo.key, f"did you mean `{key}`?")
            fail(Code.ATTRIBUTE, f"{self.title} has no `{key}`", self.place, f"add `{key} = {example}`")
        return setting

    def text(self, key: str, default: str = "") -> str:
        return setting.text if (setting := self.find(key)) else default

    def number(self, key: str, default: float, low: float = 0, high: float = math.inf) -> float:
        return setting.number(low, high) if (setting := self.find(key)) else default

    def count(self, key: str, default: int, low: int = 0, high: int = _LARGEST_COUNT) -> int:
        return setting.count(low, high) if (setting := self.find(key)) else default

    def boolean(self, key: str, default: bool) -> bool:
        return setting.boolean() if (setting := self.find(key)) else default

    def choice(self, key: str, choices: Sequence[str]) -> str:
        """The choice that a setting names. The first of `choices` is the default."""
        return setting.choice(choices) if (setting := self.find(key)) else choices[0]

    def refuse(self, neutral: Mapping[str, str | None], help: str = "remove it") -> None:
        """Refuse settings that are not supported, unless they have the value at which they do nothing."""
        for key, value in neutral.items():
            if (setting := self.find(key)) and not (value is not None and setting.means(value)):
                message = f"`{setting.name}` is not supported, and would change the result"
                fail(Code.UNSUPPORTED, message, setting.key, help)

    def unread(self, ignored: Iterable[str] = ()) -> Iterator[Setting]:
        """The settings that nothing has read, apart from the `ignored` ones and the variables in those."""
        for found in filter(None, map(self.find, ignored)):
            for name in (name for value in found.values for name in _VARIABLE.findall(value.text)):
                found.owner.find(name)
        return (setting for setting in self.settings.values() if not setting.is_read)

    def finish(self, ignored: Iterable[str] = ()) -> None:
        """Refuse any setting that nothing has read. CNTK would ignore it, even if it is a typo."""
        for setting in self.unread(ignored):
            message = f"`{shortened(setting.name)}` is not a supported setting of {self.title}"
            fail(Code.ATTRIBUTE, message, setting.key, did_you_mean(setting.name, self.asked) or "remove it")

    def expand(self, text: str, place: Place, waiting: tuple[Setting, ...] = ()) -> str:
        """Replace each `$name$`. `waiting` are the settings being expanded, which finds cycles."""

        def replacement(variable: re.Match[str]) -> str:
            offset = place.source.text.find(variable[0], place.start, place.end)
            at = place if offset < 0 else place.part(offset, offset + len(variable[0]))
            value = self.variable(variable[1], at, waiting).expanded(waiting)
            self.files.count(1 + len(value), at)
            return value

        return _VARIABLE.sub(replacement, text)

    def variable(self, name: str, place: Place, waiting: tuple[Setting, ...]) -> Setting:
        setting = self.find(name)
        if setting and waiting and setting is waiting[-1] and self.outer:  # as in `size = $size$`
            setting = self.outer.find(name) or setting
        if setting is None:
            help = did_you_mean(name, self._names()) or f"define it, or pass {name}=... on the command line"
            fail(Code.UNKNOWN_CONSTANT, f"no setting is named `{shortened(name)}`", place, help)
        if setting in waiting:
            loop = " -> ".join(x.name for x in (*waiting[waiting.index(setting) :], setting))
            fail(Code.CYCLE, f"`{setting.name}` is defined by itself", place, notes=[loop])
        if len(waiting) > MAX_NESTING:
            fail(Code.LIMIT, f"variables nest deeper than the limit of {MAX_NESTING}", place)
        return setting

    def _names(self) -> list[str]:
        return [x.name for x in self.settings.values()] + (self.outer._names() if self.outer else [])


class Setting:
    """A key with its value, which stays text until it is asked for as a number, a list, a path or a block."""

    def __init__(self, owner: Block, key: Place, values: list[Place]) -> None:
        """A setting has several values only if they are blocks, which are merged."""
        self.owner, self.key, self.values = owner, key, values
        self.name, self.is_read = key.text, False
        self._text: str | None = None

    @property
    def place(self) -> Place:
        return self.values[-1]

    @property
    def is_block(self) -> bool:
        return self.place.source.text.startswith(("{", "["), self.place.start, self.place.end)

    @property
    def text(self) -> str:
        return self.expanded(())

    def expanded(self, waiting: tuple[Setting, ...]) -> str:
        if self._text is None:
            if self.place.text.startswith(tuple(CURLY_QUOTES)):
                fail(Code.BAD_TEXT, "curly quotes don't enclose a string", self.place, 'write straight `"`')
            self._text = self.owner.expand(_unquoted(self.place.text), self.place, (*waiting, self))
        return self._text

    def bodies(self) -> list[Place]:
        """The setting's values, or those of the block that a lone variable names."""
        chain = [self]
        while variable := _VARIABLE.fullmatch(chain[-1].place.text):
            chain.append(chain[-1].owner.variable(variable[1], chain[-1].place, tuple(chain)))
        return chain[-1].values

    @cached_property
    def block(self) -> Block:
        return Block(f"`{self.name}`", self.key, map(self._inside, self.bodies()), self.owner)

    def blocks(self) -> list[Block]:
        items = list(scanner.items_in(self.bodies()[-1]))
        return [Block(f"this item of `{self.name}`", x, [self._inside(x)], self.owner) for x in items]

    def _inside(self, value: Place) -> Place:
        body = scanner.inside(value, "{[")
        if body is None:
            fail(Code.TYPE, f"`{self.name}` must be a block", value, f"write `{self.name} = {{ ... }}`")
        return body

    def items(self) -> list[str]:
        """The value as a list, in which `a:b*2` is a, b and b."""
        text = self.text.strip()
        items: list[str] = []
        for item in (text[1:-1] if text[:1] + text[-1:] == "()" else text).split(":"):
            value, star, times = (part.strip() for part in item.rpartition("*"))
            is_repeated = bool(star) and times.isascii() and times.isdecimal()
            count = int(times[:12]) if is_repeated else 1
            if len(items) + count > MAX_ITEMS:
                fail(Code.LIMIT, f"this list is longer than the limit of {MAX_ITEMS:,} items", self.place)
            items += [_unquoted(value if is_repeated else item.strip())] * count
        if not items or not all(items):
            self.refuse_value("a list such as `a:b`, with no empty item", text)
        return items

    def numbers(self, low: float = 0, high: float = math.inf) -> list[float]:
        return [self._number(item, low, high) for item in self.items()]

    def number(self, low: float = 0, high: float = math.inf) -> float:
        return self._number(self.text, low, high)

    def counts(self, low: int, high: int) -> list[int]:
        return [int(self._number(item, low, high, is_whole=True)) for item in self.items()]

    def count(self, low: int = 0, high: int = _LARGEST_COUNT) -> int:
        return int(self._number(self.text, low, high, is_whole=True))

    def _number(self, text: str, low: float, high: float, is_whole: bool = False) -> float:
        number = _as_number(text)
        if not low <= number <= high or (is_whole and not number.is_integer()):
            span = f"from {low:,} to {high:,}" if high < _LARGEST_COUNT else f"of at least {low:,}"
            self.refuse_value(f"a {'whole ' * is_whole}number {span}", text)
        return number

    def boolean(self) -> bool:
        if self.text.lower() not in _BOOLEANS:
            self.refuse_value("`true` or `false`", self.text)
        return _BOOLEANS[self.text.lower()]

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
        """Whether the text equals `value`, as a word, a number or a boolean."""
        text = self.text.lower()
        return (
            text == value
            or _as_number(text) == _as_number(value)
            or _BOOLEANS.get(text, 2) == _BOOLEANS.get(value)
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


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" and text[0] not in text[1:-1]
    return text[1:-1] if is_quoted else text


def _as_number(text: str) -> float:
    """Parse a number, or give NaN if the text is not one."""
    if not _NUMBER.fullmatch(text := text.strip()):
        return math.nan
    return math.inf if "#" in text else float(text)
