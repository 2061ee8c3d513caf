"""Muon, an optimiser for filters that batch norm follows: each step is equally long in every direction."""

import math
from dataclasses import dataclass

from netsharp import graph as g
from netsharp.graph import Node

_QUINTIC = (3.4445, -4.7750, 2.0315)
"""Jordan's coefficients, which bring singular values near 1 in the fewest rounds."""


@dataclass(frozen=True)
class Muon:
    momentum: float = 0.8
    rounds: int = 3

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        velocity = g.state(f"{g.name_of(weight)}/velocity", weight.shape)
        new_velocity = self.momentum * velocity + gradient
        ahead = g.transpose(gradient + self.momentum * new_velocity, (1, 2, 3, 0))
        maps = weight.shape[0]
        direction = self._orthogonal(g.reshape(ahead, (math.prod(ahead.shape) // maps, maps)))
        # Batch norm hides the filters' size. Holding it still makes the rate an angle, and needs no decay.
        held = weight * (math.sqrt(maps) / _norm(weight))
        move = g.transpose(g.reshape(direction, ahead.shape), (3, 0, 1, 2))
        return {velocity: new_velocity, weight: held - rate * move}

    def _orthogonal(self, x: Node) -> Node:
        """By Newton and Schulz's iteration, run on a small square so that x is multiplied only twice."""
        a, b, c = _QUINTIC
        x = x * (1 / _norm(x))
        gram, identity = g.matrix_transpose(x) @ x, g.one_hot(g.iota(x.shape[1]), x.shape[1])
        total = None
        for _ in range(self.rounds):
            factor = a * identity + b * gram + c * (gram @ gram)
            total, gram = factor if total is None else total @ factor, factor @ gram @ factor
        assert total is not None
        return x @ total


def _norm(x: Node) -> Node:
    return g.sqrt(g.reduce_sum(x * x)) + 1e-12
