"""The plain back end: NumPy, one node at a time. It defines what the others must compute."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from netsharp.graph import BATCH, Array, Node, Program, name_of, walk
from netsharp.graph.composite import expand_composites
from netsharp.graph.leaves import Input, State
from netsharp.graph.loops import Carry, Final, Loop, Stack, Step, in_order
from netsharp.graph.node import with_rows


def evaluate(
    roots: Sequence[Node], arrays: Mapping[str, Array], real: DTypeLike = np.float32, rows: int = 1
) -> list[Array]:
    """The roots' values for one batch. `arrays` holds inputs and state, and `real` stands for float32.

    `rows` is the size of the batch when there is no input to tell it.
    """
    roots = expand_composites(roots)
    rows = next((len(arrays[node.op.name]) for node in walk(roots) if isinstance(node.op, Input)), rows)
    values: dict[Node, Array] = {}

    def compute(node: Node) -> None:
        shape = with_rows(node.shape, rows)
        if isinstance(node.op, Input | State):
            value = arrays[node.op.name]
        else:
            value = node.op.value([values[operand] for operand in node.operands], shape)
        values[node] = np.asarray(value).astype(real if node.dtype == "float32" else node.dtype)
        assert values[node].shape == shape, f"{node} came out as {values[node].shape}"

    with np.errstate(all="ignore"):
        for unit in in_order(roots):
            if isinstance(unit, Loop):
                _run_loop(unit, values, compute)
            else:
                compute(unit)
    return [values[root] for root in roots]


def _run_loop(loop: Loop, values: dict[Node, Array], compute: Callable[[Node], None]) -> None:
    recurrence, direction = loop.recurrence, -1 if loop.recurrence.reverse else 1
    state = [values[x] for x in recurrence.initial]
    stacks: dict[Node, list[Array]] = {y: [] for y in loop.results if isinstance(y.op, Stack)}
    for time in range(recurrence.length)[::direction]:
        for node in loop.body:
            match node.op:
                case Step(axis):
                    values[node] = np.moveaxis(values[node.operands[0]], axis, 0)[time, ...]
                case Carry(slot):
                    values[node] = state[slot]
                case _:
                    compute(node)
        state = [values[x] for x in recurrence.updates]
        for y, items in stacks.items():
            items.append(values[y.operands[-1]])
    for y in loop.results:
        match y.op:
            case Stack(axis=axis):
                values[y] = np.stack(stacks[y][::direction], axis)
            case Final(slot=slot):
                values[y] = state[slot]


class ReferenceRunner:
    """Runs a program with `evaluate`, one batch at a time. See `Runner`."""

    def __init__(self, program: Program, state: Mapping[str, Array | float], batch_size: int) -> None:
        self._program = program
        self._batch_size = batch_size
        self._state = {name: np.zeros(leaf.shape, leaf.dtype) for name, leaf in program.state.items()}
        self.write(state)

    def read(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        return {name: self._state[name].copy() for name in (self._state if names is None else names)}

    def write(self, values: Mapping[str, Array | float]) -> None:
        for name in values.keys() & self._state.keys():
            self._state[name][...] = values[name]

    def run(
        self,
        inputs: Mapping[str, Array],
        order: Array | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, Array]:
        outputs, updates = self._program.outputs, self._program.updates
        if order is None:
            order = np.arange(len(next(iter(inputs.values()))))
        results = {name: np.zeros(with_rows(y.shape, len(order)), y.dtype) for name, y in outputs.items()}
        for start in range(0, len(order), self._batch_size):
            rows = slice(start, start + self._batch_size)
            batch = {name: data[order[rows]] for name, data in inputs.items()}
            values = iter(
                evaluate([*outputs.values(), *updates.values()], self._state | batch, rows=len(order[rows]))
            )
            for name, output in outputs.items():
                results[name][rows if BATCH in output.shape else ...] = next(values)
            self._state.update({name_of(old): next(values) for old in updates})
            if progress:
                progress(min(rows.stop, len(order)))
        return results
