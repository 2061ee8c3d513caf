"""`batched`, which turns the graph of one example into that of a batch of them, as JAX's `vmap` does.

Between operations, a value is held as [batch, ...] without its axes of size 1. So the reshapes and
transpositions that only move such axes about come to nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import TypeAlias

from netsharp.errors import ShapeError
from netsharp.graph.activations import softmax
from netsharp.graph.composite import Composed, Composite
from netsharp.graph.convolution import Convolve, ImageGradient
from netsharp.graph.elementwise import Cast, Elementwise
from netsharp.graph.indexing import Gather, ScatterAdd
from netsharp.graph.layout import Broadcast, Concat, Pad, Reshape, Slice, Transpose, broadcast, reshape
from netsharp.graph.loops import Carry, Final, Loop, Stack, Step, in_order
from netsharp.graph.node import BATCH, Node, Op, Shape, walk
from netsharp.graph.pooling import MaxPool
from netsharp.graph.products import MatMul, matrix_transpose
from netsharp.graph.reductions import Reduce
from netsharp.graph.scan import scan
from netsharp.graph.windows import Fold, Unfold, counts, kernels

Shortcut: TypeAlias = tuple[Node, Callable[[Node], Node]]
"""All that a node varies with, and a function from that value's rows to the node's."""


def batched(
    roots: Sequence[Node], inputs: Mapping[Node, Node], shortcuts: Mapping[Node, Shortcut] = {}
) -> list[Node]:
    """Gives each root as [batch, *its shape]. `inputs` has the rows, as [batch, ...], of some leaves.

    `shortcuts` are for the nodes that have a faster graph for a batch, such as one with the rows last.
    """
    new = {leaf: _with_rows(rows, _compact(leaf.shape)) for leaf, rows in inputs.items()}
    for unit in in_order(roots):
        if isinstance(unit, Loop):
            _add_loop(unit, new)
        elif unit in shortcuts and _varies(new[shortcuts[unit][0]]):
            source, function = shortcuts[unit]
            new[unit] = _with_rows(function(new[source]), _compact(unit.shape))
        elif unit not in new:
            _add(unit, new)
    return [_with_rows(new[root], root.shape) for root in roots]


def _compact(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _varies(x: Node) -> bool:
    return bool(x.shape) and x.shape[0] < 0


def _reshaped(x: Node, shape: Shape) -> Node:
    return reshape(x.operands[0] if isinstance(x.op, Reshape) else x, shape)


def _with_rows(x: Node, shape: Shape) -> Node:
    """A value as [batch, *shape]. One that all rows share is repeated."""
    if _varies(x):
        return _reshaped(x, (BATCH, *shape))
    if isinstance(x.op, Broadcast) and _compact(x.shape) == _compact(shape):
        sizes = (old for old, size in zip(x.operands[0].shape, x.shape, strict=True) if size != 1)
        source = _reshaped(x.operands[0], (1, *(1 if size == 1 else next(sizes) for size in shape)))
        return broadcast(source, (BATCH, *shape))
    return broadcast(_reshaped(x, (1, *shape)), (BATCH, *shape))


def _transposed(x: Node, axes: Sequence[int]) -> Node:
    if isinstance(x.op, Transpose):
        axes, x = [x.op.axes[axis] for axis in axes], x.operands[0]
    return x if list(axes) == sorted(axes) else Transpose(tuple(axes))(x)


def _moved(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(len(x.shape)) if axis != source]
    return _transposed(x, [*order[:destination], source, *order[destination:]])


def _add(node: Node, new: dict[Node, Node]) -> None:
    operands = tuple(new[x] for x in node.operands)
    if any(map(_varies, operands)):
        new[node] = _with_rows(_on_rows(node, operands), _compact(node.shape))
    else:
        new[node] = node if operands == node.operands else node.op(*operands)


def _on_rows(node: Node, operands: Sequence[Node]) -> Node:
    """The node's value for each row, with its elements in order but in any shape."""
    op, shapes = node.op, [x.shape for x in node.operands]

    def keeping(*needed: int) -> tuple[list[int], list[Node]]:
        """The axes that are needed or above 1 somewhere, and the operands with only those."""
        sizes = enumerate(zip(*shapes, node.shape, strict=True))
        kept = [axis for axis, along in sizes if axis in needed or max(along) > 1]
        pairs = zip(operands, shapes, strict=True)
        return kept, [_with_rows(x, tuple(shape[axis] for axis in kept)) for x, shape in pairs]

    match op:
        case Reshape():
            return operands[0]
        case Elementwise() | Cast() | Composite():
            return op(*keeping(*[len(node.shape) - 1] * (op == softmax))[1])
        case Transpose(axes):
            kept = [axis for axis, size in enumerate(shapes[0]) if size > 1]
            return _transposed(operands[0], [0, *(1 + kept.index(axis) for axis in axes if axis in kept)])
        case Broadcast(shape):
            return broadcast(keeping()[1][0], (BATCH, *_compact(shape)))
        case Slice(axis) | Pad(axis) | Concat(axis):
            kept, rows = keeping(axis)
            return replace(op, axis=1 + kept.index(axis))(*rows)
        case Reduce(reducer, axes):
            kept, rows = keeping(*axes)
            return Reduce(reducer, tuple(1 + kept.index(axis) for axis in axes))(*rows)
        case MaxPool(slides) | Unfold(slides) | Fold(slides):
            last = len(slides) * (1 + isinstance(op, Fold))
            return op(_with_rows(operands[0], _compact(shapes[0][:-last]) + shapes[0][-last:]))
        case MatMul():
            return _product(operands[0], operands[1], *shapes)
        case Convolve() | ImageGradient() if not _varies(operands[1]):
            return op(_reshaped(operands[0], (BATCH * shapes[0][0], *shapes[0][1:])), operands[1])
        case Gather(0) if not _varies(operands[0]):
            return op(*operands)
        case Gather(stacked) | ScatterAdd(_, stacked):
            return replace(op, stacked=stacked + 1)(*map(_with_rows, operands, shapes))
        case Composed() | Convolve() | ImageGradient():
            leaves = [Node(Op(), (), x.shape, x.dtype) for x in node.operands]
            given = [leaf if _varies(x) else x for leaf, x in zip(leaves, operands, strict=True)]
            body = op.body(*given) if isinstance(op, Composed) else _as_product(op, *given)
            return batched([body], {y: x for y, x in zip(given, operands, strict=True) if _varies(x)})[0]
    raise ShapeError(f"{type(op).__name__} cannot be applied to each row of a batch")


