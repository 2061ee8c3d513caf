"""Linear and logistic regression as scikit-learn estimators."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Literal, Self

import numpy as np

from netsharp.errors import NetsharpError
from netsharp.estimators.classic import ClassicRegressor, MarginClassifier
from netsharp.learners.learner import Learner
from netsharp.learners.linear import LeastSquares, Logistic
from netsharp.options import Balanced, Label


@dataclass(eq=False, repr=False, kw_only=True)
class LinearRegression(ClassicRegressor):
    """Least squares. For collinear columns, `coef_` is the shortest of the best. See docs/learners.md."""

    fit_intercept: bool = True
    copy_X: bool = True
    tol: float = 1e-6
    positive: bool = False
    n_jobs: int | None = None

    _learner = LeastSquares
    _supported: ClassVar = {"positive": [False]}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._fit(X, y, sample_weight)
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class LogisticRegression(MarginClassifier):
    """Logistic regression with an L2 penalty, and softmax for over two classes. See docs/learners.md."""

    penalty: Literal["l2"] | None = "l2"
    C: float = 1.0
    alpha: float | None = None
    l1_ratio: float | None = 0.0
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    class_weight: Balanced | Mapping[Label, float] | None = None
    tol: float = 1e-4
    max_iter: int = 300
    solver: str = "lbfgs"
    dual: bool = False
    warm_start: bool = False
    verbose: int = 0
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None

    _learner = Logistic
    _supported: ClassVar = {
        "penalty": ["l2", None],
        "l1_ratio": [0.0, None],
        "solver": ["lbfgs", "newton-cg", "newton-cholesky", "sag", "saga", "liblinear"],
    }

    def _made_learner(self) -> Learner:
        learner = super()._made_learner()
        assert isinstance(learner, Logistic)
        cost = self.C
        if self.alpha is not None:
            if self.C != 1:
                raise NetsharpError("alpha is 1 / C; give only one of them")
            if not (isinstance(self.alpha, Real) and 0 <= self.alpha < np.inf):
                raise NetsharpError(f"alpha must be a number of at least 0, not {self.alpha!r:.60}")
            cost = 1 / self.alpha if self.alpha else np.inf
        return replace(
            learner,
            C=cost if self.penalty else np.inf,
            intercept_scaling=self.intercept_scaling if self.solver == "liblinear" else None,
        )
