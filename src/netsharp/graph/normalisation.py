"""Batch normalisation."""

from collections.abc import Sequence

from netsharp.graph.elementwise import sqrt
from netsharp.graph.node import Node
from netsharp.graph.reductions import reduce_mean


def batch_moments(x: Node, axes: Sequence[int] = (0,)) -> tuple[Node, Node]:
    """The mean and the biased variance over `axes`, which are kept with size 1."""
    mean = reduce_mean(x, axes, keepdims=True)
    centred = x - mean
    return mean, reduce_mean(centred * centred, axes, keepdims=True)


def normalise(x: Node, mean: Node, variance: Node, scale: Node, shift: Node, epsilon: float = 1e-5) -> Node:
    """Training passes the batch's moments, and prediction the running ones."""
    return (x - mean) * (scale / sqrt(variance + epsilon)) + shift