def _product(a: Node, b: Node, left: Shape, right: Shape) -> Node:
    stack = _compact(left[:-2])
    if not (stack or _varies(b)):
        return _with_rows(a, (*_compact(left[:-1]), left[-1])) @ _reshaped(b, right[-2:])
    if not (stack or _varies(a)):
        return matrix_transpose(
            matrix_transpose(_with_rows(b, right[-2:])) @ matrix_transpose(_reshaped(a, left[-2:]))
        )
    return _with_rows(a, stack + left[-2:]) @ _with_rows(b, stack + right[-2:])


def _as_product(op: Convolve | ImageGradient, x: Node, filters: Node) -> Node:
    """A convolution as a matrix product, whose filters may then differ from row to row."""
    (rows, groups), (_, maps, channels) = x.shape[:2], filters.shape[:3]
    windows, cells = prod(counts(op.slides)), prod(kernels(op.slides))
    matrices = reshape(filters, (groups, maps, channels * cells))
    if isinstance(op, Convolve):
        patches = matrix_transpose(reshape(Unfold(op.slides)(x), (rows, groups, channels, windows, cells)))
        return matrices @ reshape(patches, (rows, groups, channels * cells, windows))
    spread = matrix_transpose(matrices) @ reshape(x, (rows, groups, maps, windows))
    patches = matrix_transpose(reshape(spread, (rows, groups, channels, cells, windows)))
    shape = (rows, groups, channels, *counts(op.slides), *kernels(op.slides))
    return Fold(op.slides, op.sizes)(reshape(patches, shape))


