"""Optimisers, as graphs from a weight and its gradient to the new state. Moments start at zero."""

import math
from dataclasses import dataclass
from typing import Protocol

from netsharp.graph.elementwise import exp, sqrt
from netsharp.graph.leaves import name_of, state
from netsharp.graph.node import Node


class Optimiser(Protocol):
    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        """The new value of the weight and of each of its moments. `step` is a real that counts from 1."""


def _moment(weight: Node, kind: str) -> Node:
    return state(f"{name_of(weight)}/{kind}", weight.shape)


@dataclass(frozen=True)
class SGD:
    momentum: float = 0.0

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        if not self.momentum:
            return {weight: weight - rate * gradient}
        velocity = _moment(weight, "velocity")
        new_velocity = self.momentum * velocity + gradient
        return {velocity: new_velocity, weight: weight - rate * new_velocity}


@dataclass(frozen=True)
class AdamW:
    beta1: float = 0.9
    beta2: float = 0.95
    epsilon: float = 1e-8
    weight_decay: float = 0.01

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        mean, square = _moment(weight, "mean"), _moment(weight, "square")
        new_mean = self.beta1 * mean + (1 - self.beta1) * gradient
        new_square = self.beta2 * square + (1 - self.beta2) * gradient * gradient
        # Both bias corrections are folded into scalars, which leaves one root and one division a weight.
        root_correction = sqrt(_correction(self.beta2, step))
        step_size = rate * root_correction / _correction(self.beta1, step)
        direction = new_mean / (sqrt(new_square) + self.epsilon * root_correction)
        new_weight = weight * (1 - rate * self.weight_decay) - step_size * direction
        return {mean: new_mean, square: new_square, weight: new_weight}


def _correction(beta: float, step: Node) -> Node:
    return 1 - exp(step * (math.log(beta) if beta else -math.inf))
