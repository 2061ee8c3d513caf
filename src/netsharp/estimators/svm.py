"""Support vector machines as scikit-learn estimators."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from netsharp.estimators.classic import MarginClassifier
from netsharp.learners.linear import LinearSvm
from netsharp.learners.svm import KernelSvm
from netsharp.options import Balanced, Label


@dataclass(eq=False, repr=False, kw_only=True)
class LinearSVC(MarginClassifier):
    """A linear SVM, each class against the rest, with LIBLINEAR's objective. See docs/learners.md."""

    penalty: Literal["l2"] = "l2"
    loss: Literal["squared_hinge", "hinge"] = "squared_hinge"
    C: float = 1.0
    multi_class: Literal["ovr"] = "ovr"
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    class_weight: Balanced | Mapping[Label, float] | None = None
    probability: bool = False
    tol: float = 1e-4
    max_iter: int = 1000
    dual: Literal["auto"] | bool = "auto"
    verbose: int = 0
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None

    _learner = LinearSvm
    _supported: ClassVar = {"penalty": ["l2"], "multi_class": ["ovr"]}


@dataclass(eq=False, repr=False, kw_only=True)
class SVC(MarginClassifier):
    """A kernel SVM, each class against each other, with LIBSVM's objective. See docs/learners.md."""

    C: float = 1.0
    kernel: Literal["rbf", "linear", "poly"] = "rbf"
    degree: int = 3
    gamma: float | Literal["scale", "auto"] = "scale"
    coef0: float = 0.0
    class_weight: Balanced | Mapping[Label, float] | None = None
    probability: bool = False
    tol: float = 1e-3
    cache_size: float = 200
    max_iter: int = -1
    shrinking: bool = True
    verbose: bool = False
    decision_function_shape: Literal["ovr", "ovo"] = "ovr"
    break_ties: bool = False
    random_state: int | np.random.RandomState | None = None
    n_jobs: int | None = None

    _learner = KernelSvm
