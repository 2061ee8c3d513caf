"""The errors, warnings and notes that a user sees. They hold their place and their advice as data.

A message is text with two kinds of part in it: the `Place` of the fault, and each `Option` that mends it.
As a string it is worded for Python. The other interfaces word its options in their own way, with `reword`.

    raise NetsharpError(place, ": expected a number; ", Option("decimal", "comma", lead="pass"))

Join messages with `Message(...)` or `+`. An f-string keeps only their text.
"""

import json
import shlex
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Self, TypeAlias

from netsharp.wording import quoted

_PACKAGE = __file__.removesuffix("errors.py")


@dataclass(frozen=True, init=False)
class Option:
    """An option that a message names, by its Python keyword, with any values to choose between."""

    name: str
    values: tuple[object, ...]
    lead: str
    """The words that introduce it, such as "pass" or "with". An interface with controls uses others."""

    def __init__(self, name: str, *values: object, lead: str = "") -> None:
        vars(self).update(name=name, values=values, lead=lead)

    def __str__(self) -> str:
        if not (self.values or self.lead):
            return self.name
        shown = [json.dumps(x, ensure_ascii=False) if isinstance(x, str) else str(x) for x in self.values]
        return f"{self.lead} {' or '.join(f'{self.name}={value}' for value in shown or [''])}".lstrip()


@dataclass(frozen=True)
class Place:
    """Where in the user's data a fault is. What is not known is None."""

    origin: str
    """A file's name, or "X" for data in memory."""
    line: int | None = None
    """In a file, counted from 1 as an editor or a spreadsheet shows it."""
    row: int | None = None
    """Among rows in memory, counted from 0."""
    position: int | None = None
    """The column's, counted from 0."""
    column: str | None = None
    """The column's name."""
    value: str | None = None
    unit: str | None = "line"
    """What the file calls its lines, as a sheet has rows. None in memory, where columns count from 0."""

    def __str__(self) -> str:
        column = f"column {quoted(self.column)}" if self.column else ""
        if self.row is not None and self.position is not None:
            return f"{self.origin}[{self.row}, {self.position}]" + (column and f" ({column})")
        if self.row is not None:
            return f"{self.origin}, row {self.row + 1:,}"
        if self.position is not None:
            column = column or f"column {self.position + bool(self.unit)}"
        line = "" if self.line is None else f" {self.unit} {self.line}"
        return self.origin + line + (column and f", {column}")


Part: TypeAlias = str | Option | Place


class Message(str):
    """A string that remembers the parts that it was made of."""

    parts: tuple[Part, ...]

    def __new__(cls, *parts: Part) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(inner for part in parts for inner in _parts(part))
        return message

    def __getnewargs__(self) -> tuple[Part, ...]:  # type: ignore[override]
        return self.parts

    def __str__(self) -> Self:
        """Keeps the parts through `str(error)`."""
        return self

    def __add__(self, other: Part) -> "Message":
        return Message(self, other)

    def __radd__(self, other: Part) -> "Message":
        return Message(other, self)


def _parts(part: Part) -> tuple[Part, ...]:
    return part.parts if isinstance(part, Message) else (part,)


Wording: TypeAlias = Callable[[Option], str]
"""How one interface names an option. Python's is `str`."""


def as_flag(option: Option) -> str:
    """The command line's wording, as in `--decimal point or --decimal comma`."""
    name = option.name.replace("_", "-")

    def typed(value: object) -> str:
        if isinstance(value, bool):
            return f"--{name}" if value else f"--no-{name}"
        return f"--{name} {shlex.quote(str(value))}"

    return f"{option.lead} {' or '.join(map(typed, option.values or [True]))}".lstrip()


def reword(text: str, wording: Wording) -> str:
    """The text as a plain string in an interface's terms. Nothing but its options changes."""
    return "".join(wording(part) if isinstance(part, Option) else f"{part}" for part in _parts(text))


class NetsharpError(ValueError):
    """A mistake in what the user supplied. Interfaces show its message without a traceback."""

    def __init__(self, *parts: object) -> None:
        """The parts are joined into one `Message`. A subclass may pass data of its own instead."""
        joinable = [part for part in parts if isinstance(part, str | Option | Place)]
        super().__init__(*([Message(*joinable)] if len(joinable) == len(parts) else parts))

    @property
    def place(self) -> Place | None:
        """Where the fault is, if it is at one place in the data."""
        return next((part for part in _parts(str(self)) if isinstance(part, Place)), None)

    @property
    def options(self) -> tuple[Option, ...]:
        """The options that the message names."""
        return tuple(part for part in _parts(str(self)) if isinstance(part, Option))

    @property
    def fault(self) -> str:
        """The message without the place that starts it, for an interface that names places in its own way."""
        match _parts(str(self)):
            case (Place(), str(start), *rest):
                return Message(start.lstrip(": "), *rest)
        return str(self)


class NoColumnsError(NetsharpError):
    """Every column of a table was set aside."""


class ShapeError(NetsharpError):
    """An operation was given operands that don't fit it."""


class NetsharpWarning(UserWarning):
    """Its text is a plain string, since tools such as pytest-xdist send that between processes."""

    def __init__(self, *parts: Part) -> None:
        self.message = Message(*parts)
        super().__init__(reword(self.message, str))


def message_of(warning: Warning | str) -> str:
    """A warning's text, with its parts if the warning is one of ours."""
    return warning.message if isinstance(warning, NetsharpWarning) else str(warning)


def warn(*parts: Part) -> None:
    """Issue a warning that points at the user's own line, however deep in netsharp it arose."""
    warnings.warn(NetsharpWarning(*parts), stacklevel=_users_frame()[1])


def users_line() -> str:
    """The innermost call from outside netsharp, as `file:line`."""
    frame, _ = _users_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _users_frame() -> tuple[FrameType, int]:
    """The innermost frame outside netsharp, and its level, where that of this function's caller is 1."""
    frame, level = sys._getframe(1), 1
    # By the module's file and not the code's, which a dataclass's generated methods lack.
    while frame.f_back and str(frame.f_globals.get("__file__")).startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return frame, level


def needs_extra(purpose: str, extra: str) -> str:
    """The advice to install an extra. netsharp is installed from its source, so pip can't find it by name."""
    return f'{purpose} needs the `{extra}` extra: in a clone of netsharp, run pip install ".[{extra}]"'
