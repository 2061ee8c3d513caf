"""The speeds that netsharp promises in steady state."""

from dataclasses import dataclass, replace

from benchmarks import networks
from benchmarks.tasks import Task

ADAMW_FACTOR = 0.8
"""AdamW touches every weight at every step, which no skipping or fusing can avoid."""


@dataclass(frozen=True)
class Target:
    """A multiple of the fastest peer's speed, or a share of the machine's peak. Either is enough."""

    ratio: float | None = None
    share: float | None = None

    def __str__(self) -> str:
        ratio = [f"{self.ratio:.3g}x"] if self.ratio else []
        return " or ".join(ratio + ([f"{100 * self.share:.3g}% of peak"] if self.share else []))

    def scaled(self, factor: float) -> "Target":
        return Target(self.ratio and self.ratio * factor, self.share and self.share * factor)

    def is_met(self, ratio: float | None, share: float | None) -> bool | None:
        """None when the answer depends on peers that were not run."""
        if self.share and share and share >= self.share:
            return True
        if not self.ratio:
            return False
        return None if ratio is None else ratio >= self.ratio


_WITH_SGD = {
    ((784, 100, 10), 1): {"mnist": Target(8), "dense": Target(3)},
    ((784, 100, 10), 32): {"mnist": Target(5), "dense": Target(3)},
    ((784, 100, 10), 128): {"mnist": Target(3), "dense": Target(2)},
    ((784, 200, 200, 10), 32): {"mnist": Target(2.5), "dense": Target(2, share=0.78)},
    ((784, 200, 200, 10), 128): {"mnist": Target(2.5), "dense": Target(2, share=0.78)},
    ((784, 1000, 10), 128): {"mnist": Target(2), "dense": Target(share=0.85)},
    ((20, 64, 64, 1), 32): {"regression": Target(4)},
    ((20, 64, 64, 1), 256): {"regression": Target(2)},
}

DENSE_TARGETS = {
    Task(networks.perceptron(*widths), batch_size, data, optimiser): target.scaled(factor)
    for optimiser, factor in (("sgd", 1.0), ("adamw", ADAMW_FACTOR))
    for (widths, batch_size), by_data in _WITH_SGD.items()
    for data, target in by_data.items()
    if optimiser == "sgd" or batch_size > 1
}

# The filter gets an input without zeros, so that none of its gain comes from skipping those.
_FILTERED = Task(networks.FILTERED, 128, "dense")

BUNDLE_TARGETS = {
    Task(networks.GUIDE, 32, "mnist"): Target(3),
    Task(networks.GUIDE, 128, "mnist"): Target(3),
    Task(networks.DEPTHWISE, 32, "mnist"): Target(3),
    Task(networks.DEPTHWISE, 128, "mnist"): Target(3),
    Task(networks.LENET, 64, "mnist"): Target(2.5),
    _FILTERED: Target(3),
    Task(networks.THREE_BLOCKS, 64, "photos"): Target(2),
    Task(networks.NORMALISED, 64, "photos"): Target(2),
    Task(networks.ONE_DIMENSIONAL, 64, "signals"): Target(2),
}

TARGETS = DENSE_TARGETS | BUNDLE_TARGETS

YARDSTICKS = {_FILTERED: replace(_FILTERED, net=networks.UNFILTERED)}
"""Tasks that only netsharp runs, to be shown beside another."""
