"""The one path from a data set and a network to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import Script
from netsharp.graph import Array
from netsharp.model import Label, Model
from netsharp.model.inputs import as_dataset
from netsharp.model.predictor import Predictor
from netsharp.model.script_file import stated_schema
from netsharp.training.continuing import Continuation
from netsharp.training.design import Design, Facts, Problem
from netsharp.training.designers import Net, designer_for, with_script_read
from netsharp.training.initialisation import initial_state
from netsharp.training.loop import Loop
from netsharp.training.photo_data import decode_photos
from netsharp.training.planning import plan_for
from netsharp.training.preparation import pose_problem
from netsharp.training.reports import Observer, Plan
from netsharp.training.result import TrainingResult
from netsharp.training.settings import Settings
from netsharp.training.stepping import Stepping
from netsharp.training.targets import choose_task, in_order_of
from netsharp.training.validation import Scorer


def train(
    dataset: Dataset | Photos,
    net: Net = None,
    settings: Settings | None = None,
    observer: Observer | None = None,
    sample_weight: Any = None,
    classes: Sequence[Label] | None = None,
    validation: Dataset | Photos | None = None,
) -> TrainingResult:
    """`classes` orders the classes, and must list them all. With `validation`, no rows are held out."""
    settings = settings or Settings()
    split_rng, design_rng, start_rng, shuffle_rng = _streams(settings)
    net = with_script_read(net, settings)
    facts: Facts = {}
    if isinstance(dataset, Photos):
        photos = decode_photos(dataset, validation, net, settings, observer)
        if dataset.from_class_folders and not settings.task:
            settings = replace(settings, task="classify")
        dataset, validation, net, facts = photos.dataset, photos.validation, photos.net, photos.facts
    if isinstance(validation, Photos):
        raise NetsharpError(f"{validation.origin} holds photos, but {dataset.origin} does not")
    problem, reason = _posed(
        dataset, net, settings, sample_weight, classes, validation, split_rng, design_rng
    )
    design = designer_for(net, problem)(problem)
    plan = plan_for(problem, replace(design, facts={**facts, **design.facts}), reason)
    if observer:
        observer.planned(plan)

    model, stepping, arrays = _untrained(problem, design, start_rng)
    scorer = Scorer(model.predictor, problem.dataset.features, problem.targets, problem.row_weights)
    loop = _loop(problem, design, stepping, arrays, scorer, observer)
    best_weights, best_epoch, history = loop.run(shuffle_rng)

    model.predictor.write(best_weights)
    if design.finish:
        design.finish(model.predictor)
    continuation = Continuation(model, stepping, arrays, plan.learning_rate, is_trained=True)
    rows = problem.training_rows, problem.validation_rows
    return TrainingResult(model, plan, history, best_epoch, *rows, continuation, scorer.evaluate)


def begin(
    dataset: Dataset | Photos, net: Net, settings: Settings, classes: Sequence[Label] | None
) -> tuple[Model, Plan, Continuation]:
    """An untrained model, with the scaling and the categories of these first rows."""
    settings = replace(settings, validation_fraction=0, early_stopping=False, class_weight=None)
    split_rng, design_rng, start_rng, _ = _streams(settings)
    net = with_script_read(net, settings)
    if isinstance(dataset, Photos):
        photos = decode_photos(dataset, None, net, settings, None)
        dataset, net = photos.dataset, photos.net
    problem, reason = _posed(dataset, net, settings, None, classes, None, split_rng, design_rng)
    problem = replace(problem, is_partial=True)
    design = designer_for(net, problem)(problem)
    plan = plan_for(problem, design, reason)
    model, stepping, arrays = _untrained(problem, design, start_rng)
    return model, plan, Continuation(model, stepping, arrays, plan.learning_rate, is_trained=False)


def _streams(settings: Settings) -> list[np.random.Generator]:
    # New uses go at the end, so that the earlier streams stay as they are.
    return np.random.default_rng(settings.seed).spawn(4)


def _posed(
    dataset: Dataset,
    net: Net,
    settings: Settings,
    sample_weight: Any,
    classes: Sequence[Label] | None,
    validation: Dataset | None,
    split_rng: np.random.Generator,
    design_rng: np.random.Generator,
) -> tuple[Problem, str | None]:
    """The problem, and the reason for its task."""
    script = net if isinstance(net, Script) else None
    if not dataset.rows:
        raise NetsharpError(f"{dataset.origin} has no rows to train on")
    stated = stated_schema(script) if script else None
    task, reason = choose_task(dataset, settings.task, script, stated)
    if stated:
        dataset = as_dataset(dataset, schema=stated)
        classes = in_order_of(stated, dataset) if stated.classes and not stated.classes_assumed else classes
    settings = replace(settings, task=task)
    problem = pose_problem(dataset, settings, sample_weight, classes, validation, split_rng, design_rng)
    return problem, reason


def _untrained(
    problem: Problem, design: Design, rng: np.random.Generator
) -> tuple[Model, Stepping, dict[str, Array]]:
    arrays = {**initial_state(design.network, rng, design.init_diameter), **design.objective.arrays}
    outputs = design.objective.outputs
    roots = g.for_prediction(list(outputs.values()))
    predictor = Predictor(dict(zip(outputs, roots, strict=True)), arrays, problem.settings.threads)
    stepping = Stepping.of(design, problem.row_weights is not None, problem.settings.seed)
    return Model(problem.schema, predictor, design.network.source), stepping, arrays


def _loop(
    problem: Problem,
    design: Design,
    stepping: Stepping,
    arrays: Mapping[str, Array],
    scorer: Scorer,
    observer: Observer | None,
) -> Loop:
    def validate(trained: Mapping[str, Array]) -> tuple[float, float]:
        scorer.predictor.write(trained)
        return scorer.loss_and_score(problem.validation_rows)

    inputs = stepping.inputs(problem.dataset.features, design.objective.targets, problem.row_weights)
    changing = {g.name_of(leaf) for leaf in stepping.program.updates}
    return Loop(
        stepping.runner(inputs, arrays, problem.settings.threads),
        inputs,
        problem.training_rows,
        weight_names=[name for name in scorer.predictor.arrays if name in changing],
        recipe=design.recipe,
        guessing_loss=design.objective.guessing_loss,
        validate=validate if len(problem.validation_rows) else None,
        shuffle=problem.settings.shuffle,
        early_stopping=problem.settings.early_stopping,
        observer=observer,
    )
