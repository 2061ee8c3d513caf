"""Each column's extremes and sums over some rows, found in one pass. Gaps don't count."""

from collections.abc import Callable
from math import inf

import numpy as np

from netsharp.data.dataset import Features, is_sparse
from netsharp.graph import Array
from netsharp.llvm.builder import DOUBLE, REAL
from netsharp.llvm.pool import thread_limit
from netsharp.llvm.routines import Code, Memory, Term, aligned, routine
from netsharp.llvm.sizes import round_up

_LANES = 16
_ROWS_AT_ONCE = 4
"""With fewer rows at once, each would wait for the results of those before to come back from memory."""
_VALUES_A_PART, _FEWEST_ROWS_A_PART, _MOST_PARTS = 1 << 20, 64, 32


def extremes(features: Features, rows: Array, threads: int | None) -> tuple[Array, Array, Array]:
    """Each column's least and greatest value, and whether it has gaps. With no value, least > greatest."""
    width = features.shape[1]
    if is_sparse(features):
        return _sparse_extremes(features if len(rows) == features.shape[0] else features[rows])
    parts = min(_MOST_PARTS, len(rows) * width // _VALUES_A_PART, len(rows) // _FEWEST_ROWS_A_PART) or 1
    found = aligned((parts, 3, round_up(width, _LANES)))
    found[:, 0], found[:, 1] = inf, -inf
    workers = 1 if parts == 1 else thread_limit(threads)
    _find_extremes(parts, workers, parts, *_listed(features, rows), found, found.shape[2])
    low, high, gaps = found[..., :width].swapaxes(0, 1)
    return low.min(0).astype(np.float64), high.max(0).astype(np.float64), gaps.any(0)


def sums_and_counts(features: Array, rows: Array, squared_from: Array | None) -> Array:
    """Gives [2, columns]: the sums of the values or of their squared distances, and the counts."""
    found = aligned((2, round_up(features.shape[1], _LANES)), np.float64)
    _add_up(1, 1, *_listed(features, rows), squared_from, found, found.shape[1])
    return found[:, : features.shape[1]]


def _listed(features: Array, rows: Array) -> tuple[Array, int, Array, int]:
    table = np.ascontiguousarray(features, np.uint8 if features.dtype == np.uint8 else np.float32)
    return table, table.shape[1], np.ascontiguousarray(rows, np.int32), len(rows)


def _sparse_extremes(matrix: Features) -> tuple[Array, Array, Array]:
    rows, width = matrix.shape
    is_full = np.bincount(matrix.indices, minlength=width) == rows
    low, high = np.where(is_full, inf, 0).astype(np.float32), np.where(is_full, -inf, 0).astype(np.float32)
    values, columns, gaps = matrix.data, matrix.indices, np.zeros(width, bool)
    if (is_gap := np.isnan(values)).any():
        gaps[columns[is_gap]] = True
        values, columns = values[~is_gap], columns[~is_gap]
    np.minimum.at(low, columns, values)
    np.maximum.at(high, columns, values)
    return low.astype(np.float64), high.astype(np.float64), gaps


@routine
def _find_extremes(
    code: Code,
    part: Term,
    parts: Term,
    features: Memory,
    width: Term,
    rows: Memory,
    count: Term,
    found: Memory,
    stride: Term,
) -> None:
    lows, highs, gaps = (found + (3 * part + at) * stride for at in range(3))
    stop = (part + 1) * count // parts
    with code.loop(stop, start=part * count // parts, step=_ROWS_AT_ONCE) as first:
        # The last row may come twice, which changes no extreme.
        sources = [features + rows[(first + at).at_most(stop - 1)] * width for at in range(_ROWS_AT_ONCE)]

        def visit(at: Term, read: Callable[[Memory], Term]) -> None:
            low, high, gap = (array.vector(at, _LANES) for array in (lows, highs, gaps))
            for value in (read(source).to(REAL) for source in sources):
                low, high = (value < low).choose(value, low), (value > high).choose(value, high)
                gap = value.equals(value).choose(gap, 1)
            lows[at], highs[at], gaps[at] = low, high, gap

        code.along(width, _LANES, visit)


@routine
def _add_up(
    code: Code,
    _: Term,
    features: Memory,
    width: Term,
    rows: Memory,
    count: Term,
    squared_from: Memory | None,
    sums: Memory,
    stride: Term,
) -> None:
    counts = sums + stride
    with code.loop(count) as position:
        source = features + rows[position] * width

        def visit(at: Term, read: Callable[[Memory], Term]) -> None:
            value = read(source).to(DOUBLE)
            is_known = value.equals(value)
            if squared_from:
                distance = value - read(squared_from)
                value = distance * distance
            sums[at] = sums.vector(at, _LANES) + is_known.choose(value, 0)
            counts[at] = counts.vector(at, _LANES) + is_known.to(DOUBLE)

        code.along(width, _LANES, visit)
