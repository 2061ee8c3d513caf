"""The commands and their options."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from netsharp import __version__
from netsharp.cli import table_options as table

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


class Learner(StrEnum):
    neural = "neural"
    knn = "knn"
    rbf_svm = "rbf-svm"
    linear_svm = "linear-svm"
    linear = "linear"


class Channels(StrEnum):
    rgb = "rgb"
    bgr = "bgr"
    grey = "grey"


class ClassWeight(StrEnum):
    balanced = "balanced"


def _limit_reading_threads(threads: int | None) -> int | None:
    if threads:  # Polars looks at this when it is imported
        os.environ["POLARS_MAX_THREADS"] = str(min(threads, os.cpu_count() or 1))
    return threads


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"netsharp {__version__}")
        raise typer.Exit


_DATA_HELP = "A CSV, Parquet, xlsx, IDX, NPZ or CNTK text file, or a folder or zip of photos."
DataFile = Annotated[Path, Argument(metavar="DATA", help=_DATA_HELP)]
ModelFile = Annotated[
    Path,
    Argument(metavar="MODEL", help="A file that netsharp wrote, a script with its weights, or a CNTK model."),
]
Threads = Annotated[
    int | None,
    Option(min=1, metavar="N", callback=_limit_reading_threads, help="Use at most this many threads."),
]
Weights = Annotated[
    Path | None, Option(metavar="FOLDER", help="Pretrained weights for resnet18, instead of a download.")
]
TaskOption = Annotated[Task | None, Option(help="Predict a class or a number.")]
K = Annotated[int | None, Option("--k", min=1, metavar="N", help="For knn: the neighbours that vote (5).")]
Cost = Annotated[
    float | None,
    Option(
        "--C", metavar="X", help="For SVMs and logistic regression: higher fits the rows more closely (1)."
    ),
]
Seed = Annotated[
    int | None, Option(min=0, metavar="N", help="Decides the split, first weights and shuffling.")
]
Device = Annotated[str, Option(metavar="NAME", help="cpu; or cuda for a GPU, which needs PyTorch.")]
Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Write the results as a page too, with the worst rows.")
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
    diagram: Annotated[Path | None, Option(metavar="FILE.svg", help="Draw the network in this file.")] = None,
    json: Json = False,
) -> None:
    """Show a Net# script's errors, or a table of its layers."""
    if classes and targets:
        raise typer.BadParameter("give --classes for classification or --targets for regression, not both")
    from netsharp.cli.check import run_check

    run_check(script, features, classes, targets, json, diagram)


@app.command()
def train(
    context: typer.Context,
    data: DataFile,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
    learner: Annotated[Learner, Option(help="The kind of model.")] = Learner.neural,
    k: K = None,
    cost: Cost = None,
    net: Annotated[
        Path | None,
        Option(
            metavar="NET.nn",
            help="A Net# script, mlp, or for photos cnn or resnet18; without one, a suitable network.",
        ),
    ] = None,
    label: table.Label = None,
    ignore: table.Ignore = None,
    number: table.Number = None,
    category: table.Category = None,
    date: table.Date = None,
    task: TaskOption = None,
    test: Annotated[
        Path | None, Option(metavar="DATA", help="Score the finished model on this file too.")
    ] = None,
    validation: Annotated[
        Path | None, Option(metavar="DATA", help="Pick the best epoch on this file, and train on all rows.")
    ] = None,
    split_by: table.SplitBy = None,
    class_weight: Annotated[
        ClassWeight | None, Option(help="Make rare classes count as much as common ones.")
    ] = None,
    image_size: Annotated[
        int | None, Option(min=1, metavar="N", help="The longer side, in pixels, that photos are brought to.")
    ] = None,
    weights: Weights = None,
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
    seed: Seed = None,
    threads: Threads = None,
    device: Device = "cpu",
    resume: Annotated[bool, Option("--resume", help="Go on from MODEL.checkpoint, if it is there.")] = False,
    checkpoint_seconds: Annotated[
        float | None, Option(metavar="X", help="The time between checkpoints (30).")
    ] = None,
    separator: table.Separator = None,
    header: table.Header = None,
    decimal: table.DecimalMark = None,
    date_order: table.Order = None,
    sheet: table.Sheet = None,
    report: Report = None,
    log: Annotated[
        Path | None, Option(metavar="FILE.jsonl", help="Write the progress here, as lines of JSON.")
    ] = None,
    json: Json = False,
) -> None:
    """Train a network or another learner, and save the model.

    Without --label, the answers are in the column named `label`. Any other setting that you leave out is
    chosen for you, and printed before training starts.
    """
    from netsharp.cli.launching import checkpoint_beside, launched
    from netsharp.cli.learners import choose
    from netsharp.cli.train import run_train, settings_from

    options = {**context.params, "checkpoint": checkpoint_beside(output)}
    with launched(settings_from(options)) as settings:
        chosen, wanted = choose(learner, k, cost, net, settings), table.columns_from(context.params)
        run_train(data, output, chosen, validation, test, wanted, settings, json, report, log)


