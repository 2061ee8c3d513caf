"""What a front end hands over: a graph from features to outputs, and how its weights start."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from netsharp.graph.leaves import parameters
from netsharp.graph.node import Array, Node, Shape


@dataclass(frozen=True)
class Layer:
    """A layer as its author sees it."""

    name: str
    shape: Shape
    parameters: int
    """A shared weight counts for the first layer that uses it."""
    activation: str | None = None
    """None for an input."""
    sources: tuple[str, ...] = ()

    @property
    def nodes(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class RandomStart:
    """A parameter that its author gave no values. The trainer chooses a distribution from these facts."""

    fan_in: int
    """Edges into one node of the layer, over all its bundles."""
    fan_out: int
    activation: str
    is_bias: bool = False


@dataclass(frozen=True, eq=False)
class Network:
    features: Node
    """The only input: float32 [batch, features]."""
    output: Node
    """[batch, outputs], after the activation."""
    logits: Node
    """The same before the activation, from which losses are computed."""
    layers: tuple[Layer, ...]
    """Sources before the layers that they feed; the output layer is last."""
    starts: Mapping[str, Array | RandomStart]
    """For all state, by name."""
    source: str | None = None
    """The Net# script, if there was one."""

    @property
    def parameter_count(self) -> int:
        return sum(prod(weight.shape) for weight in parameters([self.output]))
