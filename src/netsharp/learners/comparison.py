"""Trains every learner alike, and scores each on the same held-out rows, or by the same folds."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, log2
from time import perf_counter
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.errors import Message, NetsharpError, Option
from netsharp.graph import Array
from netsharp.learners.auto.fit import NETWORK, blends, train_auto
from netsharp.learners.conformal import Trial, with_bounds
from netsharp.learners.finishing import finished
from netsharp.learners.fit import ClassicResult, classic_job, train_classic
from netsharp.learners.knn import Neighbours
from netsharp.learners.learner import Learner
from netsharp.learners.svm import KernelSvm
from netsharp.llvm.pool import thread_limit
from netsharp.model import Evaluation, Model
from netsharp.options import OF_DECISIONS, Metric, Settings
from netsharp.training.fit import train
from netsharp.training.plan import outline_of
from netsharp.training.problem.folds import with_default_folds
from netsharp.training.problem.one_hot import Expansion
from netsharp.training.result import Outcome

_AUTO = "auto"
HELD_OUT = 0.2
_MULTIPLY_ADDS_A_SECOND = 4e10
"""What one thread does in a matrix product, on a middling processor."""
_KERNEL_OVERHEAD = 60
"""The multiply-adds that a kernel value's exponential, storing and reuse are worth."""
_COLUMNS_FOR_TREES = 8


@dataclass(frozen=True, eq=False)
class Entry:
    """One learner's model, and how it did."""

    name: str
    model: Model
    scores: Evaluation
    fit_seconds: float
    predict_seconds: float
    """The time for all the scored rows, once the model is compiled."""
    converged: bool
    is_level: bool = True
    """Whether luck could explain its distance from the best."""

    @property
    def size(self) -> int:
        """The bytes of the model's arrays."""
        return sum(array.nbytes for array in self.model.predictor.arrays.values())

    def to_dict(self) -> dict[str, Any]:
        scores = self.scores.to_dict()
        return {
            "learner": self.name,
            "score": self.scores.score,
            **{
                name: x for name, x in scores.items() if name == "intervals" or not isinstance(x, list | dict)
            },
            "level_with_best": self.is_level,
            "fit_seconds": self.fit_seconds,
            "predict_seconds": self.predict_seconds,
            "bytes": self.size,
            "converged": self.converged,
        }


@dataclass(frozen=True)
class Skipped:
    """A learner that was not trained."""

    name: str
    reason: str


def ranked(entries: Iterable[Entry], metric: Metric) -> list[Entry]:
    """The best first. The log loss settles a tie."""
    best, *others = sorted(
        entries, key=lambda x: (x.scores.merit(metric), x.scores.merit("log-loss")), reverse=True
    )
    return [best, *(replace(x, is_level=not x.scores.differs_from(best.scores, metric)) for x in others)]


