"""Arrays of numbers as a table's features. They are checked, and copied only if they must be."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.data.columns.codes import NO_FILLS, TOO_LARGE
from netsharp.data.dataset import Features, is_sparse
from netsharp.data.header import Header
from netsharp.data.origins import less_origins
from netsharp.data.schema import are_zeros_and_ones
from netsharp.errors import NetsharpError
from netsharp.forking import to_numpy
from netsharp.graph import Array
from netsharp.model.schema import Schema

_CACHED_VALUES = 1 << 18
"""Checks take this many values at a time, so that their temporaries stay in the processor's cache."""
_FEW_VALUES = 4096
_BYTES, _FLOATS = np.dtype(np.uint8), np.dtype(np.float32)


def require_finite(
    features: Features, names: Sequence[str] | None, original: Features, allows_gaps: bool = True
) -> None:
    """Refuse infinity, and NaN unless gaps are allowed. The message shows the cell as it is in `original`."""
    if features.dtype == _BYTES:
        return
    flat = features.data if is_sparse(features) else features.ravel()
    if len(flat) <= _FEW_VALUES and math.isfinite(np.vdot(flat, flat)):
        return
    for start in range(0, len(flat), _CACHED_VALUES):
        part = flat[start : start + _CACHED_VALUES]
        unusable = np.isinf(part) if allows_gaps else ~np.isfinite(part)
        if unusable.any():
            at = start + int(unusable.argmax())
            row, column = divmod(at, features.shape[1])
            if is_sparse(features):
                row, column = int(features.indptr.searchsorted(at, "right")) - 1, int(features.indices[at])
            header = Header(names or (), bool(names), "X")
            place = header.place(column, row, str(original[row, column]))
            problem = NO_FILLS if np.isnan(flat[at]) else f"is {original[row, column]}, {TOO_LARGE}"
            raise NetsharpError(place, f" {problem}")


def is_ready(X: Any, schema: Schema | None) -> bool:
    """Whether X can be the features as it stands, with no conversion."""
    return (
        type(X) is np.ndarray
        and X.ndim == 2
        and (X.dtype is _FLOATS or X.dtype is _BYTES)
        and X.flags.c_contiguous
        and (0 < X.shape[1] == schema.feature_count and schema.is_plain if schema else X.shape[1] > 0)
        and not (schema and schema.bounded and not is_within_bounds(X, schema))
    )


def is_within_bounds(features: Array, schema: Schema) -> bool:
    """Whether Booleans are 0 or 1, and percentages are shares. If not, the readers of cells say why."""
    return all(
        are_zeros_and_ones(features[:, at])
        if column.kind == "boolean"
        else not (np.abs(features[:, at] + np.float64(column.origin)) >= column.limit).any()
        for at, column in schema.bounded.items()
    )


def allows_gaps(schema: Schema | None) -> bool:
    return schema is None or schema.takes_gaps


def from_sparse(X: Any, schema: Schema | None) -> Dataset:
    from scipy import sparse

    check_shape(X)
    try:
        if hasattr(X, "check_format"):  # SciPy trusts the indices that it is given, and so does machine code
            X = type(X)(X)
            X.check_format()
    except ValueError as error:
        raise NetsharpError(f"X is a broken sparse matrix: {error}; build it again") from None
    given = sparse.csr_array(X)
    with np.errstate(over="ignore"):
        features = given.astype(np.float32, copy=not given.has_canonical_format)
    features.sum_duplicates()
    require_finite(features, None, given, allows_gaps(schema))
    if schema and not schema.is_plain:
        raise NetsharpError("X is sparse, but the model was trained on a table with other than plain numbers")
    return Dataset(features)


def is_real(dtype: Any) -> bool:
    """Whether a NumPy or Polars type converts to an array of numbers. pandas' nullable types don't."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iuf"
    return hasattr(dtype, "is_float") and (dtype.is_float() or dtype.is_integer()) and "128" not in str(dtype)


def from_numbers(
    table: Array, names: tuple[str, ...] | None, schema: Schema | None, finds_origins: bool
) -> Dataset:
    is_bytes = table.dtype.kind != "f" and table.size and table.min() >= 0 and table.max() <= 255
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(table, np.uint8 if is_bytes else np.float32)
    require_finite(features, names, table, allows_gaps(schema))
    if schema:
        columns = schema.columns
        features = features if schema.is_plain else less_origins(features, table, columns)[0]
    else:
        features, columns = less_origins(features, table, None if finds_origins else ())
    return Dataset(features, feature_names=names, columns=columns)


def as_array(X: Any) -> Array:
    if np.ma.is_masked(X):
        return np.asarray(X.astype(np.float64 if X.dtype.kind in "iufb" else object).filled(np.nan))
    try:
        table = np.asarray(X) if type(X) in (np.ndarray, list) else to_numpy(X)
    except ValueError as error:
        raise NetsharpError(
            "X has rows of different lengths; give each the same features. If they are sequences, train a "
            "module on them, or the default network on rows of [steps, channels], as row[:, None] is for "
            "one channel"
        ) from error
    if table.ndim == 0:
        wanted = f"X must be an array or a frame with a row for each example, not {X!r:.60}"
        raise NetsharpError(wanted + _way_to_rows(X))
    if table.dtype.kind == "V":
        raise NetsharpError(f"X holds values of type {table.dtype}; convert it to a frame or a plain array")
    return table.view(np.uint8) if table.dtype.kind == "b" else table


def _way_to_rows(X: Any) -> str:
    """Advice on making rows of something that is not an array."""
    if isinstance(X, str | os.PathLike):
        return "; train on a file with netsharp.train, or read it into a frame first"
    if isinstance(X, Mapping):
        return "; put a dict in a list if it is one row, or in a frame if it holds columns"
    if hasattr(X, "collect"):
        return "; call its collect() first"
    return "; make a list of it first" if isinstance(X, Iterable) else ""


def check_shape(X: Any) -> None:
    if len(X.shape) != 2:
        flatten = "X.reshape(len(X), -1)"
        advice = flatten if len(X.shape) > 2 else "X.reshape(1, -1) for one row, or (-1, 1) for one feature"
        raise NetsharpError(f"X must be [rows, features], not {list(X.shape)}. Reshape your data: {advice}")
    if X.shape[1] == 0:
        raise NetsharpError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    if getattr(getattr(X, "dtype", None), "kind", None) == "c":
        raise NetsharpError("Complex data not supported in X; pass real and imaginary parts as two columns")
