"""Sequences in the graph: padded to one length, with each one's own length beside them.

An ordinary operation's rule knows nothing of sequences. `at_each_step` maps its graph over the steps.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from math import inf, prod

from netsharp import graph as g
from netsharp.cntk.core.rules import aligned
from netsharp.cntk.core.sparse import entries_of, scattered
from netsharp.errors import ShapeError
from netsharp.graph import BATCH, DType, Node
from netsharp.graph.composite import Composed
from netsharp.graph.elementwise import Elementwise
from netsharp.graph.layout import Broadcast, Reshape
from netsharp.graph.node import Op, batch_axes, topological_order
from netsharp.graph.padding import step_mask
from netsharp.graph.random import ROW_NUMBERS
from netsharp.graph.reductions import Reduce

_NEUTRAL = {"add": 0, "maximum": -inf, "minimum": inf}
_UNBOUNDED = {Elementwise(name) for name in ("exp", "log", "sqrt", "divide")}
_ROW_STRIDE = 1_000_003
"""A step draws random numbers as if its row's number were this times its sequence's, plus its time."""


@dataclass(frozen=True)
class Padded:
    """A batch of sequences. Past a sequence's end the values are finite, but mean nothing."""

    values: Node
    """They are [batch, time, *sample]."""
    lengths: Node
    """They are int32 [batch]."""

    @property
    def size(self) -> int:
        """The length that the sequences are padded to."""
        return self.values.shape[1]

    @property
    def sample(self) -> tuple[int, ...]:
        return self.values.shape[2:]

    @property
    def mask(self) -> Node:
        """Which steps are real, as [batch, time]."""
        return step_mask(self.lengths, self.size)

    @property
    def row_numbers(self) -> Node:
        """A number for each step, from which it draws its random numbers."""
        rows = g.reshape(g.batch_input(ROW_NUMBERS, (), "int32"), (BATCH, 1))
        return rows * _ROW_STRIDE + g.iota(self.size)

    def filled(self, fill: float = 0) -> Node:
        """The values, with this number in the padding."""
        return chosen(self.mask, self.values, fill)

    def moved(self, move: Callable[[Node], Node], lengths: Node) -> Padded:
        """The sequences after `move` has rearranged the steps of their arrays. Sparse ones stay sparse."""
        entries = entries_of(self.values, prod(self.sample))
        if entries and entries[0].shape[:-1] == self.values.shape[:2]:
            return Padded(scattered(move(entries[0]), move(entries[1]), self.sample), lengths)
        return Padded(move(self.values), lengths)

    def resized(self, size: int) -> Padded:
        """The same sequences with more padding, or less."""
        if size == self.size:
            return self
        kept = min(size, self.size)
        return self.moved(lambda x: g.pad(g.slice_axis(x, 1, 0, kept), 1, 0, size - kept), self.lengths)


Lowered = Node | Padded
"""A variable's value in the graph."""


def chosen(condition: Node, if_true: Node, if_false: Node | float) -> Node:
    """Select by a condition that has only the leading axes of the values."""
    ones = [1] * (len(if_true.shape) - len(condition.shape))
    return g.select(g.reshape(condition, (*condition.shape, *ones)), if_true, if_false)


def as_state(initial: Lowered, sample: Sequence[int], from_end: bool) -> Node:
    """A delay's initial state as [batch, *sample]. A sequence gives its last step, or else its first."""
    if isinstance(initial, Padded):
        initial = g.gather_in_rows(initial.values, initial.lengths - 1 if from_end else initial.lengths * 0)
    if prod(initial.shape[1:]) in (1, prod(sample)):
        sizes = sample if prod(initial.shape[1:]) > 1 else ()
        initial = g.reshape(initial, (initial.shape[0], *sizes))
    initial, _ = aligned(initial, g.reshape(g.constant(0), [1] * (len(sample) + 1)))
    return g.broadcast(initial, (BATCH, *sample))


def common_steps(sequences: Sequence[Padded]) -> Padded:
    """The last of some sequences that go step by step together. Where their lengths differ, it is empty."""
    *others, last = sequences
    lengths = last.lengths
    for own in dict.fromkeys(x.lengths for x in others if x.lengths is not last.lengths):
        lengths = g.select(g.equal(own, lengths), lengths, 0)
    return last if lengths is last.lengths else replace(last, lengths=lengths)


