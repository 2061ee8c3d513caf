"""Lowering a loop over steps. Its nests are ordinary ones, whose indices may hold the loop's `Time`.

A stack is a buffer with a place for each step, into which the body computes directly. A carry has a place
for the state before a step and another for after it. Those take turns, unless the state is stacked too:
then it has a place for every step and one more, and is never copied.
"""

from collections.abc import Callable
from dataclasses import dataclass

from netsharp.backends.native.ir.index import Index
from netsharp.backends.native.ir.nests import Buffer, Indexed, Indices, Load, Nest, PreviousStep, Time
from netsharp.backends.native.lower.nest_builder import BufferView, NestBuilder, Reader
from netsharp.graph import Node
from netsharp.graph.loops import Carry, Final, Loop, Stack
from netsharp.graph.node import with_rows


@dataclass(frozen=True)
class _Places:
    """A buffer with several places for a value."""

    view: BufferView

    @staticmethod
    def of(builder: NestBuilder, node: Node, count: int, has_many_writers: bool) -> "_Places":
        """A row's places lie together, so that a thread keeps to its rows. They are never innermost."""
        order = [axis + 1 for axis in builder.order(node) if node.shape[axis] != 1]
        order.insert(int(len(order) > 1 and node.shape[order[0] - 1] < 0), 0)
        buffer = Buffer(node.dtype, places=count, has_many_writers=has_many_writers)
        return _Places(BufferView((count, *with_rows(node.shape, builder.capacity)), order, buffer))

    def at(self, place: Index) -> Callable[[Indices], Load]:
        return lambda at: self.view((place, *at))

    def carried(self, place: Index) -> Reader:
        return lambda at: PreviousStep(**vars(self.view((place, *at))))

    def along(self, axis: int, first: int) -> Reader:
        return lambda at: self.view((at[axis] + first, *at[:axis], *at[axis + 1 :]))


def lower_loop(builder: NestBuilder, loop: Loop, lower_node: Callable[[Node], None]) -> None:
    """Adds the loop's nests, and how to read its results. `lower_node` stores a node if it is to be."""
    recurrence, time = loop.recurrence, Time(loop.recurrence.length, loop.recurrence.reverse)
    now, length = time.index, time.extent
    before, after = (1, 0) if time.reverse else (0, 1)
    stacked = dict.fromkeys(y.operands[-1] for y in loop.results if isinstance(y.op, Stack))
    stacks: dict[Node, tuple[_Places, int]] = {}
    finals, writes = [], []
    for slot, (initial, update) in enumerate(zip(recurrence.initial, recurrence.updates, strict=True)):
        carries = [x for x in loop.body if x.op == Carry(slot)]
        count = 2 if stacked.keys().isdisjoint([*carries, update]) else length + 1
        places = _Places.of(builder, update, count, has_many_writers=True)
        builder.copy(initial, places.at(Index(before * length % count)), builder.order(update))
        builder.stored |= dict.fromkeys(carries, places.carried(divmod(now + before, count)[1]))
        writes.append((update, places.at(divmod(now + after, count)[1])))
        finals.append(places.at(Index(after * length % count)))
        stacks |= dict.fromkeys(carries, (places, before)) | {update: (places, after)}
    for value in stacked:
        if value not in stacks:
            stacks[value] = (places := _Places.of(builder, value, length, has_many_writers=False)), 0
            writes.append((value, places.at(now)))

    first = len(builder.nests)
    builder.time, builder.body, builder.homes = time, set(loop.body), dict(writes)
    for node in loop.body:
        if not isinstance(node.op, Carry):
            lower_node(node)
    for value, place in writes:
        if builder.stored.get(value) is not place:
            builder.copy(value, place, builder.order(value))
    builder.time, builder.body, builder.homes = None, set(), {}
    builder.nests[first:] = _invariants_first(builder.nests[first:], time)

    for y in loop.results:
        match y.op:
            case Final(slot=slot):
                builder.stored[y] = finals[slot]
            case Stack(axis=axis):
                places, offset = stacks[y.operands[-1]]
                builder.stored[y] = places.along(axis, offset)


def _invariants_first(nests: list[Nest], time: Time) -> list[Nest]:
    """Puts the nests in the loop, but for those that do the same at every step, such as packing weights."""
    changing: set[Buffer] = set()
    for nest in nests:
        indexed = [x for x in (*nest.term(), *nest.epilogue(), *nest.writes()) if isinstance(x, Indexed)]
        has_time = any(time in index.leaves() for x in indexed for index in x.indices)
        if has_time or any(load.buffer in changing for load in nest.reads()):
            nest.loop = time
            changing.update(place.buffer for place in nest.writes())
    return sorted(nests, key=lambda nest: nest.loop is not None)
