"""Prediction from Python beside ONNX Runtime, on our own export of the same model. Run it on an idle machine.

    python -m benchmarks.inference                      every model
    python -m benchmarks.inference lenet cnn --save inference.json
    python -m benchmarks.inference --drawn 3            the 40 networks of `benchmarks.drawn --seed 3`

It needs the `benchmark` extra, and NETSHARP_DATA with mnist/, cats-dogs.zip and tables/telco-churn.csv.

- Each call is `predict_proba` (for a regressor, `predict`) or `session.run` for that one output. Both start
  from the same object: a float32 array, uint8 photos, or for telco a dict or a Polars frame.
- ONNX Runtime has all its graph optimisations and flushes denormals. It gets the best of one thread and all,
  and of the whole batch at once and in pieces, which keep a convolution's maps in the cache.
- The contenders take turns, and each gets the best of its rounds. The answers must agree to 1e-4.
- `netsharp predict` is the whole command on 100 rows of a CSV file, with a warm compile cache.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import polars as pl

import netsharp as ns
from benchmarks import machine
from benchmarks.datasets import FOLDER, PHOTO_ARCHIVE, REPOSITORY, mnist, training_data
from benchmarks.drawn import DRAWN, draw_task
from benchmarks.networks import perceptron
from benchmarks.onnx_files import write_unchecked
from benchmarks.processes import NETSHARP, REPEATS, run_command
from benchmarks.report import Report, verdict
from netsharp.data.photos import find_photos
from netsharp.data.schema import ImageFormat

BATCH, TRAINING_ROWS, COMMAND_ROWS = 1000, 2000, 100
ROUNDS, SECONDS_A_ROUND = 3, 0.15
PIECES = (16, 128)
COMMAND_TARGET = 1.0
TELCO = FOLDER / "tables" / "telco-churn.csv"
TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}


class Case(NamedTuple):
    data: Callable[[], tuple[Any, Any]]
    net: Any
    targets: tuple[float | None, float | None]
    """How many times as fast as ONNX Runtime, on one row and on a batch."""
    estimator: str = "NeuralNetClassifier"
    batch: int = BATCH


def digits() -> tuple[Any, Any]:
    pixels, labels = mnist("t10k")
    return pixels.astype(np.float32), labels


def signs() -> tuple[Any, Any]:
    features, numbers = training_data("regression")
    return features, numbers > 0


def telco() -> tuple[Any, Any]:
    table = pl.read_csv(TELCO, null_values=" ")
    return table.drop("customerID", "Churn"), table["Churn"]


def photos() -> tuple[Any, Any]:
    dataset = find_photos(PHOTO_ARCHIVE, labelled=True).decoded(ImageFormat(3, 32, 32, channels_last=True))
    order = np.random.default_rng(0).permutation(dataset.rows)
    return dataset.features.reshape(-1, 32, 32, 3)[order], np.asarray(dataset.labels)[order]


CASES = {
    "784-100-10": Case(digits, perceptron(784, 100, 10).net_sharp(), (2, 1.3)),
    "784-100-10-dense": Case(partial(training_data, "dense"), perceptron(784, 100, 10).net_sharp(), (2, 1.3)),
    "20-64-64-1": Case(
        partial(training_data, "regression"),
        perceptron(20, 64, 64, 1).net_sharp(),
        (2, 1.3),
        "NeuralNetRegressor",
    ),
    "lenet": Case(digits, REPOSITORY / "examples" / "lenet.nn", (None, 1)),
    "ensemble": Case(signs, None, (None, 1.3)),
    "telco": Case(telco, None, (None, 1.3)),
    "cnn": Case(photos, "cnn", (None, 1)),
}


def drawn_cases(seed: int) -> dict[str, Case]:
    tasks = [draw_task(seed, number)[0] for number in range(DRAWN)]
    return {
        f"{number}: {task.net.name}": Case(
            partial(training_data, task.data),
            task.net.net_sharp(),
            (None, None),
            "NeuralNetClassifier" if task.classifies else "NeuralNetRegressor",
            max(2, task.batch_size),
        )
        for number, task in enumerate(tasks)
    }


def measure_calls(report: Report, name: str, case: Case, folder: Path) -> list[float]:
    """Gives the ratios for `ns.load`."""
    saved, exported, found = folder / "model.netsharp", folder / "model.onnx", []
    X, y = case.data()
    estimator = getattr(ns, case.estimator)(net=case.net, epochs=1, learning_rate=1e-6, random_state=0)
    estimator.fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS]).save(saved)
    write_unchecked(estimator.model_, exported)
    method = "predict_proba" if hasattr(estimator, "predict_proba") else "predict"
    ours = [getattr(ns.load(saved), method), getattr(estimator, method)]

    for rows, target in zip((1, case.batch), case.targets, strict=True):
        given = X[:1].to_dicts() if rows == 1 and isinstance(X, pl.DataFrame) else X[:rows]
        rounds = []
        for _ in range(ROUNDS):
            # A session lasts for one turn, since its idle threads spin on the cores that the others need.
            theirs = min(_runtime_seconds(exported, threads, given) for threads in {1, machine.CORES})
            rounds.append([*(call_seconds(predict, given) for predict in ours), theirs])
        expected = ours[0](given)
        np.testing.assert_allclose(runtime(exported, 1)(given), expected, atol=1e-4 * np.abs(expected).max())
        loaded, fitted, theirs = np.min(rounds, 0)
        ratios = f"{theirs / loaded:.2f}x, {theirs / fitted:.2f}x"
        result = (f"{target}x", verdict(bool(theirs / max(loaded, fitted) >= target))) if target else ("", "")
        report.row(
            name, f"{rows:,}", *(f"{1e6 * x:,.1f} µs" for x in (loaded, fitted, theirs)), ratios, *result
        )
        found.append(theirs / loaded)
    return found


def measure_command(report: Report, folder: Path) -> None:
    model, rows = folder / "command.netsharp", folder / "rows.csv"
    X, y = telco()
    ns.NeuralNetClassifier(epochs=1, random_state=0).fit(X, y).save(model)
    X[:COMMAND_ROWS].write_csv(rows)
    # The first run fills the cache.
    best = min(
        run_command([NETSHARP, "predict", str(model), str(rows)], {}).seconds for _ in range(1 + REPEATS)
    )
    report.row(
        "`netsharp predict`", f"{best:.2f} s", f"{COMMAND_TARGET:.0f} s", verdict(best < COMMAND_TARGET)
    )


def _runtime_seconds(path: Path, threads: int, X: Any) -> float:
    predict = runtime(path, threads)

    def in_pieces(size: int, X: Any) -> Any:
        return np.concatenate([predict(X[start : start + size]) for start in range(0, len(X), size)])

    ways = [predict, *(partial(in_pieces, size) for size in PIECES if size < len(X))]
    return min(call_seconds(way, X) for way in ways)


def runtime(path: Path, threads: int) -> Callable[[Any], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    run = partial(session.run, [session.get_outputs()[-1].name])
    if session.get_inputs()[0].name == "input":
        return lambda X: run({"input": X})[0]
    types = [(x.name, TYPES[x.type]) for x in session.get_inputs()]

    def on_table(X: Any) -> Any:
        if isinstance(X, list):
            return run({name: np.array([[X[0][name]]], dtype) for name, dtype in types})[0]
        return run({name: X[name].to_numpy().astype(dtype, copy=False)[:, None] for name, dtype in types})[0]

    return on_table


def call_seconds(predict: Callable[[Any], Any], X: Any) -> float:
    """For a call: the mean of the fastest of several runs, each of about a tenth of the round."""
    predict(X)
    calls, best, deadline = 1, np.inf, time.perf_counter() + SECONDS_A_ROUND
    while best == np.inf or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(calls):
            predict(X)
        best = min(best, (time.perf_counter() - start) / calls)
        calls = max(1, int(SECONDS_A_ROUND / 10 / best))
    return best


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of: {' '.join(CASES)} command")
    parser.add_argument("--save", type=Path, help="keep the tables, for `python -m benchmarks --show`")
    parser.add_argument("--drawn", type=int, metavar="SEED", help="random networks instead")
    arguments = parser.parse_args()
    cases = CASES if arguments.drawn is None else drawn_cases(arguments.drawn)
    chosen, ratios = arguments.rows or [*cases, "command"], []
    if unknown := set(chosen) - {*cases, "command"}:
        parser.error(f"there is no row {unknown.pop()}")
    warnings.simplefilter("ignore")  # a single epoch is all that a timing needs
    report = Report(f"{machine.description()} ONNX Runtime {onnxruntime.__version__}.", arguments.save)
    with tempfile.TemporaryDirectory() as folder:
        columns = "`ns.load`", "Estimator", "ONNX Runtime", "Speed-up", "Target", "Result"
        report.table("Prediction from Python", "Model", "Rows", *columns)
        for name in filter(cases.__contains__, chosen):
            with report.surviving(name):
                ratios.append(measure_calls(report, name, cases[name], Path(folder)))
        if ratios:
            one, many = map(geometric_mean, zip(*ratios, strict=True))
            report.note(f"The geometric mean is {one:.2f}x on one row and {many:.2f}x on a batch.")
        if "command" in chosen:
            report.table("The whole command", "Command", "Time", "Target", "Result")
            with report.surviving("command"):
                measure_command(report, Path(folder))
    report.print_notes()
    return int(report.failed)


if __name__ == "__main__":
    raise SystemExit(main())
