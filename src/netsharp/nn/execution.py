"""Calling a module on arrays.

Each call traces `forward` afresh, so it sees any change to the module. Machine code is kept for as long as
the graph comes out the same, and only the weights that have changed are copied to it.
"""

import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from netsharp import graph as g
from netsharp.backends.devices import runner_on
from netsharp.backends.runner import Runner
from netsharp.graph import BATCH, Array, Node, Program, Shape
from netsharp.graph.layout import unmerged
from netsharp.graph.modes import in_mode
from netsharp.graph.node import batch_axes, require, with_rows
from netsharp.graph.random import ROW_NUMBERS, SEED
from netsharp.nn.context import GENERATOR
from netsharp.nn.shapes import move_axis
from netsharp.nn.tensors import Tensor, as_array
from netsharp.nn.tracing import Tracer, found, mapped
from netsharp.options import CPU

_BATCH_SIZE = 64
"""A module that treats each row by itself runs on so many at a time."""
_KEPT_PROGRAMS = 4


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
    arguments = [[*map(_arrays, args)], {k: _arrays(x) for k, x in kwargs.items()}]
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


def _arrays(value: Any) -> Any:
    """The argument with anything like an array, such as a frame or a list of numbers, made into one."""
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
