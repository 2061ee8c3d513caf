"""The network for tables: an ensemble of small networks, which run side by side as batched products."""

from dataclasses import dataclass

import numpy as np

from netsharp import graph as g
from netsharp import nn
from netsharp.frontends.networks import network_from_module
from netsharp.graph import Array
from netsharp.graph.network import Network
from netsharp.nn import Tensor
from netsharp.training.recipes.tables.encoding import Encoding
from netsharp.training.recipes.tables.objective import UNEXPLAINED

DEPTH = 2
"""The number of hidden layers."""
FIRST_WEIGHTS = "hidden1.weight"
_DROPOUT, _DROPOUT_FOR_NOISE = 0.05, 0.3
_IMPORTANCE_RATE = 3


@dataclass(frozen=True)
class Size:
    members: int
    width: int
    epochs: int
    batch_size: int


def build_ensemble(encoding: Encoding, size: Size, prior: Array, rng: np.random.Generator) -> Network:
    """Its output is each member's, as [batch, members, outputs], and starts at `prior`."""
    inputs = g.batch_input("inputs", encoding.values.shape[1:])
    network = network_from_module(_Ensemble(encoding, size, prior, rng), [inputs])
    # AdamW moves every weight by about the rate, so a node with more sources needs a lower one.
    factors = {
        "importance": _IMPORTANCE_RATE,
        FIRST_WEIGHTS: (16 / len(encoding.table.columns)) ** 0.5,
        "hidden2.weight": (128 / size.width) ** 0.5,
    }
    return network.with_rate_factors(factors).behind([encoding.table.raw], [encoding.values], encoding.arrays)


class _Ensemble(nn.Module):
    """Each member weighs the table's columns by importances of its own, and then has two hidden layers."""

    columns: Tensor

    def __init__(self, encoding: Encoding, size: Size, prior: Array, rng: np.random.Generator) -> None:
        members, width, columns = size.members, size.width, len(encoding.table.columns)
        self.register_buffer("columns", encoding.columns)
        self.importance = nn.Parameter(np.ones((columns, members)))
        self.hidden1 = _BatchedLinear(members, len(encoding.columns), width)
        self.hidden2 = _BatchedLinear(members, width, width)
        self.output = _BatchedLinear(members, width, len(prior))
        nn.init.normal_(self.hidden1.weight, std=columns**-0.5, generator=rng)
        nn.init.normal_(self.hidden2.weight, std=width**-0.5, generator=rng)
        self.hidden1.weight[:, encoding.is_detail] = 0
        self.output.bias.copy_(prior)

    def forward(self, inputs: Tensor) -> Tensor:
        # Scaling the weights and not the inputs spares the inputs a gradient.
        gain = Tensor(g.gather(self.importance.node, self.columns.node)).T.unsqueeze(2)
        x = self._dropout(self.hidden1(inputs, gain).relu(), 1)
        x = self._dropout(self.hidden2(x).relu(), 2)
        outputs: Tensor = self.output(x)
        return outputs.transpose(0, 1)

    def _dropout(self, x: Tensor, stream: int) -> Tensor:
        """Drops more for noisier labels. One mask serves all members, whose nodes are unrelated."""
        if not self.training:
            return x
        rate = _DROPOUT + _DROPOUT_FOR_NOISE * g.state(UNEXPLAINED)
        return x * Tensor(g.select(g.uniform(x.shape[-1:], stream) < rate, 0, 1 / (1 - rate)))


class _BatchedLinear(nn.Module):
    """A linear layer for each member, which gives [members, batch, outputs]. It starts at zero."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        self.weight = nn.Parameter(np.zeros((members, inputs, outputs), np.float32))
        self.bias = nn.Parameter(np.zeros((members, 1, outputs), np.float32))

    def forward(self, x: Tensor, gain: Tensor | None = None) -> Tensor:
        return x @ (self.weight if gain is None else self.weight * gain) + self.bias
