"""The connection that each kind of bundle makes once its sizes are known.

A connection knows its arrays, its graph, and the order in which a script lists its weights. Those of
`where` bundles are in `sparse.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from math import prod
from typing import NamedTuple

import numpy as np

from netsharp import graph as g
from netsharp.forking import cached_property
from netsharp.frontends.netsharp.windows import DEFAULTS, Attributes, Dimension, Windows
from netsharp.graph import BATCH, Array, Node, Shape

WEIGHTS, BIASES, MASK = "weights", "biases", "mask"
"""The names of a parameter's parts. An array's whole name also has its layer's."""

_KERNEL_BIASES = "kernel_biases"


class Trainable(NamedTuple):
    """One trainable array of a parameter."""

    shape: Shape
    incoming_axes: tuple[int, ...] = ()
    """The axes along which the weights of one node or kernel lie."""
    is_bias: bool = False


class WeightLayout(ABC):
    """How the numbers of a `Weights` or `Biases` attribute lie in arrays. Equal layouts can be shared."""

    @property
    @abstractmethod
    def count(self) -> int:
        """How many numbers the attribute has."""

    @property
    @abstractmethod
    def parts(self) -> Mapping[str, Trainable]: ...

    @abstractmethod
    def unpack(self, numbers: Array) -> dict[str, Array]:
        """Splits the attribute's numbers into the parts."""

    @abstractmethod
    def pack(self, parts: Mapping[str, Array]) -> Array:
        """Lists the parts as the attribute's numbers."""

    def fixed_parts(self) -> dict[str, Array]:
        """Returns the arrays that training leaves alone.

        MASK is 1 where WEIGHTS has an edge, and otherwise 0. If there are several of each, their names have
        the same endings.
        """
        return {}


@dataclass(frozen=True)
class Biases(WeightLayout):
    nodes: int

    @property
    def count(self) -> int:
        return self.nodes

    @property
    def parts(self) -> Mapping[str, Trainable]:
        return {BIASES: Trainable((self.nodes,), is_bias=True)}

    def unpack(self, numbers: Array) -> dict[str, Array]:
        return {BIASES: numbers}

    def pack(self, parts: Mapping[str, Array]) -> Array:
        return parts[BIASES]


class Connection(ABC):
    """The edges from one layer to another."""

    @property
    @abstractmethod
    def edges(self) -> int:
        """How many values the destination's nodes read in all, padding included."""

    @property
    def multiply_adds(self) -> int:
        return 0

    @abstractmethod
    def apply(self, source: Node, parts: Mapping[str, Node]) -> Node:
        """Builds the bundle's contribution, in whatever shape and order is natural to compute.

        `source` is in node order, with any shape after its batch axis.
        """

    def in_node_order(self, value: Node) -> Node:
        """Rearranges a value that is laid out like the result of `apply`."""
        return value


class Weighted(Connection, WeightLayout):
    """A connection with weights, which by default has one for each edge."""

    @property
    def edges(self) -> int:
        return self.count

    @property
    def multiply_adds(self) -> int:
        return self.edges

    @abstractmethod
    def scaled(self, numbers: Array, factor: Array, shift: Array) -> tuple[Array, Array | None] | None:
        """Returns weights that give for x what `numbers` give for `x * factor + shift`, if there are any.

        With them comes what to add to the layer's biases, unless the bundle has its own.
        """


def flattened(value: Node) -> Node:
    return g.reshape(value, (BATCH, prod(value.shape[1:])))


@dataclass(frozen=True)
class Dense(Weighted):
    """An `all` bundle. A script lists its weights by destination and then by source."""

    sources: int
    destinations: int

    @property
    def count(self) -> int:
        return self.sources * self.destinations

    @property
    def parts(self) -> Mapping[str, Trainable]:
        return {WEIGHTS: Trainable((self.sources, self.destinations), (0,))}

    def unpack(self, numbers: Array) -> dict[str, Array]:
        return {WEIGHTS: numbers.reshape(self.destinations, self.sources).T}

    def pack(self, parts: Mapping[str, Array]) -> Array:
        return parts[WEIGHTS].T.ravel()

    def apply(self, source: Node, parts: Mapping[str, Node]) -> Node:
        return flattened(source) @ parts[WEIGHTS]

    def scaled(self, numbers: Array, factor: Array, shift: Array) -> tuple[Array, Array]:
        matrix = numbers.reshape(self.destinations, self.sources)
        return (matrix * factor).ravel(), matrix @ shift


@dataclass(frozen=True)
class Pooling(Connection):
    """A `max pool`, `mean pool` or `response norm` bundle, which has no weights."""

    kind: str
    windows: Windows
    attributes: Attributes

    @property
    def edges(self) -> int:
        return self.windows.nodes * self.windows.cells

    def apply(self, source: Node, parts: Mapping[str, Node]) -> Node:
        images = g.reshape(source, (BATCH, *self.windows.input_shape))
        *leading, last = self.windows.dimensions
        sliding = [*dropwhile(lambda dimension: dimension.kernel == 1, leading), last]
        slides = [dimension.slide for dimension in sliding]
        if self.kind == "max pool":
            return g.max_pool(images, slides)
        if self.kind == "mean pool":
            return g.mean_pool(images, slides)
        alpha, beta, offset, over_full_kernel = (
            self.attributes[name].value if name in self.attributes else DEFAULTS[name]
            for name in ("Alpha", "Beta", "Offset", "AvgOverFullKernel")
        )
        return g.response_norm(images, slides, alpha, beta, offset, bool(over_full_kernel))


