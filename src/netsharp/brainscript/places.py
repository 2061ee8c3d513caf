"""Stretches of a config's text, the files that they come from, and errors that point at them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from netsharp.brainscript.limits import MAX_CHARACTERS, MAX_FILES
from netsharp.errors import NetsharpError
from netsharp.frontends.diagnostics import Code, Diagnostic, ScriptError, Source, Span

COMMAND_LINE = "command line"


class Place(NamedTuple):
    """A stretch of a config's text."""

    source: Source
    start: int
    end: int

    @staticmethod
    def whole(text: str, filename: str) -> "Place":
        source = Source(text, filename)
        return Place(source, 0, len(source.text))

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    def part(self, start: int, end: int) -> "Place":
        """Another stretch of the same source."""
        return Place(self.source, start, end)

    def through(self, last: "Place") -> "Place":
        return self.part(self.start, max(self.end, last.end)) if last.source is self.source else self

    def __str__(self) -> str:
        return f"{self.source.filename}:{self.source.line_of(self.span)}"


def fail(
    code: Code, message: str, place: Place, help: str | None = None, notes: Sequence[str] = ()
) -> NoReturn:
    raise ScriptError([error_at(code, message, place, help, notes)])


def error_at(
    code: Code, message: str, place: Place, help: str | None = None, notes: Sequence[str] = ()
) -> Diagnostic:
    return Diagnostic(
        "error", code, message, place.span, place.source.excerpt(place.span), tuple(notes), help
    )


def warning(code: Code, message: str, place: Place, help: str | None = None) -> Diagnostic:
    return Diagnostic("warning", code, message, place.span, place.source.excerpt(place.span), help=help)


def as_path(text: str) -> Path:
    """A path from a config, in which backslashes separate folders, since most were written on Windows."""
    return Path(text.replace("\\", "/"))


class Files:
    """Reads the files of one run, and bounds their number and their total length."""

    def __init__(self) -> None:
        self._chains: dict[Source, tuple[Path, ...]] = {}
        """For each source, the paths of the files that included it, and then its own."""
        self._characters = 0

    @property
    def paths(self) -> list[Path]:
        return [chain[-1] for chain in self._chains.values()]

    def read(self, path: Path, includers: tuple[Path, ...] = ()) -> Place:
        try:
            # Bytes that are not UTF-8 do no harm in a comment.
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                whole = Place.whole(file.read(MAX_CHARACTERS + 1), str(path))
        except OSError as error:
            raise NetsharpError(f"cannot read the config {path}: {error.strerror}") from None
        if (at := whole.source.text.find("\0")) >= 0:
            fail(Code.BAD_TEXT, "the config is not UTF-8 text", whole.part(at, at + 1), "save it as UTF-8")
        self._chains[whole.source] = (*includers, path.resolve())
        self.count(whole.end, whole.part(0, 0))
        return whole

    def count(self, characters: int, place: Place) -> None:
        self._characters += characters
        if self._characters > MAX_CHARACTERS:
            message = f"the config is longer than the limit of {MAX_CHARACTERS:,} characters"
            fail(Code.LIMIT, message, place, notes=["included files and expanded variables count too"])

    def include(self, name: str, place: Place) -> Place:
        """Read an included file from the working directory, or else from beside the file that names it."""
        includers = self._chains.get(place.source, ())
        candidates = [as_path(name), *(path.parent / as_path(name) for path in includers[-1:])]
        path = next(filter(is_file, candidates), None)
        if path is None:
            fail(Code.STRUCTURE, f"there is no file `{name}` to include", place, looked_in(candidates[0]))
        if path.resolve() in includers:
            loop = [*includers[includers.index(path.resolve()) :], path]
            fail(
                Code.CYCLE, f"`{path.name}` includes itself", place, notes=[" -> ".join(x.name for x in loop)]
            )
        if len(self._chains) >= MAX_FILES:
            fail(Code.LIMIT, f"the config includes more than the limit of {MAX_FILES} files", place)
        return self.read(path, includers)


def is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, this doesn't raise for a name that is too long or a closed folder."""
    return os.path.isfile(path)  # noqa: PTH113


def looked_in(path: Path) -> str | None:
    return None if path.is_absolute() else f"relative paths start from the working directory, {Path.cwd()}"
