"""Calling a module on arrays.

Each call traces `forward` afresh, so it sees any change to the module. Machine code is kept for as long as
the graph comes out the same, and only the weights that have changed are copied to it.
"""

import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from netsharp import graph as g
from netsharp.backends.devices import runner_on
from netsharp.backends.runner import Runner
from netsharp.graph import BATCH, Array, Node, Program
from netsharp.graph.modes import in_mode
from netsharp.graph.node import batch_axes, require, with_rows
from netsharp.graph.random import ROW_NUMBERS, SEED
from netsharp.nn.context import GENERATOR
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


def call_on_arrays(module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Runs a module, compiled, and returns arrays.

    Arrays as long as the first are batches of rows. Any others, such as a mask, are constants.
    """
    inputs: dict[str, Array] = {}

    def entered(array: Array) -> Node | Tensor:
        if not array.ndim or len(array) != len(next(iter(inputs.values()), array)):
            return Tensor(array)
        inputs[name := f"input {len(inputs)}"] = array
        return g.batch_input(name, array.shape[1:], str(array.dtype))

    arguments = mapped(
        entered, [[*map(_arrays, args)], {k: _arrays(x) for k, x in kwargs.items()}], np.ndarray
    )
    tracer = Tracer(module.named_tensors())
    results = tracer.trace(lambda given, named: module(*given, **named), *arguments)
    tracer.check(inputs)
    outputs, updates = g.for_training(in_mode(found(results, Node), module.training))
    program = Program({str(number): _with_rows_first(y) for number, y in enumerate(outputs)}, updates)
    rows = len(next(iter(inputs.values()), [0]))
    values = _run(module, program, tracer, inputs | {ROW_NUMBERS: np.arange(rows, dtype=np.int32)})
    arrays = (
        value.reshape(with_rows(y.shape, rows)) for y, value in zip(outputs, values.values(), strict=True)
    )
    return mapped(lambda _: next(arrays), results, Node)


def _arrays(value: Any) -> Any:
    """The argument with anything like an array, such as a frame or a list of numbers, made into one."""
    if isinstance(value, dict):
        return {key: _arrays(item) for key, item in value.items()}
    if isinstance(value, tuple | list) and any(map(_has_axes, value)):
        return [*map(_arrays, value)] if isinstance(value, list) else tuple(map(_arrays, value))
    return as_array(value) if isinstance(value, list) or _has_axes(value) else value


def _has_axes(value: Any) -> bool:
    return bool(getattr(value, "shape", ()))


def _with_rows_first(y: Node) -> Node:
    require(not batch_axes(y.shape[1:]), "the batch must be the first axis of a module's result")
    return g.reshape(y, (BATCH, -y.shape[0], *y.shape[1:])) if y.shape and y.shape[0] < BATCH else y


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
