"""The commands that take a trained model."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from netsharp.cli.commands import table_options as table
from netsharp.cli.commands.options import (
    DATA_HELP,
    DataFile,
    Device,
    Json,
    ModelFile,
    ModelOutput,
    Report,
    TaskOption,
    Threads,
    Weights,
)
from netsharp.options import Channels


@table.with_format
def evaluate(
    context: typer.Context,
    model: ModelFile,
    data: DataFile,
    label: table.Label = None,
    ignore: table.Ignore = None,
    threads: Threads = None,
    device: Device = "cpu",
    report: Report = None,
    json: Json = False,
    **file_format: Any,
) -> None:
    """Score a model on a file with known answers."""
    from netsharp.cli.evaluate import run_evaluate

    run_evaluate(model, data, table.columns_from(context.params), threads, json, report, device)


@table.with_format
def predict(
    context: typer.Context,
    model: ModelFile,
    data: Annotated[list[Path], Argument(metavar="DATA...", help=DATA_HELP)],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.csv", help="Write here, not to standard output.")
    ] = None,
    keep: table.Keep = None,
    top: Annotated[
        int | None, Option(min=1, metavar="N", help="For photos: only the N likeliest classes.")
    ] = None,
    weights: Weights = None,
    ignore: table.Ignore = None,
    threads: Threads = None,
    device: Device = "cpu",
    json: Annotated[bool, Option("--json", help="Write one JSON object instead of CSV.")] = False,
    **file_format: Any,
) -> None:
    """Write a model's prediction for each row of a file.

    The columns are those of --keep, then `prediction`, then `probability_CLASS` for each class.
    """
    from netsharp.cli.predict import run_predict

    wanted = table.columns_from(context.params, labelled=False)
    run_predict(model, data, output, wanted, top, weights, threads, json, device)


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
    weights: Weights = None,
) -> None:
    """Write a model for use without netsharp.

    The forms are ONNX (.onnx), a Net# script with its weights (.nn), and machine code (.o, .so, .dll, .dylib
    or .wasm). Each takes raw inputs and predicts the same.
    """
    from netsharp.cli.export import run_export

    run_export(model, output, target, weights)


def import_(
    context: typer.Context,
    old: Annotated[Path, Argument(metavar="OLD", help="A model that CNTK or netsharp.cntk saved.")],
    output: ModelOutput,
    channels: Annotated[
        Channels | None, Option(help="Take photos, in this order of channels. CNTK's image reader gave bgr.")
    ] = None,
    scale: Annotated[
        str | None, Option(metavar="X", help="The network gets (value - mean) * X, such as 1 or 1/255.")
    ] = None,
    mean: Annotated[
        str | None,
        Option(metavar="X|X,Y,Z|FILE", help="A number, one for each channel, or CNTK's XML mean file (0)."),
    ] = None,
    labels: Annotated[
        str | None,
        Option(metavar="A,B|FILE", help="The classes' names in order; a file has one on each line."),
    ] = None,
    softmax: Annotated[
        bool, Option("--softmax", help="The outputs are logits: turn them into probabilities.")
    ] = False,
    node: Annotated[
        str | None, Option(metavar="NAME|N", help="The output, by its name or its number from 0.")
    ] = None,
    task: TaskOption = None,
) -> None:
    """Make a model file of a CNTK model, with names for its classes and the way it takes photos."""
    from netsharp.cli.importing import run_import

    run_import(old, output, node, context.params)


def serve(
    model: ModelFile,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The port to listen on.")] = 8000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The address to listen on; by default, this computer only.")
    ] = "127.0.0.1",
    max_body: Annotated[int, Option(min=1, metavar="MB", help="Refuse larger requests.")] = 32,
    weights: Weights = None,
    threads: Threads = None,
) -> None:
    """Answer prediction requests over HTTP."""
    from netsharp.cli.serve import run_serve

    run_serve(model, host, port, max_body, threads, weights)
