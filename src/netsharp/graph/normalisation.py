"""The arithmetic of batch normalisation. Each front end keeps the running moments in its own way."""

from collections.abc import Sequence
from dataclasses import dataclass

from netsharp.graph.composite import Composed
from netsharp.graph.elementwise import sqrt
from netsharp.graph.node import Gradients, Node, require
from netsharp.graph.reductions import cell_count, reduce_mean, reduce_sum


def batch_moments(x: Node, axes: Sequence[int] = (0,)) -> tuple[Node, Node]:
    """The mean and the biased variance over `axes`, which are kept with size 1."""
    mean = reduce_mean(x, axes, keepdims=True)
    centred = x - mean
    return mean, reduce_mean(centred * centred, axes, keepdims=True)


def normalise(x: Node, mean: Node, variance: Node, scale: Node, shift: Node, epsilon: float = 1e-5) -> Node:
    """Standardises, scales and shifts x. The moments are the batch's in training, and else running ones."""
    return (x - mean) * (scale / sqrt(variance + epsilon)) + shift


@dataclass(frozen=True)
class NormaliseByBatch(Composed):
    """`normalise(x, *batch_moments(x, axes), scale, shift)`, with a gradient that needs only two sums."""

    axes: tuple[int, ...]
    epsilon: float
    arity = 3

    def body(self, *operands: Node) -> Node:
        x, scale, shift = operands
        mean, variance = batch_moments(x, self.axes)
        require(
            scale.shape == shift.shape == mean.shape, "batch norm needs a scale and a shift for each mean"
        )
        return normalise(x, mean, variance, scale, shift, self.epsilon)

    def gradient(self, node: Node, dy: Node) -> Gradients:
        x, scale, _ = node.operands
        mean, variance = batch_moments(x, self.axes)
        spread, share = sqrt(variance + self.epsilon), 1 / cell_count(x, self.axes)
        d_shift = reduce_sum(dy, self.axes, keepdims=True)
        d_scale = reduce_sum(dy * (x - mean), self.axes, keepdims=True) / spread
        explained = d_shift * share + (x - mean) * (d_scale * share / spread)
        return [(dy - explained) * (scale / spread), d_scale, d_shift]
