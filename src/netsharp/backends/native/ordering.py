"""The order in which each value's axes lie in memory: channels last, round convolutions.

Convolutions say how they want their operands, and the wish spreads to whatever is computed from
or into those, so that no transposition is needed between two layers. Narrow layers want their rows last.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from math import prod
from typing import TypeAlias

from netsharp.backends.native.narrow import are_narrow_maps, is_narrow_product
from netsharp.backends.native.transforms import LEAST_CHANNELS
from netsharp.graph import BATCH, Node, Program, Shape, walk
from netsharp.graph.convolution import Convolve, FilterGradient, ImageGradient
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.layout import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from netsharp.graph.leaves import State
from netsharp.graph.products import MatMul
from netsharp.graph.reductions import Reduce
from netsharp.graph.windows import Fold, Unfold

Depths: TypeAlias = tuple[int | None, ...]
"""For each axis, how far in it lies. An axis of size 1 may have no opinion."""
ROWS, PLACES, CHANNELS, MAPS, ROWS_LAST = range(5)


def axis_orders(program: Program, rows: int, lanes: int) -> dict[Node, tuple[int, ...]]:
    """Outermost axis first, for each value that is not stored row-major. A thread has so many `rows`."""
    nodes = walk(program.roots)
    neighbours: dict[Node, list[tuple[Node, Node]]] = defaultdict(list)
    for node in nodes:
        for operand in node.operands:
            neighbours[node].append((operand, node))
            neighbours[operand].append((node, node))
    for old, new in program.updates.items():
        neighbours[old].append((new, old))
        neighbours[new].append((old, old))

    depths: dict[Node, Depths] = {}
    # Each kind of wish spreads as far as it can before a weaker one is heard.
    for wishes in (_of_maps_and_filters, _of_images, partial(_of_products, layers=_dense_layers(nodes))):
        wished = {x: wish for node in nodes for x, wish in wishes(node, rows, lanes) if x not in depths}
        depths |= wished
        pending = deque(wished)
        while pending:
            known = pending.popleft()
            for other, link in neighbours[known]:
                if other not in depths and (carried := _carried(depths[known], known, other, link)):
                    depths[other] = carried
                    pending.append(other)
    orders = {node: sorted(range(len(d)), key=lambda axis: d[axis] or 0) for node, d in depths.items()}
    return {node: tuple(order) for node, order in orders.items() if _reorders(node.shape, order)}


def _reorders(shape: Shape, order: list[int]) -> bool:
    real = [axis for axis in order if shape[axis] != 1]
    return real != sorted(real)


def _roles(node: Node) -> tuple[Node, Node, Node] | None:
    """The images, filters and maps of a convolution or of its gradients."""
    match node.op, node.operands:
        case Convolve(), [images, filters]:
            return images, filters, node
        case ImageGradient(), [maps, filters]:
            return node, filters, maps
        case FilterGradient(), [images, maps]:
            return images, node, maps
    return None


def _pixel_depths(pixels: Node, are_rows_last: bool) -> Depths:
    places = (PLACES,) * (len(pixels.shape) - 3)
    return (ROWS_LAST, PLACES, PLACES, *places) if are_rows_last else (ROWS, CHANNELS, CHANNELS, *places)


def _of_maps_and_filters(node: Node, rows: int, lanes: int) -> Iterator[tuple[Node, Depths]]:
    if roles := _roles(node):
        images, filters, maps = roles
        yield filters, (MAPS, MAPS, CHANNELS, *[PLACES] * len(filters.shape[3:]))
        yield maps, _pixel_depths(maps, are_narrow_maps(images, filters, rows, lanes))


def _of_images(node: Node, rows: int, lanes: int) -> Iterator[tuple[Node, Depths]]:
    """Images of few channels that a wide layer only reads have no wish: it takes one number at a time."""
    if roles := _roles(node):
        images, filters, _ = roles
        is_narrow = are_narrow_maps(images, filters, rows, lanes)
        if is_narrow or images is node or images.shape[2] >= LEAST_CHANNELS:
            yield images, _pixel_depths(images, is_narrow)


def _dense_layers(nodes: list[Node]) -> set[Node]:
    """The products that are not gradients. A gradient transposes weights that its layer has already used."""
    layers, used = set(), set()
    for node in nodes:
        if isinstance(node.op, MatMul):
            weights = node.operands[1]
            while isinstance(weights.op, Transpose):
                (weights,) = weights.operands
            if weights is node.operands[1] or (isinstance(weights.op, State) and weights not in used):
                layers.add(node)
            used.add(weights)
    return layers


def _of_products(node: Node, rows: int, lanes: int, layers: set[Node]) -> Iterator[tuple[Node, Depths]]:
    """Weights lie as their layer reads them, even if the graph holds them transposed, as PyTorch does."""
    if node not in layers:
        return
    weights = node.operands[1]
    if is_narrow_product(node, rows, lanes):
        yield node, (ROWS_LAST, PLACES)
        yield weights, (MAPS, CHANNELS)
    elif isinstance(weights.op, Transpose):
        yield weights, (*[CHANNELS] * (len(weights.shape) - 1), MAPS)


def _carried(depths: Depths, known: Node, other: Node, link: Node) -> Depths | None:
    """`other`'s depths from those of `known`. `link` is whichever of the two is computed from the other."""
    depths = tuple(None if size == 1 else depth for depth, size in zip(depths, known.shape, strict=True))
    match link.op:
        case Reshape():
            depths = _reshaped(depths, known.shape, other.shape)
        case Transpose(axes):
            moved = axes if link is other else [axes.index(axis) for axis in range(len(axes))]
            depths = tuple(depths[axis] for axis in moved)
        case Unfold(slides) | Fold(slides):
            depths = (*depths, *[PLACES] * len(slides))[: len(other.shape)]
        case Elementwise() | Cast() | Broadcast() | Reduce() | Pad() | Slice() | Concat():
            pass
        case _ if link.operands:
            return None
    complete = all(size == 1 or depth is not None for depth, size in zip(depths, other.shape, strict=True))
    return depths if complete else None


def _reshaped(depths: Depths, shape: Shape, new_shape: Shape) -> Depths:
    """A new axis keeps the depth of the old axes that it is made from, if they agree."""
    old = list(zip(_stride_ranges(shape), depths, strict=True))
    result = []
    for low, high in _stride_ranges(new_shape):
        found = {depth for (start, stop), depth in old if max(low, start) < min(high, stop)}
        result.append(found.pop() if len(found) == 1 else None)
    return tuple(result)


def _stride_ranges(shape: Shape) -> list[tuple[int, int]]:
    sizes = [2 if size == BATCH else size for size in shape]
    return [(prod(sizes[axis + 1 :]), prod(sizes[axis:])) for axis in range(len(sizes))]
