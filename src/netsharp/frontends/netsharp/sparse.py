"""The connections of `where` bundles, which are sparse matrices in one of four formats.

A script lists their weights by destination and then by source. A model file holds the format's arrays, and
writing it as a script chooses the format again. So a filter must get the same format in every release, and
the figures that choose it can never change.
"""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from netsharp import graph as g
from netsharp.forking import cached_property
from netsharp.frontends.netsharp.bundles import MASK, WEIGHTS, Trainable, Weighted, flattened
from netsharp.frontends.netsharp.filters import Edges
from netsharp.graph import BATCH, Array, Node

Part = TypeVar("Part")

_SOURCES, _PLACES = "sources", "places"
_BLOCK = 16
"""The number of destinations that share one list of sources. They fill the widest vector."""
_COST_IN_A_BLOCK, _COST_IN_A_LIST = 1.6, 4.5
"""The cost of a weight, as measured at batches of 16 to 128. In the masked product it is 1."""
_RATIO_IN_A_TIER = 4
"""The largest ratio between the numbers of edges of two destinations in one tier."""
_LEAST_GAIN_OF_TIERS, _LEAST_COST_FOR_TIERS = 2, 100_000


@dataclass(frozen=True)
class _Sparse(Weighted):
    """What the four formats share: the edges that a filter kept, and a cost by which to choose."""

    kept: Edges

    @property
    def count(self) -> int:
        return int(self.kept.degrees.sum(dtype=np.int64))

    @property
    @abstractmethod
    def cost(self) -> float:
        """The cost of a row, counted in weights of the masked product."""

    def scaled(self, numbers: Array, factor: Array, shift: Array) -> tuple[Array, Array]:
        sources, nodes = self.kept.source_of_each(), len(self.kept.degrees)
        destinations = np.repeat(np.arange(nodes), self.kept.degrees)
        return numbers * factor[sources], np.bincount(destinations, numbers * shift[sources], nodes)


class MaskedProduct(_Sparse):
    """A dense matrix whose missing edges are held at zero."""

    @property
    def cost(self) -> float:
        return len(self.kept.degrees) * self.kept.sources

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


class EdgeList(_Sparse):
    """Each destination has a row of weights and a row of sources, padded to the longest."""

    @property
    def width(self) -> int:
        return max(1, int(self.kept.degrees.max()))

    @property
    def cost(self) -> float:
        return len(self.kept.degrees) * _COST_IN_A_LIST * self.width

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


class Blocks(_Sparse):
    """Each block of neighbouring destinations has a small product with just the sources that it reads."""

    @cached_property
    def _read(self) -> Array:
        """Whether each block reads each source, as [blocks, sources]."""
        bits = np.bitwise_or.reduceat(self.kept.bits, np.arange(0, len(self.kept.bits), _BLOCK))
        return Edges(self.kept.sources, bits).matrix()

    @property
    def width(self) -> int:
        return max(1, int(self._read.sum(1).max()))

    @property
    def cost(self) -> float:
        return len(self._read) * _BLOCK * _COST_IN_A_BLOCK * self.width

    @cached_property
    def _used(self) -> Array:
        """Whether each place is an edge, as [blocks, destinations, width]."""
        used = np.zeros((len(self._read), _BLOCK, self.width), bool)
        for block, read in enumerate(self._read):
            edges = self.kept.matrix(slice(block * _BLOCK, (block + 1) * _BLOCK))[:, read]
            used[block, : len(edges), : edges.shape[1]] = edges
        return used

    @property
    def parts(self) -> Mapping[str, Trainable]:
        return {WEIGHTS: Trainable((len(self._read), self.width, _BLOCK), (1,))}

    def fixed_parts(self) -> dict[str, Array]:
        listed = np.arange(self.width) < self._read.sum(1)[:, None]
        sources = _spread(self._read.nonzero()[1].astype(np.int32), listed)
        return {_SOURCES: sources, MASK: np.ascontiguousarray(self._used.mT, np.float32)}

    def unpack(self, numbers: Array) -> dict[str, Array]:
        return {WEIGHTS: _spread(numbers, self._used).mT}

    def pack(self, parts: Mapping[str, Array]) -> Array:
        return np.asarray(parts[WEIGHTS].mT[self._used])

    def apply(self, source: Node, parts: Mapping[str, Node]) -> Node:
        read = g.gather(g.matrix_transpose(flattened(source)), parts[_SOURCES])  # [blocks, width, batch]
        sums = g.transpose(g.matrix_transpose(read) @ _masked(parts[WEIGHTS], parts[MASK]), (1, 0, 2))
        return g.slice_axis(g.reshape(sums, (BATCH, len(self._read) * _BLOCK)), 1, 0, len(self.kept.degrees))


