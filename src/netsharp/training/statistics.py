"""Facts about each column of the features. They are gathered block by block, in the processor's cache."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from netsharp.data.dataset import Features, dense_rows, is_sparse
from netsharp.graph import Array

_BLOCK_BYTES = 1 << 18
_BYTES_WORTH_A_THREAD = 1 << 24


@dataclass(frozen=True, eq=False)
class Ranges:
    """Each column's least and greatest value, as float64. Both are 0 for a column that is all gaps."""

    low: Array
    high: Array
    gaps: Array
    """Whether each column has any."""

    @property
    def are_finite(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())


def column_ranges(features: Features, rows: Array, threads: int | None = None) -> Ranges:
    """On the listed rows, which are in order."""
    low, high = _extremes(features, rows, threads, np.minimum, np.maximum)
    gaps = np.isnan(low)
    if gaps.any():
        low, high = _extremes(features, rows, threads, np.fmin, np.fmax)
    return Ranges(np.where(np.isnan(low), 0, low), np.where(np.isnan(high), 0, high), gaps)


def _extremes(
    features: Features, rows: Array, threads: int | None, lesser: np.ufunc, greater: np.ufunc
) -> tuple[Array, Array]:
    if is_sparse(features):
        entries = features[rows].tocoo()
        columns = entries.coords[1]
        is_full = np.bincount(columns, minlength=features.shape[1]) == len(rows)
        low, high = np.where(is_full, np.inf, 0), np.where(is_full, -np.inf, 0)
        with np.errstate(invalid="ignore"):
            lesser.at(low, columns, entries.data.astype(np.float64))
            greater.at(high, columns, entries.data.astype(np.float64))
        return np.where(low > high, np.nan, low), np.where(low > high, np.nan, high)
    count = min(len(rows), 1 + len(rows) * features[0].nbytes // _BYTES_WORTH_A_THREAD)
    if count > 1:
        from netsharp.backends.native.pool import thread_limit

        count = min(count, thread_limit(threads))
    of_rows = partial(_dense_extremes, features, lesser, greater)
    if count == 1:
        return of_rows(rows)
    with ThreadPoolExecutor(count) as pool:
        lows, highs = zip(*pool.map(of_rows, np.array_split(rows, count)), strict=True)
    return lesser.reduce(lows), greater.reduce(highs)


def _dense_extremes(features: Array, lesser: np.ufunc, greater: np.ufunc, rows: Array) -> tuple[Array, Array]:
    # Whole blocks are compared with each other, which NumPy vectorises however narrow the rows are.
    blocks = _blocks(features, rows)
    low = next(blocks).copy()
    high = low.copy()
    for block in blocks:
        lesser(low[: len(block)], block, out=low[: len(block)])
        greater(high[: len(block)], block, out=high[: len(block)])
    return lesser.reduce(low).astype(np.float64), greater.reduce(high).astype(np.float64)


def column_moments(features: Features, rows: Array) -> tuple[Array, Array]:
    """Each column's mean and standard deviation on the listed rows, as float64. Gaps don't count."""
    mean = column_means(features, rows)
    squares = _means(np.square(block - mean) for block in _blocks(features, rows))
    return mean, np.sqrt(squares)


def column_means(features: Features, rows: Array) -> Array:
    return _means(_blocks(features, rows))


def _means(blocks: Iterable[Array]) -> Array:
    totals, counts = np.zeros(1), np.zeros(1)
    for block in blocks:
        sums = block.sum(0, np.float64)
        has_gaps = np.isnan(sums).any()
        totals = totals + (np.nansum(block, 0, np.float64) if has_gaps else sums)
        counts = counts + len(block) - (np.isnan(block).sum(0) if has_gaps else 0)
    return np.asarray(totals / np.maximum(counts, 1))


def _blocks(features: Features, rows: Array) -> Iterator[Array]:
    step = max(1, _BLOCK_BYTES // (features.shape[1] * features.dtype.itemsize))
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        is_run = some[-1] - some[0] == len(some) - 1 and not is_sparse(features)
        yield features[some[0] : some[-1] + 1] if is_run else dense_rows(features, some)
