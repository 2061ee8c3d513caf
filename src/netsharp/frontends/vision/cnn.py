"""A small convolutional network to train from scratch, fitted to the size of the image."""

import math

import numpy as np

from netsharp import graph as g
from netsharp.frontends.vision.assembly import Assembly
from netsharp.graph import Array, Node, Shape, Slide
from netsharp.graph.network import Network
from netsharp.graph.random import STEP

_WIDEST_FIRST_MAPS = 48
"""The first convolution takes strides until the side of its maps is no more than this."""
_SMALLEST_POOLED = 6
_BLEND = 0.1
_MAPS = (32, 64, 64, 128, 128)
"""A layer that has more maps than the one before also pools."""


def cnn_trunk(shape: Shape, mean: Array, spread: Array, rng: np.random.Generator) -> Network:
    """From pixels to the means of the last maps."""
    assembly = Assembly(shape)
    x = assembly.standardised_pixels(mean, spread)
    stride = math.ceil(math.sqrt(shape[1] * shape[2]) / _WIDEST_FIRST_MAPS)
    for number, maps in enumerate(_MAPS, 1):
        name, kernel, pools = f"conv{number}", 2 * stride + 1, maps > x.shape[1]
        filters = _first_filters((maps, x.shape[1], kernel, kernel), number > 1, rng)
        x = assembly.convolved(x, assembly.weights(f"{name}/filters", filters), stride)
        # Pooling comes first, so that the convolution's gradients can skip the cells that lost.
        x = assembly.layer(name, _normalised(assembly, name, _pooled(x) if pools else x))
        stride = 1
    return assembly.network(g.reduce_mean(x, (2, 3)))


def _first_filters(shape: Shape, passes_on: bool, rng: np.random.Generator) -> Array:
    """Of length 1. Some start by copying their channel, so that the network learns like a shallow one."""
    filters = rng.standard_normal(shape)
    if passes_on:
        copied = np.arange(min(shape[:2]))
        filters[copied] = 0
        filters[copied, copied, shape[2] // 2, shape[3] // 2] = 1
    return np.asarray(filters / np.sqrt(np.square(filters).sum((1, 2, 3), keepdims=True)))


def _pooled(x: Node) -> Node:
    sizes = x.shape[2:]
    if max(sizes) < _SMALLEST_POOLED:
        return x
    return g.max_pool(x, [Slide(2, (n + 1) // 2, 2) if n >= _SMALLEST_POOLED else Slide(1, n) for n in sizes])


def _normalised(assembly: Assembly, name: str, x: Node) -> Node:
    """With no scale to learn: the next filters can do that."""
    zeros = np.zeros((1, x.shape[1], 1, 1))
    running = assembly.fixed(f"{name}/mean", zeros), assembly.fixed(f"{name}/variance", zeros + 1)
    shift = assembly.weights(f"{name}/shift", zeros, is_bias=True)
    # Plain means at first, so that a short run doesn't predict with the moments' made-up starts.
    blend = g.maximum(_BLEND, 1 / g.cast(g.state(STEP, dtype="int32") + 1, "float32"))
    return g.batch_norm(x, g.broadcast(g.constant(1), zeros.shape), shift, running, blend)
