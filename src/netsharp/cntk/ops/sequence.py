"""Operations along the axis of sequences. All other operations apply to each step by itself."""

import re
from collections.abc import Callable
from dataclasses import replace
from math import ceil, inf, prod
from typing import Any

from netsharp import graph as g
from netsharp.cntk import variables
from netsharp.cntk.arguments import as_integers
from netsharp.cntk.axis import Axis
from netsharp.cntk.core.functions import Function, Operation, alias, combine, operation
from netsharp.cntk.core.lowering import UNPACK
from netsharp.cntk.core.recurrence import FUTURE_VALUE, PAST_VALUE
from netsharp.cntk.core.sequences import Lowered, Padded, as_state, chosen
from netsharp.cntk.errors import call_error
from netsharp.cntk.exports import export_definitions
from netsharp.cntk.ops.shapes import reconcile_dynamic_axes
from netsharp.cntk.variables import Input, Variable
from netsharp.graph import BATCH, Node
from netsharp.graph.indexing import ScatterAdd
from netsharp.graph.node import require

_DEFAULT_AXIS = Axis.default_dynamic_axis()
_MOST_DELAY = 1000
_COUNTED = "counted by "
"""This starts the name of an axis whose lengths the network computes."""


def input_variable(
    shape: Any,
    dtype: Any = None,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis = _DEFAULT_AXIS,
    name: str = "",
) -> Input:
    """An input whose rows are sequences of samples of this shape."""
    axes = [Axis.default_batch_axis(), sequence_axis]
    return variables.input_variable(shape, dtype, needs_gradient, is_sparse, axes, name)


input = input_variable


def _along(axis: Callable[..., Axis | None]) -> Callable[[Operation], Operation]:
    """A decorator that says how an operation's operands and attributes give its result's sequence axis."""

    def decorate(operation: Operation) -> Operation:
        operation.axis = axis
        return operation

    return decorate


def _first_axis(x: Variable, *others: Variable, **attributes: Any) -> Axis | None:
    return x.sequence_axis


def _last_axis(*operands: Variable, **attributes: Any) -> Axis | None:
    return operands[-1].sequence_axis


def _shifted(x: Node, steps: int) -> Node:
    """Move the steps so much later, or earlier if it is negative. Zeros come in."""
    size, later, earlier = x.shape[1], max(steps, 0), max(-steps, 0)
    return g.slice_axis(g.pad(x, 1, later, earlier), 1, earlier, earlier + size)


def _delayed(x: Padded, initial_state: Lowered, steps: int) -> Padded:
    initial = as_state(initial_state, x.sample, from_end=steps > 0)
    times = g.broadcast(g.iota(x.size) - steps, (BATCH, x.size))
    is_inside = (times >= 0) & (times < g.reshape(x.lengths, (BATCH, 1)))
    values = chosen(is_inside, _shifted(x.values, steps), g.reshape(initial, (BATCH, 1, *x.sample)))
    return Padded(values, x.lengths)


@_along(_first_axis)
@operation(PAST_VALUE)
def _past_value(x: Padded, initial_state: Lowered, time_step: int) -> Padded:
    require(1 <= time_step <= _MOST_DELAY, f"time_step must be from 1 to {_MOST_DELAY}, not {time_step}")
    return _delayed(x, initial_state, time_step)


@_along(_first_axis)
@operation(FUTURE_VALUE)
def _future_value(x: Padded, initial_state: Lowered, time_step: int) -> Padded:
    require(1 <= time_step <= _MOST_DELAY, f"time_step must be from 1 to {_MOST_DELAY}, not {time_step}")
    return _delayed(x, initial_state, -time_step)


def past_value(x: Any, initial_state: Any = None, time_step: int = 1, name: str = "") -> Function:
    """The value so many steps before. Before the first it is `initial_state`, or its last step."""
    return _past_value(x, 0 if initial_state is None else initial_state, *as_integers(time_step), name=name)


def future_value(x: Any, initial_state: Any = None, time_step: int = 1, name: str = "") -> Function:
    return _future_value(x, 0 if initial_state is None else initial_state, *as_integers(time_step), name=name)


def delay(x: Any, initial_state: Any = None, time_step: int = 1, name: str = "") -> Function:
    """A past value, or for a negative `time_step` a future one."""
    if not time_step:
        return alias(x, name=name)
    return (past_value if time_step > 0 else future_value)(x, initial_state, abs(time_step), name)


def broadcast_as(operand: Any, broadcast_as_operand: Any, name: str = "") -> Function:
    """Repeat a value for each step of a sequence."""
    return reconcile_dynamic_axes(operand, broadcast_as_operand, name=name)


