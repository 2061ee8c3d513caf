"""Choosing the validation rows."""

import numpy as np

from netsharp.graph import Array

_FEWEST_VALIDATION_ROWS = 10
"""A score on fewer says too little to be worth the rows."""
TOO_FEW_ROWS = "there are too few rows to hold some out for validation, so all are used for training"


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
