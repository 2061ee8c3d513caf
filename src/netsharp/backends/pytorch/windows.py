"""Sliding windows and convolutions in PyTorch's terms."""

from collections.abc import Sequence
from math import prod
from operator import getitem

import numpy as np
import torch
from torch.nn.functional import pad

from netsharp.backends.pytorch.fx_builder import FxBuilder, Value
from netsharp.graph import Array, Node, Shape
from netsharp.graph.convolution import ConvolutionOp, Convolve, ImageGradient
from netsharp.graph.windows import Slide, Slides, counts, kernels

_CONVOLUTIONS = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}


def unfold(x: Value, slides: Slides, sizes: Shape, padding: float = 0.0) -> Value:
    x = _padded(x, _margins(slides, sizes), padding)
    for slide in slides:  # each adds an axis at the end, so the next to slide over is in the same place
        x = x.unfold(-len(slides), (slide.kernel - 1) * slide.dilation + 1, slide.stride)
        x = x[..., :: slide.dilation] if slide.dilation > 1 else x
    return x


def fold(builder: FxBuilder, cells: Value, slides: Slides, sizes: Shape) -> Value:
    """Lowers `Fold` as a gather. A GPU that added cells where they fall would vary their order."""
    rank = len(slides)
    for done, (slide, size) in enumerate(zip(slides, sizes, strict=True)):
        # The first count and the first kernel that are left become a size, after those that are done.
        line = cells.movedim((done - 2 * rank, -rank), (-2, -1)).flatten(-2)
        if slide.stride == slide.kernel and slide.dilation == 1:
            cells = _cropped(line, _margins([slide], (size,)))
        else:
            cells = pad(line, (0, 1))[..., builder.table(_cells_on_places(slide, size))].sum(-1)
    return cells


def _cells_on_places(slide: Slide, size: int) -> Array:
    """The [size, most] numbers of the flattened cells on each place, padded with one past the last."""
    past = slide.count * slide.kernel
    offsets = np.arange(size)[:, None] - slide.first - np.arange(slide.kernel) * slide.dilation
    windows, rest = np.divmod(offsets, slide.stride)
    is_real = (rest == 0) & (windows >= 0) & (windows < slide.count)
    cells = np.sort(np.where(is_real, windows * slide.kernel + np.arange(slide.kernel), past))
    return cells[:, : max(1, is_real.sum(1).max())]


def convolution(builder: FxBuilder, node: Node, a: Value, b: Value) -> Value:
    """Lowers a convolution or either of its gradients."""
    op, (first, second) = node.op, (x.shape for x in node.operands)
    assert isinstance(op, ConvolutionOp)
    images = node.shape if isinstance(op, ImageGradient) else first
    filters = second if isinstance(op, Convolve | ImageGradient) else node.shape
    if len(op.slides) not in _CONVOLUTIONS:
        return _through_patches(builder, op, a, b, images).reshape(builder.shape(node.shape))

    rows, groups, channels, *sizes = images
    margins, paddings = _split_padding(op.slides, tuple(sizes))
    geometry = [slide.stride for slide in op.slides], paddings, [slide.dilation for slide in op.slides]

    def gradient(of: int, maps: Value, pixels: Value, weights: Value) -> Value:
        rest = (None, *geometry, False, [0] * len(sizes), groups, [of == 0, of == 1, False])
        backward = torch.ops.aten.convolution_backward.default
        return builder.call(getitem, builder.call(backward, maps, pixels, weights, *rest), of)

    if isinstance(op, ImageGradient):
        padded = [size + before + after for size, (before, after) in zip(sizes, margins, strict=True)]
        shaped = a.new_empty(1).expand(builder.shape([rows, groups * channels, *padded]))
        result = _cropped(gradient(0, a.flatten(1, 2), shaped, b.flatten(0, 1)), margins)
    elif isinstance(op, Convolve):
        convolve = _CONVOLUTIONS[len(sizes)]
        result = convolve(_padded(a.flatten(1, 2), margins), b.flatten(0, 1), None, *geometry, groups)
    else:
        shaped = a.new_empty(1).expand([prod(filters[:2]), *filters[2:]])
        result = gradient(1, b.flatten(1, 2), _padded(a.flatten(1, 2), margins), shaped)
    return result.reshape(builder.shape(node.shape))


def _through_patches(builder: FxBuilder, op: ConvolutionOp, a: Value, b: Value, images: Shape) -> Value:
    """Convolves by unfolding, for more dimensions than PyTorch's convolutions have."""
    slides, sizes = op.slides, images[3:]
    if isinstance(op, ImageGradient):
        cells = torch.einsum("rgmn,gmck->rgcnk", a.flatten(3), b.flatten(3))
        shape = builder.shape([*images[:3], *counts(slides), *kernels(slides)])
        return fold(builder, cells.reshape(shape), slides, sizes)
    patches = unfold(a, slides, sizes).flatten(-len(slides)).flatten(3, -2)
    subscripts = "rgcnk,gmck->rgmn" if isinstance(op, Convolve) else "rgcnk,rgmn->gmck"
    return torch.einsum(subscripts, patches, b.flatten(3))


def _split_padding(slides: Slides, sizes: Shape) -> tuple[list[tuple[int, int]], list[int]]:
    """Splits padding into margins to add beforehand, and even padding that the convolution does itself."""
    margins, paddings = _margins(slides, sizes), [0] * len(slides)
    for axis, (slide, size) in enumerate(zip(slides, sizes, strict=True)):
        reach = (slide.kernel - 1) * slide.dilation + 1
        if slide.first <= 0 and (size - 2 * slide.first - reach) // slide.stride + 1 == slide.count:
            margins[axis], paddings[axis] = (0, 0), -slide.first
    return margins, paddings


def _margins(slides: Sequence[Slide], sizes: Shape) -> list[tuple[int, int]]:
    """What the windows reach before and after each axis. It is negative where they leave cells out."""
    return [(-slide.first, slide.stop - size) for slide, size in zip(slides, sizes, strict=True)]


def _padded(x: Value, margins: Sequence[tuple[int, int]], value: float = 0.0) -> Value:
    widths = [width for margin in reversed(margins) for width in margin]
    return pad(x, widths, value=value) if any(widths) else x


def _cropped(x: Value, margins: Sequence[tuple[int, int]]) -> Value:
    return _padded(x, [(-before, -after) for before, after in margins])
