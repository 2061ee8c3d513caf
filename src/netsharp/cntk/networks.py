"""Layers and functions as the `net` of an estimator."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.cntk import ops
from netsharp.cntk.composing import chained
from netsharp.cntk.endings import ending, only_renames
from netsharp.cntk.function import Function
from netsharp.cntk.lowering import Lowering
from netsharp.cntk.operations import alias
from netsharp.cntk.stored import Parameter, forgetting_shapes
from netsharp.cntk.variables import Variable, input_variable, walk
from netsharp.cntk.written import as_written
from netsharp.errors import NetsharpError
from netsharp.graph import BATCH, Array, Node, Shape
from netsharp.graph.convolution import Convolve, ImageGradient
from netsharp.graph.elementwise import Elementwise
from netsharp.graph.leaves import State
from netsharp.graph.network import Layer, Network, ParameterRole
from netsharp.graph.products import MatMul
from netsharp.graph.random import ROW_NUMBERS
from netsharp.training.recipes.layered import GivenWeights, NetworkMaker

_ACTIVATIONS = {"Softmax": "softmax", "StableSigmoid": "sigmoid", "ReLU": "rlinear", "Tanh": "tanh"}
"""By their names in Net#, which is how the trainer knows them."""

_tracing = threading.Lock()
"""Fits on several threads may share layers, which learn their sizes while they are traced."""


def maker_for(net: Any) -> NetworkMaker | None:
    """For a layer, a list of layers, a Python function of a variable, or a Function with one input."""
    if (
        isinstance(net, list)
        and net
        and all(callable(layer) or isinstance(layer, list | tuple) for layer in net)
    ):
        return _Maker(lambda x: chained([alias(x), *net]))
    return _Maker(net) if callable(net) and not isinstance(net, type) else None


@dataclass(frozen=True)
class _Maker:
    net: Callable[[Variable], Any]

    @property
    def input_shape(self) -> Shape | None:
        """Of a function that declares it."""
        if not isinstance(self.net, Function):
            return None
        if len(self.net.signature) != 1:
            raise NetsharpError(f"net must have one input, but {self.net} has {len(self.net.signature)}")
        (own,) = self.net.signature
        return own.shape if own.has_shape else None

    def make_network(
        self, row_shape: Shape, classes: int, targets: int, seed: int
    ) -> tuple[Network, GivenWeights, list[Any]]:
        """Weights that were set, loaded or trained start from their values, and the others from the seed."""
        x = input_variable(prod(row_shape), name="features")
        with _tracing, forgetting_shapes():
            sample = ops.reshape(x, self._sample_shape(row_shape))
            result = self.net(sample)
            _check(result, x, classes, targets)
            logits, activation = _last_activation(result.output, classes)
            lowered = Lowering([logits])
            seeds = np.random.default_rng(seed).integers(2**31, size=len(lowered.stored))
            starts = {
                name: y.initializer.draw(y.shape, int(own)) if y.initializer else y.value
                for (name, y), own in zip(lowered.stored.items(), seeds, strict=True)
            }
            written = [*as_written(logits), activation]
            layers, roles = _described(logits, lowered, sample.shape, activation)
        scores = g.reshape(lowered[logits], (BATCH, layers[-1].nodes))
        if ROW_NUMBERS in g.Program({"scores": g.for_prediction([scores])[0]}).inputs:
            raise NetsharpError("net cannot use C.random, since an estimator's predictions must repeat")
        output = g.ACTIVATIONS[activation](scores)
        network = Network(lowered.nodes[x], output, scores, layers, starts, roles=roles)
        return network, _given_weights(network, lowered, starts), written

    def _sample_shape(self, row_shape: Shape) -> Shape:
        own = row_shape if self.input_shape is None else self.input_shape
        keeps_order = min(len(own), len(row_shape)) <= 1 or row_shape in (own, (1, *own))
        if prod(own) != prod(row_shape) or not keeps_order:
            raise NetsharpError(f"net takes samples of shape {own}, but the data's are {row_shape}")
        return own