@app.command()
def compare(
    context: typer.Context,
    data: DataFile,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="Save the best model here.")
    ] = None,
    label: table.Label = None,
    ignore: table.Ignore = None,
    number: table.Number = None,
    category: table.Category = None,
    date: table.Date = None,
    task: TaskOption = None,
    test: Annotated[
        Path | None, Option(metavar="DATA", help="Score on this file, and train on all rows.")
    ] = None,
    split_by: table.SplitBy = None,
    validation_fraction: Annotated[
        float | None, Option(metavar="X", help="The share of rows held out for the scores (0.2).")
    ] = None,
    k: K = None,
    cost: Cost = None,
    max_seconds: Annotated[
        float,
        Option(min=0, metavar="X", help="Skip a k-NN or kernel SVM that would take longer than about this."),
    ] = 120,
    seed: Seed = None,
    threads: Threads = None,
    separator: table.Separator = None,
    header: table.Header = None,
    decimal: table.DecimalMark = None,
    date_order: table.Order = None,
    sheet: table.Sheet = None,
    json: Json = False,
) -> None:
    """Train and score every learner on one split."""
    from netsharp.cli.compare import run_compare
    from netsharp.cli.train import settings_from

    settings, wanted = settings_from(context.params), table.columns_from(context.params)
    run_compare(data, output, test, wanted, settings, k, cost, max_seconds, json)


@app.command()
def evaluate(
    context: typer.Context,
    model: ModelFile,
    data: DataFile,
    label: table.Label = None,
    ignore: table.Ignore = None,
    separator: table.Separator = None,
    header: table.Header = None,
    decimal: table.DecimalMark = None,
    date_order: table.Order = None,
    sheet: table.Sheet = None,
    threads: Threads = None,
    device: Device = "cpu",
    report: Report = None,
    json: Json = False,
) -> None:
    """Score a model on a file with known answers."""
    from netsharp.cli.evaluate import run_evaluate

    run_evaluate(model, data, table.columns_from(context.params), threads, json, report, device)


@app.command()
def predict(
    context: typer.Context,
    model: ModelFile,
    data: Annotated[list[Path], Argument(metavar="DATA...", help=_DATA_HELP)],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.csv", help="Write here, not to standard output.")
    ] = None,
    keep: table.Keep = None,
    top: Annotated[
        int | None, Option(min=1, metavar="N", help="For photos: only the N likeliest classes.")
    ] = None,
    weights: Weights = None,
    ignore: table.Ignore = None,
    separator: table.Separator = None,
    header: table.Header = None,
    decimal: table.DecimalMark = None,
    date_order: table.Order = None,
    sheet: table.Sheet = None,
    threads: Threads = None,
    device: Device = "cpu",
    json: Annotated[bool, Option("--json", help="Write one JSON object instead of CSV.")] = False,
) -> None:
    """Write a model's prediction for each row of a file.

    The columns are those of --keep, then `prediction`, then `probability_CLASS` for each class.
    """
    from netsharp.cli.predict import run_predict

    wanted = table.columns_from(context.params, labelled=False)
    run_predict(model, data, output, wanted, top, weights, threads, json, device)


@app.command()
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


@app.command("import")
def import_(
    context: typer.Context,
    old: Annotated[Path, Argument(metavar="OLD", help="A model that CNTK or netsharp.cntk saved.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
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


@app.command()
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


@app.command()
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


@app.command()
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
