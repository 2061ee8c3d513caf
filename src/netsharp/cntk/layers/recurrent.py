"""Recurrent cells, and the layers that run a step function along a sequence."""

from collections.abc import Sequence
from math import expm1, log
from typing import Any

from netsharp.cntk import ops
from netsharp.cntk.arguments import as_shape
from netsharp.cntk.core.functions import Function, as_layer, block, close_loops, combine, trace
from netsharp.cntk.default_options import takes_defaults
from netsharp.cntk.errors import call_error
from netsharp.cntk.exports import export_definitions
from netsharp.cntk.initializer import glorot_uniform
from netsharp.cntk.layers.higher_order_layers import identity
from netsharp.cntk.layers.layers import Dense, Label
from netsharp.cntk.ops import sequence
from netsharp.cntk.variables import INFERRED, UNKNOWN_SHAPE, Parameter, Placeholder, Variable, placeholder
from netsharp.errors import ShapeError

_GLOROT = glorot_uniform()
_CELL_OPTIONS = "activation", "init", "init_bias", "enable_self_stabilization"


class ForwardDeclaration(Placeholder):
    """Stands for a value that is defined later in terms of it, which makes a recurrence."""

    def __init__(self, name: str = "forward_declaration") -> None:
        super().__init__(UNKNOWN_SHAPE, True, name)

    def resolve_to(self, var: Variable) -> None:
        close_loops({self: combine(var).output})


def _layer(result: Any, arguments: Sequence[Variable], op_name: str, name: str) -> Function:
    function = block(result, op_name, name)
    function.declared = tuple(arguments)
    return as_layer(function)


@takes_defaults("enable_self_stabilization")
def Stabilizer(steepness: float = 4, enable_self_stabilization: bool = True, name: str = "") -> Function:
    """Multiply by one positive number that is learnt, and starts as 1."""
    if not enable_self_stabilization:
        return identity
    alpha = Parameter((), log(expm1(steepness)) / steepness, name="alpha")
    return block(ops.softplus(alpha, steepness) * placeholder(name="x"), "Stabilizer", name)


class _Cell:
    """What the cells share: the sizes, the weights for the input, and the optional projection."""

    def __init__(self, shape: Any, cell_shape: Any, init: Any, stabilizes: bool) -> None:
        sizes = as_shape(shape) + as_shape(shape if cell_shape is None else cell_shape)
        if len(sizes) != 2:
            raise call_error("a recurrent cell's shape and cell_shape are one number each", ShapeError)
        self.outputs, self.size = sizes
        self._projects, self._init, self._stabilizes = cell_shape is not None, init, stabilizes
        self.h, self.x = placeholder(name="dh"), placeholder(name="x")

    def weights(self, name: str, *shape: int) -> Parameter:
        return Parameter(shape, self._init, name=name)

    def stabilized(self, x: Variable, name: str) -> Variable:
        return Stabilizer(4, True, f"{name}_stabilizer")(x) if self._stabilizes else x

    def from_input(self, gates: int, init_bias: Any) -> Variable:
        bias = Parameter(gates * self.size, init_bias, name="b")
        return bias + self.x @ self.weights("W", *INFERRED, gates * self.size)

    def from_state(self, h: Variable, gates: int, name: str = "H") -> Variable:
        return h @ self.weights(name, self.outputs, gates * self.size)

    def split(self, x: Variable, gates: int) -> list[Variable]:
        return [ops.slice(x, -1, n * self.size, (n + 1) * self.size) for n in range(gates)]

    def projected(self, h: Variable) -> Variable:
        return self.stabilized(h, "P") @ self.weights("P", self.size, self.outputs) if self._projects else h


@takes_defaults(*_CELL_OPTIONS, "use_peepholes")
def LSTM(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = ops.tanh,
    use_peepholes: bool = False,
    init: Any = _GLOROT,
    init_bias: Any = 0,
    enable_self_stabilization: bool = False,
    name: str = "",
) -> Function:
    """The step (h, c, x) -> (h, c). With `cell_shape`, c has that size and h is projected to `shape`."""
    cell, before = _Cell(shape, cell_shape, init, enable_self_stabilization), placeholder(name="dc")

    def gate(total: Variable, c: Variable, name: str) -> Variable:
        return ops.sigmoid(total + cell.weights(name, cell.size) * c if use_peepholes else total)

    totals = cell.from_input(4, init_bias) + cell.from_state(cell.stabilized(cell.h, "dh"), 4)
    (admit, candidate, keep, emit), seen = cell.split(totals, 4), cell.stabilized(before, "dc")
    c = gate(keep, seen, "Cf") * before + gate(admit, seen, "Ci") * activation(candidate)
    h = gate(emit, cell.stabilized(c, "c"), "Co") * activation(c)
    return _layer((cell.projected(h), c), (cell.h, before, cell.x), "LSTM", name)


