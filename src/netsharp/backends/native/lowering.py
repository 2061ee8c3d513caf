"""From a graph of primitives to loop nests, for each stored value, output and update."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from math import prod

from netsharp.backends.native import convolutions, costs, narrow_convolutions, views, winograd
from netsharp.backends.native.elements import LEAST_TERMS_BY_ROWS, Elements, Reader, Stored, product
from netsharp.backends.native.index import Axis, Index
from netsharp.backends.native.legalisation import Contraction
from netsharp.backends.native.nests import Buffer, Expr, Indices, Nest, loads, subexpressions
from netsharp.backends.native.ordering import axis_orders
from netsharp.backends.native.placement import mostly_zero_nodes, stored_nodes
from netsharp.backends.native.transforms import cuts_for
from netsharp.graph import BATCH, Node, Program, walk
from netsharp.graph.convolution import Convolve, FilterGradient, ImageGradient
from netsharp.graph.indexing import ScatterAdd
from netsharp.graph.layout import Reshape
from netsharp.graph.node import with_rows
from netsharp.graph.products import MatMul
from netsharp.graph.reductions import Reduce
from netsharp.graph.windows import Fold, Slides, counts, kernels
from netsharp.llvm.target import ceil_div

ROWS_WORTH_PACKING_FOR = 2


def lower(
    program: Program, capacity: int, sparse_inputs: Collection[str], parts: int, lanes: int
) -> list[Nest]:
    """Nests that write one buffer each, in an order that is right: the last copy new state over the old."""
    orders = axis_orders(program, ceil_div(capacity, parts), lanes)
    mostly_zeros = mostly_zero_nodes(program.roots, sparse_inputs)
    stored = stored_nodes(program, capacity, orders.keys())
    e = Elements(capacity, parts, lanes, orders)
    for node in walk(program.roots):
        if node in stored:
            e.stored[node] = _compute(e, node, mostly_zeros)
    for name, node in program.outputs.items():
        output = e.array(node, Buffer(node.dtype, "output", name, has_rows=BATCH in node.shape))
        e.copy(node, output, range(len(node.shape)))
    for old, new in program.updates.items():
        e.copy(new, e.leaf(old), e.order(old))
    return e.nests


def _compute(e: Elements, node: Node, mostly_zeros: set[Node]) -> Reader:
    if e.lanes > 1 and (cuts := cuts_for(node, e.capacity, mostly_zeros)):
        result = e.array(node, Buffer(node.dtype))
        winograd.lower(e, node, cuts, result)
        return result
    match node.op:
        case ImageGradient(slides) if e.has_rows_last(node):
            return narrow_convolutions.image_gradient(e, node, slides)
        case FilterGradient(slides) if e.has_rows_last(node.operands[1]):
            return narrow_convolutions.filter_gradient(e, node, slides)
        case ImageGradient(slides):
            return convolutions.image_gradient(e, node, slides)
        case FilterGradient(slides):
            return convolutions.filter_gradient(e, node, slides, node.operands[1] in mostly_zeros)
        case Reduce("add", axes) if _sums_images(node.operands[0], axes) and not e.has_rows_last(
            node.operands[0]
        ):
            return _sum_by_rows(e, node, axes)
    result = e.array(node, Buffer(node.dtype, mostly_zeros=node in mostly_zeros))
    match node.op:
        case Convolve(slides):
            convolutions.convolve(e, node, slides, result)
        case Reduce(reducer, axes):
            _reduce(e, node, reducer, axes, result)
        case MatMul():
            _multiply(e, node, result)
        case Fold(slides):
            _fold(e, node, slides, result)
        case ScatterAdd(_, stacked):
            _scatter(e, node, stacked, result)
        case Reshape() if e.is_reordered(node.operands[0]) and not e.is_reordered(node):
            _flatten(e, node, result)
        case _:
            e.copy(node, result, e.order(node))
    return result


def _flatten(e: Elements, node: Node, result: Stored) -> None:
    """Loops over the source's axes, and not over the merged ones, let tiles be turned in registers."""
    (x,) = node.operands
    order = [d for d in e.order(x) if x.shape[d] != 1]
    sizes = [x.shape[min(order)]]
    for before, d in pairwise(sorted(order)):
        side_by_side = order.index(d) == order.index(before) + 1 < len(order) - 1
        if side_by_side and BATCH not in (sizes[-1], x.shape[d]):
            sizes[-1] *= x.shape[d]
        else:
            sizes.append(x.shape[d])
    axes, at = e.loops(tuple(sizes))
    place, source = (views.reshaped(at, tuple(sizes), shape) for shape in (node.shape, x.shape))
    e.add_nest(axes, result(place), e.value(x, source))


