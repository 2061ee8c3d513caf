"""Errors and warnings about a script, kept as data and shown with a caret under the text."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from typing import Literal, NamedTuple, NoReturn

from netsharp.errors import NetsharpError
from netsharp.wording import printable

MAX_ERRORS = 20
CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
_SHOWN_BEFORE, _SHOWN_IN_ALL = 60, 100  # characters of a long line


class Code(StrEnum):
    """The kinds of mistake, whose numbers docs/netsharp.md lists. BrainScript uses them too."""

    BAD_TEXT = "N001"
    SYNTAX = "N002"
    LIMIT = "N003"
    UNSUPPORTED = "N004"
    DUPLICATE = "N010"
    UNKNOWN_CONSTANT = "N011"
    UNKNOWN_LAYER = "N012"
    UNKNOWN_FUNCTION = "N013"
    ATTRIBUTE = "N014"
    CYCLE = "N015"
    TYPE = "N020"
    ARITHMETIC = "N021"
    SIZE = "N030"
    STRUCTURE = "N031"
    VALUE_COUNT = "N032"
    SHARING = "N033"
    WINDOW = "N034"
    DATA_MISMATCH = "N040"
    NEEDS_DATA = "N041"
    UNUSED_LAYER = "N050"
    NO_EDGES = "N051"
    LOOSE_WINDOWS = "N052"


class Span(NamedTuple):
    """The characters `text[start:end]` of a source."""

    start: int
    end: int

    def through(self, last: "Span") -> "Span":
        return Span(self.start, last.end)


@dataclass(frozen=True)
class Excerpt:
    """A span in its line, ready to print. It keeps a diagnostic small when the script is huge."""

    filename: str
    line: int
    column: int
    before: str
    marked: str
    after: str

    def __str__(self) -> str:
        from rich.cells import cell_len  # some characters take two columns of a terminal, and some none

        place = f"  {printable(self.filename)}:{self.line}:{self.column}"
        carets = " " * cell_len(self.before) + "^" * max(1, cell_len(self.marked))
        text = f"{place} | {self.before}{self.marked}{self.after}".rstrip()
        return f"{text}\n{' ' * cell_len(place)} | {carets}"


class Source:
    """A script's text, with every line end as a line feed."""

    def __init__(self, text: str, filename: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.filename = filename

    def line_of(self, span: Span) -> int:
        return self.text.count("\n", 0, span.start) + 1

    def excerpt(self, span: Span) -> Excerpt:
        text = self.text
        line_start = text.rfind("\n", 0, span.start) + 1
        line_end = found if (found := text.find("\n", span.start)) >= 0 else len(text)
        first = line_start
        if line_end - line_start > _SHOWN_IN_ALL:
            first = max(line_start, span.start - _SHOWN_BEFORE)
        last = min(line_end, first + _SHOWN_IN_ALL)
        end = min(span.end, last)
        return Excerpt(
            self.filename,
            self.line_of(span),
            span.start - line_start + 1,
            before="..." * (first > line_start) + _shown(text[first : span.start]),
            marked=_shown(text[span.start : end]),
            after=_shown(text[end:last]) + "..." * (last < line_end),
        )


@dataclass(frozen=True)
class Diagnostic:
    severity: Literal["error", "warning"]
    code: str
    message: str
    span: Span
    excerpt: Excerpt
    notes: tuple[str, ...] = ()
    help: str | None = None

    def __str__(self) -> str:
        lines = [f"{self.severity}[{self.code}]: {printable(self.message)}", str(self.excerpt)]
        lines += [f"note: {printable(note)}" for note in self.notes]
        if self.help:
            lines.append(f"help: {printable(self.help)}")
        return "\n".join(lines)


class ScriptError(NetsharpError):
    """Everything that was found wrong with a script."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)  # pickle rebuilds an exception from these arguments

    def __str__(self) -> str:
        parts = [str(diagnostic) for diagnostic in self.diagnostics]
        if len(parts) >= MAX_ERRORS:
            parts.append(f"stopped after {MAX_ERRORS} errors")
        return "\n\n".join(parts)


class Mistake(Exception):
    """A fault found by code that doesn't know its place in the text. The caller who does know reports it."""

    def __init__(self, code: Code, message: str, help: str | None = None) -> None:
        super().__init__(message)
        self.code, self.message, self.help = code, message, help


class Report:
    """Collects diagnostics, so that one run shows every independent mistake."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.errors: list[Diagnostic] = []
        self.warnings: list[Diagnostic] = []

    def error(
        self, code: str, message: str, span: Span, help: str | None = None, notes: Sequence[str] = ()
    ) -> None:
        excerpt = self.source.excerpt(span)
        self.errors.append(Diagnostic("error", code, message, span, excerpt, tuple(notes), help))
        if len(self.errors) >= MAX_ERRORS:
            raise self._failure()

    def fatal(self, code: str, message: str, span: Span, help: str | None = None) -> NoReturn:
        """Reports an error after which no other could be trusted, and stops."""
        self.error(code, message, span, help)
        raise self._failure()

    def warn(self, code: str, message: str, span: Span, help: str | None = None) -> None:
        if len(self.warnings) < MAX_ERRORS:
            excerpt = self.source.excerpt(span)
            self.warnings.append(Diagnostic("warning", code, message, span, excerpt, help=help))

    def raise_errors(self) -> None:
        if self.errors:
            raise self._failure()

    def _failure(self) -> ScriptError:
        return ScriptError(sorted(self.errors, key=lambda diagnostic: diagnostic.span.start))


def close_spelling(word: str, candidates: Iterable[str]) -> str | None:
    """Returns the candidate that `word` is probably a slip for, if there is one. Letter case is ignored."""
    # The bounds keep a generated script with thousands of long names from taking seconds.
    by_folded = {name.casefold(): name for name in islice(candidates, 1000) if len(name) <= 40}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.75)
    return by_folded[matches[0]] if matches else None


def did_you_mean(word: str, candidates: Iterable[str]) -> str | None:
    spelling = close_spelling(word, candidates)
    return f"did you mean `{spelling}`?" if spelling else None


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    """Lists words as in "`a`, `b` and `c`"."""
    *others, last = (f"`{word}`" for word in words)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def explain_stray(character: str, language: str) -> tuple[str, str | None]:
    """Returns the message for a character that starts no token, with help if it is a word processor's."""
    shown = f"`{character}`"
    if not (character.isascii() and character.isprintable()):
        shown += f" (U+{ord(character):04X} {unicodedata.name(character, '').lower()}".rstrip() + ")"
    plain = unicodedata.normalize("NFKC", character)
    if character in f"'{CURLY_QUOTES}":
        plain = '"'
    elif unicodedata.category(character) == "Pd" or character == "\N{MINUS SIGN}":
        plain = "-"
    elif character in "&|":
        plain = character * 2
    usable = plain != character and plain.isascii() and not plain.isalnum()
    return (
        f"the character {shown} has no meaning in {language}",
        f"write `{plain}` instead" if usable else None,
    )


def _shown(code: str) -> str:
    """Makes code printable. Tabs and odd spaces are only layout, so they become plain spaces."""
    return printable(
        "".join(" " if unicodedata.category(c) == "Zs" else c for c in code.replace("\t", "    "))
    )
