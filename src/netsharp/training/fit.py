"""The one path from a data set and a network to a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

from netsharp import graph as g
from netsharp.backends.devices import check_device
from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.errors import NetsharpError
from netsharp.graph import Array, Node
from netsharp.model import Model, Schema
from netsharp.model.scaling import TARGET_SPREAD
from netsharp.model.sequences import predictor_for
from netsharp.options import Label, Settings
from netsharp.training.checkpoint import Checkpoint, Run, read_checkpoint, write_checkpoint
from netsharp.training.checkpointer import Checkpointer
from netsharp.training.continuation import Continuation, refuse_sequences
from netsharp.training.designers import Net
from netsharp.training.distributed import agreed_start, check_agreement
from netsharp.training.driver import DivergenceError
from netsharp.training.job import Job, identity_of
from netsharp.training.loop import Loop
from netsharp.training.plan import plan_for, with_circumstances
from netsharp.training.problem.folds import fold_problems
from netsharp.training.problem.preparation import Preparation
from netsharp.training.problem.problem import Problem
from netsharp.training.progress import Observer, Plan
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.objectives import scaled_targets
from netsharp.training.result import Answered, TrainingResult
from netsharp.training.start import Start
from netsharp.training.validation import Scorer

Finish: TypeAlias = Callable[[TrainingResult], TrainingResult]


def _unchanged(result: TrainingResult) -> TrainingResult:
    return result


def train(
    dataset: Dataset | Photos,
    net: Net = None,
    settings: Settings | None = None,
    observer: Observer | None = None,
    sample_weight: Any = None,
    classes: Sequence[Label] | None = None,
    validation: Dataset | Photos | None = None,
    finish: Finish = _unchanged,
) -> TrainingResult:
    """Trains a network on a data set, from a checkpoint if the settings say so.

    `classes` orders the classes, and must list them all. With `validation`, no rows are held out.
    `finish` may add to the model before it is saved.
    """
    settings = settings or Settings()
    check_device(settings.device)
    job = Job(dataset, net, settings, sample_weight, classes, validation)
    read = cache(read_checkpoint)
    return train_design(job, *_designed(job, observer, read), observer, read, finish)


def train_design(
    job: Job,
    problem: Problem,
    design: Design,
    observer: Observer | None = None,
    read: Callable[[Path], Checkpoint] = read_checkpoint,
    finish: Finish = _unchanged,
) -> TrainingResult:
    settings = job.settings
    if not design.recipe.epochs:
        return _solved(job, problem, design, observer, finish)
    if design.network_at and settings.ranks.count > 1:
        raise NetsharpError("several ranks cannot share rows that differ in length; train in one process")
    ranks, identity = settings.ranks, cache(partial(identity_of, job, problem, design))
    checkpointer = Checkpointer(settings.checkpoint, identity, settings.checkpoint_seconds, ranks)
    if ranks.count > 1:
        check_agreement(ranks, identity(), problem.validation_rows)
    # torchrun restarts a job with its first command line, so ranks go on unasked from their own checkpoint.
    saved = checkpointer.resumed(read, settings.resume or (None if ranks.count > 1 else False))
    if saved and not saved.run.preparation.is_that_of(problem):
        _require_sound(saved.run.preparation.suits(problem), settings)
        problem, design = replace(job, earlier=saved.run.preparation).designed()
    start = Start.of(problem, design)
    arrays = agreed_start(ranks, start.arrays) if ranks.count > 1 else start.arrays
    preparation = Preparation(start.schema, problem.validation_rows)
    state, source = start.step.state(arrays), design.network.source
    run = Run(start.outputs, start.step.program, state, design.recipe, preparation, source=source)
    if saved and start.steps_by_size:
        # The file has only one of the steps, so its state goes on in the fresh ones.
        _require_sound({x.op for x in saved.run.step.updates} == {x.op for x in run.step.updates}, settings)
        state |= {name: saved.run.state[name] for name in map(g.name_of, run.step.updates)}
        run = replace(run, state=state, history=saved.run.history)
        _require_sound(run.has_stopped_soundly(len(problem.training_rows)), settings)
    elif saved:
        _require_sound(saved.run.could_be(run, len(problem.training_rows)), settings)
        run = saved.run
        if TARGET_SPREAD in run.state:  # another release may have scaled the labels otherwise
            targets = scaled_targets(problem.targets.values, run.state)
            design = replace(design, objective=replace(design.objective, targets=targets))
    plan = plan_for(problem, design)
    if observer:
        observer.planned(with_circumstances(plan, settings, run))
    left_out = _cross_validated(job, problem, design, observer)

    model = _model(problem, design, start.schema, run.outputs, run.state)
    scorer = Scorer(
        model.predictor, problem.dataset.inputs, problem.targets, problem.row_weights, model.schema
    )
    loop, history = Loop(run, problem, design.objective, scorer, observer, start.steps_by_size), run.history
    with checkpointer.writing(lambda *file: write_checkpoint(loop.now(), *file)):
        try:
            loop.finish(checkpointer)
        except DivergenceError as error:
            if error.weights:
                model.predictor.write(error.weights)
                error.model = model
            raise
        model.predictor.write(history.best_weights)
        if design.finish:
            design.finish(model.predictor)
        continuation = Continuation(model, start.step, arrays, plan.learning_rate, is_trained=True)
        rows, epochs = (problem.training_rows, problem.validation_rows), tuple(history.epochs)
        result = finish(
            TrainingResult(
                model, plan, *rows, problem, epochs, history.best_epoch, continuation, left_out=left_out
            )
        )
        if settings.save_to and ranks.is_first:
            checkpointer.finish(partial(result.model.save, settings.save_to))
    return result


def _solved(
    job: Job, problem: Problem, design: Design, observer: Observer | None, finish: Finish
) -> TrainingResult:
    """The result of a design whose first weights are already its last."""
    settings, plan, start = job.settings, plan_for(problem, design), Start.of(problem, design)
    if observer:
        observer.planned(plan)
    left_out = _cross_validated(job, problem, design, observer)
    if design.left_out and not (left_out or len(problem.validation_rows)):
        left_out = Answered(problem.training_rows, design.left_out)
    model = _model(problem, design, start.schema, start.outputs, start.arrays)
    continuation = Continuation(model, start.step, start.arrays, plan.learning_rate, is_trained=True)
    rows = problem.training_rows, problem.validation_rows
    result = finish(TrainingResult(model, plan, *rows, problem, (), 0, continuation, left_out=left_out))
    if settings.save_to and settings.ranks.is_first:
        result.model.save(settings.save_to)
    return result


def _cross_validated(
    job: Job, problem: Problem, design: Design, observer: Observer | None
) -> Answered | None:
    """Trains a network for each fold, in the way that the saved one is trained."""
    job = replace(
        job,
        settings=replace(job.settings, checkpoint=None, checkpoint_seconds=None, resume=False, save_to=None),
    )

    def answer(own: Problem, rows: Array) -> Answered:
        assert design.for_fold
        return train_design(job, own, design.for_fold(own)).answered(rows)

    return cross_validated(problem, answer, observer, problem.settings.held_out)


def cross_validated(
    problem: Problem,
    answer: Callable[[Problem, Array], Answered],
    observer: Observer | None,
    held_out: float = 0,
) -> Answered | None:
    """`answer` learns from a fold's problem, and answers the rows that it is given."""
    parts: list[Answered] = []
    for fold, own in zip(problem.folds, fold_problems(problem, held_out), strict=True):
        if observer:
            observer.began(f"Fold {len(parts) + 1} of {len(problem.folds)}")
        parts.append(answer(own, fold.scored_rows))
    return Answered.joined(parts) if parts else None


