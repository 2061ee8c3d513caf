"""Checked layers to a graph."""

import operator
from collections.abc import Mapping
from functools import reduce
from math import prod

import numpy as np

from netsharp.frontends.diagnostics import Report
from netsharp.frontends.netsharp.codes import Code
from netsharp.frontends.netsharp.fitting import function_of
from netsharp.frontends.netsharp.layers import CheckedLayer
from netsharp.frontends.netsharp.parameters import Parameter
from netsharp.frontends.netsharp.sharing import Slot
from netsharp.frontends.netsharp.structure import Layers, reaching_output, with_role
from netsharp.graph import ACTIVATIONS, Array, Node, Shape, batch_input, parameter, slice_axis
from netsharp.graph.network import Layer, Network, RandomStart


def refuse_unsupported_bundles(layers: Layers, report: Report) -> None:
    """One error for each kind."""
    kinds = {"all"}
    for layer in layers.values():
        for bundle in layer.bundles:
            if bundle.kind not in kinds:
                kinds.add(bundle.kind)
                message = f"`{bundle.kind}` bundles are not supported yet"
                help = "this version runs networks whose bundles are `all`"
                report.error(Code.UNSUPPORTED, message, bundle.declaration.kind_span, help)


def build_network(
    layers: Layers,
    shapes: Mapping[str, Shape],
    parameters: Mapping[Slot, Parameter],
    is_regression: bool,
    text: str,
) -> Network:
    builder = _Builder(shapes, parameters)
    features = builder.add_inputs([layer.name.text for layer in with_role(layers, "input")])
    reaching = reaching_output(layers)
    hidden = [layer for layer in with_role(layers, "hidden") if layer.name.text in reaching]
    for layer in hidden + with_role(layers, "output"):
        logits, output = builder.add_layer(layer, function_of(layer, shapes[layer.name.text], is_regression))
    return Network(features, output, logits, tuple(builder.layers), builder.starts, text)


class _Builder:
    """Every layer's value is [batch, nodes], in row-major order of its declared shape."""

    def __init__(self, shapes: Mapping[str, Shape], parameters: Mapping[Slot, Parameter]) -> None:
        self.layers: list[Layer] = []
        self.starts: dict[str, Array | RandomStart] = {}
        self._shapes = shapes
        self._parameters = parameters
        self._values: dict[str, Node] = {}
        self._leaves: dict[str, Node] = {}
        self._parameter_count = 0

    def add_inputs(self, names: list[str]) -> Node:
        """The features, of which each input takes the next run."""
        features = batch_input("features", (sum(self._nodes(name) for name in names),))
        start = 0
        for name in names:
            stop = start + self._nodes(name)
            self._values[name] = slice_axis(features, 1, start, stop).labelled(name)
            self.layers.append(Layer(name, self._shapes[name], parameters=0))
            start = stop
        return features if len(names) > 1 else self._values[names[0]]  # a lone input is the leaf itself

    def add_layer(self, layer: CheckedLayer, function: str) -> tuple[Node, Node]:
        """The layer's value before and after its function."""
        name, counted_before = layer.name.text, self._parameter_count
        sources = tuple(bundle.source for bundle in layer.bundles)
        fan_in, fan_out = sum(self._nodes(source) for source in sources), self._nodes(name)
        terms = [
            self._values[source] @ self._leaf(Slot(name, position), RandomStart(fan_in, fan_out, function))
            for position, source in enumerate(sources)
        ]
        terms.append(self._leaf(Slot(name), RandomStart(fan_in, fan_out, function, is_bias=True)))
        total = reduce(operator.add, terms)
        value = self._values[name] = ACTIVATIONS[function](total).labelled(name)
        count = self._parameter_count - counted_before
        self.layers.append(Layer(name, self._shapes[name], count, function, sources))
        return value if function == "linear" else total, value

    def _nodes(self, name: str) -> int:
        return prod(self._shapes[name])

    def _leaf(self, slot: Slot, random_start: RandomStart) -> Node:
        planned = self._parameters[slot]
        if planned.name not in self._leaves:
            self._leaves[planned.name] = parameter(planned.name, planned.shape)
            self._parameter_count += prod(planned.shape)
            self.starts[planned.name] = random_start
            if planned.given:
                # A script lists weights by destination and then by source, which is the transpose of ours.
                by_destination = planned.given.numbers.reshape(planned.shape[::-1])
                self.starts[planned.name] = np.ascontiguousarray(by_destination.T, dtype=np.float32)
        return self._leaves[planned.name]
