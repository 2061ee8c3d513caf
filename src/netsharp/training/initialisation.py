"""The weights that training starts from."""

import math

import numpy as np

from netsharp.graph import Array, Shape
from netsharp.graph.leaves import State, named_leaves
from netsharp.graph.network import Network, RandomStart

_GAINS = {"rlinear": 2.0, "srlinear": 2.0, "square": 0.25}
"""The variance of a node's sum, for inputs of size 1: rectifiers lose half of it, and squares run away."""


def initial_state(network: Network, rng: np.random.Generator) -> dict[str, Array]:
    """The values that the author gave, and random ones for the rest."""
    leaves = named_leaves([network.output], State)
    return {
        name: _draw(start, leaves[name].shape, rng) if isinstance(start, RandomStart) else start
        for name, start in network.starts.items()
        if name in leaves
    }


def _draw(start: RandomStart, shape: Shape, rng: np.random.Generator) -> Array:
    if start.is_bias:
        return np.zeros(shape, np.float32)
    variance = 2 * _GAINS.get(start.activation, 1.0) / max(1, start.fan_in + start.fan_out)
    weights = rng.random(shape, np.float32)
    weights -= 0.5
    weights *= math.sqrt(12 * variance)
    return weights
