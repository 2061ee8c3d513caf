"""The commands that train on a file of rows or on photos."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from netsharp.cli.commands import table_options as table
from netsharp.cli.commands.options import (
    Cost,
    DataFile,
    Device,
    Json,
    K,
    ModelOutput,
    Report,
    Seed,
    TaskOption,
    Threads,
    Weights,
)
from netsharp.options import Balanced, LearnerName, Normalizer, OptimizerName, Preset


@table.with_format
def train(
    context: typer.Context,
    data: DataFile,
    output: ModelOutput,
    learner: Annotated[LearnerName, Option(help="The kind of model.")] = "neural",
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
        Balanced | None, Option(help="Make rare classes count as much as common ones.")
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
    optimizer: Annotated[OptimizerName | None, Option(help="How the weights are updated.")] = None,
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
    report: Report = None,
    log: Annotated[
        Path | None, Option(metavar="FILE.jsonl", help="Write the progress here, as lines of JSON.")
    ] = None,
    json: Json = False,
    **file_format: Any,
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


@table.with_format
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
    json: Json = False,
    **file_format: Any,
) -> None:
    """Train and score every learner on one split."""
    from netsharp.cli.compare import run_compare
    from netsharp.cli.train import settings_from

    settings, wanted = settings_from(context.params), table.columns_from(context.params)
    run_compare(data, output, test, wanted, settings, k, cost, max_seconds, json)
