"""Prediction from Python, beside PyTorch and ONNX Runtime."""

import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch

from benchmarks.inference import ROUNDS, call_seconds, runtime
from benchmarks.machine import CORES
from benchmarks.onnx_files import write_unchecked
from benchmarks.report import Report
from benchmarks.sequences.cases import Case
from benchmarks.sequences.contenders import trainer_for
from benchmarks.sequences.with_torch import twin


def measure_prediction(report: Report, cases: Mapping[int, Case]) -> None:
    columns = "netsharp", "PyTorch", "ONNX Runtime, PyTorch's export", "ONNX Runtime, netsharp's", "Ratio"
    report.table("Prediction, in microseconds a call", "Number", "Net", "Steps", "Rows", *columns)
    ratios: dict[bool, list[float]] = {True: [], False: []}
    for number, case in cases.items():
        for rows in sorted({1, case.batch_size}):
            with report.surviving(str(number)), tempfile.TemporaryDirectory() as folder:
                ours, *theirs = seconds = _seconds(case, rows, Path(folder))
                ratios[rows == 1].append(ratio := min(theirs) / ours)
                times = (f"{1e6 * x:,.0f}" for x in seconds)
                report.row(number, case.name, case.length, rows, *times, f"{ratio:.2f}x")
    for is_one_row, found in ratios.items():
        if found:
            where = "one row" if is_one_row else "a batch"
            report.note(f"The geometric mean is {geometric_mean(found):.2f}x on {where}.")


def _seconds(case: Case, rows: int, folder: Path) -> list[float]:
    X, _ = case.data(rows)
    X = X.astype(np.int32) if case.vocabulary else X
    model, network = trainer_for(case).model(X), twin(case).eval()
    files = folder / "theirs.onnx", folder / "ours.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, torch.from_numpy(X), files[0], input_names=["input"], dynamo=False)
    write_unchecked(model, files[1])

    @torch.inference_mode()
    def with_torch(X: np.ndarray) -> np.ndarray:
        return network(torch.from_numpy(X)).numpy()

    def torch_seconds(threads: int) -> float:
        torch.set_num_threads(threads)
        return call_seconds(with_torch, X)

    expected = model.run(X)["output"]
    for predict in (with_torch, *(runtime(file, 1) for file in files)):
        np.testing.assert_allclose(predict(X), expected, atol=1e-4 * np.abs(expected).max())
    rounds = [
        [
            call_seconds(model.run, X),
            min(map(torch_seconds, {1, CORES})),
            *(min(call_seconds(runtime(file, threads), X) for threads in {1, CORES}) for file in files),
        ]
        for _ in range(ROUNDS)
    ]
    return list(np.min(rounds, 0))
