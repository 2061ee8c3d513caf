"""Lowering a graph of primitives to loop nests: one rule for each kind of value that is stored."""

from collections.abc import Sequence, Set
from functools import partial
from itertools import pairwise
from math import prod

from netsharp.backends.native.ir.index import Division, Index
from netsharp.backends.native.ir.nests import (
    Buffer,
    Expr,
    Indices,
    Load,
    Nest,
    Number,
    Store,
    loads,
    subexpressions,
)
from netsharp.backends.native.lower import convolution, winograd
from netsharp.backends.native.lower.loops import lower_loop
from netsharp.backends.native.lower.nest_builder import (
    NestBuilder,
    Reader,
    Writer,
    covering,
    padded,
    reshaped,
    shifted,
)
from netsharp.backends.native.lower.packing import lower_product
from netsharp.backends.native.lower.sparse_updates import SetRows, SumsAt
from netsharp.backends.native.lower.sparsity import mostly_zero_nodes
from netsharp.backends.native.lower.winograd import cuts_for
from netsharp.backends.native.request import Request
from netsharp.graph import BATCH, Node, Program, Shape
from netsharp.graph.convolution import Convolve, FilterGradient, ImageGradient
from netsharp.graph.elementwise import Elementwise
from netsharp.graph.indexing import ScatterAdd
from netsharp.graph.layout import Concat, Pad, Reshape
from netsharp.graph.loops import Loop, in_order
from netsharp.graph.node import with_rows
from netsharp.graph.products import MatMul
from netsharp.graph.reductions import Reduce
from netsharp.graph.windows import Fold, Slides, counts, kernels


def lower(
    program: Program, orders: dict[Node, tuple[int, ...]], stored: Set[Node], request: Request, parts: int
) -> list[Nest]:
    """Makes nests that write one buffer each, in an order that is right. The last copy new state over old."""
    mostly_zeros = mostly_zero_nodes(program.roots, request.sparse_inputs)
    builder = NestBuilder(request, parts, orders)

    def lower_node(node: Node) -> None:
        if node in stored:
            builder.stored[node] = _compute(builder, node, request, mostly_zeros)

    for unit in in_order(program.roots):
        if isinstance(unit, Loop):
            lower_loop(builder, unit, lower_node)
        else:
            lower_node(unit)
    for name, node in program.outputs.items():
        output = builder.array(node, Buffer(node.dtype, "output", name, has_rows=BATCH in node.shape))
        builder.copy(node, output, range(len(node.shape)))
    for old, new in program.updates.items():
        if isinstance(new.op, SetRows):
            _set_rows(builder, *new.operands)
        else:
            builder.copy(new, builder.leaf(old), builder.order(old))
    return builder.nests


def _compute(builder: NestBuilder, node: Node, request: Request, mostly_zeros: set[Node]) -> Reader:
    home = None if isinstance(node.op, ScatterAdd) else builder.homes.get(node)  # a scatter clears its buffer
    if cuts := cuts_for(node, request, mostly_zeros):
        result = home or builder.array(node, Buffer(node.dtype))
        winograd.lower(builder, node, cuts, result)
        return result
    match node.op:
        case ImageGradient(slides) if builder.has_rows_last(node):
            return convolution.narrow_image_gradient(builder, node, slides)
        case FilterGradient(slides) if builder.has_rows_last(node.operands[1]):
            return convolution.narrow_filter_gradient(builder, node, slides)
        case ImageGradient(slides):
            return convolution.image_gradient(builder, node, slides)
        case FilterGradient(slides):
            return convolution.filter_gradient(builder, node, slides, node.operands[1] in mostly_zeros)
        case SumsAt(size):
            return _sums_at(builder, node, size)
        case Reduce("add", axes) if _sums_images(builder, node.operands[0], axes):
            return _sum_by_rows(builder, node, axes)
    result = home or builder.array(node, Buffer(node.dtype, mostly_zeros=node in mostly_zeros))
    match node.op:
        case Convolve(slides):
            convolution.convolve(builder, node, slides, result)
        case Reduce(reducer, axes):
            _reduce(builder, node, reducer, axes, result)
        case MatMul():
            lower_product(builder, node, result)
        case Fold(slides):
            _fold(builder, node, slides, result)
        case ScatterAdd(_, stacked):
            _scatter(builder, node, node.shape, stacked, result)
        case Concat(axis) if all(_run_length(builder, x) for x in node.operands) and not builder.is_reordered(
            node
        ):
            _join_piece_by_piece(builder, node, axis, result)
        case Concat(axis) if len({x.shape for x in node.operands}) == 1 and node.operands[0].shape[axis] > 1:
            _join_equal_pieces(builder, node, axis, result)
        case Pad() if not home and _pads_lines(builder, node):
            _pad_round(builder, node, result)
        case Reshape() if builder.is_reordered(node.operands[0]) and not builder.is_reordered(node):
            _flatten(builder, node, result)
        case _:
            _copy(builder, node, result)
    return result