def _reduce(e: Elements, node: Node, reducer: str, reduced: Sequence[int], result: Stored) -> None:
    (x,) = node.operands
    axes, at = e.loops(node.shape, order=e.order(node))
    over, along = e.loops(
        tuple(size if d in reduced else 1 for d, size in enumerate(x.shape)), "k", e.order(x)
    )
    term = e.value(x, tuple(i + k for i, k in zip(at, along, strict=True)))
    e.add_nest(axes, result(at), term, over, reducer)


def _sums_images(x: Node, reduced: Sequence[int]) -> bool:
    """Whether the sum is over the batch and over much of each row, as for a convolution's biases."""
    over_rows = x.dtype == "float32" and 0 in reduced and x.shape[0] == BATCH and BATCH not in x.shape[1:]
    return over_rows and prod(x.shape[d] for d in reduced[1:]) >= LEAST_TERMS_BY_ROWS


def _sum_by_rows(e: Elements, node: Node, reduced: Sequence[int]) -> Reader:
    (x,) = node.operands
    kept = [d for d in e.order(x) if d not in reduced]
    summed = [d for d in e.order(x) if d in reduced[1:]]

    def term(row: Index, element: Indices, inner: Indices) -> Expr:
        at = dict(zip((0, *kept, *summed), (row, *element, *inner), strict=True))
        return e.value(x, tuple(at[d] for d in sorted(at)))

    total = e.sum_by_rows(tuple(x.shape[d] for d in kept), tuple(x.shape[d] for d in summed), term)
    return lambda at: total(tuple(at[d] for d in kept))


def _multiply(e: Elements, node: Node, result: Stored) -> None:
    axes, at = e.loops(node.shape, order=e.order(node))
    m, k, n = node.op.ranks if isinstance(node.op, Contraction) else (1, 1, 1)
    over, terms = e.loops(node.operands[0].shape[-k:], "k")
    stack, rows, columns = at[: -m - n], at[-m - n : -n], at[-n:]
    places = [(*stack, *rows, *terms), (*stack, *terms, *columns)]
    operands = list(node.operands)
    if over and axes and (along := Index.of(axes[-1])) in rows + columns:
        side = int(along in columns)
        factors = [e.value(x, place) for x, place in zip(operands, places, strict=True)]
        sizes = with_rows(node.shape, e.capacity)
        height = prod(sizes[-m - n : -n] if side else sizes[-n:])
        if _is_worth_packing(factors, side, height, axes[-1], over[-1], e.lanes):
            order = sorted(range(len(places[side])), key=lambda d: places[side][d] == along)
            operands[side] = e.packed(operands[side], order)
    e.add_nest(axes, result(at), product(*map(e.value, operands, places)), over)


def _is_worth_packing(
    factors: list[Expr], side: int, height: int, width: Axis, terms: Axis, lanes: int
) -> bool:
    """Whether to transpose the factor that vectors are read from. The other way is to fold."""

    def is_scattered(factor: Expr, axis: Axis) -> bool:
        return any(load.pattern(axis, lanes) == "scattered" for load in loads(subexpressions([factor])))

    if not is_scattered(factors[side], width):
        return False
    if any(is_scattered(factor, terms) for factor in factors):
        return height >= ROWS_WORTH_PACKING_FOR
    sizes = height, width.extent, terms.extent, lanes
    return costs.by_packing(*sizes) < costs.by_folding(*sizes, along=width.extent)


def _fold(e: Elements, node: Node, slides: Slides, result: Stored) -> None:
    """Each place gathers from the windows that lie on it, so nothing is added in memory."""
    axes, at = e.loops(node.shape, order=e.order(node))
    leading, places = at[: -len(slides)], at[-len(slides) :]
    covers = [views.covering(slide, places[d], f"k{d}") for d, slide in enumerate(slides)]
    tries, windows, cells, misfits = zip(*covers, strict=True)
    term = e.value(node.operands[0], (*leading, *windows, *cells))
    term = views.padded(
        term, windows + cells + misfits, (*counts(slides), *kernels(slides), *[1] * len(slides))
    )
    e.add_nest(axes, result(at), term, tuple(axis for axis in tries if axis.extent > 1))


def _scatter(e: Elements, node: Node, stacked: int, result: Stored) -> None:
    rows, positions = node.operands
    axes, at = e.loops(rows.shape)
    place = result(e.looked_up(positions, node.shape, stacked, at))
    e.add_nest(axes, place, e.value(rows, at), scatters=True)
