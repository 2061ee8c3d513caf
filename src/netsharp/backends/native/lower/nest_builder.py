"""The builder of loop nests, which the rules of lowering write with.

It gives the expression for one element of a node: a load if the node is stored, or else its formula. A view,
such as a transposition or a window, becomes a map from its indices to those of its source.
"""

from collections.abc import Callable, Sequence
from itertools import count
from math import prod

from netsharp.backends.native.ir.index import Axis, Index, flattened, unflattened
from netsharp.backends.native.ir.nests import (
    Apply,
    Buffer,
    Expr,
    Indices,
    Inside,
    Load,
    Lookup,
    Nest,
    Number,
    Position,
    Reduced,
    Reduction,
    Store,
    Time,
    subexpressions,
)
from netsharp.backends.native.request import Request
from netsharp.graph import BATCH, DType, Node, Shape, Slide, name_of
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.indexing import Gather
from netsharp.graph.layout import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from netsharp.graph.leaves import Constant, Input, Iota, State
from netsharp.graph.loops import Step
from netsharp.graph.node import with_rows
from netsharp.graph.windows import Unfold
from netsharp.llvm.sizes import ceil_div

Reader = Callable[[Indices], Expr]
"""It gives the expression for a stored value's element at some indices."""
Writer = Callable[[Indices], Load]
"""It gives the place of a stored value's element."""
Term = Callable[[Index, Indices, Indices], Expr]
"""It gives a term of a sum over rows from the row, the element of the result, and the place in the row."""

CACHED_SUMS = 150_000
LEAST_TERMS_FOR_UNCACHED_SUMS = 128


class BufferView:
    """A buffer as the graph sees it: with all its axes, in their logical order."""

    def __init__(self, sizes: Shape, order: Sequence[int], buffer: Buffer) -> None:
        self._kept = [axis for axis in order if sizes[axis] > 1 or (axis == 0 and buffer.has_rows)]
        self.buffer = buffer
        buffer.shape = tuple(sizes[axis] for axis in self._kept)
        buffer.order = tuple(sorted(self._kept).index(axis) for axis in self._kept)

    def __call__(self, at: Indices) -> Load:
        return Load(self.buffer.dtype, tuple(at[axis] for axis in self._kept), self.buffer)


