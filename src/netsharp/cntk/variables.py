"""What everything in a network has in common, and the variables that stand for data."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from netsharp.cntk.axis import Axis
from netsharp.cntk.mistakes import refuse, refuse_sequences, users_line
from netsharp.errors import ShapeError
from netsharp.graph import Shape

if TYPE_CHECKING:
    from netsharp.cntk.function import Function

Item = TypeVar("Item")

InferredDimension = -1
UNKNOWN_SHAPE = (-2,)
FreeDimension = -3

_numbers = count()


def _operator(name: str, swapped: bool = False) -> Callable[..., Function]:
    def method(*operands: Any) -> Function:
        from netsharp.cntk import ops  # they are built on this module

        result: Function = getattr(ops, name)(*(operands[::-1] if swapped else operands))
        return result

    return method


class Variable:
    """A value in a network. Its shape is that of one sample. Variables compare by identity."""

    is_input = is_placeholder = is_parameter = is_constant = is_output = False
    is_sparse = needs_gradient = False
    dtype = np.float32
    inputs: tuple[Variable, ...] = ()
    """The operands, of which only a function has any."""

    __array_ufunc__ = None  # so that `array * variable` comes to __rmul__

    def __init__(self, shape: Shape, has_batch_axis: bool, name: str = "") -> None:
        self.shape, self.has_batch_axis, self.name = shape, has_batch_axis, name
        self.uid = f"{type(self).__name__}{next(_numbers)}"

    @property
    def has_shape(self) -> bool:
        return all(size > 0 for size in self.shape)

    @property
    def dynamic_axes(self) -> tuple[Axis, ...]:
        return (Axis.default_batch_axis(),) if self.has_batch_axis else ()

    @property
    def outputs(self) -> tuple[Variable, ...]:
        return (self,)

    def __repr__(self) -> str:
        sizes = " x ".join(str(size) if size > 0 else "?" for size in self.shape)
        return f"{type(self).__name__}({self.name or self.uid!r}, [{'#' * self.has_batch_axis}], [{sizes}])"

    __add__, __radd__ = _operator("plus"), _operator("plus", swapped=True)
    __sub__, __rsub__ = _operator("minus"), _operator("minus", swapped=True)
    __mul__, __rmul__ = _operator("element_times"), _operator("element_times", swapped=True)
    __truediv__, __rtruediv__ = _operator("element_divide"), _operator("element_divide", swapped=True)
    __matmul__, __rmatmul__ = _operator("times"), _operator("times", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __neg__, __abs__, __getitem__ = _operator("negate"), _operator("abs"), _operator("subscript")
    __iter__: Any = None  # or Python would iterate through __getitem__


class Input(Variable):
    is_input = True


class Placeholder(Variable):
    """Stands for a variable that is given later."""

    is_placeholder = True


def input_variable(
    shape: Any,
    dtype: Any = None,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    dynamic_axes: Sequence[Axis] | Axis | None = None,
    name: str = "",
) -> Input:
    check_dtype(dtype)
    variable = Input(as_shape(shape), _has_batch_axis(dynamic_axes), name)
    if not variable.has_shape:
        refuse(f"an input of shape {variable.shape}", "give every axis its size")
    variable.needs_gradient, variable.is_sparse = needs_gradient, is_sparse
    return variable


def placeholder(shape: Any = None, dynamic_axes: Sequence[Axis] | None = None, name: str = "") -> Placeholder:
    return Placeholder(
        UNKNOWN_SHAPE if shape is None else as_shape(shape), _has_batch_axis(dynamic_axes), name
    )


def _has_batch_axis(dynamic_axes: Sequence[Axis] | Axis | None) -> bool:
    if dynamic_axes is None:
        return True
    axes = [dynamic_axes] if isinstance(dynamic_axes, Axis) else list(dynamic_axes)
    if axes not in ([], [Axis.default_batch_axis()]):
        refuse_sequences("a dynamic axis other than the batch")
    return bool(axes)


def check_dtype(dtype: Any) -> None:
    if dtype is not None and np.dtype(dtype) != np.float32:
        refuse(f"dtype {np.dtype(dtype)}", "leave it out: all is float32, and other arrays are converted")


def as_integers(values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values if np.iterable(values) else [values]))
    except TypeError:
        raise ShapeError(f"{users_line()}: expected whole numbers, not {values!r}") from None


def as_shape(shape: Any) -> Shape:
    sizes = as_integers(shape)
    if FreeDimension in sizes:
        refuse("FreeDimension", "give every axis its size")
    if any(size < 1 and size != InferredDimension for size in sizes):
        raise ShapeError(f"{users_line()}: {sizes} is not a shape: every size must be at least 1")
    return sizes


def walk(
    roots: Iterable[Variable], inputs_of: Callable[[Variable], Sequence[Variable]] = lambda v: v.inputs
) -> list[Variable]:
    """All that the roots depend on, operands before their users."""
    return in_order(roots, inputs_of)


def in_order(roots: Iterable[Item], inputs_of: Callable[[Item], Sequence[Item]]) -> list[Item]:
    order: list[Item] = []
    seen: set[Item] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        variable, finished = stack.pop()
        if finished:
            order.append(variable)
        elif variable not in seen:
            seen.add(variable)
            stack.append((variable, True))
            stack.extend((operand, False) for operand in reversed(inputs_of(variable)))
    return order
