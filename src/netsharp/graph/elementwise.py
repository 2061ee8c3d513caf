"""The closed set of scalar functions, applied element by element."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netsharp.graph.dtypes import DType
from netsharp.graph.layout import broadcast, broadcast_shapes
from netsharp.graph.leaves import constant
from netsharp.graph.node import Array, Gradients, Node, Op, Operand, Shape, method, require, show_shape

REAL: tuple[str, ...] = ("float32",)
NUMBER: tuple[str, ...] = ("float32", "int32")
INTEGER: tuple[str, ...] = ("int32",)
BOOLEAN: tuple[str, ...] = ("bool",)
ANY: tuple[str, ...] = tuple(DType)


@dataclass(frozen=True)
class ScalarFunction:
    """A row of `FUNCTIONS`. Each back end has a table of its own with the same names."""

    arity: int
    accepts: tuple[str, ...]
    value: Callable[..., Array]
    gradient: Callable[..., Gradients] | None = None
    """The rule that builds the operands' gradients from `dy`, the result and the operands."""
    kind: Literal["arithmetic", "comparison", "choice"] = "arithmetic"


def _larger(a: Array, b: Array) -> Array:
    return np.where(a > b, a, b)


def _smaller(a: Array, b: Array) -> Array:
    return np.where(a < b, a, b)


def _shifted_right(x: Array, places: Array) -> Array:
    return np.asarray(x.astype(np.uint32) >> (places & 31).astype(np.uint32)).astype(np.int32)


def _routed(first: Node, dy: Node) -> Gradients:
    """Sends the gradient to the first of two operands where `first` is true, and elsewhere to the second."""
    return [select(first, dy, 0), select(first, 0, dy)]


FUNCTIONS = {
    "add": ScalarFunction(2, NUMBER, np.add, lambda dy, y, a, b: [dy, dy]),
    "subtract": ScalarFunction(2, NUMBER, np.subtract, lambda dy, y, a, b: [dy, -dy]),
    "multiply": ScalarFunction(2, NUMBER, np.multiply, lambda dy, y, a, b: [dy * b, dy * a]),
    "divide": ScalarFunction(2, REAL, np.divide, lambda dy, y, a, b: [dy / b, -(dy / b) * y]),
    "negate": ScalarFunction(1, NUMBER, np.negative, lambda dy, y, x: [-dy]),
    # A tie or a NaN gives the second operand, as the processors' own instructions do.
    "maximum": ScalarFunction(2, NUMBER, _larger, lambda dy, y, a, b: _routed(a > b, dy)),
    "minimum": ScalarFunction(2, NUMBER, _smaller, lambda dy, y, a, b: _routed(a < b, dy)),
    "abs": ScalarFunction(1, REAL, np.abs, lambda dy, y, x: [select(x > 0, dy, select(x < 0, -dy, 0))]),
    "exp": ScalarFunction(1, REAL, np.exp, lambda dy, y, x: [dy * y]),
    "log": ScalarFunction(1, REAL, np.log, lambda dy, y, x: [dy / x]),
    "sqrt": ScalarFunction(1, REAL, np.sqrt, lambda dy, y, x: [dy / (2 * y)]),
    "tanh": ScalarFunction(1, REAL, np.tanh, lambda dy, y, x: [dy * (1 - y * y)]),
    "sin": ScalarFunction(1, REAL, np.sin, lambda dy, y, x: [dy * cos(x)]),
    "cos": ScalarFunction(1, REAL, np.cos, lambda dy, y, x: [-dy * sin(x)]),
    "floor": ScalarFunction(1, REAL, np.floor),
    "xor": ScalarFunction(2, INTEGER, np.bitwise_xor),
    # Zeros come in from the left, and only the low five bits of the count matter.
    "shift_right": ScalarFunction(2, INTEGER, _shifted_right),
    "stop_gradient": ScalarFunction(1, ANY, np.asarray),
    "less": ScalarFunction(2, NUMBER, np.less, kind="comparison"),
    "less_equal": ScalarFunction(2, NUMBER, np.less_equal, kind="comparison"),
    "equal": ScalarFunction(2, NUMBER, np.equal, kind="comparison"),
    "and": ScalarFunction(2, BOOLEAN, np.logical_and),
    "or": ScalarFunction(2, BOOLEAN, np.logical_or),
    "not": ScalarFunction(1, BOOLEAN, np.logical_not),
    "select": ScalarFunction(3, ANY, np.where, lambda dy, y, c, a, b: [None, *_routed(c, dy)], "choice"),
}


