"""k-NN, SVMs and linear models beside scikit-learn, its Intel extension and FAISS. Use an idle machine.

    python -m benchmarks.learners                     every job, in about ten minutes
    python -m benchmarks.learners 'knn-*' --peers     some jobs, netsharp alone

It needs the `benchmark` extra, and NETSHARP_DATA with mnist/ and tables/.

- Every contender gets the same float32 arrays and its own process, and uses all cores. It first runs the job
  on a few rows, so that imports and the compile cache are warm. The best of up to three runs counts.
- k-NN is timed over `fit` and `kneighbors` together. scikit-learn gets the best of a tree and brute force.
- Other peers get their best solver too, and may run until they converge by their default tolerance. A peer is
  stopped once it takes three times as long as the best peer so far.
- The check is against the fastest peer: the share of queries whose neighbours are the same, or else how far
  netsharp's objective is above the peer's (for a kernel SVM, its dual).
"""

import argparse
import multiprocessing
import warnings
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import partial
from importlib import import_module
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.learner_jobs import JOBS, KNN, LOGISTIC, Job, iris, objective
from benchmarks.machine import description
from benchmarks.report import Report, verdict

PEERS = ("intelex", "faiss", "sklearn")
RUNS, SECONDS_FOR_REPEATS, WARMING_ROWS = 3, 8, 1500
PATIENCE, SECONDS_TO_START = 3, 10
SMALL = (KNN, "KNeighborsRegressor", "LinearSVC", "SVC", LOGISTIC, "LinearRegression")
_MODULES = {KNN: "neighbors", "KNeighborsRegressor": "neighbors", "LinearSVC": "svm", "SVC": "svm"}


class Faiss:
    def __init__(self, n_neighbors: int = 5, metric: str = "euclidean") -> None:
        self._k, self._metric = n_neighbors, metric

    def fit(self, X: Any, y: Any) -> "Faiss":
        import faiss

        self._index = faiss.IndexFlat(
            X.shape[1], faiss.METRIC_L1 if self._metric == "manhattan" else faiss.METRIC_L2
        )
        self._index.add(X)
        return self

    def kneighbors(self, X: Any) -> Any:
        return self._index.search(X, self._k)


def setups(library: str, job: Job) -> Iterator[dict[str, Any]]:
    if library == "faiss":
        yield from [{}] * (job.estimator == KNN)
    elif library == "netsharp" or job.estimator in ("SVC", "LinearRegression"):
        yield {}
    elif job.estimator == KNN:
        yield from ({"algorithm": name, "n_jobs": -1} for name in ("auto", "brute", "kd_tree"))
    elif job.estimator == LOGISTIC:
        yield from ({"solver": name, "max_iter": 10_000} for name in ("lbfgs", "newton-cg"))
    elif library == "sklearn":
        yield from ({"dual": dual} for dual in (False, True))


def estimator_of(library: str, name: str) -> Any:
    if library == "faiss":
        return Faiss
    package = {"intelex": "sklearnex", "sklearn": "sklearn"}.get(library)
    return getattr(
        import_module(f"{package}.{_MODULES.get(name, 'linear_model')}" if package else library), name
    )


def measure(pipe: Any, library: str, job: Job, setup: dict[str, Any]) -> None:
    """Sends a word as it starts, the first run's seconds, and then the result."""
    warnings.simplefilter("ignore")
    make, (X, y, queries, truth) = (
        partial(estimator_of(library, job.estimator), **job.options, **setup),
        job.data(),
    )

    def run(rows: int | None) -> tuple[float, float, Any, Any]:
        started = perf_counter()
        model = make().fit(X[:rows], y[:rows])
        fitted = perf_counter()
        answers = (
            model.kneighbors(queries[:rows])[1] if job.estimator == KNN else model.predict(queries[:rows])
        )
        ended = perf_counter()
        return (ended if job.estimator == KNN else fitted) - started, ended - fitted, model, answers

    run(WARMING_ROWS)
    pipe.send("started")
    runs = [run(None)]
    pipe.send(runs[0][0])
    while len(runs) < RUNS and sum(fit + predict for fit, predict, *_ in runs) < SECONDS_FOR_REPEATS:
        runs.append(run(None))
    model, answers = runs[0][2:]
    found = np.sort(answers) if job.estimator == KNN else objective(job, model, X, y)
    accuracy = (y[answers[:, 0]] if job.estimator == KNN else answers) == truth
    pipe.send((min(run[0] for run in runs), min(run[1] for run in runs), found, accuracy.mean()))


