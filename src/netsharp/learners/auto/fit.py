"""Tries each member on held-out rows, weighs them by that, and fits those that count to all the rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.graph import Array, Node
from netsharp.learners.auto.blend import HeldOut, blend_weights, cross_fitted
from netsharp.learners.auto.members import Linear, Network, Part, Trees
from netsharp.learners.finishing import finished
from netsharp.model import Model
from netsharp.model.predictor import PREDICTION, PROBABILITIES, Predictor
from netsharp.options import VALIDATION_FRACTION, Label, Settings
from netsharp.training.fit import train
from netsharp.training.job import Job
from netsharp.training.plan import plan_for
from netsharp.training.problem.folds import with_default_folds
from netsharp.training.problem.problem import Problem, stream
from netsharp.training.problem.split import choose_rows
from netsharp.training.progress import Epoch, Observer, Plan
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.series.head import softmax
from netsharp.training.recipes.tables.designer import suits_table
from netsharp.training.recipes.tables.table import Table
from netsharp.training.recipes.tables.target_scale import TargetScale, learn_target_scale
from netsharp.training.result import Answered, TrainingResult

NETWORK = "neural"
_NAMES, _PRIOR = (NETWORK, "trees", "linear"), np.array([0.55, 0.37, 0.08])
_DESCRIPTION = "a blend of a network, trees and a linear model"
_TRIAL_SHARE, _ENOUGH_HELD_OUT, _MOST_TRIALS = 0.2, 500, 4
_FEWEST_ROWS = 50


def train_auto(
    data: Dataset | Photos,
    settings: Settings,
    observer: Observer | None = None,
    sample_weight: Any = None,
    classes: Sequence[Label] | None = None,
    validation: Dataset | Photos | None = None,
) -> TrainingResult:
    """Trains a blend if the data is a table with rows to weigh it on, and otherwise a network."""
    if blends(data, settings):
        own = replace(
            settings if validation else with_default_folds(settings, data), checkpoint=None, save_to=None
        )
        job = Job(data, None, own, sample_weight, classes, validation)
        shown = _shown_split(job)
        if trials := list(_trials(shown)):
            return finished(_blended(job, shown, trials, observer or Observer()))
    return train(data, None, settings, observer, sample_weight, classes, validation, finished)


def blends(data: Dataset | Photos, settings: Settings) -> bool:
    return isinstance(data, Dataset) and data.rows >= _FEWEST_ROWS and suits_table(data, settings)


def _shown_split(job: Job) -> Problem:
    """The rows are split as for any learner. The schema is of them all, since the model learns from all."""
    if job.validation:
        return job.problem()
    whole = replace(job, settings=replace(job.settings, validation_fraction=0)).problem()
    whole = replace(whole, settings=replace(job.settings, task=whole.schema.task))
    if whole.folds:
        return whole
    return _holding_out(whole, whole.training_rows, job.settings.held_out, stream(job.settings, "split"))


def _holding_out(problem: Problem, among: Array, share: float, rng: np.random.Generator) -> Problem:
    _, held_out = choose_rows(problem.dataset, among, problem.targets, share, rng, problem.copies)
    rows = problem.training_rows
    return replace(
        problem, training_rows=rows[~np.isin(rows, held_out, kind="table")], validation_rows=held_out
    )


def _all_rows(shown: Problem, is_own_validation: bool) -> Problem:
    """The user's own validation rows stay out."""
    rows = (
        shown.training_rows if is_own_validation else np.union1d(shown.training_rows, shown.validation_rows)
    )
    return replace(shown, training_rows=rows, validation_rows=rows[:0], folds=())


def _trials(shown: Problem) -> Iterator[Problem]:
    """Splits that each hold out other rows, the first being the one shown. A small table needs several."""
    if shown.folds:
        yield from (replace(shown, training_rows=x, validation_rows=y, folds=()) for x, y in shown.folds)
        return
    left, held_out = shown.training_rows, len(shown.validation_rows)
    if held_out:
        yield shown
    for _ in range(_MOST_TRIALS - bool(held_out)):
        if held_out >= (1 if shown.dataset.split_key else _ENOUGH_HELD_OUT):
            return
        rows = len(shown.training_rows)
        wanted = np.clip(_ENOUGH_HELD_OUT - held_out, VALIDATION_FRACTION * rows, _TRIAL_SHARE * rows)
        if wanted >= len(left):
            return
        trial = _holding_out(shown, left, wanted / len(left), shown.rng)
        if not len(trial.validation_rows):
            return
        yield trial
        left, held_out = np.setdiff1d(left, trial.validation_rows), held_out + len(trial.validation_rows)


