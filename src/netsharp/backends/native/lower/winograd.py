"""Lowering a convolution and its gradients by Winograd's method, where that pays.

A piece of a line and a line of the filter are both polynomials, whose product is found from its values at a
few points. Six multiplications then give four results of a 3-cell kernel, and in a plane 36 replace 144.

So each convolution is two transforms to the points, a matrix product at every point, and a transform back.
The literature calls a piece a tile, and writes F(results, kernel) for a `Cut`.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence, Set
from functools import cache, reduce
from math import prod
from typing import NamedTuple

import numpy as np

from netsharp.backends.native.ir.index import Axis, Index, flattened
from netsharp.backends.native.ir.nests import Apply, Expr, Indices, Load, Nest, Number, Store
from netsharp.backends.native.lower.nest_builder import (
    NestBuilder,
    Reader,
    Writer,
    padded,
    product,
)
from netsharp.backends.native.request import Request
from netsharp.graph import Array, Node, Shape, Slide
from netsharp.graph.convolution import Convolve, FilterGradient, ImageGradient
from netsharp.graph.node import with_rows
from netsharp.llvm.sizes import ceil_div

_FINITE_POINTS = {
    1: (),
    4: (0, 1, -1),
    5: (0, 1, -1, 2),
    6: (0, 0.625, -0.625, 1.5, -1.5),
    8: (0, 1, -1, 2, -2, 0.5, -0.5),
}
"""The points at which polynomials are evaluated, by their number. Infinity is the last point."""
MOST_POINTS = 48
MOST_RESULTS_IN_A_PLANE = 4
"""The most results of a piece on each axis. Beyond this and MOST_POINTS, rounding errors grow quickly."""
LEAST_CHANNELS = 16
LEAST_SAVING = 1.3
_TRANSFORM = 9
"""The cost of transforming one point of one channel. It and the next two are in multiply-adds."""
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


Cuts = Sequence[Cut]
Cell = tuple[int, ...]
_GROUP = Index()
"""The index of the only group."""


def _powers(points: int, count: int) -> Array:
    """The [points, count] matrix that evaluates a polynomial, at infinity to its top coefficient."""
    return np.vstack([np.vander(_FINITE_POINTS[points], count, increasing=True), np.eye(count)[-1]])


@cache
def _interpolation(points: int) -> tuple[Array, Array]:
    """Gives rows that end in 1, which saves a product, and the factors that were taken out of them."""
    matrix = np.linalg.inv(_powers(points, points)).T.round(12)
    factors = np.array([[row[np.flatnonzero(row)[-1]]] for row in matrix])
    return (matrix / factors).round(9), factors


def cuts_for(node: Node, request: Request, mostly_zeros: Set[Node]) -> tuple[Cut, ...] | None:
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
    if not plain or groups > 1 or request.target.lanes == 1:
        return None
    rows = with_rows(node.operands[0].shape, request.capacity)[0]

    def cost(weights: int, uses: int, transforms: int) -> float:
        cached = weights * channels * maps <= _CACHED_WEIGHTS
        per_use = 1 + transforms * (1 / channels + 1 / maps)
        return weights * (rows * uses * per_use + (_WEIGHT_FROM_CACHE if cached else _WEIGHT_FROM_MEMORY))

    def cost_of(cuts: Sequence[Cut]) -> float:
        return cost(prod(cut.points for cut in cuts), prod(cut.pieces for cut in cuts), _TRANSFORM)

    best = min(_ways(slides), key=cost_of, default=None) if min(maps, channels) >= LEAST_CHANNELS else None
    direct = cost(prod(s.kernel for s in slides), prod(s.count for s in slides), 0)
    best = best if best and cost_of(best) * LEAST_SAVING <= direct else None
    return request.heuristics.choose("winograd", slides, best, lambda: _ways(slides))


def _ways(slides: Sequence[Slide]) -> Iterator[tuple[Cut, ...]]:
    most = MOST_RESULTS_IN_A_PLANE if len(slides) > 1 else MOST_POINTS
    for cuts in itertools.product(*([Cut(slide, points) for points in _FINITE_POINTS] for slide in slides)):
        if all(0 < cut.results <= most for cut in cuts) and prod(cut.points for cut in cuts) <= MOST_POINTS:
            yield cuts


def _backwards(slide: Slide, size: int) -> Slide:
    """The windows over the maps that give the images' gradient, with the filter flipped."""
    return Slide(slide.kernel, size, first=1 - slide.kernel - slide.first)


