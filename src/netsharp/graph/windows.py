"""Sliding windows over the last axes of a value: `Unfold` (im2col) and its transpose, `Fold` (col2im)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from netsharp.graph.elementwise import Elementwise
from netsharp.graph.layout import Broadcast, Reshape, Transpose
from netsharp.graph.node import (
    Array,
    Gradients,
    Node,
    Op,
    Shape,
    batch_axes,
    require,
    show_shape,
    walk,
)
from netsharp.graph.reductions import Reduce

MAX_REACH = 2**30
"""How far windows may reach, so that their indices fit in 32 bits."""


@dataclass(frozen=True)
class Slide:
    """How windows move along one axis: cell k of window n is at `first + n * stride + k * dilation`.

    Any cell outside the axis is padding, so `first` is negative when the front is padded.
    """

    kernel: int
    count: int
    stride: int = 1
    first: int = 0
    dilation: int = 1

    def __post_init__(self) -> None:
        positive = min(self.kernel, self.count, self.stride, self.dilation) > 0
        require(positive and max(-self.first, self.stop, self.stride) <= MAX_REACH, f"{self} is impossible")

    @property
    def stop(self) -> int:
        """The position just past the last window's last cell."""
        return self.first + (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    @staticmethod
    def over(size: int, kernel: int, stride: int = 1, padding: int = 0, dilation: int = 1) -> "Slide":
        """Makes as many windows as fit in an axis that is padded at both ends."""
        count = (size + 2 * padding - (kernel - 1) * dilation - 1) // stride + 1
        return Slide(kernel, count, stride, -padding, dilation)


Slides = tuple[Slide, ...]


def counts(slides: Sequence[Slide]) -> Shape:
    return tuple(slide.count for slide in slides)


def kernels(slides: Sequence[Slide]) -> Shape:
    return tuple(slide.kernel for slide in slides)


def check_slides(slides: Slides, sizes: Shape) -> None:
    """Refuses windows that are all padding, so that memory follows the shapes in the graph."""
    fits = 0 < len(slides) == len(sizes) and not batch_axes(sizes)
    require(fits, f"{len(slides)} window axes cannot slide over {show_shape(sizes)}")
    for slide, size in zip(slides, sizes, strict=True):
        overhang = (slide.kernel - 1) * slide.dilation
        inside = slide.first >= -overhang and slide.stop <= size + overhang
        require(inside, f"{slide} has a window that is all padding, on an axis of {size}")


def _cells(slides: Slides, sizes: Shape) -> Iterator[tuple[int, Array, Array]]:
    """Yields each cell of the kernel, the windows in which it is not padding, and its flat places there."""
    windows = np.indices(counts(slides)).reshape(len(slides), -1)
    for number, cell in enumerate(np.ndindex(kernels(slides))):
        steps = zip(slides, windows, cell, strict=True)
        at = np.array([slide.first + n * slide.stride + k * slide.dilation for slide, n, k in steps])
        real = ((at >= 0) & (at < np.array(sizes)[:, None])).all(axis=0)
        yield number, np.flatnonzero(real), np.ravel_multi_index(tuple(at[:, real]), sizes)


def unfolded(x: Array, slides: Slides, padding: float = 0.0) -> Array:
    leading, sizes = x.shape[: -len(slides)], x.shape[-len(slides) :]
    flat = x.reshape(-1, prod(sizes))
    result = np.full((len(flat), prod(counts(slides)), prod(kernels(slides))), padding, x.dtype)
    for cell, windows, places in _cells(slides, sizes):
        result[:, windows, cell] = flat[:, places]
    return result.reshape(*leading, *counts(slides), *kernels(slides))


def folded(cells: Array, slides: Slides, sizes: Shape) -> Array:
    flat = cells.reshape(-1, prod(counts(slides)), prod(kernels(slides)))
    result = np.zeros((len(flat), prod(sizes)), cells.dtype)
    for cell, windows, places in _cells(slides, sizes):
        result[:, places] += flat[:, windows, cell]
    return result.reshape(*cells.shape[: -2 * len(slides)], *sizes)


@dataclass(frozen=True)
class Unfold(Op):
    """Lists every cell of every window: [..., *sizes] becomes [..., *counts, *kernels]."""

    slides: Slides
    padding: float = 0.0

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        (x,) = operands
        check_slides(self.slides, x.shape[-len(self.slides) :])
        require(x.dtype == "float32", "windows slide over reals")
        return (*x.shape[: -len(self.slides)], *counts(self.slides), *kernels(self.slides)), x.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        return unfolded(operands[0], self.slides, self.padding)

    def gradient(self, node: Node, dy: Node) -> Gradients:
        return [Fold(self.slides, node.operands[0].shape[-len(self.slides) :])(dy)]


@dataclass(frozen=True)
class Fold(Op):
    """Sums the cells that lie on each place: [..., *counts, *kernels] becomes [..., *sizes]."""

    slides: Slides
    sizes: Shape

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        (cells,) = operands
        check_slides(self.slides, self.sizes)
        windows = (*counts(self.slides), *kernels(self.slides))
        fits = cells.shape[-len(windows) :] == windows and cells.dtype == "float32"
        require(fits, f"{show_shape(cells.shape)} does not end in the windows {show_shape(windows)}")
        return (*cells.shape[: -len(windows)], *self.sizes), cells.dtype

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        return folded(operands[0], self.slides, self.sizes)

    def gradient(self, node: Node, dy: Node) -> Gradients:
        return [unfold(dy, self.slides)]


def window_views(roots: Sequence[Node]) -> set[Node]:
    """The values that list windows' cells on their way to a reduction, and so need no memory."""
    nodes = walk(roots)
    views: set[Node] = set()
    if not any(isinstance(node.op, Unfold) for node in nodes):
        return views
    for node in nodes:
        passes_on = isinstance(node.op, Reshape | Transpose | Elementwise)
        if isinstance(node.op, Unfold) or (passes_on and not views.isdisjoint(node.operands)):
            views.update([node], (x for x in node.operands if isinstance(x.op, Broadcast)))
    read_elsewhere = {x for y in nodes if not (y in views or isinstance(y.op, Reduce)) for x in y.operands}
    return views - read_elsewhere - set(roots)


def unfold(x: Node, slides: Sequence[Slide], padding: float = 0.0) -> Node:
    return Unfold(tuple(slides), float(padding))(x)
