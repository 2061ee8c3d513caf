"""The folder that holds all that the studio knows: `data/N` for each upload, and `runs/N` for each run."""

import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count, groupby
from pathlib import Path
from typing import IO, Any, Generic, Literal, TypeVar

import msgspec

from netsharp.errors import NetsharpError, Option
from netsharp.files import patiently, write_whole
from netsharp.web.refusals import Refusal

_RECORD = ".record.json"
_PRIVATE = 0o700
"""Each numbered folder is private too, since --folder may name one that others can read."""


class DataRecord(msgspec.Struct, omit_defaults=True):
    """What is kept about an upload."""

    name: str
    reading: dict[str, Any]
    """The choices that were last made for it on the page."""
    demo: bool = False


class RunRecord(msgspec.Struct, omit_defaults=True):
    """What is kept about a run."""

    data: int
    name: str
    """The name of the data's file."""
    reading: dict[str, Any]
    method: dict[str, Any]
    arguments: list[str]
    status: Literal["done", "failed", "stopped"]
    """It is "stopped" until the run has ended, in case the studio ends first."""
    seconds: float | None = None
    scores: dict[str, float] = {}
    error: str | None = None


Record = TypeVar("Record", DataRecord, RunRecord)


class Shelf(Generic[Record]):
    """Numbered folders, each with a record. A removed one stays, empty, so that no number is used twice."""

    def __init__(self, folder: Path, noun: str, kind: type[Record]) -> None:
        self._folder, self._noun = folder, noun
        self._kind: type[Record] = kind
        self._lock = threading.Lock()  # on Windows, a record can't be replaced while it is read
        folder.mkdir(exist_ok=True)

    def add(self) -> int:
        for number in count(1 + max(self._numbers(), default=0)):
            with suppress(FileExistsError):
                self.path(number).mkdir(_PRIVATE)
                break
        return number

    def path(self, number: int) -> Path:
        return self._folder / str(number)

    def read(self, number: int) -> Record:
        try:
            with self._lock:
                return msgspec.json.decode((self.path(number) / _RECORD).read_bytes(), type=self._kind)
        except (OSError, ValueError, msgspec.DecodeError):
            raise Refusal(
                404, "path", f"there is no {self._noun} {number}; it may have been removed"
            ) from None

    def write(self, number: int, record: Record) -> None:
        with self._lock:
            write_whole(self.path(number) / _RECORD, [msgspec.json.encode(record)])

    def records(self) -> Iterator[tuple[int, Record]]:
        """Yield each number with its record, the newest first."""
        for number in sorted(self._numbers(), reverse=True):
            with suppress(Refusal):
                yield number, self.read(number)

    def remove(self, number: int) -> None:
        patiently(lambda: shutil.rmtree(self.path(number)))
        patiently(self.path(number).mkdir)

    def _numbers(self) -> list[int]:
        return [int(path.name) for path in self._folder.iterdir() if path.name.isdecimal()]


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        try:
            self.folder.mkdir(_PRIVATE, parents=True, exist_ok=True)
            self.data = Shelf(self.folder / "data", "data set", DataRecord)
            self.runs = Shelf(self.folder / "runs", "run", RunRecord)
        except OSError as error:
            raise NetsharpError(
                f"cannot keep runs in {folder}: {error.strerror}; choose another ", Option("folder")
            ) from None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the folder against a second studio, with SQLite: its lock works on every system."""
        with ExitStack() as stack:
            try:
                lock = stack.enter_context(closing(sqlite3.connect(self.folder / ".lock", timeout=0)))
                lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                raise NetsharpError(
                    f"cannot use {self.folder}: {error}; if a studio is running, use that one, "
                    "or choose another ",
                    Option("folder"),
                ) from None
            yield

    def data_file(self, number: int) -> Path:
        return self.data.path(number) / self.data.read(number).name

    def relative(self, path: Path) -> str:
        return str(path.relative_to(self.folder))

    def start(
        self, arguments: Sequence[str], results: IO[bytes] | int, messages: IO[bytes] | int
    ) -> "subprocess.Popen[bytes]":
        """Start the `netsharp` command in this folder. It stops when its `stdin` is closed.

        -P keeps the folder's files from being imported.
        """
        plain = {"PYTHONIOENCODING": "utf-8", "TERM": "dumb", "NO_COLOR": "1"}
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "netsharp.cli.tethered", *arguments],
            cwd=self.folder,
            env={**os.environ, **plain},
            stdin=subprocess.PIPE,
            stdout=results,
            stderr=messages,
        )


def command_line(arguments: Sequence[str]) -> str:
    """Quote a command for a POSIX shell, or on Windows for PowerShell, so that any text stays text.

    Control characters are spelled out, since a terminal would obey them as they are pasted.
    """
    quote = _for_powershell if sys.platform == "win32" else _for_posix
    return " ".join(["netsharp", *map(quote, arguments)])


def _for_posix(word: str) -> str:
    def piece(is_plain: bool, text: str) -> str:
        return (
            shlex.quote(text) if is_plain else "$'" + "".join(f"\\{byte:03o}" for byte in text.encode()) + "'"
        )

    return "".join(piece(*run) for run in _runs(word))


def _for_powershell(word: str) -> str:
    if re.fullmatch(r"[\w./\\-]+", word):
        return word
    pieces = [
        "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"  # it takes curly quotes for straight
        if is_plain
        else "+".join(f"[char]::ConvertFromUtf32({ord(char)})" for char in text)
        for is_plain, text in _runs(word)
    ]
    return pieces[0] if word.isprintable() else f"({'+'.join(pieces)})"


def _runs(word: str) -> list[tuple[bool, str]]:
    """Split a word into runs of printable and of other characters, and tell which each is."""
    return [(is_plain, "".join(chars)) for is_plain, chars in groupby(word, str.isprintable)] or [(True, "")]
