"""ResNet-18 from weights under PyTorch's names, with each batch norm folded into its filters."""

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
    def convolved(name: str, x: Node, stage: int, stride: int = 1) -> tuple[Node, Node]:
        filters, biases = _folded(weights, name)
        learns = stage > frozen_stages
        # Folding leaves the layers' sizes far apart, so each takes steps in proportion to its own.
        size = float(np.sqrt(np.square(filters).mean()))
        maps = assembly.convolved(x, assembly.weights(f"{name}/filters", filters, learns * size), stride)
        return maps, assembly.weights(f"{name}/biases", biases, learns * 0.1, is_bias=True)

    def affine(name: str, x: Node, stage: int, stride: int = 1) -> Node:
        maps, biases = convolved(name, x, stage, stride)
        return maps + biases

    maps, biases = convolved("conv1", assembly.standardised_pixels(_MEAN, _SPREAD), 0, stride=2)
    # The bias and the rectifier keep the order of values, so they can wait until there are fewer.
    x = assembly.layer("conv1", g.max_pool(maps, [Slide.over(n, 3, 2, 1) for n in maps.shape[2:]]) + biases)
    for stage, block, channels, width in _blocks():
        stride = width // channels
        inner = assembly.layer(f"{block}.conv1", affine(f"{block}.conv1", x, stage, stride))
        shortcut = x if stride == 1 else affine(f"{block}.downsample.0", x, stage, stride)
        x = assembly.layer(block, affine(f"{block}.conv2", inner, stage) + shortcut)
    return g.reduce_mean(x, (2, 3))


def _folded(weights: Mapping[str, Array], convolution: str) -> tuple[Array, Array]:
    scale, shift, mean, variance = (weights[f"{_norm_after(convolution)}.{part}"] for part in _NORM_PARTS)
    factor = scale / np.sqrt(variance + _EPSILON)
    filters = weights[f"{convolution}.weight"] * factor.reshape(-1, 1, 1, 1)
    return filters, (shift - mean * factor).reshape(-1, 1, 1)
