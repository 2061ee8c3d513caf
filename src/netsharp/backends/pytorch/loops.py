"""Loops in FX, which has none of its own: `functools.reduce` calls a submodule for each step.

So the module doesn't grow with the length, and needs only PyTorch and the standard library.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

import torch
from torch import fx

from netsharp.backends.pytorch.fx_builder import FxBuilder, Value
from netsharp.graph import Node
from netsharp.graph.loops import Carry, Final, Loop, Stack, Step

BODY = "loop_body"
"""The attribute under which a loop's submodule has its body, a function from tensors to tensors."""

_Lower = Callable[[FxBuilder, Node, list[Value]], Value]
"""Writes a node, given its operands."""


def lower_loop(
    builder: FxBuilder, loop: Loop, values: Mapping[Node, Value], lower: _Lower
) -> dict[Node, Value]:
    """Gives the loop's results. `values` has its operands."""
    recurrence, direction = loop.recurrence, -1 if loop.recurrence.reverse else 1
    axes = {x: x.op.axis for x in (*loop.body, *loop.results) if isinstance(x.op, Step | Stack)}
    items, stacks = ([x for x in axes if isinstance(x.op, kind)] for kind in (Step, Stack))
    ends = [*recurrence.updates, *(y.operands[-1] for y in stacks)]
    read = {*ends, *(x for node in loop.body if not isinstance(node.op, Step | Carry) for x in node.operands)}
    fixed = [x for x in loop.operands if x in read]

    body = _body(builder, loop, fixed, items, ends, lower)
    step = builder.held("loop", _step(body, len(items), len(recurrence.initial), len(stacks)))
    sequences = [values[x.operands[0]].unbind(axes[x]) for x in items]
    # The state has the same strides at every step, or a compiled body would be compiled twice.
    start = [values[x].contiguous() for x in recurrence.initial], [builder.call(list) for _ in stacks]
    bound = builder.call(partial, step, [*builder.context, *(values[x] for x in fixed)], sequences)
    end = builder.call(reduce, bound, range(recurrence.length)[::direction], start)
    state, lists = end[0], end[1]
    finals = {y: state[y.op.slot] for y in loop.results if isinstance(y.op, Final)}
    return finals | {y: torch.stack(lists[n][::direction], axes[y]) for n, y in enumerate(stacks)}


def _body(
    outer: FxBuilder, loop: Loop, fixed: list[Node], items: list[Node], ends: Sequence[Node], lower: _Lower
) -> fx.GraphModule:
    builder = outer.nested(["fixed", "items", "state"])
    values = {x: builder.inputs["fixed"][n] for n, x in enumerate(fixed, len(outer.context))}
    values |= {x: builder.inputs["items"][n] for n, x in enumerate(items)}
    for node in loop.body:
        if isinstance(node.op, Carry):
            values[node] = builder.inputs["state"][node.op.slot]
        elif node not in values:
            values[node] = lower(builder, node, [values[x] for x in node.operands])
    return builder.module([values[y] for y in ends])


def _step(body: fx.GraphModule, sequences: int, slots: int, stacks: int) -> fx.GraphModule:
    """Hands the body its items, and appends its outputs to their lists."""
    root, graph = torch.nn.Module(), fx.Graph()
    root.add_module(BODY, body)
    tracer: Value = fx.proxy.GraphAppendingTracer(graph)
    fixed, unbound, before, time = (
        tracer.create_proxy("placeholder", name, (), {}) for name in ("fixed", "sequences", "before", "time")
    )
    state, lists = before[0], before[1]
    items = [unbound[n][time] for n in range(sequences)]
    ends = tracer.create_proxy("call_module", BODY, (fixed, items, state), {})
    for n in range(stacks):
        lists[n].append(ends[slots + n])
    graph.output(tracer.create_arg(([ends[n].contiguous() for n in range(slots)], lists)))
    return fx.GraphModule(root, graph, "Step")
