"""Lowering convolutions to products with index maps, which the ordinary register tile then runs.

Images arrive padded already (see `pad_images`), so no window leaves them. A narrow convolution, whose vectors
run along the batch (see `layout_assignment`), has rules of its own for its gradients.
"""

from collections.abc import Sequence
from math import prod

from netsharp.backends.native.ir.index import Index, flattened, unflattened
from netsharp.backends.native.ir.nests import Expr, Indices, Load
from netsharp.backends.native.ir.stages import WIDEST_SINGLE_ROW
from netsharp.backends.native.lower.nest_builder import (
    NestBuilder,
    Reader,
    Writer,
    places,
    product,
    shifted,
    with_margins,
)
from netsharp.graph import BATCH, Node
from netsharp.graph.windows import Slides, counts, kernels
from netsharp.llvm.sizes import round_up

CACHED_VALUES = 50_000


def convolve(builder: NestBuilder, node: Node, slides: Slides, result: Writer) -> None:
    images, filters = node.operands
    images = builder.with_rows_last(images) if builder.has_rows_last(node) else images
    axes, at = builder.loops(node.shape, order=builder.order(node))
    over, (*cell, channel) = builder.loops((*kernels(slides), images.shape[2]), "k")
    row, group, map_, *window = at
    pixel = builder.value(images, (row, group, channel, *places(slides, window, cell)))
    builder.add_nest(
        axes, result(at), product(pixel, builder.value(filters, (group, map_, channel, *cell))), over
    )


