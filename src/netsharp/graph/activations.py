"""Activation functions. Each lets NaN through, so that divergence reaches the loss."""

from collections.abc import Callable

from netsharp.graph.composite import composite
from netsharp.graph.elementwise import exp, log, maximum, minimum, select, sqrt, tanh
from netsharp.graph.node import Node
from netsharp.graph.reductions import reduce_max, reduce_sum


@composite(lambda dy, y, x: [dy * (y * (1 - y))])
def sigmoid(x: Node) -> Node:
    return 1 / (1 + exp(-x))


@composite(lambda dy, y, x: [y * (dy - reduce_sum(dy * y, -1, keepdims=True))])
def softmax(x: Node) -> Node:
    """Over the last axis."""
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
"""By their names in Net#."""