def at_each_step(rule: Callable[[list[Node]], Node], operands: Sequence[Lowered]) -> Lowered:
    """Apply a rule to all the steps as if they were the rows of one batch, in which padding doesn't count.

    A result without that axis, such as a sum over all axes, is a node.
    """
    steps = common_steps([x for x in operands if isinstance(x, Padded)])
    size = steps.size
    given: dict[Node, Lowered] = {}
    stand_ins = []
    for x in operands:
        if isinstance(x, Node) and x.shape[0] != BATCH:
            stand_ins.append(x)
            given[x] = x
            continue
        sample = x.sample if isinstance(x, Padded) else x.shape[1:]
        stand_ins.append(Node(Op(), (), (BATCH, *sample), DType("float32")))
        given[stand_ins[-1]] = x.resized(size) if isinstance(x, Padded) else _repeated(x, steps)
    body = rule(stand_ins)
    if isinstance(same := given.get(body), Padded):
        return replace(same, lengths=steps.lengths)
    result = _Mapping(given, steps).of(body)
    if body.shape[0] != BATCH:
        return result
    return Padded(g.reshape(result, (BATCH, size, *body.shape[1:])), steps.lengths)


def _repeated(x: Node, steps: Padded) -> Padded:
    once = g.reshape(x, (BATCH, 1, *x.shape[1:]))
    return Padded(g.broadcast(once, (BATCH, steps.size, *x.shape[1:])), steps.lengths)


def _merged(x: Node) -> Node:
    return g.reshape(x, (BATCH * x.shape[1], *x.shape[2:]))


def mixes_rows(node: Node) -> bool:
    """Whether the node's value for a row depends on other rows."""
    if isinstance(node.op, Composed):
        return any(map(mixes_rows, g.walk([node.op.isolated_body(node.operands)[0]])))
    axes = len(batch_axes(node.shape))
    return axes > 1 or (not axes and any(batch_axes(x.shape) for x in node.operands))


def own_nodes(body: Node, operands: Container[Node]) -> list[Node]:
    """The nodes that a rule made, and its operands."""
    return topological_order([body], lambda node: () if node in operands else node.operands)


class _Mapping:
    """Rebuilds a rule's graph with [batch * time] wherever it had the batch."""

    def __init__(self, given: dict[Node, Lowered], steps: Padded) -> None:
        self._given, self._steps, self._mask = given, steps, steps.mask
        self._new = {old: _merged(x.values) if isinstance(x, Padded) else x for old, x in given.items()}

    def of(self, body: Node) -> Node:
        for node in own_nodes(body, self._new):
            if node not in self._new:
                self._new[node] = self._mapped(node, [self._new[x] for x in node.operands])
        return self._new[body]

    def _mapped(self, node: Node, operands: list[Node]) -> Node:
        op = node.op
        if isinstance(op, g.leaves.Input):
            return _merged(self._steps.row_numbers)
        if isinstance(op, Reshape | Broadcast):
            return type(op)(tuple(n * self._steps.size if n < 0 else n for n in op.shape))(*operands)
        if mixes_rows(node):
            if isinstance(op, Composed):
                return self.of(op.body(*node.operands))
            if not isinstance(op, Reduce):
                raise ShapeError("it pairs the samples of a minibatch, which is not supported for sequences")
            return op(self._masked(operands[0], _NEUTRAL[op.reducer]))
        if op in _UNBOUNDED and batch_axes(node.shape):
            # Even a gradient of zero would turn an infinity in the padding into NaN.
            return op(*(self._masked(x, 1) for x in operands))
        return op(*operands) if operands else node

    def _masked(self, x: Node, fill: float) -> Node:
        (axis,) = batch_axes(x.shape)
        mask = g.reshape(self._mask, (BATCH, self._steps.size, 1))
        mask = g.broadcast(mask, (*mask.shape[:2], -x.shape[axis] // self._steps.size))
        return g.select(g.reshape(mask, [n if n < 0 else 1 for n in x.shape]), x, fill)
