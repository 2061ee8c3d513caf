"""Convolution with fewer multiplications, by Winograd's method along the last axis.

A piece of a line and a line of the filter are both polynomials. Their product is found from its values at
a few points, so eight multiplications give six results of a 3-cell kernel, or four of a 5-cell one.
"""

from math import prod

import numpy as np

from netsharp.backends.native.elements import Elements, Stored, product
from netsharp.backends.native.index import Index, ceil_div, flattened
from netsharp.backends.native.nests import Buffer, Load
from netsharp.backends.native.views import padded
from netsharp.graph import Array, Node
from netsharp.graph.node import with_rows
from netsharp.graph.windows import Slide, Slides, counts, kernels

_FINITE_POINTS = (0, 1, -1, 2, -0.5, 0.5, -2)
"""Infinity is a point too. With these, the rounding error is at most about five times a plain sum's."""
POINT_COUNTS = (6, 7, 8)
LEAST_SAVING = 1.4
LEAST_CHANNELS = 32
LEAST_WINDOWS = 256
"""With fewer channels or maps, or fewer windows in a batch, the transforms cost what they save."""


def pays(e: Elements, node: Node, slides: Slides) -> bool:
    (images, _), last = node.operands, slides[-1]
    rows, groups, maps, *windows = with_rows(node.shape, e.capacity)
    plain = len(slides) <= 2 and all(slide.stride == slide.dilation == 1 for slide in slides)
    if not (plain and groups == 1 and last.kernel < POINT_COUNTS[0] and e.order(images)[-1] == 2):
        return False
    saving = last.count * last.kernel / _multiplications(last, _best_points(last))
    large = min(images.shape[2], maps) >= LEAST_CHANNELS and rows * prod(windows) >= LEAST_WINDOWS
    return large and saving >= LEAST_SAVING


def _multiplications(slide: Slide, points: int) -> int:
    return points * ceil_div(slide.count, points - slide.kernel + 1)


def _best_points(slide: Slide) -> int:
    return min(POINT_COUNTS, key=lambda points: _multiplications(slide, points))


def convolve(e: Elements, node: Node, slides: Slides, result: Stored) -> None:
    images, filters = node.operands
    (rows, _, maps, *_), channels, last = node.shape, images.shape[2], slides[-1]
    points = _best_points(last)
    results = points - last.kernel + 1
    pieces, zero = ceil_div(last.count, results), Index()
    # Lines and their pieces share a dimension, so that a tile's rows run on from one line to the next.
    lines, result_lines = prod(images.shape[3:-1]), prod(counts(slides[:-1]))
    cell_lines, first_line = prod(kernels(slides[:-1])), sum(slide.first for slide in slides[:-1])

    def spatial(line: Index, column: Index) -> list[Index]:
        return [line, column][-len(slides) :]

    image_values = e.scratch((rows, points, lines * pieces, channels))
    axes, (row, line, piece, point, channel) = e.loops((rows, lines, pieces, points, channels))
    over, (cell,) = e.loops((points,), "k")
    column = piece * results + cell + last.first
    pixel = padded(e.value(images, (row, zero, channel, *spatial(line, column))), [column], images.shape[-1:])
    term = product(_entry(np.linalg.inv(_powers(points, points)).T, point, cell), pixel)
    e.add_nest(axes, image_values((row, point, line * pieces + piece, channel)), term, over)

    filter_values = e.scratch((points, cell_lines, channels, maps))
    axes, (line, channel, point, map_) = e.loops((cell_lines, channels, points, maps))
    over, (cell,) = e.loops((last.kernel,), "k")
    weight = e.value(filters, (zero, map_, channel, *spatial(line, cell)))
    term = product(_entry(_powers(points, last.kernel), point, cell), weight)
    e.add_nest(axes, filter_values((point, line, channel, map_)), term, over)

    shape = (rows, points, result_lines * pieces, maps)
    products, (axes, at) = e.scratch(shape), e.loops(shape)
    (row, point, piece, map_), (over, (line, channel)) = at, e.loops((cell_lines, channels), "k")
    image_value = image_values((row, point, piece + (line + first_line) * pieces, channel))
    e.add_nest(axes, products(at), product(image_value, filter_values((point, line, channel, map_))), over)

    axes, at = e.loops(node.shape, order=e.order(node))
    over, (point,) = e.loops((points,), "k")
    piece, offset = divmod(at[-1], results)
    place = flattened(at[3:-1], node.shape[3:-1]) * pieces + piece
    term = product(_entry(_powers(points, results), point, offset), products((at[0], point, place, at[2])))
    e.add_nest(axes, result(at), term, over)


def _powers(points: int, count: int) -> Array:
    """[points, count]: what evaluates a polynomial. Its value at infinity is its highest coefficient."""
    return np.vstack([np.vander(_FINITE_POINTS[: points - 1], count, increasing=True), np.eye(count)[-1]])


def _entry(matrix: Array, point: Index, column: Index) -> Load:
    # A thread's share of the points may run past the last one.
    table = np.vstack([matrix, np.zeros_like(matrix)])
    buffer = Buffer("float32", "constant", shape=table.shape, values=tuple(table.ravel().tolist()))
    return Load("float32", (point, column), buffer)
