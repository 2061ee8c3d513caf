"""Gradient-boosted trees as scikit-learn estimators."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from netsharp.estimators.classic import Classic, ClassicRegressor, MarginClassifier
from netsharp.learners.trees.boosting import Boosting
from netsharp.options import Balanced, Label


@dataclass(eq=False, repr=False, kw_only=True)
class _Trees(Classic):
    learning_rate: float | None = None
    max_iter: int | None = None
    max_leaf_nodes: int | None = None
    max_depth: int | None = None
    min_samples_leaf: int = Boosting.min_samples_leaf
    l2_regularization: float = Boosting.l2_regularization
    max_features: float = Boosting.max_features
    subsample: float | None = None
    max_bins: int = Boosting.max_bins
    early_stopping: bool | Literal["auto"] = "auto"
    random_state: int | np.random.RandomState | None = 0
    n_jobs: int | None = None

    _learner = Boosting


@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingClassifier(MarginClassifier, _Trees):
    """Boosted trees that minimise the log loss. See docs/trees.md."""

    class_weight: Balanced | Mapping[Label, float] | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingRegressor(ClassicRegressor, _Trees):
    """Boosted trees that minimise the squared error. See docs/trees.md."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._fit(X, y, sample_weight)
        return self
