"""Whatever Python users pass as X and y, checked and turned into a Dataset."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model.schema import Schema
from netsharp.wording import quoted, show_some

_CACHED_VALUES = 1 << 18
"""Checks take this many values at a time, so that their temporaries stay in the processor's cache."""
_SAMPLED_ROWS = 256
BLURRED = "vary too little for their size to keep their detail in float32; subtract a round offset first"


def as_dataset(X: Any, y: Any = None, schema: Schema | None = None, *, for_training: bool = False) -> Dataset:
    """X is a Dataset, an array, a list of rows, or a pandas or Polars frame.

    With a schema, the features come out as its columns. Contiguous uint8 and float32 are not copied.
    `for_training` leaves float32 unread: the trainer finds NaN and infinity as it takes the columns' ranges.
    """
    if isinstance(X, Dataset):
        dataset = X
        wanted = _wanted_columns(X.feature_names, schema, X.origin)
        if schema is not None and wanted is not None:
            features = np.ascontiguousarray(X.features.take(wanted, axis=1))
            dataset = replace(X, features=features, feature_names=schema.feature_names)
    else:
        names = _column_names(X)
        wanted = _wanted_columns(names, schema, "X")
        if names is not None and wanted is not None:
            names = tuple(names[position] for position in wanted)
            X = X[list(names)]
        _refuse_polars_dates(X)
        table = _table(X)
        features = _features(table, names)
        if not (for_training and table.dtype == np.float32):
            require_finite(features, names, table)
        notes = _rounding_notes(table, names) if schema is None else ()
        dataset = Dataset(features, feature_names=names, notes=notes)
    if schema is not None and dataset.features.shape[1] != schema.feature_count:
        raise NetsharpError(
            f"{dataset.origin} has {dataset.features.shape[1]:,} features, but netsharp is expecting "
            f"{schema.feature_count:,} features as input to this model; give the columns it was trained on"
        )
    if y is None:
        return dataset
    name = getattr(y, "name", None)
    label_name = name if isinstance(name, str) and name else None
    return replace(dataset, labels=_labels(y, dataset.rows), label_name=label_name)


