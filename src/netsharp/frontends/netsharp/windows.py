"""The windows of `convolve`, `max pool`, `mean pool` and `response norm` bundles.

This has their geometry, and the types, defaults and rules of the attributes that describe them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from netsharp.frontends.diagnostics import Code, Mistake, Report, Span
from netsharp.frontends.netsharp.constants import Constants
from netsharp.frontends.netsharp.limits import MAX_DIMENSIONS, MAX_NODES
from netsharp.frontends.netsharp.syntax import BUNDLE_ATTRIBUTES, Binding, BundleDeclaration
from netsharp.frontends.netsharp.values import Value, as_boolean, as_number, as_shape, wrong_type
from netsharp.graph import Shape, Slide
from netsharp.wording import counted

_PER_DIMENSION = {
    "InputShape": "size",
    "KernelShape": "kernel",
    "Stride": "stride",
    "Padding": "padding",
    "LowerPad": "lower_pad",
    "UpperPad": "upper_pad",
    "Sharing": "sharing",
    "MapCount": "maps",
}
"""The field of a `Dimension` that each attribute gives."""
DEFAULTS = {
    "Stride": 1,
    "Padding": False,
    "LowerPad": 0,
    "UpperPad": 0,
    "Sharing": True,
    "MapCount": 1,
    "Offset": 1.0,
    "AvgOverFullKernel": True,
}
_EXAMPLES_OF_REQUIRED = {"KernelShape": "[1, 3, 3]", "Alpha": "0.0001", "Beta": "0.75"}


@dataclass(frozen=True)
class Dimension:
    """The windows along one dimension, which take one item of each of the bundle's tuples."""

    size: int
    kernel: int
    stride: int
    padding: bool
    lower_pad: int
    upper_pad: int
    sharing: bool
    maps: int

    @property
    def _room(self) -> int:
        """How far a window can move."""
        return self.size - 1 if self.padding else self.size + self.lower_pad + self.upper_pad - self.kernel

    @property
    def count(self) -> int:
        """The number of windows."""
        return self._room // self.stride + 1

    @property
    def spare_cells(self) -> int:
        return self._room % self.stride

    @property
    def has_explicit_pads(self) -> bool:
        return bool(self.lower_pad or self.upper_pad)

    @property
    def slide(self) -> Slide:
        first = -self.lower_pad
        if not self.has_explicit_pads:  # the windows' centres are centred on the input
            first = (self.size - 1 - (self.count - 1) * self.stride) // 2 - (self.kernel - 1) // 2
        return Slide(self.kernel, self.count, self.stride, first)

    @property
    def reads_padding(self) -> bool:
        return self.slide.first < 0 or self.slide.stop > self.size

    @property
    def arithmetic(self) -> str:
        """The sum that gives the number of windows, written out for a message."""
        room = f"{self.size} - {1 if self.padding else self.kernel}"
        if self.has_explicit_pads:
            room = f"{self.size} + {self.lower_pad} + {self.upper_pad} - {self.kernel}"
        maps = f", in each of {self.maps:,} maps" if self.maps > 1 else ""
        return f"({room}) / {self.stride} + 1 = {counted(self.count, 'window')}{maps}"


@dataclass(frozen=True)
class Windows:
    dimensions: tuple[Dimension, ...]

    @staticmethod
    def one_to_one(nodes: int) -> "Windows":
        """Makes windows in which each node has a kernel of its own, with one cell."""
        return Windows(
            (Dimension(nodes, 1, 1, padding=False, lower_pad=0, upper_pad=0, sharing=False, maps=1),)
        )

    @property
    def input_shape(self) -> Shape:
        return tuple(dimension.size for dimension in self.dimensions)

    @property
    def cells(self) -> int:
        """The number of cells in one window."""
        return prod(dimension.kernel for dimension in self.dimensions)

    @property
    def nodes(self) -> int:
        return prod(self.shape)

    @property
    def shape(self) -> Shape:
        """The destination's shape as people write it: maps join the channels, or else come first."""
        first, *others = self.dimensions
        rest = tuple(other.maps * other.count for other in others)
        has_channels = first.count == 1 or (first.kernel == 1 and bool(others))
        only_first_has_maps = first.maps > 1 and all(other.maps == 1 for other in others)
        if only_first_has_maps and not has_channels and len(self.dimensions) < MAX_DIMENSIONS:
            return (first.maps, first.count, *rest)
        return (first.maps * first.count, *rest)


