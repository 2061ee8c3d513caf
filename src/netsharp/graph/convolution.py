"""Grouped convolution in any number of dimensions, without flipping, and its two gradients.

    images  [rows, groups, channels, *sizes]
    filters [groups, maps, channels, *kernels]
    maps    [rows, groups, maps, *counts]

Each of the three operations takes two of these and gives the third, so they are each other's gradients.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netsharp.graph.layout import reshape
from netsharp.graph.node import Array, Gradients, Node, Op, Shape, batch_axes, require, show_shape
from netsharp.graph.windows import Slide, Slides, check_slides, counts, folded, kernels, unfolded


@dataclass(frozen=True)
class ConvolutionOp(Op, abstract=True):
    slides: Slides
    arity = 2

    def _check(self, operands: Sequence[Node], images: Shape, filters: Shape, maps: Shape) -> None:
        given = " and ".join(show_shape(x.shape) for x in operands)
        fits = (
            all(x.dtype == "float32" and len(x.shape) > 3 for x in operands)
            and not batch_axes(filters)
            and filters == (images[1], maps[2], images[2], *kernels(self.slides))
            and maps == (*images[:2], filters[1], *counts(self.slides))
        )
        require(fits, f"cannot convolve {given} with kernels of {show_shape(kernels(self.slides))}")
        check_slides(self.slides, images[3:])

    def _patches(self, images: Array) -> Array:
        """The cells of every window, as [rows, groups, channels, windows, cells]."""
        cells = int(np.prod(kernels(self.slides)))
        return unfolded(images, self.slides).reshape(*images.shape[:3], -1, cells)


def _product(subscripts: str, a: Array, b: Array) -> Array:
    return np.asarray(np.einsum(subscripts, a, b, optimize=True))


def _flat(array: Array) -> Array:
    return array.reshape(*array.shape[:3], -1)


@dataclass(frozen=True)
class Convolve(ConvolutionOp):
    """Gives maps from images and filters."""

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        images, filters = (x.shape for x in operands)
        maps = (*images[:2], *filters[1:2], *counts(self.slides))
        self._check(operands, images, filters, maps)
        return maps, "float32"

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        images, filters = operands
        return _product("rgcnk,gmck->rgmn", self._patches(images), _flat(filters)).reshape(shape)

    def gradient(self, node: Node, dy: Node) -> Gradients:
        images, filters = node.operands
        return [
            ImageGradient(self.slides, images.shape[3:])(dy, filters),
            FilterGradient(self.slides)(images, dy),
        ]


@dataclass(frozen=True)
class ImageGradient(ConvolutionOp):
    """Gives images from maps and filters. This is the transposed convolution."""

    sizes: Shape

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        maps, filters = (x.shape for x in operands)
        images = (*maps[:2], *filters[2:3], *self.sizes)
        self._check(operands, images, filters, maps)
        return images, "float32"

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        patches = _product("rgmn,gmck->rgcnk", *map(_flat, operands))
        return folded(
            patches.reshape(*shape[:3], *counts(self.slides), *kernels(self.slides)), self.slides, self.sizes
        )

    def gradient(self, node: Node, dy: Node) -> Gradients:
        maps, filters = node.operands
        return [Convolve(self.slides)(dy, filters), FilterGradient(self.slides)(dy, maps)]


@dataclass(frozen=True)
class FilterGradient(ConvolutionOp):
    """Gives filters from images and maps."""

    def infer(self, operands: Sequence[Node]) -> tuple[Shape, str]:
        images, maps = (x.shape for x in operands)
        filters = (*maps[1:3], *images[2:3], *kernels(self.slides))
        self._check(operands, images, filters, maps)
        return filters, "float32"

    def value(self, operands: Sequence[Array], shape: Shape) -> Array:
        images, maps = operands
        return _product("rgcnk,rgmn->gmck", self._patches(images), _flat(maps)).reshape(shape)

    def gradient(self, node: Node, dy: Node) -> Gradients:
        images, maps = node.operands
        return [ImageGradient(self.slides, images.shape[3:])(maps, dy), Convolve(self.slides)(images, dy)]


def convolve_groups(images: Node, filters: Node, slides: Sequence[Slide]) -> Node:
    return Convolve(tuple(slides))(images, filters)


def convolve(images: Node, filters: Node, slides: Sequence[Slide]) -> Node:
    """Convolves [rows, channels, *sizes] with [maps, channels, *kernels] to give [rows, maps, *counts]."""
    rows, *image = images.shape
    maps = convolve_groups(reshape(images, (rows, 1, *image)), reshape(filters, (1, *filters.shape)), slides)
    return reshape(maps, (rows, *maps.shape[2:]))
