"""The user's arrays as named inputs of any shape, checked against what a model takes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np

from netsharp.backends.ragged import Ragged, as_ragged, is_ragged, lengths_in, lengths_name, sharing_lengths
from netsharp.data.dataset import TensorSpec
from netsharp.errors import NetsharpError, Place
from netsharp.forking import to_numpy
from netsharp.graph import Array
from netsharp.wording import counted, listed, quoted

INPUT = "input"
"""The name of a lone input that the user didn't name. Several are `input_0`, `input_1` and so on."""

_MOST_SHOWN = 8
_TYPES = {"f": "float32", "i": "int32", "u": "int32", "b": "bool"}
"""What an array becomes, by NumPy's letter for its kind, unless a model asks for another type."""
_FLOATS, _INTS, _LONGS = map(np.dtype, (np.float32, np.int32, np.int64))
WHOLE_RANGES = {"int32": (-(2**31), 2**31 - 1), "uint8": (0, 255), "bool": (0, 1)}


def are_several(X: Any) -> bool:
    """Whether X is a dict or a tuple of arrays, as opposed to the rows of one array."""
    if isinstance(X, tuple):
        return bool(X) and all(_has_axes(part) or is_ragged(part) or _is_list_of_arrays(part) for part in X)
    return isinstance(X, Mapping) and not hasattr(X, "shape")


def _has_axes(value: Any) -> bool:
    return bool(getattr(value, "shape", ()))