class Tiers(_Sparse):
    """Groups destinations by their numbers of edges, so that a few with many don't set the padding of all.

    Each tier takes one of the other formats, and its parts have its number, as in `weights_2`.
    """

    @cached_property
    def _tier_of_each(self) -> Array:
        floors = _RATIO_IN_A_TIER ** np.arange(1, 16)
        return np.unique(np.searchsorted(floors, self.kept.degrees, "right"), return_inverse=True)[1]

    @cached_property
    def _tiers(self) -> list[_Sparse]:
        members = (self._tier_of_each == number for number in range(self._tier_of_each.max() + 1))
        return [_cheapest_whole(Edges(self.kept.sources, self.kept.bits[each])) for each in members]

    @property
    def _tier_of_each_edge(self) -> Array:
        return np.repeat(self._tier_of_each.astype(np.uint8), self.kept.degrees)

    @property
    def cost(self) -> float:
        return sum(tier.cost for tier in self._tiers) + len(self.kept.degrees) * _COST_IN_A_LIST

    @property
    def parts(self) -> Mapping[str, Trainable]:
        return _numbered(tier.parts for tier in self._tiers)

    def fixed_parts(self) -> dict[str, Array]:
        places = np.argsort(np.argsort(self._tier_of_each, kind="stable")).astype(np.int32)
        return _numbered(tier.fixed_parts() for tier in self._tiers) | {_PLACES: places}

    def unpack(self, numbers: Array) -> dict[str, Array]:
        owners = self._tier_of_each_edge
        return _numbered(tier.unpack(numbers[owners == number]) for number, tier in enumerate(self._tiers))

    def pack(self, parts: Mapping[str, Array]) -> Array:
        by_tier = np.concatenate([tier.pack(_of_tier(n, parts)) for n, tier in enumerate(self._tiers)])
        numbers = np.empty_like(by_tier)
        numbers[np.argsort(self._tier_of_each_edge, kind="stable")] = by_tier
        return numbers

    def apply(self, source: Node, parts: Mapping[str, Node]) -> Node:
        sums = [tier.apply(source, _of_tier(number, parts)) for number, tier in enumerate(self._tiers)]
        return g.matrix_transpose(g.gather(g.concat(list(map(g.matrix_transpose, sums)), 0), parts[_PLACES]))


def sparse_connection(kept: Edges) -> Weighted:
    """Chooses the cheapest format for these edges."""
    whole, tiers = _cheapest_whole(kept), Tiers(kept)
    is_ragged = whole.cost > _LEAST_COST_FOR_TIERS and whole.cost > _LEAST_GAIN_OF_TIERS * tiers.cost
    return tiers if is_ragged else whole


def _cheapest_whole(kept: Edges) -> _Sparse:
    return min(MaskedProduct(kept), EdgeList(kept), Blocks(kept), key=lambda form: form.cost)


def _numbered(tiers: Iterable[Mapping[str, Part]]) -> dict[str, Part]:
    return {f"{name}_{number}": part for number, parts in enumerate(tiers) for name, part in parts.items()}


def _of_tier(number: int, parts: Mapping[str, Part]) -> dict[str, Part]:
    ending = f"_{number}"
    return {name.removesuffix(ending): part for name, part in parts.items() if name.endswith(ending)}


def _masked(weights: Node, mask: Node) -> Node:
    """Stops the gradient where there is no edge. Such a weight starts at zero, so it stays there."""
    return g.select(mask > 0, weights, g.stop_gradient(weights))


def _spread(items: Array, places: Array) -> Array:
    result = np.zeros(places.shape, items.dtype)
    result[places] = items
    return result