class NestBuilder:
    """The state of lowering: the nests so far, and how to read the nodes that they store."""

    def __init__(self, request: Request, parts: int, orders: dict[Node, tuple[int, ...]]) -> None:
        self.capacity, self.parts, self.lanes = request.capacity, parts, request.target.lanes
        self.heuristics = request.heuristics
        self.nests: list[Nest] = []
        self.stored: dict[Node, Reader] = {}
        self.transformed: dict[object, Reader] = {}
        """Winograd's transforms of images, which several convolutions may share."""
        self.time: Time | None = None
        self.body: set[Node] = set()
        self.homes: dict[Node, Writer] = {}
        """While a loop is lowered: its step, its nodes, and where it keeps those that outlast a step."""
        self._leaves: dict[Node, BufferView] = {}
        self._orders = orders
        self._packed: dict[tuple[Node, tuple[int, ...]], Node] = {}

    def is_reordered(self, node: Node) -> bool:
        return node in self._orders

    def order(self, node: Node) -> Sequence[int]:
        return self._orders.get(node, range(len(node.shape)))

    def has_rows_last(self, node: Node) -> bool:
        real = [node.shape[axis] for axis in self.order(node) if node.shape[axis] != 1]
        return self.is_reordered(node) and real[-1] == BATCH

    def copy(self, node: Node, result: Writer, order: Sequence[int]) -> None:
        axes, at = self.loops(node.shape, order=order)
        self.add_nest(axes, result(at), self.value(node, at))

    def packed(self, node: Node, order: Sequence[int]) -> Node:
        """A node of the same value that is stored with its axes in this order. It is copied only once."""
        if (key := (node, tuple(order))) not in self._packed:
            twin = self._packed[key] = node.labelled(None)
            self._orders[twin] = tuple(order)
            self.stored[twin] = result = self.array(twin, Buffer(node.dtype))
            self.copy(node, result, order)
        return self._packed[key]

    def with_rows_last(self, node: Node) -> Node:
        return node if self.has_rows_last(node) else self.packed(node, (*range(1, len(node.shape)), 0))

    def array(self, node: Node, buffer: Buffer) -> BufferView:
        order = range(len(node.shape)) if buffer.space in ("input", "output") else self.order(node)
        return BufferView(with_rows(node.shape, self.capacity), order, buffer)

    def scratch(self, shape: Shape, mostly_zeros: bool = False) -> BufferView:
        buffer = Buffer(DType.FLOAT32, mostly_zeros=mostly_zeros)
        return BufferView(with_rows(shape, self.capacity), range(len(shape)), buffer)

    def leaf(self, node: Node) -> BufferView:
        if node not in self._leaves:
            is_input = isinstance(node.op, Input)
            buffer = Buffer(node.dtype, "input" if is_input else "state", name_of(node), has_rows=is_input)
            self._leaves[node] = self.array(node, buffer)
        return self._leaves[node]

    def loops(
        self, shape: Shape, prefix: str = "i", order: Sequence[int] | None = None
    ) -> tuple[tuple[Axis, ...], Indices]:
        """Makes loop axes, outermost first, and an index for each of the shape's dimensions.

        Axes are named by position, so that nests over equal shapes have equal axes.
        """
        number, sizes = count(), with_rows(shape, self.capacity)
        axes = {
            d: Axis(f"{prefix}{next(number)}", sizes[d], shape[d] == BATCH)
            for d in (range(len(shape)) if order is None else order)
            if sizes[d] > 1
        }
        at = tuple(Index.of(axes[d]) if d in axes else Index() for d in range(len(shape)))
        return tuple(axes.values()), at

    def add_nest(
        self,
        axes: tuple[Axis, ...],
        place: Load,
        term: Expr,
        over: tuple[Axis, ...] = (),
        reducer: str = "add",
        scatters: bool = False,
    ) -> None:
        """Adds a nest that stores the term, reduced over the axes `over`."""
        reduction = Reduction(reducer, over, term) if over else None
        store = Store(place, Reduced(place.dtype) if over else term)
        self.nests.append(Nest(axes, [store], reduction, scatters))

    def sum_over_rows(self, rows: int, shape: Shape, inner: Shape, term: Term) -> BufferView:
        """Sums as `sum_by_rows` does, if that is the faster way, or else finishes each sum at once."""
        is_cached = prod(shape) <= CACHED_SUMS
        least = self.heuristics.least_terms_by_rows if is_cached else LEAST_TERMS_FOR_UNCACHED_SUMS
        if rows == BATCH and prod(inner) >= least:
            return self.sum_by_rows(shape, inner, term)
        total, (axes, at) = self.scratch(shape), self.loops(shape)
        over, (row, *along) = self.loops((rows, *inner), "k")
        self.add_nest(axes, total(at), term(row, at, tuple(along)), over)
        return total

    def sum_by_rows(self, shape: Shape, inner: Shape, term: Term) -> BufferView:
        """Sums `term(row, element, inner point)` for each element of `shape`.

        Each thread adds its own rows, one at a time, into a sum of its own, so the rows stay in its cache.
        """
        axes, (row, *at) = self.loops((BATCH, *shape))
        over, along = self.loops(inner, "k")
        parts = ceil_div(self.capacity, ceil_div(self.capacity, self.parts))
        sums, part = self.scratch((parts, *shape)), Axis("part", parts)
        place = sums((Index.of(part), *at))
        self.add_nest(axes, place, term(row, tuple(at), along), over, scatters=self.capacity > 1)
        self.nests[-1].part = part if parts > 1 else None
        return self.added_up(sums, parts, shape)

    def added_up(self, sums: BufferView, parts: int, shape: Shape) -> BufferView:
        """The total of partial sums, which are [parts, *shape]."""
        total, (axes, element) = self.scratch(shape), self.loops(shape)
        over, (each,) = self.loops((parts,), "k")
        self.add_nest(axes, total(element), sums((each, *element)), over)
        return total

    def value(self, node: Node, at: Indices) -> Expr:
        """The node's element at these indices, one for each of its axes."""
        if node in self.stored:
            return self.stored[node](at)
        match node.op:
            case State() | Input():
                return self.leaf(node)(at)
            case Constant(number):
                return Number(node.dtype, number)
            case Iota():
                return Position(node.dtype, at)
            case Elementwise() | Cast():
                values = {x: self.value(x, at) for x in dict.fromkeys(node.operands)}
                function = node.op.function if isinstance(node.op, Elementwise) else "cast"
                return Apply(node.dtype, function, tuple(values[x] for x in node.operands))
            case Gather(stacked):
                table, positions = node.operands
                return self.value(table, self.looked_up(positions, table.shape, stacked, at))
            case Step(axis):
                assert self.time
                return self.value(node.operands[0], (*at[:axis], self.time.index, *at[axis:]))
            case Pad(axis, before):
                (x,), at = node.operands, shifted(at, axis, -before)
                return padded(self.value(x, at), [at[axis]], [x.shape[axis]])
            case Unfold(slides, padding):
                (x,), rank = node.operands, len(slides)
                cells = places(slides, at[-2 * rank : -rank], at[-rank:])
                return padded(self.value(x, (*at[: -2 * rank], *cells)), cells, x.shape[-rank:], padding)
            case Concat(axis):
                spans = zip(node.operands, node.op.spans(node), strict=True)
                parts = [(start, self.value(x, shifted(at, axis, -start))) for x, (start, _) in spans]
                return joined(at[axis], parts, self.heuristics.expressions_worth_a_branch)
        return self.value(node.operands[0], viewed(node, at))

    def looked_up(self, positions: Node, table: Shape, stacked: int, at: Indices) -> Indices:
        rank = len(positions.shape)
        row = Index.of(Lookup(self.value(positions, at[:rank]), table[stacked]))
        return (*at[:stacked], row, *at[rank:])


