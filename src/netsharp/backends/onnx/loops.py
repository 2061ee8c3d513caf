"""Loops as ONNX's Scan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netsharp.backends.onnx.fusion import fuse
from netsharp.backends.onnx.values import CAPTURED, RESULT, Body, Value, apply, constant, walk
from netsharp.graph import Node
from netsharp.graph.loops import Carry, Final, Loop, Stack, Step

_Lower = Callable[[Sequence[Node], dict[Node, Value]], None]
"""Adds nodes to the values that are known so far."""


def lower_loop(loop: Loop, values: Mapping[Node, Value], lower: _Lower) -> dict[Node, Value]:
    """Gives the loop's results. `values` has its operands."""
    recurrence = loop.recurrence
    items = {x: x.op.axis for x in loop.body if isinstance(x.op, Step)}
    stacks = {y: y.op.axis for y in loop.results if isinstance(y.op, Stack)}
    state = [_parameter(x, "state") for x in recurrence.initial]
    scanned = {x: _parameter(x, "item") for x in items}
    carries = {x: state[x.op.slot] for x in loop.body if isinstance(x.op, Carry)}
    known = {x: values[x] for x in loop.operands} | carries | scanned
    lower(loop.body, known)
    ends = [known[x] for x in (*recurrence.updates, *(y.operands[-1] for y in stacks))]

    sequences, parameters = [values[x.operands[0]] for x in items], [*state, *scanned.values()]
    if not items:  # Scan takes its length from a sequence
        sequences.append(constant(np.zeros(recurrence.length, np.float32), name="steps"))
        parameters.append(Value("Parameter", (), (), sequences[0].dtype, name="item"))
    ends, captured = _capturing(ends, parameters)
    attributes: dict[str, Any] = {
        "num_scan_inputs": len(sequences),
        "scan_input_axes": list(items.values()),
        "scan_output_axes": list(stacks.values()),
        "scan_input_directions": [1] * len(sequences) * recurrence.reverse,
        "scan_output_directions": [1] * len(stacks) * recurrence.reverse,
    }
    kinds = [(x.shape, np.dtype(x.dtype)) for x in (*recurrence.initial, *stacks)]
    scan = apply(
        "Scan",
        *(values[x] for x in recurrence.initial),
        *sequences,
        *captured,
        body=Body(parameters, list(captured.values()), fuse(ends), kinds),
        **{key: value for key, value in attributes.items() if value},
    )
    places = {y: y.op.slot for y in loop.results if isinstance(y.op, Final)}
    places |= {y: place for place, y in enumerate(stacks, len(state))}
    return {y: apply(RESULT, scan, shape=y.shape, dtype=y.dtype, place=place) for y, place in places.items()}


def _parameter(node: Node, name: str) -> Value:
    return Value("Parameter", (), node.shape, np.dtype(node.dtype), name=name)


def _capturing(ends: list[Value], parameters: list[Value]) -> tuple[list[Value], dict[Value, Value]]:
    """Cuts the body off from the values that are the same at every step, and gives the stand-in of each."""
    inside = {x: x for x in parameters}
    captured: dict[Value, Value] = {}

    def within(x: Value) -> Value:
        if x in inside or x.is_constant:
            return inside.get(x, x)
        return captured.setdefault(x, Value(CAPTURED, (), x.shape, x.dtype))

    for value in walk(ends):
        if not inside.keys().isdisjoint(value.operands):
            inside[value] = replace(value, operands=tuple(map(within, value.operands)))
    return list(map(within, ends)), captured
