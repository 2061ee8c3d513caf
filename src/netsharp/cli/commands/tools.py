"""The commands that take neither data nor a model."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from netsharp.cli.commands.options import (
    Json,
    Threads,
)


def demo(
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="Keep the model in this file.")
    ] = None,
) -> None:
    """Train, score and show a reader of handwritten digits."""
    from netsharp.cli.demo import run_demo

    run_demo(output)


def check(
    script: Annotated[Path, Argument(metavar="NET.nn", help="A Net# script.")],
    features: Annotated[
        int | None, Option(min=1, metavar="N", help="The data's features, for an input of size `auto`.")
    ] = None,
    classes: Annotated[
        int | None, Option(min=2, metavar="N", help="The data's classes, for an output of size `auto`.")
    ] = None,
    targets: Annotated[
        int | None, Option(min=1, metavar="N", help="For regression instead: the numbers to predict.")
    ] = None,
    diagram: Annotated[Path | None, Option(metavar="FILE.svg", help="Draw the network in this file.")] = None,
    json: Json = False,
) -> None:
    """Show a Net# script's errors, or a table of its layers."""
    if classes and targets:
        raise typer.BadParameter("give --classes for classification or --targets for regression, not both")
    from netsharp.cli.check import run_check

    run_check(script, features, classes, targets, json, diagram)


def run(
    config: Annotated[str, Argument(metavar="CONFIG.cntk", help="A BrainScript config, or several with +.")],
    settings: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings that replace the config's.")
    ] = None,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Run a CNTK config: its train, test and write commands."""
    from netsharp.cli.run import run_config

    run_config(config, settings or [], threads, json)


def studio(
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The port to listen on.")] = 8100,
    folder: Annotated[
        Path | None, Option(metavar="PATH", help="Keep uploads and runs here, not in your user data folder.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page in a browser, if run from a terminal.")] = True,
) -> None:
    """Choose data, write a network, train and try it, in the browser."""
    from netsharp.cli.studio import run_studio

    run_studio(port, folder, browser)
