"""CNTK's names for the distributions of `nn.init`, and its way of counting a weight's inputs and outputs."""

from dataclasses import dataclass, replace
from math import prod, sqrt
from typing import Literal

import numpy as np

from netsharp.cntk.exports import export_definitions
from netsharp.graph import Array, Shape
from netsharp.nn import init


@dataclass(frozen=True)
class Initializer:
    """A distribution of starting values, which is drawn from once a parameter's shape is known."""

    distribution: Literal["uniform", "normal", "truncated"]
    scale: float
    fans: Literal["none", "in", "both"] = "none"
    """The scale is divided by the root of the number of inputs, or of inputs and outputs together."""
    output_rank: int | None = None
    """How many of the last axes before the kernel's are outputs; if negative, how many of the first."""
    filter_rank: int | None = None
    """How many of the last axes are a kernel's."""
    seed: int | None = None

    def draw(self, shape: Shape, seed: int) -> Array:
        """Draw an array. If the initialiser has a seed of its own, that is used in place of `seed`."""
        rng = np.random.default_rng(seed if self.seed is None else self.seed)
        values, spread = np.empty(shape, np.float32), self.scale / sqrt(self._fan(shape))
        if self.distribution == "uniform":
            return init.uniform_(values, -spread, spread, rng)
        if self.distribution == "normal":
            return init.normal_(values, 0, spread, rng)
        return np.asarray(init.trunc_normal_(values, generator=rng) * spread)

    def _fan(self, shape: Shape) -> int:
        rest = shape[: len(shape) - (self.filter_rank or 0)]
        output_rank = 1 if self.output_rank is None else self.output_rank
        outputs = prod(rest[:-output_rank] if output_rank <= 0 else rest[-output_rank:])
        fan_in, fan_out = prod(shape) // outputs, prod(shape) // prod(rest) * outputs
        return {"none": 1, "in": fan_in, "both": fan_in + fan_out}[self.fans]


def uniform(scale: float, seed: int | None = None) -> Initializer:
    return Initializer("uniform", scale, seed=seed)


def truncated_normal(stdev: float, seed: int | None = None) -> Initializer:
    """Values beyond two deviations are drawn again."""
    return Initializer("truncated", stdev, seed=seed)


@dataclass(frozen=True)
class _Family:
    """A function that makes initialisers like `unit`, with a scale that multiplies its own."""

    unit: Initializer

    def __call__(
        self,
        scale: float = 1,
        output_rank: int | None = None,
        filter_rank: int | None = None,
        seed: int | None = None,
    ) -> Initializer:
        scale *= self.unit.scale
        return replace(self.unit, scale=scale, output_rank=output_rank, filter_rank=filter_rank, seed=seed)


normal = _Family(Initializer("normal", 1))
xavier = _Family(Initializer("uniform", sqrt(3), "in"))
glorot_uniform = _Family(Initializer("uniform", sqrt(6), "both"))
glorot_normal = _Family(Initializer("normal", sqrt(2), "both"))
he_uniform = _Family(Initializer("uniform", sqrt(6), "in"))
he_normal = _Family(Initializer("normal", sqrt(2), "in"))


def initializer_with_rank(
    initializer: Initializer, output_rank: int | None = None, filter_rank: int | None = None
) -> Initializer:
    """The same initialiser with these ranks, except for any that it already has."""
    return replace(
        initializer,
        output_rank=output_rank if initializer.output_rank is None else initializer.output_rank,
        filter_rank=filter_rank if initializer.filter_rank is None else initializer.filter_rank,
    )


export_definitions(__name__)
