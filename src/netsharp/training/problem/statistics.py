"""The range, mean and standard deviation of each column of the features."""

import numpy as np

from netsharp.data.dataset import Features, dense_rows, is_sparse
from netsharp.data.schema import Ranges
from netsharp.graph import Array

_DENSE_VALUES = 1 << 18
"""How much of a sparse matrix is dense at a time."""


def column_ranges(features: Features, rows: Array, threads: int | None = None) -> Ranges:
    """Each column's least and greatest value on the listed rows, which are in order."""
    from netsharp.solvers.column_statistics import extremes  # with LLVM

    low, high, gaps = extremes(features, rows, threads)
    return Ranges(np.where(low > high, 0, low), np.where(low > high, 0, high), gaps)


def column_moments(features: Features, rows: Array) -> tuple[Array, Array]:
    """Each column's mean and standard deviation on the listed rows, as float64. Gaps don't count."""
    mean = column_means(features, rows)
    return mean, np.sqrt(column_means(features, rows, squared_from=mean))


def column_means(features: Features, rows: Array, squared_from: Array | None = None) -> Array:
    """Each column's mean, or with `squared_from` its mean squared distance from that."""
    from netsharp.solvers.column_statistics import sums_and_counts

    if is_sparse(features):
        pieces = np.array_split(rows, min(len(rows), 1 + len(rows) * features.shape[1] // _DENSE_VALUES))
        sums, counts = sum(
            (
                sums_and_counts(dense_rows(features, some), np.arange(len(some)), squared_from)
                for some in pieces
            ),
            np.zeros((2, 1)),
        )
    else:
        sums, counts = sums_and_counts(features, rows, squared_from)
    return np.asarray(sums / np.maximum(counts, 1))
