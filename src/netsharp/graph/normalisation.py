"""Batch normalisation."""

from collections.abc import Sequence

from netsharp.graph.elementwise import sqrt
from netsharp.graph.modes import tracking, when_training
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


def batch_norm(
    x: Node,
    scale: Node,
    shift: Node,
    running: tuple[Node, Node],
    blend: Node | float = 0.1,
    epsilon: float = 1e-5,
) -> Node:
    """Over the axes where `scale` has size 1. It, `shift` and the `running` mean and variance have x's rank.

    Each training step moves the running moments by the share `blend` towards the batch's.
    """
    moments = batch_moments(x, [axis for axis, size in enumerate(scale.shape) if size == 1])
    moved = {old: old + blend * (new - old) for old, new in zip(running, moments, strict=True)}
    training = tracking(normalise(x, *moments, scale, shift, epsilon), moved)
    return when_training(training, normalise(x, *running, scale, shift, epsilon))
