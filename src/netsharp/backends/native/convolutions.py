"""Convolutions as products with index maps, which the ordinary register tile then runs.

Images arrive padded already (see `with_padded_images`), so no window leaves them.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod

from netsharp.backends.native.elements import LEAST_TERMS_BY_ROWS, Elements, Reader, Stored, product
from netsharp.backends.native.index import Index, flattened, unflattened
from netsharp.backends.native.nests import Expr, Indices, Load
from netsharp.backends.native.placement import mostly_zero_nodes
from netsharp.backends.native.stages import WIDEST_SINGLE_ROW
from netsharp.backends.native.transforms import cuts_for
from netsharp.backends.native.views import places, shifted, with_margins
from netsharp.graph import BATCH, Node, pad
from netsharp.graph.convolution import Convolve, Convolving, FilterGradient
from netsharp.graph.node import rewrite
from netsharp.graph.simplify import share_equal_nodes
from netsharp.graph.windows import Slides, counts, kernels
from netsharp.llvm.target import round_up


def with_padded_images(
    roots: Sequence[Node], capacity: int, sparse_inputs: Collection[str], lanes: int
) -> list[Node]:
    """Pad the images once, so that the products need test no bounds. Winograd's method pads for itself."""

    def rule(node: Node) -> Node:
        if not isinstance(node.op, Convolve | FilterGradient):
            return node
        zeros = (
            mostly_zero_nodes(node.operands, sparse_inputs) if isinstance(node.op, FilterGradient) else set()
        )
        return node if lanes > 1 and cuts_for(node, capacity, zeros) else _padded_first(node)

    return share_equal_nodes(rewrite(roots, rule))


def _padded_first(node: Node) -> Node:
    assert isinstance(node.op, Convolving)
    (images, other), slides = node.operands, node.op.slides
    for axis, slide in enumerate(slides, 3):
        images = pad(images, axis, max(-slide.first, 0), max(slide.stop - images.shape[axis], 0))
    return type(node.op)(tuple(replace(slide, first=max(slide.first, 0)) for slide in slides))(images, other)


def convolve(e: Elements, node: Node, slides: Slides, result: Stored) -> None:
    images, filters = node.operands
    images = e.with_rows_last(images) if e.has_rows_last(node) else images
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
    map_count, rank = maps.shape[2], len(slides)
    # One-to-one groups have neither maps nor channels, and there the groups take the channels' place.
    swapped = channels == map_count == 1 < groups
    outer, inner = (1, groups) if swapped else (groups, channels)
    *lines, line_cells = together = _cells_in_a_run(slides, channels, e.lanes, swapped)
    apart = [kernel // cells for kernel, cells in zip(kernels(slides), together, strict=True)]
    run_length = prod(together) * inner

    def parted(group: Index, cell: Sequence[Index], run: Index) -> tuple[Index, Indices, Index]:
        """The real group, the cell that a line starts at, and the distance along that line."""
        *further, along = unflattened(run, (*lines, line_cells * inner))
        start = tuple(a + b for a, b in zip(cell, (*further, Index()), strict=True))
        return along if swapped else group, start, along

    packed_shape = (outer, *apart, map_count, run_length)
    packed, (axes, at) = e.scratch(packed_shape), e.loops(packed_shape)
    group, start, along = parted(at[0], at[1:-2], at[-1])
    last, channel = divmod(along, inner)
    weight = e.value(
        filters, (group, at[-2], Index() if swapped else channel, *shifted(start, rank - 1, last))
    )
    e.add_nest(axes, packed(at), weight)

    margins, (*leading, width) = with_margins(slides, sizes)
    sums = e.scratch((rows, outer, *leading, width * inner))

    def sum_at(row: Index, group: Index, place: Indices, along: Index) -> Load:
        *line, column = (index + margin for index, margin in zip(place, margins, strict=True))
        return sums((row, Index() if swapped else group, *line, column * inner + along))

    # Windows along a line may overlap by part of a vector, and a processor stalls when it reads such a
    # vector right after writing its neighbour. So those are visited column by column.
    turn = 1 if inner % e.lanes == 0 or run_length == 1 else -1  # without a run, vectors are windows
    axes, (row, *rest, run) = e.loops((rows, outer, *apart, *counts(slides)[::turn], run_length))
    (own_group, *cell), window = rest[:-rank], rest[-rank:][::turn]
    over, (map_,) = e.loops((map_count,), "k")
    group, start, along = parted(own_group, cell, run)
    term = product(e.value(maps, (row, group, map_, *window)), packed((own_group, *cell, map_, run)))
    e.add_nest(axes, sum_at(row, group, places(slides, window, start), along), term, over, scatters=True)
    return lambda at: sum_at(at[0], at[1], at[3:], at[1] if swapped else at[2])


def _cells_in_a_run(slides: Slides, channels: int, lanes: int, groups_inside: bool) -> tuple[int, ...]:
    """How much of each axis of the kernel a tile's vectors cover: a line that is side by side, or all."""
    *leading, last = kernels(slides)
    if groups_inside or slides[-1].dilation > 1:
        return (1,) * len(slides)
    fits_a_tile = channels % lanes == 0 and prod(leading) * last * channels <= WIDEST_SINGLE_ROW * lanes
    return (*(leading if fits_a_tile else [1] * len(leading)), last)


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

    total = e.sum_over_rows(images.shape[0], shape, counts(slides), term)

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
