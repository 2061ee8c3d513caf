"""Results go to standard output, and all else to standard error. No text is ever taken for markup."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.columns import Columns
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table
from rich.text import Text

from netsharp.errors import Message, Wording, as_flag, message_of, reword
from netsharp.wording import printable

# A file or a pipe has no width, and tables must not be cut to fit a guess.
_UNBOUNDED_WIDTH = 10_000
_LINE_STYLES = {r"(?m)^error(\[\w+\])?:": "bold red", r"(?m)^warning(\[\w+\])?:": "bold yellow"}
_LINE_STYLES |= {r"(?m)^(help|note):": "bold cyan", r"(?m)(?<= )\^+$": "bold red"}

wording: Wording = as_flag
"""How this process names options. A command that the studio has started names the studio's controls."""


def worded(text: str) -> str:
    """A message with its options as the user of this command knows them."""
    return reword(text, wording)


def results() -> Console:
    return _console(stderr=False)


def messages() -> Console:
    return _console(stderr=True)


class _PipeOnWindows(Console):
    """A console that draws its lines in ASCII, since PowerShell reads a pipe in an old code page."""

    encoding = "ascii"  # Rich chooses its lines by this, and writes the user's own text as it is


def _console(stderr: bool) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNBOUNDED_WIDTH
    kind = _PipeOnWindows if width and sys.platform == "win32" else Console
    return kind(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def plain(value: object, style: str = "") -> Text:
    """Make one line that shows a user's text as it is."""
    return Text(printable(worded(str(value))), style)


def say(sentence: str) -> None:
    messages().print(plain(sentence))


class _Lines(box.Box):
    def substitute(self, options: ConsoleOptions, safe: bool = True) -> box.Box:
        """Where only ASCII will do, Rich would also draw lines between the columns."""
        return box.Box(str(self).replace("─", "-")) if options.ascii_only else self


_UNDERLINED_HEAD = _Lines(str(box.SIMPLE_HEAD))


def new_table(first: str, *numeric: str) -> Table:
    """Make a table with a column of names, and then columns of numbers."""
    table = Table(box=_UNDERLINED_HEAD, show_edge=False, pad_edge=False)
    table.add_column(plain(first), overflow="fold")
    for heading in numeric:
        table.add_column(plain(heading), justify="right", overflow="fold")
    return table


def show(console: Console, block: RenderableType) -> None:
    """Print a table or the like, without the spaces that pad its lines."""
    for segments in console.render_lines(block, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line)


def show_facts(console: Console, facts: Mapping[str, str | list[str]]) -> None:
    """Print names down the left, and beside each its text, or items that are never broken across lines."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold")
    grid.add_column(overflow="fold")
    for name, text in facts.items():
        grid.add_row(name, plain(text) if isinstance(text, str) else Columns(map(plain, text), (0, 2)))
    show(console, grid)


def show_json(content: Mapping[str, Any]) -> None:
    print(json.dumps(_for_json(content)), flush=True)


def _for_json(content: object) -> object:
    """Word the messages, and replace NaN and infinity, which JSON lacks, with None."""
    if isinstance(content, float) and not math.isfinite(content):
        return None
    if isinstance(content, Mapping):
        return {key: _for_json(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return list(map(_for_json, content))
    return worded(content) if isinstance(content, Message) else content


def show_diagnostic(message: str) -> None:
    text = Text("\n".join(map(printable, worded(message).split("\n"))))
    for pattern, style in _LINE_STYLES.items():
        text.highlight_regex(pattern, style)
    # Wrapping an excerpt at its spaces would move the text away from its caret.
    messages().print(text, soft_wrap="\n" in message)


def show_notes(notes: Iterable[str], origin: str | None = None) -> None:
    for note in map(worded, notes):
        show_diagnostic(printable(f"note: {origin}: {note}" if origin else f"note: {note}"))


def show_warning(warning: Warning | str) -> None:
    show_diagnostic(f"warning: {printable(worded(message_of(warning)))}")


def show_error(error: Exception) -> None:
    if isinstance(error, MemoryError):
        message = "out of memory; use fewer rows, a smaller batch or a smaller network"
    elif isinstance(error, OSError):
        message = f"{error.filename or 'cannot write the output'}: {error.strerror or error}"
    else:
        message = worded(str(error))
    show_diagnostic(message if message.startswith("error[") else f"error: {printable(message)}")
    show_notes(getattr(error, "__notes__", ()))
