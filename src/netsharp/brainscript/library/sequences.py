"""Delays, which make loops, and the other functions along a sequence."""

from collections.abc import Callable
from functools import partial
from typing import Any

import netsharp.cntk as C
from netsharp.brainscript.language.values import CycleError, Record, Thunk, Value, describe, record_of
from netsharp.brainscript.library.registry import BUILTINS, BuildContext, OpenSizes, builtin, reversed_shapes
from netsharp.brainscript.limits import MAX_DELAY, MAX_DIMENSIONS
from netsharp.brainscript.places import fail
from netsharp.cntk import Variable, sequence
from netsharp.cntk.core.functions import close_loops
from netsharp.cntk.ops.legacy import fitted
from netsharp.cntk.variables import walk
from netsharp.errors import NetsharpError
from netsharp.frontends.diagnostics import Code, Mistake


@builtin("DynamicAxis")
def dynamic_axis(context: BuildContext) -> C.Axis:
    context.require_sequences()
    context.axes += 1
    return C.Axis(f"axis {context.axes}")


def delayed(
    delay: Callable[..., Variable],
    dims: OpenSizes,
    x: Thunk,
    context: BuildContext,
    *,
    time_step: int = 1,
    initial_state: Variable | None = None,
    default_hidden_activation: float = 0.1,
) -> Variable:
    """The operand may be waiting for this very value. Then a placeholder stands in until it is done."""
    context.require_sequences()
    if not 1 <= time_step <= MAX_DELAY:
        raise Mistake(Code.SIZE, f"`timeStep` must be from 1 to {MAX_DELAY:,}")

    def attempt(stand_in: Variable | None) -> Variable:
        try:
            operand = x.get()
        except CycleError as error:
            if not error.thunk.is_computing:
                raise
            blank = stand_in or C.placeholder(None if 0 in dims else dims)
            context.awaited.append(error.thunk)
            error.thunk.waiting.append(partial(attempt, blank))
            return blank
        if not isinstance(operand, Variable):
            fail(Code.TYPE, f"only a node can be delayed, and this is {describe(operand)}", x.place)
        try:
            result = delay(operand, initial_state or default_hidden_activation, time_step)
            close_loops({stand_in: result} if stand_in else {})
        except NetsharpError as error:
            fail(Code.SIZE, reversed_shapes(error.fault), x.place)
        return result

    return attempt(None)


_DELAYS = {"Past": sequence.past_value, "Future": sequence.future_value}
BUILTINS.update({f"{name}Value": partial(delayed, delay) for name, delay in _DELAYS.items()})
BUILTINS["Delay"] = BUILTINS["PastValue"]


def neighbour(
    delay: Callable[..., Variable], x: Thunk, context: BuildContext, *, initial_state: Variable | None = None
) -> Variable:
    return delayed(delay, (0,), x, context, initial_state=initial_state)


BUILTINS["BS.Loop.Previous"] = partial(neighbour, sequence.past_value)
BUILTINS["BS.Loop.Next"] = partial(neighbour, sequence.future_value)


def _or_default(
    delay: Callable[..., Variable], x: Thunk, context: BuildContext, *, default_value: Variable | None = None
) -> Variable:
    return delayed(delay, (0,), x, context, initial_state=default_value, default_hidden_activation=0)


BUILTINS["BS.Loop.PreviousOrDefault"] = partial(_or_default, sequence.past_value)
BUILTINS["BS.Loop.NextOrDefault"] = partial(_or_default, sequence.future_value)


@builtin("DelayLayer")
def delay_layer(
    context: BuildContext, *, T: int = 1, default_hidden_activation: float = 0
) -> Callable[..., Value]:
    def apply(x: Thunk) -> Value:
        options: Any = {"time_step": abs(T), "default_hidden_activation": default_hidden_activation}
        return delayed(_DELAYS["Past" if T > 0 else "Future"], (0,), x, context, **options) if T else x.get()

    return apply


