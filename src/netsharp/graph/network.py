"""What a front end hands over: a graph from inputs to outputs, and how its weights start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

from netsharp.graph.leaves import name_of
from netsharp.graph.node import Array, Node, Shape, substitute


@dataclass(frozen=True)
class Layer:
    """A layer as its author sees it."""

    name: str
    shape: Shape
    parameters: int
    """The number of weights. A shared one counts for the first layer that uses it."""
    activation: str | None = None
    """The activation function, or None for an input."""
    sources: tuple[str, ...] = ()
    multiply_adds: int = 0
    """The work for one row: one for each edge with a weight, and each cell of a convolution's windows."""

    @property
    def nodes(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class RandomStart:
    """A parameter that its author gave no values. The trainer chooses a distribution from these facts."""

    fan_in: int
    """The number of edges into one node of the layer, over all its bundles."""
    fan_out: int
    """The number of edges out of one node of the source. Both are means where nodes differ."""
    activation: str
    is_bias: bool = False
    mask: str | None = None
    """The state to multiply the random values by. It is 0 where the array has a place but no edge."""


@dataclass(frozen=True)
class ParameterRole:
    """What a trainable array does, whether or not its values were given."""

    incoming_axes: tuple[int, ...]
    """The axes along which the weights of one node, or of one kernel, lie. Biases have none."""
    is_bias: bool
    """Whether it is a bias, a scale or anything else but a layer's weights. These don't decay."""
    feeds_hidden_layer: bool
    """Whether it does so in any of its uses, if it is shared."""
    rate_factor: float = 1.0
    """Its learning rate, as a multiple of the network's."""


@dataclass(frozen=True, eq=False)
class Network:
    inputs: Mapping[str, Node]
    """The leaves that the data feeds, by name."""
    output: Node
    """The answers after the activation, as [batch, outputs]."""
    logits: Node
    """The answers before the activation, from which losses are computed."""
    layers: tuple[Layer, ...]
    """The layers, each after its sources, with the output layer last."""
    starts: Mapping[str, Array | RandomStart]
    """The first value of all the state, by name."""
    source: str | None = None
    """The Net# script, if there was one."""
    roles: Mapping[str, ParameterRole] = field(default_factory=dict)
    """The role of all the trainable state, by name."""

    @property
    def features(self) -> Node:
        """The input of a network that has only one."""
        (only,) = self.inputs.values()
        return only

    @property
    def parameter_count(self) -> int:
        """The number of weights. Places in an array that stand for no edge don't count."""
        return sum(layer.parameters for layer in self.layers)

    @property
    def multiply_adds(self) -> int:
        return sum(layer.multiply_adds for layer in self.layers)

    @property
    def missing_weights(self) -> list[str]:
        """The parameters that have no values yet. A network with none can predict as it is."""
        return [name for name, start in self.starts.items() if isinstance(start, RandomStart)]

    def behind(self, raw: Sequence[Node], encoded: Sequence[Node], arrays: Mapping[str, Array]) -> "Network":
        """Returns this network fed with `encoded`, which are made from the inputs `raw` and these arrays."""
        pairs = zip(self.inputs.values(), encoded, strict=True)
        sources = {x: y.labelled(x.label) if x.label else y for x, y in pairs}
        output, logits = substitute([self.output, self.logits], sources)
        inputs, starts = {name_of(x): x for x in raw}, {**self.starts, **arrays}
        return replace(self, inputs=inputs, output=output, logits=logits, starts=starts)

    def with_rate_factors(self, factors: Mapping[str, float]) -> "Network":
        """Returns this network with other learning rates for the named parameters."""
        roles = {name: replace(role, rate_factor=factors.get(name, 1.0)) for name, role in self.roles.items()}
        return replace(self, roles=roles)
