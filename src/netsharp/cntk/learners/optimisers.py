"""The optimisers whose formulas are CNTK's own."""

from dataclasses import dataclass

from netsharp import graph as g
from netsharp.cntk.ops.modal import one_minus_exp
from netsharp.graph import Node, Optimiser


def _moment(weight: Node, kind: str) -> Node:
    return g.state(f"{g.name_of(weight)}/{kind}", weight.shape)


@dataclass(frozen=True)
class Decay:
    """A momentum for one minibatch. The host computes each form, since float32 blurs values near 1."""

    kept: Node
    gain: Node
    """The new value's weight: 1 - kept, or 1 without unit gain."""
    logarithm: Node

    def average(self, old: Node, new: Node) -> Node:
        return self.kept * old + self.gain * new

    def correction(self, step: Node) -> Node:
        return one_minus_exp(step * self.logarithm)


def _descent(gradient: Node, scales: Node, rate: Node, normalises: bool) -> Node:
    return gradient * scales * (rate / g.reduce_mean(scales) if normalises else rate)


@dataclass(frozen=True)
class Adagrad:
    normalises: bool

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        square = _moment(weight, "square")
        new_square = square + gradient * gradient
        descent = _descent(gradient, 1 / g.sqrt(new_square + 1e-16), rate, self.normalises)
        return {square: new_square, weight: weight - descent}


@dataclass(frozen=True)
class Adam:
    """Unlike in the paper, epsilon is added before the bias is corrected."""

    momentum: Decay
    variance: Decay
    epsilon: float
    adamax: bool

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        mean, square = _moment(weight, "mean"), _moment(weight, "square")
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
        mean, square = _moment(weight, "mean"), _moment(weight, "square")
        recent = self.variance.average(self.recent_samples, g.row_count())
        new_square = self.variance.average(square, gradient * gradient)
        scale = g.select(new_square > 0, g.minimum(10, g.sqrt(recent / new_square)), 1)
        new_mean = self.momentum.average(mean, gradient * scale)
        moments = {self.recent_samples: recent, mean: new_mean, square: new_square}
        return moments | {weight: weight - rate * new_mean}


@dataclass(frozen=True)
class RMSProp:
    """Each weight's stride grows while its gradient keeps its sign, and shrinks when it doesn't."""

    decay: float
    growth: float
    shrinkage: float
    longest: float
    shortest: float
    normalises: bool

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        square, sign, stride = (_moment(weight, kind) for kind in ("square", "sign", "stride"))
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
    """Hands another optimiser the minibatch's summed gradient, with a rate to suit it."""

    optimiser: Optimiser
    samples: Node

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        return self.optimiser.update(weight, gradient * self.samples, rate / self.samples, step)


@dataclass(frozen=True)
class Regularised:
    """Clipping and L2 before another optimiser, and L1 after it. What is off stays out of the graph."""

    optimiser: Optimiser
    l1_step: Node | None
    l2: Node | None
    limit: Node | None
    truncates: bool

    def update(self, weight: Node, gradient: Node, rate: Node, step: Node) -> dict[Node, Node]:
        if self.limit is not None and self.truncates:
            gradient = g.minimum(self.limit, g.maximum(-self.limit, gradient))
        elif self.limit is not None:
            norm = g.sqrt(g.reduce_sum(gradient * gradient))
            gradient = gradient * g.select(norm > self.limit, self.limit / norm, 1)
        if self.l2 is not None:
            gradient = gradient + self.l2 * weight
        updates = self.optimiser.update(weight, gradient, rate, step)
        if self.l1_step is not None:
            updates[weight] -= g.minimum(self.l1_step, g.maximum(-self.l1_step, updates[weight]))
        return updates
