"""The one path from a data set and a network to a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.backends.runner import Runner
from netsharp.data import Dataset
from netsharp.graph import Array
from netsharp.model import Label, Model
from netsharp.model.answers import fed
from netsharp.model.predictor import FEATURES, Predictor, features_input
from netsharp.training import step
from netsharp.training.initialisation import initial_state
from netsharp.training.loop import Loop
from netsharp.training.objectives import TARGETS
from netsharp.training.preparation import Preparation, prepare
from netsharp.training.reports import Observer, TrainingResult
from netsharp.training.scripts import Net
from netsharp.training.settings import Settings
from netsharp.training.validation import Scorer

_ROW_WEIGHTS = "training/row weights"


def train(
    dataset: Dataset,
    net: Net = None,
    settings: Settings | None = None,
    observer: Observer | None = None,
    sample_weight: Any = None,
    classes: Sequence[Label] | None = None,
) -> TrainingResult:
    """`net` is a path, Net# text, a Script or None. `classes` orders the classes; it must list them all."""
    settings = settings or Settings()
    # New uses go at the end, so that the earlier streams stay as they are.
    split_rng, scaling_rng, start_rng, shuffle_rng = np.random.default_rng(settings.seed).spawn(4)
    job = prepare(dataset, net, settings, sample_weight, classes, split_rng, scaling_rng)
    if observer:
        observer.planned(job.plan)

    network, objective = job.plan.network, job.objective
    start = initial_state(network, start_rng, job.settings.init_diameter)
    arrays = {**start, **job.scaling.arrays, **objective.arrays}
    scaled = job.scaling.apply(features_input(job.schema.feature_count))
    outputs = fed(list(objective.outputs.values()), network, scaled)
    predictor = Predictor(dict(zip(objective.outputs, outputs, strict=True)), arrays, settings.threads)
    scorer = Scorer(predictor, job.features, job.targets, job.row_weights)

    def validate(trained: Mapping[str, Array]) -> tuple[float, float]:
        predictor.write(trained)
        return scorer.loss_and_score(job.validation_rows)

    inputs = {FEATURES: job.features, TARGETS: objective.targets}
    if job.row_weights is not None:
        inputs[_ROW_WEIGHTS] = job.row_weights
    loop = Loop(
        _training_runner(job, inputs, arrays),
        inputs,
        job.training_rows,
        weight_names=[name for name in start if name in network.roles],
        recipe=job.recipe,
        guessing_loss=objective.guessing_loss,
        validate=validate if len(job.validation_rows) else None,
        shuffle=settings.shuffle,
        early_stopping=settings.early_stopping,
        observer=observer,
    )
    best_weights, best_epoch, history = loop.run(shuffle_rng)

    predictor.write(best_weights)
    model = Model(job.schema, predictor, network.source)
    rows = job.training_rows, job.validation_rows
    return TrainingResult(model, job.plan, history, best_epoch, *rows, scorer.evaluate)


def _training_runner(job: Preparation, inputs: Mapping[str, Array], arrays: Mapping[str, Array]) -> Runner:
    from netsharp.backends.native import NativeRunner

    scaled = job.scaling.apply(features_input(job.schema.feature_count, job.features))
    (row_losses,) = fed([job.objective.row_losses], job.plan.network, scaled)
    weights = g.batch_input(_ROW_WEIGHTS, ()) if _ROW_WEIGHTS in inputs else None
    recipe = job.recipe
    rate = g.state(step.PEAK_RATE) if recipe.reduction else step.warmup_then_decay()
    program = step.training_step(row_losses, job.updates, rate, weights)
    schedule = {step.WARMUP_STEPS: recipe.warmup_steps, step.TOTAL_STEPS: recipe.steps}
    state: dict[str, Array | float] = {**arrays, **job.updates.settings, **schedule}
    return NativeRunner(program, state, recipe.batch_size, job.settings.threads, sample=inputs)