def _blended(job: Job, shown: Problem, trials: list[Problem], observer: Observer) -> TrainingResult:
    observer.began("Trying trees and a linear model")
    whole = Table(_all_rows(shown, bool(job.validation)))
    scale = None if shown.targets.classes else learn_target_scale(Table(trials[0]))
    # Trends are learned from the labels, so each trial finds its own.
    scales = [scale, *(scale and learn_target_scale(Table(trial), scale) for trial in trials[1:])]
    tables = [
        whole.split_as(x).teaching(own.values if own else whole.labels)
        for x, own in zip(trials, scales, strict=True)
    ]
    whole, trees, linear = whole.teaching(tables[0].labels), Trees(), Linear()
    quick = [trees.trials(tables), linear.trials(tables)]
    network = Network(job, scales, tables[0], min(map(HeldOut.of(tables, quick).unexplained, np.eye(2))))
    observer.planned(plan := _plan(shown, network.first_design, bool(job.validation)))
    epochs = _Epochs(observer, len(shown.training_rows) / len(trials[0].training_rows))
    held_out = HeldOut.of(tables, [network.trials(tables, epochs), *quick])
    weights = blend_weights(held_out, _PRIOR)

    observer.began("Learning from all rows")
    fit_network = partial(network.fit, unexplained=held_out.unexplained(weights))
    fits: list[Callable[[Table], Part]] = [fit_network, trees.fit, linear.fit]
    kept = {name: weight for name, weight in zip(_NAMES, weights.tolist(), strict=True) if weight}
    parts = {name: fit(whole) for name, fit in zip(_NAMES, fits, strict=True) if name in kept}
    scores, arrays = _weighted_sum(parts, kept)
    if scale:
        answers = _answers_of_trials(held_out.blended(weights), trials, scales)
        smearing = scale.smearing(answers, held_out.rows)
        scale, *_ = scales = [own and replace(own, arrays=own.arrays | smearing) for own in scales]
    predictor = Predictor(
        _answers(scores, scale), arrays | (scale.arrays if scale else {}), job.settings.threads
    )
    first, honest = network.first, cross_fitted(held_out, _PRIOR)
    outputs = (
        {PREDICTION: _answers_of_trials(honest, trials, scales)}
        if scale
        else {
            PREDICTION: honest.argmax(1).astype(np.int32),
            PROBABILITIES: softmax(honest).astype(np.float32),
        }
    )
    return TrainingResult(
        Model(shown.schema, predictor),
        plan,
        shown.training_rows,
        shown.validation_rows,
        shown,
        first.history,
        first.best_epoch,
        first.continuation,
        members={name: weight / sum(kept.values()) for name, weight in kept.items()},
        left_out=Answered(held_out.rows, outputs),
    )


def _answers_of_trials(
    scores: Array, trials: Sequence[Problem], scales: Sequence[TargetScale | None]
) -> Array:
    parts = np.split(scores, np.cumsum([len(trial.validation_rows) for trial in trials[:-1]], dtype=int))
    by_trial = zip(parts, trials, scales, strict=True)
    return np.concatenate(
        [scale.answers_for(x, trial.validation_rows) for x, trial, scale in by_trial if scale]
    )


def _plan(shown: Problem, design: Design, is_own_validation: bool) -> Plan:
    plan = plan_for(shown, design)
    learns_more = len(shown.validation_rows) and not is_own_validation
    facts = {
        **plan.facts,
        **({"At the end": "it learns from the validation rows too"} if learns_more else {}),
    }
    return replace(plan, description=_DESCRIPTION, member=plan.description, facts=facts)


def _weighted_sum(parts: Mapping[str, Part], weights: Mapping[str, float]) -> tuple[Node, dict[str, Array]]:
    """Each member's arrays get its name as a prefix."""
    terms, arrays = [], dict[str, Array]()
    for name, part in parts.items():
        scores, own = g.with_prefix(part.scores, part.arrays, f"{name}/")
        arrays |= own | {f"blend/{name}": np.array(weights[name], np.float32)}
        terms.append(scores * g.state(f"blend/{name}"))
    return sum(terms[1:], terms[0]), arrays


def _answers(scores: Node, scale: TargetScale | None) -> dict[str, Node]:
    if scale:
        return {PREDICTION: scale.answers(scores)}
    chances = g.softmax(scores)
    return {PREDICTION: g.argmax(chances), PROBABILITIES: chances}


class _Epochs(Observer):
    """Passes on the epochs of a trial, which may have fewer rows than the plan, but not its plan."""

    def __init__(self, observer: Observer, ratio: float) -> None:
        self._observer, self._ratio = observer, ratio

    def progressed(self, epoch: int, rows_done: int) -> None:
        self._observer.progressed(epoch, round(rows_done * self._ratio))

    def epoch_finished(self, epoch: Epoch) -> None:
        self._observer.epoch_finished(epoch)
