"""The one path from a data set and a network to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from netsharp import graph as g
from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.graph import Array
from netsharp.model import Label, Model
from netsharp.model.predictor import Predictor
from netsharp.training.continuing import Continuation
from netsharp.training.design import Design, Problem
from netsharp.training.designers import Net
from netsharp.training.initialisation import initial_state
from netsharp.training.job import Job
from netsharp.training.loop import DivergenceError, Loop
from netsharp.training.reports import Observer, Plan
from netsharp.training.result import TrainingResult
from netsharp.training.settings import Settings, stream
from netsharp.training.stepping import Stepping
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
    job = Job(dataset, net, settings or Settings(), sample_weight, classes, validation)
    problem, design, plan = job.designed(observer)
    if observer:
        observer.planned(plan)

    model, stepping, arrays = _untrained(problem, design)
    scorer = Scorer(model.predictor, problem.dataset.features, problem.targets, problem.row_weights)
    loop = _loop(problem, design, stepping, arrays, scorer, observer)
    try:
        best_weights, best_epoch, history = loop.run(stream(problem.settings, "shuffle"))
    except DivergenceError as error:
        if error.weights:
            model.predictor.write(error.weights)
            error.model = model
        raise

    model.predictor.write(best_weights)
    if design.finish:
        design.finish(model.predictor)
    continuation = Continuation(model, stepping, arrays, plan.learning_rate, is_trained=True)
    rows = problem.training_rows, problem.validation_rows
    return TrainingResult(model, plan, *rows, scorer.evaluate, history, best_epoch, continuation)


def begin(
    dataset: Dataset | Photos, net: Net, settings: Settings, classes: Sequence[Label] | None
) -> tuple[Model, Plan, Continuation]:
    """An untrained model, with the scaling and the categories of these first rows."""
    settings = replace(settings, validation_fraction=0, early_stopping=False, class_weight=None)
    problem, design, plan = Job(dataset, net, settings, classes=classes, is_partial=True).designed(None)
    model, stepping, arrays = _untrained(problem, design)
    return model, plan, Continuation(model, stepping, arrays, plan.learning_rate, is_trained=False)


def _untrained(problem: Problem, design: Design) -> tuple[Model, Stepping, dict[str, Array]]:
    rng = stream(problem.settings, "start")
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