@takes_defaults(*_CELL_OPTIONS)
def GRU(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = ops.tanh,
    init: Any = _GLOROT,
    init_bias: Any = 0,
    enable_self_stabilization: bool = False,
    name: str = "",
) -> Function:
    """The step (h, x) -> h. Unlike in PyTorch, the reset gate acts before the state's product."""
    cell = _Cell(shape, cell_shape, init, enable_self_stabilization)
    before = cell.stabilized(cell.h, "dh")
    *gates, candidate = cell.split(cell.from_input(3, init_bias), 3)
    pairs = zip(gates, cell.split(cell.from_state(before, 2), 2), strict=True)
    keep, reset = (ops.sigmoid(a + b) for a, b in pairs)
    h = (1 - keep) * activation(candidate + cell.from_state(before * reset, 1, "H1")) + keep * before
    return _layer(cell.projected(h), (cell.h, cell.x), "GRU", name)


@takes_defaults(*_CELL_OPTIONS)
def RNNStep(
    shape: Any,
    cell_shape: Any = None,
    activation: Any = ops.sigmoid,
    init: Any = _GLOROT,
    init_bias: Any = 0,
    enable_self_stabilization: bool = False,
    name: str = "",
) -> Function:
    """The step (h, x) -> activation(x W + h H + b)."""
    cell = _Cell(shape, cell_shape, init, enable_self_stabilization)
    driven = cell.x @ cell.weights("W", *INFERRED, cell.size)
    total = (
        driven + cell.from_state(cell.stabilized(cell.h, "dh"), 1) + Parameter(cell.size, init_bias, name="b")
    )
    return _layer(cell.projected(activation(total)), (cell.h, cell.x), "RNNStep", name)


RNNUnit = RNNStep


def _as_function(given: Any, what: str) -> Function:
    if not callable(given):
        raise call_error(f"{what} must be a function, not {given!r:.80}")
    return given if isinstance(given, Function) else trace(given)


def _step(step_function: Any) -> Function:
    step = _as_function(step_function, "a recurrence's step")
    if len(step.signature) != len(step.outputs) + 1:
        counts = f"takes {len(step.signature)} and gives {len(step.outputs)}"
        raise call_error(
            f"a step takes its states and one input, and gives the new states; this one {counts}"
        )
    return step


