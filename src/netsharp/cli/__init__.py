"""The `netsharp` command. A subcommand's module is imported only when it runs, to keep --help quick."""

import atexit
import gc
import glob
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from netsharp.cli.signals import unwinding_when_stopped
from netsharp.errors import NetsharpError, NetsharpWarning

INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""At the usual 700, collecting while importing and compiling takes 0.1 s and finds next to nothing."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit. Typer itself ends quietly on a closed pipe, and on Ctrl-C in a command."""
    atexit.register(gc.freeze)  # spares a last collection of every imported object: over 0.1 s
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # commands use BLAS little, and its idle threads spin
    _prepare_streams()
    _prepare_warnings()
    try:
        from netsharp.cli.commands import app

        with unwinding_when_stopped():
            app(args=_command_line() if arguments is None else arguments, prog_name="netsharp")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (NetsharpError, OSError, MemoryError) as error:
        from netsharp.cli.terminal import show_error

        show_error(error)
        _drop_unwritable_output()
        sys.exit(1)


def _command_line() -> list[str]:
    """Give the arguments, expanding * ? and ~ on Windows, whose shells leave that to the program.

    Typer would also expand [ ] $ and %, which are plain letters in the names of files, columns and settings.
    """
    if sys.platform != "win32":
        return sys.argv[1:]
    words = [os.path.expanduser(word) if word[:2] in ("~/", "~\\") else word for word in sys.argv[1:]]  # noqa: PTH111
    return [name for word in words for name in _matching_files(word) or [word]]


def _matching_files(word: str) -> list[str]:
    is_pattern = "*" in word or "?" in word
    return sorted(glob.glob(word.replace("[", "[[]"), recursive=True)) if is_pattern else []  # noqa: PTH207


def _prepare_streams() -> None:
    # Windows gives a pipe or a file an old code page, which holds only one region's letters.
    encoding = "utf-8" if sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING") else None
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller, or a Windows program without a console
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")  # a locale may lack a letter


def _prepare_warnings() -> None:
    """Print each warning as one line, in the command's terms."""

    def show(message: Warning | str, *_: object, **__: object) -> None:
        from netsharp.cli.terminal import show_warning

        show_warning(message)

    warnings.showwarning = show
    warnings.simplefilter("always", NetsharpWarning)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # of damaged camera notes, in photos that decode well


def _drop_unwritable_output() -> None:
    """Close a full disk's stream, or Python would try it again as it exits and report it twice."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()