def timed(
    library: str, job: Job, setup: dict[str, Any], most_seconds: float | None
) -> tuple[Any, ...] | None:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=measure, args=(theirs, library, job, setup))
    process.start()
    theirs.close()
    try:
        if not (
            ours.poll(most_seconds and most_seconds + SECONDS_TO_START)
            and ours.recv()
            and ours.poll(most_seconds)
        ):
            return None
        ours.recv()
        return ours.recv()
    finally:
        process.kill()
        process.join()


def race(report: Report, name: str, job: Job, peers: list[str]) -> None:
    ours, results = timed("netsharp", job, {}, None), {}
    assert ours
    for library in peers:
        for setup in setups(library, job):
            limit = PATIENCE * min(sum(result[:2]) for result in results.values()) if results else None
            if result := timed(library, job, setup, limit):
                results[library, str(setup)] = result
    phases = (
        [("fit and search", 0, job.target)]
        if job.estimator == KNN
        else [("fit", 0, job.target), ("predict", 1, job.predict_target)]
    )
    for phase, at, target in phases:
        if not results:
            report.row(name, phase, "", "", f"{ours[at]:.3g}", "", "", f"{ours[3]:.2%}", "")
            continue
        (library, _), best = min(results.items(), key=lambda item: item[1][at])
        check = (
            f"{(ours[2] == best[2]).all(1).mean():.2%} same"
            if job.estimator == KNN
            else f"{(ours[2] - best[2]) / abs(best[2]):+.4%}"
        )
        ratio, has_classes = best[at] / ours[at], job.estimator != "LinearRegression"
        goal = f"{target:g}x, {verdict(ratio >= target)}" if target else ""
        accuracy = (
            f"{ours[3]:.2%}"
            if has_classes and job.options.get("n_neighbors", job.estimator == KNN and 5) <= 1
            else ""
        )
        report.row(
            name,
            phase,
            library,
            f"{best[at]:.3g}",
            f"{ours[at]:.3g}",
            f"{ratio:.2f}x",
            *(("", "") if at else (check, accuracy)),
            goal,
        )


def small(report: Report) -> None:
    report.table(
        "Fit and predict on the 150 irises, in ms", "Estimator", "scikit-learn", "netsharp", "Target: 20"
    )
    X, y = iris()[:2]
    for name in SMALL:
        best = {}
        for library in ("sklearn", "netsharp"):
            times = []
            for _ in range(10):
                started = perf_counter()
                with warnings.catch_warnings(action="ignore"):
                    estimator_of(library, name)().fit(X, y).predict(X)
                times.append(1000 * (perf_counter() - started))
            best[library] = min(times)
        report.row(name, *(f"{time:.2f}" for time in best.values()), verdict(best["netsharp"] < 20))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", default=["*"], help=f"patterns for: {', '.join(JOBS)}, small")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    options = parser.parse_args()
    report = Report(description())
    report.table(
        "Learners, in seconds",
        "Job",
        "Phase",
        "Fastest peer",
        "Peer",
        "netsharp",
        "Ratio",
        "Check",
        "Accuracy",
        "Target",
    )
    for name, job in JOBS.items():
        if any(fnmatch(name, pattern) for pattern in options.jobs):
            with report.surviving(name):
                race(report, name, job, options.peers)
    if any(fnmatch("small", pattern) for pattern in options.jobs):
        small(report)
    report.print_notes()
    raise SystemExit(report.failed)


if __name__ == "__main__":
    main()
