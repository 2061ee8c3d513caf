"""What a front end hands over: a graph from features to outputs, and how its weights start."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod

from netsharp.graph.node import Array, Node, Shape, substitute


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
    multiply_adds: int = 0
    """For one row: one for each edge that has a weight, and for each cell of a convolution's windows."""

    @property
    def nodes(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class RandomStart:
    """A parameter that its author gave no values. The trainer chooses a distribution from these facts."""

    fan_in: int
    """Edges into one node of the layer, over all its bundles."""
    fan_out: int
    """Edges out of one node of the source. Both are means where nodes differ."""
    activation: str
    is_bias: bool = False
    mask: str | None = None
    """The state to multiply the random values by. It is 0 where the array has a place but no edge."""


@dataclass(frozen=True)
class ParameterRole:
    """What a trainable array does, whether or not its values were given."""

    incoming_axes: tuple[int, ...]
    """Those along which the weights of one node, or of one kernel, lie. Biases have none."""
    is_bias: bool
    feeds_hidden_layer: bool
    """In any of its uses, if it is shared."""
    rate_factor: float = 1.0
    """Its learning rate, as a multiple of the network's."""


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
    roles: Mapping[str, ParameterRole] = field(default_factory=dict)
    """For all trainable state, by name."""

    @property
    def parameter_count(self) -> int:
        """Places in an array that stand for no edge don't count."""
        return sum(layer.parameters for layer in self.layers)

    @property
    def multiply_adds(self) -> int:
        return sum(layer.multiply_adds for layer in self.layers)

    @property
    def missing_weights(self) -> list[str]:
        """The parameters that have no values yet. A network with none can predict as it is."""
        return [name for name, start in self.starts.items() if isinstance(start, RandomStart)]

    def behind(self, raw: Node, encoded: Node, arrays: Mapping[str, Array]) -> "Network":
        """This network fed with `encoded`, which is made from the new input `raw` and these arrays."""
        source = {self.features: encoded.labelled(self.features.label)}
        output, logits = substitute([self.output, self.logits], source)
        return replace(self, features=raw, output=output, logits=logits, starts={**self.starts, **arrays})
