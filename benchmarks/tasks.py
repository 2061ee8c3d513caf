"""What is trained: a network, its data and the optimiser's settings, the same for every library."""

from dataclasses import dataclass
from itertools import pairwise
from math import prod

from benchmarks.networks import Net

BETAS = (0.9, 0.95)
EPSILON = 1e-8


@dataclass(frozen=True)
class Task:
    net: Net
    batch_size: int
    data: str
    """A key of `datasets.TITLES`."""
    optimiser: str = "sgd"
    """Or "adamw"."""
    weight_decay: float = 0.01
    """The peers' AdamW's. netsharp chooses its own, which costs the same time."""

    @property
    def name(self) -> str:
        return f"{self.net.name}/{self.batch_size}/{self.data}/{self.optimiser}"

    @property
    def classifies(self) -> bool:
        return self.data != "regression"

    @property
    def rate(self) -> float:
        if self.optimiser == "adamw":
            return 0.002
        if self.net.convolves:
            return 0.1 if self.data == "mnist" else 0.02
        return 0.3 if self.classifies and self.batch_size > 1 else 0.02

    def useful_flops_per_row(self, density: float) -> float:
        """The products that a dense net needs. The input has no gradient, and its zeros need no work."""
        first, *others = (prod(source) * prod(shape) for source, shape in pairwise(self.net.shapes))
        return 2 * (2 * first * density + 3 * sum(others))
