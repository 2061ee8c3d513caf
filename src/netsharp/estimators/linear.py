"""Linear and logistic regression as scikit-learn estimators."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from netsharp.estimators.base import Regressor
from netsharp.estimators.classic import Classic, Separator
from netsharp.model import Label
from netsharp.training.classic import Learner, LeastSquares, Logistic


@dataclass(eq=False, repr=False, kw_only=True)
class LinearRegression(Regressor, Classic):
    """Least squares. For collinear columns, `coef_` is the shortest of the best. See docs/learners.md."""

    fit_intercept: bool = True
    copy_X: bool = True
    positive: bool = False
    n_jobs: int | None = None

    _learner = LeastSquares
    _supported: ClassVar = {"positive": [False]}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._fit(X, y, sample_weight)
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class LogisticRegression(Separator):
    """With an L2 penalty, and softmax for more than two classes. See docs/learners.md."""

    penalty: Literal["l2"] | None = "l2"
    C: float = 1.0
    l1_ratio: float | None = 0.0
    fit_intercept: bool = True
    class_weight: Literal["balanced"] | Mapping[Label, float] | None = None
    tol: float = 1e-4
    max_iter: int = 300
    solver: str = "lbfgs"
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None

    _learner = Logistic
    _supported: ClassVar = {
        "penalty": ["l2", None],
        "l1_ratio": [0.0, None],
        "solver": ["lbfgs", "newton-cg", "newton-cholesky", "sag", "saga"],  # all have the same objective
    }

    def _made_learner(self) -> Learner:
        learner = super()._made_learner()
        return learner if self.penalty else Logistic(**{**vars(learner), "C": np.inf})
