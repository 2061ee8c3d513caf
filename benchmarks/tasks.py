"""What is trained: a network, its data and the optimiser's settings, the same for every library."""

from dataclasses import dataclass
from itertools import pairwise

BETAS = (0.9, 0.95)
EPSILON = 1e-8
WEIGHT_DECAY = 0.01


@dataclass(frozen=True)
class Task:
    """A classifier has sigmoid layers and a softmax; a regressor has ReLU layers and a linear output."""

    widths: tuple[int, ...]
    batch_size: int
    data: str
    """One of "mnist", "dense" and "regression"."""
    optimiser: str
    """Either "sgd" or "adamw"."""

    @property
    def net(self) -> str:
        return "-".join(map(str, self.widths))

    @property
    def name(self) -> str:
        return f"{self.net}/{self.batch_size}/{self.data}/{self.optimiser}"

    @property
    def classifies(self) -> bool:
        return self.data != "regression"

    @property
    def rate(self) -> float:
        if self.optimiser == "adamw":
            return 0.002
        return 0.3 if self.classifies and self.batch_size > 1 else 0.02

    def useful_flops_per_row(self, density: float) -> float:
        """The products that training needs. The input has no gradient, and its zeros need no work."""
        first, *others = (inputs * outputs for inputs, outputs in pairwise(self.widths))
        return 2 * (2 * first * density + 3 * sum(others))
