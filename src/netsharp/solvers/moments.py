"""The products of every two columns, summed over the rows in float64."""

from collections.abc import Callable

import numpy as np

from netsharp.backends.native.index import round_up
from netsharp.backends.native.routines import Code, Memory, Scratch, Term, aligned, routine
from netsharp.graph import Array

_BLOCK_ROWS = 96
_PREFETCHED = 8
_TILE_ROWS, _PADDING = 8, 16
_MOST_PARTS, _ROWS_A_COLUMN = 16, 32
"""A part has a matrix of its own, so it must have many more rows than columns."""


def second_moments(features: Array, others: Array, centre: Array, roots: Array | None, threads: int) -> Array:
    """Of the features and the others side by side, less `centre`, with each row multiplied by its root."""
    rows, width = len(features), len(centre)
    side, parts = (
        round_up(width, _PADDING),
        int(np.clip(rows // (_ROWS_A_COLUMN * max(width, 64)), 1, _MOST_PARTS)),
    )
    sums, sides = (
        aligned((parts, side, side), np.float64),
        (features, features.shape[1], others, others.shape[1]),
    )
    _add_products(
        parts,
        threads,
        parts,
        rows,
        *sides,
        centre,
        roots,
        sums,
        side,
        Scratch((_BLOCK_ROWS + 1) * (side + 8), np.float64),
    )
    upper = np.triu(sums.sum(0)[:width, :width])
    return np.asarray(upper + np.triu(upper, 1).T)


@routine
def _add_products(
    code: Code,
    part: Term,
    parts: Term,
    rows: Term,
    features: Memory,
    width: Term,
    others: Memory,
    more: Term,
    centre: Memory,
    roots: Memory | None,
    sums: Memory,
    side: Term,
    block: Memory,
) -> None:
    lanes, stop = code.lanes * code.target.registers // 32, (part + 1) * rows // parts
    stride = side + 8  # not a power of two, whose rows would crowd one set of the cache
    with code.loop(stop, start=part * rows // parts, step=_BLOCK_ROWS) as first:
        count = (stop - first).at_most(_BLOCK_ROWS)
        with code.loop(count) as row:
            copy, root = block + row * stride, roots[first + row] if roots else 1

            def centre_row(at: Term, read: Callable[[Memory], Term]) -> None:
                copy[at] = (read(features + (first + row) * width) - read(centre)) * root

            code.along(width, 8, centre_row)
            with code.loop(more) as column:
                copy[width + column] = (others[(first + row) * more + column] - centre[width + column]) * root
        # The next block comes from memory while this one is multiplied.
        ahead, end = code.variable((first + count) * width), (first + 2 * count) * width
        with (
            code.loop(width + more, step=lanes) as right,
            code.loop((right + lanes).at_most(width + more), step=_TILE_ROWS) as left,
        ):
            places = [sums + ((part * side + left + line) * side + right) for line in range(_TILE_ROWS)]
            totals = [code.variable(place.vector(0, lanes)) for place in places]
            with code.loop(count) as row:
                (features + ahead).prefetch()
                ahead.set((ahead + _PREFETCHED).at_most(end))
                values = block.vector(row * stride + right, lanes)
                for line, total in enumerate(totals):
                    total.add((block + (row * stride + left))[line] * values)
            for place, total in zip(places, totals, strict=True):
                place[0] = total
