"""Calling a module on arrays.

Each call traces `forward` afresh, so it sees any change to the module. Machine code is kept for as long as
the graph comes out the same, and only the weights that have changed are copied to it.
"""

import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from netsharp import graph as g
from netsharp.backends.devices import runner_on
from netsharp.backends.ragged import (
    Ragged,
    as_ragged,
    is_ragged,
    lengths_name,
    padded_batch,
    sharing_lengths,
    steps_needed,
    unpadded,
)
from netsharp.backends.runner import Runner
from netsharp.errors import NetsharpError
from netsharp.graph import BATCH, Array, Node, Program, Shape
from netsharp.graph.layout import unmerged
from netsharp.graph.modes import in_mode
from netsharp.graph.node import batch_axes, require, with_rows
from netsharp.graph.random import ROW_NUMBERS, SEED
from netsharp.nn.context import GENERATOR
from netsharp.nn.lengths import AnyLengthTrace, lengths_argument, needs_lengths, with_lengths
from netsharp.nn.shapes import move_axis, rows_first
from netsharp.nn.tensors import Tensor, as_array
from netsharp.nn.tracing import Tracer, found, mapped
from netsharp.options import CPU

_BATCH_SIZE = 64
"""A module that treats each row by itself runs on so many at a time."""
_KEPT_PROGRAMS = 8
_SHORT = 32
"""Padding a sequence to so many steps costs too little to compile another size."""


@dataclass
class _Compiled:
    runner: Runner
    written: dict[str, Array]
    lock: threading.Lock = field(default_factory=threading.Lock)


_COMPILED: WeakKeyDictionary[Any, dict[Hashable, _Compiled]] = WeakKeyDictionary()


class _Call(Tracer):
    """Traces a call on arrays, which become the inputs."""

    def __init__(self, module: Any, rows: int) -> None:
        super().__init__(module.named_tensors())
        self.inputs: dict[str, Array] = {}
        self._rows = rows
        self._arguments: dict[Node, Array] = {}

    def entered(self, array: Array) -> Node | Tensor:
        """An array as long as the first is a batch of rows. Any other, such as a mask, is a constant."""
        if array.shape[:1] == (self._rows,):
            return self._as_shape(array, (BATCH, *array.shape[1:]))
        constant = Tensor(array)
        self._arguments[self.leaf(constant)] = array
        return constant

    def shaped(self, value: Node, shapes: Sequence[Shape]) -> Node:
        array = self._arguments.get(value)
        if array is None or value.shape in shapes:
            return value
        fitting = (shape for shape in shapes if with_rows(shape, self._rows) == array.shape)
        return next((self._as_shape(array, shape) for shape in fitting), value)

    def _as_shape(self, array: Array, shape: Shape) -> Node:
        if not batch_axes(shape):
            return Tensor(array).node
        (axis,) = batch_axes(shape)
        moved = (shape[axis], *shape[:axis], *shape[axis + 1 :])
        rows = np.moveaxis(array, axis, 0).reshape(with_rows(unmerged(moved), self._rows))
        self.inputs[name := f"input {len(self.inputs)}"] = rows
        x = move_axis(g.reshape(g.batch_input(name, rows.shape[1:], str(rows.dtype)), moved), 0, axis)
        self._arguments[x] = array
        return x


