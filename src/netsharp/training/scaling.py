"""Bringing features to a common size. What is learned here becomes part of the model's graph."""

from dataclasses import dataclass

import numpy as np

from netsharp import graph as g
from netsharp.graph import Array, Node

_OFFSET, _FACTOR = "scaling/offset", "scaling/factor"

_SAMPLE_VALUES = 1 << 19
_FEWEST_SAMPLE_ROWS = 1000
"""Means and deviations come from a sample: they needn't be exact, and all rows would cost several epochs."""
_BLOCK_VALUES = 1 << 16
_FURTHEST = 10
"""No scaled training value is further from 0. A column that is rarely lit has a tiny deviation."""
_RARELY = 0.02
_SMALLEST_SPREAD = 1e-37
"""The reciprocal of less overflows float32."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """`(x - offset) * factor`, for each column. A column that was constant has the factor 0."""

    offset: Array
    factor: Array

    @property
    def keeps_zeros(self) -> bool:
        return not self.offset.any()

    @property
    def arrays(self) -> dict[str, Array]:
        return {_OFFSET: self.offset, _FACTOR: self.factor}

    def apply(self, features: Node) -> Node:
        # A graph with no subtraction lets the back end skip the zeros.
        centred = features if self.keeps_zeros else features - g.state(_OFFSET, self.offset.shape)
        return centred * g.state(_FACTOR, self.factor.shape)


def learn_scaling(features: Array, rows: Array, rng: np.random.Generator) -> Scaling:
    """Standardise each column by the listed rows; but where the data is mostly zeros, only divide."""
    low, high = _column_ranges(features, rows)
    size = max(_FEWEST_SAMPLE_ROWS, _SAMPLE_VALUES // features.shape[1])
    sample = features[rows if len(rows) <= size else np.sort(rng.choice(rows, size, replace=False))]
    lit = (sample != 0).mean(0)
    varies = high - low >= _SMALLEST_SPREAD * _FURTHEST

    offset, spread = np.zeros_like(low), np.maximum(high, -low)
    standardised = varies
    if varies.any() and lit[varies].mean() < 0.5:
        standardised = varies & ((low > 0) | (high < 0))
        ceiling = spread[varies].max()
        if np.median(spread[varies]) >= 0.9 * ceiling:
            # One unit for all, as with pixels. A rarely lit column has not shown how far it can go.
            spread[lit < _RARELY] = ceiling
        else:
            standardised |= varies & (lit >= 0.5)
    if standardised.any():
        columns = sample.compress(standardised, axis=1).astype(np.float64)
        offset[standardised] = columns.mean(0)
        reach = np.maximum(high - offset, offset - low)
        spread[standardised] = np.maximum(columns.std(0), reach[standardised] / _FURTHEST)
    factor = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
    return Scaling(offset.astype(np.float32), factor.astype(np.float32))


def _column_ranges(features: Array, rows: Array) -> tuple[Array, Array]:
    """Each column's least and greatest value, as float64, in one pass over the memory."""
    step = max(1, _BLOCK_VALUES * 4 // features.itemsize // features.shape[1])
    every_row = len(rows) == len(features)
    # Whole blocks are compared with each other, which NumPy vectorises however narrow the rows are.
    low = features[rows[:step]]
    high = low.copy()
    for start in range(step, len(rows), step):
        block = features[start : start + step] if every_row else features.take(rows[start : start + step], 0)
        np.minimum(low[: len(block)], block, out=low[: len(block)])
        np.maximum(high[: len(block)], block, out=high[: len(block)])
    return low.min(0).astype(np.float64), high.max(0).astype(np.float64)
