"""The one path from a data set and a network to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.backends.runner import Runner
from netsharp.data import Dataset
from netsharp.errors import NetsharpError
from netsharp.graph import Array, Node
from netsharp.graph.network import Network
from netsharp.model import Label, Model, Schema, Task
from netsharp.model.predictor import FEATURES, Predictor, features_input
from netsharp.training import step
from netsharp.training.initialisation import initial_state
from netsharp.training.loop import Loop
from netsharp.training.objectives import TARGETS, objective_for
from netsharp.training.recipe import Recipe, choose_recipe
from netsharp.training.reports import Observer, Plan, TrainingResult
from netsharp.training.scaling import Scaling, learn_scaling
from netsharp.training.scripts import Net, declared_outputs, script_for
from netsharp.training.settings import Settings
from netsharp.training.split import TOO_FEW_ROWS, split_rows
from netsharp.training.targets import Targets, encode_targets, guess_task, row_weights
from netsharp.training.validation import Scorer
from netsharp.wording import show_some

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
    settings, script = settings or Settings(), script_for(net)
    features, width = dataset.features, dataset.features.shape[1]
    if not dataset.rows:
        raise NetsharpError(f"{dataset.origin} has no rows to train on")
    task: Task
    task, reason = (
        (settings.task, None) if settings.task else guess_task(dataset, declared_outputs(script, width))
    )
    targets = encode_targets(dataset, task, classes)
    if task == "classify":
        network = script.lower(features=width, classes=len(targets.classes))
    else:
        network = script.lower(features=width, targets=1)

    # New uses go at the end, so that the earlier streams stay as they are.
    split_rng, scaling_rng, start_rng, shuffle_rng = np.random.default_rng(settings.seed).spawn(4)
    weights = row_weights(targets, settings, sample_weight)
    usable = np.arange(dataset.rows) if weights is None else np.flatnonzero(weights)
    strata = targets.values if targets.classes else None
    training_rows, validation_rows = split_rows(
        usable.astype(np.int32), strata, settings.validation_fraction, split_rng
    )
    objective = objective_for(network, targets, training_rows)
    scaling = learn_scaling(features, training_rows, scaling_rng)
    recipe = choose_recipe(settings, network, len(training_rows), task == "regress")
    plan = Plan(
        task=task,
        task_reason=reason,
        class_counts=_class_counts(targets),
        training_rows=len(training_rows),
        validation_rows=len(validation_rows),
        network=network,
        epochs=recipe.epochs,
        batch_size=recipe.batch_size,
        optimizer=settings.optimizer,
        learning_rate=recipe.learning_rate,
        notes=objective.notes,
        warnings=tuple(map(str, script.warnings)),
    )
    plan = replace(plan, notes=(*plan.notes, *_notes(plan, settings, scaling)))
    if observer:
        observer.planned(plan)

    start = initial_state(network, start_rng)
    arrays = {**start, **scaling.arrays, **objective.arrays}
    outputs = _fed(list(objective.outputs.values()), network, scaling.apply(features_input(width)))
    predictor = Predictor(dict(zip(objective.outputs, outputs, strict=True)), arrays, settings.threads)
    scorer = Scorer(predictor, features, targets, weights)

    def validate(trained: Mapping[str, Array]) -> tuple[float, float]:
        predictor.write(trained)
        return scorer.loss_and_score(validation_rows)

    (row_losses,) = _fed([objective.row_losses], network, scaling.apply(features_input(width, features)))
    inputs = {FEATURES: features, TARGETS: objective.targets}
    if weights is not None:
        inputs[_ROW_WEIGHTS] = weights
    runner = _training_runner(row_losses, inputs, arrays, recipe, settings.threads)
    loop = Loop(
        runner,
        inputs,
        training_rows,
        weight_names=list(start),
        recipe=recipe,
        guessing_loss=objective.guessing_loss,
        validate=validate if len(validation_rows) else None,
        early_stopping=settings.early_stopping,
        observer=observer,
    )
    best_weights, best_epoch, history = loop.run(shuffle_rng)

    predictor.write(best_weights)
    schema = Schema(task, width, targets.classes, dataset.feature_names, dataset.label_name)
    model = Model(schema, predictor, network.source)
    return TrainingResult(model, plan, history, best_epoch, training_rows, validation_rows, scorer.evaluate)


def _fed(roots: Sequence[Node], network: Network, source: Node) -> list[Node]:
    return g.substitute(roots, {network.features: source.labelled(network.features.label)})


def _training_runner(
    row_losses: Node,
    inputs: Mapping[str, Array],
    arrays: Mapping[str, Array],
    recipe: Recipe,
    threads: int | None,
) -> Runner:
    from netsharp.backends.native import NativeRunner

    weights = g.batch_input(_ROW_WEIGHTS, ()) if _ROW_WEIGHTS in inputs else None
    program = step.training_step(row_losses, recipe.optimiser, step.warmup_then_decay(), weights)
    runner = NativeRunner(program, arrays, recipe.batch_size, threads, sample=inputs)
    schedule = {step.WARMUP_STEPS: recipe.warmup_steps, step.TOTAL_STEPS: recipe.steps}
    runner.write({step.PEAK_RATE: recipe.learning_rate, **schedule})
    return runner


def _class_counts(targets: Targets) -> dict[Label, int]:
    if not targets.classes:
        return {}
    counts = np.bincount(targets.values, minlength=len(targets.classes))
    return dict(zip(targets.classes, counts.tolist(), strict=True))


def _notes(plan: Plan, settings: Settings, scaling: Scaling) -> list[str]:
    notes = []
    if settings.validation_fraction and not plan.validation_rows:
        notes.append(TOO_FEW_ROWS)
    lonely = [label for label, count in plan.class_counts.items() if count == 1]
    if lonely:
        notes.append(f"classes with a single row can hardly be learned: {show_some(lonely)}")
    if not scaling.factor.any():
        notes.append("every feature is the same on all training rows, so there is nothing to learn from")
    return notes
