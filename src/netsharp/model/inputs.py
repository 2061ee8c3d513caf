"""Whatever Python users pass as X and y, checked and turned into a Dataset."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from netsharp.backends.ragged import is_ragged
from netsharp.data import Dataset, ReadOptions
from netsharp.data.columns.codes import recoded
from netsharp.data.columns.heuristics import is_id_name
from netsharp.data.dataset import TensorSpec, is_sparse
from netsharp.data.header import Header, column_names
from netsharp.data.reader import read_frame
from netsharp.data.schema import Source
from netsharp.data.selection import Selection, match_by_name
from netsharp.errors import NetsharpError
from netsharp.forking import to_numpy
from netsharp.model.arrays import (
    allows_gaps,
    as_array,
    check_shape,
    from_numbers,
    from_sparse,
    is_ready,
    is_real,
    is_within_bounds,
    require_finite,
)
from netsharp.model.labels import as_number, checked_labels, with_class_spellings, with_note_on_variants
from netsharp.model.schema import Schema
from netsharp.model.tensors import are_several, as_tensors

TEXT_NAME = "text"
"""What a column is called if it came as a list of strings."""


def as_dataset(
    X: Any,
    y: Any = None,
    schema: Schema | None = None,
    *,
    for_training: bool = False,
    earlier: Schema | None = None,
    tensors: bool = False,
    finds_text: bool = False,
) -> Dataset:
    """Convert X: a Dataset, an array, a sparse matrix, a pandas or Polars frame, or a list of rows or dicts.

    With a schema, the features come out as its columns. Contiguous uint8 and float32 are not copied.
    `for_training` leaves float32 unread: the trainer finds infinity as it takes the columns' ranges.
    `earlier` is the schema of a run that is being resumed on the same data.
    `tensors` is for a network that takes any arrays: X may then be what `as_tensors` takes.
    """
    if schema and schema.feature_count == 1 and schema.text_positions:
        X = as_column_of_texts(X, (schema.feature_names or [TEXT_NAME])[0])
    if schema and schema.inputs and not schema.takes_tensors:
        X = _side_by_side(X, schema)
    if schema.takes_tensors if schema else tensors and not _is_table(X):
        dataset = _from_tensors(X, schema)
    elif is_ready(X, schema):
        if not for_training:
            require_finite(X, None, X, allows_gaps(schema))
        dataset = Dataset(X, columns=schema.columns if schema else None)
    elif isinstance(X, Dataset):
        dataset = for_schema(X, schema) if schema else X
    elif (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(X):
        dataset = from_sparse(X, schema)
        dataset = for_schema(dataset, schema) if schema else dataset
    else:
        dataset = _from_plain_rows(X, schema) or _from_table(X, schema, earlier, finds_text)
    if y is None:
        return dataset
    name = getattr(y, "name", None)
    label_name = name if isinstance(name, str) and name else None
    dataset = replace(dataset, labels=checked_labels(y, dataset.rows), label_name=label_name)
    if schema:
        return with_class_spellings(dataset, schema.classes)
    return with_note_on_variants(dataset) if for_training else dataset


def as_column_of_texts(X: Any, name: str = TEXT_NAME) -> Any:
    """A list or a series of strings as the rows of a table. Anything else stays as it is."""
    is_flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    cells = (x for x in X if not (x is None or isinstance(x, float))) if is_flat else iter(())
    return [{name: x} for x in X] if isinstance(next(cells, None), str) else X


def as_real(dataset: Dataset, names: Collection[str]) -> Dataset:
    """Convert the named tensors to float32, for a network that computes with them and doesn't index by them.

    A lone matrix becomes an ordinary table, which training then scales.
    """
    (first, *others) = dataset.tensors.values()
    if names and not others and isinstance(first, np.ndarray) and first.ndim == 2:
        table = as_dataset(first)
        return replace(dataset, features=table.features, columns=table.columns, tensors={})
    return replace(dataset, tensors={**dataset.tensors, **{x: dataset.tensors[x].astype("f") for x in names}})


def _is_table(X: Any) -> bool:
    """Whether X is a table even for a network that takes tensors. Integers are not, since they may index."""
    if are_several(X) or is_ragged(X):
        return False
    if isinstance(X, Dataset) or hasattr(X, "columns") or hasattr(X, "tocsr") or column_names(X):
        return True
    array = as_array(X)
    return array.dtype.kind not in "iuf" or (array.ndim == 2 and array.dtype.kind == "f")


def _from_tensors(X: Any, schema: Schema | None) -> Dataset:
    specs = schema.inputs if schema else None
    if not isinstance(X, Dataset):
        return Dataset.of_tensors(as_tensors(X, specs))
    tensors = as_tensors(X.tensors or X.features, specs, X.origin)
    return replace(X, features=np.empty((X.rows, 0), np.float32), tensors=tensors)


def _side_by_side(X: Any, schema: Schema) -> Any:
    """For an imported CNTK network, turn samples in their inputs' own shapes into rows of features."""
    if isinstance(X, np.ndarray) and [X.shape[1:]] == [x.shape for x in schema.inputs]:
        return X.reshape(len(X), schema.feature_count)
    if not (isinstance(X, Mapping) and are_several(X)):
        return X
    # An input may also come flat already.
    specs = [
        TensorSpec(x.name, (prod(x.shape),)) if getattr(X.get(x.name), "ndim", 0) == 2 else x
        for x in schema.inputs
    ]
    return np.hstack([x.reshape(len(x), prod(x.shape[1:])) for x in as_tensors(X, specs).values()])


