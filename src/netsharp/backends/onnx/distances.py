"""Distances to fixed points, without an array of [rows, points, columns]."""

from typing import TypeAlias

import numpy as np

from netsharp.backends.onnx import layout
from netsharp.backends.onnx.functions import cast
from netsharp.backends.onnx.values import Value, apply, constant, integers
from netsharp.graph.neighbours import Metric

Searches: TypeAlias = dict[tuple[Value, Value, int, Metric], dict[str, Value]]
"""The results of `nearest`, by its arguments, so that each search is written once."""


def squared(rows: Value, points: Value) -> Value:
    """The squared distances of rows to points. They come from products, with digits to spare in float64."""
    centre = constant(points.array.mean(0, np.float64).astype(np.float32), np.float64)
    rows, centred = (apply("Sub", cast(x, np.float64), centre) for x in (rows, points))
    norms = constant([np.square(point - centre.array).sum() for point in points.array])
    shape = (rows.shape[0], points.shape[0])
    rest = apply("Gemm", rows, centred, norms, shape=shape, alpha=-2.0, transB=1)
    own = apply("ReduceSumSquare", rows, shape=(shape[0], 1), axes=[1])
    return cast(apply("Abs", apply("Add", rest, own)), np.float32)


def nearest(rows: Value, points: Value, k: int, metric: Metric) -> dict[str, Value]:
    if metric == "euclidean":
        to_all = squared(rows, points)
    else:
        row = Value("Parameter", (), rows.shape[1:], rows.dtype, name="row")
        body = _between(points, row, metric)
        to_all = apply("Scan", rows, shape=(rows.shape[0], points.shape[0]), body=body, num_scan_inputs=1)
    positions = apply("TopK", to_all, integers([k]), shape=(rows.shape[0], k), dtype=np.int64, largest=0)
    # Again from differences, so that a row is at exactly 0 from its copy.
    distances = _between(
        layout.take(points, positions), layout.reshape(rows, (rows.shape[0], 1, rows.shape[1])), metric
    )
    return {"distances": distances, "positions": cast(positions, np.int32)}


def _between(many: Value, one: Value, metric: Metric) -> Value:
    differences = apply("Sub", cast(many, np.float64), cast(one, np.float64))
    reducer = "ReduceSumSquare" if metric == "euclidean" else "ReduceL1"
    return cast(apply(reducer, differences, shape=many.shape[:-1], axes=[-1], keepdims=0), np.float32)