def image_gradient(builder: NestBuilder, node: Node, slides: Slides) -> Reader:
    """Lowers the images' gradient: each window adds its maps' filters, weighted, to the cells that it covers.

    That wastes nothing on strides, and needs no filter of a map whose gradient is zero.
    """
    maps, filters = node.operands
    rows, groups, channels, *sizes = node.shape
    map_count, rank = maps.shape[2], len(slides)
    # One-to-one groups have neither maps nor channels, and there the groups take the channels' place.
    swapped = channels == map_count == 1 < groups
    outer, inner = (1, groups) if swapped else (groups, channels)
    *lines, line_cells = together = _cells_in_a_run(slides, channels, builder.lanes, swapped)
    apart = [kernel // cells for kernel, cells in zip(kernels(slides), together, strict=True)]
    run_length = prod(together) * inner

    def parted(group: Index, cell: Sequence[Index], run: Index) -> tuple[Index, Indices, Index]:
        """Gives the real group, the cell that a line starts at, and the distance along that line."""
        *further, along = unflattened(run, (*lines, line_cells * inner))
        start = tuple(a + b for a, b in zip(cell, (*further, Index()), strict=True))
        return along if swapped else group, start, along

    packed_shape = (outer, *apart, map_count, run_length)
    packed, (axes, at) = builder.scratch(packed_shape), builder.loops(packed_shape)
    group, start, along = parted(at[0], at[1:-2], at[-1])
    last, channel = divmod(along, inner)
    weight = builder.value(
        filters, (group, at[-2], Index() if swapped else channel, *shifted(start, rank - 1, last))
    )
    builder.add_nest(axes, packed(at), weight)

    margins, (*leading, width) = with_margins(slides, sizes)
    sums = builder.scratch((rows, outer, *leading, width * inner))

    def sum_at(row: Index, group: Index, place: Indices, along: Index) -> Load:
        *line, column = (index + margin for index, margin in zip(place, margins, strict=True))
        return sums((row, Index() if swapped else group, *line, column * inner + along))

    # Windows along a line may overlap by part of a vector, and a processor stalls when it reads such a
    # vector right after writing its neighbour. So those are visited column by column.
    sense = 1 if inner % builder.lanes == 0 or run_length == 1 else -1  # without a run, vectors are windows
    axes, (row, *rest, run) = builder.loops((rows, outer, *apart, *counts(slides)[::sense], run_length))
    (own_group, *cell), window = rest[:-rank], rest[-rank:][::sense]
    over, (map_,) = builder.loops((map_count,), "k")
    group, start, along = parted(own_group, cell, run)
    term = product(builder.value(maps, (row, group, map_, *window)), packed((own_group, *cell, map_, run)))
    builder.add_nest(
        axes, sum_at(row, group, places(slides, window, start), along), term, over, scatters=True
    )
    return lambda at: sum_at(at[0], at[1], at[3:], at[1] if swapped else at[2])


def _cells_in_a_run(slides: Slides, channels: int, lanes: int, groups_inside: bool) -> tuple[int, ...]:
    """How much of each axis of the kernel a tile's vectors cover: one contiguous line, or all."""
    *leading, last = kernels(slides)
    if groups_inside or slides[-1].dilation > 1:
        return (1,) * len(slides)
    fits_a_tile = channels % lanes == 0 and prod(leading) * last * channels <= WIDEST_SINGLE_ROW * lanes
    return (*(leading if fits_a_tile else [1] * len(leading)), last)


def filter_gradient(builder: NestBuilder, node: Node, slides: Slides, maps_mostly_zeros: bool) -> Reader:
    """Lowers the filters' gradient, which sums over every window of every row."""
    images, maps = node.operands
    groups, map_count, channels, *kernel = node.shape
    by_rows = images.shape[0] == BATCH and prod(counts(slides)) >= builder.heuristics.least_terms_by_rows
    channels_fill_vectors = 2 * channels > builder.lanes and builder.order(images)[-1] == 2
    if by_rows and maps_mostly_zeros and groups == 1 and channels_fill_vectors:
        return _over_nonzero_maps(builder, node, slides)
    # A tile's rows are any weights of one filter. Its vectors are maps or, failing those, groups.
    outer, inner = (1, groups) if map_count == 1 else (groups, map_count)
    shape = (outer, prod(kernel) * channels, inner)

    def term(row: Index, element: Indices, window: Indices) -> Expr:
        group, weight, map_ = element if map_count > 1 else element[::-1]
        *cell, channel = unflattened(weight, (*kernel, channels))
        pixel = builder.value(images, (row, group, channel, *places(slides, window, cell)))
        return product(pixel, builder.value(maps, (row, group, map_, *window)))

    total = builder.sum_over_rows(images.shape[0], shape, counts(slides), term)

    def read(at: Indices) -> Expr:
        group, map_, channel, *cell = at
        element = (group, flattened((*cell, channel), (*kernel, channels)), map_)
        return total(element if map_count > 1 else element[::-1])

    return read


def _over_nonzero_maps(builder: NestBuilder, node: Node, slides: Slides) -> Reader:
    """Lowers the filters' gradient after max pooling: each rare non-zero adds a patch to a filter."""
    images, maps = node.operands
    _, map_count, channels, *kernel = node.shape
    windows, patch = prod(counts(slides)), (*kernel, round_up(channels, builder.lanes))
    by_map = builder.scratch((BATCH, map_count, windows), mostly_zeros=True)
    axes, at = builder.loops((BATCH, map_count, windows))
    builder.add_nest(
        axes, by_map(at), builder.value(maps, (at[0], Index(), at[1], *unflattened(at[2], counts(slides))))
    )

    def term(row: Index, element: Indices, inner: Indices) -> Expr:
        map_, (*cell, channel) = element[0], unflattened(element[1], patch)
        place = places(slides, unflattened(inner[0], counts(slides)), cell)
        return product(by_map((row, map_, inner[0])), builder.value(images, (row, Index(), channel, *place)))

    total = builder.sum_by_rows((map_count, prod(patch)), (windows,), term)
    return lambda at: total((at[1], flattened((*at[3:], at[2]), patch)))


def narrow_image_gradient(builder: NestBuilder, node: Node, slides: Slides) -> Reader:
    """Lowers the images' gradient as `image_gradient` does, but with vectors along the batch."""
    maps, filters = builder.with_rows_last(node.operands[0]), node.operands[1]
    _, groups, channels, *sizes = node.shape
    margins, padded = with_margins(slides, sizes)
    sums = builder.scratch((groups, channels, *padded, BATCH))

    def sum_at(at: Indices) -> Load:
        row, group, channel, *place = at
        return sums((group, channel, *(i + margin for i, margin in zip(place, margins, strict=True)), row))

    patch = (*kernels(slides), channels)
    axes, (group, *window, weight, row) = builder.loops((groups, *counts(slides), prod(patch), BATCH))
    over, (map_,) = builder.loops(maps.shape[2:3], "k")
    *cell, channel = unflattened(weight, patch)
    term = product(
        builder.value(filters, (group, map_, channel, *cell)),
        builder.value(maps, (row, group, map_, *window)),
    )
    builder.add_nest(
        axes, sum_at((row, group, channel, *places(slides, window, cell))), term, over, scatters=True
    )
    return sum_at


def narrow_filter_gradient(builder: NestBuilder, node: Node, slides: Slides) -> Reader:
    """Lowers the filters' gradient. Large maps are summed a line at a time, so that it stays in the cache."""
    images, maps = builder.with_rows_last(node.operands[0]), node.operands[1]
    groups, map_count, channels, *kernel = node.shape
    patch, windows = (channels, *kernel), counts(slides)
    is_large = prod(windows) * map_count * builder.capacity > CACHED_VALUES * builder.parts
    by_lines = len(slides) > 1 and builder.heuristics.either("sum by lines", node.shape, is_large)
    lines, within = (windows[:1], windows[1:]) if by_lines else ((), windows)
    shape = (groups, map_count, prod(patch))

    sums, (axes, at) = builder.scratch((*lines, *shape)), builder.loops((*lines, *shape))
    over, (*along, row) = builder.loops((*within, BATCH), "k")
    *line, group, map_, weight = at
    (channel, *cell), window = unflattened(weight, patch), (*line, *along)
    pixel = builder.value(images, (row, group, channel, *places(slides, window, cell)))
    builder.add_nest(axes, sums(at), product(pixel, builder.value(maps, (row, group, map_, *window))), over)

    total = builder.added_up(sums, windows[0], shape) if by_lines else sums
    return lambda at: total((*at[:2], flattened(at[2:], patch)))
