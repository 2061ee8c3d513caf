"""The scaling between the user's units and a network's. It is part of the graph; training sets its arrays."""

from dataclasses import dataclass

import numpy as np

from netsharp import graph as g
from netsharp.graph import Array, Node

OFFSET, FACTOR, BIN_EDGES = "scaling/offset", "scaling/factor", "scaling/bin edges"
FILLS = "scaling/fills"
TARGET_OFFSET, TARGET_SPREAD = "scaling/target offset", "scaling/target spread"
_BLURRING_RATIO = 1 << 14
"""Where the offset is this many times the spread, float32 has under a thousand values within the spread."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """Computes `(x - offset) * factor` for each column. A column that was constant has the factor 0."""

    offset: Array
    factor: Array
    edges: Array | None = None
    """The bins' edges, if x is first replaced by the number of its column's edges that lie below it.

    [columns, a power of two]. Each row has a place that is not read, then its edges in order, and then the
    largest float32 as padding.
    """

    @property
    def keeps_zeros(self) -> bool:
        return not self.offset.any()

    @property
    def arrays(self) -> dict[str, Array]:
        bins = {} if self.edges is None else {BIN_EDGES: self.edges.reshape(-1)}
        return {OFFSET: self.offset, FACTOR: self.factor, **bins}

    def apply(self, features: Node) -> Node:
        if self.edges is not None:
            features = _bin_numbers(features, *self.edges.shape)
        # A graph with no subtraction lets the back end skip the zeros.
        centred = features if self.keeps_zeros else features - g.state(OFFSET, self.offset.shape)
        return centred if np.all(self.factor == 1) else centred * g.state(FACTOR, self.factor.shape)


@dataclass(frozen=True, eq=False)
class Fills:
    """The value that stands in for a gap in each column."""

    values: Array

    @property
    def arrays(self) -> dict[str, Array]:
        return {FILLS: self.values}

    def apply(self, features: Node, in_training: bool) -> Node:
        filled = g.fill_gaps(features, g.state(FILLS, self.values.shape))
        return filled if in_training else g.when_training(features, filled)


def is_blurring(offset: Array, spread: Array) -> bool:
    """Whether float32 would blur labels that lie so near to so large a number."""
    return bool(np.any((np.abs(offset) / _BLURRING_RATIO > spread) & (spread > 0)))


def in_label_units(answers: Node, shape: tuple[int, ...]) -> Node:
    """Undo the scaling of the targets, by TARGET_SPREAD and TARGET_OFFSET."""
    return answers * g.state(TARGET_SPREAD, shape) + g.state(TARGET_OFFSET, shape)


def take_columns(features: Node, positions: Node) -> Node:
    """Compute `features[:, positions]`, for a list of positions."""
    return g.transpose(g.gather(g.transpose(features, (1, 0)), positions), (1, 0))


def _bin_numbers(features: Node, columns: int, places: int) -> Node:
    """Find each value's bin, by a binary search among its column's edges."""
    edges, first = g.state(BIN_EDGES, (columns * places,)), g.iota(columns) * places
    found = g.broadcast(first, features.shape)
    for level in reversed(range(places.bit_length() - 1)):
        further = found + (1 << level)
        found = g.select(g.gather(edges, further) < features, further, found)
    return g.cast(found - first, "float32")
