"""The typical rows that a row's reasons set it against. They are made up, so a model may keep them."""

import numpy as np

from netsharp.data.dataset import Features, is_sparse
from netsharp.graph import Array
from netsharp.model.schema import Schema

MOST_COLUMNS = 2500
FEWEST_ROWS = 5
"""Each value stands for at least so many rows, and so gives none away."""
_MOST_ROWS, _MOST_VALUES, _SAMPLED_VALUES = 16, 1024, 1 << 17


def typical_rows(features: Features, rows: Array, schema: Schema, rng: np.random.Generator) -> Array | None:
    """A few rows in which each column has about its usual mix of values, and goes with the others as usual.

    A column is sorted and cut into equal slices, each of which gives one value. Those are then ordered as in
    random mixtures of all the rows.
    """
    width = features.shape[1]
    if width > MOST_COLUMNS or len(rows) < FEWEST_ROWS:
        return None
    if is_sparse(features):
        return np.zeros((1, width), np.float32)
    count = int(np.clip(min(len(rows) // FEWEST_ROWS, _MOST_VALUES // width), 1, _MOST_ROWS))
    size = min(len(rows), max(_SAMPLED_VALUES // width, 8 * FEWEST_ROWS)) // count * count
    sample = features[rng.choice(rows, size, replace=False)].astype(np.float32).T
    order = sample.argsort(1, kind="stable")  # gaps come last
    slices = np.take_along_axis(sample, order, 1).reshape(width, count, -1)

    middles, is_known = slices[..., slices.shape[2] // 2], slices == slices
    means = np.where(is_known, slices, 0).sum(2, dtype=np.float64) / np.maximum(1, is_known.sum(2))
    is_common = 2 * (slices == middles[..., None]).sum(2) > max(FEWEST_ROWS, slices.shape[2])
    is_code = np.array([x.kind in ("category", "boolean") for x in schema.all_columns])[:, None]
    values = np.where(is_code | is_common | (middles != middles), middles, means).astype(np.float32)

    ranks = order.argsort(1) - (size - 1) / 2
    places = np.einsum("cr,rk->ck", ranks, rng.standard_normal((size, count))).argsort(1).argsort(1)
    return np.ascontiguousarray(np.take_along_axis(values, places, 1).T)
