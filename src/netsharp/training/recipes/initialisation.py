"""The weights that training starts from."""

import math

import numpy as np

from netsharp.graph import Array
from netsharp.graph.leaves import State, named_leaves
from netsharp.graph.network import Network, RandomStart
from netsharp.nn import init

_GAINS = {"rlinear": 2.0, "srlinear": 2.0, "square": 0.25}
"""The variance of a node's sum, for inputs of size 1: rectifiers lose half of it, and squares run away."""


def initial_state(
    network: Network, rng: np.random.Generator, diameter: float | None = None
) -> dict[str, Array]:
    """Returns the values that the author gave, and random ones for the rest. `diameter` covers biases too."""
    leaves, state = named_leaves([network.output], State), {}
    for name, start in network.starts.items():
        if name not in leaves:
            continue
        if not isinstance(start, RandomStart):
            state[name] = start
            continue
        state[name] = np.zeros(leaves[name].shape, np.float32)
        if diameter or not start.is_bias:
            bound = diameter / 2 if diameter else _glorot_bound(start)
            init.uniform_(state[name], -bound, bound, rng)
        if start.mask and not start.is_bias:
            state[name] *= network.starts[start.mask]
    return state


def _glorot_bound(start: RandomStart) -> float:
    """Glorot's rule, from the fans that the script states, since a sparse layer's shape doesn't show them."""
    return math.sqrt(6 * _GAINS.get(start.activation, 1.0) / max(1, start.fan_in + start.fan_out))
