"""`scan`: a loop over time that is compiled once, however many steps it has."""

from collections.abc import Callable, Sequence
from typing import Any

from netsharp import graph as g
from netsharp.graph import Node
from netsharp.graph.node import batch_axes, require
from netsharp.nn.context import TRACER
from netsharp.nn.tensors import Tensor, as_node
from netsharp.nn.tracing import Range, Tracer, found, mapped

__all__ = ["scan"]


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    initial: Any,
    sequences: Any = None,
    *,
    reverse: bool = False,
    mask: Tensor | None = None,
    length: int | None = None,
) -> tuple[Any, Any]:
    """Runs `state, output = step(state, item)` along time, and gives the last state and all the outputs.

    A sequence is [batch, time, ...], or [time, ...] if it has no batch, and outputs are stacked likewise. The
    state, the sequences and the outputs may each be a tensor, None, or a tuple, list or dict of tensors.
    Where `mask`, of [batch, time], is false, the state stays and the outputs are 0. `length` counts the steps
    if there is no sequence.
    """
    tracer = TRACER.get()
    require(isinstance(tracer, Tracer), "nn.scan runs only inside a module's `forward`")
    assert isinstance(tracer, Tracer)
    starts, inputs = found(initial, Tensor), found(sequences, Tensor)
    require(bool(starts), f"the initial state must be a tensor, or several, not {initial!r:.60}")
    require(bool(inputs or length), "nn.scan needs a tensor to go along, or a `length`")
    for x in inputs:
        axes = batch_axes(x.node.shape)
        fits = axes in ([], [0]) and x.ndim > len(axes)
        require(fits, f"a sequence must be [batch, time, ...] or [time, ...], not {list(x.shape)}")
    steps = length or next(size for size in inputs[0].shape if isinstance(size, int))
    outputs: Any = None
    ranges: list[Range] = []

    def body(state: list[Node], items: list[Node]) -> tuple[list[Node], list[Node]]:
        nonlocal outputs, ranges
        with tracer.in_loop(items[-1]) as ranges:
            result = step(_like(initial, state), _like(sequences, items))
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        require(is_pair, "the step must return a pair: the new state, and its output or None")
        new, outputs = found(result[0], Tensor), result[1]
        given, wanted = ([f"{x.dtype}{list(x.shape)}" for x in parts] for parts in (new, starts))
        require(
            given == wanted, f"the state starts as {', '.join(wanted)}, but a step gives {', '.join(given)}"
        )
        # Indices are stacked too, so that they can be checked for all the steps at once.
        return _nodes(new), [*_nodes(outputs), *(entry.node for entry in ranges)]

    real_steps = None if mask is None else g.cast(as_node(mask), "bool")
    finals, stacks = g.scan(
        body, _nodes(starts), [*_nodes(inputs), g.iota(steps)], reverse, real_steps, length
    )
    for entry, positions in zip(ranges, stacks[len(stacks) - len(ranges) :], strict=True):
        tracer.expect_range(positions, entry.size, entry.user, entry.ignored)
    return _like(initial, finals), _like(outputs, stacks)


def _nodes(tensors: Any) -> list[Node]:
    return [x.node for x in found(tensors, Tensor)]


def _like(pattern: Any, nodes: Sequence[Node]) -> Any:
    """Tensors of these nodes, in the same tuples, lists and dicts as those of `pattern`."""
    remaining = iter(nodes)
    return mapped(lambda _: Tensor(next(remaining)), pattern, Tensor)
