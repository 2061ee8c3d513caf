"""Which layers are so narrow that vectors had better run along the batch.

Five maps fill 5 lanes of 16, while the rows of a batch fill them all. Such a layer's values lie *rows last*.
"""

from math import prod

from netsharp.backends.native import costs
from netsharp.graph import BATCH, Node
from netsharp.llvm.target import round_up

LEAST_GAIN, _GAIN_FOR_ONE_ROW = 1.2, 1.3
_NEAR_BYTES, _FROM_FAR = 2 << 20, 1.4
"""Rows that lie last are not taken a few at a time, so more images than this leave the cache."""
_ROUND_EACH_VECTOR = 12
"""The cycles of the functions and their gradients that follow a layer, for a vector of its values."""


def is_narrow_product(product: Node, rows: int, lanes: int) -> bool:
    """Of a batch by weights. The cycles are for a row of it and of the weights' gradient."""
    a, b = product.operands
    if len(a.shape) != 2 or a.shape[0] != BATCH or BATCH in b.shape or 1 in (b.shape[1], lanes):
        return False
    (terms, width), padding = b.shape, round_up(rows, lanes) / rows
    vectors = round_up(width, lanes) / lanes
    usual = vectors * (2 * terms * costs.multiply_add(vectors) + _ROUND_EACH_VECTOR)
    backwards = width * round_up(terms, lanes) / lanes * costs.INSTRUCTION
    if rows == 1:  # only the weights turn, so that each node's lie side by side
        return (costs.by_folding(1, width, terms, lanes, along=width) + backwards) * _GAIN_FOR_ONE_ROW < usual
    forwards = min(
        costs.by_folding(rows, width, terms, lanes, along=rows) / rows,
        costs.by_packing(width, rows, terms, lanes) / rows,
    )
    return (forwards + backwards + width / lanes * padding * _ROUND_EACH_VECTOR) * LEAST_GAIN < usual


def are_narrow_maps(images: Node, filters: Node, rows: int, lanes: int) -> bool:
    """Of a convolution. The cycles are for one term of a row."""
    if images.shape[0] != BATCH or 1 in (rows, lanes):
        return False
    groups, maps, channels, *kernel = filters.shape
    width, vectors = maps if maps > 1 else groups, round_up(rows, lanes) // lanes
    step = max(width * vectors * costs.multiply_add(vectors), costs.FMA_LATENCY)
    turning = 2 * costs.TURN / prod(kernel) if channels >= lanes else 0  # of a wide layer's maps, and back
    is_far = rows * prod(images.shape[1:]) * images.dtype.size > _NEAR_BYTES
    cycles = (step / rows + turning) * (_FROM_FAR if is_far else 1)
    return width < lanes and cycles * LEAST_GAIN < costs.multiply_add(1)
