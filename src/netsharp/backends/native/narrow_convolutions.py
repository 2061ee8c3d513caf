"""The gradients of a convolution whose vectors run along the batch (see `narrow`)."""

from math import prod

from netsharp.backends.native.elements import Elements, Reader, product
from netsharp.backends.native.index import flattened, unflattened
from netsharp.backends.native.nests import Indices, Load
from netsharp.backends.native.views import places, with_margins
from netsharp.graph import BATCH, Node
from netsharp.graph.windows import Slides, counts, kernels

CACHED_VALUES = 50_000


def image_gradient(e: Elements, node: Node, slides: Slides) -> Reader:
    """Each window adds its maps' filters, weighted, to the cells that it covers."""
    maps, filters = e.with_rows_last(node.operands[0]), node.operands[1]
    _, groups, channels, *sizes = node.shape
    margins, padded = with_margins(slides, sizes)
    sums = e.scratch((groups, channels, *padded, BATCH))

    def sum_at(at: Indices) -> Load:
        row, group, channel, *place = at
        return sums((group, channel, *(i + margin for i, margin in zip(place, margins, strict=True)), row))

    patch = (*kernels(slides), channels)
    axes, (group, *window, weight, row) = e.loops((groups, *counts(slides), prod(patch), BATCH))
    over, (map_,) = e.loops(maps.shape[2:3], "k")
    *cell, channel = unflattened(weight, patch)
    term = product(
        e.value(filters, (group, map_, channel, *cell)), e.value(maps, (row, group, map_, *window))
    )
    e.add_nest(axes, sum_at((row, group, channel, *places(slides, window, cell))), term, over, scatters=True)
    return sum_at


def filter_gradient(e: Elements, node: Node, slides: Slides) -> Reader:
    """Large maps are summed a line at a time, so that the line stays in the cache for all the weights."""
    images, maps = e.with_rows_last(node.operands[0]), node.operands[1]
    groups, map_count, channels, *kernel = node.shape
    patch, windows = (channels, *kernel), counts(slides)
    by_lines = len(slides) > 1 and prod(windows) * map_count * e.capacity > CACHED_VALUES * e.parts
    lines, within = (windows[:1], windows[1:]) if by_lines else ((), windows)
    shape = (groups, map_count, prod(patch))

    sums, (axes, at) = e.scratch((*lines, *shape)), e.loops((*lines, *shape))
    over, (*along, row) = e.loops((*within, BATCH), "k")
    *line, group, map_, weight = at
    (channel, *cell), window = unflattened(weight, patch), (*line, *along)
    pixel = e.value(images, (row, group, channel, *places(slides, window, cell)))
    e.add_nest(axes, sums(at), product(pixel, e.value(maps, (row, group, map_, *window))), over)

    total = e.added_up(sums, windows[0], shape) if by_lines else sums
    return lambda at: total((*at[:2], flattened(at[2:], patch)))
