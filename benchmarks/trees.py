"""Boosted trees beside LightGBM, XGBoost and HistGradientBoosting, at equal test loss, on an idle machine.

    python -m benchmarks.trees                      1,000 to 1,000,000 rows, in about twenty minutes
    python -m benchmarks.trees 5000 --avx2          one size, with narrower vectors

- The tables are made up: 30 columns, of which 12 act through rules, curves and products, with noise.
- All grow trees of 31 leaves at a rate of 0.1, and keep their other defaults.
- The goal is the least test loss that all of them reach within 300 rounds, plus 0.5%. Each is timed over a
  whole `fit` of the fewest rounds that reach it, with its code already compiled.
- Prediction is timed on LightGBM's model, in each program that can open it.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnxruntime
import xgboost
from sklearn import ensemble, metrics

import netsharp as ns
from benchmarks import machine
from benchmarks.report import Report

COLUMNS, TEST_ROWS, LEAVES, RATE = 30, 20_000, 31, 0.1
ROUNDS = (10, 14, 20, 28, 40, 56, 80, 110, 150, 210, 300)
TASKS = ("number", "two classes", "five classes")


def table(rows: int, task: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, COLUMNS)).astype(np.float32)
    X[:, 20:] = X[:, 20:].round()
    x = X.T
    signal = 2 * (x[0] > 0.3) * (x[1] < 0.5) + np.sin(2 * x[2]) + x[3] * x[4] / 2 + np.abs(x[5]) + x[20] / 2
    signal += x[6:11].sum(0) / 4 + rng.normal(0, 0.7, rows)
    return X, signal if task == "number" else np.digitize(
        signal, [1.3] if task == "two classes" else [0, 1, 2, 3]
    )


def learners(task: str) -> dict[str, Callable[[int], Any]]:
    """Each makes an estimator of so many rounds."""
    kind, common = "Regressor" if task == "number" else "Classifier", {"learning_rate": RATE}
    alike = {"max_leaf_nodes": LEAVES, "early_stopping": False, **common}
    by_leaves = {"max_leaves": LEAVES, "max_depth": 0, "grow_policy": "lossguide", **common}
    return {
        "netsharp": lambda n: getattr(ns, f"GradientBoosting{kind}")(max_iter=n, **alike),
        "LightGBM": lambda n: getattr(lightgbm, f"LGBM{kind}")(n_estimators=n, verbose=-1, **common),
        "XGBoost": lambda n: getattr(xgboost, f"XGB{kind}")(n_estimators=n, **by_leaves),
        "HistGradientBoosting": lambda n: getattr(ensemble, f"HistGradientBoosting{kind}")(
            max_iter=n, **alike
        ),
    }


def loss_curve(name: str, make: Callable[[int], Any], task: str, training: Any, test: Any) -> list[float]:
    """The test loss after each of ROUNDS."""
    X, y = test
    method = "predict" if task == "number" else "predict_proba"
    if name == "netsharp":
        answers = [getattr(make(n).fit(*training), method)(X) for n in ROUNDS]
    elif name == "HistGradientBoosting":
        stages = getattr(make(ROUNDS[-1]).fit(*training), f"staged_{method}")(X)
        answers = [found for n, found in enumerate(stages, 1) if n in ROUNDS]
    else:
        predict = getattr(make(ROUNDS[-1]).fit(*training), method)
        limits = ({"num_iteration": n} if name == "LightGBM" else {"iteration_range": (0, n)} for n in ROUNDS)
        answers = [predict(X, **limit) for limit in limits]
    return [
        (metrics.root_mean_squared_error if task == "number" else metrics.log_loss)(y, x) for x in answers
    ]


def best_seconds(call: Callable[[], object], budget: float) -> float:
    times: list[float] = []
    while sum(times) < budget:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def measure_fit(report: Report, rows: int, task: str) -> None:
    training, test, makers = table(rows, task, 0), table(TEST_ROWS, task, 1), learners(task)
    curves = {name: loss_curve(name, make, task, training, test) for name, make in makers.items()}
    goal, seconds = 1.005 * max(map(min, curves.values())), {}
    for name, curve in curves.items():
        rounds = next(n for n, loss in zip(ROUNDS, curve, strict=True) if loss <= goal)
        seconds[name] = best_seconds(partial(makers[name](rounds).fit, *training), 0.4)
    ours, *peers = seconds.values()
    report.row(
        f"{rows:,}", task, f"{goal:.3f}", *(f"{x:.3g}" for x in seconds.values()), f"{min(peers) / ours:.1f}x"
    )


def as_onnx(booster: lightgbm.Booster) -> bytes:
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    return convert_lightgbm(
        booster, initial_types=[("x", FloatTensorType([None, COLUMNS]))]
    ).SerializeToString()


def measure_prediction(report: Report, trees: int, leaves: int, folder: Path) -> None:
    X, y = table(TEST_ROWS, "number", 0)
    booster = lightgbm.LGBMRegressor(n_estimators=trees, num_leaves=leaves, verbose=-1).fit(X, y).booster_
    booster.save_model(path := folder / "model.txt")
    session = onnxruntime.InferenceSession(as_onnx(booster))
    calls = [ns.load(path).predict, booster.predict, lambda x: session.run(None, {"x": x})[0].ravel()]
    for rows in (X[:1], X[:100], X):
        for call in calls:
            np.testing.assert_allclose(call(rows), booster.predict(rows), atol=1e-4)
        ours, *peers = times = [best_seconds(partial(call, rows), 0.3) for call in calls]
        cells = (f"{x * 1e6:,.1f}" for x in times)
        report.row(f"{trees} of {leaves} leaves", f"{len(rows):,}", *cells, f"{min(peers) / ours:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", type=int, default=[1000, 10_000, 100_000, 1_000_000])
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=TASKS)
    parser.add_argument("--avx2", action="store_true", help="use no wider vectors")
    options = parser.parse_args()
    if options.avx2:
        machine.limit_to_avx2()
    report = Report(machine.description())
    report.table("Fitting, in seconds", "Rows", "Label", "Test loss", *learners("number"), "Ratio")
    for rows in options.rows:
        for task in options.tasks:
            measure_fit(report, rows, task)
    report.table("Prediction, in µs a call", "Trees", "Rows", "netsharp", "LightGBM", "ONNX Runtime", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for trees, leaves in ((100, 31), (500, 15), (300, 63), (100, 255)):
            measure_prediction(report, trees, leaves, Path(folder))


if __name__ == "__main__":
    main()
