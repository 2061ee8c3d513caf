"""From a graph of primitives to loop nests: one for each stored value, output and update."""

from collections.abc import Collection, Sequence
from itertools import count

from netsharp.backends.native.index import Axis, Index
from netsharp.backends.native.nests import (
    Apply,
    Buffer,
    Expr,
    Folded,
    Indices,
    Load,
    Lookup,
    Nest,
    Number,
    Position,
    Reduction,
    Store,
)
from netsharp.backends.native.placement import mostly_zero_nodes, stored_nodes
from netsharp.graph import BATCH, Node, Program, Shape, name_of, walk
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.indexing import Gather, ScatterAdd
from netsharp.graph.layout import Broadcast, Concat, Pad, Reshape, Slice, Transpose, runs_between_batch_axes
from netsharp.graph.leaves import Constant, Input, Iota, State
from netsharp.graph.node import with_rows
from netsharp.graph.products import MatMul
from netsharp.graph.reductions import Reduce


def lower(program: Program, capacity: int, sparse_inputs: Collection[str]) -> list[Nest]:
    """Nests in an order that is right: the last ones copy the new state over the old."""
    lowering = _Lowering(capacity)
    mostly_zeros = mostly_zero_nodes(program, sparse_inputs)
    stored = stored_nodes(program, capacity, mostly_zeros)
    nests = [lowering.compute(node, node in mostly_zeros) for node in walk(program.roots) if node in stored]
    for name, node in program.outputs.items():
        nests.append(lowering.copy(node, lowering.callers_buffer(node, name, is_input=False)))
    nests += [lowering.copy(new, lowering.state_buffer(old)) for old, new in program.updates.items()]
    return nests


class _Lowering:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._stored: dict[Node, Buffer] = {}
        self._inputs: dict[str, Buffer] = {}
        self._state: dict[str, Buffer] = {}

    def state_buffer(self, leaf: Node) -> Buffer:
        name = name_of(leaf)
        return self._state.setdefault(name, Buffer(self._sizes(leaf.shape), leaf.dtype, "state", name))

    def callers_buffer(self, node: Node, name: str, is_input: bool) -> Buffer:
        has_rows = BATCH in node.shape
        shape = (self._capacity, *self._sizes(node.shape[1:])) if has_rows else self._sizes(node.shape)
        return Buffer(shape, node.dtype, "input" if is_input else "output", name, has_rows)

    def copy(self, node: Node, buffer: Buffer) -> Nest:
        axes, at = self._loops(node.shape, "i")
        return Nest(axes, [Store(self._load(buffer, node, at), self._value(node, at))])

    def compute(self, node: Node, mostly_zeros: bool) -> Nest:
        buffer = Buffer(self._sizes(node.shape), node.dtype, mostly_zeros=mostly_zeros)
        match node.op:
            case Reduce(reducer, axes):
                nest = self._reduce(node, buffer, reducer, axes)
            case MatMul():
                nest = self._multiply(node, buffer)
            case ScatterAdd():
                nest = self._scatter(node, buffer)
            case _:
                nest = self.copy(node, buffer)
        self._stored[node] = buffer
        return nest

    def _reduce(self, node: Node, buffer: Buffer, reducer: str, reduced: Sequence[int]) -> Nest:
        (x,) = node.operands
        axes, at = self._loops(node.shape, "i")
        inner, along = self._loops(tuple(size if d in reduced else 1 for d, size in enumerate(x.shape)), "k")
        term = self._value(x, tuple(i + k for i, k in zip(at, along, strict=True)))
        return _folding(axes, self._load(buffer, node, at), Reduction(reducer, inner, term))

    def _multiply(self, node: Node, buffer: Buffer) -> Nest:
        a, b = node.operands
        axes, at = self._loops(node.shape, "i")
        inner, (k,) = self._loops(a.shape[-1:], "k")
        *leading, m, n = at
        factors = self._value(a, (*leading, m, k)), self._value(b, (*leading, k, n))
        term = Apply(node.dtype, "multiply", factors)
        return _folding(axes, self._load(buffer, node, at), Reduction("add", inner, term))

    def _scatter(self, node: Node, buffer: Buffer) -> Nest:
        rows, positions = node.operands
        axes, at = self._loops(rows.shape, "i")
        place = self._load(buffer, node, self._looked_up(positions, node.shape[0], at))
        return Nest(axes, [Store(place, self._value(rows, at))], scatters=True)

    def _value(self, node: Node, at: Indices) -> Expr:
        """The node's element at these indices, one for each of its axes."""
        if node in self._stored:
            return self._load(self._stored[node], node, at)
        match node.op:
            case State():
                return self._load(self.state_buffer(node), node, at)
            case Input(name):
                buffer = self._inputs.setdefault(name, self.callers_buffer(node, name, is_input=True))
                return self._load(buffer, node, at)
            case Constant(number):
                return Number(node.dtype, number)
            case Iota():
                return Position("int32", at)
            case Elementwise() | Cast():
                values = {x: self._value(x, at) for x in dict.fromkeys(node.operands)}
                function = node.op.function if isinstance(node.op, Elementwise) else "cast"
                return Apply(node.dtype, function, tuple(values[x] for x in node.operands))
            case Gather():
                table, positions = node.operands
                return self._value(table, self._looked_up(positions, table.shape[0], at))
            case Pad(axis, before):
                zero = Number(node.dtype, 0)
                (x,) = node.operands
                inside = self._value(x, _shifted(at, axis, -before))
                return _below(at[axis], before, zero, _below(at[axis], before + x.shape[axis], inside, zero))
            case Concat(axis):
                spans = zip(node.operands, node.op.spans(node), strict=True)
                parts = [(start, self._value(x, _shifted(at, axis, -start))) for x, (start, _) in spans]
                return _joined(at[axis], parts)
        return self._value(node.operands[0], _viewed(node, at))

    def _looked_up(self, positions: Node, table_rows: int, at: Indices) -> Indices:
        rank = len(positions.shape)
        return (Index.of(Lookup(self._value(positions, at[:rank]), table_rows)), *at[rank:])

    def _sizes(self, shape: Shape) -> tuple[int, ...]:
        return tuple(size for size in with_rows(shape, self._capacity) if size > 1)

    def _load(self, buffer: Buffer, node: Node, at: Indices) -> Load:
        sizes = with_rows(node.shape, self._capacity)
        kept = [index for d, index in enumerate(at) if sizes[d] > 1 or (d == 0 and buffer.has_rows)]
        return Load(node.dtype, tuple(kept), buffer)

    def _loops(self, shape: Shape, prefix: str) -> tuple[tuple[Axis, ...], Indices]:
        """Axes are named by position, so that nests over equal shapes have equal axes."""
        number = count()
        axes = [
            Axis(f"{prefix}{next(number)}", extent, size == BATCH) if extent > 1 else None
            for size, extent in zip(shape, with_rows(shape, self._capacity), strict=True)
        ]
        return tuple(filter(None, axes)), tuple(Index.of(axis) if axis else Index() for axis in axes)


