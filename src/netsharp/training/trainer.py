"""The one path from a data set and a network to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.data import Dataset
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model import Label, Model
from netsharp.model.inputs import as_dataset
from netsharp.model.predictor import Predictor
from netsharp.model.script_file import stated_schema
from netsharp.training.design import Design, Problem
from netsharp.training.designers import Net, designer_for, script_of
from netsharp.training.initialisation import initial_state
from netsharp.training.loop import Loop
from netsharp.training.planning import plan_for
from netsharp.training.preparation import pose_problem
from netsharp.training.reports import Observer, TrainingResult
from netsharp.training.settings import Settings
from netsharp.training.stepping import Stepping
from netsharp.training.targets import choose_task, in_order_of
from netsharp.training.validation import Scorer


def train(
    dataset: Dataset,
    net: Net = None,
    settings: Settings | None = None,
    observer: Observer | None = None,
    sample_weight: Any = None,
    classes: Sequence[Label] | None = None,
    validation: Dataset | None = None,
) -> TrainingResult:
    """`classes` orders the classes, and must list them all. With `validation`, no rows are held out."""
    settings = settings or Settings()
    script = script_of(net, settings)
    if not dataset.rows:
        raise NetsharpError(f"{dataset.origin} has no rows to train on")
    stated = stated_schema(script) if script else None
    task, reason = choose_task(dataset, settings.task, script, stated)
    if stated:
        dataset = as_dataset(dataset, schema=stated)
        classes = in_order_of(stated, dataset) if stated.classes and not stated.classes_assumed else classes

    # New uses go at the end, so that the earlier streams stay as they are.
    split_rng, design_rng, start_rng, shuffle_rng = np.random.default_rng(settings.seed).spawn(4)
    settings = replace(settings, task=task)
    problem = pose_problem(dataset, settings, sample_weight, classes, validation, split_rng, design_rng)
    design = designer_for(script or net, problem)(problem)
    plan = plan_for(problem, design, reason)
    if observer:
        observer.planned(plan)

    start = initial_state(design.network, start_rng, design.init_diameter)
    arrays = {**start, **design.objective.arrays}
    outputs = design.objective.outputs
    roots = g.for_prediction(list(outputs.values()))
    predictor = Predictor(dict(zip(outputs, roots, strict=True)), arrays, settings.threads)
    scorer = Scorer(predictor, problem.dataset.features, problem.targets, problem.row_weights)
    stepping = Stepping.of(design, problem.row_weights is not None, settings.seed)
    loop = _loop(problem, design, stepping, arrays, scorer, observer)
    best_weights, best_epoch, history = loop.run(shuffle_rng)

    predictor.write(best_weights)
    if design.finish:
        design.finish(predictor)
    model = Model(problem.schema, predictor, design.network.source)
    rows = problem.training_rows, problem.validation_rows
    return TrainingResult(model, plan, history, best_epoch, *rows, scorer.evaluate)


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
