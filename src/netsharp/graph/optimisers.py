"""Optimisers, as graphs from a weight and its gradient to the new state. Moments start at zero.

A setting may be a node, so that changing it needs no new code. One that is None stays out of the graph.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from netsharp.graph.elementwise import exp, maximum, sqrt
from netsharp.graph.leaves import name_of, state
from netsharp.graph.node import Node
from netsharp.graph.reductions import reduce_sum


class Optimiser(Protocol):
    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        """The new value of the weight and of each of its moments. `step` is a real that counts from 1."""


def _moment(weight: Node, kind: str) -> Node:
    return state(f"{name_of(weight)}/{kind}", weight.shape)


def _decayed(weight: Node, rate: Node, weight_decay: Node | float | None) -> Node:
    return weight if weight_decay is None else weight * (1 - rate * weight_decay)


@dataclass(frozen=True)
class SGD:
    """As in Net#'s trainers, the velocity holds past steps, each at the rate of its own time."""

    momentum: Node | float | None = None
    nesterov: bool = False
    weight_decay: Node | float | None = None

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        start, descent = _decayed(weight, rate, self.weight_decay), rate * gradient
        if self.momentum is None:
            return {weight: start - descent}
        velocity = _moment(weight, "velocity")
        new_velocity = self.momentum * velocity - descent
        move = self.momentum * new_velocity - descent if self.nesterov else new_velocity
        return {velocity: new_velocity, weight: start + move}


@dataclass(frozen=True)
class AdamW:
    beta1: float = 0.9
    beta2: float = 0.95
    epsilon: float = 1e-8
    weight_decay: Node | float | None = 0.01

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        mean, square = _moment(weight, "mean"), _moment(weight, "square")
        new_mean = self.beta1 * mean + (1 - self.beta1) * gradient
        new_square = self.beta2 * square + (1 - self.beta2) * gradient * gradient
        # Both bias corrections are folded into scalars, which leaves one root and one division a weight.
        root_correction = sqrt(_correction(self.beta2, step))
        step_size = rate * root_correction / _correction(self.beta1, step)
        direction = new_mean / (sqrt(new_square) + self.epsilon * root_correction)
        new_weight = _decayed(weight, rate, self.weight_decay) - step_size * direction
        return {mean: new_mean, square: new_square, weight: new_weight}


def _correction(beta: float, step: Node) -> Node:
    return 1 - exp(step * (math.log(beta) if beta else -math.inf))


@dataclass(frozen=True)
class Adadelta:
    """It sizes its own steps, so the usual rate is 1."""

    decay: Node | float
    conditioning: Node | float

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        square, moved = _moment(weight, "square"), _moment(weight, "moved")
        new_square = self.decay * square + (1 - self.decay) * gradient * gradient
        descent = gradient * sqrt((moved + self.conditioning) / (new_square + self.conditioning))
        new_moved = self.decay * moved + (1 - self.decay) * descent * descent
        return {square: new_square, moved: new_moved, weight: weight - rate * descent}


@dataclass(frozen=True)
class MaxNorm:
    """After another optimiser's update, shortens to `limit` each longer vector along `axes`."""

    optimiser: Optimiser
    limit: Node | float
    axes: Sequence[int]

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        updates = self.optimiser.update(weight, gradient, rate, step)
        free = updates[weight]
        norm = sqrt(reduce_sum(free * free, self.axes, keepdims=True))
        return updates | {weight: free * (self.limit / maximum(norm, self.limit))}