def _given_weights(network: Network, lowered: Lowering, starts: Mapping[str, Array]) -> GivenWeights:
    """Zeros are where a parameter starts that was given nothing."""
    given = {name for name, x in lowered.stored.items() if not x.initializer and starts[name].any()}
    products = (x for x in g.walk([network.logits]) if isinstance(x.op, MatMul | Convolve | ImageGradient))
    first = next((x for x in products if network.features in g.walk([x])), network.logits)
    before = g.walk([first])
    matrices = {g.name_of(x) for x in before if isinstance(x.op, State) and len(x.shape) > 1}
    is_fixed = bool(matrices) and matrices <= given
    return GivenWeights(
        fix_features=is_fixed,
        are_all=is_fixed and not any(x.initializer for x in lowered.stored.values()),
        meet_raw_values=not any(isinstance(x.op, Elementwise) and BATCH in x.shape for x in before),
    )


def _check(result: Any, x: Variable, classes: int, targets: int) -> None:
    if not isinstance(result, Function) or len(result.outputs) != 1 or result.arguments != (x,):
        raise NetsharpError(
            f"net must give one value, which depends on its input alone; it gave {result!r:.80}"
        )
    if not result.parameters or not result.output.has_batch_axis:
        raise NetsharpError("net must have parameters to learn, and give values for each sample")
    width = prod(result.output.shape)
    if width != (classes or targets) and (classes, width) != (2, 1):
        needed = f"{classes} classes" if classes else f"{targets} targets"
        raise NetsharpError(f"net has {width} outputs, but the data has {needed}; change its last layer")


def _last_activation(output: Variable, classes: int) -> tuple[Variable, str]:
    """What comes before it, and its name. Without a softmax or a sigmoid, a classifier gives logits."""
    last = ending(output, _ACTIVATIONS) or output
    name = _ACTIVATIONS.get(last.op_name) if isinstance(last, Function) else None
    if classes and name == "softmax" and prod(last.shape) == 1:
        raise NetsharpError(
            "net ends in a softmax of one value, which is always 1; give it two, or a sigmoid"
        )
    if name in (("softmax", "sigmoid") if classes else ("sigmoid", "rlinear", "tanh")):
        return last.inputs[0], str(name)
    return output, "linear" if not classes else "softmax" if prod(output.shape) > 1 else "sigmoid"


def _described(
    logits: Variable, lowered: Lowering, sample_shape: Shape, activation: str
) -> tuple[tuple[Layer, ...], dict[str, ParameterRole]]:
    """Each operation that has a matrix or a kernel counts as a layer."""
    users = [x for x in walk([logits]) if isinstance(x, Function)]
    weighted = [x for x in users if any(y.is_parameter and len(y.shape) > 1 for y in x.inputs)]
    weighted = [x for x in weighted if not only_renames(x)]
    roles, layers, size = {}, [Layer("features", sample_shape, 0)], 0
    counted: set[Node] = set()
    for user in users:
        for x in user.inputs:
            if isinstance(x, Parameter) and (name := g.name_of(lowered.nodes[x])) not in roles:
                is_bias = x.name == "b" or (sum(length > 1 for length in x.shape) <= 1 and len(x.shape) != 2)
                is_kernel = user.op_name == "Convolution"
                incoming = () if is_bias else range(1, len(x.shape)) if is_kernel else range(len(x.shape) - 1)
                roles[name] = ParameterRole(tuple(incoming), is_bias, user not in weighted[-1:])
                size += prod(x.shape)
        if user is users[-1] or user in weighted[:-1]:
            new = set(g.walk([lowered[user]])) - counted
            counted |= new
            is_last, work = user is users[-1], sum(map(_multiply_adds, new))
            title = "output" if is_last else f"layer {len(layers)}"
            layers.append(
                Layer(title, user.shape, size, activation if is_last else "linear", (layers[-1].name,), work)
            )
            size = 0
    return tuple(layers), roles


def _multiply_adds(node: Node) -> int:
    if isinstance(node.op, MatMul):
        return abs(prod(node.shape) * node.operands[0].shape[-1])
    if isinstance(node.op, Convolve | ImageGradient):
        return prod(node.operands[1].shape) * prod(slide.count for slide in node.op.slides)
    return 0