def is_first(seq: Any, name: str = "") -> Function:
    return past_value(broadcast_as(0, seq), 1, name=name)


def is_last(seq: Any, name: str = "") -> Function:
    return future_value(broadcast_as(0, seq), 1, name=name)


@operation("Sequence::First")
def first(seq: Padded) -> Node:
    return g.reshape(g.slice_axis(seq.values, 1, 0, 1), (BATCH, *seq.sample))


@operation("Sequence::Last")
def last(seq: Padded) -> Node:
    return g.gather_in_rows(seq.values, seq.lengths - 1)


def slice(seq: Any, begin_index: int, end_index: int, name: str = "") -> Function:
    """Take a span of each sequence. An end of 0 is its end. A span of one step is no longer a sequence."""
    begin, end = as_integers((begin_index, end_index))
    if (begin < 0) == (end <= 0) and end <= begin:
        raise call_error(f"the span {begin}:{end} has no steps")
    if (begin < 0) == (end <= 0) and end - begin == 1:
        return first(_slice(seq, begin, end), name=name)
    return _slice(seq, begin, end, name=name)


def _axis_of_span(seq: Variable, begin: int, end: int) -> Axis | None:
    """Spans of one length share an axis, so that `slice(x, 1, 0)` goes with `slice(x, 0, -1)`."""
    assert seq.sequence_axis
    whole = seq.sequence_axis.name
    if not begin >= 0 >= end:
        return Axis(f"{whole}_fixedSliceOf_{end - begin}")
    base, *before = re.split(r"_times_1_minus_(?=\d+$)", whole)
    dropped = sum(map(int, before)) + begin - end
    return Axis(f"{base}_times_1_minus_{dropped}" if dropped else base)


@_along(_axis_of_span)
@operation("Sequence::Slice")
def _slice(seq: Padded, begin: int, end: int) -> Padded:
    start = begin if begin >= 0 else g.maximum(seq.lengths + begin, 0)
    lengths = g.maximum((g.minimum(seq.lengths, end) if end > 0 else seq.lengths + end) - start, 0)
    size = max(1, len(range(min(seq.size, -begin) if begin < 0 else seq.size)[max(begin, 0) : end or None]))
    if isinstance(start, int):
        return seq.moved(lambda x: _shifted(x, -min(begin, seq.size)), lengths).resized(size)
    return _at_times(seq, g.reshape(start, (BATCH, 1)) + g.iota(size), lengths)


def _at_times(seq: Padded, times: Node, lengths: Node) -> Padded:
    """The steps at these times. In the padding a time may be any number, which is no fault of the data."""
    inside = g.maximum(0, g.minimum(times, seq.size - 1))
    return seq.moved(lambda x: g.gather_in_rows(x, inside), lengths)


@operation("Sequence::ReduceSum")
def reduce_sum(seq: Padded) -> Node:
    return g.reduce_sum(seq.filled(), 1)


@operation("Sequence::ReduceMax")
def reduce_max(seq: Padded) -> Node:
    return g.reduce_max(seq.filled(-inf), 1)


@operation("Sequence::Softmax")
def softmax(seq: Padded) -> Padded:
    """The softmax along the steps, for each element of a sample."""
    scores = seq.filled(-inf)
    weights = g.exp(scores - g.stop_gradient(g.reduce_max(scores, 1, keepdims=True)))
    return Padded(weights / g.reduce_sum(weights, 1, keepdims=True), seq.lengths)


def unpack(x: Any, padding_value: float, no_mask_output: bool = False, name: str = "") -> Function:
    """Make the steps a sample's first axis, as long as the minibatch's longest. Also give a mask of them."""
    values = _unpack(x, padding_value, name=name if no_mask_output else "")
    return values if no_mask_output else combine(values, _unpack(broadcast_as(1, x), 0), name=name)


@operation(UNPACK)
def _unpack(x: Padded, padding_value: float) -> Node:
    return x.filled(padding_value)


@_unpack.inferring
def _check_lengths_are_given(x: Variable, padding_value: float) -> None:
    is_counted = x.sequence_axis is not None and x.sequence_axis.name.startswith(_COUNTED)
    require(not is_counted, "unpack is not supported where the network computes the lengths")


@operation("PaddedSequence")
def _padded(x: Padded) -> Node:
    """Like `unpack` with zeros, but of any length that is enough, which takes fewer compilations."""
    return x.filled()


