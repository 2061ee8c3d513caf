"""Checks and conversions of the arguments that CNTK's API takes in many forms."""

import operator
from typing import Any

import numpy as np

from netsharp.cntk.errors import call_error, refuse
from netsharp.errors import ShapeError
from netsharp.graph import Array, Shape
from netsharp.graph.node import require

InferredDimension = -1
"""Stands for a size that a parameter takes from the first input that it meets."""
FreeDimension = -3
"""Stands for a size that may differ from call to call, which netsharp refuses."""


def check_dtype(dtype: Any) -> None:
    if dtype is not None and np.dtype(dtype) != np.float32:
        refuse(f"dtype {np.dtype(dtype)}", "leave it out: all is float32, and other arrays are converted")


def as_list(value: Any) -> list[Any]:
    """The items of a list or a tuple. Anything else is a list of one, as everywhere in CNTK's API."""
    return list(value) if isinstance(value, list | tuple) else [value]


def as_integers(values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values if np.iterable(values) else [values]))
    except TypeError:
        raise call_error(f"expected whole numbers, not {values!r}", ShapeError) from None


def as_shape(shape: Any) -> Shape:
    sizes = as_integers(shape)
    if FreeDimension in sizes:
        refuse("FreeDimension", "give every axis its size")
    if any(size < 1 and size != InferredDimension for size in sizes):
        raise call_error(f"{sizes} is not a shape: every size must be at least 1", ShapeError)
    return sizes


def as_array(value: Any, what: str) -> Array:
    """Convert to a float32 array. `what` names the value in an error."""
    try:
        array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        if array.dtype.kind == "O" and any(item is None for item in array.flat):
            raise TypeError("None is not a number")
        return array.astype(
            np.float32, casting="unsafe" if array.dtype == object else "same_kind", copy=False
        )
    except (TypeError, ValueError) as error:
        raise call_error(f"{what} must be an array of numbers ({error})") from None


def per_axis(given: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    """One value for each of the last `rank` axes. A short list's first value also serves the axes before."""
    require(bool(given), "a list of strides, paddings or dilations is empty")
    return (given[:1] * rank + given)[-rank:]


def checked_list(items: Any, kind: type, what: str) -> list[Any]:
    """An argument as a list of items of one kind. None is an empty list, and a lone item a list of one."""
    found = [] if items is None else as_list(items)
    if not all(isinstance(item, kind) for item in found):
        raise call_error(f"expected a list of {what}, not {items!r:.80}")
    return found
