"""Facts about each column of the features. They are gathered block by block, in the processor's cache."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from netsharp.graph import Array

_BLOCK_BYTES = 1 << 18
_BYTES_WORTH_A_THREAD = 1 << 24


def column_ranges(features: Array, rows: Array, threads: int | None = None) -> tuple[Array, Array]:
    """Each column's least and greatest value on the listed rows, which are in order, as float64.

    A NaN or an infinity anywhere in the column shows in one of them.
    """
    count = min(len(rows), 1 + len(rows) * features[0].nbytes // _BYTES_WORTH_A_THREAD)
    if count > 1:
        from netsharp.backends.native.pool import thread_limit

        count = min(count, thread_limit(threads))
    if count == 1:
        return _ranges(features, rows)
    with ThreadPoolExecutor(count) as pool:
        lows, highs = zip(*pool.map(partial(_ranges, features), np.array_split(rows, count)), strict=True)
    return np.min(lows, 0), np.max(highs, 0)


def _ranges(features: Array, rows: Array) -> tuple[Array, Array]:
    # Whole blocks are compared with each other, which NumPy vectorises however narrow the rows are.
    blocks = _blocks(features, rows)
    low = next(blocks).copy()
    high = low.copy()
    for block in blocks:
        np.minimum(low[: len(block)], block, out=low[: len(block)])
        np.maximum(high[: len(block)], block, out=high[: len(block)])
    return low.min(0).astype(np.float64), high.max(0).astype(np.float64)


def column_moments(features: Array, rows: Array) -> tuple[Array, Array]:
    """Each column's mean and standard deviation on the listed rows, as float64."""
    mean = np.sum([block.sum(0, np.float64) for block in _blocks(features, rows)], 0) / len(rows)
    squares = np.zeros_like(mean)
    for block in _blocks(features, rows):
        squares += np.square(block - mean).sum(0)
    return mean, np.sqrt(squares / len(rows))


def _blocks(features: Array, rows: Array) -> Iterator[Array]:
    step = max(1, _BLOCK_BYTES // features[0].nbytes)
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        is_run = some[-1] - some[0] == len(some) - 1
        yield features[some[0] : some[-1] + 1] if is_run else features.take(some, 0)
