"""Rows of different lengths: the sizes that they are padded to, and the pass that masks the padding.

Shapes are static, so a graph serves one *size*: a number of steps to which every shorter row is padded. Each
row's own length comes in a further input.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from netsharp.graph.activations import softmax
from netsharp.graph.composite import Composite, expand_composites
from netsharp.graph.convolution import Convolve
from netsharp.graph.elementwise import Cast, Elementwise, cast, equal, floor, maximum, minimum, select
from netsharp.graph.indexing import gather_in_rows
from netsharp.graph.layout import Broadcast, Pad, Reshape, Slice, broadcast, reshape, transpose
from netsharp.graph.leaves import Constant, Input, iota
from netsharp.graph.loops import Carry, Final, Recurrence, Result, item_of
from netsharp.graph.node import BATCH, Node, Shape, batch_axes, walk
from netsharp.graph.pooling import MaxPool
from netsharp.graph.products import MatMul
from netsharp.graph.reductions import Reduce, reduce_mean
from netsharp.graph.windows import Slide, Unfold

STEPS = 0
"""In the shape of a sequence, the axis whose size differs from row to row."""

_SMALLEST_SIZE = 16
_STEEP = ("log", "sqrt", "divide", "exp")
_FAR = {"float32": 1e30, "int32": 2**31 - 1}

Lengths: TypeAlias = Mapping[tuple[int, int], Node]
"""Each row's length along an axis of steps, which is known by its sizes in a graph and in the twin."""


