"""What the estimators of the classic learners share."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if

from netsharp.api.interface import is_path
from netsharp.data import Dataset
from netsharp.data.dataset import is_sparse
from netsharp.data.origins import origins_for
from netsharp.data.photos import Photos
from netsharp.data.schema import NUMBER
from netsharp.errors import NetsharpError
from netsharp.estimators.base import Classifier, Estimator, Regressor, seed_for, threads_for
from netsharp.forking import to_numpy
from netsharp.graph import Array
from netsharp.learners.encoding import Encoding
from netsharp.learners.fit import ClassicResult, train_classic
from netsharp.learners.learner import Learner
from netsharp.model.inputs import as_dataset
from netsharp.model.model import require_finite_answers
from netsharp.model.predictor import SCORES, Predictor
from netsharp.options import Settings, alternatives
from netsharp.training.problem.preparation import schema_for

_LEAST_STEPS = 1 << 18
"""The steps of float32 needed across a column's range. Distances and exact fits need more than a network."""


class Classic(Estimator):
    """An estimator that fits a `Learner`, whose fields it has as parameters."""

    _learner: ClassVar[type[Learner]]
    _supported: ClassVar[Mapping[str, Sequence[Any]]] = {}
    """scikit-learn's parameters that choose an objective, with the values for the one that is solved here."""

    def _made_learner(self) -> Learner:
        for name, values in self._supported.items():
            if getattr(self, name) not in values:
                listed = alternatives(tuple(values)) if isinstance(values[0], str) else values[0]
                raise NetsharpError(f"{name} must be {listed} in netsharp, not {getattr(self, name)!r:.60}")
        return self._learner(**{field.name: getattr(self, field.name) for field in fields(self._learner)})

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> ClassicResult:
        learner, dataset = self._made_learner(), self._dataset(X, y)
        labels = self._labels(dataset) if isinstance(self, Classifier) else None
        settings = Settings(
            task="regress" if labels is None else "classify",
            normalizer="none",
            validation_fraction=0,
            class_weight=getattr(self, "class_weight", None),
            seed=seed_for(getattr(self, "random_state", 0)) if learner.is_random else 0,
            threads=threads_for(self.n_jobs),
        )
        classes = None if labels is None else self._ordered_classes(labels)
        precise = _precise(X, dataset)
        with self._in_own_terms():
            shifted = _with_origins(X, dataset)
            result = train_classic(shifted, learner, settings, None, sample_weight, classes, None, precise)
        self._warn_of(dataset, result.plan)
        if not result.fitted.converged:
            advice = "scale the features, lower C or raise max_iter"
            warnings.warn(
                f"{type(self).__name__} did not converge; {advice}", ConvergenceWarning, stacklevel=3
            )

        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._keep(result.model, X)
        if labels is not None:
            self._keep_classes(labels)
        for name, value in result.fitted.details.items():
            setattr(self, f"{name}_", value)
        source = result.model.schema.source
        if isinstance(result.encoder, Encoding) and result.encoding.expansion.has_categories:
            self.input_names_ = np.array(result.encoding.input_names, object)
        elif (
            source
            and source.unused
            and source.width == self.n_features_in_
            and (weights := result.fitted.details.get("coef")) is not None
        ):
            self.coef_ = np.zeros((*weights.shape[:-1], source.width))  # in step with `feature_names_in_`
            self.coef_[..., source.features] = weights
        scores = result.fitted.scores
        self._scorer = (
            None
            if scores is None
            else Predictor({SCORES: scores}, {**result.encoder.arrays, **result.fitted.arrays})
        )
        return result


class ClassicRegressor(Regressor, Classic):
    """A classic regressor. It answers in the shape of its y, so that `y - predictions` never broadcasts."""

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> ClassicResult:
        result = super()._fit(X, y, sample_weight)
        self._gives_column = to_numpy(y).shape[1:] == (1,)
        if self._gives_column and hasattr(self, "coef_"):
            self.coef_ = self.coef_[None]
            self.intercept_: Array = self.intercept_[None]
        return result

    def predict(self, X: Any) -> Array:
        answers = super().predict(X)
        return answers[:, None] if self._gives_column else answers


class MarginClassifier(Classifier, Classic):
    """A classifier with a decision function."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._fit(X, y, sample_weight)
        return self

    def decision_function(self, X: Any) -> Array:
        """The scores, as [rows, classes]. For two classes they are [rows], and positive for the second."""
        model = self._fitted()
        assert self._scorer
        self._scorer.threads = model.predictor.threads
        rows = model.dataset(X)
        # A row alone would get code of its own, whose rounding differs by more than scikit-learn allows.
        order = np.zeros(2, np.int32) if rows.rows == 1 else None
        outputs = self._scorer.run(rows.features, order)
        require_finite_answers(outputs, rows)
        scores = outputs[SCORES][: rows.rows].astype(np.float64)
        if len(self.classes_) == 2:
            return scores[:, -1]
        return scores if scores.ndim == 2 else scores[:, *np.triu_indices(len(self.classes_), 1)]

    @available_if(lambda self: getattr(self, "probability", True))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """The probabilities, in the order of `classes_`. An SVM has them only with `probability=True`."""
        return super().predict_proba(X)

    @available_if(lambda self: getattr(self, "probability", True))  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))


def _precise(X: Any, dataset: Dataset | Photos) -> Array | None:
    """X as an array, if it holds the same numbers as the features but more precisely than float32."""
    if not isinstance(dataset, Dataset) or is_sparse(dataset.features) or dataset.features.dtype == np.uint8:
        return None
    if (
        getattr(X, "dtype", None) == np.float32
        or np.ma.is_masked(X)
        or getattr(X, "shape", None) != dataset.features.shape
    ):
        return None
    kinds = getattr(X, "dtypes", ())
    if any(str(kind).lower() == "float32" for kind in kinds) or any(
        column.kind != "number" for column in dataset.columns or ()
    ):
        return None
    table = to_numpy(X)
    return table if table.dtype.kind in "iu" or table.dtype == np.float64 else None


def _with_origins(X: Any, dataset: Dataset | Photos) -> Dataset | Photos:
    """Read X again, subtracting an origin from each column that float32 would blur."""
    if not isinstance(dataset, Dataset) or is_sparse(dataset.features) or dataset.features is X:
        return dataset
    if is_path(X) or getattr(X, "dtype", None) == np.float32:  # as the command reads it, or not rounded
        return dataset
    columns = list(dataset.columns or [NUMBER] * dataset.features.shape[1])
    origins = origins_for(dataset.features, lambda at: dataset.features[:, at], _LEAST_STEPS)
    far = [at for at in origins if columns[at].kind == "number" and not columns[at].origin]
    if not far:
        return dataset
    for at in far:
        columns[at] = replace(columns[at], origin=origins[at])
    shifted = replace(dataset, columns=tuple(columns))
    return replace(shifted, features=as_dataset(X, None, schema_for(shifted)).features)
