"""Keeping the books on an image network's arrays and layers while its graph is built."""

from math import prod

import numpy as np

from netsharp import graph as g
from netsharp.graph import BATCH, Array, Node, Shape, Slide
from netsharp.graph.network import Layer, Network, ParameterRole


class Assembly:
    def __init__(self, shape: Shape) -> None:
        """`shape` is [channels, height, width]."""
        self._features = g.batch_input("pixels", (prod(shape),))
        self._layers = [Layer("pixels", shape, 0)]
        self._starts: dict[str, Array] = {}
        self._roles: dict[str, ParameterRole] = {}
        self._parameters = self._multiply_adds = 0

    def standardised_pixels(self, mean: Array, spread: Array) -> Node:
        """Both have a value for each channel. Three of them make a grey image a coloured one."""
        image = g.reshape(self._features, (BATCH, *self._layers[0].shape))
        offset = self.fixed("pixels/offset", mean.reshape(-1, 1, 1))
        return (image - offset) * self.fixed("pixels/factor", 1 / spread.reshape(-1, 1, 1))

    def fixed(self, name: str, start: Array) -> Node:
        self._starts[name] = start.astype(np.float32)
        return g.state(name, start.shape)

    def weights(self, name: str, start: Array, rate_factor: float = 1.0, is_bias: bool = False) -> Node:
        """With a rate factor of zero they are frozen."""
        self._parameters += start.size
        frozen = self.fixed(name, start)
        if not rate_factor:
            return frozen
        incoming_axes = () if is_bias else tuple(range(1, start.ndim))
        self._roles[name] = ParameterRole(incoming_axes, is_bias, True, rate_factor)
        return g.parameter(name, start.shape)

    def convolved(self, x: Node, filters: Node, stride: int = 1) -> Node:
        """Padded so that a stride of 1 keeps the size."""
        kernel = filters.shape[-1]
        maps = g.convolve(x, filters, [Slide.over(size, kernel, stride, kernel // 2) for size in x.shape[2:]])
        self._multiply_adds += prod(filters.shape) * prod(maps.shape[2:])
        return maps

    def layer(self, name: str, x: Node, activation: str = "rlinear") -> Node:
        """Ends a layer, which has all the weights and products since the last."""
        sources = (self._layers[-1].name,)
        self._layers.append(
            Layer(name, x.shape[1:], self._parameters, activation, sources, self._multiply_adds)
        )
        self._parameters = self._multiply_adds = 0
        return g.ACTIVATIONS[activation](x)

    def network(self, output: Node, logits: Node | None = None) -> Network:
        logits = output if logits is None else logits
        return Network(
            {"pixels": self._features}, output, logits, tuple(self._layers), self._starts, roles=self._roles
        )