def _run_length(builder: NestBuilder, node: Node) -> int | None:
    """The length of the runs, if the node's last axis joins runs that lie apart, as attention's heads do."""
    if builder.is_reordered(node) or not node.shape or node.shape[-1] == BATCH:
        return None
    _, at = builder.loops(node.shape)
    indices = (index for load in loads(subexpressions([builder.value(node, at)])) for index in load.indices)
    divisions = (atom for index in indices for atom in index.terms if isinstance(atom, Division))
    lengths = (atom.divisor for atom in divisions if atom.is_remainder and atom.dividend == at[-1])
    return next((length for length in lengths if node.shape[-1] % length == 0), None)


def _copy(builder: NestBuilder, node: Node, result: Writer) -> None:
    """Stores a value. Runs get a loop of their own, and are then moved in vectors and not gathered."""
    if not (run := _run_length(builder, node)):
        builder.copy(node, result, builder.order(node))
        return
    shape = (*node.shape[:-1], node.shape[-1] // run, run)

    def joined(at: Indices) -> Indices:
        return (*at[:-2], at[-2] * run + at[-1])

    # With the loops of its source's nest, it can be fused with that.
    _, at = builder.loops(shape)
    read = loads(subexpressions([builder.value(node, joined(at))]))
    source = max((load.indices for load in read), key=len)
    outer = sorted(range(len(shape) - 1), key=lambda d: source.index(at[d]) if at[d] in source else -1)
    axes, at = builder.loops(shape, order=[*outer, len(outer)])
    builder.add_nest(axes, result(joined(at)), builder.value(node, joined(at)))


def _join_piece_by_piece(builder: NestBuilder, node: Node, axis: int, result: Writer) -> None:
    """Lowers a concatenation as a nest for each piece, which can be fused with the one that computes it."""

    def place(start: int, at: Indices) -> Load:
        return result(shifted(at, axis, start))

    for x, (start, _) in zip(node.operands, Concat(axis).spans(node), strict=True):
        _copy(builder, x, partial(place, start))
    builder.nests[-1].writes()[0].buffer.has_many_writers = True


def _inside_pads(builder: NestBuilder, node: Node) -> tuple[Node, dict[int, int]]:
    """The value inside the padding, and the width of the padding before it on each padded axis."""
    margins: dict[int, int] = {}
    while isinstance(node.op, Pad) and node not in builder.stored:
        margins[node.op.axis] = margins.get(node.op.axis, 0) + node.op.before
        (node,) = node.operands
    return node, margins


def _pads_lines(builder: NestBuilder, node: Node) -> bool:
    """Whether it pads a value that is large and newly computed, and leaves its vectors whole."""
    inner, margins = _inside_pads(builder, node)
    last = [axis for axis in builder.order(node) if node.shape[axis] != 1][-1:]
    size = prod(with_rows(inner.shape, builder.capacity))
    while isinstance(inner.op, Reshape):
        (inner,) = inner.operands
    is_cheaper = size >= builder.heuristics.large_image and isinstance(inner.op, Elementwise)
    return builder.heuristics.either("pad round", node.shape, is_cheaper and margins.keys().isdisjoint(last))


def _pad_round(builder: NestBuilder, node: Node, result: Writer) -> None:
    """Lowers padding as a nest for the inside, which fuses with the one that computes it, and the margins."""
    inner, margins = _inside_pads(builder, node)
    axes, at = builder.loops(inner.shape, order=builder.order(node))
    place = result(tuple(index + margins.get(axis, 0) for axis, index in enumerate(at)))
    builder.add_nest(axes, place, builder.value(inner, at))
    place.buffer.has_many_writers = True
    for axis, before in margins.items():
        stop = before + inner.shape[axis]
        for start, width in ((0, before), (stop, node.shape[axis] - stop)):
            if width:
                shape = (*node.shape[:axis], width, *node.shape[axis + 1 :])
                axes, at = builder.loops(shape, order=builder.order(node))
                builder.add_nest(axes, result(shifted(at, axis, start)), Number(node.dtype, 0))


def _join_equal_pieces(builder: NestBuilder, node: Node, axis: int, result: Writer) -> None:
    """Lowers a concatenation as one nest with a store for each piece, which needs no choice between them."""
    shape = node.operands[0].shape
    axes, at = builder.loops(shape, order=builder.order(node))
    places = [result(shifted(at, axis, start)) for start in range(0, node.shape[axis], shape[axis])]
    values = [builder.value(x, at) for x in node.operands]
    builder.nests.append(Nest(axes, list(map(Store, places, values))))


def _flatten(builder: NestBuilder, node: Node, result: Writer) -> None:
    """Lowers a reshape. It loops over the source's axes, so that tiles can be transposed in registers."""
    (x,) = node.operands
    order = [d for d in builder.order(x) if x.shape[d] != 1]
    sizes = [x.shape[min(order)]]
    for before, d in pairwise(sorted(order)):
        side_by_side = order.index(d) == order.index(before) + 1 < len(order) - 1
        if side_by_side and BATCH not in (sizes[-1], x.shape[d]):
            sizes[-1] *= x.shape[d]
        else:
            sizes.append(x.shape[d])
    axes, at = builder.loops(tuple(sizes))
    place, source = (reshaped(at, tuple(sizes), shape) for shape in (node.shape, x.shape))
    builder.add_nest(axes, result(place), builder.value(x, source))


def _reduce(builder: NestBuilder, node: Node, reducer: str, reduced: Sequence[int], result: Writer) -> None:
    (x,) = node.operands
    axes, at = builder.loops(node.shape, order=builder.order(node))
    over, along = builder.loops(
        tuple(size if d in reduced else 1 for d, size in enumerate(x.shape)), "k", builder.order(x)
    )
    term = builder.value(x, tuple(i + k for i, k in zip(at, along, strict=True)))
    builder.add_nest(axes, result(at), term, over, reducer)


def _sums_images(builder: NestBuilder, x: Node, reduced: Sequence[int]) -> bool:
    """Whether the sum is over the batch and over much of each row, as for a convolution's biases."""
    over_rows = x.dtype == "float32" and 0 in reduced and x.shape[0] == BATCH and BATCH not in x.shape[1:]
    is_long = prod(x.shape[d] for d in reduced[1:]) >= builder.heuristics.least_terms_by_rows
    return over_rows and is_long and not builder.has_rows_last(x)


def _sum_by_rows(builder: NestBuilder, node: Node, reduced: Sequence[int]) -> Reader:
    (x,) = node.operands
    kept = [d for d in builder.order(x) if d not in reduced]
    summed = [d for d in builder.order(x) if d in reduced[1:]]

    def term(row: Index, element: Indices, inner: Indices) -> Expr:
        at = dict(zip((0, *kept, *summed), (row, *element, *inner), strict=True))
        return builder.value(x, tuple(at[d] for d in sorted(at)))

    total = builder.sum_by_rows(tuple(x.shape[d] for d in kept), tuple(x.shape[d] for d in summed), term)
    return lambda at: total(tuple(at[d] for d in kept))


def _fold(builder: NestBuilder, node: Node, slides: Slides, result: Writer) -> None:
    """Lowers `Fold`. Each place gathers from the windows that lie on it, so nothing is added in memory."""
    axes, at = builder.loops(node.shape, order=builder.order(node))
    leading, places = at[: -len(slides)], at[-len(slides) :]
    covers = [covering(slide, places[d], f"k{d}") for d, slide in enumerate(slides)]
    tries, windows, cells, misfits = zip(*covers, strict=True)
    term = builder.value(node.operands[0], (*leading, *windows, *cells))
    term = padded(term, windows + cells + misfits, (*counts(slides), *kernels(slides), *[1] * len(slides)))
    builder.add_nest(axes, result(at), term, tuple(axis for axis in tries if axis.extent > 1))


def _scatter(builder: NestBuilder, node: Node, table: Shape, stacked: int, result: Writer) -> None:
    rows, positions, *_ = node.operands
    axes, at = builder.loops(
        rows.shape, order=builder.order(node) if len(node.shape) == len(rows.shape) else None
    )
    place = result(builder.looked_up(positions, table, stacked, at))
    builder.add_nest(axes, place, builder.value(rows, at), scatters=True)


def _sums_at(builder: NestBuilder, node: Node, size: int) -> Reader:
    """Adds into a whole table, of which only the wanted rows are cleared or read."""
    wanted = node.operands[2]
    shape = (size, *node.shape[len(wanted.shape) :])
    table, (axes, at) = builder.scratch(shape), builder.loops(node.shape)
    table.buffer.has_many_writers = True

    def row(at: Indices) -> Load:
        return table(builder.looked_up(wanted, shape, 0, at))

    builder.add_nest(axes, row(at), Number(node.dtype, 0))
    _scatter(builder, node, shape, 0, table)
    return row


def _set_rows(builder: NestBuilder, table: Node, positions: Node, rows: Node) -> None:
    axes, at = builder.loops(rows.shape)
    place = builder.leaf(table)(builder.looked_up(positions, table.shape, 0, at))
    builder.add_nest(axes, place, builder.value(rows, at))
