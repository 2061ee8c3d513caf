"""The activations that have a gradient of their own, and numerically stable forms of exp and log.

Each lets NaN through, so that divergence reaches the loss. Other activations are in `nn/activations.py`.
"""

import math
from collections.abc import Callable

from netsharp.graph.composite import composite
from netsharp.graph.elementwise import exp, log, maximum, minimum, select, sqrt, stop_gradient, tanh
from netsharp.graph.node import Node
from netsharp.graph.reductions import Axes, reduce_max, reduce_sum


@composite(lambda dy, y, x: [dy * (y * (1 - y))])
def sigmoid(x: Node) -> Node:
    return 1 / (1 + exp(-x))


@composite(lambda dy, y, x: [y * (dy - reduce_sum(dy * y, -1, keepdims=True))])
def softmax(x: Node) -> Node:
    """The softmax along the last axis."""
    powers = exp(x - reduce_max(x, -1, keepdims=True))
    return powers * (1 / reduce_sum(powers, -1, keepdims=True))


@composite(lambda dy, y, x: [select(y > 0, dy, 0)])
def relu(x: Node) -> Node:
    return maximum(0, x)


@composite(lambda dy, y, x: [select((y > 0) & (y < 1), dy, 0)])
def bounded_relu(x: Node) -> Node:
    return minimum(1, maximum(0, x))


@composite(lambda dy, y, x: [dy * sigmoid(x)])
def softplus(x: Node) -> Node:
    return maximum(0, x) + log(1 + exp(-abs(x)))


@composite(lambda dy, y, x: [dy * (2 * x)])
def square(x: Node) -> Node:
    return x * x


@composite(lambda dy, y, x: [select(y > 0, dy / (2 * maximum(1e-10, y)), 0)])
def rectified_sqrt(x: Node) -> Node:
    return sqrt(maximum(0, x))


def normal_density(x: Node) -> Node:
    return exp(-0.5 * x * x) * math.sqrt(0.5 / math.pi)


def normal_distribution(x: Node) -> Node:
    """The chance that a normal value is below x, within 7.5e-8: formula 26.2.17 of Abramowitz and Stegun."""
    t = 1 / (1 + 0.2316419 * abs(x))
    series = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    tail = normal_density(x) * series
    return select(x < 0, tail, 1 - tail)


# A gradient derived through the series would store a dozen values for each x.
@composite(lambda dy, y, x: [dy * (normal_distribution(x) + x * normal_density(x))])
def gelu(x: Node) -> Node:
    return x * normal_distribution(x)


def log_sum_exp(x: Node, axes: Axes) -> Node:
    """The logarithm of the sum of exp(x), without overflow. The axes are kept with size 1."""
    largest = stop_gradient(reduce_max(x, axes, keepdims=True))
    return largest + log(reduce_sum(exp(x - largest), axes, keepdims=True))


def log_softmax(x: Node, axis: int = -1) -> Node:
    shifted = x - stop_gradient(reduce_max(x, axis, keepdims=True))
    return shifted - log(reduce_sum(exp(shifted), axis, keepdims=True))


def one_minus_exp(x: Node) -> Node:
    """1 - exp(x), computed through tanh because the plain difference loses its digits near 0."""
    half = tanh(x * -0.5)
    return 2 * half / (1 + half)


ACTIVATIONS: dict[str, Callable[[Node], Node]] = {
    "sigmoid": sigmoid,
    "linear": lambda x: x,
    "softmax": softmax,
    "rlinear": relu,
    "square": square,
    "sqrt": rectified_sqrt,
    "srlinear": softplus,
    "abs": abs,
    "tanh": tanh,
    "brlinear": bounded_relu,
}
"""The activations of Net#, by their names there."""
RANGES: dict[str, tuple[float, float]] = {
    "linear": (-math.inf, math.inf),
    "tanh": (-1.0, 1.0),
    **dict.fromkeys(("sigmoid", "softmax", "brlinear"), (0.0, 1.0)),
    **dict.fromkeys(("rlinear", "square", "sqrt", "srlinear", "abs"), (0.0, math.inf)),
}
"""The least and greatest value of each. Labels outside an output layer's range could never be reached."""