class _Axis(NamedTuple):
    """An axis of an array or a value, as one measure of one of a bundle's dimensions."""

    dimension: int
    measure: str
    """The attribute of Dimension that gives its length."""
    length: int


def _lengths(axes: Iterable[_Axis]) -> Shape:
    return tuple(axis.length for axis in axes)


def _permutation(old: Sequence[_Axis], new: Sequence[_Axis]) -> tuple[Shape, list[int]]:
    """Returns the shape to split into, and how to transpose that. Axes of length 1 play no part."""
    old = [axis for axis in old if axis.length > 1]
    return _lengths(old), [old.index(axis) for axis in new if axis.length > 1]


def _rearranged_array(array: Array, old: Sequence[_Axis], new: Sequence[_Axis]) -> Array:
    split, order = _permutation(old, new)
    return array.reshape(split).transpose(order)


def _rearranged(value: Node, old: Sequence[_Axis], new: Sequence[_Axis]) -> Node:
    split, order = _permutation(old, new)
    if order == sorted(order):
        return value
    return g.transpose(g.reshape(value, (BATCH, *split)), [0, *(axis + 1 for axis in order)])


def _has_own_kernels(dimension: Dimension) -> bool:
    """Whether the windows along this dimension differ in their weights."""
    return not dimension.sharing and dimension.count > 1


def _role(dimension: Dimension) -> str:
    """What the dimension is to the graph's convolution, as `Convolution` explains."""
    if dimension.slide == g.Slide(dimension.size, 1, dimension.stride):
        return "channels"
    return "groups" if dimension.kernel == 1 and not dimension.sharing else "sliding"


