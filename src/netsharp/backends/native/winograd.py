"""A convolution and its gradients by Winograd's method (see `transforms`).

Each is two transforms to the points, a matrix product at every point, and a transform back.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod

import numpy as np

from netsharp.backends.native.elements import Elements, Reader, Stored, product
from netsharp.backends.native.index import Axis, Index, flattened
from netsharp.backends.native.nests import Apply, Expr, Indices, Load, Nest, Number, Store
from netsharp.backends.native.transforms import Cut
from netsharp.backends.native.views import padded
from netsharp.graph import Array, Node, Shape
from netsharp.graph.convolution import FilterGradient, ImageGradient

Cuts = Sequence[Cut]
Cell = tuple[int, ...]
_GROUP = Index()
"""The only one."""


def lower(e: Elements, node: Node, cuts: Cuts, result: Stored) -> None:
    images, other = node.operands
    values = _image_values(e, images, cuts)
    if isinstance(node.op, FilterGradient):
        _filter_gradient(e, values, other, images.shape[2], cuts, result)
        return
    rows, _, maps = node.shape[:3]
    channels = images.shape[2]
    filters = (
        _flipped(e, other) if isinstance(node.op, ImageGradient) else lambda at: e.value(other, (_GROUP, *at))
    )
    filter_values = _filter_values(e, filters, channels, maps, cuts)

    products = _by_point(e, rows, cuts, maps)
    axes, (row, point, piece, map_) = e.loops((rows, _points(cuts), _pieces(cuts), maps))
    over, (channel,) = e.loops((channels,), "k")
    term = product(values((row, point, piece, channel)), filter_values((point, channel, map_)))
    e.add_nest(axes, products((row, point, piece, map_)), term, over)

    axes, row, piece, corner, map_ = _each_piece(e, rows, cuts, maps)
    _add_transform(
        e,
        axes,
        [cut.map_matrix().T for cut in cuts],
        lambda point: products((row, _number(point, cuts), piece, map_)),
        lambda cell: result((row, _GROUP, map_, *_moved(corner, cell))),
    )


def _filter_gradient(
    e: Elements, images: Reader, maps: Node, channels: int, cuts: Cuts, result: Stored
) -> None:
    rows, _, map_count = maps.shape[:3]
    map_values = _to_points(e, maps, cuts, [cut.map_matrix() for cut in cuts], [0] * len(cuts))

    def term(row: Index, element: Indices, inner: Indices) -> Expr:
        point, channel, map_ = element
        return product(images((row, point, *inner, channel)), map_values((row, point, *inner, map_)))

    sums = e.sum_over_rows(rows, (_points(cuts), channels, map_count), (_pieces(cuts),), term)
    axes, (channel, map_) = e.loops((channels, map_count))
    _add_transform(
        e,
        axes,
        [cut.filter_matrix().T for cut in cuts],
        lambda point: sums((_number(point, cuts), channel, map_)),
        lambda cell: result((_GROUP, map_, channel, *map(Index, cell))),
    )


def _image_values(e: Elements, images: Node, cuts: Cuts) -> Reader:
    """A convolution and its filters' gradient share them."""
    key = (images, tuple(cuts))
    if key not in e.transformed:
        matrices = [cut.image_matrix() for cut in cuts]
        e.transformed[key] = _to_points(e, images, cuts, matrices, [cut.slide.first for cut in cuts])
    return e.transformed[key]


def _to_points(e: Elements, x: Node, cuts: Cuts, matrices: Sequence[Array], firsts: Sequence[int]) -> Reader:
    rows, _, channels, *sizes = x.shape
    values = _by_point(e, rows, cuts, channels)
    axes, row, piece, corner, channel = _each_piece(e, rows, cuts, channels)

    def source(cell: Cell) -> Expr:
        place = _moved(_moved(corner, firsts), cell)
        return padded(e.value(x, (row, _GROUP, channel, *place)), place, sizes)

    _add_transform(
        e, axes, matrices, source, lambda point: values((row, _number(point, cuts), piece, channel))
    )
    return values


def _filter_values(e: Elements, filters: Reader, channels: int, maps: int, cuts: Cuts) -> Reader:
    values = e.scratch((_points(cuts), channels | 1, maps))
    axes, (channel, map_) = e.loops((channels, maps))
    _add_transform(
        e,
        axes,
        [cut.filter_matrix() for cut in cuts],
        lambda cell: filters((map_, channel, *map(Index, cell))),
        lambda point: values((_number(point, cuts), channel, map_)),
    )
    return values


def _flipped(e: Elements, filters: Node) -> Reader:
    """End for end, and with maps and channels exchanged, in a copy that runs along the new maps."""
    _, maps, channels, *kernel = filters.shape
    shape = (*kernel, maps, channels)
    turned, (axes, at) = e.scratch(shape), e.loops(shape)
    e.add_nest(axes, turned(at), e.value(filters, (_GROUP, *at[-2:], *at[:-2])))
    return lambda at: turned((*(Index(n - 1) - k for n, k in zip(kernel, at[2:], strict=True)), at[1], at[0]))


def _by_point(e: Elements, rows: int, cuts: Cuts, channels: int) -> Callable[[Indices], Load]:
    """[rows, points, pieces, channels], with each piece's points together in memory."""
    by_piece = e.scratch((rows, _pieces(cuts), _points(cuts), channels))
    return lambda at: by_piece((at[0], at[2], at[1], at[3]))


def _each_piece(
    e: Elements, rows: int, cuts: Cuts, channels: int
) -> tuple[tuple[Axis, ...], Index, Index, Indices, Index]:
    """Axes, and on them the row, the piece's number, the place of its first result, and the channel."""
    pieces: Shape = tuple(cut.pieces for cut in cuts)
    axes, (row, *piece, channel) = e.loops((rows, *pieces, channels))
    corner = tuple(index * cut.results for index, cut in zip(piece, cuts, strict=True))
    return axes, row, flattened(piece, pieces), corner, channel


def _add_transform(
    e: Elements,
    axes: tuple[Axis, ...],
    matrices: Sequence[Array],
    source: Callable[[Cell], Expr],
    place: Callable[[Cell], Load],
) -> None:
    """One nest that multiplies a small block by a matrix along each axis, in registers."""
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
    e.nests.append(Nest(axes, [Store(place(cell), block[cell]) for cell in sorted(block)]))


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
