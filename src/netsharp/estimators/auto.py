"""The default learner for tables as scikit-learn estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.estimators.base import (
    Estimator,
    TrainedClassifier,
    TrainedRegressor,
    seed_for,
    threads_for,
    validation_set,
)
from netsharp.learners.auto.fit import NETWORK, train_auto
from netsharp.learners.text import train_with_text
from netsharp.options import Balanced, Label, Metric, Settings
from netsharp.training import Outcome, TrainingResult
from netsharp.views.progress import live_progress


@dataclass(eq=False, repr=False, kw_only=True)
class _Auto(Estimator):
    metric: Metric | None = None
    text_model: str | None = None
    random_state: int | np.random.RandomState | None = 0
    n_jobs: int | None = None

    _net = None

    def _train(
        self,
        X: Any,
        dataset: Dataset | Photos,
        classes: Sequence[Label] | None,
        sample_weight: Any,
        validation: tuple[Any, Any],
    ) -> None:
        result: Outcome
        with self._in_own_terms(), live_progress() as observer:
            settings = Settings(
                task="classify" if classes else "regress",
                class_weight=getattr(self, "class_weight", None),
                metric=self.metric,
                threshold=getattr(self, "threshold", None),
                positive=getattr(self, "positive", None),
                seed=seed_for(self.random_state),
                threads=threads_for(self.n_jobs),
            )
            held_out = validation_set(*validation, dataset)
            if isinstance(dataset, Dataset) and dataset.texts:
                result = train_with_text(
                    dataset, settings, self.text_model, observer, sample_weight, classes, held_out
                )
            else:
                result = train_auto(dataset, settings, observer, sample_weight, classes, held_out)
        self._warn_of(dataset, result.plan)
        self._keep(result.model, X)
        self.members_ = dict(result.members) or {
            NETWORK if isinstance(result, TrainingResult) else "linear": 1.0
        }


@dataclass(eq=False, repr=False, kw_only=True)
class AutoClassifier(TrainedClassifier, _Auto):
    """Predicts classes with the blend of a network, trees and a linear model that does best on held-out rows.

    Gaps, categories, dates and scaling are handled inside the model. See docs/tables.md.
    """

    class_weight: Balanced | Mapping[Label, float] | None = None
    threshold: float | None = None
    positive: Label | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class AutoRegressor(TrainedRegressor, _Auto):
    """The same as AutoClassifier, for one or several numbers."""
