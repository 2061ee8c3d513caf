"""The matrices of Winograd's method, and the convolutions for which it pays.

A piece of a line and a line of the filter are both polynomials, whose product is found from its values at a
few points. Six multiplications then give four results of a 3-cell kernel, and in a plane 36 replace 144.
"""

from collections.abc import Iterator, Sequence, Set
from functools import cache
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from netsharp.graph import Array, Node, Slide
from netsharp.graph.convolution import Convolve, FilterGradient, ImageGradient
from netsharp.graph.node import with_rows
from netsharp.llvm.target import ceil_div

_FINITE_POINTS = {
    1: (),
    4: (0, 1, -1),
    5: (0, 1, -1, 2),
    6: (0, 0.625, -0.625, 1.5, -1.5),
    8: (0, 1, -1, 2, -2, 0.5, -0.5),
}
"""Infinity is a point too."""
MOST_POINTS = 48
MOST_RESULTS_IN_A_PLANE = 4
"""On each axis. Beyond these two limits, rounding errors grow quickly."""
LEAST_CHANNELS = 16
LEAST_SAVING = 1.3
_TRANSFORM = 9
"""For one point of one channel, in multiply-adds, as are the next two."""
_WEIGHT_FROM_CACHE = 6
_WEIGHT_FROM_MEMORY = 24
_CACHED_WEIGHTS = 1 << 20


class Cut(NamedTuple):
    """How one axis is cut into pieces, each of which has this many points."""

    slide: Slide
    points: int

    @property
    def results(self) -> int:
        return self.points - self.slide.kernel + 1

    @property
    def pieces(self) -> int:
        return ceil_div(self.slide.count, self.results)

    def image_matrix(self) -> Array:
        return _interpolation(self.points)[0]

    def filter_matrix(self) -> Array:
        return np.asarray(_powers(self.points, self.slide.kernel) * _interpolation(self.points)[1])

    def map_matrix(self) -> Array:
        return _powers(self.points, self.results)


def _powers(points: int, count: int) -> Array:
    """[points, count]: what evaluates a polynomial. Its value at infinity is its highest coefficient."""
    return np.vstack([np.vander(_FINITE_POINTS[points], count, increasing=True), np.eye(count)[-1]])


@cache
def _interpolation(points: int) -> tuple[Array, Array]:
    """Rows that end in 1, which needs no multiplication, and the factors that were taken out of them."""
    matrix = np.linalg.inv(_powers(points, points)).T.round(12)
    factors = np.array([[row[np.flatnonzero(row)[-1]]] for row in matrix])
    return (matrix / factors).round(9), factors


def cuts_for(node: Node, capacity: int, mostly_zeros: Set[Node]) -> tuple[Cut, ...] | None:
    """The cheapest way to cut a convolution or one of its gradients, if any is worth it."""
    match node.op, node.operands:
        case Convolve(slides), [_, filters]:
            pass
        case FilterGradient(slides), _:
            filters = node
        case ImageGradient(slides, sizes), [_, filters]:
            slides = tuple(map(_backwards, slides, sizes))
        case _:
            return None
    if not (isinstance(node.op, Convolve) or mostly_zeros.isdisjoint(node.operands)):
        return None  # skipping the zeros saves more
    groups, maps, channels = filters.shape[:3]
    plain = len(slides) <= 2 and all(s.stride == s.dilation == 1 for s in node.op.slides)
    if not (plain and groups == 1 and min(maps, channels) >= LEAST_CHANNELS):
        return None
    rows = with_rows(node.operands[0].shape, capacity)[0]

    def cost(weights: int, uses: int, transforms: int) -> float:
        cached = weights * channels * maps <= _CACHED_WEIGHTS
        per_use = 1 + transforms * (1 / channels + 1 / maps)
        return weights * (rows * uses * per_use + (_WEIGHT_FROM_CACHE if cached else _WEIGHT_FROM_MEMORY))

    def cost_of(cuts: Sequence[Cut]) -> float:
        return cost(prod(cut.points for cut in cuts), prod(cut.pieces for cut in cuts), _TRANSFORM)

    best = min(_ways(slides), key=cost_of, default=None)
    direct = cost(prod(s.kernel for s in slides), prod(s.count for s in slides), 0)
    return best if best and cost_of(best) * LEAST_SAVING <= direct else None


def _ways(slides: Sequence[Slide]) -> Iterator[tuple[Cut, ...]]:
    most = MOST_RESULTS_IN_A_PLANE if len(slides) > 1 else MOST_POINTS
    for cuts in product(*([Cut(slide, points) for points in _FINITE_POINTS] for slide in slides)):
        if all(0 < cut.results <= most for cut in cuts) and prod(cut.points for cut in cuts) <= MOST_POINTS:
            yield cuts


def _backwards(slide: Slide, size: int) -> Slide:
    """The windows over the maps that give the images' gradient, with the filter flipped."""
    return Slide(slide.kernel, size, first=1 - slide.kernel - slide.first)
