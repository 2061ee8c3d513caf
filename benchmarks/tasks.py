"""What is trained: a network, its data and the optimiser's settings, the same for every library."""

from dataclasses import dataclass
from math import prod

from benchmarks.layers import Convolution, Dense, Layer, Nearby, Shape
from benchmarks.networks import Net

BETAS = (0.9, 0.95)
EPSILON = 1e-8


@dataclass(frozen=True)
class Task:
    net: Net
    batch_size: int
    data: str
    """A key of `datasets.TITLES`, or from `datasets.random_name`."""
    optimiser: str = "sgd"
    """Or "adamw"."""
    weight_decay: float = 0.01
    """The peers' AdamW's. netsharp chooses its own, which costs the same time."""

    @property
    def name(self) -> str:
        return f"{self.net.name}/{self.batch_size}/{self.data}/{self.optimiser}"

    @property
    def classifies(self) -> bool:
        return self.net.shapes[-1] != (1,)

    @property
    def rate(self) -> float:
        if self.data.startswith("random"):  # low enough for any activation
            return 1e-5
        if self.optimiser == "adamw":
            return 0.002
        if self.net.convolves:
            return 0.1 if self.data == "mnist" else 0.02
        return 0.3 if self.classifies and self.batch_size > 1 else 0.02

    def useful_flops_per_row(self, density: float) -> float:
        """The products that the net needs. The input has no gradient, and its zeros need no work."""
        first, *others = (_edges(layer, source) for layer, source in self.net.connections())
        return 2 * (2 * first * density + 3 * sum(others))


def _edges(layer: Layer, source: Shape) -> int:
    if isinstance(layer, Convolution):
        return (
            prod(layer.shape(source))
            * (1 if layer.depthwise else source[0])
            * layer.kernel ** len(source[1:])
        )
    if isinstance(layer, Nearby):
        return int(layer.mask(source).sum())
    return prod(source) * layer.width if isinstance(layer, Dense) else 0
