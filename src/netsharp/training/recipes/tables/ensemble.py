"""Several small networks side by side, as one graph."""

from dataclasses import dataclass

import numpy as np

from netsharp import graph as g
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.network import Layer, Network, ParameterRole
from netsharp.training.recipes.tables.encoding import Encoding
from netsharp.training.recipes.tables.objective import (
    UNEXPLAINED,
)

FIRST_WEIGHTS = "hidden 1/weights"
_DROPOUT, _DROPOUT_FOR_NOISE = 0.05, 0.3
_IMPORTANCE = ParameterRole((), is_bias=True, feeds_hidden_layer=True, rate_factor=3)
"""Like a bias, it doesn't decay."""
_SOURCES = "importance/columns"

DEPTH = 2


@dataclass(frozen=True)
class Size:
    members: int
    width: int
    epochs: int
    batch_size: int


def build_ensemble(encoding: Encoding, size: Size, prior: Array, rng: np.random.Generator) -> Network:
    """Its output is each member's, [batch, members, outputs], and starts at `prior`."""
    members, width = size.members, size.width
    inputs, columns = len(encoding.columns), encoding.raw.shape[1]
    starts = {**encoding.arrays, _SOURCES: encoding.columns}
    roles: dict[str, ParameterRole] = {}
    layers = [Layer("inputs", (inputs,), members * columns)]
    dropout = _DROPOUT + _DROPOUT_FOR_NOISE * g.state(UNEXPLAINED)

    def parameter(name: str, start: Array, role: ParameterRole) -> Node:
        starts[name], roles[name] = start.astype(np.float32), role
        return g.parameter(name, start.shape)

    def dense(name: str, x: Node, start: Array, bias: Array, rate: float, gain: Node | None = None) -> Node:
        is_hidden = name != "output"
        weights = parameter(f"{name}/weights", start, ParameterRole((1,), False, is_hidden, rate))
        biases = parameter(
            f"{name}/biases", np.tile(bias, (members, 1, 1)), ParameterRole((), True, is_hidden)
        )
        shape, count = (members, len(bias)), start.size + members * len(bias)
        layers.append(
            Layer(name, shape, count, "rlinear" if is_hidden else "linear", (layers[-1].name,), start.size)
        )
        return x @ (weights if gain is None else weights * gain) + biases

    def hidden(sums: Node, stream: int) -> Node:
        # One mask serves all members, whose nodes have nothing to do with each other.
        kept = g.select(g.uniform((width,), stream) < dropout, 0, 1 / (1 - dropout))
        active = g.relu(sums)
        return g.when_training(active * kept, active)

    importance = parameter("importance", np.ones((columns, members)), _IMPORTANCE)
    # Scaling the weights and not the inputs spares the inputs a gradient.
    by_input = g.gather(importance, g.state(_SOURCES, (inputs,), "int32"))
    gain = g.reshape(g.transpose(by_input, (1, 0)), (members, inputs, 1))
    start = rng.standard_normal((members, inputs, width), np.float32) * columns**-0.5
    start[:, encoding.is_detail] = 0
    # AdamW moves every weight by about the rate, so a node with more sources needs a lower one.
    x, zeros = g.broadcast(encoding.values, (members, BATCH, inputs)), np.zeros(width)
    x = hidden(dense("hidden 1", x, start, zeros, (16 / columns) ** 0.5, gain), 1)
    for depth in range(2, DEPTH + 1):
        start = rng.standard_normal((members, width, width), np.float32) * width**-0.5
        x = hidden(dense(f"hidden {depth}", x, start, zeros, (128 / width) ** 0.5), depth)
    output = g.transpose(dense("output", x, np.zeros((members, width, len(prior))), prior, 1), (1, 0, 2))
    return Network({"features": encoding.raw}, output, output, tuple(layers), starts, roles=roles)
