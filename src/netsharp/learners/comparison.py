"""Trains every learner on one split of the data, and scores each on the same held-out rows."""

from collections.abc import Callable, Iterator, Mapping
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
from netsharp.learners.auto.fit import NETWORK, train_auto
from netsharp.learners.fit import ClassicResult, classic_job, train_classic
from netsharp.learners.knn import Neighbours
from netsharp.learners.learner import Learner
from netsharp.learners.svm import KernelSvm
from netsharp.llvm.pool import thread_limit
from netsharp.model import ClassificationEvaluation, Evaluation, Model
from netsharp.options import Settings
from netsharp.training.fit import train
from netsharp.training.plan import outline_of
from netsharp.training.problem.one_hot import Expansion
from netsharp.training.recipes.tables.designer import suits_table
from netsharp.training.result import Outcome
from netsharp.training.verdict import is_led_by_auc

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
    """The time for all the held-out rows, once the model is compiled."""
    converged: bool

    @property
    def size(self) -> int:
        """The bytes of the model's arrays."""
        return sum(array.nbytes for array in self.model.predictor.arrays.values())

    @property
    def is_ranked_by_auc(self) -> bool:
        return is_led_by_auc(self.scores)

    @property
    def merit(self) -> tuple[float, float]:
        """The key to rank by. Higher is better."""
        scores = self.scores
        if not isinstance(scores, ClassificationEvaluation):
            return -scores.rmse, 0
        lead = scores.auc if self.is_ranked_by_auc and scores.auc else scores.accuracy
        return lead, -(scores.log_loss or 0)

    def to_dict(self) -> dict[str, Any]:
        return {
            "learner": self.name,
            "score": self.scores.score,
            **{name: x for name, x in self.scores.to_dict().items() if not isinstance(x, list | dict)},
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


class Comparison:
    """Trains learners on one split. None sees the held-out rows; a network validates on other rows."""

    def __init__(self, data: Dataset | Photos, test: Dataset | Photos | None, settings: Settings) -> None:
        fraction = HELD_OUT if settings.validation_fraction is None else settings.validation_fraction
        whole = replace(data, splits={}) if isinstance(data, Photos) else data
        job = classic_job(whole, replace(settings, validation_fraction=0 if test else fraction))
        problem = job.problem()
        if not (test or len(problem.validation_rows)):
            raise NetsharpError(
                f"{data.origin} has too few rows to hold some out for scoring; raise ",
                Option("validation_fraction"),
                ", or give ",
                Option("test"),
            )
        self.outline = outline_of(problem)
        self._schema = problem.schema
        self._settings = replace(settings, task=problem.schema.task, validation_fraction=None)
        self._training = whole if test else _some(whole, problem.training_rows)
        self._held_out = test or _some(whole, problem.validation_rows)

    def entries(
        self,
        learners: Mapping[str, tuple[Learner, ...]],
        most_seconds: float,
        busy: Callable[[str], AbstractContextManager[object]] = nullcontext,
    ) -> Iterator[Entry | Skipped]:
        """Train these learners and then a network and a blend, each inside `busy(name)`."""
        for name, choices in learners.items():
            learner = next((choice for choice in choices if self._schema.task in choice.tasks), None)
            if learner is None:
                yield Skipped(name, "it predicts only classes")
            elif (seconds := self._estimate(learner)) > most_seconds:
                reason = f"it could take about {ceil(seconds):,} s on {self._training.rows:,} rows; see "
                yield Skipped(name, Message(reason, Option("max_seconds")))
            else:
                with busy(name):
                    settings = replace(self._settings, validation_fraction=0)
                    yield self._entry(name, partial(train_classic, self._training, learner, settings))
        with busy(NETWORK):
            yield self._entry(NETWORK, partial(train, self._training, None, self._settings))
        if isinstance(self._training, Dataset) and suits_table(self._training, self._settings):
            with busy(_AUTO):
                yield self._entry(_AUTO, partial(train_auto, self._training, self._settings))

    def _entry(self, name: str, fit: Callable[..., Outcome]) -> Entry | Skipped:
        started = perf_counter()
        try:
            result = fit(classes=self._schema.classes or None)
        except NetsharpError as error:
            return Skipped(name, str(error))
        fit_seconds, model = perf_counter() - started, result.model
        rows, started = model.dataset(self._held_out, labelled=True), perf_counter()
        model.predictor.run(rows.inputs, np.arange(rows.rows)[:2])  # compiling and indexing count as fitting
        fit_seconds += perf_counter() - started
        scores, started = model.evaluate(rows), perf_counter()
        model.predict(rows)
        converged = not isinstance(result, ClassicResult) or result.fitted.converged
        return Entry(name, model, scores, fit_seconds, perf_counter() - started, converged)

    def _estimate(self, learner: Learner) -> float:
        """The seconds that a learner takes at worst. It is 0 unless they grow with the square of the rows."""
        rows, asked = self._training.rows, self._held_out.rows
        width = Expansion(self._schema.columns, self._schema.feature_count, learner.most_categories).width
        work = 0.0
        if isinstance(learner, KernelSvm):  # half the rows become support vectors, in the fit and in a fold
            work = rows * (rows + asked) * (width + _KERNEL_OVERHEAD)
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
        data, features=features, tensors=tensors, labels=labels, split_key=key if is_splittable else None
    )
