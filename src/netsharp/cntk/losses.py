"""Losses. Each takes the prediction first, and gives values for each sample."""

from math import prod
from typing import Any

from netsharp import graph as g
from netsharp.cntk.axis import Axis
from netsharp.cntk.core.functions import operation
from netsharp.cntk.core.rules import broadcast_together, position, with_sample_shape
from netsharp.cntk.ops.elementwise import log, quotient
from netsharp.cntk.ops.reductions import reduce_l2, reduce_mean, reduce_sum
from netsharp.graph import Node
from netsharp.graph.node import require

__all__ = [
    "binary_cross_entropy",
    "cosine_distance",
    "cross_entropy_with_softmax",
    "squared_error",
    "weighted_binary_cross_entropy",
]

_INSIDE_LOG = 1e-6


def classes_last(output: Node, target: Node, axis: Any) -> tuple[Node, Node, list[int]]:
    """Move the class axis to the end of both. Also give the result's shape, where that axis is 1."""
    sizes = [[size for size in x.shape[1:] if size != 1] for x in (output, target)]
    require(
        sizes[0] == sizes[1], "the target must have the output's shape: one-hot, not the number of a class"
    )
    output, target = broadcast_together(output, with_sample_shape(target, output.shape[1:]))
    rows, *sample = output.shape
    if axis == Axis.all_static_axes() or (axis == -1 and len(sizes[0]) <= 1):
        flat = (rows, prod(sample))
        return g.reshape(output, flat), g.reshape(target, flat), [rows, *[1] * len(sample)]
    at = position(axis, len(sample))
    order = [*range(at), *range(at + 1, len(output.shape)), at]
    kept = [1 if index == at else size for index, size in enumerate(output.shape)]
    return g.transpose(output, order), g.transpose(target, order), kept


@operation("CrossEntropyWithSoftmax")
def cross_entropy_with_softmax(output_vector: Node, target_vector: Node, axis: Any = -1) -> Node:
    """Compute logsumexp(output) - sum(target * output), even if the target's sum is not 1."""
    logits, target, shape = classes_last(output_vector, target_vector, axis)
    return g.reshape(_cross_entropy(logits, target), shape)


def _cross_entropy(logits: Node, target: Node) -> Node:
    largest = g.stop_gradient(g.reduce_max(logits, -1, keepdims=True))
    shifted = logits - largest
    spread = g.log(g.reduce_sum(g.exp(shifted), -1, keepdims=True))
    excess = 1 - g.reduce_sum(target, -1, keepdims=True)
    return spread - g.reduce_sum(target * shifted, -1, keepdims=True) + excess * largest


@operation("SquaredError")
def squared_error(output: Node, target: Node) -> Node:
    """The sum of the squared differences. It is neither averaged nor halved."""
    difference = Node.__sub__(*broadcast_together(output, target))
    return reduce_sum.rule(difference * difference)


@operation("BinaryCrossEntropy")
def binary_cross_entropy(output: Node, target: Node) -> Node:
    """The cross-entropy of each element, where the output is a probability."""
    p, y = broadcast_together(output, target)
    return -(y * log.rule(p + _INSIDE_LOG) + (1 - y) * log.rule((1 + _INSIDE_LOG) - p))


@operation("WeightedBinaryCrossEntropy")
def weighted_binary_cross_entropy(output: Node, target: Node, weight: Node) -> Node:
    """The weighted sum over the whole minibatch, with the weights scaled to a mean of 1."""
    losses, weight = broadcast_together(binary_cross_entropy.rule(output, target), weight)
    return reduce_sum.rule(losses * weight, Axis.all_axes()) / reduce_mean.rule(weight, Axis.all_axes())


@operation("CosDistance")
def cosine_distance(x: Node, y: Node) -> Node:
    """The cosine of the angle, despite the name: it is 1 for samples that point the same way."""
    x, y = broadcast_together(x, y)
    return quotient(reduce_sum.rule(x * y), reduce_l2.rule(x) * reduce_l2.rule(y))
