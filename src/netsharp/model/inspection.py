"""What scikit-learn's inspection tools and scorers ask of a fitted estimator, for a model to inherit."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model.evaluation import ClassificationEvaluation, Evaluation
from netsharp.model.schema import Schema


class Inspectable:
    schema: Schema

    def evaluate(self, X: Any, y: Any = None, **reading: Any) -> Evaluation:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        """scikit-learn knows an estimator by this method."""
        raise NetsharpError("a model is already trained; to train anew, use ns.train or an estimator")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy, or for numbers R squared."""
        from sklearn.metrics import accuracy_score, r2_score

        scores = self.evaluate(X, y)
        measure: Callable[..., float] = (
            accuracy_score if isinstance(scores, ClassificationEvaluation) else r2_score
        )
        return float(measure(scores.truth, scores.predicted, sample_weight=sample_weight))

    @property
    def classes_(self) -> Array:
        if not self.schema.classes:
            raise AttributeError("this model has no classes_")
        return np.array(self.schema.classes)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        kind = {"classify": "classifier", "regress": "regressor", None: None}[self.schema.task]
        return Tags(
            kind,
            TargetTags(required=True),
            classifier_tags=ClassifierTags() if kind == "classifier" else None,
            regressor_tags=RegressorTags() if kind == "regressor" else None,
            input_tags=InputTags(allow_nan=self.schema.takes_gaps),
        )