def _states(
    step: Function, initial: Any, x: Variable, go_backwards: bool, all_of_them: bool
) -> list[Variable]:
    """The sequence of each state, or only of the first."""
    count = len(step.outputs)
    given = initial if isinstance(initial, tuple) else (initial,)
    if len(given) not in (1, count):
        raise call_error(f"the step has {count} states, but initial_state has {len(given)}")
    later = [placeholder() for _ in range(count)]
    pairs = zip(later, given * (count // len(given)), strict=True)
    states = step(*(sequence.delay(y, start, -1 if go_backwards else 1) for y, start in pairs), x).outputs
    close_loops(dict(zip(later, states, strict=True)))
    return list(states if all_of_them else states[:1])


@takes_defaults("go_backwards", "initial_state")
def Recurrence(
    step_function: Any,
    go_backwards: bool = False,
    initial_state: Any = 0,
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """Run a step (*states, x) -> states along a sequence, and give the sequence of its first state."""
    x = placeholder(name="x")
    states = _states(_step(step_function), initial_state, x, go_backwards, return_full_state)
    return _layer(states, [x], "Recurrence", name)


@takes_defaults("go_backwards")
def RecurrenceFrom(
    step_function: Any, go_backwards: bool = False, return_full_state: bool = False, name: str = ""
) -> Function:
    """Like `Recurrence`, but the layer takes the initial states, and then the sequence."""
    step, x = _step(step_function), placeholder(name="x")
    initial = tuple(placeholder(name=y.name) for y in step.signature[:-1])
    return _layer(
        _states(step, initial, x, go_backwards, return_full_state), [*initial, x], "Recurrence", name
    )


@takes_defaults("go_backwards", "initial_state")
def Fold(
    folder_function: Any,
    go_backwards: bool = False,
    initial_state: Any = 0,
    return_full_state: bool = False,
    name: str = "",
) -> Function:
    """Like `Recurrence`, but give only the final state."""
    x, final = placeholder(name="x"), sequence.first if go_backwards else sequence.last
    states = _states(_step(folder_function), initial_state, x, go_backwards, return_full_state)
    return _layer([final(y) for y in states], [x], "Fold", name)


def UnfoldFrom(
    generator_function: Any, until_predicate: Any = None, length_increase: float = 1, name: str = ""
) -> Function:
    """Generate a sequence by state -> (output, state), or by a function whose output is its state.

    The layer takes the initial state, and a sequence whose length times `length_increase` is the limit.
    """
    generator = _as_function(generator_function, "the generator")
    if len(generator.signature) != 1 or len(generator.outputs) > 2:
        raise call_error("a generator takes its state, and gives an output or (output, state)")
    initial, like, later = (
        placeholder(name="initial_state"),
        placeholder(name="dynamic_axes_like"),
        placeholder(),
    )
    steps: Variable = like
    if length_increase != 1:
        steps = sequence._where(sequence.broadcast_as(length_increase, like), length_increase)
    results = generator(sequence.past_value(later, initial)).outputs
    close_loops({later: sequence.broadcast_as(results[-1], steps)})
    output = results[0]
    if until_predicate is not None:
        has_ended = sequence.past_value(_as_function(until_predicate, "until_predicate")(output))
        output = sequence.gather(output, Recurrence(ops.element_min, False, 1)(1 - has_ended))
    return _layer(output, [initial, like], "UnfoldFrom", name)


@takes_defaults("initial_state")
def Delay(T: int = 1, initial_state: Any = 0, name: str = "") -> Function:
    """Give the value of `T` steps before, or for a negative `T` after."""
    x = placeholder(name="x")
    return _layer(sequence.delay(x, initial_state, T), [x], "Delay", name)


@takes_defaults("go_backwards")
def PastValueWindow(window_size: int, axis: Any, go_backwards: bool = False, name: str = "") -> Function:
    """Lay a sequence's last steps along an axis, the latest first. Also give 1 for each step that exists."""
    x, final = placeholder(name="x"), sequence.first if go_backwards else sequence.last

    def window(y: Variable, name: str) -> Function:
        steps = [final(sequence.delay(y, 0, -age if go_backwards else age)) for age in range(window_size)]
        return ops.splice(*steps, axis=axis, name=name)

    return _layer(
        [window(x, "value"), window(sequence.broadcast_as(1, x), "valid")], [x], "PastValueWindow", name
    )


@takes_defaults("init", "go_backwards", "enable_self_stabilization")
def AttentionModel(
    attention_dim: Any,
    attention_span: int | None = None,
    attention_axis: Any = None,
    init: Any = _GLOROT,
    go_backwards: bool = False,
    enable_self_stabilization: bool = True,
    name: str = "",
) -> Function:
    """The layer (encoder's states, decoder's state) -> a weighted mean of the former, by Bahdanau's scores.

    It looks at the whole sequence, or with `attention_span` and `attention_axis` at its last steps.
    """
    if (attention_span is None) != (attention_axis is None):
        raise call_error("give both attention_span and attention_axis, or neither")
    encoded, state = placeholder(name="encoder_hidden_state"), placeholder(name="decoder_hidden_state")

    def stabilized(x: Variable) -> Any:
        return Stabilizer(4, enable_self_stabilization)(x)

    def projected(x: Variable, size: Any) -> Any:
        return Dense(size, None, init, input_rank=1, bias=False)(stabilized(x))

    if attention_span is None:
        present = ops.reshape(sequence.broadcast_as(1, encoded), 1)
        axis, values, present, least = 0, sequence._padded(encoded), sequence._padded(present), -1e30
    else:
        values, present = PastValueWindow(attention_span, attention_axis, go_backwards)(encoded).outputs
        axis, least = attention_axis, -50
    scores = projected(ops.tanh(projected(state, attention_dim) + projected(values, attention_dim)), 1)
    weights = Label("attention_weights")(ops.softmax(scores + (1 - present) * least, axis))
    attended = ops.reduce_sum(weights * values, axis, keepdims=attention_span is not None)
    return _layer(stabilized(attended), [encoded, state], "AttentionModel", name)


export_definitions(__name__)