def padded_size(length: int) -> int:
    """The next of 16, 24, 32, 48, 64, 96 and so on. They waste a sixth on average."""
    unit = 1 << max(0, (length - 1).bit_length() - 2)
    return max(_SMALLEST_SIZE, -(-length // unit) * unit)


def step_mask(lengths: Node, size: int) -> Node:
    """Which steps of [batch, size] are not padding."""
    return iota(size) < reshape(lengths, (*lengths.shape, 1))


def steps_from(x: Node, first: Node, count: int, lengths: Node) -> Node:
    """So many steps of [batch, time, ...] from each row's `first`. Its last step stands for later ones."""
    first, last = (reshape(broadcast(y, (BATCH,)), (BATCH, 1)) for y in (first, lengths - 1))
    return gather_in_rows(x, maximum(0, minimum(first + iota(count), last)))


class Masked(NamedTuple):
    roots: list[Node]
    steps: list[dict[int, Node | None]]
    """Each root's axes of steps, with the rows' lengths along them, or None if those are not known."""
    is_rewritten: bool
    cuts: tuple[int, ...] = ()
    """The numbers of steps that both graphs cut the rows to, as `x[:, :100]` does. Only a twin with fewer
    steps shows what depends on the length after such a cut."""


def masked(roots: Sequence[Node], twins: Sequence[Node], lengths: Lengths) -> Masked:
    """Rewrites a graph to give what it would for each row without its padding, as far as the rules reach.

    The twins are the same graph at another size, so whatever differs between the two depends on the length.
    The caller must check the result. If the two differ in their operations, the graph stays as it is.
    """
    ends = _expanded(roots)
    if (pairs := _paired(ends, _expanded(twins))) is None:
        steps = [_steps(x.shape, y.shape, lengths) for x, y in zip(roots, twins, strict=True)]
        return Masked(list(roots), steps, False)
    masker = _Masker({node: pairs[node] for node in walk(ends)}, lengths)
    cuts = tuple(sorted(masker.cuts))
    return Masked([masker.new[x] for x in ends], [masker.steps(x) for x in ends], True, cuts)


def _paired(roots: Sequence[Node], twins: Sequence[Node]) -> dict[Node, Node] | None:
    """Each node's twin, or None if the graphs differ."""
    pairs: dict[Node, Node] = {}
    pending = list(zip(roots, twins, strict=True))
    while pending:
        node, twin = pending.pop()
        if node not in pairs:
            pairs[node] = twin
            # A slice leaves no node where it takes a whole axis, as `x[:, :100]` and `table[:steps]` may.
            if _slices_alone(node, twin):
                pending.append((node.operands[0], twin))
                continue
            if _slices_alone(twin, node):
                (twin,) = twin.operands
            if len({(type(x.op), len(x.shape), len(x.operands)) for x in (node, twin)}) > 1:
                return None
            pending += zip(node.operands, twin.operands, strict=True)
    return pairs


def _slices_alone(node: Node, other: Node) -> bool:
    """Whether the node is a slice, and the other no slice of that axis."""
    return isinstance(node.op, Slice) and not (isinstance(other.op, Slice) and other.op.axis == node.op.axis)


def _expanded(roots: Sequence[Node]) -> list[Node]:
    """Opens the composites that may hide a sum over the steps, as batch norm does."""
    kept = {x.op for x in walk(roots) if isinstance(x.op, Composite | MaxPool)}
    return expand_composites(roots, kept)


def _steps(shape: Shape, twin: Shape, known: Lengths) -> dict[int, Node | None]:
    pairs = enumerate(zip(shape, twin, strict=False))
    return {axis: _lengths_along(abs(a), abs(b), known) for axis, (a, b) in pairs if a != b}


def _lengths_along(size: int, twin: int, known: Lengths) -> Node | None:
    """An axis that is a fixed number of steps longer or shorter than a known one has such lengths too."""
    if (size, twin) in known:
        return known[size, twin]
    shifted = (maximum(0, x + (size - a)) for (a, b), x in [*known.items()][::-1] if a - b == size - twin)
    return next(shifted, None)


class _Masker:
    """Rebuilds the nodes in order. Padding may hold anything, until an operation reads along the steps."""

    def __init__(self, twins: dict[Node, Node], lengths: Lengths) -> None:
        self._twins = twins
        self.new: dict[Node, Node] = {}
        self.cuts: set[int] = set()
        self._known: dict[Node, Lengths] = {}
        self._from_data: set[Node] = set()
        self._counts: set[Node] = set()
        """The values that are filled with one number which depends on the size, such as a mean's divisor."""
        self._updates: dict[Recurrence, list[Node]] = {}
        self._ended = {Recurrence.of(x) for x in twins if isinstance(x.op, Final)}
        for node in twins:
            inherited = (self._known[x].items() for x in node.operands)
            self._known[node] = {**lengths, **{pair: x for items in inherited for pair, x in items}}
            if isinstance(node.op, Input) or not self._from_data.isdisjoint(node.operands):
                self._from_data.add(node)
            elif self._is_count(node):
                self._counts.add(node)
            self.new[node] = self._rebuilt(node) if node.operands else node

    def steps(self, x: Node) -> dict[int, Node | None]:
        return _steps(x.shape, self._twins[x].shape, self._known[x])

    def _rebuilt(self, node: Node) -> Node:
        operands, first = [self.new[x] for x in node.operands], node.operands[0]
        last = len(first.shape) - 1
        match node.op:
            case Reduce(reducer, axes):
                neutral = {"add": 0, "maximum": -1, "minimum": 1}[reducer] * _FAR[first.dtype]
                operands[0] = self._filled(first, axes, neutral, keeps_one=reducer != "add")
            case Composite() if node.op == softmax:
                operands[0] = self._filled(first, [last], -_FAR["float32"])
            case MatMul():
                operands = [self._filled(first, [last], 0), self._filled(node.operands[1], [last - 1], 0)]
            case Pad(axis, _, after) if after:
                operands[0] = self._filled(first, [axis], 0)
            case Convolve(slides) | Unfold(slides) | MaxPool(slides):
                axes = tuple(range(last + 1 - len(slides), last + 1))
                outside = -_FAR["float32"] if isinstance(node.op, MaxPool) else getattr(node.op, "padding", 0)
                operands[0] = self._filled(first, axes, outside)
                self._note_windows(node, dict(zip(axes, slides, strict=True)))
            case Slice(axis) if (lengths := self.steps(first).get(axis)) is not None:
                return self._sliced(node, lengths)
            case Result():
                operands = self._stopping(node, operands)
            case Elementwise(function) if node in self._from_data:
                # An infinite slope in the padding would make NaN even of a gradient of zero.
                if function in _STEEP and (x := node.operands[-1]) in self._from_data:
                    operands[-1] = self._filled(x, range(len(x.shape)), 1)
                pairs = zip(node.operands, operands, strict=True)
                operands = [self._count_for(node, x) if x in self._counts else new for x, new in pairs]
                operands = self._without_zero_divisor(node, operands)
        return node.op(*operands).labelled(node.label)

    def _filled(self, x: Node, axes: Sequence[int], value: float, keeps_one: bool = False) -> Node:
        """The new x, with this value in the padding of those of the axes that are steps.

        A slice may leave a row no step. `keeps_one` is for a maximum, which would then be the filling.
        """
        new, rows = self.new[x], batch_axes(x.shape)
        for axis, lengths in self.steps(x).items():
            if axis not in axes or lengths is None or len(rows) != 1:
                continue
            mask = step_mask(maximum(1, lengths) if keeps_one else lengths, abs(x.shape[axis]))
            if axis == rows[0]:  # the steps are merged with the batch
                mask = reshape(mask, [size if at == axis else 1 for at, size in enumerate(x.shape)])
            else:
                mask = _along(mask, x.shape, axis)
            new = select(mask, new, value)
        return new

    def _note_windows(self, node: Node, slides: Mapping[int, Slide]) -> None:
        """Works out each row's number of windows. One that is shorter than the kernel has one window."""
        for axis, lengths in self.steps(node.operands[0]).items():
            pair = node.shape[axis], self._twins[node].shape[axis]
            if lengths is None or not (slide := slides.get(axis)):
                continue
            if slide.stride > 1:  # given that both ends are padded alike
                room = cast(lengths - (2 * slide.first + (slide.kernel - 1) * slide.dilation + 1), "float32")
                count = cast(floor((room + 0.5) / slide.stride), "int32") + 1
            elif pair not in self._known[node]:
                count = lengths + (node.shape[axis] - node.operands[0].shape[axis])
            else:
                continue
            self._known[node] = {**self._known[node], pair: maximum(1, count)}

    def _sliced(self, node: Node, lengths: Node) -> Node:
        """A slice of the steps. The twin shows which bounds count from the end, as those of `[:, -1]` do."""
        (x,), op, twin = node.operands, node.op, self._twins[node]
        assert isinstance(op, Slice)
        size, twin_size = x.shape[op.axis], self._twins[x].shape[op.axis]
        count, twin_count = node.shape[op.axis], twin.shape[op.axis]
        twin_start = 0 if _slices_alone(node, twin) else vars(twin.op)["start"]
        first = op.start if op.start == twin_start else maximum(0, lengths - (size - op.start))
        if count == twin_count > 1:
            self.cuts.add(count)
        elif count - twin_count not in (0, size - twin_size):  # the twin ends before the cut
            stops_from_end = size - op.stop == twin_size - twin_start - twin_count
            stop = lengths - (size - op.stop) if stops_from_end else minimum(lengths, op.stop)
            self._known[node] = {**self._known[node], (count, twin_count): maximum(0, stop - first)}
        if isinstance(first, int) or BATCH not in x.shape:
            return op(self.new[x]).labelled(node.label)
        order = [rows := x.shape.index(BATCH), op.axis]
        order += [axis for axis in range(len(x.shape)) if axis not in (rows, op.axis)]
        taken = steps_from(transpose(self.new[x], order), first, count, lengths)
        return transpose(taken, [order.index(axis) for axis in range(len(order))])

    def _stopping(self, node: Node, operands: list[Node]) -> list[Node]:
        """A loop keeps its state in the padding, if it starts there or its last state is used."""
        loop = Recurrence.of(node)
        lengths = _lengths_along(loop.length, Recurrence.of(self._twins[node]).length, self._known[node])
        if lengths is None or not (loop.reverse or loop in self._ended):
            return operands
        slots = len(loop.initial)
        if loop not in self._updates:
            is_real = item_of(step_mask(lengths, loop.length))
            self._updates[loop] = [
                select(_along(is_real, new.shape), new, Carry(slot)(operands[slot]))
                if len(batch_axes(new.shape)) == 1
                else new
                for slot, new in enumerate(operands[slots : 2 * slots])
            ]
        return [*operands[:slots], *self._updates[loop], *operands[2 * slots :]]

    def _is_count(self, node: Node) -> bool:
        if isinstance(node.op, Constant):
            return node.op != self._twins[node].op
        is_plain = isinstance(node.op, Reshape | Broadcast | Cast | Elementwise)
        are_numbers = all(x in self._counts or not x.shape for x in node.operands)
        return is_plain and are_numbers and not self._counts.isdisjoint(node.operands)

    def _count_for(self, user: Node, count: Node) -> Node:
        """A count by each row's own length, or by the mean length for a value that sums over the rows."""
        is_by_row = len(batch_axes(user.shape)) == 1

        def recomputed(x: Node) -> Node:
            if x not in self._counts:
                return x
            if isinstance(x.op, Reshape | Broadcast):
                return recomputed(x.operands[0])
            if x.operands:
                operands = self._without_zero_divisor(x, list(map(recomputed, x.operands)))
                shape = max((y.shape for y in operands), key=len)
                return x.op(*(broadcast(y, shape) for y in operands))
            by_row = self._number(x, self._known[user])
            return by_row if is_by_row else reduce_mean(by_row) if x.dtype == "float32" else x

        value = recomputed(count)
        return broadcast(_along(value, user.shape) if value.shape else value, user.shape)

    def _without_zero_divisor(self, node: Node, operands: list[Node]) -> list[Node]:
        """Makes 0 of the mean of no steps and of the variance of one, since a NaN would ruin all training."""
        if node.op != Elementwise("divide") or node.operands[1] not in self._counts:
            return operands
        return [operands[0], select(equal(operands[1], 0), 1, operands[1])]

    def _number(self, x: Node, known: Lengths) -> Node:
        """A constant for each row, if it is a whole multiple of a size or a fixed way from one."""
        mine, twin = (vars(y.op)["number"] for y in (x, self._twins[x]))
        for (a, b), lengths in [*known.items()][::-1]:
            if mine * b == twin * a and mine % a == 0:
                return cast(lengths, x.dtype) * int(mine // a)
        shifted = _lengths_along(int(mine), int(twin), known) if mine % 1 == twin % 1 == 0 else None
        return x if shifted is None else cast(shifted, x.dtype)


def _along(by_row: Node, shape: Shape, axis: int | None = None) -> Node:
    """A value of [batch], or of [batch, steps] with the steps' `axis`, made to broadcast against a shape."""
    (rows,), others = batch_axes(shape), by_row.shape[1:]
    value = by_row
    if shape[rows] != BATCH:
        repeated = broadcast(reshape(by_row, (BATCH, 1, *others)), (BATCH, -shape[rows], *others))
        value = reshape(repeated, (shape[rows], *others))
    value = transpose(value, (1, 0)) if axis is not None and axis < rows else value
    return reshape(value, [size if at in (rows, axis) else 1 for at, size in enumerate(shape)])
