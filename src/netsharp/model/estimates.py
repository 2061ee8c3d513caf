"""A measure with its uncertainty, which comes from the luck of which rows were scored.

Each row has an *influence*: about how far the measure would move without it. The squares add up to the
measure's variance. That needs no resampling, and serves for rows in groups and for two models' difference.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from netsharp.graph import Array

_Z = 1.96
"""Intervals are of 95%."""
FEWEST_GROUPS = 5
"""Fewer say too little of how groups differ, and one says nothing."""


def are_too_few(groups: Array | None) -> bool:
    return groups is not None and len(np.unique(groups)) < FEWEST_GROUPS


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    influences: Callable[[], Array]
    trials: float | None = None
    """For a measure from 0 to 1: the most independent trials that it may be worth. A loss has None."""

    @staticmethod
    def of_mean(values: Array, trials: float | None = None) -> "Estimate":
        mean = float(values.mean(dtype=np.float64))
        return Estimate(mean, lambda: (values - mean) / len(values), trials)

    @staticmethod
    def averaged(each: Sequence["Estimate"]) -> "Estimate":
        value = math.fsum(x.value for x in each) / len(each)
        return Estimate(value, lambda: np.mean([x.influences() for x in each], 0), each[0].trials)

    def root(self) -> "Estimate":
        root = math.sqrt(self.value)
        return Estimate(root, lambda: self.influences() / (2 * root or 1))

    def interval(self, groups: Array | None) -> tuple[float, float]:
        """Where the measure on endless such rows lies. Rows of one group count as one piece of evidence."""
        each = self.influences()
        parts, value = _by_group(each, groups), self.value
        variance, z = _variance(parts), _critical_value(parts)
        if self.trials is not None:
            # Alike rows in a group are worth fewer trials, and the spread of a few groups is itself unsure.
            kept = min(1, _variance(each) / variance) if variance else len(parts) / len(each)
            trials = min(self.trials * kept, value * (1 - value) / variance if variance else math.inf)
            return _wilson(value, trials * (_critical_value(each) / z) ** 2)
        if not (variance and value):
            return value, value
        # A loss has a long tail, which a sample mostly misses, so the truth is likelier above (Hall, 1992).
        skew = float(np.sum(parts**3)) / variance**1.5
        shift, error = max(0, skew) * (2 * z * z + 1) / 6, math.sqrt(variance) / value
        return value * math.exp(-z * error), value * (1 + (z + shift) * error + (z * error) ** 2 / 2)

    def margin_from(self, other: "Estimate", groups: Array | None) -> float:
        """How far apart luck may put this and another of the same rows."""
        parts = _by_group(self.influences() - other.influences(), groups)
        return _critical_value(parts) * math.sqrt(_variance(parts))


def _by_group(influences: Array, groups: Array | None) -> Array:
    if groups is None:
        return influences.astype(np.float64, copy=False)
    return np.bincount(np.unique(groups, return_inverse=True)[1], influences)


def _variance(parts: Array) -> float:
    return float(np.square(parts).sum()) * len(parts) / max(1, len(parts) - 1)


def _critical_value(parts: Array) -> float:
    """Student's t, to within 2% from four parts."""
    freedom = max(1, len(parts) - 1)
    return _Z + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3


def _wilson(share: float, trials: float) -> tuple[float, float]:
    pull = _Z * _Z / max(trials, 1)
    middle, reach = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull * pull / 4)
    return max(0, min(share, (middle - reach) / (1 + pull))), min(
        1, max(share, (middle + reach) / (1 + pull))
    )
