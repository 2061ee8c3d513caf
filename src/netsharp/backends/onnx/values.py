"""ONNX operators as a graph of values. They get their names, and their order, only when they are written."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from netsharp.graph import Array
from netsharp.graph.node import topological_order

Sizes: TypeAlias = tuple[Any, ...]
"""Each is a size as in a graph's shape, or the name of another size that is not known in advance."""


@dataclass(eq=False, repr=False)
class Value:
    operator: str
    """ONNX's name for the operator, or "Input", "Constant", "Parameter" of a body, CAPTURED or RESULT."""
    operands: tuple[Value, ...]
    shape: Sizes
    dtype: np.dtype[Any]
    """Text has the type `object`."""
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str | None = None

    @property
    def array(self) -> Array:
        return np.asarray(self.attributes["value"])

    @property
    def is_constant(self) -> bool:
        return self.operator == "Constant"

    @property
    def layer(self) -> str | None:
        """The layer of an array that is named like `layer/weights` or `layer.weights`."""
        return re.sub(r"[./]?[^./]*$", "", self.name or "", count=1) or None

    def named(self, name: str | None) -> Value:
        """Names the value, unless it has a name already."""
        self.name = self.name or name
        return self


@dataclass(eq=False)
class Body:
    """The body of a Scan with several results. The Scan's last operands are those that the body captures."""

    parameters: list[Value]
    captured: list[Value]
    outputs: list[Value]
    results: list[tuple[Sizes, np.dtype[Any]]]
    """The shape and type of each of the Scan's own outputs."""


CAPTURED = "Captured"
"""The operator that stands, in a body, for a value from outside."""
RESULT = "Result"
"""The operator that picks its operand's output number `place`."""

ROWS = Value("Rows", (), (1,), np.dtype(np.int64))
"""The size of the batch. Writing replaces it with the length of the first input."""


def input_value(name: str, shape: Sizes, dtype: DTypeLike) -> Value:
    return Value("Input", (), shape, np.dtype(dtype), name=name)


def constant(values: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Value:
    array = np.asarray(values, dtype)
    return Value("Constant", (), array.shape, array.dtype, {"value": array}, name)


def integers(values: Any) -> Value:
    return constant(values, np.int64)


def apply(
    operator: str,
    *operands: Value,
    shape: Sizes | None = None,
    dtype: DTypeLike | None = None,
    **attributes: Any,
) -> Value:
    """Applies an operator. The shape and the type are the first operand's, unless they are given."""
    first = operands[0]
    shape = first.shape if shape is None else tuple(shape)
    return Value(operator, operands, shape, np.dtype(dtype or first.dtype), attributes)


def walk(roots: Iterable[Value]) -> list[Value]:
    """Every value that the roots depend on, operands first. The branches of an If are not entered."""
    return topological_order(roots, lambda value: value.operands)


def has_batch(shape: Sizes) -> bool:
    """Whether some size is that of the batch, or a multiple of it."""
    return any(not isinstance(size, str) and size < 0 for size in shape)


def with_size(shape: Sizes, axis: int, size: int | str) -> Sizes:
    return (*shape[:axis], size, *shape[axis + 1 :])
