"""Recurrent layers, the older cells of `BS.RNNs` with their hooks, and attention."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import netsharp.cntk as C
from netsharp.brainscript.language.values import (
    ArrayValue,
    Callee,
    Record,
    Thunk,
    Value,
    items_of,
    record_of,
)
from netsharp.brainscript.library.general import identity
from netsharp.brainscript.library.operations import times
from netsharp.brainscript.library.registry import (
    BUILTINS,
    BuildContext,
    OpenSizes,
    Sizes,
    builtin,
    with_options_of,
)
from netsharp.brainscript.library.sequences import neighbour, window_of
from netsharp.brainscript.library.variables import initializer, parameter_tensor
from netsharp.cntk import Variable, sequence
from netsharp.cntk.core.functions import close_loops
from netsharp.cntk.ops.legacy import fitted
from netsharp.frontends.diagnostics import Code, Mistake

Layer = Callable[..., Value]
Cell = Callable[[Variable, Variable, Variable, Variable | None], tuple[Variable, Variable]]
"""Takes the input, the last `h` and `c` and any further input, and gives the new `h` and `c`."""

_UNIT_GAIN = 0.99537863
"""The weight at which a stabiliser of steepness 4 multiplies by 1."""


def _gain(size: int = 1, steepness: float = 4) -> Variable:
    return C.log(1 + C.exp(steepness * C.Parameter((size,), _UNIT_GAIN))) / steepness


@builtin("StabilizerLayer")
def stabilizer_layer(*, steepness: float = 4) -> Layer:
    gain = _gain(1, steepness)

    def apply(x: Variable) -> Value:
        return gain * x

    return apply


@builtin("BS.Parameters.Stabilize")
def stabilized(x: Variable, *, enabled: bool = True) -> Variable:
    return _gain() * x if enabled else x


@builtin("BS.Parameters.StabilizeElements")
def stabilized_elements(x: Variable, *, input_dim: int = 0, enabled: bool = True) -> Variable:
    return _gain(input_dim or prod(x.shape)) * x if enabled else x


def _uniform(context: BuildContext, *shape: int) -> Variable:
    return parameter_tensor(shape, context, init="uniform")


@builtin("BS.Parameters.WeightParam")
def weight_param(output_dim: Sizes, input_dim: OpenSizes, context: BuildContext) -> Variable:
    return _uniform(context, *input_dim, *output_dim)


@builtin("BS.Parameters.DiagWeightParam")
def diagonal_weight_param(output_dim: Sizes, context: BuildContext) -> Variable:
    return _uniform(context, *output_dim)


@builtin("BS.Parameters.BiasParam")
def bias_param(dim: Sizes, context: BuildContext) -> Variable:
    return parameter_tensor(dim, context, init_value=0)


BUILTINS["BS.Parameters.ScalarParam"] = partial(bias_param, (1,))


def _lstm(
    context: BuildContext, size: int, cells: int, peepholes: bool, stabilises: bool, **start: Any
) -> Cell:
    """The gates lie in the order input, candidate, forget, output."""

    def weights(shape: Sizes) -> Variable:
        return parameter_tensor(shape, context, **start)

    bias = bias_param((4 * cells,), context)
    from_input, from_aux, from_h = (weights((inputs, 4 * cells)) for inputs in (0, 0, size))
    peep_in, peep_forget, peep_out = (weights((cells,)) for _ in range(3))
    projection = weights((cells, size))
    steady_h, steady_c, steady_new_c, steady_new_h = (
        stabilizer_layer() if stabilises else identity for _ in range(4)
    )

    def step(x: Variable, h: Variable, c: Variable, aux: Variable | None) -> tuple[Variable, Variable]:
        gates = bias + times(from_input, x) + times(from_h, steady_h(h))
        gates = gates + times(from_aux, aux) if aux else gates
        enter, new, keep, show = (C.slice(gates, -1, at * cells, (at + 1) * cells) for at in range(4))
        if peepholes:
            enter, keep = enter + peep_in * steady_c(c), keep + peep_forget * steady_c(c)
        c = C.sigmoid(keep) * c + C.sigmoid(enter) * C.tanh(new)
        h = C.sigmoid(show + peep_out * steady_new_c(c) if peepholes else show) * C.tanh(c)
        return h if size == cells else times(projection, steady_new_h(h)), c

    return step


def _older_lstm(context: BuildContext, size: int, cells: int, stabilises: bool) -> Cell:
    return _lstm(context, size, cells, True, stabilises, init="uniform")


def _gru(context: BuildContext, size: int, cells: int, stabilises: bool) -> Cell:
    """As in CNTK, it has as many cells as outputs, and its `c` is the candidate."""

    def step(x: Variable, h: Variable, c: Variable, aux: Variable | None) -> tuple[Variable, Variable]:
        def gate(state: Variable) -> Variable:
            products = (
                times(_uniform(context, n, size), y) for y, n in ((x, 0), (aux, 0), (state, size)) if y
            )
            return sum(products, bias_param((size,), context))

        h = stabilized(h, enabled=stabilises)
        keep = C.sigmoid(gate(h))
        new = C.tanh(gate(h * C.sigmoid(gate(h))))
        return (1 - keep) * new + keep * h, new

    return step


def _node_in(record: Value, name: str) -> Variable:
    if not (isinstance(record, Record) and name in record.members):
        raise Mistake(Code.TYPE, "a state must be a record with the nodes `h` and `c`")
    if not isinstance(x := record.members[name].get(), Variable):
        raise Mistake(Code.TYPE, f"a state's `{name}` must be a node")
    return x


def _stepped(
    cell: Cell, size: int, x: Variable, previous: Value, aux: Variable | None, context: BuildContext
) -> Record:
    """One step as a state, which is lazy, because `previous` may be made of it."""
    context.require_sequences()
    both = Thunk(
        lambda: cell(x, _node_in(previous.get(), "h"), _node_in(previous.get(), "c"), aux), context.place
    )
    members = {name: Thunk(partial(_item, both, at), context.place) for at, name in enumerate("hc")}
    return Record(members | {"dim": Thunk(None, context.place, float(size))})


def _item(pair: Thunk, index: int) -> Value:
    return pair.get()[index]


def _shifted_state(
    delay: Callable[..., Variable],
    state: Value,
    context: BuildContext,
    *,
    initial_state: Value = None,
    layer_index: int = 0,
) -> Record:
    def shifted(name: str) -> Variable:
        initial = _node_in(initial_state, name) if initial_state else None
        return neighbour(
            delay, Thunk(partial(_node_in, state, name), context.place), context, initial_state=initial
        )

    members = {name: Thunk(partial(shifted, name), context.place) for name in "hc"}
    return Record((state.members if isinstance(state, Record) else {}) | members)


BUILTINS["BS.RNNs.PreviousHC"] = _PREVIOUS = partial(_shifted_state, sequence.past_value)
BUILTINS["BS.RNNs.NextHC"] = _NEXT = partial(_shifted_state, sequence.future_value)


@builtin("BS.RNNs.NoAuxInputHook")
def no_aux_input(x: Value, state: Value) -> Value:
    return ArrayValue([])


def _recurrence(
    cell: Cell,
    x: Variable,
    size: int,
    cells: int,
    shift: Callable[[Record], Value],
    augment: Callee | None,
    context: BuildContext,
) -> Record:
    """Run a cell along x. `shift` makes the last step's state of the present one."""
    context.require_sequences()
    blanks = {"h": C.placeholder(size, x.dynamic_axes), "c": C.placeholder(cells, x.dynamic_axes)}
    previous = shift(record_of(context.place, {**blanks, "dim": float(size)}))
    aux = items_of(augment(x, previous)) if augment else []
    if not all(isinstance(y, Variable) for y in aux):
        raise Mistake(Code.TYPE, "`augmentInputHook` must give a node or `None`")
    h, c = (fitted(_node_in(previous, name), blank.shape) for name, blank in blanks.items())
    new = dict(zip("hc", cell(_column(x), h, c, _column(aux[0]) if aux else None), strict=True))
    close_loops({blank: new[name] for name, blank in blanks.items()})
    return record_of(context.place, {**new, "dim": float(size)})