def _is_within(delay: Callable[..., Variable], steps: int, x: Variable, context: BuildContext) -> Variable:
    context.require_sequences()
    return delay(sequence.broadcast_as(0, x), 1, steps)


for _name, _delay in zip(("First", "Last"), _DELAYS.values(), strict=True):
    BUILTINS[f"BS.Loop.Is{_name}"] = partial(_is_within, _delay, 1)
    BUILTINS[f"BS.Loop.Is{_name}N"] = partial(_is_within, _delay)


def _of_one(function: Callable[..., Variable], x: Variable, context: BuildContext) -> Variable:
    context.require_sequences()
    return function(x)


def _of_two(
    function: Callable[..., Variable], first: Variable, x: Variable, context: BuildContext
) -> Variable:
    context.require_sequences()
    return function(x, first)


def _end(take: Callable[..., Variable], x: Variable) -> Variable:
    """One step of a sequence is a sequence too, whose ends are itself."""
    return take(x) if x.sequence_axis or any(y.is_placeholder for y in walk([x])) else C.alias(x)


BUILTINS["BS.Sequences.First"] = partial(_of_one, partial(_end, sequence.first))
BUILTINS["BS.Sequences.Last"] = partial(_of_one, partial(_end, sequence.last))
BUILTINS["BS.Loop.Count"] = partial(_of_one, lambda x: sequence.reduce_sum(sequence.broadcast_as(1, x)))
BUILTINS["Where"] = partial(_of_one, sequence.where)
BUILTINS["BS.Sequences.Gather"] = partial(_of_two, sequence.gather)
BUILTINS["BS.Sequences.Scatter"] = partial(_of_two, sequence.scatter)


@builtin("BS.Sequences.BroadcastSequenceAs")
def broadcast_sequence_as(like: Variable, x: Variable, context: BuildContext) -> Variable:
    context.require_sequences()
    return sequence.broadcast_as(_end(sequence.first, x), like)


@builtin("ReconcileDynamicAxis", "ReconcileMBLayout")
def reconciled(x: Variable, like: Variable) -> Variable:
    return C.reconcile_dynamic_axes(x, like)


def window_of(steps: int, x: Variable) -> tuple[Variable, Variable]:
    """A sequence's last steps as [steps, values], latest first, and which of those it has."""
    if not 1 <= steps <= MAX_DELAY or not x.has_shape:
        raise Mistake(Code.SIZE, f"a window has from 1 to {MAX_DELAY:,} steps, of a node outside any loop")
    values, valid = C.layers.PastValueWindow(steps, axis=-2)(C.reshape(x, (-1,))).outputs
    return values, fitted(valid, (steps, 1))


@builtin("BS.Sequences.PastValueWindow")
def past_value_window(steps: int, x: Variable, context: BuildContext, *, axis: int = 2) -> Record:
    context.require_sequences()
    if not 2 <= axis <= MAX_DIMENSIONS:
        raise Mistake(Code.SIZE, f"a window's `axis` must be from 2 to {MAX_DIMENSIONS}")
    value, valid = (fitted(y, (steps, *[1] * (axis - 2), y.shape[1])) for y in window_of(steps, x))
    return record_of(context.place, {"value": value, "valid": valid})


@builtin("OptimizedRNNStack")
def optimized_rnn_stack(
    weights: Variable,
    x: Variable,
    hidden_dims: int,
    context: BuildContext,
    *,
    num_layers: int = 1,
    bidirectional: bool = False,
    recurrent_op: str = "lstm",
    axis: int = -1,
) -> Variable:
    context.require_sequences()
    if axis != -1:
        raise Mistake(
            Code.UNSUPPORTED, "`OptimizedRNNStack` is supported only along a sequence, with `axis = -1`"
        )
    return C.optimized_rnnstack(x, weights, hidden_dims, num_layers, bidirectional, recurrent_op)