def call_on_arrays(module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Runs a module, compiled, and returns arrays."""
    arguments: list[Any] = [[*map(_arrays, args)], {k: _arrays(x) for k, x in kwargs.items()}]
    if found(arguments, Ragged):
        return _call_on_sequences(module, arguments)
    if not (args and needs_lengths(module, len(args), kwargs)):
        try:
            return _call_on_batch(module, arguments)
        except (AttributeError, TypeError, NetsharpError):
            # A list of arrays is several tensors to a module that takes a list. To any other it is rows.
            if not (args and isinstance(arguments[0][0], list) and _are_rows(args[0])):
                raise
    arguments[0][0] = _sequences(args[0])
    return _call_on_sequences(module, arguments)


def _call_on_batch(module: Any, arguments: list[Any]) -> Any:
    rows = next((len(x) for x in found(arguments, np.ndarray) if x.ndim), 1)
    tracer = _Call(module, rows)
    arguments = mapped(tracer.entered, arguments, np.ndarray)
    results = tracer.trace(lambda given, named: module(*given, **named), *arguments)
    tracer.check(tracer.inputs)
    outputs, updates = g.for_training(in_mode(found(results, Node), module.training))
    moved = [move_axis(y, _batch_axis(y), 0) if y.shape else y for y in outputs]
    program = Program({str(n): g.reshape(y, unmerged(y.shape)) for n, y in enumerate(moved)}, updates)
    values = _run(module, program, tracer, tracer.inputs | {ROW_NUMBERS: np.arange(rows, dtype=np.int32)})
    arrays = (
        np.moveaxis(value.reshape(with_rows(first.shape, rows)), 0, _batch_axis(y)) if y.shape else value
        for y, first, value in zip(outputs, moved, values.values(), strict=True)
    )
    return mapped(lambda _: next(arrays), results, Node)


def _call_on_sequences(module: Any, arguments: list[Any]) -> Any:
    """A result that has steps is a list, with an array for each row."""
    given, tracer, traced = found(arguments, np.ndarray | Ragged), Tracer(module.named_tensors()), list[Any]()
    rows = len(found(arguments, Ragged)[0])
    inputs = sharing_lengths({f"input {at}": x for at, x in enumerate(given) if x.shape[:1] == (rows,)})

    def trace(leaves: dict[str, Node]) -> list[Node]:
        values = (leaves.get(f"input {at}", constant) for at, constant in enumerate(constants))
        positional, named = mapped(lambda _: next(values), arguments, np.ndarray | Ragged)
        named |= lengths_argument(module, len(positional), named, inputs, leaves)
        traced[:] = [tracer.trace(lambda a, b: module(*a, **b), positional, named)]
        return [rows_first(y) for y in in_mode(found(traced, Node), module.training)]

    constants = [None if f"input {at}" in inputs else Tensor(x) for at, x in enumerate(given)]
    graphs, needed = AnyLengthTrace(tracer, trace, inputs), steps_needed(inputs)
    largest = graphs.at(graphs.size_for(int(needed.max())))
    graphs.check(inputs)
    # Rows that never meet are padded in groups, each up to four times as long as the one before.
    mixes_rows = any(map(_mixes_rows, g.walk(largest.roots)))
    groups = np.zeros(rows) if mixes_rows else np.log2(needed.max() / needed.clip(_SHORT)).clip(0) // 2
    answers: list[dict[int, Array]] = [{} for _ in largest.roots]
    for some in (np.flatnonzero(groups == group) for group in np.unique(groups)):
        size = graphs.size_for(int(needed[some].max()))
        graph, batch = graphs.at(size), padded_batch(inputs | {ROW_NUMBERS: np.arange(rows)}, size, some)
        roots = with_lengths(graph, list(map(str, range(len(answers)))))
        outputs, updates = g.for_training(list(roots.values()))
        values = _run(module, Program(dict(zip(roots, outputs, strict=True)), updates), tracer, batch)
        for at, (answer, steps) in enumerate(zip(answers, graph.steps, strict=True)):
            value = values[str(at)]
            if steps:
                lengths = lengths_name(str(at))
                require(lengths in values, "a result has steps, but their number in each row is not known")
                value = unpadded(value, values[lengths], steps)
            answer.update(
                zip(some.tolist(), value, strict=True) if BATCH in outputs[at].shape else {-1: value}
            )

    def joined(y: Node, answer: dict[int, Array], steps: object) -> Any:
        if -1 in answer:
            return answer[-1]
        in_order = [answer[row] for row in range(rows)]
        return in_order if steps else np.stack(in_order, _batch_axis(y))

    arrays = map(joined, found(traced, Node), answers, largest.steps)
    return mapped(lambda _: next(arrays), traced[0], Node)


def _are_rows(items: Sequence[Any]) -> bool:
    """Whether the items of a list differ at most in their first axis."""
    return len({getattr(item, "shape", ())[1:] for item in items}) == 1


def _sequences(rows: Any) -> Ragged:
    ragged = as_ragged(rows, "", "the input")
    return replace(ragged, values=as_array(ragged.values))


def _arrays(value: Any) -> Any:
    """The argument with anything like an array, such as a frame or a list of numbers, made into one."""
    if is_ragged(value) and _are_rows(value):
        return _sequences(value)
    if isinstance(value, dict):
        return {key: _arrays(item) for key, item in value.items()}
    if isinstance(value, tuple | list) and any(map(_has_axes, value)):
        return getattr(value, "_make", type(value))(map(_arrays, value))
    return as_array(value) if isinstance(value, list) or _has_axes(value) else value


def _has_axes(value: Any) -> bool:
    return bool(getattr(value, "shape", ()))


def _batch_axis(y: Node) -> int:
    require(len(batch_axes(y.shape)) < 2, "a module's result can have the batch as one of its axes only")
    return max(batch_axes(y.shape), default=0)


def _run(module: Any, program: Program, tracer: Tracer, inputs: Mapping[str, Array]) -> dict[str, Array]:
    nodes, rows = g.walk(program.roots), len(inputs[ROW_NUMBERS])
    # Rows that meet, as in a mean or in batch norm, must all be in one batch.
    batch_size = 1 << (rows - 1).bit_length() if any(map(_mixes_rows, nodes)) else _BATCH_SIZE
    numbers = {node: number for number, node in enumerate(nodes)}
    graph = tuple((x.op, *(numbers[operand] for operand in x.operands)) for x in nodes)
    key = batch_size, graph, tuple(numbers[root] for root in program.roots)

    kept = _COMPILED.setdefault(module, {})
    compiled = kept.pop(key, None) or _Compiled(runner_on(CPU, program, {}, batch_size, None, {}), {})
    _COMPILED[module] = dict([*kept.items(), (key, compiled)][-_KEPT_PROGRAMS:])
    with compiled.lock:
        state = tracer.arrays()
        compiled.runner.write({name: x for name, x in state.items() if compiled.written.get(name) is not x})
        compiled.written = state
        if SEED in program.state:
            compiled.runner.write({SEED: int(GENERATOR.get().integers(2**31))})
        values = compiled.runner.run(inputs)
        tracer.write(compiled.runner.read([g.name_of(old) for old in program.updates]))
    return values


def _mixes_rows(node: Node) -> bool:
    count = len(batch_axes(node.shape))
    return count > 1 or (not count and any(batch_axes(x.shape) for x in node.operands))