def _add_loop(loop: Loop, new: dict[Node, Node]) -> None:
    """Builds the loop again with `scan`, which can now hoist its products."""
    recurrence, has_rows = loop.recurrence, any(_varies(new[x]) for x in loop.operands)
    items = {x: x.op.axis for x in loop.body if isinstance(x.op, Step)}
    stacks = {y: y.op.axis for y in loop.results if isinstance(y.op, Stack)}

    def as_state(x: Node) -> Node:
        return _with_rows(new[x], _compact(x.shape)) if has_rows else new[x]

    def as_sequence(item: Node, axis: int) -> Node:
        x, before, after = new[item.operands[0]], _compact(item.shape[:axis]), _compact(item.shape[axis:])
        if not _varies(x):
            return _moved(x, axis, 0)
        return _moved(_with_rows(x, (*before, recurrence.length, *after)), 1 + len(before), 1)

    def step(state: list[Node], given: list[Node]) -> tuple[list[Node], list[Node]]:
        new.update(zip(items, given, strict=True))
        for node in loop.body:
            if isinstance(node.op, Carry):
                new[node] = state[node.op.slot]
            elif node not in items:
                _add(node, new)
        return list(map(as_state, recurrence.updates)), [new[y.operands[-1]] for y in stacks]

    initial, sequences = (
        list(map(as_state, recurrence.initial)),
        list(map(as_sequence, items, items.values())),
    )
    finals, stacked = scan(step, initial, sequences, recurrence.reverse, length=recurrence.length)
    new.update((y, finals[y.op.slot]) for y in loop.results if isinstance(y.op, Final))
    for (y, axis), x in zip(stacks.items(), stacked, strict=True):
        if _varies(x):
            new[y] = _with_rows(_moved(x, 1, 1 + len(_compact(y.shape[:axis]))), _compact(y.shape))
        else:
            new[y] = _moved(x, 0, axis)


def keeps_rows_apart(
    single: Sequence[Node], whole: Sequence[Node], inputs: Sequence[Node], rows: int
) -> bool:
    """Whether a graph of so many rows plainly does to each what the graph of a `single` row does.

    The rows are on the first axis of the inputs. It says no to anything that moves them from there.
    """
    varying, nodes, twins = set(inputs), walk(whole), walk(single)
    if len(nodes) != len(twins):
        return False
    for node, twin in zip(nodes, twins, strict=True):
        if not node.operands:
            is_alike = node in varying or node.op == twin.op
        elif node.shape == twin.shape:
            is_alike = node.op == twin.op and varying.isdisjoint(node.operands)
        else:
            varying.add(node)
            has_grown = bool(twin.shape) and node.shape == (rows * twin.shape[0], *twin.shape[1:])
            is_alike = has_grown and _acts_on_rows(node, twin, varying)
        if not is_alike:
            return False
    return varying.issuperset(whole)


def _acts_on_rows(node: Node, twin: Node, varying: set[Node]) -> bool:
    flags = [x in varying for x in node.operands]
    match node.op:
        case Reshape() | Broadcast():
            return type(node.op) is type(twin.op)
        case Concat(0) | Pad(0) | Slice(0) | Reduce(_, [0, *_]):
            return False
        case Elementwise() | Cast() | Concat() | Slice() | Pad() | Reduce():
            return node.op == twin.op and all(flags)
        case Composite() | MaxPool() | Unfold():
            return node.op == twin.op and len(node.shape) > 1
        case Transpose([0, *_]) | Convolve() | ImageGradient():
            return node.op == twin.op and not any(flags[1:])
        case MatMul():
            return flags == [True, len(node.shape) > 2]
        case Gather(0):
            return flags == [False, True]
    return False
