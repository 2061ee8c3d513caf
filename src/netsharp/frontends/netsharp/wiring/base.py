"""What every kind of bundle provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from netsharp.graph import Array, Node, Shape

WEIGHTS, BIASES, MASK = "weights", "biases", "mask"
"""Names of parts. An array's whole name also has its layer's."""


class Trainable(NamedTuple):
    shape: Shape
    incoming_axes: tuple[int, ...] = ()
    """Those along which the weights of one node or kernel lie."""
    is_bias: bool = False


class Store(ABC):
    """The arrays behind one `Weights` or `Biases` attribute. Stores that are equal can be shared."""

    @property
    @abstractmethod
    def count(self) -> int:
        """How many numbers the attribute has."""

    @property
    @abstractmethod
    def parts(self) -> Mapping[str, Trainable]: ...

    @abstractmethod
    def unpack(self, numbers: Array) -> dict[str, Array]:
        """The parts, from the attribute's numbers."""

    @abstractmethod
    def pack(self, parts: Mapping[str, Array]) -> Array:
        """The attribute's numbers, from the parts."""

    def fixed_parts(self) -> dict[str, Array]:
        """Arrays that training leaves alone. MASK is 1 where WEIGHTS has an edge, and otherwise 0.

        If there are several of each, their names have the same endings.
        """
        return {}


@dataclass(frozen=True)
class Biases(Store):
    nodes: int

    @property
    def count(self) -> int:
        return self.nodes

    @property
    def parts(self) -> Mapping[str, Trainable]:
        return {BIASES: Trainable((self.nodes,), is_bias=True)}

    def unpack(self, numbers: Array) -> dict[str, Array]:
        return {BIASES: numbers}

    def pack(self, parts: Mapping[str, Array]) -> Array:
        return parts[BIASES]


class Wiring(ABC):
    @property
    @abstractmethod
    def edges(self) -> int:
        """How many values the destination's nodes read in all, padding included."""

    @property
    def multiply_adds(self) -> int:
        return 0

    @abstractmethod
    def apply(self, source: Node, parts: Mapping[str, Node]) -> Node:
        """The bundle's contribution, in the shape and order that is natural to compute.

        `source` is in node order, with any shape after its batch axis.
        """

    def in_node_order(self, value: Node) -> Node:
        """Rearrange something that is laid out like the result of `apply`."""
        return value


class Weighted(Wiring, Store):
    @property
    def multiply_adds(self) -> int:
        return self.edges

    @abstractmethod
    def scaled(self, numbers: Array, factor: Array, shift: Array) -> tuple[Array, Array | None] | None:
        """The weights that give for x what `numbers` give for `x * factor + shift`, if there are any.

        With them comes what to add to the layer's biases, unless the bundle has its own.
        """
