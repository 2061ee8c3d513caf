"""Losses. Each takes the prediction first, and gives values for each sample."""

from math import prod
from typing import Any

from netsharp import graph as g
from netsharp.cntk.axis import Axis
from netsharp.cntk.core.functions import operation
from netsharp.cntk.core.rules import broadcast_together, classes_last, quotient, with_sample_shape
from netsharp.cntk.exports import export_definitions
from netsharp.cntk.ops.elementwise import log
from netsharp.cntk.ops.reductions import reduce_l2, reduce_mean, reduce_sum
from netsharp.graph import BATCH, Node
from netsharp.graph.node import require
from netsharp.graph.random import ROW_NUMBERS

_INSIDE_LOG = 1e-6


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


@operation("FMeasure")
def fmeasure(output: Node, target: Node, beta: float = 1) -> Node:
    """1 minus the F-measure of probabilities: of each channel of an image, or else of the whole sample."""
    output, target = broadcast_together(output, target)
    axes = (1, 2) if len(output.shape) == 4 else None
    both, found, wanted = (reduce_sum.rule(x, axes) for x in (output * target, output, target))
    return 1 - quotient((1 + beta**2) * both, beta**2 * wanted + found)


@operation("CosDistance")
def cosine_distance(x: Node, y: Node) -> Node:
    """The cosine of the angle, despite the name: it is 1 for samples that point the same way."""
    x, y = broadcast_together(x, y)
    return quotient(reduce_sum.rule(x * y), reduce_l2.rule(x) * reduce_l2.rule(y))


@operation("CosDistanceWithNegativeSamples")
def cosine_distance_with_negative_samples(x: Node, y: Node, shift: int, num_negative_samples: int) -> Node:
    """Each x's cosine with its own y, and then with those from `shift` rows on, round the minibatch."""
    require(x.shape == y.shape and x.shape[0] == BATCH, "they need one shape, and must depend on inputs")
    require(min(shift, num_negative_samples) >= 0, "the shift and the number cannot be negative")
    vectors = [with_sample_shape(z, (prod(z.shape[1:]),)) for z in (x, y)]
    a, b = (quotient(z, reduce_l2.rule(z, -1)) for z in vectors)
    cosines = a @ g.matrix_transpose(b)
    numbers, rows = g.batch_input(ROW_NUMBERS, (), "int32"), g.row_count()
    apart = g.cast(g.reshape(numbers, (1, BATCH)) - g.reshape(numbers, (BATCH, 1)), "float32")
    columns = []
    for offset in [0, *range(shift, shift + num_negative_samples)]:
        turns = g.floor((apart - offset) / rows + 0.5)
        columns.append(g.reduce_sum(g.select(g.equal(turns * rows, apart - offset), cosines, 0), 1, True))
    return g.concat(columns, 1)


export_definitions(__name__)