def _column(x: Variable) -> Variable:
    return fitted(x, (max(x.shape, default=1),)) if x.has_shape else x


@builtin("RecurrentLSTMLayer")
def recurrent_lstm_layer(
    output_dim: int,
    context: BuildContext,
    *,
    cell_shape: int | None = None,
    go_backwards: bool = False,
    use_peepholes: bool = False,
    train_initial_state: bool = False,
    init: str = "glorotUniform",
    init_value_scale: float = 1,
    enable_self_stabilization: bool = False,
    allow_optimized_engine: bool = False,
) -> Layer:
    cells = _checked(cell_shape or output_dim)
    start = {"init": init, "init_value_scale": init_value_scale}
    cell = _lstm(context, _checked(output_dim), cells, use_peepholes, enable_self_stabilization, **start)
    first = {"h": bias_param((output_dim,), context), "c": bias_param((cells,), context)}
    initial = record_of(context.place, first) if train_initial_state else None
    shift = partial(_NEXT if go_backwards else _PREVIOUS, context=context, initial_state=initial)
    is_special = (
        cell_shape or go_backwards or use_peepholes or train_initial_state or enable_self_stabilization
    )
    packed = C.Parameter((-1, -1), replace(initializer(init, init_value_scale), output_rank=-1))

    def apply(x: Variable) -> Value:
        if allow_optimized_engine and not is_special:  # which starts from 0, and not from 0.1
            context.require_sequences()
            return C.optimized_rnnstack(x, packed, output_dim, 1)
        return _node_in(_recurrence(cell, x, output_dim, cells, shift, None, context), "h")

    return apply


