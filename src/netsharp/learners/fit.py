"""Fits a classic learner to a data set, and makes a model of what it found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.data import Dataset
from netsharp.data.dataset import FEATURES, TensorSpec
from netsharp.data.photos import Photos
from netsharp.errors import NetsharpError, Option
from netsharp.forking import cached_property
from netsharp.graph import Array
from netsharp.learners.encoding import Encoder, Encoding
from netsharp.learners.learner import Examples, Fitted, Learner
from netsharp.learners.trees.encoding import TreeEncoding
from netsharp.llvm.pool import thread_limit
from netsharp.model import Model
from netsharp.model.predictor import SCORES, TRAINING_ROWS, Predictor
from netsharp.options import Label, Settings
from netsharp.training.designers import PLAIN
from netsharp.training.fit import cross_validated
from netsharp.training.job import Job
from netsharp.training.plan import outline_of
from netsharp.training.problem.problem import Problem
from netsharp.training.problem.split import choose_rows
from netsharp.training.problem.targets import checked_sample_weight, class_weights, require_some_weight
from netsharp.training.progress import Observer
from netsharp.training.recipes.tables.table import Table
from netsharp.training.result import Answered, Outcome

_MOST_SCORED_ROWS = 5000
"""The most training rows to score if the model stores them. All would take longer than the fit."""


@dataclass(frozen=True, eq=False)
class ClassicResult(Outcome):
    """The outcome of a classic learner."""

    learner: Learner
    fitted: Fitted
    encoder: Encoder

    @property
    def is_tuned(self) -> bool:
        return self.learner.is_tuned

    @property
    def encoding(self) -> Encoding:
        """The encoder of any learner but trees."""
        assert isinstance(self.encoder, Encoding)
        return self.encoder

    @cached_property
    def coefficients(self) -> tuple[Array, Array] | None:
        """A linear model's weights, [outputs, inputs], and intercepts, in the units of the user's columns."""
        details = self.fitted.details
        if "coef" not in details or self.encoding.scaling.edges is not None:
            return None
        return self.encoding.in_users_units(
            np.atleast_2d(details["coef"]), np.atleast_1d(details["intercept"])
        )


def train_classic(
    data: Dataset | Photos,
    learner: Learner | Sequence[Learner],
    settings: Settings,
    observer: Observer | None = None,
    sample_weight: Any = None,
    classes: Sequence[Label] | None = None,
    validation: Dataset | Photos | None = None,
    precise: Array | None = None,
) -> ClassicResult:
    """Fit the learner, or the first of several that suits the task. `precise` is as in `Examples`."""
    # Each learner applies the class weights in its own way. With folds, it learns from all the rows.
    own = replace(
        settings, class_weight=None, validation_fraction=0 if settings.folds else settings.validation_fraction
    )
    problem = classic_job(data, own, classes, validation).problem(observer)
    learner = _suitable(learner if isinstance(learner, Sequence) else [learner], problem)
    encoder = _encoder_for(learner, problem)
    outline = outline_of(problem, learner.description, encoder.normalizer, encoder.notes)
    if observer:
        observer.planned(outline)

    def fit(problem: Problem, encoder: Encoder) -> tuple[Fitted, Predictor]:
        fitted = learner.fit(_examples(problem, encoder, settings, sample_weight, precise))
        arrays = {**encoder.arrays, **fitted.arrays}
        if not all(np.isfinite(array).all() for name, array in arrays.items() if name != TRAINING_ROWS):
            raise NetsharpError("the model's numbers overflow float32; scale the features or the labels")
        return fitted, Predictor(fitted.outputs, arrays, settings.threads)

    def answer(own: Problem, rows: Array) -> Answered:
        return Answered(rows, fit(own, _encoder_for(learner, own))[1].run_once(problem.dataset.inputs, rows))

    (fitted, predictor), left_out = fit(problem, encoder), cross_validated(problem, answer, observer)
    model = Model(replace(problem.schema, has_scores=SCORES in fitted.outputs), predictor)
    rows = problem.training_rows
    if TRAINING_ROWS in predictor.arrays and len(rows) > _MOST_SCORED_ROWS:
        rows = rows[np.linspace(0, len(rows) - 1, _MOST_SCORED_ROWS).astype(int)]
    if isinstance(data, Dataset) and data.is_series:
        model, problem = _on_series(model, problem, *data.specs)
    return ClassicResult(
        model, outline, rows, problem.validation_rows, problem, learner, fitted, encoder, left_out=left_out
    )


def _encoder_for(learner: Learner, problem: Problem) -> Encoder:
    return TreeEncoding(Table(problem)) if learner.splits_columns else Encoding(problem, learner)


def _on_series(model: Model, problem: Problem, spec: TensorSpec) -> tuple[Model, Problem]:
    """The model and the problem of flat rows, made to take the series that those came from."""
    predictor, dataset = model.predictor, problem.dataset
    flat = predictor.program.inputs[FEATURES]
    program = predictor.program.transformed(
        partial(g.substitute, leaves={flat: g.reshape(spec.node(), flat.shape)})
    )
    schema = replace(model.schema, feature_count=0, columns=None, ranges=None, inputs=(spec,))
    dataset = replace(dataset, tensors={spec.name: dataset.features.reshape(-1, *spec.shape)}, is_series=True)
    model = Model(schema, Predictor(program.outputs, predictor.arrays, predictor.threads))
    return model, replace(problem, dataset=dataset)


def classic_job(
    data: Dataset | Photos,
    settings: Settings,
    classes: Sequence[Label] | None = None,
    validation: Dataset | Photos | None = None,
) -> Job:
    """The job of a classic learner. It takes photos and series as the plain network does."""
    if isinstance(data, Dataset) and data.tensors and not data.is_series:
        raise NetsharpError("only networks take tensors; the other learners take a table or photos")
    net = PLAIN if isinstance(data, Photos) or data.is_series else None
    return Job(data, net, settings, None, classes, validation)


def _suitable(learners: Sequence[Learner], problem: Problem) -> Learner:
    for learner in learners:
        if problem.schema.task in learner.tasks:
            return learner
    raise NetsharpError(
        "the task is to predict a number, but an SVM, or any learner with ",
        Option("C"),
        ", predicts classes; ",
        Option("learner", "trees", "linear", "knn", "neural", lead="use"),
        " without it, or ",
        Option("task", "classify"),
        " if the labels name classes",
    )


def _examples(
    problem: Problem, encoding: Encoder, settings: Settings, sample_weight: Any, precise: Array | None
) -> Examples:
    rows, targets = problem.training_rows, problem.targets
    weights = (
        None if sample_weight is None else checked_sample_weight(sample_weight, len(targets.values))[rows]
    )
    if len(rows) < len(targets.values):
        targets = replace(targets, values=targets.values[rows])
    by_class = np.ones(len(targets.classes))
    if settings.class_weight is not None:
        by_class = class_weights(
            targets, settings.class_weight, np.ones(len(rows)) if weights is None else weights
        )
        require_some_weight(by_class[targets.values] * (1 if weights is None else weights))
    elif weights is not None:
        require_some_weight(weights)

    def held_out(share: float) -> Array:
        _, chosen = choose_rows(problem.dataset, rows, problem.targets, share, problem.rng, problem.copies)
        return np.asarray(rows.searchsorted(chosen))

    return Examples(
        encoding.training_features(),
        encoding.node,
        encoding.origins,
        targets.values,
        len(targets.classes),
        weights,
        by_class,
        thread_limit(settings.threads),
        problem.rng,
        partial(problem.copies.places, rows),
        held_out,
        None if problem.ranges.gaps.any() else precise,
        settings.is_absolute,
    )
