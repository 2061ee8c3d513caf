"""Lowering: from a network of variables to the graph's nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from netsharp import graph as g
from netsharp.cntk.arguments import FreeDimension
from netsharp.cntk.axis import Axis
from netsharp.cntk.core.functions import Function
from netsharp.cntk.core.recurrence import PAST_VALUE, components, is_delay, is_loop
from netsharp.cntk.core.rules import TRIAL_SIZE, as_result, leaf, with_leading_axis
from netsharp.cntk.core.sequences import (
    Lowered,
    Padded,
    as_state,
    chosen,
    common_steps,
    mixes_rows,
    own_nodes,
)
from netsharp.cntk.core.sparse import as_lookup, scattered
from netsharp.cntk.errors import call_error, refuse
from netsharp.cntk.variables import Stored, Variable, walk
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.node import rewrite
from netsharp.graph.random import ROW_NUMBERS

UNPACK = "UnpackSequenceOp"
LENGTHS, POSITIONS = " lengths", " positions"
"""The endings of the names of the further leaves that sequences and sparse samples have."""
STARTS = "starts"
"""An input that is 0 for a sequence that continues one of the minibatch before."""
CARRIED = " carried"
"""This ends the name of what a delay holds from one minibatch to the next, as an input and as an output."""
FAULT = "fault"
"""An output that is above 0 for a sequence that an operation could not take."""
ASSIGN = "Assign"
_ROWS = g.batch_input(ROW_NUMBERS, (), "int32")


def check_shapes(variables: Iterable[Variable]) -> None:
    for x in sorted(variables, key=lambda x: (x.is_output, isinstance(x, Stored))):
        if not x.has_shape:
            advice = "apply the function to an input_variable, or call its update_signature"
            raise call_error(f"the shape of {x} is not known yet; {advice}")


class Lowering:
    """The graph of some roots, with the node for each variable and the variable for each leaf.

    Leaves are named by their position, so equal networks share their machine code. Roots that are parts of
    one function, `within`, draw the same random numbers whichever of them are lowered. Sequences and
    sparse samples get the sizes of the arrays `fed`.
    """

    def __init__(
        self,
        roots: Iterable[Variable],
        within: Variable | None = None,
        fed: Mapping[str, Array] | None = None,
    ) -> None:
        self.nodes: dict[Variable, Node] = {}
        self.sequences: dict[Variable, Padded] = {}
        self.stored: dict[str, Stored] = {}
        self.arguments: dict[str, Variable] = {}
        self.lengths: dict[Axis, Node] = {}
        """The leaf with the lengths of the sequences, for each axis that inputs have."""
        self.assigned: dict[Node, Node] = {}
        """The new values that `assign` stores in evaluation. In training, the graph itself tracks them."""
        self._roots = [output for root in roots for output in root.outputs]
        self._within, variables = within, walk(self._roots)
        self._streams = {x: at for at, x in enumerate(walk([within, *variables]) if within else variables)}
        check_shapes(variables)
        self._places, self._fed = {x: place for place, x in enumerate(variables)}, fed or {}
        self._queues: dict[Function, Node] = {}
        for part in components(self._roots):
            x = part[0]
            if not isinstance(x, Function):
                self._add_leaf(x, f"{self._places[x]} {type(x).__name__.lower()}")
            elif is_loop(part):
                self._add_loop([x for x in part if isinstance(x, Function)])
            elif self._continues(x):
                self._add_continued_delay(x)
            else:
                self._add_function(x)
        if any(name.endswith(POSITIONS) for name in self._fed):
            self._look_up_products()

    def sized(self, fed: Mapping[str, Array]) -> Lowering:
        """The same roots, lowered for the sizes of these arrays."""
        return Lowering(self._roots, within=self._within, fed=fed)

    def __getitem__(self, x: Variable) -> Node:
        """A variable's node, with an axis in front of the sample's. Sequences have two, and end in zeros."""
        value = self._value(x)
        return value.filled() if isinstance(value, Padded) else value

    def results(self, wanted: Sequence[Variable]) -> dict[str, Node]:
        """A program's outputs for these variables, which `read_results` turns into what users see."""
        return {str(at): as_result(self[x]) for at, x in enumerate(wanted)} | self.bookkeeping(wanted)

    def bookkeeping(self, wanted: Sequence[Variable]) -> dict[str, Node]:
        """The further outputs that sequences need: these variables' lengths, faults, and carried states."""
        outputs = {
            f"{at}{LENGTHS}": self.sequences[x].lengths for at, x in enumerate(wanted) if x.sequence_axis
        }
        for number, y in enumerate((self.sequences[x] for x in self.checked), 1):
            is_wrong = (y.lengths < 1) | (y.lengths > y.size)
            outputs[FAULT] = g.select(is_wrong, number, outputs.get(FAULT, g.constant(0, "int32")))
        for x, queue in self._queues.items():
            source = self.sequences[x.inputs[0]]
            ends = g.reshape(source.lengths, (BATCH, 1)) + g.iota(queue.shape[1])
            outputs[f"{self._places[x]}{CARRIED}"] = g.gather_in_rows(
                g.concat([queue, source.values], 1), ends
            )
        return outputs

    @property
    def checked(self) -> list[Function]:
        """The functions that compute new lengths, the latest first. FAULT counts them from 1."""
        makers = {y.lengths: x for x, y in reversed(self.sequences.items())}
        return [x for x in makers.values() if isinstance(x, Function)]

    @property
    def exact_axes(self) -> set[Axis]:
        """The axes whose padding shows as a `FreeDimension`, and so must end with the longest sequence."""
        shown = [x for x in self._roots if FreeDimension in x.shape]
        shown += [x for x in self.nodes if x.op_name == UNPACK]
        return {x.sequence_axis for x in walk(shown) if x.sequence_axis}

    def _value(self, x: Variable) -> Lowered:
        if x in self.sequences:
            return self.sequences[x]
        return self.nodes[x] if x.is_output else with_leading_axis(x, self.nodes[x])

    def _add(self, x: Variable, value: Lowered) -> None:
        if isinstance(value, Padded):
            self.sequences[x], value = value, value.values
        self.nodes[x] = value

    def _add_leaf(self, x: Variable, name: str) -> None:
        if isinstance(x, Stored):
            self.stored[name] = x
        else:
            self.arguments[name] = x
        if name + POSITIONS in self._fed:
            shape = self._fed[name].shape[1:]
            positions = g.batch_input(name + POSITIONS, shape, "int32")
            node = scattered(g.batch_input(name, shape), positions, x.shape)
        elif x.sequence_axis:
            size = self._fed[name].shape[1] if name in self._fed else TRIAL_SIZE
            node = g.batch_input(name, (size, *x.shape))
        else:
            node = leaf(x, name)
        self.nodes[x] = node
        if x.sequence_axis:
            lengths = self.lengths.setdefault(x.sequence_axis, g.batch_input(name + LENGTHS, (), "int32"))
            self.sequences[x] = Padded(node, lengths)

    def _add_function(self, x: Function) -> None:
        value = x.lower([self._value(operand) for operand in x.inputs], self._streams[x])
        if x.op_name == ASSIGN and isinstance(x.inputs[0], Stored) and isinstance(value, Node):
            self.assigned[self.nodes[x.inputs[0]]] = as_result(value)
        self._add(x, value)

    def _add_continued_delay(self, x: Function) -> None:
        source = self.sequences[x.inputs[0]]
        values = g.concat([self._queue(x), source.values], 1)
        self._add(x, Padded(g.slice_axis(values, 1, 0, source.size), source.lengths))

    def _look_up_products(self) -> None:
        """It comes last, in order to find the products that `scan` has hoisted out of loops too."""
        lengths = [y.lengths for y in self.sequences.values()]
        old = [*self.nodes.values(), *lengths, *self._queues.values(), *self.assigned.values()]
        new = dict(zip(old, rewrite(old, as_lookup), strict=True))
        self.nodes = {x: new[node] for x, node in self.nodes.items()}
        self.sequences = {x: Padded(new[y.values], new[y.lengths]) for x, y in self.sequences.items()}
        self._queues = {x: new[node] for x, node in self._queues.items()}
        self.assigned = {state: new[node] for state, node in self.assigned.items()}

    def _continues(self, x: Function) -> bool:
        return STARTS in self._fed and x.operation.op_name == PAST_VALUE

    def _start(self, delay: Function) -> Node:
        if FreeDimension in delay.shape:
            refuse(f"a recurrence's state with a FreeDimension (made at {delay.origin})")
        return as_state(self._value(delay.inputs[1]), delay.shape, delay.operation.op_name == PAST_VALUE)

    def _queue(self, delay: Function) -> Node:
        """What a delay gives at its first steps, as [batch, steps, *sample], if sequences may continue."""
        carried = g.batch_input(
            f"{self._places[delay]}{CARRIED}", (delay.attributes["time_step"], *delay.shape)
        )
        start = g.reshape(self._start(delay), (BATCH, 1, *delay.shape))
        self._queues[delay] = chosen(g.equal(g.batch_input(STARTS, ()), 0), carried, start)
        return self._queues[delay]

    def _initial_states(self, delay: Function) -> list[Node]:
        depth = delay.attributes["time_step"]
        if not self._continues(delay):
            return [self._start(delay)] * depth
        queue = self._queue(delay)
        return [g.reshape(g.slice_axis(queue, 1, at, at + 1), (BATCH, *delay.shape)) for at in range(depth)]

    def _add_loop(self, members: Sequence[Function]) -> None:
        """Lower a cycle to a scan. Its state is what the delays hold, and every member is an output."""
        inside, delays = set(members), [x for x in members if is_delay(x)]
        body, forwards = members[len(delays) :], delays[0].op_name == PAST_VALUE
        taken = list(dict.fromkeys(y for x in body for y in x.inputs if y not in inside))
        sources = [y for y in taken if y in self.sequences]
        if not sources:
            raise call_error(f"the recurrence made at {delays[0].origin} needs a sequence to run along")
        steps = common_steps([self.sequences[y] for y in sources])
        items = [self.sequences[y].resized(steps.size).values for y in sources]
        is_random = any(node.op == _ROWS.op for x in body for node in g.walk([x.subgraph()]))
        # A delay of several steps is a queue of as many states.
        depths = [x.attributes["time_step"] for x in delays]
        initial = [node for x in delays for node in self._initial_states(x)]

        def step(state: list[Node], given: list[Node]) -> tuple[list[Node], list[Node]]:
            held = iter(state)
            queues = [[next(held) for _ in range(depth)] for depth in depths]
            now = {y: self[y] for y in taken if y not in self.sequences}
            now |= dict(zip([*delays, *sources], [queue[0] for queue in queues] + given, strict=False))
            for x in body:
                now[x] = self._in_step(x, [now[y] for y in x.inputs], given[-1] if is_random else None)
            moved = [[*queue[1:], now[x.inputs[0]]] for x, queue in zip(delays, queues, strict=True)]
            return [node for queue in moved for node in queue], [now[x] for x in members]

        _, stacks = g.scan(
            step,
            initial,
            [*items, steps.row_numbers] if is_random else items,
            reverse=not forwards,
            mask=steps.mask,
        )
        for x, stack in zip(members, stacks, strict=True):
            self._add(x, Padded(stack, steps.lengths))

    def _in_step(self, x: Function, operands: list[Node], row_numbers: Node | None) -> Node:
        """A member of a loop at one step. It draws its random numbers by that step's `row_numbers`."""
        result = x.lower(operands, self._streams[x])
        assert isinstance(result, Node)
        new = {operand: operand for operand in operands}
        for node in own_nodes(result, new):
            if node in new:
                continue
            if mixes_rows(node):
                refuse(f"{x.op_name} over the minibatch (made at {x.origin}) inside a recurrence")
            if node.op == _ROWS.op and row_numbers is not None:
                new[node] = row_numbers
            else:
                new[node] = node.op(*(new[y] for y in node.operands)) if node.operands else node
        return new[result]


def read_results(results: Mapping[str, Array], wanted: Sequence[Variable]) -> dict[Variable, Any]:
    """Each variable's array, or for sequences a list of arrays."""
    values: dict[Variable, Any] = {x: results[str(at)] for at, x in enumerate(wanted)}
    for at, x in enumerate(wanted):
        if x.sequence_axis:
            values[x] = [
                row[:n] for row, n in zip(values[x], results[f"{at}{LENGTHS}"].tolist(), strict=True)
            ]
    return values
