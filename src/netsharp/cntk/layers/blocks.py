"""Recurrent cells, and the other parts that recurrences are made of."""

from math import expm1, log
from typing import Any

from netsharp.cntk import ops
from netsharp.cntk.arguments import as_shape
from netsharp.cntk.core.functions import Function, block, close_loops, combine, layer_of
from netsharp.cntk.default_options import takes_defaults
from netsharp.cntk.errors import call_error
from netsharp.cntk.exports import export_definitions
from netsharp.cntk.initializer import glorot_uniform
from netsharp.cntk.layers.higher_order_layers import identity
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
    return layer_of((cell.projected(h), c), (cell.h, before, cell.x), "LSTM", name)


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
    return layer_of(cell.projected(h), (cell.h, cell.x), "GRU", name)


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
    return layer_of(cell.projected(activation(total)), (cell.h, cell.x), "RNNStep", name)


RNNUnit = RNNStep


export_definitions(__name__)
