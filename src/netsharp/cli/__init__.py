"""The `netsharp` command. A subcommand's module is imported only when it runs, to keep --help quick."""

import io
import sys
from collections.abc import Sequence

from netsharp.errors import NetsharpError

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit. Typer itself ends quietly on a closed pipe, and on Ctrl-C in a command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may be outside the locale's alphabet
    try:
        from netsharp.cli.commands import app

        app(args=arguments, prog_name="netsharp")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (NetsharpError, OSError, MemoryError) as error:
        from netsharp.cli.terminal import show_error

        show_error(error)
        sys.exit(1)
