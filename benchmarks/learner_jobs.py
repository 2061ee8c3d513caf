"""The data and settings on which `benchmarks.learners` races, and what each learner minimises."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from benchmarks.datasets import FOLDER, mnist

Data = tuple[Any, Any, Any, Any]


def digits(scale: float = 255) -> Data:
    (X, y), (queries, truth) = mnist("train"), mnist("t10k")
    return X / np.float32(scale), y, queries / np.float32(scale), truth


def uniform(rows: int, width: int, queries: int) -> Data:
    rng = np.random.default_rng(0)
    X = rng.random((rows + queries, width), np.float32)
    y = (X[:, 0] > 0.5).astype(np.int32)
    return X[:rows], y[:rows], X[rows:], y[rows:]


def table(name: str, label: int) -> Data:
    """Standardised and one-hot. Every fifth row is a test row."""
    import pandas as pd

    frame = pd.read_csv(FOLDER / "tables" / f"{name}.csv", header=None if "adult" in name else 0).dropna()
    y = frame.pop(frame.columns[label])
    numbers = frame.select_dtypes("number")
    frame[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    X, is_test = np.ascontiguousarray(pd.get_dummies(frame), np.float32), np.arange(len(y)) % 5 == 4
    y = y.to_numpy(np.float32) if y.dtype.kind == "f" else pd.factorize(y)[0]
    return X[~is_test], y[~is_test], X[is_test], y[is_test]


def mixture(rows: int, width: int, classes: int) -> Data:
    from sklearn.datasets import make_classification

    X, y = make_classification(
        rows + 10_000, width, n_informative=width // 2, n_classes=classes, random_state=0
    )
    return X[:rows].astype(np.float32), y[:rows], X[rows:].astype(np.float32), y[rows:]


def words(rows: int, vocabulary: int, classes: int) -> Data:
    """Sparse TF-IDF of made-up texts, whose words follow Zipf's law and lean towards their class."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfTransformer

    rng, length, total = np.random.default_rng(0), 120, rows + rows // 4
    y, ranks = (
        rng.integers(classes, size=total),
        (vocabulary ** rng.random((total, length))).astype(np.int32) - 1,
    )
    ranks = np.where(
        (rng.random(ranks.shape) < 0.15) & (ranks > 100), ranks - ranks % classes + y[:, None], ranks
    )
    places = np.arange(total, dtype=np.int32).repeat(length), ranks.astype(np.int32).ravel()
    X = sparse.csr_array(
        TfidfTransformer().fit_transform(
            sparse.csr_array((np.ones(ranks.size, np.float32), places), (total, vocabulary))
        )
    )
    return X[:rows], y[:rows], X[rows:], y[rows:]


def iris() -> Data:
    from sklearn.datasets import load_iris

    return load_iris(return_X_y=True) * 2


@dataclass(frozen=True)
class Job:
    data: Callable[[], Data]
    estimator: str
    options: dict[str, Any] = field(default_factory=dict)
    target: float | None = None
    predict_target: float | None = None


KNN, LOGISTIC = "KNeighborsClassifier", "LogisticRegression"
ADULT, LETTERS = partial(table, "adult-train", -1), partial(table, "letters", 0)
WORDS = partial(words, 20_000, 50_000, 10)
JOBS = {
    "knn-mnist-1": Job(digits, KNN, {"n_neighbors": 1}, 3),
    "knn-mnist-10": Job(digits, KNN, {"n_neighbors": 10}, 3),
    "knn-random-128": Job(partial(uniform, 100_000, 128, 10_000), KNN, {"n_neighbors": 10}, 1),
    "knn-random-16": Job(partial(uniform, 100_000, 16, 10_000), KNN, {"n_neighbors": 10}, 1),
    "knn-random-3": Job(partial(uniform, 1_000_000, 3, 100_000), KNN, {"n_neighbors": 10}, 1),
    "knn-letters": Job(LETTERS, KNN),
    "knn-adult": Job(ADULT, KNN, {"n_neighbors": 50}),
    "knn-manhattan-32": Job(partial(uniform, 50_000, 32, 5_000), KNN, {"metric": "manhattan"}),
    "linear-svm-mnist": Job(digits, "LinearSVC", {"C": 0.1}, 5),
    "linear-svm-adult": Job(ADULT, "LinearSVC"),
    "linear-svm-words": Job(WORDS, "LinearSVC"),
    "rbf-svm-mnist": Job(digits, "SVC", {"C": 10}, 2, 1.5),
    "rbf-svm-adult": Job(ADULT, "SVC", {}, 2),
    "rbf-svm-adult-100": Job(ADULT, "SVC", {"C": 100}, 2),
    "rbf-svm-letters": Job(LETTERS, "SVC", {"C": 10}),
    "rbf-svm-mixture": Job(partial(mixture, 30_000, 40, 3), "SVC"),
    "logistic-mnist": Job(digits, LOGISTIC, {}, 2),
    "logistic-mixture": Job(partial(mixture, 500_000, 40, 2), LOGISTIC),
    "logistic-words": Job(WORDS, LOGISTIC),
    "least-squares": Job(partial(mixture, 500_000, 40, 2), "LinearRegression"),
    "least-squares-housing": Job(partial(table, "california-housing", -2), "LinearRegression"),
}


def objective(job: Job, model: Any, X: Any, y: Any) -> float:
    """In float64, from the fitted attributes alone."""
    from scipy.special import logsumexp
    from sklearn.metrics.pairwise import rbf_kernel

    if job.estimator == "SVC":
        vectors, classes, total = X[model.support_].astype(np.float64), y[model.support_], 0.0
        gamma = 1 / (X.shape[1] * X.var(dtype=np.float64))
        duals = model.dual_coef_.toarray() if hasattr(model.dual_coef_, "toarray") else model.dual_coef_
        for a, b in combinations(np.unique(y), 2):
            weights = np.where(classes == a, duals[b - 1], duals[a] * (classes == b))
            used = np.flatnonzero(weights)
            pieces = np.array_split(used, 1 + len(used) // 2000)
            total += (
                sum(
                    weights[part] @ rbf_kernel(vectors[part], vectors[used], gamma) @ weights[used]
                    for part in pieces
                )
                / 2
            )
            total -= np.abs(weights).sum()
        return total
    weights, cost = np.atleast_2d(model.coef_).astype(np.float64), job.options.get("C", 1)
    scores = X @ weights.T + model.intercept_
    if job.estimator == "LinearRegression":
        return np.square(scores[:, 0] - y).sum()
    if job.estimator == LOGISTIC:
        scores = np.hstack([0 * scores, scores]) if len(weights) == 1 else scores
        return (
            np.square(weights).sum() / 2 + cost * (logsumexp(scores, 1) - scores[np.arange(len(y)), y]).sum()
        )
    signs = np.where(y[:, None] == np.unique(y)[-len(weights) :], 1, -1)
    penalty = np.square(weights).sum() + np.square(model.intercept_).sum()
    return penalty / 2 + cost * np.square(np.maximum(0, 1 - signs * scores)).sum()
