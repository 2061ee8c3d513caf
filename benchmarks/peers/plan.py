"""What PyTorch and JAX share: the order of the work, the layout of the data and the starting weights."""

from math import prod
from typing import TypeVar

import numpy as np

from benchmarks.layers import Array, Convolution, Dense, Layer, MaxPool, Nearby, Shape
from benchmarks.peers.setups import GROUPED
from benchmarks.tasks import Task

Value = TypeVar("Value")
_NOT_RISING = ("square", "abs", "softmax")


class Plan:
    def __init__(self, task: Task, switches: frozenset[str]) -> None:
        self.task, self.switches = task, switches
        self.steps = _steps(task.net.layers)
        self.is_flat = len(task.net.input) == 2
        self.weights: list[Array] = []
        """Each layer's [inputs, outputs] or [height, width, inputs, outputs] weight, and then its bias."""
        self.masks: dict[int, Array] = {}
        """By the weight's index. Missing edges start at zero, so only the gradient needs the mask."""

        rng = np.random.default_rng(0)
        for layer, source in task.net.connections():
            if isinstance(layer, Dense | Nearby | Convolution):
                self._add_weights(self._edges(layer, source), layer.activation, rng)

    def planar(self, value: Value, neutral: Value) -> tuple[Value, Value]:
        """For height and width. A signal is an image one pixel high, as PyTorch's channels-last needs."""
        return neutral if self.is_flat else value, value

    def arranged(self, features: Array, channels_last: bool = True) -> Array:
        net = self.task.net
        if not net.convolves:
            return features
        images = features.reshape(len(features), net.input[0], -1, net.input[-1])
        return np.ascontiguousarray(images.transpose(0, 2, 3, 1)) if channels_last else images

    def predictions(self, outputs: Array) -> Array:
        return outputs.argmax(1) if self.task.classifies else outputs[:, 0]

    def parameter_count(self) -> int:
        missing = sum(np.count_nonzero(mask == 0) for mask in self.masks.values())
        return sum(weight.size for weight in self.weights) - int(missing)

    def _edges(self, layer: Dense | Nearby | Convolution, source: Shape) -> Array:
        if isinstance(layer, Dense):
            return np.ones((prod(source), layer.width), bool)
        if isinstance(layer, Nearby):
            return layer.mask(source)
        maps = np.ones((source[0], layer.maps), bool)
        if layer.depthwise:
            blocks = np.eye(source[0], dtype=bool).repeat(layer.maps // source[0], 1)
            maps = maps[:1] if GROUPED in self.switches else blocks
        return np.tile(maps, (*self.planar(layer.kernel, 1), 1, 1))

    def _add_weights(self, edges: Array, activation: str, rng: np.random.Generator) -> None:
        """After Glorot, with twice the variance for a ReLU, as in netsharp."""
        inputs, outputs = edges.shape[-2:]
        fans = edges.sum() / inputs + edges.sum() / outputs
        if not edges.all():
            self.masks[len(self.weights)] = edges.astype(np.float32)
        weight = rng.normal(0, ((4 if activation == "rlinear" else 2) / fans) ** 0.5, edges.shape) * edges
        self.weights += [weight.astype(np.float32), np.zeros(outputs, np.float32)]


def _steps(layers: tuple[Layer, ...]) -> list[tuple[Layer, str]]:
    """Each layer with the activation to apply after it, if any. The last one is left to the loss.

    A rising function commutes with a max pool, and has far fewer values to see after it. So does a bias.
    """
    activations = [*(layer.activation for layer in layers[:-1]), ""]
    for index, layer in enumerate(layers):
        if isinstance(layer, MaxPool) and activations[index - 1] not in _NOT_RISING:
            activations[index - 1 : index + 1] = "", activations[index - 1]
    return list(zip(layers, activations, strict=True))
