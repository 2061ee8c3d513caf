"""An ONNX network as a module of `netsharp.nn`, which can be trained further."""

from collections.abc import Callable
from math import prod
from typing import Any

from netsharp import graph as g
from netsharp import nn
from netsharp.frontends.onnx.labels import outputs_to_train
from netsharp.frontends.onnx.lowering import WEIGHT
from netsharp.frontends.onnx.network import OnnxNetwork, Rows
from netsharp.graph import BATCH, Node
from netsharp.graph.indexing import Gather
from netsharp.graph.leaves import Input, State
from netsharp.graph.loops import Carry, Step
from netsharp.graph.node import require, show_shape
from netsharp.graph.padding import STEPS
from netsharp.nn.tensors import as_node, expect_range
from netsharp.wording import listed, quoted


class OnnxModule(nn.Module):
    """Its parameters have the names of the file's weights, and its inputs and outputs their rows first.

    It gives a tensor, or a tuple if the file has several outputs. A file that gives labels gives its logits.
    """

    has_trained_weights = True
    """So its inputs and labels must keep their units."""

    def __init__(
        self, network: OnnxNetwork, outputs: Callable[[Rows], list[Node]] = outputs_to_train
    ) -> None:
        require(not network.fault, network.fault)
        self._network, self._outputs = network, outputs
        self._source_file = network.file.title
        """Errors name this, since no line of the user's is at fault."""
        example = network.example(network.input_shapes(network.trial_size))
        self._attributes: dict[str, str] = {}
        """For each weight's name as state, the attribute that holds it."""
        for name in (name for name in example.arrays if name.startswith(WEIGHT)):
            attribute = name.removeprefix(WEIGHT)
            while hasattr(self, attribute):
                attribute += "_"
            self._attributes[name] = attribute
            self.register_parameter(attribute, nn.Parameter(example.arrays[name]))

    def forward(self, *inputs: nn.Tensor, **named: nn.Tensor) -> Any:
        rows = self._network.on_rows(self._by_name(list(map(as_node, inputs)), named))
        roots = self._outputs(rows)
        # The graph's state becomes the module's tensors. The inputs may have state of their own.
        given = set(g.walk(map(as_node, (*inputs, *named.values()))))
        stored = {
            leaf: getattr(self, self._attributes[name])
            if name.startswith(WEIGHT)
            else nn.Tensor(rows.arrays[name])
            for leaf in g.walk(roots)
            if isinstance(leaf.op, State) and leaf not in given and (name := leaf.op.name)
        }
        roots = g.substitute(roots, {leaf: tensor.node for leaf, tensor in stored.items()})
        for node in set(g.walk(roots)) - given:
            if node.op == Gather() and node.operands[1].shape[:1] == (BATCH,) and _is_outside_loops(node):
                expect_range(node.operands[1], node.operands[0].shape[0], "a lookup in the ONNX network")
        return nn.Tensor(roots[0]) if len(roots) == 1 else tuple(map(nn.Tensor, roots))

    def _by_name(self, inputs: list[Node], named: dict[str, nn.Tensor]) -> dict[str, Node]:
        ports, shapes = self._network.file.inputs, self._network.input_shapes()
        own = {x.op.name: x for x in inputs if isinstance(x.op, Input)}  # the keys of a dict of arrays
        given = own if own.keys() == shapes.keys() else dict(zip(shapes, inputs, strict=False))
        given |= {name: as_node(x) for name, x in named.items()}
        fits = given.keys() == shapes.keys() and len(inputs) + len(named) == len(shapes)
        require(fits, f"it takes an array for each of {listed(list(shapes))}, as in a dict or an .npz file")
        for port in ports:
            x, shape = given[port.name], shapes[port.name]
            if x.shape == (BATCH, prod(shape)):  # a table's row
                x = g.reshape(x, (BATCH, *shape))
            fits = len(x.shape) == 1 + len(shape) and all(
                a in (b, STEPS) for a, b in zip((BATCH, *shape), x.shape, strict=True)
            )
            sizes = ", ".join(map(str, ["batch", *self._network.row_sizes(port)]))
            require(fits, f"the input {quoted(port.name)} must be [{sizes}], not {show_shape(x.shape)}")
            require(
                port.dtype == "float32" or x.dtype != "float32",
                f"{quoted(port.name)} takes integers, not reals",
            )
            given[port.name] = g.cast(x, port.dtype)
        return given


def _is_outside_loops(node: Node) -> bool:
    return not any(isinstance(x.op, Step | Carry) for x in g.walk([node]))