def to_sequence(
    x: Any, sequence_lengths: Any = None, sequence_axis_name_prefix: str = "toSequence_", name: str = ""
) -> Function:
    """Make a sample's first axis the steps of a sequence, of which only so many may count."""
    if sequence_lengths is None:
        return _to_sequence(x, prefix=sequence_axis_name_prefix, name=name)
    return _shortened(_to_sequence(x, prefix=sequence_axis_name_prefix), sequence_lengths, name=name)


@_along(lambda x, prefix: Axis(prefix + x.uid))
@operation("ToSequenceOp")
def _to_sequence(x: Node, prefix: str) -> Padded:
    return _whole(x)


def _whole(x: Node) -> Padded:
    require(x.shape[0] == BATCH and len(x.shape) > 1, "it needs an axis in each sample of an input")
    return Padded(x, g.broadcast(g.constant(x.shape[1], "int32"), (BATCH,)))


@_along(lambda x, lengths: Axis(_COUNTED + lengths.uid))
@operation("ToSequenceOp")
def _shortened(x: Padded, lengths: Node) -> Padded:
    require(prod(lengths.shape[1:]) == 1, "each sequence needs one number as its length")
    return replace(x, lengths=g.broadcast(g.cast(g.reshape(lengths, lengths.shape[:1]), "int32"), (BATCH,)))


@_along(_last_axis)
@operation("ToSequenceLikeOp")
def to_sequence_like(x: Node, dynamic_axes_like: Padded) -> Padded:
    """Make a sample's first axis the steps of a sequence, with the lengths of another."""
    return replace(_whole(x), lengths=dynamic_axes_like.lengths)


def _running_total(x: Node) -> Node:
    _, (totals,) = g.scan(
        lambda state, items: ([total := state[0] + items[0]], [total]),
        [g.broadcast(g.constant(0), (BATCH,))],
        [x],
    )
    return totals


def _counts(condition: Padded) -> Node:
    """How many steps have been chosen by the end of each step. Fractions add up, as in CNTK."""
    require(prod(condition.sample) == 1, "the condition must be one number for each step")
    wanted = g.maximum(0, g.stop_gradient(g.reshape(condition.filled(), (BATCH, condition.size))))
    return g.cast(-g.floor(-_running_total(wanted)), "int32")


def _axis_of_choice(*operands: Variable, **attributes: Any) -> Axis:
    return Axis(_COUNTED + operands[-1].uid)


def where(condition: Any, name: str = "") -> Function:
    """The times of the steps whose condition is 1, as a shorter sequence."""
    return _where(condition, 1, name=name)


@_along(_axis_of_choice)
@operation("Sequence::Where")
def _where(condition: Padded, most: float) -> Padded:
    return _chosen_times(condition, most)


def _chosen_times(condition: Padded, most: float) -> Padded:
    """A condition above 1 repeats its step, and `most` bounds the condition's mean."""
    require(0 < most <= _MOST_DELAY, f"a sequence cannot grow {most} times")
    counts, size = _counts(condition), ceil(most * condition.size)
    # The time of the n-th chosen step is the number of steps that end with at most n chosen.
    ending = ScatterAdd(size + 1, stacked=1)(g.broadcast(g.constant(1), counts.shape), counts)
    return Padded(_running_total(g.slice_axis(ending, 1, 0, size)), g.reduce_max(counts, 1))


def gather(seq: Any, condition: Any, new_sequence_axis_typeinfo: Any = None, name: str = "") -> Function:
    """Keep the steps whose condition is 1."""
    return _gather(seq, condition, name=name)


@_along(_axis_of_choice)
@operation("Sequence::Gather")
def _gather(seq: Padded, condition: Padded) -> Padded:
    times = _chosen_times(condition, 1)
    lengths = g.select(g.equal(seq.lengths, condition.lengths), times.lengths, 0)
    return _at_times(seq, g.cast(times.values, "int32"), lengths)


def scatter(seq: Any, condition: Any, new_sequence_axis_typeinfo: Any = None, name: str = "") -> Function:
    """Undo `gather`: put the steps where the condition is 1, and zeros between them."""
    return _scatter(seq, condition, name=name)


@_along(_last_axis)
@operation("Sequence::Scatter")
def _scatter(seq: Lowered, condition: Padded) -> Padded:
    if isinstance(seq, Node):
        rows = g.broadcast(seq, (BATCH, *seq.shape[1:]))
        seq = _whole(g.reshape(rows, (BATCH, 1, *seq.shape[1:])))
    counts = _counts(condition)
    values = chosen(counts > _shifted(counts, 1), _at_times(seq, counts - 1, condition.lengths).values, 0)
    return Padded(values, g.select(g.equal(g.reduce_max(counts, 1), seq.lengths), condition.lengths, 0))


export_definitions(__name__)
