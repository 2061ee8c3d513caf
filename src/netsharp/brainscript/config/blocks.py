"""Blocks of settings. Keys ignore letter case, and a block sees those of the blocks around it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from netsharp.brainscript.config import scanner as scanning
from netsharp.brainscript.config.texts import LARGEST_COUNT, Text, unquoted
from netsharp.brainscript.limits import MAX_NESTING
from netsharp.brainscript.places import Files, Place, fail
from netsharp.forking import cached_property
from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import CURLY_QUOTES, did_you_mean
from netsharp.wording import shortened

VARIABLE = re.compile(r"\$([\w.-]++)\$")


class Block:
    def __init__(self, title: str, place: Place, bodies: Iterable[Place], outer: Block | Files) -> None:
        """`place` is where an error about the whole block points."""
        self.title, self.place = title, place
        self.outer = outer if isinstance(outer, Block) else None
        self.files: Files = outer.files if isinstance(outer, Block) else outer
        self.settings: dict[str, Setting] = {}
        self.asked: dict[str, None] = {}
        """The keys that were looked for, which are what a slip may have meant."""
        for body in bodies:
            self.add(body)

    def add(self, body: Place) -> None:
        for key, value in scanning.settings_in(body):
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
        self.asked[key] = None
        if setting := self.settings.get(key.lower()):
            setting.is_read = True
        return setting

    def find(self, key: str) -> Setting | None:
        return self.own(key) or (self.outer.find(key) if self.outer else None)

    def need(self, key: str, example: str = "...") -> Setting:
        if (setting := self.find(key)) is None:
            for slip in (x for x in self.unread() if did_you_mean(x.name, [key])):
                fail(Code.ATTRIBUTE, f"{self.title} has no `{key}`", slip.key, f"did you mean `{key}`?")
            fail(Code.ATTRIBUTE, f"{self.title} has no `{key}`", self.place, f"add `{key} = {example}`")
        return setting

    def text(self, key: str, default: str = "") -> str:
        return setting.text if (setting := self.find(key)) else default

    def number(self, key: str, default: float, low: float = 0, high: float = math.inf) -> float:
        return setting.number(low, high) if (setting := self.find(key)) else default

    def count(self, key: str, default: int, low: int = 0, high: int = LARGEST_COUNT) -> int:
        return setting.count(low, high) if (setting := self.find(key)) else default

    def truth(self, key: str, default: bool) -> bool:
        return setting.truth() if (setting := self.find(key)) else default

    def choice(self, key: str, choices: Sequence[str]) -> str:
        """The first is the default."""
        return setting.choice(choices) if (setting := self.find(key)) else choices[0]

    def refuse(self, neutral: Mapping[str, str | None], help: str = "remove it") -> None:
        """Settings that are not supported, each with any value at which it does nothing."""
        for key, harmless in neutral.items():
            if (setting := self.find(key)) and not (harmless is not None and setting.means(harmless)):
                message = f"`{setting.name}` is not supported, and would change the result"
                fail(Code.UNSUPPORTED, message, setting.key, help)

    def unread(self, harmless: Iterable[str] = ()) -> Iterator[Setting]:
        """The variables in a harmless setting count as read too."""
        for found in filter(None, map(self.find, harmless)):
            for name in (name for value in found.values for name in VARIABLE.findall(value.text)):
                found.owner.find(name)
        return (setting for setting in self.settings.values() if not setting.is_read)

    def finish(self, harmless: Iterable[str] = ()) -> None:
        """Refuse any setting that nothing has read. CNTK would ignore it, slips included."""
        for setting in self.unread(harmless):
            message = f"`{shortened(setting.name)}` is not a supported setting of {self.title}"
            fail(Code.ATTRIBUTE, message, setting.key, did_you_mean(setting.name, self.asked) or "remove it")

    def expand(self, text: str, place: Place, waiting: tuple[Setting, ...] = ()) -> str:
        """With each `$name$` replaced. `waiting` are the settings whose own text needs this one."""

        def replacement(variable: re.Match[str]) -> str:
            offset = place.source.text.find(variable[0], place.start, place.end)
            at = place if offset < 0 else place.part(offset, offset + len(variable[0]))
            value = self.variable(variable[1], at, waiting).expanded(waiting)
            self.files.count(1 + len(value), at)
            return value

        return VARIABLE.sub(replacement, text)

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


class Setting(Text):
    def __init__(self, owner: Block, key: Place, values: list[Place]) -> None:
        """It has several values where they are blocks, which merge."""
        super().__init__(key, values)
        self.owner, self.is_read = owner, False
        self._text: str | None = None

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
            self._text = self.owner.expand(unquoted(self.place.text), self.place, (*waiting, self))
        return self._text

    def bodies(self) -> list[Place]:
        """Its values, or those of the block that a lone variable names."""
        chain = [self]
        while variable := VARIABLE.fullmatch(chain[-1].place.text):
            chain.append(chain[-1].owner.variable(variable[1], chain[-1].place, tuple(chain)))
        return chain[-1].values

    @cached_property
    def block(self) -> Block:
        return Block(f"`{self.name}`", self.key, map(self._inside, self.bodies()), self.owner)

    def blocks(self) -> list[Block]:
        items = list(scanning.items_in(self.bodies()[-1]))
        return [Block(f"this item of `{self.name}`", x, [self._inside(x)], self.owner) for x in items]

    def _inside(self, value: Place) -> Place:
        body = scanning.inside(value, "{[")
        if body is None:
            fail(Code.TYPE, f"`{self.name}` must be a block", value, f"write `{self.name} = {{ ... }}`")
        return body
