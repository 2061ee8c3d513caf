"""Lowering, which builds the graph of a script whose shapes are known."""

import operator
from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from netsharp import graph as g
from netsharp.frontends.netsharp.bundles import BIASES, MASK, WEIGHTS, flattened
from netsharp.frontends.netsharp.semantics import CheckedLayer, Slot, with_role
from netsharp.frontends.netsharp.shapes import Plan
from netsharp.graph import ACTIVATIONS, Array, Node
from netsharp.graph.network import Layer, Network, ParameterRole, RandomStart


def build_network(plan: Plan, text: str) -> Network:
    builder = _Builder(plan)
    features = builder.add_inputs([layer.name.text for layer in with_role(plan.layers, "input")])
    for layer in plan.computed_layers:
        logits, output = builder.add_layer(layer)
    inputs = {g.name_of(features): features}
    return Network(inputs, output, logits, tuple(builder.layers), builder.starts, text, builder.roles)


class _Builder:
    """Builds layer after layer. Each value is in node order, and keeps its computed shape while it can."""

    def __init__(self, plan: Plan) -> None:
        self.layers: list[Layer] = []
        self.starts: dict[str, Array | RandomStart] = {}
        self.roles: dict[str, ParameterRole] = {}
        self._plan = plan
        self._values: dict[str, Node] = {}
        self._leaves: dict[Slot, dict[str, Node]] = {}
        self._parameter_count = 0

    def add_inputs(self, names: list[str]) -> Node:
        """Returns the features, of which each input takes the next run of columns."""
        features = g.batch_input("features", (sum(self._nodes(name) for name in names),))
        start = 0
        for name in names:
            stop = start + self._nodes(name)
            self._values[name] = g.slice_axis(features, 1, start, stop).labelled(name)
            self.layers.append(Layer(name, self._plan.shapes[name], parameters=0))
            start = stop
        return features if len(names) > 1 else self._values[names[0]]  # a lone input is the leaf itself

    def add_layer(self, layer: CheckedLayer) -> tuple[Node, Node]:
        """Returns the layer's value before and after its activation function."""
        name, counted_before = layer.name.text, self._parameter_count
        function, nodes = self._plan.function_of(layer), self._nodes(name)
        sources = tuple(bundle.source for bundle in layer.bundles)
        connections = [self._plan.connections[Slot(name, position)] for position in range(len(sources))]
        multiply_adds = sum(connection.multiply_adds for connection in connections)
        start = RandomStart(_per_node(multiply_adds, nodes), nodes, function)
        terms = []
        for position, (source, connection) in enumerate(zip(sources, connections, strict=True)):
            slot, fan_out = Slot(name, position), _per_node(connection.multiply_adds, self._nodes(source))
            parts = (
                self._parts(slot, replace(start, fan_out=fan_out)) if slot in self._plan.parameters else {}
            )
            terms.append(connection.apply(self._values[source], parts))

        needs_rows = layer.has_biases or layer.role == "output" or function == "softmax"
        reorders_last = len(terms) == 1 and not needs_rows  # so that the function can fuse with the bundle
        if not reorders_last:
            terms = [link.in_node_order(term) for link, term in zip(connections, terms, strict=True)]
            terms = [flattened(term) if needs_rows else g.reshape(term, terms[0].shape) for term in terms]
        if layer.has_biases:
            terms.append(self._parts(Slot(name), start)[BIASES])
        total = reduce(operator.add, terms)
        value = ACTIVATIONS[function](total).labelled(name)
        self._values[name] = connections[0].in_node_order(value) if reorders_last else value
        count = self._parameter_count - counted_before
        self.layers.append(Layer(name, self._plan.shapes[name], count, function, sources, multiply_adds))
        return value if function == "linear" else total, value

    def _nodes(self, name: str) -> int:
        return prod(self._plan.shapes[name])

    def _parts(self, slot: Slot, random_start: RandomStart) -> dict[str, Node]:
        planned = self._plan.parameters[slot]
        if planned.slot not in self._leaves:
            self._declare(slot, random_start)
        if self._plan.layers[slot.layer].role == "hidden":
            for name in map(planned.name_of, planned.store.parts):
                self.roles[name] = replace(self.roles[name], feeds_hidden_layer=True)
        return self._leaves[planned.slot]

    def _declare(self, slot: Slot, random_start: RandomStart) -> None:
        planned = self._plan.parameters[slot]
        store, leaves = planned.store, self._leaves.setdefault(planned.slot, {})
        self._parameter_count += store.count
        for part, array in store.fixed_parts().items():
            name = planned.name_of(part)
            leaves[part] = g.state(name, array.shape, "int32" if array.dtype == np.int32 else "float32")
            self.starts[name] = array
        given = {}
        if planned.given or not store.count:  # a filter that keeps nothing has no weights to wait for
            given = store.unpack(planned.given.numbers.astype(np.float32) if planned.given else np.zeros(0))
        for part, (shape, incoming_axes, is_bias) in store.parts.items():
            name = planned.name_of(part)
            leaves[part] = g.parameter(name, shape)
            self.roles[name] = ParameterRole(incoming_axes, is_bias, feeds_hidden_layer=False)
            if given:
                self.starts[name] = np.ascontiguousarray(given[part], np.float32)
            else:
                mask = part.replace(WEIGHTS, MASK)
                mask_name = planned.name_of(mask) if mask != part and mask in leaves else None
                self.starts[name] = replace(random_start, is_bias=is_bias, mask=mask_name)


def _per_node(edges: int, nodes: int) -> int:
    return -(-edges // nodes)
