"""k-NN, SVMs and linear models on tables drawn at random, beside scikit-learn. Use an idle machine.

    python -m benchmarks.drawn_learners --seed 1

A table has 100 to 30,000 rows of float64, 2 to 3,000 columns and 2 to 60 classes. Its columns are
standardised, on scales far apart, or sparse. Both sides have their default settings, so scikit-learn may stop
short of the minimum, which the last column shows. A time is that of a `fit` and a `predict` on a quarter of
the rows: the best of several runs, with one thread for BLAS and with all. So the compile cache is warm.
"""

import argparse
import warnings
from itertools import count
from statistics import geometric_mean
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.learner_jobs import KNN, LOGISTIC, Job, objective
from benchmarks.learners import estimator_of
from benchmarks.machine import description
from benchmarks.report import Report

ESTIMATORS = ("LinearRegression", LOGISTIC, "LinearSVC", "SVC", KNN)
FORMS = ("standard", "unscaled", "sparse")
MOST_VALUES, MOST_KERNEL_ROWS, ROWS_A_CLASS = 2_000_000, 5_000, 20
SECONDS_FOR_REPEATS, SECONDS_FOR_ONE_RUN = 0.15, 5


def draw_table(seed: int, number: int) -> tuple[str, str, Any, Any]:
    rng = np.random.default_rng([seed, number])
    name, form = ESTIMATORS[number % len(ESTIMATORS)], FORMS[rng.integers(len(FORMS))]

    def between(least: int, most: int) -> int:
        return round(least * (most / least) ** rng.random())

    rows = between(100, MOST_KERNEL_ROWS if name == "SVC" else 30_000)
    width = between(40 if form == "sparse" else 2, min(3000, MOST_VALUES // rows))
    classes = 2 if rng.random() < 0.4 else between(3, min(60, rows // ROWS_A_CLASS))
    X = rng.normal(size=(rows, width)) + rng.normal(size=(rows, 3)) @ rng.normal(0, 0.4, (3, width))
    X = np.where(rng.random(X.shape) < 0.08, abs(X), 0) if form == "sparse" else X
    scores = (X - X.mean(0)) @ rng.normal(size=(width, classes))
    scores += rng.normal(0, 0.3 * scores.std(), scores.shape)
    y = scores[:, 0] if name == "LinearRegression" else np.unique(scores.argmax(1), return_inverse=True)[1]
    if form == "unscaled":
        X = (X + rng.uniform(0, 3, width)) * 10 ** rng.uniform(-1, 2, width)
    title = f"{rows} x {width}, {form}" + f", {int(y.max()) + 1} classes" * (name != "LinearRegression")
    return name, title, sparse.csr_array(X) if form == "sparse" else X, y


def timed(library: str, name: str, X: Any, y: Any) -> tuple[float, Any]:
    queries, times = X[: len(y) // 4], []
    for blas_threads in (1, None):
        with threadpool_limits(blas_threads):
            stop = perf_counter() + SECONDS_FOR_REPEATS
            for run in count():
                started = perf_counter()
                model = estimator_of(library, name)().fit(X, y)
                model.predict(queries)
                times.append(perf_counter() - started)
                if times[-1] > SECONDS_FOR_ONE_RUN:
                    return min(times), model
                if run and perf_counter() > stop:
                    break
    return min(times), model


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("numbers", nargs="*", type=int, default=range(50), help="which of the 50 tables")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    report, ratios = Report(description()), []
    report.table(
        "Drawn tables, in ms", "", "Estimator", "Table", "scikit-learn", "netsharp", "Ratio", "Objective"
    )
    for number in options.numbers:
        name, title, X, y = draw_table(options.seed, number)
        (ours, model), (theirs, peer) = (timed(library, name, X, y) for library in ("netsharp", "sklearn"))
        ratios.append(theirs / ours)
        check = ""
        if name != KNN:
            table = X.toarray() if sparse.issparse(X) else X
            found, aim = (objective(Job(tuple, name), each, table, y) for each in (model, peer))
            check = f"{(found - aim) / max(1, abs(aim)):+.3%}"
        report.row(
            str(number), name, title, f"{theirs * 1e3:.2f}", f"{ours * 1e3:.2f}", f"{ratios[-1]:.2f}x", check
        )
    slower = sum(ratio < 1 for ratio in ratios)
    report.note(f"Geometric mean {geometric_mean(ratios):.2f}x; slower on {slower} of {len(ratios)}.")
    report.print_notes()


if __name__ == "__main__":
    main()
