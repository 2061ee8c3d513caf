"""The weights that training starts from."""

import math

import numpy as np

from netsharp.graph import Array, Shape
from netsharp.graph.leaves import State, named_leaves
from netsharp.graph.network import Network, RandomStart

_GAINS = {"rlinear": 2.0, "srlinear": 2.0, "square": 0.25}
"""The variance of a node's sum, for inputs of size 1: rectifiers lose half of it, and squares run away."""


def initial_state(
    network: Network, rng: np.random.Generator, diameter: float | None = None
) -> dict[str, Array]:
    """The values that the author gave, and random ones for the rest. A `diameter` holds for biases too."""
    leaves, state = named_leaves([network.output], State), {}
    for name, start in network.starts.items():
        if name not in leaves:
            continue
        if not isinstance(start, RandomStart):
            state[name] = start
            continue
        state[name] = _draw(leaves[name].shape, diameter or _suitable_diameter(start), rng)
        if start.mask and not start.is_bias:
            state[name] *= network.starts[start.mask]
    return state


def _suitable_diameter(start: RandomStart) -> float:
    if start.is_bias:
        return 0
    variance = 2 * _GAINS.get(start.activation, 1.0) / max(1, start.fan_in + start.fan_out)
    return math.sqrt(12 * variance)


def _draw(shape: Shape, diameter: float, rng: np.random.Generator) -> Array:
    if not diameter:
        return np.zeros(shape, np.float32)
    weights = rng.random(shape, np.float32)
    weights -= 0.5
    weights *= diameter
    return weights
