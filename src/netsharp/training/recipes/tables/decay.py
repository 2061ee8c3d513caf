"""Weight decay for the first layer, which follows the noise in the labels.

Noisy tables need dozens of times the decay that exact ones can bear. The share of the loss that training
has not removed tells them apart, and needs no rows to be held out.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from netsharp import graph as g
from netsharp.graph import Node, Optimiser
from netsharp.graph.modes import tracking
from netsharp.training.recipes.objectives import Objective
from netsharp.training.recipes.updates import Updates

UNEXPLAINED = "training/unexplained share"
_GUESSING_LOSS, _FORGETTING = "training/guessing loss", "training/forgetting"
_STRENGTH = "training/first decay"

_FOR_PURE_NOISE = {2: (8.33, 250), 4: (8.33, 250), 8: (0.18, 1800)}
"""By the number of members: the first one's and the last one's, as multiples of the other layers' decay.

Some members keep to the trend, and others learn the details. Only among many is there room for extremes.
"""
_MOST_A_STEP = 0.3
_LONGEST_MEMORY = 100


def watching_noise(objective: Objective, steps_an_epoch: int) -> Objective:
    """The same objective, which also keeps a running mean of its loss as a share of that of guessing."""
    old = g.state(UNEXPLAINED)
    share = g.reduce_mean(objective.row_losses) / g.state(_GUESSING_LOSS)
    new = old + (g.minimum(1, share) - old) * g.state(_FORGETTING)
    numbers = {
        UNEXPLAINED: 1,
        _GUESSING_LOSS: objective.guessing_loss,
        _FORGETTING: 1 / min(steps_an_epoch, _LONGEST_MEMORY),
    }
    arrays = {**objective.arrays, **{name: np.array(x, np.float32) for name, x in numbers.items()}}
    return replace(objective, row_losses=tracking(objective.row_losses, {old: new}), arrays=arrays)


def following_noise(updates: Updates, name: str, weight_decay: float) -> Updates:
    """The same updates, with this decay added for the named weights."""
    return replace(
        updates,
        optimisers={**updates.optimisers, name: _Decaying(updates.optimisers[name])},
        settings={**updates.settings, _STRENGTH: weight_decay / updates.rate_factors[name]},
    )


@dataclass(frozen=True)
class _Decaying:
    """For weights of [members, inputs, nodes]."""

    optimiser: Optimiser

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        members = weight.shape[0]
        place = g.reshape(g.cast(g.iota(members), "float32"), (members, 1, 1)) * (1 / (members - 1))
        first, last = _FOR_PURE_NOISE[members]
        strengths = g.state(_STRENGTH) * first * g.exp(place * math.log(last / first))
        kept = 1 - g.minimum(_MOST_A_STEP, rate * strengths * g.state(UNEXPLAINED))
        updates = self.optimiser.update(weight, gradient, rate, step)
        return updates | {weight: updates[weight] * kept}
