"""CNTK's layers and functions as the `net` of an estimator."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.cntk import ops
from netsharp.cntk.core.functions import Function, alias, chain, final_operation
from netsharp.cntk.core.lowering import Lowering
from netsharp.cntk.digest import as_written
from netsharp.cntk.variables import Variable, input_variable, temporary_shapes
from netsharp.errors import NetsharpError
from netsharp.frontends.networks import check_output, check_repeatable, network_from_graph, output_activation
from netsharp.graph import BATCH, Array, Shape
from netsharp.graph.convolution import Convolve, ImageGradient
from netsharp.graph.elementwise import Elementwise
from netsharp.graph.leaves import State
from netsharp.graph.network import Network
from netsharp.graph.node import batch_axes
from netsharp.graph.products import MatMul
from netsharp.training.recipes.custom import GivenWeights, NetworkMaker

_ACTIVATIONS = {"Softmax": "softmax", "StableSigmoid": "sigmoid", "ReLU": "rlinear", "Tanh": "tanh"}
"""The names in Net# of CNTK's activations, which is how the trainer knows them."""

_tracing = threading.Lock()
"""Fits on several threads may share layers, which learn their sizes while they are traced."""


def maker_for(net: Any) -> NetworkMaker | None:
    """Adapts a layer, a list of layers, a Python function of a variable, or a Function with one input."""
    if (
        isinstance(net, list)
        and net
        and all(callable(layer) or isinstance(layer, list | tuple) for layer in net)
    ):
        return _Maker(lambda x: chain([alias(x), *net]))
    return _Maker(net) if callable(net) and not isinstance(net, type) else None


@dataclass(frozen=True)
class _Maker:
    net: Callable[[Variable], Any]

    @property
    def input_shape(self) -> Shape | None:
        """The shape of a sample, if the net is a Function that declares it."""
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
        with _tracing, temporary_shapes():
            sample = ops.reshape(x, self._sample_shape(row_shape))
            result = self.net(sample)
            _check(result, x, classes, targets)
            last = final_operation(result.output, _ACTIVATIONS) or result.output
            ending = _ACTIVATIONS.get(last.op_name) if isinstance(last, Function) else None
            activation = output_activation(ending, prod(last.shape), classes)
            logits = last.inputs[0] if activation == ending else result.output
            lowered = Lowering([logits])
            seeds = np.random.default_rng(seed).integers(2**31, size=len(lowered.stored))
            starts = {
                name: y.initializer.draw(y.shape, int(own)) if y.initializer else y.value
                for (name, y), own in zip(lowered.stored.items(), seeds, strict=True)
            }
            written = [*as_written(logits), activation]
            shape, width = sample.shape, prod(logits.shape)
        scores = g.reshape(lowered[logits], (BATCH, width))
        parameters = {name for name, y in lowered.stored.items() if y.is_parameter}
        network = network_from_graph([lowered.nodes[x]], scores, activation, starts, parameters)
        check_repeatable(network)
        first, *others = network.layers
        network = replace(network, layers=(replace(first, shape=shape), *others))
        return network, _given_weights(network, lowered, starts), written

    def _sample_shape(self, row_shape: Shape) -> Shape:
        own = row_shape if self.input_shape is None else self.input_shape
        keeps_order = min(len(own), len(row_shape)) <= 1 or row_shape in (own, (1, *own))
        if prod(own) != prod(row_shape) or not keeps_order:
            raise NetsharpError(f"net takes samples of shape {own}, but the data's are {row_shape}")
        return own


def _given_weights(network: Network, lowered: Lowering, starts: Mapping[str, Array]) -> GivenWeights:
    """Finds whether the user gave the first layer's weights. Zeros count as none, being the default."""
    given = {name for name, x in lowered.stored.items() if not x.initializer and starts[name].any()}
    products = (x for x in g.walk([network.logits]) if isinstance(x.op, MatMul | Convolve | ImageGradient))
    first = next((x for x in products if network.features in g.walk([x])), network.logits)
    before = g.walk([first])
    matrices = {g.name_of(x) for x in before if isinstance(x.op, State) and len(x.shape) > 1}
    is_fixed = bool(matrices) and matrices <= given
    return GivenWeights(
        fix_features=is_fixed,
        fix_targets=is_fixed and not any(x.initializer for x in lowered.stored.values()),
        meet_raw_values=not any(isinstance(x.op, Elementwise) and batch_axes(x.shape) for x in before),
    )


def _check(result: Any, x: Variable, classes: int, targets: int) -> None:
    if not isinstance(result, Function) or len(result.outputs) != 1 or result.arguments != (x,):
        raise NetsharpError(
            f"net must give one value, which depends on its input alone; it gave {result!r:.80}"
        )
    if not result.parameters or not result.output.has_batch_axis:
        raise NetsharpError("net must have parameters to learn, and give values for each sample")
    check_output(result.output.shape, classes, targets)
