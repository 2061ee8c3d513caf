"""Convolutions as products with index maps, which the ordinary register tile then runs.

Images arrive padded already (see `simplify`), so no window leaves them.
"""

from math import prod

from netsharp.backends.native.elements import Elements, Reader, Stored, product
from netsharp.backends.native.index import Index, flattened, round_up, unflattened
from netsharp.backends.native.nests import Expr, Indices
from netsharp.backends.native.views import places
from netsharp.graph import BATCH, Node
from netsharp.graph.windows import Slides, counts, kernels

LEAST_TERMS_BY_ROWS = 16
"""With fewer terms to a row, adding each row's sum to memory costs more than it saves."""


def convolve(e: Elements, node: Node, slides: Slides, result: Stored) -> None:
    images, filters = node.operands
    axes, at = e.loops(node.shape, order=e.order(node))
    over, (*cell, channel) = e.loops((*kernels(slides), images.shape[2]), "k")
    row, group, map_, *window = at
    pixel = e.value(images, (row, group, channel, *places(slides, window, cell)))
    e.add_nest(axes, result(at), product(pixel, e.value(filters, (group, map_, channel, *cell))), over)


def image_gradient(e: Elements, node: Node, slides: Slides) -> Reader:
    """Each window adds its maps' filters, weighted, to the cells that it covers.

    That wastes nothing on strides, and needs no filter of a map whose gradient is zero.
    """
    maps, filters = node.operands
    rows, groups, channels, *sizes = node.shape
    *leading_kernel, last_kernel = kernels(slides)
    starts = [min(slide.first, 0) for slide in slides]
    *leading_sizes, last_size = (
        max(s.stop, size) - min(s.first, 0) for s, size in zip(slides, sizes, strict=True)
    )
    # Vectors run over all that is side by side in a line of the image: the last cells and their channels.
    # One-to-one groups have neither maps nor channels, and there the groups take the channels' place.
    outer, inner = (1, groups) if channels == maps.shape[2] == 1 else (groups, channels)
    apart, together = (1, last_kernel) if slides[-1].dilation == 1 and inner == channels else (last_kernel, 1)
    sums = e.scratch((rows, outer, *leading_sizes, last_size * inner))

    def filter_element(group: Index, lines: Indices, map_: Index, run: Index) -> tuple[Index, Indices]:
        cell, channel = unflattened(run, (together, inner))
        group, channel = (group, channel) if inner == channels else (channel, Index())
        return group, (group, map_, channel, *lines[:-1], lines[-1] + cell)

    packed_shape = (outer, *leading_kernel, apart, maps.shape[2], together * inner)
    packed, (axes, at) = e.scratch(packed_shape), e.loops(packed_shape)
    e.add_nest(axes, packed(at), e.value(filters, filter_element(at[0], at[1:-2], *at[-2:])[1]))

    # Windows along a line overlap by part of a vector, and a processor stalls when it reads such a vector
    # right after writing its neighbour. So they are visited column by column.
    turn = 1 if inner % e.lanes == 0 else -1
    axes, (row, group, *rest, run) = e.loops(
        (rows, outer, *leading_kernel, apart, *counts(slides)[::turn], together * inner)
    )
    lines, window = tuple(rest[: len(slides)]), rest[len(slides) :][::turn]
    over, (map_,) = e.loops(maps.shape[2:3], "k")
    slope = e.value(maps, (row, filter_element(group, lines, map_, run)[0], map_, *window))

    def sum_at(row: Index, group: Index, place: Indices, offset: Index) -> Indices:
        *leading, last = (index + -start for index, start in zip(place, starts, strict=True))
        return (row, group, *leading, last * inner + offset)

    place = sums(sum_at(row, group, places(slides, window, lines), run))
    e.add_nest(axes, place, product(slope, packed((group, *lines, map_, run))), over, scatters=True)
    if inner == channels:
        return lambda at: sums(sum_at(at[0], at[1], at[3:], at[2]))
    return lambda at: sums(sum_at(at[0], Index(), at[3:], at[1]))


def filter_gradient(e: Elements, node: Node, slides: Slides, maps_mostly_zeros: bool) -> Reader:
    images, maps = node.operands
    groups, map_count, channels, *kernel = node.shape
    by_rows = images.shape[0] == BATCH and prod(counts(slides)) >= LEAST_TERMS_BY_ROWS
    if by_rows and maps_mostly_zeros and groups == 1 and 2 * channels > e.lanes and e.order(images)[-1] == 2:
        return _over_nonzero_maps(e, node, slides)
    # A tile's rows are any weights of one filter. Its vectors are maps or, failing those, groups.
    outer, inner = (1, groups) if map_count == 1 else (groups, map_count)
    shape = (outer, prod(kernel) * channels, inner)

    def term(row: Index, element: Indices, window: Indices) -> Expr:
        group, weight, map_ = element if map_count > 1 else element[::-1]
        *cell, channel = unflattened(weight, (*kernel, channels))
        pixel = e.value(images, (row, group, channel, *places(slides, window, cell)))
        return product(pixel, e.value(maps, (row, group, map_, *window)))

    if by_rows:
        total = e.sum_by_rows(shape, counts(slides), term)
    else:
        total, (axes, at) = e.scratch(shape), e.loops(shape)
        over, (row, *window) = e.loops((images.shape[0], *counts(slides)), "k")
        e.add_nest(axes, total(at), term(row, at, tuple(window)), over)

    def read(at: Indices) -> Expr:
        group, map_, channel, *cell = at
        element = (group, flattened((*cell, channel), (*kernel, channels)), map_)
        return total(element if map_count > 1 else element[::-1])

    return read


def _over_nonzero_maps(e: Elements, node: Node, slides: Slides) -> Reader:
    """After max pooling, most of the maps' gradient is zero. Each non-zero adds a patch to a filter."""
    images, maps = node.operands
    _, map_count, channels, *kernel = node.shape
    windows, patch = prod(counts(slides)), (*kernel, round_up(channels, e.lanes))
    by_map = e.scratch((BATCH, map_count, windows), mostly_zeros=True)
    axes, at = e.loops((BATCH, map_count, windows))
    e.add_nest(axes, by_map(at), e.value(maps, (at[0], Index(), at[1], *unflattened(at[2], counts(slides)))))

    def term(row: Index, element: Indices, inner: Indices) -> Expr:
        map_, (*cell, channel) = element[0], unflattened(element[1], patch)
        place = places(slides, unflattened(inner[0], counts(slides)), cell)
        return product(by_map((row, map_, inner[0])), e.value(images, (row, Index(), channel, *place)))

    total = e.sum_by_rows((map_count, prod(patch)), (windows,), term)
    return lambda at: total((at[1], flattened((*at[3:], at[2]), patch)))
