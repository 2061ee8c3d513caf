"""The attributes of window bundles: their types, their defaults and the rules between them."""

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import Report, Span
from netsharp.frontends.netsharp import values
from netsharp.frontends.netsharp.constants import Constants
from netsharp.frontends.netsharp.geometry import Dimension, Windows
from netsharp.frontends.netsharp.limits import MAX_DIMENSIONS, MAX_NODES
from netsharp.frontends.netsharp.syntax import BUNDLE_ATTRIBUTES, Binding, BundleDeclaration
from netsharp.frontends.netsharp.values import BadValue, Value
from netsharp.graph import Shape
from netsharp.wording import counted


class Attribute(NamedTuple):
    value: Any
    """A tuple, or a lone number or Boolean."""
    span: Span


Attributes = Mapping[str, Attribute]

PER_DIMENSION = {
    "InputShape": "size",
    "KernelShape": "kernel",
    "Stride": "stride",
    "Padding": "padding",
    "LowerPad": "lower_pad",
    "UpperPad": "upper_pad",
    "Sharing": "sharing",
    "MapCount": "maps",
}
"""The field of a Dimension that each gives."""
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


def evaluate_attributes(
    bundle: BundleDeclaration, bindings: Mapping[str, Binding], constants: Constants, report: Report
) -> Attributes | None:
    """All but `Weights`, or None once an error has been reported."""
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
    """None if they have an error, or wait for the source's shape."""
    shape = _input_shape(bundle, attributes, source_shape, report)
    if shape is None:
        return None
    columns = {name: _column(name, attributes, shape) for name in PER_DIMENSION}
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
            Dimension(**dict(zip(PER_DIMENSION.values(), row, strict=True)))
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
            raise values.wrong_type(wanted, value)
        if items.size > MAX_DIMENSIONS:
            message = f"this tuple has {items.size:,} dimensions, over the limit of {MAX_DIMENSIONS}"
            raise BadValue(Code.LIMIT, message)
        if items.min() < least:
            raise BadValue(Code.WINDOW, f"expected {wanted}, found {items.tolist()}")
        return tuple(items.tolist()) if items.ndim else value

    return convert


def _as_real(value: Value) -> float:
    number = float(values.as_number(value))
    if abs(number) > float(np.finfo(np.float32).max):
        raise BadValue(Code.ARITHMETIC, f"{number} is not a finite 32-bit real")
    return number


_CONVERTERS: dict[str, Callable[[Value], Any]] = {
    "InputShape": values.as_shape,
    **dict.fromkeys(["KernelShape", "Stride", "MapCount"], _one_or_tuple("i", "positive integers", 1)),
    **dict.fromkeys(["LowerPad", "UpperPad"], _one_or_tuple("i", "integers from 0 up", 0)),
    **dict.fromkeys(["Padding", "Sharing"], _one_or_tuple("b", "Booleans", 0)),
    **dict.fromkeys(["Alpha", "Beta", "Offset"], _as_real),
    "AvgOverFullKernel": values.as_boolean,
}