def product(a: Expr, b: Expr) -> Expr:
    return Apply(a.dtype, "multiply", (a, b))


def viewed(node: Node, at: Indices) -> Indices:
    """The indices in a view's operand of the view's element at these indices."""
    (x,) = node.operands
    match node.op:
        case Transpose(axes):
            return tuple(at[axes.index(axis)] for axis in range(len(axes)))
        case Broadcast():
            return tuple(Index() if size == 1 else index for size, index in zip(x.shape, at, strict=True))
        case Slice(axis, start):
            return shifted(at, axis, start)
        case Reshape():
            return reshaped(at, node.shape, x.shape)
    raise AssertionError(f"the native back end has no rule for {node}")


def reshaped(at: Indices, shape: Shape, source: Shape) -> Indices:
    """Maps indices in `shape` to those in `source`. Only axes that merge or split go through a flat index."""
    pending = [(index, size) for index, size in zip(at, shape, strict=True) if size != 1]
    sizes = [size for size in source if size != 1]
    found: list[Index] = []
    while pending:
        own, theirs = [pending.pop(0)], [sizes.pop(0)]
        while difference := prod(size for _, size in own) - prod(theirs):
            if difference < 0:
                own.append(pending.pop(0))
            else:
                theirs.append(sizes.pop(0))
        found += unflattened(flattened([index for index, _ in own], [size for _, size in own]), theirs)
    return tuple(Index() if size == 1 else found.pop(0) for size in source)


def shifted(at: Indices, axis: int, distance: Index | int) -> Indices:
    return (*at[:axis], at[axis] + distance, *at[axis + 1 :])


def places(slides: Sequence[Slide], windows: Sequence[Index], cells: Sequence[Index]) -> Indices:
    """Where a cell of a window lies on each axis that the windows slide over."""
    return tuple(
        window * slide.stride + cell * slide.dilation + slide.first
        for slide, window, cell in zip(slides, windows, cells, strict=True)
    )


def with_margins(slides: Sequence[Slide], sizes: Sequence[int]) -> tuple[list[int], list[int]]:
    """The padding before each axis, and the sizes that hold both the axes and all that windows reach."""
    margins = [max(-slide.first, 0) for slide in slides]
    return margins, [m + max(s.stop, size) for m, s, size in zip(margins, slides, sizes, strict=True)]


def covering(slide: Slide, place: Index, name: str) -> tuple[Axis, Index, Index, Index]:
    """Finds the windows on a place: an axis that tries them, the window, its cell, and what must be 0."""
    if slide.dilation == 1:
        tries = Axis(name, ceil_div(slide.kernel, slide.stride))
        last, cell = divmod(place - slide.first, slide.stride)
        return tries, last - Index.of(tries), cell + Index.of(tries) * slide.stride, Index()
    tries = Axis(name, slide.kernel)
    window, misfit = divmod(place - slide.first + Index.of(tries) * -slide.dilation, slide.stride)
    return tries, window, Index.of(tries), misfit


def padded(value: Expr, at: Sequence[Index], sizes: Sequence[int], padding: float = 0) -> Expr:
    """The value where every index is within its size, and the padding elsewhere.

    The value is computed anyway: reading past a buffer's end is made safe by the memory plan.
    """
    doubtful = [(index, size) for index, size in zip(at, sizes, strict=True) if not index.within(size)]
    outside = Number(value.dtype, padding)
    if any(index.highest < 0 or index.lowest >= size for index, size in doubtful):
        return outside
    if not doubtful:
        return value
    inside = Inside(DType.BOOL, tuple(index for index, _ in doubtful), tuple(size for _, size in doubtful))
    return Apply(value.dtype, "select", (inside, value, outside))


def joined(index: Index, parts: Sequence[tuple[int, Expr]], worth_a_branch: int) -> Expr:
    """The part of a concatenation that the index falls in, given where each part starts."""
    if len(parts) == 1:
        return parts[0][1]
    half = len(parts) // 2
    middle = parts[half][0]
    if index.highest < middle or index.lowest >= middle:
        return joined(index, parts[:half] if index.highest < middle else parts[half:], worth_a_branch)
    sides = joined(index, parts[:half], worth_a_branch), joined(index, parts[half:], worth_a_branch)
    function = "branch" if len(subexpressions(sides)) >= worth_a_branch else "select"
    return Apply(sides[0].dtype, function, (Inside(DType.BOOL, (index,), (middle,)), *sides))
