"""Update rules: each optimiser's formula, as a graph from a weight and its gradient to the new state.

`nn.optim` gives them PyTorch's interface, and the recipes and `netsharp.cntk` use them directly. Moments
start at zero. A setting may be a node, so that changing it needs no new code; one that is None is left out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from netsharp import graph as g
from netsharp.graph import Node

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
"""Jordan's coefficients, which bring singular values near 1 in the fewest rounds."""


class UpdateRule(Protocol):
    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        """The new value of the weight and of each of its moments. `step` is a real that counts from 1."""


def moment(weight: Node, kind: str) -> Node:
    """State in the shape of a weight, and named after it."""
    return g.state(f"{g.name_of(weight)}/{kind}", weight.shape)


def decayed(weight: Node, rate: Node, weight_decay: Node | float | None) -> Node:
    return weight if weight_decay is None else weight * (1 - rate * weight_decay)


@dataclass(frozen=True)
class SGD:
    """The SGD of Net# and CNTK. Unlike PyTorch's, its velocity holds each past step at that step's rate."""

    momentum: Node | float | None = None
    nesterov: bool = False
    weight_decay: Node | float | None = None

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        start, descent = decayed(weight, rate, self.weight_decay), rate * gradient
        if self.momentum is None:
            return {weight: start - descent}
        velocity = moment(weight, "velocity")
        new_velocity = self.momentum * velocity - descent
        move = self.momentum * new_velocity - descent if self.nesterov else new_velocity
        return {velocity: new_velocity, weight: start + move}


@dataclass(frozen=True)
class Decay:
    """The share of an average that a step keeps. The host computes each form: float32 blurs those near 1."""

    kept: Node | float
    gain: Node | float
    """The new value's weight: 1 - kept, or 1 without CNTK's unit gain."""
    logarithm: Node | float

    @staticmethod
    def of(kept: float) -> "Decay":
        return Decay(kept, 1 - kept, math.log(kept) if kept else -math.inf)

    def average(self, old: Node, new: Node) -> Node:
        return self.kept * old + self.gain * new

    def correction(self, step: Node) -> Node:
        return g.one_minus_exp(step * self.logarithm)


@dataclass(frozen=True)
class AdamW:
    beta1: Decay | float = 0.9
    beta2: Decay | float = 0.95
    epsilon: float = 1e-8
    weight_decay: Node | float | None = 0.01
    moments: tuple[str, str] = ("mean", "square")
    corrects_epsilon: bool = True
    """Whether epsilon is added after the bias correction. PyTorch's SparseAdam adds it before."""
    amsgrad: bool = False
    """Whether to divide by the largest mean square so far."""

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        mean, square = (moment(weight, kind) for kind in self.moments)
        first, second = (x if isinstance(x, Decay) else Decay.of(x) for x in (self.beta1, self.beta2))
        spread = second.kept * square + second.gain * gradient * gradient
        new = {mean: first.average(mean, gradient), square: spread}
        if self.amsgrad:
            largest = moment(weight, f"max_{self.moments[1]}")
            spread = new[largest] = g.maximum(largest, spread)
        # Both bias corrections are folded into scalars, which leaves one root and one division a weight.
        root_correction = g.sqrt(second.correction(step))
        step_size = rate * root_correction / first.correction(step)
        epsilon = self.epsilon * root_correction if self.corrects_epsilon else self.epsilon
        direction = new[mean] / (g.sqrt(spread) + epsilon)
        return new | {weight: decayed(weight, rate, self.weight_decay) - step_size * direction}


@dataclass(frozen=True)
class Adadelta:
    """Adadelta sizes its own steps, so the usual rate is 1."""

    decay: Node | float
    conditioning: Node | float
    moments: tuple[str, str] = ("square", "moved")

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        square, moved = (moment(weight, kind) for kind in self.moments)
        new_square = self.decay * square + (1 - self.decay) * gradient * gradient
        descent = gradient * g.sqrt((moved + self.conditioning) / (new_square + self.conditioning))
        new_moved = self.decay * moved + (1 - self.decay) * descent * descent
        return {square: new_square, moved: new_moved, weight: weight - rate * descent}


