"""Changing an image's size: by interpolation, or by trading channels for places."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.graph import Array, Node
from netsharp.graph.layout import positive_axis
from netsharp.graph.node import require, show_shape
from netsharp.nn.modules import FunctionModule
from netsharp.nn.shapes import fixed_size, take, unsqueeze
from netsharp.nn.tensors import Tensor, as_node, as_tensor, real

__all__ = ["PixelShuffle", "PixelUnshuffle", "Upsample"]

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3, "nearest": None, "nearest-exact": None}


def resample(x: Node, axis: int, places: Array, weights: Array | None = None) -> Node:
    """Along an axis, result i is the sum over k of `weights[i, k] * x[places[i, k]]`.

    A place past either end stands for that end. Without weights, each result has one place.
    """
    axis = positive_axis(x, axis)
    size, before, after = fixed_size(x, axis), x.shape[:axis], x.shape[axis + 1 :]
    places, times = places.clip(0, size - 1).astype(np.int32), len(places) // size
    if weights is None and np.array_equal(places[:, 0], np.arange(size).repeat(times)):
        spread = g.broadcast(unsqueeze(x, axis + 1), (*before, size, times, *after))
        return g.reshape(spread, (*before, size * times, *after)) if times > 1 else x
    if weights is None:
        return take(x, axis, as_node(places[:, 0]))
    terms = [
        take(x, axis, as_node(places[:, k])) * as_node(weights[:, k].reshape(-1, *[1] * len(after)))
        for k in np.flatnonzero(weights.any(0))
    ]
    return sum(terms[1:], terms[0])


def triangle(distances: Array) -> Array:
    return np.asarray(np.maximum(0, 1 - distances))


def cubic(distances: Array, a: float = -0.75) -> Array:
    """Keys's kernel for cubic convolution."""
    d = distances
    outer = np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, outer)


def taps(
    centres: Array, kernel: Callable[[Array], Array], reach: int, stretch: float = 1.0
) -> tuple[Array, Array]:
    """The places and weights for `resample`, of a kernel that is 0 from `reach` on. Stretched, it blurs."""
    half = math.ceil(reach * stretch)
    places = np.floor(centres).astype(np.int64)[:, None] + np.arange(1 - half, 1 + half)
    weights = kernel(np.abs(places - centres[:, None]) / stretch)
    return places, weights / weights.sum(1, keepdims=True)


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resize the axes after the channels."""
    x = real(input)
    rank, given = len(x.shape) - 2, scale_factor if size is None else size
    require(mode in _RANKS, f"mode must be one of {', '.join(_RANKS)}, not {mode!r}")
    require(rank > 0 and _RANKS[mode] in (None, rank), f"mode={mode!r} cannot resize {show_shape(x.shape)}")
    require((size is None) != (scale_factor is None), "give either size or scale_factor")
    values = given if isinstance(given, Sequence) else [given] * rank
    require(len(values) == rank, f"{given} does not have a value for each of {rank} axes")
    for axis, value in enumerate(values, 2):
        old = fixed_size(x, axis)
        new = math.floor(old * value) if size is None else value
        require(new > 0, f"{given} leaves nothing of {show_shape(x.shape)}")
        # In float32, as PyTorch has it, since rounding decides which place is the nearest.
        step = np.float32(1 / value if size is None and not recompute_scale_factor else old / new)
        counts = np.arange(new, dtype=np.float32)
        if mode.startswith("nearest"):
            x = resample(x, axis, np.floor((counts + 0.5 * (mode != "nearest")) * step)[:, None])
        elif new != old:
            centres = np.linspace(0, old - 1, new) if align_corners else (counts + 0.5) * step - 0.5
            x = resample(
                x, axis, *(taps(centres, cubic, 2) if mode == "bicubic" else taps(centres, triangle, 1))
            )
    return Tensor(x)


class Upsample(FunctionModule):
    function = interpolate


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """[batch, channels * r * r, height, width] as [batch, channels, height * r, width * r]."""
    r, (rows, _, height, width) = upscale_factor, input.shape
    blocks = as_tensor(input).view(rows, -1, r, r, height, width)
    return blocks.permute(0, 1, 4, 2, 5, 3).reshape(rows, -1, height * r, width * r).clone()


class PixelShuffle(FunctionModule):
    function = pixel_shuffle


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    r, (rows, channels, height, width) = downscale_factor, input.shape
    blocks = as_tensor(input).view(rows, channels, height // r, r, width // r, r)
    return blocks.permute(0, 1, 3, 5, 2, 4).reshape(rows, -1, height // r, width // r).clone()


class PixelUnshuffle(FunctionModule):
    function = pixel_unshuffle
