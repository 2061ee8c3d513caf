"""`all` bundles. A script lists their weights by destination and then by source."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from netsharp import graph as g
from netsharp.frontends.netsharp.wiring.base import WEIGHTS, Trainable, Weighted
from netsharp.graph import BATCH, Array, Node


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
