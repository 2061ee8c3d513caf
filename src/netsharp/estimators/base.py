"""What all estimators share: a fitted `Model`, and scikit-learn's conventions round it."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from joblib import cpu_count
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from netsharp.api.interface import is_path
from netsharp.api.sources import read_held_out, read_training_data
from netsharp.api.training import notes_of
from netsharp.data import Dataset
from netsharp.data.header import column_names
from netsharp.data.photos import Photos, as_photos
from netsharp.errors import Message, NetsharpError, Option, Part, warn
from netsharp.graph import Array
from netsharp.model import Evaluation, Model, Schema
from netsharp.model.explanation import Explanation, PhotoExplanation
from netsharp.model.labels import (
    UNKNOWN,
    class_numbers,
    distinct_labels,
    find_classes,
    labels_of,
    regression_targets,
)
from netsharp.options import TRAIN_OPTIONS, Label, Metric, Task
from netsharp.training import Outline
from netsharp.training.designers import PLAIN
from netsharp.training.problem.split import TOO_FEW_ROWS
from netsharp.wording import show_some

_OWN_NAMES = {"label": "y", "seed": "random_state", "threads": "n_jobs"}
"""What an estimator calls some options of `train`."""


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Reads what `fit` is given, and keeps the model that it makes as `model_`."""

    n_jobs: int | None
    _net: ClassVar[str | None] = PLAIN
    """Without a `net` of its own, an estimator takes the data that this one does."""

    def evaluate(self, X: Any, y: Any = None) -> Evaluation:
        """Compute every measure at once. `score` gives just one."""
        return self._fitted().evaluate(X, y)

    def explain(self, X: Any, y: Any = None, metric: Metric | None = None) -> Explanation | PhotoExplanation:
        """Rank the columns, as `Model.explain` does."""
        return self._fitted().explain(X, y, metric)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, for `netsharp.load` and the command line."""
        self._fitted().save(path)

    def export(
        self, path: str | os.PathLike[str], target: str | None = None, max_length: int | None = None
    ) -> tuple[str, ...]:
        """Write the model in the form that the suffix stands for, as `Model.export` does."""
        return self._fitted().export(path, target, max_length)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _dataset(self, X: Any, y: Any) -> Dataset | Photos:
        """Read what `fit` was given. For a table's file or a frame, y may name the column to predict."""
        if y is None and not is_path(X) and as_photos(X) is None:
            raise NetsharpError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        is_classifier = isinstance(self, Classifier)
        if is_classifier and isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        task: Task | None = "classify" if is_classifier else None
        with self._in_own_terms():
            net = getattr(self, "net", self._net)
            return read_training_data(
                X, y, task=task, earlier=self._earlier(), net=net, finds_text=hasattr(self, "text_model")
            )

    def _worded(self, message: str) -> Message:
        """A message that calls options by this estimator's names, and says where to find those it lacks."""
        parts: list[Part] = []
        for part in Message(message).parts:
            if not isinstance(part, Option) or hasattr(self, part.name) or part.name not in TRAIN_OPTIONS:
                parts.append(part)
            elif part.name in _OWN_NAMES:
                parts.append(Option(_OWN_NAMES[part.name], *part.values, lead=part.lead))
            else:
                parts += part, " (an option of netsharp.train)"
        return Message(*parts)

    @contextmanager
    def _in_own_terms(self) -> Iterator[None]:
        try:
            yield
        except NetsharpError as error:
            if error.options:
                error.args = (self._worded(str(error)),)
            raise

    def _warn_of(self, dataset: Dataset | Photos, plan: Outline) -> None:
        for note in (*(dataset.notes if isinstance(dataset, Dataset) else ()), *notes_of(plan)):
            if note != TOO_FEW_ROWS:  # every toy example would warn, and there is nothing to put right
                warn(self._worded(note))

    def _earlier(self) -> Schema | None:
        """The schema of the run that `fit` is to resume."""
        return None

    def _fitted(self) -> Model:
        if not hasattr(self, "model_"):  # scikit-learn's check alone would cost more than predicting a row
            check_is_fitted(self, "model_")
        self.model_.predictor.threads = threads_for(self.n_jobs)
        return self.model_

    def _keep(self, model: Model, X: Any) -> None:
        """Keep the model. The attributes describe X as it was given, with any columns that were set aside.

        Where the labels were a column of X, they describe only the columns that the model uses.
        """
        self.model_: Model = model
        source, names = model.schema.source, column_names(X)
        if is_path(X) or (source and source.labels):
            source, names = None, model.schema.feature_names
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if not model.schema.takes_tensors:
            self.n_features_in_ = source.width if source else model.schema.feature_count
        if names:
            self.feature_names_in_ = np.array(names, object)


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    classes_: Array

    def predict(self, X: Any) -> Array:
        return self._fitted().answers(X)[0].astype(self.classes_.dtype, copy=False)

    def predict_proba(self, X: Any) -> Array:
        """The probabilities, as [rows, classes] in the order of `classes_`."""
        return self._fitted().predict_proba(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy. A table that holds its labels and photos in class folders need no y."""
        if y is None:
            return self.evaluate(X).score
        dataset = self._fitted().dataset(X, y, labelled=True)
        spellings, positions = distinct_labels(labels_of(dataset))
        numbers = class_numbers(spellings, self.model_.schema.classes)
        if (numbers == UNKNOWN).all():  # not an error, since a small fold may hold only unseen classes
            warnings.warn(f"the score is 0, since no label ({show_some(spellings)}) is a class", stacklevel=2)
        is_right = (self.predict(dataset) == self.classes_[numbers][positions]) & (
            numbers[positions] != UNKNOWN
        )
        return float(np.average(is_right, weights=sample_weight))

    def _labels(self, dataset: Dataset | Photos) -> Array:
        if dataset.labels is None:
            raise NetsharpError("X has no class folders, so give each photo's label as y")
        return dataset.labels

    def _ordered_classes(self, labels: Array) -> list[Label]:
        """The classes in the order of np.unique, with "10" before "2", as scikit-learn's metrics expect."""
        if labels.ndim > 1:
            raise NetsharpError(f"y should be a 1d array of classes, but its shape is {list(labels.shape)}")
        if labels.dtype.kind == "f" and (labels != labels.round()).any():
            raise NetsharpError(
                "Unknown label type: y is continuous. Use a regressor to predict a number, "
                "or pass the labels as strings if they name classes"
            )
        classes = find_classes(distinct_labels(labels)[0])
        return list(classes) if labels.dtype.kind in "biuf" else sorted(classes, key=str)

    def _keep_classes(self, labels: Array) -> None:
        dtype = labels.dtype if labels.dtype.kind in "biufU" else None
        self.classes_ = np.array(self.model_.schema.classes, dtype)


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    def predict(self, X: Any) -> Array:
        return self._fitted().answers(X)[0].astype(np.float64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R squared. A table that holds its labels needs no y, or their column's name."""
        if y is None or isinstance(y, str):
            X = self._fitted().dataset(X, y, labelled=True)
            y = regression_targets(X, self.model_.schema.target_count)
        return float(super().score(X, y, sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class TrainedClassifier(Classifier):
    """A classifier whose `fit` may be given rows to validate on."""

    _train: Callable[..., None]

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        dataset = self._dataset(X, y)
        labels = self._labels(dataset)
        self._train(X, dataset, self._ordered_classes(labels), sample_weight, (X_val, y_val))
        self._keep_classes(labels)
        return self


class TrainedRegressor(Regressor):
    """The same for numbers."""

    _train: Callable[..., None]

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        self._train(X, self._dataset(X, y), None, sample_weight, (X_val, y_val))
        return self


def validation_set(X: Any, y: Any, training: Dataset | Photos) -> Dataset | Photos | None:
    if X is None and y is None:
        return None
    holds_labels = (
        is_path(X) or isinstance(training, Photos) or training.label_name in (column_names(X) or ())
    )
    if X is None or (y is None and not holds_labels):
        raise NetsharpError("X_val and y_val go together; give both")
    return read_held_out("X_val", (X, y), training)


def seed_for(random_state: Any) -> int:
    """The seed. A number means the same as on the command line, and otherwise one is drawn."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    raise NetsharpError(f"random_state must be a whole number from 0 or a RandomState, not {random_state!r}")


def threads_for(n_jobs: Any) -> int | None:
    if n_jobs is None or (isinstance(n_jobs, int) and n_jobs == -1):
        return None
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise NetsharpError(f"n_jobs must be a number of threads, or -1 or None for all, not {n_jobs!r}")
    return int(n_jobs) if int(n_jobs) > 0 else max(1, int(cpu_count()) + 1 + int(n_jobs))
