"""Layout assignment: the order in which each value's axes lie in memory.

Convolutions prefer their channels last. A preference spreads to whatever is computed from or into the value,
so that no transposition is needed between two layers.

A *narrow* layer prefers its rows last: five maps fill 5 lanes of 16, while the rows of a batch fill them all.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from math import prod
from typing import TypeAlias

from netsharp.backends.native import cost_model
from netsharp.backends.native.lower.legalisation import is_stack
from netsharp.backends.native.lower.winograd import LEAST_CHANNELS
from netsharp.backends.native.request import Request
from netsharp.graph import BATCH, Node, Program, Shape, walk
from netsharp.graph.convolution import Convolve, FilterGradient, ImageGradient
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.indexing import Gather, ScatterAdd
from netsharp.graph.layout import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from netsharp.graph.leaves import State
from netsharp.graph.loops import Carry, Final, Loop, Recurrence, Stack, Step, in_order, varying
from netsharp.graph.products import MatMul
from netsharp.graph.reductions import Reduce
from netsharp.graph.windows import Fold, Unfold
from netsharp.llvm.sizes import ceil_div, round_up

Depths: TypeAlias = tuple[int | None, ...]
"""For each axis, how far in it lies. An axis of size 1 may have no preference."""
ROWS, PLACES, CHANNELS, MAPS, ROWS_LAST = range(5)
"""The depths, from the outermost to the innermost. So [rows, channels, height, width] lies as NHWC."""

LEAST_GAIN, _GAIN_FOR_ONE_ROW = 1.2, 1.3
_NEAR_BYTES, _FROM_FAR = 2 << 20, 1.4
"""Rows that lie last are not blocked, so images of more bytes than this leave the cache, and cost more."""
_NEGLIGIBLE_SHARE = 0.02
_ROUND_EACH_VECTOR = 12
"""The cycles of the functions and their gradients that follow a layer, for a vector of its values."""


def assign_layouts(program: Program, request: Request, parts: int) -> dict[Node, tuple[int, ...]]:
    """The order of the axes, outermost first, for each value that is not stored row-major."""
    nodes, rows = walk(program.roots), ceil_div(request.capacity, parts)
    neighbours: dict[Node, list[tuple[Node, Node]]] = defaultdict(list)
    for node in nodes:
        for operand in _laid_out_like(node):
            neighbours[node].append((operand, node))
            neighbours[operand].append((node, node))
    for loop in (unit for unit in in_order(program.roots) if isinstance(unit, Loop)):
        for carry in loop.body:
            if isinstance(carry.op, Carry):
                neighbours[carry].append((update := loop.recurrence.updates[carry.op.slot], carry))
                neighbours[update].append((carry, carry))
    for old, new in program.updates.items():
        neighbours[old].append((new, old))
        neighbours[new].append((old, old))

    depths: dict[Node, Depths] = {}
    of_products = partial(_of_products, layers=_dense_layers(nodes), negligible=_negligible_layers(nodes))
    # Each kind of preference spreads as far as it can before a weaker one is heard.
    for preferences in (_of_maps_and_filters, _of_images, of_products):
        preferred = {
            x: preference
            for node in nodes
            for x, preference in preferences(node, rows, request)
            if x not in depths
        }
        depths |= preferred
        pending = deque(preferred)
        while pending:
            known = pending.popleft()
            for other, link in neighbours[known]:
                if other not in depths and (carried := _carried(depths[known], known, other, link)):
                    depths[other] = carried
                    pending.append(other)
    orders = {node: sorted(range(len(d)), key=lambda axis: d[axis] or 0) for node, d in depths.items()}
    return {node: tuple(order) for node, order in orders.items() if _reorders(node.shape, order)}


def _laid_out_like(node: Node) -> tuple[Node, ...]:
    """The operands whose order has a bearing on the node's."""
    match node.op:
        case Stack():
            return node.operands[-1:]
        case Final(slot=slot):
            return (Recurrence.of(node).updates[slot],)
    return node.operands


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


def _of_maps_and_filters(node: Node, rows: int, request: Request) -> Iterator[tuple[Node, Depths]]:
    if roles := _roles(node):
        images, filters, maps = roles
        yield filters, (MAPS, MAPS, CHANNELS, *[PLACES] * len(filters.shape[3:]))
        yield maps, _pixel_depths(maps, _has_narrow_maps(images, filters, rows, request))


def _of_images(node: Node, rows: int, request: Request) -> Iterator[tuple[Node, Depths]]:
    """Images of few channels have no preference if a wide layer only reads them, one number at a time."""
    if roles := _roles(node):
        images, filters, _ = roles
        is_narrow = _has_narrow_maps(images, filters, rows, request)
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


def _negligible_layers(nodes: list[Node]) -> set[Node]:
    """Products that are tiny beside attention's. With their rows last, they would stop its blocking."""
    work = {x: abs(prod(x.shape) * x.operands[0].shape[-1]) for x in nodes if isinstance(x.op, MatMul)}
    in_stacks = sum(size for x, size in work.items() if is_stack(x) and BATCH in x.shape)
    return {x for x, size in work.items() if size < in_stacks * _NEGLIGIBLE_SHARE} - varying(nodes)