class Attribute(NamedTuple):
    value: Any
    """A tuple, or a lone number or Boolean."""
    span: Span


Attributes = Mapping[str, Attribute]


def evaluate_attributes(
    bundle: BundleDeclaration, bindings: Mapping[str, Binding], constants: Constants, report: Report
) -> Attributes | None:
    """Evaluates every attribute but `Weights`. Returns None after reporting an error."""
    attributes = {
        name: Attribute(constants.evaluate(binding.value, _CONVERTERS[name]), binding.value.span)
        for name, binding in bindings.items()
        if name != "Weights"
    }
    if len(bindings) < len(bundle.attributes):
        return None  # one that is missing may only be misspelt
    errors = len(report.errors)
    for name, example in _EXAMPLES_OF_REQUIRED.items():
        if name in BUNDLE_ATTRIBUTES[bundle.kind] and name not in bindings:
            help = f"add it in the bundle's braces, as in `{name} = {example};`"
            report.error(Code.ATTRIBUTE, f"`{bundle.kind}` needs `{name}`", bundle.kind_span, help)
    if "Padding" in bindings and (pads := sorted(bindings.keys() & {"LowerPad", "UpperPad"})):
        help = "`Padding` works out both pads; keep either it or them"
        message = f"`Padding` and `{pads[0]}` cannot be used together"
        report.error(Code.ATTRIBUTE, message, bindings[pads[0]].name.span, help)
    evaluated = all(attribute.value is not None for attribute in attributes.values())
    return attributes if evaluated and len(report.errors) == errors else None


def place_windows(
    bundle: BundleDeclaration, attributes: Attributes, source_shape: Shape | None, report: Report
) -> Windows | None:
    """Returns a bundle's windows, or None if they have an error or the source's shape is not known yet."""
    shape = _input_shape(bundle, attributes, source_shape, report)
    if shape is None:
        return None
    columns = {name: _column(name, attributes, shape) for name in _PER_DIMENSION}
    origin = "`InputShape`" if "InputShape" in attributes else f"`{bundle.source.text}`, {list(shape)},"
    misfits = [name for name, column in columns.items() if len(column) != len(shape)]
    for name in misfits:
        items, dimensions = counted(len(columns[name]), "item"), counted(len(shape), "dimension")
        message = f"`{name}` has {items}, but {origin} has {dimensions}"
        report.error(Code.WINDOW, message, attributes[name].span, "give one item for each dimension")
    if misfits:
        return None
    windows = Windows(
        tuple(
            Dimension(**dict(zip(_PER_DIMENSION.values(), row, strict=True)))
            for row in zip(*columns.values(), strict=True)
        )
    )
    if not _keeps_the_rules(windows, attributes, report):
        return None
    if windows.nodes > MAX_NODES:
        message = f"these windows give {windows.nodes:,} nodes, over the limit of {MAX_NODES:,}"
        report.error(Code.LIMIT, message, bundle.kind_span)
        return None
    _warn_of_unreached_cells(windows, bundle.kind_span, report)
    return windows


def _input_shape(
    bundle: BundleDeclaration, attributes: Attributes, source_shape: Shape | None, report: Report
) -> Shape | None:
    source = bundle.source.text
    if "InputShape" not in attributes:
        kernel = attributes["KernelShape"]
        if source_shape and len(source_shape) != np.size(kernel.value):
            items = counted(np.size(kernel.value), "item")
            message = f"`KernelShape` has {items}, but `{source}` has the shape {list(source_shape)}"
            help = f"give one item for each dimension, or read `{source}` in another shape with `InputShape`"
            report.error(Code.WINDOW, message, kernel.span, help)
            return None
        return source_shape
    given = attributes["InputShape"]
    shape = tuple(np.atleast_1d(given.value).tolist())
    if source_shape and prod(shape) != prod(source_shape):
        product = f"{' * '.join(map(str, shape))} = " * (len(shape) > 1) + counted(prod(shape), "node")
        message = f"`InputShape` has {product}, but `{source}` has {prod(source_shape):,}"
        help = f"`{source}` has the shape {list(source_shape)}; leave `InputShape` out to use that"
        report.error(Code.WINDOW, message, given.span, help)
        return None
    return shape


