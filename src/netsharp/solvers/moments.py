"""The products of every two columns, summed over the rows in float64."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from netsharp.graph import Array
from netsharp.llvm.routines import Code, Memory, Scratch, Term, aligned, routine
from netsharp.llvm.sizes import round_up

_Size = TypeVar("_Size", int, Term)

PRODUCT_ROWS = 96
_PREFETCHED = 8
_TILE_ROWS, _PADDING = 8, 16
_MOST_PARTS, _ROWS_A_COLUMN = 16, 32
"""A part has a matrix of its own, so it must have many more rows than columns."""


def second_moments(features: Array, others: Array, centre: Array, roots: Array | None, threads: int) -> Array:
    """The products of the features and the others side by side, less `centre`, each row times its root."""
    rows, width = len(features), len(centre)
    side = round_up(width, _PADDING)
    parts = int(np.clip(rows // (_ROWS_A_COLUMN * max(width, 64)), 1, _MOST_PARTS))
    sums = aligned((parts, side, side), np.float64)
    sides = features, features.shape[1], others, others.shape[1]
    _sum_part(parts, threads, parts, rows, *sides, centre, roots, sums, side, room_for_rows(side))
    upper = np.triu(sums.sum(0)[:width, :width])
    return np.asarray(upper + np.triu(upper, 1).T)


@routine
def _sum_part(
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
    stop, stride = (part + 1) * rows // parts, stride_for(side)
    with code.loop(stop, start=part * rows // parts, step=PRODUCT_ROWS) as first:
        count = (stop - first).at_most(PRODUCT_ROWS)
        with code.loop(count) as row:
            copy, root = block + row * stride, roots[first + row] if roots else 1

            def centre_row(at: Term, read: Callable[[Memory], Term]) -> None:
                copy[at] = (read(features + (first + row) * width) - read(centre)) * root

            code.along(width, 8, centre_row)
            with code.loop(more) as column:
                copy[width + column] = (others[(first + row) * more + column] - centre[width + column]) * root
        # The next block comes from memory while this one is multiplied.
        ahead, end = code.variable((first + count) * width), (first + 2 * count) * width

        def prefetch() -> None:
            (features + ahead).prefetch()
            ahead.set((ahead + _PREFETCHED).at_most(end))

        add_products(code, block, count, width + more, sums + part * side * side, side, prefetch)


def stride_for(side: _Size) -> _Size:
    """The distance between rows. It is no power of two, or they would crowd one set of the cache."""
    return side + 8


def room_for_rows(side: int) -> Scratch:
    return Scratch((PRODUCT_ROWS + 1) * stride_for(side), np.float64)


def add_products(
    code: Code,
    block: Memory,
    rows: Term,
    width: Term,
    sums: Memory,
    side: Term,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Adds the products of the block's columns to the upper triangle of `sums`, which is [side, side]."""
    lanes, stride = code.lanes * code.target.registers // 32, stride_for(side)
    with (
        code.loop(width, step=lanes) as right,
        code.loop((right + lanes).at_most(width), step=_TILE_ROWS) as left,
    ):
        places = [sums + ((left + line) * side + right) for line in range(_TILE_ROWS)]
        totals = [code.variable(place.vector(0, lanes)) for place in places]
        with code.loop(rows) as row:
            meanwhile()
            values = block.vector(row * stride + right, lanes)
            for line, total in enumerate(totals):
                total.add((block + (row * stride + left))[line] * values)
        for place, total in zip(places, totals, strict=True):
            place[0] = total
