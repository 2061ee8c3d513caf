"""Whatever Python users pass as X and y, checked and turned into a Dataset."""

import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from netsharp.data import Columns, Dataset
from netsharp.data.columns import Header, Selection
from netsharp.data.dataset import Features, is_sparse
from netsharp.data.kinds import NUMBER
from netsharp.data.recoding import NO_FILLS, TOO_LARGE, recoded
from netsharp.data.screening import columns_for, is_id_name
from netsharp.errors import NetsharpError
from netsharp.forking import needs_polars
from netsharp.graph import Array
from netsharp.model.labels import as_number, checked_labels, with_class_spellings
from netsharp.model.schema import Schema
from netsharp.wording import quoted, show_some

_CACHED_VALUES = 1 << 18
"""Checks take this many values at a time, so that their temporaries stay in the processor's cache."""
_FEW_VALUES = 4096
_BYTES, _FLOATS = np.dtype(np.uint8), np.dtype(np.float32)


def as_dataset(X: Any, y: Any = None, schema: Schema | None = None, *, for_training: bool = False) -> Dataset:
    """X is a Dataset, an array, a sparse matrix, a pandas or Polars frame, or a list of rows or of dicts.

    With a schema, the features come out as its columns. Contiguous uint8 and float32 are not copied.
    `for_training` leaves float32 unread: the trainer finds infinity as it takes the columns' ranges.
    """
    if is_ready(X, schema):
        if not for_training:
            require_finite(X, None, X, _allows_gaps(schema))
        dataset = Dataset(X, columns=schema.columns if schema else None)
    elif isinstance(X, Dataset):
        dataset = _for_schema(X, schema) if schema else X
    elif (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(X):
        dataset = _from_sparse(X, schema)
    else:
        dataset = _from_plain_rows(X, schema) or _from_table(X, schema)
    if y is None:
        return dataset
    name = getattr(y, "name", None)
    label_name = name if isinstance(name, str) and name else None
    dataset = replace(dataset, labels=checked_labels(y, dataset.rows), label_name=label_name)
    return with_class_spellings(dataset, schema.classes) if schema else dataset


def for_model(wanted: Columns, schema: Schema) -> Columns:
    """How to read a file for a model."""
    has_words = any(as_number(label) is None for label in schema.classes)
    return replace(
        wanted,
        label_names_classes=has_words,
        model_width=schema.feature_count,
        model_features=schema.feature_names,
        model_columns=schema.columns,
        model_source=schema.source,
        model_inputs=schema.inputs,
        model_label=schema.label_name,
        model_classes=tuple(map(str, schema.classes)) or None,
    )


def column_names(X: Any) -> tuple[str, ...] | None:
    """A frame's names, unless they are pandas' positions, or the keys of a list of dicts."""
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        names = tuple({name: None for row in X for name in row})
        if not names or not all(isinstance(name, str) for name in names):
            raise NetsharpError("X is a list of dicts, whose keys must be the names of columns, as strings")
        return names
    names = tuple(X.columns) if hasattr(X, "shape") and hasattr(X, "columns") else ()
    if not any(isinstance(name, str) for name in names) and _are_positions(names):
        return None
    names = tuple(map(str, names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise NetsharpError(f"X has several columns named {show_some(repeated)}; give each its own name")
    return names


def _are_positions(names: Sequence[Any]) -> bool:
    """As pandas numbers the columns of a file with no header, of which the label may have been dropped."""
    return not names or (all(isinstance(name, Integral) for name in names) and min(names) in (0, 1))


def require_finite(
    features: Features, names: Sequence[str] | None, original: Features, allows_gaps: bool = True
) -> None:
    """NaN is a gap. The message shows the cell as it is in `original`."""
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
            where = f"X[{row}, {column}]" + (f" (column {quoted(names[column])})" if names else "")
            problem = NO_FILLS if np.isnan(flat[at]) else f"is {original[row, column]}, {TOO_LARGE}"
            raise NetsharpError(f"{where} {problem}")


def is_ready(X: Any, schema: Schema | None) -> bool:
    return (
        type(X) is np.ndarray
        and X.ndim == 2
        and (X.dtype is _FLOATS or X.dtype is _BYTES)
        and X.flags.c_contiguous
        and (X.shape[1] == schema.feature_count and schema.is_plain if schema else X.shape[1] > 0)
    )


def _allows_gaps(schema: Schema | None) -> bool:
    return schema is None or schema.columns is not None


def _for_schema(dataset: Dataset, schema: Schema) -> Dataset:
    width = dataset.features.shape[1]
    wanted = _positions(dataset.feature_names, width, schema, dataset.origin)
    if wanted is not None:
        features = dataset.features[:, wanted]
        dataset = replace(
            dataset,
            features=features if is_sparse(features) else np.ascontiguousarray(features),
            feature_names=schema.feature_names,
            columns=dataset.columns and tuple(dataset.columns[position] for position in wanted),
        )
    if schema.columns is not None:
        return recoded(dataset, schema.columns)
    if dataset.columns:
        dataset = replace(recoded(dataset, [NUMBER] * schema.feature_count), columns=None)
    require_finite(dataset.features, dataset.feature_names, dataset.features, allows_gaps=False)
    return dataset


def _positions(names: Sequence[str] | None, width: int, schema: Schema, origin: str) -> list[int] | None:
    """Where the schema's columns are, or None if they are to be taken as they come."""
    if names is None or schema.feature_names is None:
        if width == schema.feature_count:
            return None
        if alike := schema.source and schema.source.features_among(width):
            return alike
        expected = (
            schema.source.width - (schema.source.label is not None) if schema.source else schema.feature_count
        )
        raise NetsharpError(
            f"{origin} has {width:,} features, but netsharp is expecting {expected:,} "
            "features as input to this model; give the columns it was trained on"
        )
    if names == schema.feature_names:
        return None
    found: dict[str, int | None] = {name: position for position, name in enumerate(names)}
    if lacking := [name for name in schema.feature_names if name not in found]:
        needed = set(schema.feature_names)
        others = Header(["" if name in needed else name for name in names], True, origin)
        found |= {name: others.find(name) for name in lacking}
    if missing := [name for name in lacking if found[name] is None]:
        extra = [name for name in others.names if name]
        raise NetsharpError(
            f"{origin} lacks columns that the model was trained on: {show_some(missing)}. Columns are "
            "matched by name, so add or rename them" + (f"; it has {show_some(extra)}" if extra else "")
        )
    return [found[name] or 0 for name in schema.feature_names]


def _from_sparse(X: Any, schema: Schema | None) -> Dataset:
    from scipy import sparse

    _check_shape(X)
    given = sparse.csr_array(X)
    with np.errstate(over="ignore"):
        features = given.astype(np.float32, copy=not given.has_canonical_format)
    features.sum_duplicates()
    require_finite(features, None, given, _allows_gaps(schema))
    if schema and not schema.is_plain:
        raise NetsharpError("X is sparse, but the model was trained on a table with other than plain numbers")
    return _for_schema(Dataset(features), schema) if schema else Dataset(features)


def _from_plain_rows(X: Any, schema: Schema | None) -> Dataset | None:
    if (
        type(X) is list
        and schema
        and schema.plain_rows
        and (rows := schema.plain_rows.features(X)) is not None
    ):
        return Dataset(rows, feature_names=schema.feature_names, columns=schema.columns)
    return None


def _from_table(X: Any, schema: Schema | None) -> Dataset:
    names = column_names(X)
    is_frame = hasattr(X, "iloc") or hasattr(X, "to_series")
    if names is None and not (is_frame and len(X.shape) == 2):
        X, is_frame = _as_array(X), False
    if hasattr(X, "shape"):
        _check_shape(X)
    width = len(names) if names else X.shape[1]
    wanted = _positions(names, width, schema, "X") if schema else None
    used = schema.feature_names if schema and names and schema.feature_names else names

    is_plain = schema.takes_numbers if schema else not any(map(is_id_name, names or ()))
    if is_plain and hasattr(X, "shape"):
        part = X if wanted is None else getattr(X, "iloc", X)[:, wanted]
        if all(map(_is_real, part.dtypes if is_frame else [part.dtype])):
            return _from_numbers(np.asarray(part), used, schema)

    header = Header(names or [str(position) for position in range(width)], names is not None, "X")
    chosen = Selection(tuple(wanted or range(width)), None, (), used)
    asked = Columns(model_width=schema.feature_count, model_columns=schema.columns) if schema else Columns()
    return _from_cells(X, header, chosen, asked)


@needs_polars
def _from_cells(X: Any, header: Header, chosen: Selection, asked: Columns) -> Dataset:
    from netsharp.data.frames import frame_table
    from netsharp.data.gathering import gather

    return gather(frame_table(X, header), chosen, asked)


def _is_real(dtype: Any) -> bool:
    """Of NumPy's types or Polars'. pandas' nullable ones don't turn into arrays of numbers."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iuf"
    return hasattr(dtype, "is_float") and (dtype.is_float() or dtype.is_integer()) and "128" not in str(dtype)


def _from_numbers(table: Array, names: tuple[str, ...] | None, schema: Schema | None) -> Dataset:
    is_bytes = table.dtype.kind != "f" and table.size and table.min() >= 0 and table.max() <= 255
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(table, np.uint8 if is_bytes else np.float32)
    require_finite(features, names, table, _allows_gaps(schema))
    columns = schema.columns if schema else columns_for(features, table)
    if columns and not (schema and schema.is_plain):
        features = features.astype(np.float32)  # a copy, since this may be the user's own array
        for position, column in enumerate(columns):
            if column.origin:
                features[:, position] = table[:, position].astype(np.float64) - column.origin
    return Dataset(features, feature_names=names, columns=columns)


def _as_array(X: Any) -> Array:
    if np.ma.is_masked(X):
        return np.asarray(X.astype(np.float64 if X.dtype.kind in "iufb" else object).filled(np.nan))
    try:
        table = np.asarray(X)
    except ValueError as error:
        raise NetsharpError("X has rows of different lengths; give each the same features") from error
    if table.ndim == 0:
        raise NetsharpError(f"X must be an array or a frame with a row for each example, not {X!r:.60}")
    if table.dtype.kind == "V":
        raise NetsharpError(f"X holds values of type {table.dtype}; convert it to a frame or a plain array")
    return table.view(np.uint8) if table.dtype.kind == "b" else table


def _check_shape(X: Any) -> None:
    if len(X.shape) != 2:
        flatten = "X.reshape(len(X), -1)"
        advice = flatten if len(X.shape) > 2 else "X.reshape(1, -1) for one row, or (-1, 1) for one feature"
        raise NetsharpError(f"X must be [rows, features], not {list(X.shape)}. Reshape your data: {advice}")
    if X.shape[1] == 0:
        raise NetsharpError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    if getattr(getattr(X, "dtype", None), "kind", None) == "c":
        raise NetsharpError("Complex data not supported in X; pass real and imaginary parts as two columns")
