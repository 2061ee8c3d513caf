"""The commands' options and help. Each imports the module of `cli` that does its work only when it runs."""

from typing import Annotated

import typer
from typer import Option

from netsharp import __version__
from netsharp.cli.commands.models import evaluate, export, import_, predict, serve
from netsharp.cli.commands.tools import check, demo, run, studio
from netsharp.cli.commands.training import compare, train

# Rich's help screens would double the time of --help, and would read a user's brackets as markup.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"netsharp {__version__}")
        raise typer.Exit


@app.callback()
def netsharp(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Describe a neural network in Net#, and train it on your own file in seconds.

    To see it at work, run: netsharp demo
    """


for _command in (demo, check, train, compare, evaluate, predict, export, import_, run, serve, studio):
    app.command(_command.__name__.removesuffix("_"))(_command)