def _rounding_notes(table: Array, names: Sequence[str] | None) -> tuple[str, ...]:
    if table.dtype in (np.uint8, np.float32) or not len(table):
        return ()
    sample = table[:: max(1, len(table) // _SAMPLED_ROWS)].astype(np.float64)
    columns = [names[i] if names else i for i in np.flatnonzero(blurred_in_float32(sample)).tolist()]
    return (f"X's columns {show_some(columns)} {BLURRED}",) if columns else ()


def blurred_in_float32(values: Array) -> Array:
    """For each column, whether rounding moves a value by more than a hundredth of the column's range."""
    extent = np.ptp(values, axis=0)
    return np.asarray((extent > 0) & (np.abs(values - values.astype(np.float32)).max(0) > extent / 100))


def _column_names(X: Any) -> tuple[str, ...] | None:
    names = tuple(getattr(X, "columns", ()))
    if not names or not all(isinstance(name, str) for name in names):
        return None
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise NetsharpError(f"X has several columns named {show_some(repeated)}; give each its own name")
    return tuple(map(str, names))


def _wanted_columns(names: Sequence[str] | None, schema: Schema | None, origin: str) -> list[int] | None:
    """Where the schema's columns are among `names`, or None if they are to be taken as they come."""
    if names is None or schema is None or schema.feature_names in (None, names):
        return None
    positions = {name: position for position, name in enumerate(names)}
    needed = schema.feature_names or ()
    missing = [name for name in needed if name not in positions]
    if missing:
        others = sorted(positions.keys() - set(needed), key=positions.__getitem__)
        raise NetsharpError(
            f"{origin} lacks columns that the model was trained on: {show_some(missing)}. Columns are "
            "matched by name, so add or rename them" + (f"; it has {show_some(others)}" if others else "")
        )
    return [positions[name] for name in needed]


def _refuse_polars_dates(X: Any) -> None:
    """NumPy would silently get counts of days or microseconds, whichever the column happens to store."""
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(X, polars.DataFrame):
        for name, dtype in X.schema.items():
            if dtype.is_temporal():
                raise NetsharpError(f'X\'s column "{name}" is of type {dtype}; convert it to plain numbers')


def _features(table: Array, names: Sequence[str] | None) -> Array:
    if table.dtype.kind in "iub" and table.dtype != np.uint8:
        is_bytes = table.size and table.min() >= 0 and table.max() <= 255
        return np.ascontiguousarray(table, np.uint8 if is_bytes else np.float32)
    if table.dtype == np.uint8:
        return np.ascontiguousarray(table)
    try:
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(table, np.float32)
    except (ValueError, TypeError, OverflowError):
        position = next(position for position, cell in enumerate(table.flat) if not _is_number(cell))
        raise _bad_cell(table, position, names) from None


def require_finite(features: Array, names: Sequence[str] | None, original: Array) -> None:
    """The message shows the cell as it is in `original`."""
    if features.dtype == np.uint8:
        return
    flat = features.reshape(-1)
    for start in range(0, len(flat), _CACHED_VALUES):
        finite = np.isfinite(flat[start : start + _CACHED_VALUES])
        if not finite.all():
            raise _bad_cell(original, start + int(finite.argmin()), names)


def _table(X: Any) -> Array:
    """X as an array of two axes, of any type."""
    sparse = sys.modules.get("scipy.sparse")
    if sparse is not None and sparse.issparse(X):
        raise NetsharpError("X is a sparse matrix, which is not supported; pass X.toarray()")
    if np.ma.is_masked(X):
        raise NetsharpError("X has masked values; fill them in or leave those rows out")
    try:
        table = np.asarray(X)
    except ValueError as error:
        raise NetsharpError("X has rows of different lengths; give each the same features") from error
    if table.ndim == 0:
        raise NetsharpError(f"X must be an array or a frame with a row for each example, not {X!r:.60}")
    if table.ndim != 2:
        flatten = "X.reshape(len(X), -1)"
        advice = flatten if table.ndim > 2 else "X.reshape(1, -1) for one row, or (-1, 1) for one feature"
        raise NetsharpError(
            f"X must be [rows, features], not {list(table.shape)}. Reshape your data: {advice}"
        )
    if table.shape[1] == 0:
        raise NetsharpError(f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required.")
    if table.dtype.kind == "c":
        raise NetsharpError("Complex data not supported in X; pass real and imaginary parts as two columns")
    if table.dtype.kind in "mMV":
        raise NetsharpError(f"X holds values of type {table.dtype}; convert them to plain numbers")
    return table


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (ValueError, TypeError, OverflowError):
        return False
    return True


def _bad_cell(table: Array, position: int, names: Sequence[str] | None) -> NetsharpError:
    row, column = divmod(position, table.shape[1])
    cell = table[row, column]
    where = f"X[{row}, {column}]" + (f" (column {quoted(names[column])})" if names else "")
    if _is_missing(cell):
        return NetsharpError(f"{where} is missing (NaN); fill it in or leave that row out")
    if _is_number(cell):
        return NetsharpError(f"{where} is {cell}, which is infinite as a float32; correct or rescale it")
    return NetsharpError(f"{where} is {quoted(str(cell))}, not a number; encode that column or leave it out")


def _is_missing(value: Any) -> bool:
    return value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT"))


def _labels(y: Any, rows: int) -> Array:
    # NumPy would spell a NaN in a list of strings as the text "nan".
    labels = np.asarray(y, object if isinstance(y, list | tuple) else None)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.shape != (rows,):
        raise NetsharpError(
            f"y should be a 1d array with a label for each of X's {rows:,} rows, "
            f"but its shape is {list(labels.shape)}"
        )
    gaps = np.ma.getmaskarray(y).reshape(-1) if np.ma.is_masked(y) else np.zeros(rows, bool)
    if labels.dtype.kind in "OT":
        cells = labels.tolist()
        gaps |= np.array([_is_missing(cell) for cell in cells], bool)
        labels = np.array(
            cells
            if all(isinstance(cell, int | float | np.generic) for cell in cells)
            else [str(cell) for cell in cells]
        )
    if labels.dtype.kind == "f":
        gaps |= ~np.isfinite(labels)
    if gaps.any():
        raise NetsharpError(
            f"y[{gaps.argmax()}] is missing (NaN) or infinite; correct it or leave that row out"
        )
    if labels.dtype.kind in "cmMV":
        raise NetsharpError(f"y holds values of type {labels.dtype}; labels are real numbers or strings")
    return labels.astype(str) if labels.dtype.kind in "SO" else labels