def begin(
    dataset: Dataset | Photos, net: Net, settings: Settings, classes: Sequence[Label] | None
) -> tuple[Model, Plan, Continuation]:
    """Makes an untrained model for `partial_fit`, with the scaling and categories of these first rows."""
    settings = replace(settings, validation_fraction=0, early_stopping=False, class_weight=None)
    problem, design = Job(dataset, net, settings, classes=classes, is_partial=True).designed()
    refuse_sequences(problem.schema)
    plan, start = plan_for(problem, design), Start.of(problem, design)
    model = _model(problem, design, start.schema, start.outputs, start.arrays)
    return model, plan, Continuation(model, start.step, start.arrays, plan.learning_rate, is_trained=False)


def _designed(
    job: Job, observer: Observer | None, read: Callable[[Path], Checkpoint]
) -> tuple[Problem, Design]:
    """Designs the job, or failing that tries again with the categories that its checkpoint kept.

    A network with a fixed number of inputs may fit only those.
    """
    try:
        return job.designed(observer)
    except NetsharpError:
        path = job.settings.checkpoint
        if not (job.settings.resume and path and Path(path).is_file()):
            raise
        earlier = read(Path(path)).run.preparation
        if not earlier.suits(job.problem()):
            raise
        return replace(job, earlier=earlier).designed()


def _require_sound(is_sound: bool, settings: Settings) -> None:
    if not is_sound:
        path = settings.checkpoint
        raise NetsharpError(f"{path} is damaged: its training step doesn't suit its data; delete it")


def _model(
    problem: Problem, design: Design, schema: Schema, outputs: Mapping[str, Node], state: Mapping[str, Any]
) -> Model:
    predictor = predictor_for(schema, outputs, state, problem.settings.threads, problem.settings.device)
    return Model(schema, predictor, design.network.source)