def lower(builder: NestBuilder, node: Node, cuts: Cuts, result: Writer) -> None:
    """Adds the nests of a convolution or of one of its gradients."""
    images, other = node.operands
    values = _image_values(builder, images, cuts)
    if isinstance(node.op, FilterGradient):
        _filter_gradient(builder, values, other, images.shape[2], cuts, result)
        return
    rows, _, maps = node.shape[:3]
    channels = images.shape[2]
    filters = (
        _flipped(builder, other)
        if isinstance(node.op, ImageGradient)
        else lambda at: builder.value(other, (_GROUP, *at))
    )
    filter_values = _filter_values(builder, filters, channels, maps, cuts)

    products = _by_point(builder, rows, cuts, maps)
    axes, (row, point, piece, map_) = builder.loops((rows, _points(cuts), _pieces(cuts), maps))
    over, (channel,) = builder.loops((channels,), "k")
    term = product(values((row, point, piece, channel)), filter_values((point, channel, map_)))
    builder.add_nest(axes, products((row, point, piece, map_)), term, over)

    axes, row, piece, corner, map_ = _each_piece(builder, rows, cuts, maps)
    _add_transform(
        builder,
        axes,
        # An axis of one result has no padding in which a surplus one could land.
        [cut.map_matrix().T[: cut.slide.count] for cut in cuts],
        lambda point: products((row, _number(point, cuts), piece, map_)),
        lambda cell: result((row, _GROUP, map_, *_moved(corner, cell))),
    )


def _filter_gradient(
    builder: NestBuilder, images: Reader, maps: Node, channels: int, cuts: Cuts, result: Writer
) -> None:
    rows, _, map_count = maps.shape[:3]
    map_values = _to_points(builder, maps, cuts, [cut.map_matrix() for cut in cuts], [0] * len(cuts))

    def term(row: Index, element: Indices, inner: Indices) -> Expr:
        point, channel, map_ = element
        return product(images((row, point, *inner, channel)), map_values((row, point, *inner, map_)))

    sums = builder.sum_over_rows(rows, (_points(cuts), channels, map_count), (_pieces(cuts),), term)
    axes, (channel, map_) = builder.loops((channels, map_count))
    _add_transform(
        builder,
        axes,
        [cut.filter_matrix().T for cut in cuts],
        lambda point: sums((_number(point, cuts), channel, map_)),
        lambda cell: result((_GROUP, map_, channel, *map(Index, cell))),
    )


def _image_values(builder: NestBuilder, images: Node, cuts: Cuts) -> Reader:
    """The images' values at the points, which a convolution and its filters' gradient share."""
    key = (images, tuple(cuts))
    if key not in builder.transformed:
        matrices = [cut.image_matrix() for cut in cuts]
        builder.transformed[key] = _to_points(
            builder, images, cuts, matrices, [cut.slide.first for cut in cuts]
        )
    return builder.transformed[key]


def _to_points(
    builder: NestBuilder, x: Node, cuts: Cuts, matrices: Sequence[Array], firsts: Sequence[int]
) -> Reader:
    rows, _, channels, *sizes = x.shape
    values = _by_point(builder, rows, cuts, channels)
    axes, row, piece, corner, channel = _each_piece(builder, rows, cuts, channels)

    def source(cell: Cell) -> Expr:
        place = _moved(_moved(corner, firsts), cell)
        return padded(builder.value(x, (row, _GROUP, channel, *place)), place, sizes)

    _add_transform(
        builder, axes, matrices, source, lambda point: values((row, _number(point, cuts), piece, channel))
    )
    return values