def for_model(wanted: ReadOptions, schema: Schema) -> ReadOptions:
    """Add to the reading options what a model knows of its columns."""
    has_words = any(as_number(label) is None for label in schema.classes)
    return replace(
        wanted,
        label_names_classes=has_words,
        model_width=schema.feature_count,
        model_features=schema.feature_names,
        model_columns=schema.columns,
        model_takes_gaps=schema.takes_gaps,
        model_source=schema.source,
        model_ranges=schema.ranges,
        model_inputs=tuple((x.name, x.shape) for x in schema.inputs),
        model_label=schema.label_name,
        model_classes=tuple(map(str, schema.classes)) or None,
    )


def as_earlier(wanted: ReadOptions, earlier: Schema | None) -> ReadOptions:
    """Add to the reading options how a run that is being resumed read its data, from its schema."""
    if not (earlier and earlier.columns):
        return wanted
    return replace(wanted, earlier=(earlier.source or Source(earlier.feature_count), earlier.columns))


def _from_plain_rows(X: Any, schema: Schema | None) -> Dataset | None:
    if (
        type(X) is list
        and schema
        and schema.plain_rows
        and (rows := schema.plain_rows.features(X)) is not None
        and (not schema.percentages or is_within_bounds(rows, schema))
        and (schema.has_fills or not np.isnan(rows).any())
    ):
        texts = schema.plain_rows.texts(X, rows)
        return Dataset(rows, feature_names=schema.feature_names, columns=schema.columns, texts=texts)
    return None


def _from_table(X: Any, schema: Schema | None, earlier: Schema | None, finds_text: bool) -> Dataset:
    names = column_names(X)
    is_frame = hasattr(X, "iloc") or hasattr(X, "to_series")
    if names is None and not (is_frame and len(X.shape) == 2):
        if (
            hasattr(X, "to_frame")
            and schema
            and set(schema.feature_names or [None]) <= set(getattr(X, "index", ()))
        ):
            raise NetsharpError("X is one row as a Series; pass a frame of that row, as in frame.iloc[[0]]")
        X, is_frame = as_array(X), False
    if hasattr(X, "shape"):
        check_shape(X)
    width = len(names) if names else X.shape[1]
    wanted = positions_for(names, width, schema, "X") if schema else None
    used = schema.feature_names if schema and names and schema.feature_names else names

    is_plain = schema.takes_numbers if schema else not any(map(is_id_name, names or ()))
    if is_plain and (not earlier or earlier.is_plain) and hasattr(X, "shape"):
        part = X if wanted is None else getattr(X, "iloc", X)[:, wanted]
        if all(map(is_real, part.dtypes if is_frame else [part.dtype])):
            dataset = from_numbers(
                to_numpy(part) if is_frame else part, used, schema, finds_origins=not earlier
            )
            if not schema or is_within_bounds(dataset.features, schema):
                return dataset

    header = Header(names or [str(position) for position in range(width)], names is not None, "X")
    chosen = Selection(tuple(wanted or range(width)), (), (), used)
    asked = (
        for_model(ReadOptions(), schema)
        if schema
        else as_earlier(ReadOptions(finds_text=finds_text), earlier)
    )
    dataset = read_frame(X, header, chosen, asked)
    return for_schema(dataset, schema) if schema and not schema.has_fills else dataset


def for_schema(dataset: Dataset, schema: Schema) -> Dataset:
    """Give a table's rows as a model takes them: in its order of columns, with its codes and origins."""
    width = dataset.features.shape[1]
    wanted = positions_for(dataset.feature_names, width, schema, dataset.origin)
    if wanted is not None:
        features = dataset.features[:, wanted]
        dataset = replace(
            dataset,
            features=features if is_sparse(features) else np.ascontiguousarray(features),
            feature_names=schema.feature_names,
            cells=None,
            columns=dataset.columns and tuple(dataset.columns[position] for position in wanted),
        )
    if dataset.columns is not schema.columns:
        dataset = replace(recoded(dataset, schema.all_columns), columns=schema.columns)
    if not schema.takes_gaps:
        require_finite(dataset.features, dataset.feature_names, dataset.features, allows_gaps=False)
    return dataset


def positions_for(names: Sequence[str] | None, width: int, schema: Schema, origin: str) -> list[int] | None:
    """The positions of the schema's columns in the data, or None if the data has just those, in order."""
    if names is None or schema.feature_names is None:
        if width == schema.feature_count:
            return None
        if alike := schema.source and schema.source.features_among(width):
            return alike
        expected = schema.source.width - len(schema.source.labels) if schema.source else schema.feature_count
        raise NetsharpError(
            f"{origin} has {width:,} features, but netsharp is expecting {expected:,} "
            "features as input to this model; give the columns it was trained on"
        )
    if names == schema.feature_names:
        return None
    found = {name: position for position, name in enumerate(names)}
    if found.keys() >= set(schema.feature_names):  # far quicker than a header, for a wide table
        return [found[name] for name in schema.feature_names]
    return match_by_name(Header(names, True, origin), schema.feature_names)
