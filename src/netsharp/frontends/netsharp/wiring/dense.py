"""`all` and `where` bundles. A script lists their weights by destination and then by source."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from netsharp import graph as g
from netsharp.frontends.netsharp.filters import Edges
from netsharp.frontends.netsharp.wiring.base import MASK, WEIGHTS, Trainable, Weighted
from netsharp.graph import BATCH, Array, Node

MOST_LISTED_FRACTION = 0.15
"""An edge list beats the masked product while it has, with its padding, at most this share of the pairs."""
_SOURCES = "sources"


def flattened(value: Node) -> Node:
    return g.reshape(value, (BATCH, prod(value.shape[1:])))


@dataclass(frozen=True)
class Full(Weighted):
    sources: int
    destinations: int

    @property
    def count(self) -> int:
        return self.sources * self.destinations

    @property
    def edges(self) -> int:
        return self.count

    @property
    def parts(self) -> Mapping[str, Trainable]:
        return {WEIGHTS: Trainable((self.sources, self.destinations), (0,))}

    def unpack(self, numbers: Array) -> dict[str, Array]:
        return {WEIGHTS: numbers.reshape(self.destinations, self.sources).T}

    def pack(self, parts: Mapping[str, Array]) -> Array:
        return parts[WEIGHTS].T.ravel()

    def apply(self, source: Node, parts: Mapping[str, Node]) -> Node:
        return flattened(source) @ parts[WEIGHTS]

    def scaled(self, numbers: Array, factor: Array, shift: Array) -> tuple[Array, Array]:
        matrix = numbers.reshape(self.destinations, self.sources)
        return (matrix * factor).ravel(), matrix @ shift


@dataclass(frozen=True)
class _Filtered(Weighted):
    kept: Edges

    @property
    def count(self) -> int:
        return int(self.kept.degrees.sum(dtype=np.int64))

    @property
    def edges(self) -> int:
        return self.count

    def scaled(self, numbers: Array, factor: Array, shift: Array) -> tuple[Array, Array]:
        sources, nodes = self.kept.source_of_each(), len(self.kept.degrees)
        destinations = np.repeat(np.arange(nodes), self.kept.degrees)
        return numbers * factor[sources], np.bincount(destinations, numbers * shift[sources], nodes)


class MaskedProduct(_Filtered):
    @property
    def parts(self) -> Mapping[str, Trainable]:
        return {WEIGHTS: Trainable((self.kept.sources, len(self.kept.degrees)), (0,))}

    def fixed_parts(self) -> dict[str, Array]:
        return {MASK: np.ascontiguousarray(self.kept.matrix().T, np.float32)}

    def unpack(self, numbers: Array) -> dict[str, Array]:
        return {WEIGHTS: _spread(numbers, self.kept.matrix()).T}

    def pack(self, parts: Mapping[str, Array]) -> Array:
        return np.asarray(parts[WEIGHTS].T[self.kept.matrix()])

    def apply(self, source: Node, parts: Mapping[str, Node]) -> Node:
        return flattened(source) @ _masked(parts[WEIGHTS], parts[MASK])


class EdgeList(_Filtered):
    """Each destination has a row of weights and a row of sources, padded to the longest."""

    @property
    def width(self) -> int:
        return max(1, int(self.kept.degrees.max()))

    @property
    def _used(self) -> Array:
        return np.arange(self.width) < self.kept.degrees[:, None]

    @property
    def parts(self) -> Mapping[str, Trainable]:
        return {WEIGHTS: Trainable((len(self.kept.degrees), self.width), (1,))}

    def fixed_parts(self) -> dict[str, Array]:
        used = self._used
        sources = {_SOURCES: _spread(self.kept.source_of_each(), used)}
        return sources if used.all() else sources | {MASK: used.astype(np.float32)}

    def unpack(self, numbers: Array) -> dict[str, Array]:
        return {WEIGHTS: _spread(numbers, self._used)}

    def pack(self, parts: Mapping[str, Array]) -> Array:
        return np.asarray(parts[WEIGHTS][self._used])

    def apply(self, source: Node, parts: Mapping[str, Node]) -> Node:
        weights = _masked(parts[WEIGHTS], parts[MASK]) if MASK in parts else parts[WEIGHTS]
        read = g.gather(g.matrix_transpose(flattened(source)), parts[_SOURCES])  # [nodes, width, batch]
        return g.matrix_transpose(g.reduce_sum(read * g.reshape(weights, (*weights.shape, 1)), 1))


def filtered(kept: Edges) -> Weighted:
    listed = EdgeList(kept)
    return listed if listed.width <= MOST_LISTED_FRACTION * kept.sources else MaskedProduct(kept)


def _masked(weights: Node, mask: Node) -> Node:
    """Where there is no edge, a weight starts at zero and gets no gradient, so no product is needed."""
    return g.select(mask > 0, weights, g.stop_gradient(weights))


def _spread(items: Array, places: Array) -> Array:
    result = np.zeros(places.shape, items.dtype)
    result[places] = items
    return result