class Comparison:
    """Trains learners so that none sees the rows that it is scored on. Each validates on other rows."""

    def __init__(self, data: Dataset | Photos, test: Dataset | Photos | None, settings: Settings) -> None:
        settings = settings if test else with_default_folds(settings, data)
        fraction = HELD_OUT if settings.validation_fraction is None else settings.validation_fraction
        whole = replace(data, splits={}) if isinstance(data, Photos) else data
        is_whole = bool(test or settings.folds)
        problem = classic_job(
            whole, replace(settings, validation_fraction=0 if is_whole else fraction)
        ).problem()
        if not (test or len(problem.validation_rows) or problem.folds):
            raise NetsharpError(
                f"{data.origin} has too few rows to hold some out for scoring; raise ",
                Option("validation_fraction"),
                ", or give ",
                Option("test"),
            )
        self.outline = outline_of(problem)
        schema = self._schema = problem.schema
        positive = None if schema.positive is None else schema.classes[schema.positive]
        self._settings = replace(settings, task=schema.task, validation_fraction=None, positive=positive)
        self._training = whole if is_whole else _some(whole, problem.training_rows)
        self._scored = test or (whole if is_whole else _some(whole, problem.validation_rows))
        self._has_test, self._groups = (
            bool(test),
            problem.groups_of(problem.validation_rows) if not is_whole else None,
        )

    def entries(
        self,
        learners: Mapping[str, tuple[Learner, ...]],
        most_seconds: float,
        busy: Callable[[str], AbstractContextManager[object]] = nullcontext,
    ) -> Iterator[Entry | Skipped]:
        """Train these learners and then a network and a blend, each inside `busy(name)`."""
        has_threshold = self._settings.metric in OF_DECISIONS  # all that these learners hold out rows for
        settings = self._settings if has_threshold else replace(self._settings, validation_fraction=0)
        for name, choices in learners.items():
            learner = next((choice for choice in choices if self._schema.task in choice.tasks), None)
            if learner is None:
                yield Skipped(name, "it predicts only classes")
            elif (seconds := self._estimate(learner)) > most_seconds:
                reason = f"it could take about {ceil(seconds):,} s on {self._training.rows:,} rows; see "
                yield Skipped(name, Message(reason, Option("max_seconds")))
            else:
                with busy(name):
                    yield self._entry(name, partial(self._classic, learner, settings))
        with busy(NETWORK):
            yield self._entry(NETWORK, partial(train, self._training, None, self._settings, finish=finished))
        if blends(self._training, self._settings):
            with busy(_AUTO):
                yield self._entry(_AUTO, partial(train_auto, self._training, self._settings))

    def _classic(self, learner: Learner, settings: Settings, classes: Any) -> Outcome:
        return finished(train_classic(self._training, learner, settings, classes=classes))

    def _entry(self, name: str, fit: Callable[..., Outcome]) -> Entry | Skipped:
        started = perf_counter()
        try:
            result = fit(classes=self._schema.classes or None)
        except NetsharpError as error:
            return Skipped(name, str(error))
        fit_seconds, model = perf_counter() - started, result.model
        rows, started = model.dataset(self._scored, labelled=True), perf_counter()
        model.predictor.run(rows.inputs, np.arange(rows.rows)[:2])  # compiling and indexing count as fitting
        fit_seconds += perf_counter() - started
        scores = (
            result.validation if self.outline.folds else replace(model.evaluate(rows), groups=self._groups)
        )
        assert scores
        if not (model.schema.classes or model.bounds or self._has_test):
            trial = Trial(rows.features, np.arange(rows.rows), scores.truth, scores.predicted, self._groups)
            model = with_bounds(model, trial, self._settings)
        started = perf_counter()
        model.predict(rows)
        converged = not isinstance(result, ClassicResult) or result.fitted.converged
        return Entry(name, model, scores, fit_seconds, perf_counter() - started, converged)

    def _estimate(self, learner: Learner) -> float:
        """The seconds that a learner takes at worst. It is 0 unless they grow with the square of the rows."""
        rows, asked = self._training.rows, self._scored.rows
        width = Expansion(self._schema.columns, self._schema.feature_count, learner.most_categories).width
        work = 0.0
        if isinstance(learner, KernelSvm):  # half the rows become support vectors, in the fit and in a fold
            work = rows * (rows * (1 + self.outline.folds) + asked) * (width + _KERNEL_OVERHEAD)
        elif isinstance(learner, Neighbours):
            searched = rows if width > _COLUMNS_FOR_TREES else min(rows, 2**width * 64 * log2(rows))
            work = 2 * asked * width * searched
        return work / (_MULTIPLY_ADDS_A_SECOND * thread_limit(self._settings.threads))


def _some(data: Dataset | Photos, rows: Array) -> Dataset | Photos:
    """The data of these rows alone."""
    if isinstance(data, Photos):
        return data[rows]
    labels = None if data.labels is None else data.labels[rows]
    key = data.split_key and replace(data.split_key, values=data.split_key.values[rows])
    is_splittable = key is not None and len(np.unique(key.values)) > 1
    features, tensors = data.features[rows], {name: x[rows] for name, x in data.tensors.items()}
    return replace(
        data,
        features=features,
        tensors=tensors,
        labels=labels,
        split_key=key if is_splittable else None,
        cells=None,
    )
