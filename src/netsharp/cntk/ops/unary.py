"""Functions of each element alone, activations among them."""

import math

from netsharp import graph as g
from netsharp.cntk.operations import broadcast_together, operation
from netsharp.cntk.ops.arithmetic import quotient
from netsharp.graph import Node
from netsharp.graph.activations import rectified_sqrt

__all__ = [
    "abs",
    "acos",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "ceil",
    "cos",
    "cosh",
    "elu",
    "exp",
    "floor",
    "hard_sigmoid",
    "leaky_relu",
    "log",
    "negate",
    "ones_like",
    "param_relu",
    "reciprocal",
    "relu",
    "round",
    "selu",
    "sigmoid",
    "sin",
    "sinh",
    "softplus",
    "softsign",
    "sqrt",
    "square",
    "stop_gradient",
    "straight_through_impl",
    "tan",
    "tanh",
    "zeros_like",
]

_LEAST_FOR_LOG, _LEAST_LOG = 1e-37, -85.1


@operation("Negate")
def negate(x: Node) -> Node:
    return -x


@operation("Abs")
def abs(x: Node) -> Node:
    return x.__abs__()


@operation("Square")
def square(x: Node) -> Node:
    return x * x


@operation("Sqrt")
def sqrt(x: Node) -> Node:
    """0 below 0."""
    return rectified_sqrt(x)


@operation("Reciprocal")
def reciprocal(x: Node) -> Node:
    """0 at 0."""
    return quotient(1, x)


@operation("Exp")
def exp(x: Node) -> Node:
    return g.exp(x)


@operation("Log")
def log(x: Node) -> Node:
    """-85.1 at 0 and below."""
    return g.select(x < _LEAST_FOR_LOG, _LEAST_LOG, g.log(g.maximum(_LEAST_FOR_LOG, x)))


@operation("Floor")
def floor(arg: Node) -> Node:
    return g.floor(arg)


@operation("Ceil")
def ceil(arg: Node) -> Node:
    return -g.floor(-arg)


@operation("Round")
def round(arg: Node) -> Node:
    """Halves go up."""
    return g.floor(arg + 0.5)


@operation("Sin")
def sin(x: Node) -> Node:
    return g.sin(x)


@operation("Cos")
def cos(x: Node) -> Node:
    return g.cos(x)


@operation("Tan")
def tan(x: Node) -> Node:
    return g.sin(x) / g.cos(x)


@operation("Atan")
def atan(x: Node) -> Node:
    """Three halvings of the angle leave a tangent below 0.2, where five terms of the series are exact."""
    x = g.minimum(1e18, g.maximum(-1e18, x))
    for _ in range(3):
        x = x / (1 + g.sqrt(1 + x * x))
    s = x * x
    return 8 * x * (1 - s * (1 / 3 - s * (1 / 5 - s * (1 / 7 - s * (1 / 9)))))


@operation("Asin")
def asin(x: Node) -> Node:
    return 2 * atan.rule(x / (1 + g.sqrt((1 - x) * (1 + x))))


@operation("Acos")
def acos(x: Node) -> Node:
    return math.pi / 2 - asin.rule(x)


@operation("Sinh")
def sinh(x: Node) -> Node:
    return g.tanh(x) * cosh.rule(x)  # a difference of exponentials would cancel near 0


@operation("Cosh")
def cosh(x: Node) -> Node:
    return (g.exp(x) + g.exp(-x)) * 0.5


@operation("Tanh")
def tanh(x: Node) -> Node:
    return g.tanh(x)


@operation("Asinh")
def asinh(x: Node) -> Node:
    sign = g.select(x < 0, -1, 1)
    return sign * g.log(sign * x + g.sqrt(x * x + 1))


@operation("Atanh")
def atanh(x: Node) -> Node:
    return 0.5 * g.log((1 + x) / (1 - x))


@operation("StableSigmoid")
def sigmoid(x: Node) -> Node:
    return g.sigmoid(x)


@operation("HardSigmoid")
def hard_sigmoid(x: Node, alpha: float, beta: float) -> Node:
    return g.activations.bounded_relu(x * alpha + beta)


@operation("ReLU")
def relu(x: Node) -> Node:
    return g.relu(x)


@operation("LeakyReLU")
def leaky_relu(x: Node, alpha: float = 0.01) -> Node:
    return g.select(x < 0, x * alpha, x)


@operation("PReLU")
def param_relu(alpha: Node, x: Node) -> Node:
    alpha, x = broadcast_together(alpha, x)
    return g.select(x < 0, x * alpha, x)


@operation("ELU")
def elu(x: Node, alpha: float = 1.0) -> Node:
    return g.select(x < 0, (g.exp(g.minimum(0, x)) - 1) * alpha, x)


@operation("SELU")
def selu(x: Node, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Node:
    return elu.rule(x, alpha) * scale


@operation("Softplus")
def softplus(x: Node, steepness: float = 1) -> Node:
    return g.softplus(x) if steepness == 1 else g.softplus(x * steepness) * (1 / steepness)


@operation("Softsign")
def softsign(x: Node) -> Node:
    return x / (1 + abs.rule(x))


@operation("StopGradient")
def stop_gradient(input: Node) -> Node:
    return g.stop_gradient(input)


@operation("StraightThrough")
def straight_through_impl(x: Node) -> Node:
    """1 above 0 and otherwise -1, with the gradient of x itself from -1 to 1."""
    slope = g.select(x.__abs__() <= 1, x, 0)
    return g.select(x > 0, 1, -1) + (slope - g.stop_gradient(slope))


@operation("ZerosLike")
def zeros_like(x: Node) -> Node:
    return g.broadcast(g.constant(0), x.shape)


@operation("OnesLike")
def ones_like(x: Node) -> Node:
    return g.broadcast(g.constant(1), x.shape)
