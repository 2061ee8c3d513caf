"""ResNet-18 from weights under PyTorch's names, with the batch norm of frozen layers folded into them."""

from collections.abc import Iterator, Mapping

import numpy as np

from netsharp import graph as g
from netsharp.frontends.vision.assembly import Assembly
from netsharp.graph import Array, Node, Shape, Slide
from netsharp.graph.network import Network

_MEAN, _SPREAD = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
"""Of ImageNet's red, green and blue."""
_EPSILON = 1e-5
_WIDTHS = (64, 128, 256, 512)
_CLASSES = 1000
_NORM_RATE = 0.3
_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


def _blocks() -> Iterator[tuple[int, str, int, int]]:
    """Each block's stage, name, channels and maps. One that widens also halves the size."""
    channels = _WIDTHS[0]
    for stage, maps in enumerate(_WIDTHS, 1):
        yield stage, f"layer{stage}.0", channels, maps
        yield stage, f"layer{stage}.1", maps, maps
        channels = maps


def _norm_after(convolution: str) -> str:
    return convolution.replace("conv", "bn").replace("downsample.0", "downsample.1")


def _shapes() -> dict[str, Shape]:
    filters: dict[str, Shape] = {"conv1": (_WIDTHS[0], 3, 7, 7)}
    for _, block, channels, maps in _blocks():
        filters |= {f"{block}.conv1": (maps, channels, 3, 3), f"{block}.conv2": (maps, maps, 3, 3)}
        if channels != maps:
            filters[f"{block}.downsample.0"] = (maps, channels, 1, 1)
    shapes = {f"{name}.weight": shape for name, shape in filters.items()}
    for name, shape in filters.items():
        shapes |= {f"{_norm_after(name)}.{part}": shape[:1] for part in _NORM_PARTS}
    return shapes | {"fc.weight": (_CLASSES, _WIDTHS[-1]), "fc.bias": (_CLASSES,)}


RESNET18_SHAPES = _shapes()
"""The arrays that its weights must have."""


def resnet18(shape: Shape, weights: Mapping[str, Array]) -> Network:
    """From pixels to ImageNet's classes."""
    assembly = Assembly(shape)
    means = _trunk(assembly, weights, frozen_stages=len(_WIDTHS))
    matrix = assembly.weights("fc/weights", weights["fc.weight"].T, rate_factor=0)
    logits = means @ matrix + assembly.weights("fc/biases", weights["fc.bias"], rate_factor=0)
    return assembly.network(assembly.layer("fc", logits, "softmax"), logits)


def resnet18_trunk(shape: Shape, weights: Mapping[str, Array], frozen_stages: int) -> Network:
    """From pixels to the means of the last maps. The stem, and so many of the four stages, don't learn."""
    assembly = Assembly(shape)
    return assembly.network(_trunk(assembly, weights, frozen_stages))


def _trunk(assembly: Assembly, weights: Mapping[str, Array], frozen_stages: int) -> Node:
    def normalised(name: str, x: Node, stage: int, stride: int = 1) -> Node:
        if stage > frozen_stages:
            return _learning(assembly, weights, name, x, stride)
        maps, biases = _frozen(assembly, weights, name, x, stride)
        return maps + biases

    maps, biases = _frozen(assembly, weights, "conv1", assembly.standardised_pixels(_MEAN, _SPREAD), 2)
    # The bias and the rectifier keep the order of values, so they can wait until there are fewer.
    x = assembly.layer("conv1", g.max_pool(maps, [Slide.over(n, 3, 2, 1) for n in maps.shape[2:]]) + biases)
    for stage, block, channels, width in _blocks():
        stride = width // channels
        inner = assembly.layer(f"{block}.conv1", normalised(f"{block}.conv1", x, stage, stride))
        shortcut = x if stride == 1 else normalised(f"{block}.downsample.0", x, stage, stride)
        x = assembly.layer(block, normalised(f"{block}.conv2", inner, stage) + shortcut)
    return g.reduce_mean(x, (2, 3))


def _frozen(
    assembly: Assembly, weights: Mapping[str, Array], name: str, x: Node, stride: int
) -> tuple[Node, Node]:
    """The maps and their biases, with the batch norm folded in."""
    scale, shift, mean, variance = _norm(weights, name)
    factor = scale / np.sqrt(variance + _EPSILON)
    filters = weights[f"{name}.weight"] * factor.reshape(-1, 1, 1, 1)
    maps = assembly.convolved(x, assembly.weights(f"{name}/filters", filters, rate_factor=0), stride)
    return maps, assembly.weights(f"{name}/biases", shift - mean * factor, rate_factor=0)


def _learning(assembly: Assembly, weights: Mapping[str, Array], name: str, x: Node, stride: int) -> Node:
    filters, (scale, shift, mean, variance) = weights[f"{name}.weight"], _norm(weights, name)
    # Steps in proportion to each layer's filters make the rate independent of how they were trained.
    size = float(np.sqrt(np.square(filters).mean()))
    return g.batch_norm(
        assembly.convolved(x, assembly.weights(f"{name}/filters", filters, size), stride),
        assembly.weights(f"{name}/scale", scale, _NORM_RATE, is_bias=True),
        assembly.weights(f"{name}/shift", shift, _NORM_RATE, is_bias=True),
        (assembly.fixed(f"{name}/mean", mean), assembly.fixed(f"{name}/variance", variance)),
        epsilon=_EPSILON,
    )


def _norm(weights: Mapping[str, Array], convolution: str) -> list[Array]:
    return [weights[f"{_norm_after(convolution)}.{part}"].reshape(1, -1, 1, 1) for part in _NORM_PARTS]