def _checked(size: int) -> int:
    if size < 1:
        raise Mistake(Code.SIZE, "a layer needs at least 1 cell")
    return size


def _by_layer(dims: Sizes, cells: Sizes | None) -> list[tuple[int, int]]:
    """Each layer's size and its cells. Arrays of sizes come reversed, like shapes."""
    if cells and len(cells) != len(dims):
        raise Mistake(Code.SIZE, f"there are {len(dims)} layers, but sizes of cells for {len(cells)}")
    return list(zip(dims, cells or dims, strict=True))[::-1]


@builtin("RecurrentLSTMLayerStack")
@with_options_of(recurrent_lstm_layer)
def recurrent_lstm_layer_stack(
    layer_dims: Sizes, context: BuildContext, *, cell_shapes: Sizes | None = None, **options: Any
) -> Layer:
    layers = [
        recurrent_lstm_layer(size, context, **{"cell_shape": cell_shapes and cells, **options})
        for size, cells in _by_layer(layer_dims, cell_shapes)
    ]

    def apply(x: Variable) -> Value:
        for layer in layers:
            x = layer(x)
        return x

    return apply


MakeCell = Callable[[BuildContext, int, int, bool], Cell]


def _one_step(
    make: MakeCell,
    output_dim: int,
    x: Variable,
    prev_state: Thunk,
    context: BuildContext,
    *,
    cell_dim: int | None = None,
    input_dim: int = 0,
    aux: Variable | None = None,
    aux_dim: int = 0,
    enable_self_stabilization: bool = False,
) -> Record:
    cell = make(context, _checked(output_dim), _checked(cell_dim or output_dim), enable_self_stabilization)
    return _stepped(cell, output_dim, x, prev_state, aux, context)


def _hooks(
    *,
    input_dim: int = 0,
    previous_hook: Callee | None = None,
    augment_input_hook: Callee | None = None,
    augment_input_dim: int = 0,
    enable_self_stabilization: bool = False,
) -> tuple[Callee | None, Callee | None, bool]:
    """The options of the older layers. Their inputs' sizes are inferred."""
    return previous_hook, augment_input_hook, enable_self_stabilization


@with_options_of(_hooks)
def _older_layer(
    make: MakeCell,
    usual: Callable[..., Record],
    output_dim: int,
    x: Variable,
    context: BuildContext,
    *,
    cell_dim: int | None = None,
    layer_index: int = 0,
    **options: Any,
) -> Record:
    hook, augment, stabilises = _hooks(**options)
    cells = _checked(cell_dim or output_dim) if make is _older_lstm else output_dim

    def shift(state: Record) -> Value:
        if not hook:
            return usual(state, context)
        given, index = (Thunk(None, hook.place, value) for value in (state, float(layer_index)))
        return hook.call(
            [given], {"layerIndex": (hook.place, index)} if "layerIndex" in hook.named else {}, hook.place
        )

    cell = make(context, _checked(output_dim), cells, stabilises)
    return _recurrence(cell, x, output_dim, cells, shift, augment, context)


