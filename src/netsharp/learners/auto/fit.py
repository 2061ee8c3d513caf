"""Tries each member on held-out rows, weighs them by that, and fits those that count to all the rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.graph import Array, Node
from netsharp.learners.auto.blend import HeldOut, blend_weights, cross_fitted, probabilities
from netsharp.learners.auto.members import Linear, Networks, Part, Trees
from netsharp.model import Model
from netsharp.model.predictor import PREDICTION, PROBABILITIES, Predictor
from netsharp.options import VALIDATION_FRACTION, Label, Settings
from netsharp.training.fit import train
from netsharp.training.job import Job
from netsharp.training.plan import plan_for
from netsharp.training.problem.problem import Problem, stream
from netsharp.training.problem.split import choose_rows
from netsharp.training.progress import Epoch, Observer
from netsharp.training.recipes.tables.designer import suits_table
from netsharp.training.recipes.tables.table import Table
from netsharp.training.recipes.tables.target_scale import TargetScale, learn_target_scale
from netsharp.training.result import TrainingResult
from netsharp.training.validation import Scorer

NETWORK, TREES, LINEAR = "neural", "trees", "linear"
_PRIOR = {NETWORK: 0.5, TREES: 0.4, LINEAR: 0.1}
_DESCRIPTION = "a blend of networks, trees and a linear model"
_TRIAL_SHARE, _ENOUGH_HELD_OUT, _MOST_TRIALS = 0.2, 600, 5


def train_auto(
    data: Dataset | Photos,
    settings: Settings,
    observer: Observer | None = None,
    sample_weight: Any = None,
    classes: Sequence[Label] | None = None,
    validation: Dataset | Photos | None = None,
) -> TrainingResult:
    """Trains a blend if the data is a table with rows to weigh it on, and otherwise a network."""
    if isinstance(data, Dataset) and suits_table(data, settings):
        job = Job(
            data, None, replace(settings, checkpoint=None, save_to=None), sample_weight, classes, validation
        )
        shown = _shown_split(job)
        if trials := list(_trials(shown)):
            return _blended(job, shown, trials, observer or Observer())
    return train(data, None, settings, observer, sample_weight, classes, validation)


def _shown_split(job: Job) -> Problem:
    """The rows are split as for any learner. The schema is of them all, since the model learns from all."""
    if job.validation:
        return job.problem()
    whole = replace(job, settings=replace(job.settings, validation_fraction=0)).problem()
    whole = replace(whole, settings=replace(job.settings, task=whole.schema.task))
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
    return replace(shown, training_rows=rows, validation_rows=rows[:0])


def _trials(shown: Problem) -> Iterator[Problem]:
    """Splits that each hold out other rows, starting with the one that is shown. A small table needs several."""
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
    whole, tables = Table(_all_rows(shown, bool(job.validation))), [Table(trial) for trial in trials]
    scale = None if shown.targets.classes else learn_target_scale(tables[0])
    if scale:
        whole, tables = whole.teaching(scale.values), [table.teaching(scale.values) for table in tables]
    networks = Networks(job, scale, tables[0])
    plan = plan_for(shown, networks.first_design)
    plan = replace(plan, description=_DESCRIPTION, member=plan.description)
    if len(shown.validation_rows) and not job.validation:
        plan = replace(plan, facts={**plan.facts, "At the end": "it learns from the validation rows too"})
    observer.planned(plan)

    members: dict[str, Networks | Trees | Linear] = {NETWORK: networks, TREES: Trees(), LINEAR: Linear()}
    networks.train_first(_Epochs(observer, len(shown.training_rows) / len(trials[0].training_rows)))
    observer.began("Trying the other members")
    held_out = HeldOut.of(tables, [member.trials(tables) for member in members.values()])
    prior = np.array([_PRIOR[name] for name in members])
    weights = blend_weights(held_out, prior)

    observer.began("Learning from all rows")
    kept = {name: weight for name, weight in zip(members, weights.tolist(), strict=True) if weight}
    parts = [(name, part) for name in kept for part in members[name].fit(whole)]
    scores, arrays = _weighted_sum(parts, kept)
    rows, own = shown.validation_rows, cross_fitted(held_out, prior, len(shown.validation_rows))
    if scale:
        answers = scale.answers_for(held_out.blended(weights), held_out.rows)
        scale = replace(scale, arrays=scale.arrays | scale.smearing(answers, held_out.rows))
    predictor = Predictor(
        _answers(scores, scale), arrays | (scale.arrays if scale else {}), job.settings.threads
    )
    evaluate = Scorer(predictor, shown.dataset.features, shown.targets, None).evaluate
    return TrainingResult(
        Model(shown.schema, predictor),
        plan,
        shown.training_rows,
        rows,
        evaluate,
        shown,
        networks.first.history,
        networks.first.best_epoch,
        networks.first.continuation,
        members={name: weight / sum(kept.values()) for name, weight in kept.items()},
        left_out=_outputs(own, rows, scale) if len(rows) else None,
    )


def _weighted_sum(
    parts: list[tuple[str, Part]], weights: Mapping[str, float]
) -> tuple[Node, dict[str, Array]]:
    """A member's parts share its weight. Each gets a prefix for its arrays."""
    names, terms, arrays = [name for name, _ in parts], [], {}
    for number, (name, part) in enumerate(parts):
        prefix = f"{name} {names[: number + 1].count(name)}/"
        arrays |= {prefix + own: array for own, array in part.arrays.items()}
        arrays[f"{prefix}share"] = np.array(weights[name] / names.count(name), np.float32)
        leaves = g.Program({PREDICTION: part.scores}).state
        moved = {leaf: replace(leaf.op, name=prefix + own)() for own, leaf in leaves.items()}
        terms.append(g.substitute([part.scores], moved)[0] * g.state(f"{prefix}share"))
    return sum(terms[1:], terms[0]), arrays


def _answers(scores: Node, scale: TargetScale | None) -> dict[str, Node]:
    if scale:
        return {PREDICTION: scale.answers(scores)}
    chances = g.softmax(scores)
    return {PREDICTION: g.argmax(chances), PROBABILITIES: chances}


def _outputs(scores: Array, rows: Array, scale: TargetScale | None) -> dict[str, Array]:
    if scale:
        return {PREDICTION: scale.answers_for(scores.astype(np.float32), rows)}
    return {
        PREDICTION: scores.argmax(1).astype(np.int32),
        PROBABILITIES: probabilities(scores).astype(np.float32),
    }


class _Epochs(Observer):
    """Passes on the epochs of a trial, which may have fewer rows than the plan, but not its plan."""

    def __init__(self, observer: Observer, ratio: float) -> None:
        self._observer, self._ratio = observer, ratio

    def progressed(self, epoch: int, rows_done: int) -> None:
        self._observer.progressed(epoch, round(rows_done * self._ratio))

    def epoch_finished(self, epoch: Epoch) -> None:
        self._observer.epoch_finished(epoch)
