"""Choosing the validation rows."""

from dataclasses import replace

import numpy as np

from netsharp.data import Dataset
from netsharp.data.dataset import SplitKey, is_sparse
from netsharp.data.spooling import stacked
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model import Schema
from netsharp.model.inputs import as_dataset
from netsharp.training.problem.targets import Targets, class_weights, targets_for
from netsharp.training.settings import Settings
from netsharp.wording import counted, quoted

_FEWEST_VALIDATION_ROWS = 10
"""A score on fewer says too little to be worth the rows."""
TOO_FEW_ROWS = "there are too few rows to hold some out for validation, so all are used for training"


def choose_rows(
    dataset: Dataset, rows: Array, targets: Targets, fraction: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The training and the validation rows among `rows`, each in order."""
    key = dataset.split_key
    if key is None or not fraction:
        return split_rows(rows, targets.values if targets.classes else None, fraction, rng)
    _, groups, sizes = np.unique(key.values[rows], return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise NetsharpError(
            f"{dataset.origin}: column {quoted(key.name)} has only one value, so the rows cannot be split "
            "by it; name another column"
        )
    wanted = len(rows) * fraction
    if key.is_date:
        candidates = np.arange(len(sizes))[::-1]
    else:  # a group that would take most of the rows with it comes last
        candidates = rng.permutation(len(sizes))
        candidates = candidates[(sizes[candidates] > 2 * wanted).argsort(kind="stable")]
    count = 1 + np.abs(sizes[candidates[:-1]].cumsum() - wanted).argmin()
    held_out = np.isin(groups, candidates[:count])
    return rows[~held_out], rows[held_out]


def describe_split(key: SplitKey | None, validation_rows: Array) -> str | None:
    if key is None or not len(validation_rows):
        return None
    values = key.values[validation_rows]
    if key.is_date:
        return f"those whose {quoted(key.name)} is {np.datetime64(int(values.min() // 1), 'D')} or later"
    return f"{counted(len(np.unique(values)), 'whole group')} of {quoted(key.name)}"


def with_validation(
    dataset: Dataset,
    targets: Targets,
    weights: Array | None,
    validation: Dataset,
    schema: Schema,
    settings: Settings,
) -> tuple[Dataset, Targets, Array | None]:
    """The user's own validation rows, after the others."""
    validation = as_dataset(validation, schema=schema)
    if not validation.rows:
        raise NetsharpError(f"{validation.origin} has no rows to validate on")
    values = targets_for(validation, schema)
    if weights is not None:
        more = np.ones(validation.rows, np.float32)
        if settings.class_weight is not None:
            more *= class_weights(targets, settings.class_weight, np.ones(dataset.rows))[values]
        weights = np.concatenate([weights, more])
    parts = [dataset.features, validation.features]
    if any(map(is_sparse, parts)):
        from scipy import sparse

        features = sparse.vstack(list(map(sparse.csr_array, parts)), "csr", np.float32)
    else:
        features = stacked(parts)
    joined = replace(dataset, features=features, labels=None, split_key=None, kept={})
    return joined, replace(targets, values=np.concatenate([targets.values, values])), weights


def split_rows(
    rows: Array, classes: Array | None, fraction: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The training and the validation rows, each in order.

    `classes` has a class number for every row of the data. Each class is then held out in proportion, but
    always keeps a row for training. Regression is one such class.
    """
    wanted = round(len(rows) * fraction)
    if wanted < _FEWEST_VALIDATION_ROWS:
        return rows, rows[:0]
    groups = np.zeros(len(rows), np.int32) if classes is None else classes[rows]
    sizes = np.bincount(groups)
    # Rounding the running total gives each class its share to within a row, and the whole its exact size.
    quotas = np.diff(np.round(sizes.cumsum() * (wanted / len(rows))), prepend=0)
    quotas = np.minimum(quotas, sizes - 1)

    shuffled = rng.permutation(len(rows))
    by_group = shuffled[groups[shuffled].argsort(kind="stable")]
    place_in_group = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
    held_out = np.zeros(len(rows), bool)
    held_out[by_group] = place_in_group < np.repeat(quotas, sizes)
    return rows[~held_out], rows[held_out]
