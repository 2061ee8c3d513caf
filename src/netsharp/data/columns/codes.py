"""Renumbering a data set's categories, and shifting its origins, to those of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from netsharp.data.cells.categories import matcher
from netsharp.data.dataset import Dataset, column_name, is_sparse
from netsharp.data.schema import NUMBER, UNSEEN, Column, are_plain
from netsharp.data.spool import stacked
from netsharp.errors import NetsharpError
from netsharp.graph.node import Array

NO_FILLS = "is missing (NaN), and this model has no value to put in a gap; fill it in or leave that row out"
TOO_LARGE = "which is infinite as a float32; correct or rescale it"

_CACHED_VALUES = 1 << 18


def recoded(dataset: Dataset, columns: Sequence[Column]) -> Dataset:
    """Give the same rows with these columns' categories and origins.

    The features are copied if any differ.
    """
    if dataset.columns is columns or (dataset.columns is None and are_plain(columns)):
        return dataset
    tables, shifts = {}, {}
    for position, (old, new) in enumerate(
        zip(dataset.columns or [NUMBER] * len(columns), columns, strict=True)
    ):
        if old.kind == "category" and new.kind in ("category", "boolean"):
            if old.categories != new.categories:
                tables[position] = _code_table(old.categories, new)
        elif old.kind == "boolean" and new.kind == "category":
            tables[position] = _truth_table(new)
        elif difference := _difference(old, new):
            name = column_name(dataset, position)
            raise NetsharpError(
                f"{dataset.origin}: column {name} is {difference[0]}, but the model's is {difference[1]}; "
                "give it as the training data did"
            )
        elif old.origin != new.origin:
            shifts[position] = old.origin - new.origin
    features = dataset.features
    if tables or shifts:
        features = features.toarray() if is_sparse(features) else stacked([features], np.float32)
        apply_codes(features, tables)
        for position, shift in shifts.items():
            features[:, position] = features[:, position].astype(np.float64) + shift
    return replace(dataset, features=features, columns=tuple(columns))


def _difference(old: Column, new: Column) -> tuple[str, str] | None:
    if old.kind != new.kind and {old.kind, new.kind} != {"number", "boolean"}:
        return f"of the kind {old.kind}", f"of the kind {new.kind}"
    return (f"in {old.unit}", f"in {new.unit}") if old.unit and new.unit and old.unit != new.unit else None


def _code_table(names: Sequence[str], column: Column) -> Array:
    codes = np.array(list(map(matcher(column), names)), np.float32)
    return np.where(codes == UNSEEN, np.nan, codes) if column.kind == "boolean" else codes


def _truth_table(column: Column) -> Array:
    truths = list(map(matcher(Column("boolean")), column.categories))
    return np.array([truths.index(truth) if truth in truths else UNSEEN for truth in (0, 1)], np.float32)


def apply_codes(features: Array, tables: Mapping[int, Array]) -> None:
    """Replace each code in these columns by its entry in the column's table. NaN and UNSEEN stay."""
    ended = {at: np.append(table, np.array([np.nan, UNSEEN], np.float32)) for at, table in tables.items()}
    step = 1 + _CACHED_VALUES // features.shape[1]
    for start in range(0, len(features) if tables else 0, step):
        for position, table in ended.items():
            codes = features[start : start + step, position]
            codes[:] = table[np.fmax(codes, UNSEEN - 1).astype(np.intp)]
