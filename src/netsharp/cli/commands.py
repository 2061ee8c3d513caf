"""The commands and their options."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from netsharp import __version__

# Rich's help screens would double the time of --help, and would read a user's brackets as markup.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


class Task(StrEnum):
    classify = "classify"
    regress = "regress"


class Optimizer(StrEnum):
    adamw = "adamw"
    sgd = "sgd"
    adadelta = "adadelta"


class Preset(StrEnum):
    azureml = "azureml"
    microsoftml = "microsoftml"


class Normalizer(StrEnum):
    auto = "auto"
    min_max = "min-max"
    max_min = "max-min"
    gaussian = "gaussian"
    binning = "binning"
    none = "none"


class Decimal(StrEnum):
    point = "point"
    comma = "comma"


def _limit_reading_threads(threads: int | None) -> int | None:
    if threads:  # Polars looks at this when it is imported
        os.environ["POLARS_MAX_THREADS"] = str(min(threads, os.cpu_count() or 1))
    return threads


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"netsharp {__version__}")
        raise typer.Exit


def _mark(decimal: Decimal | None) -> str | None:
    return {Decimal.point: ".", Decimal.comma: ",", None: None}[decimal]


DataFile = Annotated[Path, Argument(metavar="DATA", help="A CSV, IDX or NPZ file.")]
ModelFile = Annotated[
    Path, Argument(metavar="MODEL", help="A file that `netsharp train` wrote, or a script with its weights.")
]
Label = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The column with the answers, by name or position.", show_default=False),
]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave a column out; may be repeated.")]
DecimalMark = Annotated[
    Decimal | None, Option(help="The decimal mark of a CSV file, where its numbers don't show it.")
]
Threads = Annotated[
    int | None,
    Option(min=1, metavar="N", callback=_limit_reading_threads, help="Use at most this many threads."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of tables.")]


@app.callback()
def netsharp(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Describe a neural network in Net#, and train it on your own file in seconds.

    To see it at work, run: netsharp demo
    """


@app.command()
def demo(
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="Keep the model in this file.")
    ] = None,
) -> None:
    """Train, score and show a reader of handwritten digits."""
    from netsharp.cli.demo import run_demo

    run_demo(output)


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
    json: Json = False,
) -> None:
    """Show a Net# script's errors, or a table of its layers."""
    if classes and targets:
        raise typer.BadParameter("give --classes for classification or --targets for regression, not both")
    from netsharp.cli.check import run_check

    run_check(script, features, classes, targets, json)


@app.command()
def train(
    context: typer.Context,
    data: DataFile,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
    net: Annotated[
        Path | None, Option(metavar="NET.nn", help="A Net# script; without one, a general-purpose network.")
    ] = None,
    label: Label = None,
    ignore: Ignore = None,
    task: Annotated[Task | None, Option(help="Predict a class or a number.")] = None,
    test: Annotated[
        Path | None, Option(metavar="DATA", help="Score the finished model on this file too.")
    ] = None,
    preset: Annotated[Preset | None, Option(help="Train as this product did; other options win.")] = None,
    validation_fraction: Annotated[
        float | None, Option(metavar="X", help="The share of rows held out to pick the best epoch, or 0.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, metavar="N", help="Passes over the rows.")] = None,
    batch_size: Annotated[int | None, Option(min=1, metavar="N", help="Rows in each step.")] = None,
    optimizer: Annotated[Optimizer | None, Option(help="How the weights are updated.")] = None,
    learning_rate: Annotated[
        float | None, Option(metavar="X", help="The peak of the schedule, or a preset's constant rate.")
    ] = None,
    momentum: Annotated[float | None, Option(metavar="X", help="For sgd: from 0 to below 1.")] = None,
    nesterov: Annotated[bool, Option("--nesterov", help="Use Nesterov's form of momentum.")] = False,
    weight_decay: Annotated[
        float | None, Option(metavar="X", help="Each step shrinks weights, not biases, by rate times X.")
    ] = None,
    rate_reduction_ratio: Annotated[
        float | None, Option(metavar="X", help="Hold the rate steady, and multiply it by X at times.")
    ] = None,
    rate_reduction_epochs: Annotated[
        int | None, Option(min=1, metavar="N", help="Reduce the rate every N epochs (100).")
    ] = None,
    rate_reduction_error_ratio: Annotated[
        float | None,
        Option(metavar="X", help="Reduce it too when the loss falls by less than this share (0)."),
    ] = None,
    adadelta_decay: Annotated[
        float | None, Option(metavar="X", help="The memory of Adadelta's averages (0.95).")
    ] = None,
    adadelta_conditioning: Annotated[
        float | None, Option(metavar="X", help="What Adadelta adds to its averages (1e-6).")
    ] = None,
    max_norm: Annotated[
        float | None, Option(metavar="X", help="Limit the length of each hidden node's weights.")
    ] = None,
    init_diameter: Annotated[
        float | None, Option(metavar="X", help="Draw the first weights from -X/2 to X/2.")
    ] = None,
    normalizer: Annotated[Normalizer | None, Option(help="How the features are scaled.")] = None,
    shuffle: Annotated[bool, Option(help="Take the rows in a new order in each epoch.")] = True,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Decides the split, first weights and shuffling.")
    ] = None,
    threads: Threads = None,
    decimal: DecimalMark = None,
    json: Json = False,
) -> None:
    """Train a network on a file and save the model.

    Without --label, the answers are in the column named `label`. Any other setting that you leave out is
    chosen for you, and printed before training starts.
    """
    from netsharp.cli.train import run_train, settings_from
    from netsharp.data import Columns

    settings = settings_from(context.params)
    run_train(data, output, net, test, Columns(label, tuple(ignore or ())), _mark(decimal), settings, json)


@app.command()
def evaluate(
    model: ModelFile,
    data: DataFile,
    label: Label = None,
    ignore: Ignore = None,
    decimal: DecimalMark = None,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Score a model on a file with known answers."""
    from netsharp.cli.evaluate import run_evaluate
    from netsharp.data import Columns

    run_evaluate(model, data, Columns(label, tuple(ignore or ())), _mark(decimal), threads, json)


@app.command()
def predict(
    model: ModelFile,
    data: DataFile,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.csv", help="Write here, not to standard output.")
    ] = None,
    ignore: Ignore = None,
    decimal: DecimalMark = None,
    threads: Threads = None,
    json: Annotated[bool, Option("--json", help="Write one JSON object instead of CSV.")] = False,
) -> None:
    """Write a model's prediction for each row of a file.

    The columns are `prediction`, then `probability_CLASS` for each class.
    """
    from netsharp.cli.predict import run_predict
    from netsharp.data import Columns

    wanted = Columns(ignore=tuple(ignore or ()), labelled=False)
    run_predict(model, data, output, wanted, _mark(decimal), threads, json)


@app.command()
def export(
    model: ModelFile,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.nn", help="Its suffix chooses the form.")],
) -> None:
    """Write a model as a Net# script with its weights.

    The script takes raw features and predicts the same. It serves wherever a model does.
    """
    from netsharp.cli.export import run_export

    run_export(model, output)