def _filter_values(builder: NestBuilder, filters: Reader, channels: int, maps: int, cuts: Cuts) -> Reader:
    values = builder.scratch((_points(cuts), channels | 1, maps))
    axes, (channel, map_) = builder.loops((channels, maps))
    _add_transform(
        builder,
        axes,
        [cut.filter_matrix() for cut in cuts],
        lambda cell: filters((map_, channel, *map(Index, cell))),
        lambda point: values((_number(point, cuts), channel, map_)),
    )
    return values


def _flipped(builder: NestBuilder, filters: Node) -> Reader:
    """The filters reversed, and with maps and channels exchanged, in a copy that runs along the new maps."""
    _, maps, channels, *kernel = filters.shape
    shape = (*kernel, maps, channels)
    permuted, (axes, at) = builder.scratch(shape), builder.loops(shape)
    builder.add_nest(axes, permuted(at), builder.value(filters, (_GROUP, *at[-2:], *at[:-2])))
    return lambda at: permuted(
        (*(Index(n - 1) - k for n, k in zip(kernel, at[2:], strict=True)), at[1], at[0])
    )


def _by_point(builder: NestBuilder, rows: int, cuts: Cuts, channels: int) -> Callable[[Indices], Load]:
    """A buffer of [rows, points, pieces, channels], with each piece's points together in memory."""
    by_piece = builder.scratch((rows, _pieces(cuts), _points(cuts), channels))
    return lambda at: by_piece((at[0], at[2], at[1], at[3]))


def _each_piece(
    builder: NestBuilder, rows: int, cuts: Cuts, channels: int
) -> tuple[tuple[Axis, ...], Index, Index, Indices, Index]:
    """Gives axes, and on them the row, the piece's number, the place of its first result, and the channel."""
    pieces: Shape = tuple(cut.pieces for cut in cuts)
    axes, (row, *piece, channel) = builder.loops((rows, *pieces, channels))
    corner = tuple(index * cut.results for index, cut in zip(piece, cuts, strict=True))
    return axes, row, flattened(piece, pieces), corner, channel


def _add_transform(
    builder: NestBuilder,
    axes: tuple[Axis, ...],
    matrices: Sequence[Array],
    source: Callable[[Cell], Expr],
    place: Callable[[Cell], Load],
) -> None:
    """Adds one nest that multiplies a small block by a matrix along each axis, in registers."""
    block = {cell: source(cell) for cell in np.ndindex(*(matrix.shape[1] for matrix in matrices))}
    for axis, matrix in enumerate(matrices):
        block = {
            (*cell[:axis], row, *cell[axis + 1 :]): _weighted_sum(
                [(factor, block[(*cell[:axis], k, *cell[axis + 1 :])]) for k, factor in enumerate(factors)]
            )
            for cell in block
            if cell[axis] == 0
            for row, factors in enumerate(matrix.tolist())
        }
    builder.nests.append(Nest(axes, [Store(place(cell), block[cell]) for cell in sorted(block)]))


def _weighted_sum(terms: Sequence[tuple[float, Expr]]) -> Expr:
    parts = [
        x if factor == 1 else product(x, Number(x.dtype, factor))
        for factor, x in sorted(terms, key=lambda term: term[0] != 1)
        if factor
    ]
    return reduce(lambda total, part: Apply(total.dtype, "add", (total, part)), parts)


def _points(cuts: Cuts) -> int:
    return prod(cut.points for cut in cuts)


def _pieces(cuts: Cuts) -> int:
    return prod(cut.pieces for cut in cuts)


def _number(point: Cell, cuts: Cuts) -> Index:
    return flattened(list(map(Index, point)), [cut.points for cut in cuts])


def _moved(corner: Indices, cell: Sequence[int]) -> Indices:
    return tuple(index + distance for index, distance in zip(corner, cell, strict=True))