@dataclass(frozen=True, eq=False)
class Convolution(Weighted):
    """A `convolve` bundle.

    Net# treats every dimension alike, and the graph does not. A dimension that one window covers holds
    *channels*; one with an unshared kernel of 1 holds *groups*; along the others the windows *slide*. So the
    source is read as [batch, groups, channels, *sliding], and the result is [batch, groups, maps, *windows].
    """

    windows: Windows

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Convolution) and self._geometry == other._geometry

    @property
    def _geometry(self) -> list[object]:
        """A description of the windows that is the same however they were written."""
        return [(d.size, d.slide, d.maps, _has_own_kernels(d)) for d in self.windows.dimensions]

    @property
    def kernels(self) -> int:
        return prod(_lengths(self._written_kernels))

    @property
    def count(self) -> int:
        return self.kernels * (self.windows.cells + 1)

    @property
    def edges(self) -> int:
        return self.windows.nodes * self.windows.cells

    @property
    def parts(self) -> Mapping[str, Trainable]:
        maps, channels = self._total("maps"), self._total("size", "channels")
        kernel = _lengths(self._axes("kernel", "sliding"))
        leading = (*self._groups, maps)
        places = tuple(d.count if _has_own_kernels(d) else 1 for d in self._sliding)
        if self._is_dense:
            return {
                WEIGHTS: Trainable((channels, maps), (0,)),
                _KERNEL_BIASES: Trainable((maps,), is_bias=True),
            }
        kernels = leading if self._is_shared else (*leading, *places)
        shape = (*kernels, channels, *kernel)
        return {
            WEIGHTS: Trainable(shape, tuple(range(len(kernels), len(shape)))),
            _KERNEL_BIASES: Trainable(kernels, is_bias=True),
        }

    def unpack(self, numbers: Array) -> dict[str, Array]:
        table = numbers.reshape(self.kernels, -1)
        written = {WEIGHTS: table[:, :-1], _KERNEL_BIASES: table[:, -1]}
        return {
            part: _rearranged_array(written[part], *orders).reshape(self.parts[part].shape)
            for part, orders in self._orders.items()
        }

    def pack(self, parts: Mapping[str, Array]) -> Array:
        columns = [
            _rearranged_array(parts[part], stored, written).reshape(self.kernels, -1)
            for part, (written, stored) in self._orders.items()
        ]
        return np.hstack(columns).ravel()

    def apply(self, source: Node, parts: Mapping[str, Node]) -> Node:
        weights, biases = parts[WEIGHTS], parts[_KERNEL_BIASES]
        by_role = [axis for role in ("groups", "channels", "sliding") for axis in self._axes("size", role)]
        shape = (*self._groups, self._total("size", "channels"), *_lengths(self._axes("size", "sliding")))
        images = g.reshape(_rearranged(source, self._axes("size"), by_role), (BATCH, *shape))
        slides = [dimension.slide for dimension in self._sliding]
        if self._is_dense:
            return images @ weights + biases
        if not self._is_shared:
            return self._apply_unshared(images, weights, slides) + biases
        maps = (g.convolve_groups if self._groups else g.convolve)(images, weights, slides)
        return maps + g.reshape(biases, (*biases.shape, *[1] * len(slides)))

    def _apply_unshared(self, images: Node, weights: Node, slides: Sequence[g.Slide]) -> Node:
        """Multiplies windows of [batch, groups, 1, *windows, channels, *kernel] by broadcast weights."""
        channels, rank = 1 + len(self._groups), len(slides)
        cells = images
        if slides:
            cells = g.unfold(images, slides)
            order = list(range(len(cells.shape)))
            order.insert(channels + rank, order.pop(channels))
            cells = g.transpose(cells, order)
        cells = g.reshape(cells, (*cells.shape[:channels], 1, *cells.shape[channels:]))
        return g.reduce_sum(cells * weights, range(-rank - 1, 0))

    def in_node_order(self, value: Node) -> Node:
        computed = [*self._axes("count", "groups"), *self._axes("maps"), *self._axes("count", "sliding")]
        return _rearranged(value, computed, _by_dimension(self._axes("maps"), self._axes("count")))

    def scaled(self, numbers: Array, factor: Array, shift: Array) -> tuple[Array, None] | None:
        factors, shifts = self._met_by_each_weight(factor), self._met_by_each_weight(shift)
        padded = any(dimension.reads_padding for dimension in self.windows.dimensions)
        if factors is None or shifts is None or (padded and shift.any()):
            return None
        table = numbers.reshape(self.kernels, -1)
        weights, biases = table[:, :-1], table[:, -1]
        return np.column_stack([weights * factors, biases + (weights * shifts).sum(axis=1)]).ravel(), None

    def _met_by_each_weight(self, per_source: Array) -> Array | None:
        """Returns the source's value at each of [kernels, cells], or None if it varies as windows slide."""
        grid = per_source.reshape(self.windows.input_shape)
        corner = grid[tuple(slice(1 if _role(d) == "sliding" else None) for d in self.windows.dimensions)]
        if (grid != corner).any():
            return None
        groups, channels = self._axes("count", "groups"), self._axes("kernel", "channels")
        varying, written = _by_dimension(groups, channels), self._orders[WEIGHTS][0]
        arranged = _rearranged_array(corner, varying, [*groups, *channels])
        axes = [axis for axis in written if axis.length > 1]
        arranged = arranged.reshape([axis.length if axis in varying else 1 for axis in axes])
        return np.broadcast_to(arranged, _lengths(axes)).reshape(self.kernels, -1)

    @cached_property
    def _roles(self) -> list[str]:
        return [_role(dimension) for dimension in self.windows.dimensions]

    def _axes(self, measure: str, role: str | None = None) -> list[_Axis]:
        return [
            _Axis(number, measure, getattr(dimension, measure))
            for number, dimension in enumerate(self.windows.dimensions)
            if role in (None, self._roles[number])
        ]

    def _total(self, measure: str, role: str | None = None) -> int:
        return prod(_lengths(self._axes(measure, role)))

    @property
    def _groups(self) -> Shape:
        """The size of the group axis as a shape, which is empty when there are no groups."""
        return (self._total("size", "groups"),) if "groups" in self._roles else ()

    @property
    def _sliding(self) -> list[Dimension]:
        return [self.windows.dimensions[axis.dimension] for axis in self._axes("size", "sliding")]

    @property
    def _is_dense(self) -> bool:
        return set(self._roles) == {"channels"}

    @property
    def _is_shared(self) -> bool:
        """Whether all windows share their kernels, so that the graph's convolution can compute it."""
        return bool(self._sliding) and not any(map(_has_own_kernels, self._sliding))

    def _own_kernel_axes(self, role: str | None = None) -> list[_Axis]:
        dimensions = self.windows.dimensions
        return [axis for axis in self._axes("count", role) if _has_own_kernels(dimensions[axis.dimension])]

    @property
    def _written_kernels(self) -> list[_Axis]:
        return _by_dimension(self._axes("maps"), self._own_kernel_axes())

    @property
    def _orders(self) -> dict[str, tuple[list[_Axis], list[_Axis]]]:
        """Each part's axes as a script lists them, and as they are stored."""
        kernels = [*self._axes("count", "groups"), *self._axes("maps"), *self._own_kernel_axes("sliding")]
        cells = [*self._axes("kernel", "channels"), *self._axes("kernel", "sliding")]
        stored = [*cells, *kernels] if self._is_dense else [*kernels, *cells]
        return {
            WEIGHTS: ([*self._written_kernels, *self._axes("kernel")], stored),
            _KERNEL_BIASES: (self._written_kernels, kernels),
        }


def _by_dimension(first: Sequence[_Axis], second: Sequence[_Axis]) -> list[_Axis]:
    """Interleaves two lists of axes by dimension, with that of `first` ahead in each."""
    return sorted([*first, *second], key=lambda axis: axis.dimension)
