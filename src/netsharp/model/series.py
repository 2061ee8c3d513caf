"""Telling series from other data: each row has two axes, [steps, channels], and is not a photo's bytes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from netsharp.backends.ragged import Ragged, lengths_name, rows_as_list
from netsharp.data.dataset import Dataset, TensorSpec
from netsharp.data.formats import is_ts
from netsharp.data.formats.arrays import array_header, array_names
from netsharp.data.formats.ts import read_ts
from netsharp.errors import NetsharpError
from netsharp.graph import Shape
from netsharp.graph.padding import STEPS
from netsharp.model.arrays import as_array
from netsharp.model.sources import read_tensors, stored_row_shape
from netsharp.model.tensors import INPUT, as_tensors


def as_series(X: Any, origin: str = "X") -> Dataset | None:
    """Take an array of three axes, or a list or column of rows of two, as series. Give None for all else."""
    X = rows_as_list(X)
    is_list = isinstance(X, list)
    if not (getattr(X, "ndim", 0) == 3 or (is_list and X and _has_two_axes(X[0]))):
        return None
    if is_list and len({(len(row), np.size(row[:1])) if _has_two_axes(row) else () for row in X}) > 1:
        spec = _spec((STEPS, np.shape(X[0][:1])[1]))
    else:
        X = as_array(X)
        if 0 in X.shape[1:]:
            raise NetsharpError(f"{origin} is of shape {list(X.shape)}, but a row needs a step and a channel")
        spec = _spec(X.shape[1:])
    return replace(Dataset.of_tensors(as_tensors(X, [spec], origin), origin), is_series=True)


def read_series(path: Path, labelled: bool) -> Dataset | None:
    """Read a file of series, or give None if it holds something else."""
    if is_ts(path):
        rows, labels, are_classes = read_ts(path, labelled)
        series = as_series(rows, path.name)
        assert series
        return replace(series, labels=labels, labels_are_classes=are_classes)
    if not (path.is_file() and {"X", "x"} & set(array_names(path))):
        return None
    shape = stored_row_shape(path, "X")
    if len(shape) != 2:
        return None
    if shape[0] != STEPS and (shape[0] == shape[1] or array_header(path, "X")[1] == np.uint8):
        return None  # these are pictures, such as MNIST's, whose pixels are read as a table
    return replace(read_tensors(path, [_spec(shape)], labelled), is_series=True)


def as_table(dataset: Dataset) -> Dataset:
    """Make each value of a series a feature, for a learner that knows nothing of steps."""
    if not dataset.tensors:
        return dataset
    (series,) = dataset.tensors.values()
    if isinstance(series, Ragged):
        raise NetsharpError(
            "the rows differ in length, so they can't be a table's rows; train the default network or a "
            "module on them, or pad them with NaN"
        )
    return replace(dataset, features=series.reshape(dataset.rows, -1), tensors={}, is_series=False)


def _has_two_axes(row: Any) -> bool:
    return bool(row) and np.ndim(row[0]) == 1 if isinstance(row, list) else getattr(row, "ndim", 0) == 2


def _spec(shape: Shape) -> TensorSpec:
    return TensorSpec(INPUT, shape, lengths=lengths_name(INPUT) if shape[0] == STEPS else None, gaps=True)
