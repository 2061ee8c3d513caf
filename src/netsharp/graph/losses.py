"""Losses. Each takes two [batch, outputs] values and gives one loss for each row."""

from netsharp.graph.activations import log_softmax, sigmoid, softmax, softplus
from netsharp.graph.composite import composite
from netsharp.graph.layout import reshape
from netsharp.graph.node import Gradients, Node, require, show_shape
from netsharp.graph.reductions import reduce_sum


def _require_one_shape(outputs: Node, targets: Node) -> None:
    """Refuses two shapes, because broadcasting would pair a column of outputs with every target."""
    given = f"{show_shape(outputs.shape)} and {show_shape(targets.shape)}"
    require(outputs.shape == targets.shape, f"a loss takes operands of one shape, not {given}")


def _column(per_row: Node) -> Node:
    return reshape(per_row, (*per_row.shape, 1))


def _softmax_gradient(dy: Node, loss: Node, logits: Node, targets: Node) -> Gradients:
    mass = reduce_sum(targets, -1, keepdims=True)
    return [(softmax(logits) * mass - targets) * _column(dy), -log_softmax(logits) * _column(dy)]


@composite(_softmax_gradient)
def softmax_cross_entropy(logits: Node, targets: Node) -> Node:
    _require_one_shape(logits, targets)
    return -reduce_sum(targets * log_softmax(logits), -1)


def _sigmoid_gradient(dy: Node, loss: Node, logits: Node, targets: Node) -> Gradients:
    return [(sigmoid(logits) - targets) * _column(dy), -logits * _column(dy)]


@composite(_sigmoid_gradient)
def sigmoid_cross_entropy(logits: Node, targets: Node) -> Node:
    """The sum over the outputs, each of which is its own yes or no."""
    _require_one_shape(logits, targets)
    return reduce_sum(softplus(logits) - logits * targets, -1)


def squared_error(predictions: Node, targets: Node) -> Node:
    """The sum of the squares over the outputs. It is not halved."""
    _require_one_shape(predictions, targets)
    difference = predictions - targets
    return reduce_sum(difference * difference, -1)
