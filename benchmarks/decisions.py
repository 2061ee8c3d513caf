"""Prediction intervals beside MAPIE, and reasons beside shap. The second needs an idle machine.

    python -m benchmarks.decisions intervals [--seed 1]      about two minutes
    python -m benchmarks.decisions reasons                   about five minutes

The tables and their splits are those of `benchmarks.tables`, and the model is the default one.

MAPIE conformalises three LightGBM quantile models on a fifth of the training rows.

shap explains the same compiled model, against the same typical rows, with its permutation and its kernel
explainer. An error is the RMS distance from the values that 300 orders for each typical row give, as a share
of their RMS size. shap's budget grows until its error is as low as ours, and its time at that error is
interpolated. The last column is for 100 training rows as shap's background, which is its default.
"""

import argparse
import logging
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

import netsharp as ns
from benchmarks import machine
from benchmarks.report import Report
from benchmarks.tables import WITH_NUMBERS, read
from netsharp.data import Dataset

LEVEL = 0.9
EXPLAINED = ["adult", "telco-churn", "caravans", "california", "wine-white", "delays", "loans", "robot-arm"]
ROWS, ORDERS_FOR_TRUTH = 20, 150


def intervals(report: Report, seed: int) -> None:
    import lightgbm
    from mapie.regression import ConformalizedQuantileRegressor

    report.table("90% intervals", "Table", "Test rows", "Inside", "MAPIE's", "Mean width", "MAPIE's", "Ratio")
    for table in WITH_NUMBERS:
        X, y, is_test = read(table, seed)
        ours = ns.train(X[~is_test], y[~is_test], task="regress").model.predict_interval(X[is_test], LEVEL)
        X, (fitted, spare) = (
            X.set_axis(range(X.shape[1]), axis=1),
            np.split(rows := np.flatnonzero(~is_test), [len(rows) * 4 // 5]),
        )
        peer = ConformalizedQuantileRegressor(
            lightgbm.LGBMRegressor(objective="quantile", alpha=0.5, verbose=-1), LEVEL
        )
        peer.fit(X.iloc[fitted], y[fitted]).conformalize(X.iloc[spare], y[spare])
        both = ours, peer.predict_interval(X[is_test])[1][..., 0].T
        inside = [f"{np.mean((lower <= y[is_test]) & (y[is_test] <= upper)):.1%}" for lower, upper in both]
        widths = [np.mean(upper - lower) for lower, upper in both]
        report.row(
            table,
            f"{is_test.sum():,}",
            *inside,
            *(f"{x:,.4g}" if x < 1e3 else f"{x:,.0f}" for x in widths),
            f"{widths[0] / widths[1]:.2f}",
        )


def timed(explain: Callable[[], np.ndarray], truth: np.ndarray) -> tuple[float, float]:
    """The error, and the milliseconds for a row."""
    started = time.perf_counter()
    values = explain()
    seconds = time.perf_counter() - started
    return np.sqrt(np.mean((values - truth) ** 2) / np.mean(truth**2)), 1000 * seconds / len(truth)


def time_to_reach(
    error: float, explain: Callable[[int], np.ndarray], budget: int, truth: np.ndarray
) -> float:
    explain(budget)  # shap compiles its loops
    found = [timed(partial(explain, budget), truth)]
    while found[-1][0] > error and found[-1][1] < 2000:
        found.append(timed(partial(explain, budget := 2 * budget), truth))
    errors, times = np.log(np.maximum(found[-2:][::-1], 1e-9)).T
    return float(np.exp(np.interp(np.log(error), errors, times)))


def race(model: ns.Model, features: np.ndarray, training: np.ndarray) -> list[str]:
    import shap

    def answers(rows: np.ndarray) -> np.ndarray:
        outputs = model.predictor.run(np.asarray(rows, np.float32))
        return (
            outputs["probabilities"][:, model.schema.positive]
            if model.schema.classes
            else outputs["prediction"]
        )

    def truth_for(background: np.ndarray, pairs: int) -> np.ndarray:
        rng, total = np.random.default_rng(1), np.zeros(features.shape)
        for start in background:
            places = rng.random((pairs, width)).argsort()
            places = np.vstack([places, width - 1 - places])
            for row, values in zip(features, total, strict=True):
                mixed = np.where(places[:, None] < np.arange(width + 1)[:, None], row, start)
                steps = np.diff(answers(mixed.reshape(-1, width)).reshape(mixed.shape[:2]).astype(float))
                values += np.take_along_axis(steps, places, 1).mean(0)
        return total / len(background)

    def by_permutation(background: np.ndarray, budget: int) -> np.ndarray:
        explainer = shap.PermutationExplainer(answers, shap.maskers.Independent(background), seed=0)
        return explainer(features, max_evals=budget, silent=True).values

    def by_kernel(budget: int) -> np.ndarray:
        return shap.KernelExplainer(answers, typical).shap_values(
            features, nsamples=budget, l1_reg=0, silent=True
        )

    dataset = Dataset(features, columns=model.schema.columns)
    typical, width = model.schema.background, features.shape[1]
    truth, least = truth_for(typical, ORDERS_FOR_TRUTH), 2 * width + 1
    error, ours = min(
        (timed(lambda: model.reasons(dataset).values, truth) for _ in range(3)), key=lambda x: x[1]
    )
    theirs = [
        time_to_reach(error, explain, least, truth)
        for explain in (partial(by_permutation, typical), by_kernel)
    ]
    usual = time_to_reach(error, partial(by_permutation, training), least, truth_for(training, 30))
    return [
        str(width),
        f"{error:.1%}",
        f"{ours:.2f}",
        *(f"{x:.1f}; {x / ours:.1f}x" for x in (*theirs, usual)),
    ]


def reasons(report: Report, seed: int) -> None:
    headings = "Table", "Columns", "Error", "netsharp", "Permutation", "Kernel", "Permutation, 100 rows"
    report.table("Milliseconds for a row, at equal error", *headings)
    for table in EXPLAINED:
        X, y, is_test = read(table, seed)
        model = ns.train(
            X[~is_test], y[~is_test], task="regress" if table in WITH_NUMBERS else "classify"
        ).model
        features, training = (
            model.dataset(x).features.astype(np.float32) for x in (X[is_test][:ROWS], X[~is_test][:100])
        )
        report.row(table, *race(model, features, training))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["intervals", "reasons"])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    {"intervals": intervals, "reasons": reasons}[options.part](Report(machine.description()), options.seed)


if __name__ == "__main__":
    main()