def _folding(axes: tuple[Axis, ...], place: Load, reduction: Reduction) -> Nest:
    if not reduction.axes:
        return Nest(axes, [Store(place, reduction.term)])
    return Nest(axes, [Store(place, Folded(place.dtype))], reduction)


def _viewed(node: Node, at: Indices) -> Indices:
    """Where the element of a view is in its operand."""
    (x,) = node.operands
    match node.op:
        case Transpose(axes):
            return tuple(at[axes.index(axis)] for axis in range(len(axes)))
        case Broadcast():
            return tuple(Index() if size == 1 else index for size, index in zip(x.shape, at, strict=True))
        case Slice(axis, start):
            return _shifted(at, axis, start)
        case Reshape():
            return _reshaped(at, node.shape, x.shape)
    raise AssertionError(f"the native back end has no rule for {node}")


def _reshaped(at: Indices, shape: Shape, source: Shape) -> Indices:
    result: list[Index] = []
    for run, source_run in zip(runs_between_batch_axes(shape), runs_between_batch_axes(source), strict=True):
        flat = Index()
        for axis in run:
            flat = flat * shape[axis] + at[axis]
        digits: list[Index] = []
        for axis in reversed(source_run[1:]):
            flat, digit = divmod(flat, source[axis])
            digits.insert(0, digit)
        result += [flat, *digits] if source_run else []
        result += at[run.stop : run.stop + 1]  # the batch axis that ends the run
    return tuple(result)


def _shifted(at: Indices, axis: int, distance: int) -> Indices:
    return (*at[:axis], at[axis] + distance, *at[axis + 1 :])


def _below(index: Index, limit: int, if_below: Expr, otherwise: Expr) -> Expr:
    """Both sides are computed: reading past a buffer's end is made safe by the memory plan."""
    if index.highest < limit or index.lowest >= limit:
        return if_below if index.highest < limit else otherwise
    condition = Apply("bool", "less", (Position("int32", (index,)), Number("int32", limit)))
    return Apply(if_below.dtype, "select", (condition, if_below, otherwise))


def _joined(index: Index, parts: Sequence[tuple[int, Expr]]) -> Expr:
    if len(parts) == 1:
        return parts[0][1]
    half = len(parts) // 2
    return _below(index, parts[half][0], _joined(index, parts[:half]), _joined(index, parts[half:]))
