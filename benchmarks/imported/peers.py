"""The peers, which run in a process of their own: OpenVINO crashes on some files."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.inference import call_seconds, runtime

sys.modules["openvino_telemetry"] = None  # OpenVINO then reports nothing to its makers
import openvino  # noqa: E402


def with_openvino(path: Path, threads: int) -> Callable[[Any], Any]:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    infer = partial(request.infer, share_inputs=True)
    return lambda X: infer({"input": X})[0]


PEERS = {"ONNX Runtime": runtime, "OpenVINO": with_openvino}


def peer_seconds(peer: str, path: Path, threads: int, X: Any, expected: Any) -> float:
    predict = PEERS[peer](path, threads)  # for one turn only, since its idle threads spin
    np.testing.assert_allclose(predict(X), expected, atol=1e-4 * np.abs(expected).max())
    return call_seconds(predict, X)