def _stack(
    layer: Callable[[Variable, int, int, int], Record],
    dims: list[tuple[int, int]],
    x: Variable,
    stabilises: bool,
    context: BuildContext,
) -> ArrayValue:
    states: list[Record] = []
    for index, (size, cells) in enumerate(dims):
        below = stabilized(_node_in(states[-1], "h"), enabled=stabilises) if states else x
        states.append(layer(below, size, cells, index))
    return ArrayValue([Thunk(None, context.place, state) for state in states])


@with_options_of(_hooks)
def _older_stack(
    make: MakeCell,
    layer_dims: Sizes,
    x: Variable,
    context: BuildContext,
    *,
    cell_dims: Sizes | None = None,
    **options: Any,
) -> ArrayValue:
    def layer(below: Variable, size: int, cells: int, index: int) -> Record:
        own = options | {"augment_input_hook": None} if index else options
        return _older_layer(make, _PREVIOUS, size, below, context, cell_dim=cells, layer_index=index, **own)

    return _stack(layer, _by_layer(layer_dims, cell_dims), x, _hooks(**options)[2], context)


def _bidirectional_stack(
    make: MakeCell,
    layer_dims: Sizes,
    x: Variable,
    context: BuildContext,
    *,
    cell_dims: Sizes | None = None,
    input_dim: int = 0,
    previous_hook: Callee | None = None,
    next_hook: Callee | None = None,
    enable_self_stabilization: bool = False,
) -> ArrayValue:
    def layer(below: Variable, size: int, cells: int, index: int) -> Record:
        options = {"enable_self_stabilization": enable_self_stabilization}
        ways = [
            _older_layer(
                make,
                usual,
                size,
                below,
                context,
                cell_dim=cells,
                layer_index=index,
                previous_hook=hook,
                **options,
            )
            for usual, hook in ((_PREVIOUS, previous_hook), (_NEXT, next_hook))
        ]
        joined = {name: C.splice(*(_node_in(way, name) for way in ways)) for name in "hc"}
        return record_of(context.place, {**joined, "dim": 2.0 * size})

    return _stack(layer, _by_layer(layer_dims, cell_dims), x, enable_self_stabilization, context)


for _name, _make in {"LSTMP": _older_lstm, "GRU": _gru}.items():
    BUILTINS[f"BS.RNNs.{_name}"] = partial(_one_step, _make)
    BUILTINS[f"BS.RNNs.Recurrent{_name}"] = partial(_older_layer, _make, _PREVIOUS)
    BUILTINS[f"BS.RNNs.Recurrent{_name}Stack"] = partial(_older_stack, _make)
    BUILTINS[f"BS.RNNs.RecurrentBidirectional{_name}Stack"] = partial(_bidirectional_stack, _make)


@builtin("BS.Seq2Seq.CreateAugmentWithFixedWindowAttentionHook")
def attention_hook(
    attention_dim: int,
    attention_span: int,
    decoder_dynamic_axis: Variable,
    encoder_output: Value,
    context: BuildContext,
    *,
    enable_self_stabilization: bool = False,
) -> Layer:
    """A hook that gives a decoder the mean of the encoder's last steps, weighted by how well each fits."""
    steady = partial(stabilized, enabled=enable_self_stabilization)
    window, valid = window_of(attention_span, _node_in(encoder_output, "h"))
    keys = C.times(steady(window), _uniform(context, window.shape[1], _checked(attention_dim)))

    def augment(x: Variable, prev_state: Value) -> Value:
        h = _column(_node_in(prev_state, "h"))
        hidden = C.tanh(keys + times(_uniform(context, 0, attention_dim), steady(h)))
        scores = C.times(steady(hidden), _uniform(context, attention_dim, 1))
        weights = C.softmax(C.element_select(valid, scores, -1e30), axis=-2)
        return steady(C.reshape(C.reduce_sum(window * weights, axis=-2), window.shape[1:]))

    return augment
