"""The default network on seven public tables, beside scikit-learn's defaults.

    python -m benchmarks.tables                                all of them, in about four minutes
    python -m benchmarks.tables titanic concrete --seeds 1 --threads 1

The folder that NETSHARP_DATA names must have the CSV files in tables/. Every fifth row is a test row, and
each figure is the mean over the seeds. Every learner gets the same frame, without ID and free-text columns.
HistGradientBoosting takes categories and gaps as they are; the MLP gets one-hot categories, medians for
gaps, and standardised numbers and targets. Times are those of `fit`, and the first seed's includes compiling
unless the cache has the code.
"""

import argparse
import time
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import netsharp as ns
from benchmarks import machine
from benchmarks.datasets import FOLDER
from benchmarks.report import Report


@dataclass(frozen=True)
class Table:
    label: str | None
    """None for the last column of a file with no header."""
    measure: Literal["AUC", "accuracy", "RMSE"]
    left_out: tuple[str, ...] = ()


TABLES = {
    "adult-train": Table(None, "AUC"),
    "telco-churn": Table("Churn", "AUC", ("customerID",)),
    "titanic": Table("Survived", "AUC", ("PassengerId", "Name", "Ticket", "Cabin")),
    "letters": Table("letter", "accuracy"),
    "california-housing": Table("median_house_value", "RMSE"),
    "concrete": Table("strength", "RMSE"),
    "wine-white": Table("quality", "RMSE"),
}


def read(name: str) -> tuple[pd.DataFrame, pd.Series]:
    table = TABLES[name]
    path = FOLDER / "tables" / f"{name}.csv"
    frame = pd.read_csv(path, header=0 if table.label else None, skipinitialspace=True).rename(columns=str)
    labels = frame.pop(table.label or frame.columns[-1])
    frame = frame.drop(columns=list(table.left_out))
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category")), labels


def learners(is_regression: bool, seed: int, threads: int | None) -> dict[str, Any]:
    ours = ns.NeuralNetRegressor if is_regression else ns.NeuralNetClassifier
    boosting = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    mlp = (
        TransformedTargetRegressor(MLPRegressor(random_state=seed), transformer=StandardScaler())
        if is_regression
        else MLPClassifier(random_state=seed)
    )
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoding = make_column_transformer(
        (one_hot, make_column_selector(dtype_include="category")),
        remainder=make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
    )
    return {
        "netsharp": ours(random_state=seed, n_jobs=threads),
        "HistGradientBoosting": boosting(random_state=seed),
        "MLP": make_pipeline(encoding, mlp),
    }


def measure(learner: Any, table: Table, X: pd.DataFrame, y: pd.Series) -> tuple[float, float, float]:
    """The score, the log loss (NaN for regression), and the seconds to fit."""
    is_test = np.arange(len(y)) % 5 == 4
    started = time.perf_counter()
    learner.fit(X[~is_test], y[~is_test])
    seconds = time.perf_counter() - started
    X, y = X[is_test], y[is_test]
    if table.measure == "RMSE":
        return metrics.root_mean_squared_error(y, learner.predict(X)), np.nan, seconds
    probabilities = learner.predict_proba(X)
    if table.measure == "AUC":
        score = metrics.roc_auc_score(y == learner.classes_[1], probabilities[:, 1])
    else:
        score = metrics.accuracy_score(y, learner.predict(X))
    return score, metrics.log_loss(y, probabilities, labels=learner.classes_), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help=f"some of {', '.join(TABLES)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"there is no table {', '.join(sorted(unknown))}; choose from {', '.join(TABLES)}")
    warnings.simplefilter("ignore", ConvergenceWarning)

    report = Report(machine.description())
    report.table("Tables", "Table", "Measure", "Learner", "Score", "Log loss", "Fit, s")
    for name in options.tables or TABLES:
        table, (X, y) = TABLES[name], read(name)
        by_seed = [learners(table.measure == "RMSE", seed, options.threads) for seed in range(options.seeds)]
        for learner in ["netsharp"] if options.alone else by_seed[0]:
            with threadpool_limits(options.threads):
                score, loss, seconds = np.mean([measure(each[learner], table, X, y) for each in by_seed], 0)
            shown_loss = "" if np.isnan(loss) else f"{loss:.3f}"
            report.row(name, table.measure, learner, f"{score:,.5g}", shown_loss, f"{seconds:.1f}")


if __name__ == "__main__":
    main()
