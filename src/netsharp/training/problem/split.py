"""The split into training and validation rows: at random within classes, by groups or by date."""

from dataclasses import replace

import numpy as np

from netsharp.backends.ragged import concatenated
from netsharp.data import Dataset
from netsharp.data.dataset import SplitKey, is_sparse
from netsharp.data.spool import stacked
from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model import Schema
from netsharp.model.inputs import as_dataset
from netsharp.options import Settings
from netsharp.training.problem.copies import Copies
from netsharp.training.problem.targets import Targets, class_weights, targets_for
from netsharp.wording import counted, quoted

_FEWEST_VALIDATION_ROWS = 10
"""A score on fewer rows says too little to be worth the rows."""
TOO_FEW_ROWS = "there are too few rows to hold some out for validation, so all are used for training"


def choose_rows(
    dataset: Dataset, rows: Array, targets: Targets, fraction: float, rng: np.random.Generator, copies: Copies
) -> tuple[Array, Array]:
    """The training and the validation rows among `rows`, each in order."""
    key = dataset.split_key
    if key is None or not fraction:
        return split_rows(rows, targets.values if targets.classes else None, fraction, rng, copies)
    if not np.ptp(key.values[rows]):
        raise NetsharpError(
            f"{dataset.origin}: column {quoted(key.name)} has only one value, so the rows cannot be split "
            "by it; name another column"
        )
    groups = groups_among(dataset, rows, copies)
    if len(sizes := np.bincount(groups)) < 2:
        return rows, rows[:0]
    wanted = len(rows) * fraction
    if key.is_date:
        candidates = np.arange(len(sizes))[::-1]
    else:  # a group that would take most of the rows with it comes last
        candidates = rng.permutation(len(sizes))
        candidates = candidates[(sizes[candidates] > 2 * wanted).argsort(kind="stable")]
    count = 1 + np.abs(sizes[candidates[:-1]].cumsum() - wanted).argmin()
    held_out = np.isin(groups, candidates[:count])
    return rows[~held_out], rows[held_out]


def groups_among(dataset: Dataset, rows: Array, copies: Copies) -> Array:
    """For each row, the number of the set that it must stay with. Dates are numbered in order."""
    key = dataset.split_key
    groups = np.unique(copies.originals(rows) if key is None else key.values[rows], return_inverse=True)[1]
    if key and copies.are_among(rows):
        return _groups_with_copies(groups, copies.places(rows), key.is_date)
    return groups


def _groups_with_copies(groups: Array, originals: Array, are_dates: bool) -> Array:
    """Groups that share a row become one, unless that chains most rows together, or they are dates.

    Each copy then joins the first group that has the row.
    """
    if not are_dates:
        from scipy.sparse import coo_array, csgraph

        links = coo_array((np.ones(len(groups)), (groups, groups[originals])), (groups.max() + 1,) * 2)
        joined = csgraph.connected_components(links, directed=False)[1][groups]
        if np.bincount(joined).max() <= max(len(groups) / 2, np.bincount(groups).max()):
            return np.asarray(joined)
    first = groups.copy()
    np.minimum.at(first, originals, groups)
    return np.unique(first[originals], return_inverse=True)[1]


def describe_split(
    key: SplitKey | None, validation_rows: Array, copies: Copies, are_folds: bool
) -> str | None:
    if not len(validation_rows):
        return None
    if key is None:
        return "copies of a row stay on one side" if copies.are_among(validation_rows) else None
    values = key.values[validation_rows]
    if key.is_date and are_folds:
        return f"each period of {quoted(key.name)} is predicted from those before it"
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
    """Appends the user's own validation rows to the data set, its targets and its weights."""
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
        features = np.concatenate(parts) if dataset.tensors else stacked(parts)
    tensors = {name: concatenated([x, validation.tensors[name]]) for name, x in dataset.tensors.items()}
    joined = replace(dataset, features=features, tensors=tensors, labels=None, split_key=None, kept={})
    joined = replace(joined, cells=validation.cells and validation.cells.after(dataset.rows))
    return joined, replace(targets, values=np.concatenate([targets.values, values])), weights


def split_rows(
    rows: Array,
    classes: Array | None,
    fraction: float,
    rng: np.random.Generator,
    copies: Copies | None = None,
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
    if copies and copies.are_among(rows):
        held_out = _whole_sets(copies.places(rows), by_group, groups, quotas)
        return rows[~held_out], rows[held_out]
    place_in_group = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
    held_out = np.zeros(len(rows), bool)
    held_out[by_group] = place_in_group < np.repeat(quotas, sizes)
    return rows[~held_out], rows[held_out]


def _whole_sets(originals: Array, by_class: Array, classes: Array, quotas: Array) -> Array:
    """Whether each row is held out, where it must go with its copies. `by_class` is the order to try."""
    sizes = np.bincount(originals, minlength=len(originals))
    candidates = by_class[sizes[by_class] > 0]
    ends = classes[candidates].searchsorted(np.arange(1, len(quotas)))
    is_taken, owed = np.zeros(len(originals), bool), 0
    for quota, sets in zip(quotas, np.split(candidates, ends), strict=True):
        if len(sets) < 2:
            continue
        owed += quota  # what one class is short of, or over, the next makes up for
        # A row with so many copies that it would sway the score is the last choice.
        is_large = sizes[sets] > max(quota / 4, 2 * np.median(sizes[sets]))
        sets = sets[is_large.argsort(kind="stable")][:-1]
        taken = sets[sizes[sets].cumsum() - sizes[sets] / 2 <= owed]
        is_taken[taken] = True
        owed -= sizes[taken].sum()
    # Copies may differ in their labels, so a class can have lost all its rows to another's sets.
    is_lost = np.bincount(classes, ~is_taken[originals]) == 0
    is_taken[originals[is_lost[classes]]] = False
    return np.asarray(is_taken[originals])