@dataclass(frozen=True)
class Muon:
    """Muon for filters that batch norm follows. Each step is equally long in every direction."""

    momentum: float = 0.8
    rounds: int = 3

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        velocity = moment(weight, "velocity")
        new_velocity = self.momentum * velocity + gradient
        ahead = g.transpose(gradient + self.momentum * new_velocity, (1, 2, 3, 0))
        maps = weight.shape[0]
        direction = orthogonalised(g.reshape(ahead, (math.prod(ahead.shape) // maps, maps)), self.rounds)
        # Batch norm hides the filters' size. Holding it still makes the rate an angle, and needs no decay.
        held = weight * (math.sqrt(maps) / (norm(weight) + 1e-12))
        move = g.transpose(g.reshape(direction, ahead.shape), (3, 0, 1, 2))
        return {velocity: new_velocity, weight: held - rate * move}


def orthogonalised(
    x: Node, rounds: int, coefficients: Sequence[float] = NEWTON_SCHULZ, epsilon: float = 1e-12
) -> Node:
    """The matrix with its singular values brought near 1, by Newton and Schulz's iteration.

    The iteration runs on the Gram matrix of x's columns, so x itself is multiplied only twice.
    """
    a, b, c = coefficients
    x = x * (1 / (norm(x) + epsilon))
    gram, identity = g.matrix_transpose(x) @ x, g.one_hot(g.iota(x.shape[1]), x.shape[1])
    total = None
    for _ in range(rounds):
        factor = a * identity + b * gram + c * (gram @ gram)
        total, gram = factor if total is None else total @ factor, factor @ gram @ factor
    return x if total is None else x @ total


def norm(x: Node) -> Node:
    return g.sqrt(g.reduce_sum(x * x))


@dataclass(frozen=True)
class MaxNorm:
    """After another rule's update, this shortens to `limit` each longer vector along `axes`."""

    rule: UpdateRule
    limit: Node | float
    axes: Sequence[int]

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        updates = self.rule.update(weight, gradient, rate, step)
        free = updates[weight]
        length = g.sqrt(g.reduce_sum(free * free, self.axes, keepdims=True))
        return updates | {weight: free * (self.limit / g.maximum(length, self.limit))}


# The formulas that are CNTK's own


def _descent(gradient: Node, scales: Node, rate: Node, normalises: bool) -> Node:
    return gradient * scales * (rate / g.reduce_mean(scales) if normalises else rate)


@dataclass(frozen=True)
class CntkAdagrad:
    """With `normalises`, each weight's factor is divided by the mean of all the factors in its array."""

    normalises: bool

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        square = moment(weight, "square")
        new_square = square + gradient * gradient
        descent = _descent(gradient, 1 / g.sqrt(new_square + 1e-16), rate, self.normalises)
        return {square: new_square, weight: weight - descent}


@dataclass(frozen=True)
class CntkAdam:
    """Unlike in the paper, epsilon is added before the bias is corrected."""

    momentum: Decay
    variance: Decay
    epsilon: float
    adamax: bool

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        mean, square = moment(weight, "mean"), moment(weight, "square")
        new_mean, size = self.momentum.average(mean, gradient), rate / self.momentum.correction(step)
        if self.adamax:
            spread = new_square = g.maximum(self.variance.kept * square, abs(gradient))
        else:
            new_square = self.variance.average(square, gradient * gradient)
            spread, size = g.sqrt(new_square), size * g.sqrt(self.variance.correction(step))
        return {
            mean: new_mean,
            square: new_square,
            weight: weight - size * (new_mean / (spread + self.epsilon)),
        }


@dataclass(frozen=True)
class FSAdagrad:
    """Momentum over gradients that have been scaled by their recent size."""

    momentum: Decay
    variance: Decay
    recent_samples: Node

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        mean, square = moment(weight, "mean"), moment(weight, "square")
        recent = self.variance.average(self.recent_samples, g.row_count())
        new_square = self.variance.average(square, gradient * gradient)
        scale = g.select(new_square > 0, g.minimum(10, g.sqrt(recent / new_square)), 1)
        new_mean = self.momentum.average(mean, gradient * scale)
        moments = {self.recent_samples: recent, mean: new_mean, square: new_square}
        return moments | {weight: weight - rate * new_mean}


@dataclass(frozen=True)
class CntkRMSProp:
    """Each weight's stride grows while its gradient keeps its sign, and shrinks when it doesn't."""

    decay: float
    growth: float
    shrinkage: float
    longest: float
    shortest: float
    normalises: bool

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        square, sign, stride = (moment(weight, kind) for kind in ("square", "sign", "stride"))
        is_first, energy = step <= 1, gradient * gradient
        new_square = g.select(is_first, energy, self.decay * square + (1 - self.decay) * energy)
        new_sign, old = (
            g.select(gradient > 0, 1, g.select(gradient < 0, -1, 0)),
            g.select(is_first, 0.02, stride),
        )
        longer, shorter = (
            g.minimum(old * self.growth, self.longest),
            g.maximum(old * self.shrinkage, self.shortest),
        )
        new_stride = g.select(sign * new_sign > 0, longer, shorter)
        descent = _descent(gradient, new_stride / g.sqrt(new_square + 1e-6), rate, self.normalises)
        return {square: new_square, sign: new_sign, stride: new_stride, weight: weight - descent}


@dataclass(frozen=True)
class OnSums:
    """This hands another rule the minibatch's summed gradient, with a rate to suit it."""

    rule: UpdateRule
    samples: Node

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        return self.rule.update(weight, gradient * self.samples, rate / self.samples, step)


@dataclass(frozen=True)
class Regularised:
    """This applies clipping and an L2 penalty before another rule, and an L1 penalty after it."""

    rule: UpdateRule
    l1_step: Node | None
    l2: Node | None
    limit: Node | None
    truncates: bool

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        if self.limit is not None and self.truncates:
            gradient = g.minimum(self.limit, g.maximum(-self.limit, gradient))
        elif self.limit is not None:
            length = norm(gradient)
            gradient = gradient * g.select(length > self.limit, self.limit / length, 1)
        if self.l2 is not None:
            gradient = gradient + self.l2 * weight
        updates = self.rule.update(weight, gradient, rate, step)
        if self.l1_step is not None:
            updates[weight] -= g.minimum(self.l1_step, g.maximum(-self.l1_step, updates[weight]))
        return updates