def _is_list_of_arrays(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and _has_axes(value[0])


def ready_tensors(X: Any, specs: Sequence[TensorSpec]) -> dict[str, Array] | None:
    """A quick `as_tensors` for sound NumPy arrays, since a call on one row would be mostly checks."""
    if type(X) is np.ndarray:
        X = {specs[0].name: X}
    if type(X) is not dict or len(X) != len(specs):
        return None
    tensors, rows = {}, 0
    for spec in specs:
        x = X.get(spec.name)
        if type(x) is not np.ndarray or not (x.ndim and x.size) or spec.lengths:
            return None
        shape, dtype = x.shape, x.dtype
        if (shape[1:] != spec.shape and not spec.takes(shape[1:])) or rows not in (0, rows := shape[0]):
            return None
        if dtype is _FLOATS and spec.dtype == "float32":
            if not isfinite(np.vdot(x, x)):
                return None
        elif dtype is _LONGS and spec.dtype == "int32":
            wide, x = x, x.astype(_INTS)
            if x.astype(_LONGS).tobytes() != wide.tobytes():
                return None
        elif dtype is not _INTS or spec.dtype != "int32":
            return None
        tensors[spec.name] = x
    return tensors


def as_tensors(X: Any, specs: Sequence[TensorSpec] | None = None, origin: str = "X") -> dict[str, Any]:
    """Convert an array, or a tuple or dict of arrays, to contiguous arrays by name.

    With `specs`, X must have those names, shapes and types. Without them, real numbers become float32 and
    integers int32. An array that is already right is not copied. Rows of different lengths become `Ragged`.
    """
    values, wanted = _by_name(X, specs, origin), {spec.name: spec for spec in specs or ()}
    tensors = {name: _input(value, wanted.get(name), what, name) for name, (what, value) in values.items()}
    if len(tensors) > 1 and len({len(array) for array in tensors.values()}) > 1:
        counts = ", ".join(f"{len(x):,} for {quoted(name)}" for name, x in [*tensors.items()][:_MOST_SHOWN])
        advice = ", ...; for the rows of one input, pass a list and not a tuple" * (
            len(tensors) > _MOST_SHOWN
        )
        raise NetsharpError(f"{origin} has more rows for one input than for another: {counts}{advice}")
    if not specs:
        return sharing_lengths(tensors)
    lengths = lengths_in(tensors)
    for x in tensors.values():
        if isinstance(x, Ragged) and (differs := x.lengths != lengths[x.lengths_name]).any():
            row, others = int(differs.argmax()), [y.name for y in specs if y.lengths == x.lengths_name]
            fault = f"the inputs {listed(others)} must have the same number of steps"
            raise NetsharpError(Place(origin, row=row), ": ", fault)
    return tensors


def _input(value: Any, spec: TensorSpec | None, what: str, name: str) -> Array | Ragged:
    if not (spec.lengths if spec else is_ragged(value)):
        if isinstance(value, Ragged):  # they suit a model of one length if they all have it
            value = list(value)
        return _converted(value, spec, what)
    if spec and not isinstance(value, Ragged) and not len(value if hasattr(value, "__len__") else [0]):
        value = np.zeros((0, *spec.sized(1).shape), spec.dtype)
    rows = as_ragged(value, spec.lengths if spec and spec.lengths else lengths_name(name), what)
    if spec and rows.shape[1:] != spec.shape:
        found = ", ".join(["rows", "steps", *map(str, rows.shape[2:])])
        advice = "; for a single row, pass [x]" * (len(rows.shape) == len(spec.shape))
        raise NetsharpError(f"{what} is of shape [{found}], but the model takes {spec}{advice}")
    try:
        return replace(rows, values=_converted(rows.values, spec, what, 1))
    except NetsharpError:
        for at, row in enumerate(rows):  # this finds the row at fault
            _converted(row, spec, f"{what}[{at}]", 1)
        raise


def _by_name(X: Any, specs: Sequence[TensorSpec] | None, origin: str) -> dict[str, tuple[str, Any]]:
    """For each input's name, give what messages call it, such as `X["tokens"]`, and the user's value."""
    names = [spec.name for spec in specs or ()]
    if isinstance(X, Mapping):
        if not (X and all(isinstance(name, str) for name in X)):
            raise NetsharpError(f"{origin} is a dict, whose keys must be the names of inputs, as strings")
        if names and X.keys() != set(names):
            raise NetsharpError(f"the model's inputs are {listed(names)}, but {origin} has {listed(list(X))}")
        return {name: (f"{origin}[{quoted(name)}]", X[name]) for name in names or X}
    is_tuple = isinstance(X, tuple) and (are_several(X) or len(names) > 1)
    values = [(f"{origin}[{at}]", value) for at, value in enumerate(X)] if is_tuple else [(origin, X)]
    if specs and len(values) != len(specs):
        raise NetsharpError(
            f"the model takes {', '.join(map(str, specs))}, but {origin} is {counted(len(values), 'array')}; "
            "pass a dict with an array for each name, or a tuple in that order"
        )
    names = names or ([INPUT] if len(values) == 1 else [f"{INPUT}_{at}" for at in range(len(values))])
    return dict(zip(names, values, strict=True))


def _converted(value: Any, spec: TensorSpec | None, what: str, skipped: int = 0) -> Array:
    """The value lacks the first `skipped` axes of the spec's shape."""
    given = value if type(value) is np.ndarray else _as_array(value, what)
    if given.dtype.kind not in _TYPES:
        raise NetsharpError(f"{what} holds values of type {given.dtype}; an input takes numbers")
    if spec and (not given.ndim or not spec.takes(spec.sized(1).shape[:skipped] + given.shape[1:])):
        advice = "; for a single row, add an axis in front with x[None]" * (given.shape == spec.shape)
        raise NetsharpError(f"{what} is of shape {list(given.shape)}, but the model takes {spec}{advice}")
    if not given.ndim or 0 in given.shape[1:]:
        raise NetsharpError(
            f"{what} must be an array with a row for each example, but has the shape {list(given.shape)}"
        )
    dtype = spec.dtype if spec else _TYPES[given.dtype.kind]
    if dtype == "float32":
        return _as_reals(given, what, bool(spec and spec.gaps))
    if given.dtype.kind == "f":
        raise NetsharpError(
            f"{what} holds {given.dtype}, but the model takes {spec}; if the values are whole "
            f'numbers, convert them with astype("{dtype}")'
        )
    low, high = WHOLE_RANGES[dtype]
    if given.dtype != dtype and given.size and not low <= int(given.min()) <= int(given.max()) <= high:
        advice = "number ids from 0, or pass a measurement as floats" if dtype == "int32" else "correct it"
        fault = f"outside the range of {dtype}, {low:,} to {high:,}; {advice}"
        raise _bad_value(given, (given < low) | (given > high), what, fault)
    return np.ascontiguousarray(given, dtype)


def _as_array(value: Any, what: str) -> Array:
    if np.ma.is_masked(value):
        raise NetsharpError(f"{what} has masked values; fill them, as `filled` does")
    try:
        array = to_numpy(value)
        # pandas gives objects for its nullable types, even where no value is missing.
        return np.array(array.tolist()) if array.dtype == object and array.ndim else array
    except ValueError:
        raise NetsharpError(
            f"{what} has rows of different lengths, but this input takes rows of one shape"
        ) from None


def _as_reals(given: Array, what: str, allows_gaps: bool) -> Array:
    if given.dtype == np.float32:
        reals = np.ascontiguousarray(given)
    else:
        with np.errstate(over="ignore"):
            reals = np.ascontiguousarray(given, np.float32)
    # The sum of squares is finite for nearly all sound data, and needs no temporary array.
    if (
        not isfinite(np.vdot(reals, reals))
        and (unusable := np.isinf(reals) if allows_gaps else ~np.isfinite(reals)).any()
    ):
        raise _bad_value(given, unusable, what, "but this input takes finite float32 numbers; replace it")
    return reals


def _bad_value(given: Array, is_bad: Array, what: str, fault: str) -> NetsharpError:
    at = np.unravel_index(is_bad.argmax(), is_bad.shape)
    return NetsharpError(f"{what}[{', '.join(map(str, at))}] is {given[at]}, {fault}")