@dataclass(frozen=True)
class Elementwise(Op):
    function: str
    arity = None

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        require(self.function in FUNCTIONS, f"there is no function {self.function!r}")
        function = FUNCTIONS[self.function]
        dtypes = [x.dtype for x in operands]
        fits = len(operands) == function.arity and len({x.shape for x in operands}) == 1
        if fits and function.kind == "choice":
            fits = dtypes.pop(0) == "bool"
        if not (fits and len(set(dtypes)) == 1 and dtypes[0] in function.accepts):
            given = ", ".join(x.dtype + show_shape(x.shape) for x in operands)
            require(False, f"{self.function} cannot take {given}")
        return operands[0].shape, "bool" if function.kind == "comparison" else dtypes[0]

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        return FUNCTIONS[self.function].value(*operands)

    def gradient(self, node: Node, dy: Node) -> Gradients:
        rule = FUNCTIONS[self.function].gradient
        return rule(dy, node, *node.operands) if rule else super().gradient(node, dy)


@dataclass(frozen=True)
class Cast(Op):
    """Converts a value. A real becomes an integer by truncation and saturation, and NaN becomes 0."""

    dtype: str

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        return operands[0].shape, self.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        (x,) = operands
        if x.dtype.kind == "f" and self.dtype in ("int32", "uint8"):
            limits = np.iinfo(self.dtype)
            return np.asarray(np.clip(np.nan_to_num(x.astype(np.float64)), limits.min, limits.max))
        return x

    def gradient(self, node: Node, dy: Node) -> Gradients:
        return [dy if node.operands[0].dtype == "float32" else None]


@method
def apply(function: str, *operands: Operand) -> Node:
    """Applies a scalar function with NumPy's broadcasting. Plain numbers take the other operands' type."""
    values = operands[1:] if FUNCTIONS[function].kind == "choice" else operands
    dtype = next((x.dtype for x in values if isinstance(x, Node)), "float32")
    nodes = [x if isinstance(x, Node) else constant(x, dtype) for x in operands]
    shape = broadcast_shapes([x.shape for x in nodes])
    return Elementwise(function)(*(broadcast(x, shape) for x in nodes))


def cast(x: Node, dtype: str) -> Node:
    return x if x.dtype == dtype else Cast(dtype)(x)


def select(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    return apply("select", condition, if_true, if_false)


def equal(a: Operand, b: Operand) -> Node:
    return apply("equal", a, b)


def maximum(a: Operand, b: Operand) -> Node:
    return apply("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Node:
    return apply("minimum", a, b)


def exp(x: Node) -> Node:
    return apply("exp", x)


def log(x: Node) -> Node:
    return apply("log", x)


def sqrt(x: Node) -> Node:
    return apply("sqrt", x)


def tanh(x: Node) -> Node:
    return apply("tanh", x)


def sin(x: Node) -> Node:
    return apply("sin", x)


def cos(x: Node) -> Node:
    return apply("cos", x)


def floor(x: Node) -> Node:
    return apply("floor", x)


def fill_gaps(x: Node, fill: Operand) -> Node:
    """Puts `fill` wherever x is NaN."""
    return select(equal(x, x), x, fill)


def stop_gradient(x: Node) -> Node:
    return apply("stop_gradient", x)
