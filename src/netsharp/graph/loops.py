"""Loops over the steps of sequences. `scan.py` builds them.

A loop's body is ordinary nodes of the graph: those that depend on a `Step` or a `Carry`, which are its
variables. `Stack` and `Final` run the loop and give its results. So walks and rewrites need know nothing of
loops, and a back end calls `in_order` to find them.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from netsharp.forking import cached_property
from netsharp.graph.node import Node, Op, Shape, require, show_shape, topological_order, walk


@dataclass(frozen=True)
class Step(Op):
    """The current step's item of a sequence, whose steps lie along `axis`."""

    axis: int

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        (x,), axis = operands, self.axis
        require(0 <= axis < len(x.shape) and x.shape[axis] > 0, f"{show_shape(x.shape)} has no axis of steps")
        return x.shape[:axis] + x.shape[axis + 1 :], x.dtype


@dataclass(frozen=True)
class Carry(Op):
    """The loop's state number `slot`, as it is before the current step. The operand is its initial value."""

    slot: int

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        return operands[0].shape, operands[0].dtype


@dataclass(frozen=True)
class Result(Op, abstract=True):
    """A loop's result. Its first operands are the state's initial values, and then those after a step."""

    length: int
    reverse: bool
    arity = None

    def _check_state(self, operands: Sequence[Node]) -> None:
        kinds, slots = [(x.shape, x.dtype) for x in operands], len(operands) // 2
        require(self.length > 0, "a loop needs at least one step")
        require(kinds[:slots] == kinds[slots:], "a step must keep the shapes and types of the loop's state")


@dataclass(frozen=True)
class Final(Result):
    """The state number `slot` after the last step."""

    slot: int

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        self._check_state(operands)
        require(0 <= self.slot < len(operands) // 2, f"the loop has no state number {self.slot}")
        return operands[self.slot].shape, operands[self.slot].dtype


@dataclass(frozen=True)
class Stack(Result):
    """The last operand's value at every step, along a new `axis`. A loop in reverse fills it from the end."""

    axis: int

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        self._check_state(operands[:-1])
        require(bool(operands) and 0 <= self.axis <= len(operands[-1].shape), "there is nothing to stack")
        shape = operands[-1].shape
        return (*shape[: self.axis], self.length, *shape[self.axis :]), operands[-1].dtype


def time_axis(shape: Shape) -> int:
    """Where the steps lie in a sequence: after the batch, if that is the first axis, or else first."""
    return int(bool(shape) and shape[0] < 0)


def item_of(sequence: Node) -> Node:
    return Step(time_axis(sequence.shape))(sequence)


@dataclass(frozen=True)
class Recurrence:
    """What a loop's results have in common. An update need not be in the body: it may be a constant, say."""

    length: int
    reverse: bool
    initial: tuple[Node, ...]
    updates: tuple[Node, ...]

    @staticmethod
    def of(result: Node) -> "Recurrence":
        op, slots = result.op, len(result.operands) // 2
        assert isinstance(op, Result)
        return Recurrence(op.length, op.reverse, result.operands[:slots], result.operands[slots : 2 * slots])

    def final(self, slot: int) -> Node:
        return Final(self.length, self.reverse, slot)(*self.initial, *self.updates)

    def stack(self, value: Node, axis: int | None = None) -> Node:
        axis = time_axis(value.shape) if axis is None else axis
        if value.op == Step(axis):
            return value.operands[0]
        return Stack(self.length, self.reverse, axis)(*self.initial, *self.updates, value)


@dataclass(frozen=True, eq=False)
class Loop:
    """A loop, as a back end runs it."""

    recurrence: Recurrence
    body: list[Node]
    """The nodes that vary from step to step, operands first. Another loop may have some of the same."""
    results: list[Node]

    @cached_property
    def operands(self) -> list[Node]:
        """The values from outside that it reads."""
        inside, users = set(self.body), (*self.body, *self.results)
        return list(dict.fromkeys(x for node in users for x in node.operands if x not in inside))


def in_order(roots: Iterable[Node]) -> list[Node | Loop]:
    """Like `walk`, but with each loop's body and results as one `Loop`. It refuses a malformed loop."""
    roots = list(roots)
    nodes = walk(roots)
    if not any(isinstance(node.op, Step | Carry | Result) for node in nodes):
        return list(nodes)
    inside = varying(nodes)
    outside = [*roots, *(node.operands[0] for node in nodes if isinstance(node.op, Step | Carry))]
    require(inside.isdisjoint(outside), "a value of one step is used outside its loop")

    # Two results of one recurrence come from separate runs if one is computed from the other.
    depth: dict[Node, int] = {}
    groups: dict[tuple[Recurrence, int], list[Node]] = defaultdict(list)
    for node in nodes:
        depth[node] = isinstance(node.op, Result) + max(map(depth.__getitem__, node.operands), default=0)
        if isinstance(node.op, Result):
            groups[Recurrence.of(node), depth[node]].append(node)
    loops = [_loop(recurrence, results, inside) for (recurrence, _), results in groups.items()]
    loop_of: dict[Node, Node | Loop] = {result: loop for loop in loops for result in loop.results}

    def units(values: Iterable[Node]) -> list[Node | Loop]:
        return [loop_of.get(x, x) for x in values]

    return topological_order(units(roots), lambda unit: units(unit.operands))


def varying(nodes: Iterable[Node]) -> set[Node]:
    """Those of a walk's nodes that are in the body of a loop."""
    inside: set[Node] = set()
    for node in nodes:
        reads_inside = not isinstance(node.op, Result) and not inside.isdisjoint(node.operands)
        if reads_inside or isinstance(node.op, Step | Carry):
            inside.add(node)
    return inside


def at_all_steps(values: Sequence[Node], roots: Iterable[Node]) -> list[Node]:
    """Some of the roots' nodes, made fit to compute by themselves: those in a loop's body are stacked."""
    loops = {x: unit.recurrence for unit in in_order(roots) if isinstance(unit, Loop) for x in unit.body}
    return [loops[x].stack(x) if x in loops else x for x in values]


def _loop(recurrence: Recurrence, results: list[Node], inside: set[Node]) -> Loop:
    ends = [x for result in results for x in result.operands if x in inside]
    body = topological_order(ends, lambda node: filter(inside.__contains__, node.operands))
    require(inside.isdisjoint(recurrence.initial), "a loop cannot start from a value of one of its steps")
    slots = {slot: (x.shape, x.dtype) for slot, x in enumerate(recurrence.initial)}
    for node in body:
        match node.op:
            case Step(axis):
                steps = node.operands[0].shape[axis]
                require(steps == recurrence.length, "a loop's sequences differ in length")
            case Carry(slot):
                require(slots.get(slot) == (node.shape, node.dtype), f"the loop has no such state as {node}")
    return Loop(recurrence, body, results)
