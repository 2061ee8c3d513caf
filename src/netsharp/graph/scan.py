"""`scan`, which builds a loop from a function of one step, and hoists the products that need no state."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from netsharp.graph.composite import Composite
from netsharp.graph.elementwise import Cast, Elementwise, select
from netsharp.graph.indexing import Gather
from netsharp.graph.layout import Broadcast, Concat, Pad, Reshape, Slice, Transpose, broadcast, reshape
from netsharp.graph.loops import Carry, Recurrence, Result, Step, item_of, time_axis
from netsharp.graph.modes import Tracking
from netsharp.graph.node import Node, batch_axes, require, show_shape, walk
from netsharp.graph.products import MatMul
from netsharp.graph.reductions import Reduce

StepFunction: TypeAlias = Callable[[list[Node], list[Node]], tuple[Sequence[Node], Sequence[Node]]]
"""It takes the state and an item of each sequence, and gives the new state and the step's outputs."""


def scan(
    step: StepFunction,
    initial: Sequence[Node],
    sequences: Sequence[Node] = (),
    reverse: bool = False,
    mask: Node | None = None,
    length: int | None = None,
) -> tuple[list[Node], list[Node]]:
    """Runs `step` along the sequences, and gives the final state and each output stacked as a sequence.

    A sequence is [batch, time, ...], or [time, ...] if it has no batch. Where `mask`, which is [batch, time],
    is false, the state stays as it is and the outputs are zero. `length` is for a loop without sequences.
    """
    masks = [] if mask is None else [mask]
    state, items = [Carry(slot)(x) for slot, x in enumerate(initial)], list(map(item_of, sequences))
    flags = list(map(item_of, masks))
    lengths = {x.shape[time_axis(x.shape)] for x in (*sequences, *masks)} | ({length} if length else set())
    require(len(lengths) == 1, f"a loop needs one number of steps, but has {sorted(lengths)}")
    updates, outputs = map(list, step(list(state), list(items)))
    require(len(updates) == len(state), f"a step must give {len(state)} values of state, not {len(updates)}")
    for old, new in zip(state, updates, strict=True):
        kinds = [x.dtype + show_shape(x.shape) for x in (old, new)]
        require(kinds[0] == kinds[1], f"a step cannot change its state from {kinds[0]} to {kinds[1]}")
    for is_real in flags:
        updates = [_where(is_real, new, old) for old, new in zip(state, updates, strict=True)]
        outputs = [_where(is_real, y, 0) for y in outputs]

    (length,) = lengths
    ends = _hoisted([*updates, *outputs], {*state, *items, *flags}, length)
    loop = Recurrence(length, reverse, tuple(initial), tuple(ends[: len(state)]))
    return [loop.final(slot) for slot in range(len(state))], list(map(loop.stack, ends[len(state) :]))


def _where(is_real: Node, value: Node, otherwise: Node | float) -> Node:
    fits = value.shape[: len(is_real.shape)] == is_real.shape
    require(fits, f"a mask needs the batch first in the state and the outputs, not {show_shape(value.shape)}")
    return select(reshape(is_real, (*is_real.shape, *[1] * len(value.shape[1:]))), value, otherwise)


def _hoisted(ends: list[Node], variables: set[Node], length: int) -> list[Node]:
    """The body with each product that needs no state computed before the loop, for all steps at once."""
    body = {variable: variable for variable in variables}
    whole = {x: x.operands[0] for x in variables if x.op == Step(1)}
    for node in walk(ends):
        if node in variables or body.keys().isdisjoint(node.operands):
            continue
        require(not isinstance(node.op, Step | Carry | Result), "a loop cannot be inside another")
        require(not isinstance(node.op, Tracking), "a step cannot keep running statistics, as of batch norm")
        if time_axis(node.shape) and all(x in whole for x in node.operands if x in body):
            operands = [whole.get(x, x) for x in node.operands]
            if (result := _for_all_steps(node, operands, length)) is not None:
                whole[node] = result
        if isinstance(node.op, MatMul) and node in whole:
            body[node] = item_of(whole[node])
        else:
            body[node] = node.op(*(body.get(x, x) for x in node.operands)).labelled(node.label)
    return [body.get(end, end) for end in ends]


def _for_all_steps(node: Node, operands: list[Node], length: int) -> Node | None:
    """The node as [batch, time, ...], given those of its operands that vary so, or None without a rule."""
    varies = [new is not old for new, old in zip(operands, node.operands, strict=True)]
    pairs = list(zip(operands, varies, strict=True))

    def timed(shape: Sequence[int], steps: int = length) -> tuple[int, ...]:
        return (shape[0], steps, *shape[1:])

    def repeated() -> list[Node]:
        return [
            x if has_time else broadcast(reshape(x, timed(x.shape, 1)), timed(x.shape))
            for x, has_time in pairs
        ]

    if any(x.shape[0] != node.shape[0] for x, has_time in pairs if has_time):
        return None
    match node.op:
        case MatMul() if len(node.shape) == 2 and not batch_axes(operands[1].shape):
            return operands[0] @ operands[1]
        case Gather(0) if not varies[0]:
            return node.op(*operands)
        case Elementwise() | Cast():
            return node.op(*repeated())
        case Composite() if len(node.shape) > 1 and all(x.shape == node.shape for x in node.operands):
            return node.op(*repeated())
        case Reshape(shape) | Broadcast(shape):
            return replace(node.op, shape=timed(shape))(*operands)
        case Slice(axis) | Pad(axis) | Concat(axis):
            return replace(node.op, axis=axis + 1)(*repeated())
        case Reduce(reducer, axes):
            return Reduce(reducer, tuple(axis + 1 for axis in axes))(*operands)
        case Transpose([0, *others]):
            return Transpose((0, 1, *(axis + 1 for axis in others)))(*operands)
    return None