def _of_products(
    node: Node, rows: int, request: Request, layers: set[Node], negligible: set[Node]
) -> Iterator[tuple[Node, Depths]]:
    """Weights lie as their layer reads them, even if the graph holds them transposed, as PyTorch does."""
    if node not in layers:
        return
    weights = node.operands[1]
    lanes, either, inputs = request.target.lanes, request.heuristics.either, node.operands[0].shape
    can_be_narrow = len(inputs) == 2 and inputs[0] == BATCH and BATCH not in weights.shape
    if (
        can_be_narrow
        and node not in negligible
        and either("rows last", node.shape, is_narrow_product(node, rows, lanes))
    ):
        yield node, (ROWS_LAST, PLACES)
        yield weights, (MAPS, CHANNELS)
    elif isinstance(weights.op, Transpose):
        yield weights, (*[CHANNELS] * (len(weights.shape) - 1), MAPS)


def _carried(depths: Depths, known: Node, other: Node, link: Node) -> Depths | None:
    """Carries the depths of `known` over to `other`. `link` is the one that is computed from the other."""
    depths = tuple(None if size == 1 else depth for depth, size in zip(depths, known.shape, strict=True))
    match link.op:
        case Reshape():
            depths = _reshaped(depths, known.shape, other.shape)
        case Transpose(axes):
            moved = axes if link is other else [axes.index(axis) for axis in range(len(axes))]
            depths = tuple(depths[axis] for axis in moved)
        case Unfold(slides) | Fold(slides):
            depths = (*depths, *[PLACES] * len(slides))[: len(other.shape)]
        case Step(axis) | Stack(axis=axis) if len(other.shape) > len(depths):
            depths = (*depths[:axis], ROWS, *depths[axis:])
        case Step(axis) | Stack(axis=axis):
            depths = depths[:axis] + depths[axis + 1 :]
        case Gather() | ScatterAdd() if _picks_places(link) and link.operands[0] in (known, other):
            pass
        case Carry() | Final():
            pass
        case Elementwise() | Cast() | Broadcast() | Reduce() | Pad() | Slice() | Concat():
            pass
        case _ if link.operands:
            return None
    complete = all(size == 1 or depth is not None for depth, size in zip(depths, other.shape, strict=True))
    return depths if complete else None


def _picks_places(lookup: Node) -> bool:
    """Whether all rows take the same places along one axis, as in resizing an image."""
    values, positions = lookup.operands
    keeps_axes = len(values.shape) == len(lookup.shape)
    while isinstance(positions.op, Broadcast):
        (positions,) = positions.operands
    return keeps_axes and BATCH in values.shape and BATCH not in positions.shape


def _reshaped(depths: Depths, shape: Shape, new_shape: Shape) -> Depths:
    """Carries depths through a reshape. A new axis keeps the depth of its old axes, if they agree."""
    old = list(zip(_stride_ranges(shape), depths, strict=True))
    result = []
    for low, high in _stride_ranges(new_shape):
        found = {depth for (start, stop), depth in old if max(low, start) < min(high, stop)}
        result.append(found.pop() if len(found) == 1 else None)
    return tuple(result)


def _stride_ranges(shape: Shape) -> list[tuple[int, int]]:
    sizes = [2 if size == BATCH else size for size in shape]
    return [(prod(sizes[axis + 1 :]), prod(sizes[axis:])) for axis in range(len(sizes))]


def is_narrow_product(product: Node, rows: int, lanes: int) -> bool:
    """Whether a product of a batch by weights, with the weights' gradient, is quicker with its rows last."""
    (terms, width), padding = product.operands[1].shape, round_up(rows, lanes) / rows
    if 1 in (width, lanes):
        return False
    vectors = round_up(width, lanes) / lanes
    usual = vectors * (2 * terms * cost_model.multiply_add(vectors) + _ROUND_EACH_VECTOR)
    backwards = width * round_up(terms, lanes) / lanes * cost_model.INSTRUCTION
    if rows == 1:  # only the weights are transposed, so that each node's lie side by side
        forwards = cost_model.by_dot_products(1, width, terms, lanes, along=width)
        return (forwards + backwards) * _GAIN_FOR_ONE_ROW < usual
    forwards = min(
        cost_model.by_dot_products(rows, width, terms, lanes, along=rows) / rows,
        cost_model.by_packing(width, rows, terms, lanes) / rows,
    )
    return (forwards + backwards + width / lanes * padding * _ROUND_EACH_VECTOR) * LEAST_GAIN < usual


def _has_narrow_maps(images: Node, filters: Node, rows: int, request: Request) -> bool:
    is_narrow = are_narrow_maps(images, filters, rows, request.target.lanes)
    return images.shape[0] == BATCH and request.heuristics.either("rows last", filters.shape, is_narrow)


def are_narrow_maps(images: Node, filters: Node, rows: int, lanes: int) -> bool:
    """Whether a convolution is quicker with its rows last. The cycles are for one term of a row."""
    if 1 in (rows, lanes):
        return False
    groups, maps, channels, *kernel = filters.shape
    width, vectors = maps if maps > 1 else groups, round_up(rows, lanes) // lanes
    step = max(width * vectors * cost_model.multiply_add(vectors), cost_model.FMA_LATENCY)
    # The maps of a wide layer before this one must be transposed, and their gradient transposed back.
    transposing = 2 * cost_model.TRANSPOSE / prod(kernel) if channels >= lanes else 0
    is_far = rows * prod(images.shape[1:]) * images.dtype.size > _NEAR_BYTES
    cycles = (step / rows + transposing) * (_FROM_FAR if is_far else 1)
    return width < lanes and cycles * LEAST_GAIN < cost_model.multiply_add(1)
