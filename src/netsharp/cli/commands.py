"""The commands' arguments and help. Each imports the module that does its work only when it runs."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from netsharp import __version__
from netsharp.cli.parameters import GroupedCommand, with_options
from netsharp.options import (
    COMPARE_HELP,
    COMPARE_OPTIONS,
    EVALUATE_OPTIONS,
    EXPLAIN_HELP,
    EXPLAIN_OPTIONS,
    IMPORT_OPTIONS,
    PREDICT_OPTIONS,
    TRAIN_OPTIONS,
)

# Rich's help screens would double the time of --help, and would read a user's brackets as markup.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

_DATA_HELP = "A table (CSV, xlsx, Parquet and others), a file of arrays, or a folder or zip of photos."
_MODEL_HELP = "A file that netsharp wrote, a script with its weights, or a CNTK model."
DataFile = Annotated[Path, Argument(metavar="DATA", help=_DATA_HELP)]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help=_MODEL_HELP)]
ModelOutput = Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")]
Port = Annotated[int, Option(min=0, max=65535, metavar="N", help="The port to listen on.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of tables.")]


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
    """Train a model on your own file in seconds, and run it anywhere.

    To see it at work, run: netsharp demo
    """


@app.command()
@with_options(["output"], {"output": "Keep the model in this file."})
def demo(**options: Any) -> None:
    """Train, score and show a reader of handwritten digits."""
    from netsharp.cli.demo import run_demo

    run_demo(options["output"])


@app.command(cls=GroupedCommand)
@with_options(name for name in TRAIN_OPTIONS if name not in ("output", "checkpoint"))
def train(data: DataFile, output: ModelOutput, json: Json = False, **options: Any) -> None:
    """Train a model, and save it.

    Without --label, the answers are in the column named `label`. Any other setting that you leave out is
    chosen for you, and printed before training starts.
    """
    from netsharp.cli.train import run_train

    run_train(data, output, options, json)


@app.command(cls=GroupedCommand)
@with_options(COMPARE_OPTIONS, COMPARE_HELP)
def compare(data: DataFile, json: Json = False, **options: Any) -> None:
    """Train every learner, and score them on the same rows."""
    from netsharp.cli.train import run_compare

    run_compare(data, options, json)


@app.command(cls=GroupedCommand)
@with_options([*EVALUATE_OPTIONS, "threads", "device"])
def evaluate(model: ModelFile, data: DataFile, json: Json = False, **options: Any) -> None:
    """Score a model on a file with known answers."""
    from netsharp.cli.models import run_evaluate

    run_evaluate(model, data, options, json)


@app.command(cls=GroupedCommand)
@with_options([*(name for name in PREDICT_OPTIONS if name != "output"), "weights", "threads", "device"])
def predict(
    model: ModelFile,
    data: Annotated[list[Path], Argument(metavar="DATA...", help=_DATA_HELP)],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.csv", help="Write here, not to standard output.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Write one JSON object instead of CSV.")] = False,
    **options: Any,
) -> None:
    """Write a model's prediction for each row of a file.

    The columns are those of --keep, then `prediction`, then `probability_CLASS` for each class.
    """
    from netsharp.cli.predict import run_predict

    run_predict(model, data, {**options, "output": output}, json)


@app.command(cls=GroupedCommand)
@with_options([*EXPLAIN_OPTIONS, "weights", "threads", "device"], EXPLAIN_HELP)
def explain(model: ModelFile, data: DataFile, json: Json = False, **options: Any) -> None:
    """Show which columns a model goes by, or where it looks in photos.

    A table needs its known answers, and should be one that the model was not trained on.
    """
    from netsharp.cli.explain import run_explain

    run_explain(model, data, options, json)


@app.command()
@with_options(["weights"])
def info(
    model: Annotated[Path | None, Argument(metavar="[MODEL]", help=_MODEL_HELP)] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Show what a model takes, gives and holds. Without one, list the ready-made models."""
    from netsharp.cli.models import run_info

    run_info(model, options["weights"], json)


@app.command()
@with_options(["interval", "weights", "sizes"])
def export(
    model: ModelFile,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Its suffix chooses the form.")],
    target: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="For machine code: host, win-x64, linux-x64, mac-arm64, pi64, pi32, cortex-m4, wasm, "
            "or an LLVM triple.",
        ),
    ] = None,
    max_length: Annotated[
        int | None,
        Option(metavar="N", help="If rows differ in length: the steps to which the caller pads each."),
    ] = None,
    **options: Any,
) -> None:
    """Write a model for use without netsharp.

    The forms are ONNX (.onnx), a Net# script with its weights (.nn), and machine code (.o, .so, .dll, .dylib
    or .wasm). Each takes raw inputs and predicts the same.
    """
    from netsharp.cli.models import run_export

    run_export(model, output, target, options, max_length)


@app.command()
@with_options(["weights", "threads"])
def serve(
    model: ModelFile,
    port: Port = 8000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The address to listen on; by default, this computer only.")
    ] = "127.0.0.1",
    max_body: Annotated[int, Option(min=1, metavar="MB", help="Refuse larger requests.")] = 32,
    **options: Any,
) -> None:
    """Answer prediction requests over HTTP."""
    from netsharp.cli.serve import run_serve

    run_serve(model, host, port, max_body, **options)


@app.command()
def studio(
    port: Port = 8100,
    folder: Annotated[
        Path | None, Option(metavar="PATH", help="Keep uploads and runs here, not in your user data folder.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page in a browser, if run from a terminal.")] = True,
) -> None:
    """Choose data, write a network, train and try it, in the browser."""
    from netsharp.cli.serve import run_studio

    run_studio(port, folder, browser)


@app.command()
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


@app.command("import")
@with_options(IMPORT_OPTIONS)
def import_(
    old: Annotated[Path, Argument(metavar="OLD", help="An ONNX, .pt2, LightGBM, XGBoost or CNTK file.")],
    output: ModelOutput,
    node: Annotated[
        str | None, Option(metavar="NAME|N", help="The output, by its name or its number from 0.")
    ] = None,
    **options: Any,
) -> None:
    """Make a model file of an ONNX file, a PyTorch export, or a LightGBM, XGBoost or CNTK model.

    The options name its classes, and say how a CNTK model takes photos.
    """
    from netsharp.cli.models import run_import

    run_import(old, output, node, options)


@app.command()
@with_options(["threads"])
def run(
    config: Annotated[str, Argument(metavar="CONFIG.cntk", help="A BrainScript config, or several with +.")],
    settings: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings that replace the config's.")
    ] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Run a CNTK config: its train, test and write commands."""
    from netsharp.cli.run import run_config

    run_config(config, settings or [], options["threads"], json)