def _column(name: str, attributes: Attributes, shape: Shape) -> tuple[Any, ...]:
    if name == "InputShape":
        return shape
    if name not in attributes:
        return (DEFAULTS[name],) * len(shape)
    value = attributes[name].value
    if isinstance(value, tuple):
        return value
    if isinstance(value, bool):
        return (value,) * len(shape)
    return (value, *[1] * (len(shape) - 1)) if name == "MapCount" else (value,)


def _keeps_the_rules(windows: Windows, attributes: Attributes, report: Report) -> bool:
    broken: dict[str, str] = {}
    for number, dimension in enumerate(windows.dimensions):
        for name, value, most, reason in _upper_bounds(dimension):
            if value > most:
                message = f"`{name}` is {value} in dimension {number}, but can be at most {most}, {reason}"
                broken.setdefault(name, message)
    for name, message in broken.items():
        report.error(Code.WINDOW, message, attributes[name].span)
    return not broken


def _upper_bounds(dimension: Dimension) -> Iterator[tuple[str, int, int, str]]:
    kernel = dimension.kernel
    yield "KernelShape", kernel, dimension.size, "the input's size"
    yield "Stride", dimension.stride, kernel, "the kernel's size"
    yield "LowerPad", dimension.lower_pad, (kernel - 1) // 2, f"less than half the kernel's {kernel}"
    yield "UpperPad", dimension.upper_pad, kernel // 2, f"up to half the kernel's {kernel}"


def _warn_of_unreached_cells(windows: Windows, span: Span, report: Report) -> None:
    for number, dimension in enumerate(windows.dimensions):
        if dimension.has_explicit_pads and dimension.spare_cells:
            cells = counted(dimension.spare_cells, "cell")
            message = f"the windows stop {cells} short of the padded end of dimension {number}"
            help = f"{dimension.arithmetic}, rounded down; choose pads that make the division exact"
            report.warn(Code.LOOSE_WINDOWS, message, span, help)
            return


def _one_or_tuple(kind: str, wanted: str, least: int) -> Callable[[Value], Any]:
    def convert(value: Value) -> Any:
        items = np.asarray(value)
        if items.dtype.kind != kind:
            raise wrong_type(wanted, value)
        if items.size > MAX_DIMENSIONS:
            message = f"this tuple has {items.size:,} dimensions, over the limit of {MAX_DIMENSIONS}"
            raise Mistake(Code.LIMIT, message)
        if items.min() < least:
            raise Mistake(Code.WINDOW, f"expected {wanted}, found {items.tolist()}")
        return tuple(items.tolist()) if items.ndim else value

    return convert


def _as_real(value: Value) -> float:
    number = float(as_number(value))
    if abs(number) > float(np.finfo(np.float32).max):
        raise Mistake(Code.ARITHMETIC, f"{number} is not a finite 32-bit real")
    return number


_CONVERTERS: dict[str, Callable[[Value], Any]] = {
    "InputShape": as_shape,
    **dict.fromkeys(["KernelShape", "Stride", "MapCount"], _one_or_tuple("i", "positive integers", 1)),
    **dict.fromkeys(["LowerPad", "UpperPad"], _one_or_tuple("i", "integers from 0 up", 0)),
    **dict.fromkeys(["Padding", "Sharing"], _one_or_tuple("b", "Booleans", 0)),
    **dict.fromkeys(["Alpha", "Beta", "Offset"], _as_real),
    "AvgOverFullKernel": as_boolean,
}
