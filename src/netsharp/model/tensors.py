"""Named inputs of any shape: converting the user's arrays, and checking the integers that index tables."""

from collections.abc import Iterator, Mapping, Sequence
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import TensorSpec
from netsharp.errors import NetsharpError, Place
from netsharp.graph import BATCH, Array, Node
from netsharp.graph.indexing import Gather
from netsharp.graph.layout import Broadcast, Reshape, Transpose, unmerged
from netsharp.graph.leaves import Input, named_leaves
from netsharp.wording import counted, listed, quoted

INPUT = "input"
"""The name of a lone input that the user didn't name. Several are `input_0`, `input_1` and so on."""

_TYPES = {"f": "float32", "i": "int32", "u": "int32", "b": "bool"}
"""What an array becomes, by NumPy's letter for its kind, unless a model asks for another type."""
WHOLE_RANGES = {"int32": (-(2**31), 2**31 - 1), "uint8": (0, 255), "bool": (0, 1)}


def are_several(X: Any) -> bool:
    """Whether X is a dict or a tuple of arrays, as opposed to the rows of one array."""
    if isinstance(X, tuple):
        return bool(X) and all(getattr(part, "shape", ()) for part in X)
    return isinstance(X, Mapping) and not hasattr(X, "shape")


def as_tensors(X: Any, specs: Sequence[TensorSpec] | None = None, origin: str = "X") -> dict[str, Array]:
    """Convert an array, or a tuple or dict of arrays, to contiguous arrays by name.

    With `specs`, X must have those names, shapes and types. Without them, real numbers become float32 and
    integers int32. An array that is already right is not copied.
    """
    tensors = {name: _converted(value, spec, place) for name, value, spec, place in _parts(X, specs, origin)}
    if len(tensors) > 1 and len({len(array) for array in tensors.values()}) > 1:
        counts = ", ".join(f"{len(array):,} for {quoted(name)}" for name, array in tensors.items())
        raise NetsharpError(f"{origin} has more rows for one input than for another: {counts}")
    return tensors


def _parts(
    X: Any, specs: Sequence[TensorSpec] | None, origin: str
) -> Iterator[tuple[str, Any, TensorSpec | None, tuple[str, str | int | None]]]:
    """For each input: its name, the user's value, what it must be, and where in X it was found."""
    if isinstance(X, Mapping):
        if not (X and all(isinstance(name, str) for name in X)):
            raise NetsharpError(f"{origin} is a dict, whose keys must be the names of inputs, as strings")
        names = [spec.name for spec in specs] if specs else list(X)
        if X.keys() != set(names):
            raise NetsharpError(f"the model's inputs are {listed(names)}, but {origin} has {listed(list(X))}")
        for at, name in enumerate(names):
            yield name, X[name], specs[at] if specs else None, (origin, name)
        return
    is_tuple = isinstance(X, tuple) and (are_several(X) or len(specs or ()) > 1)
    values = X if is_tuple else (X,)
    if specs and len(values) != len(specs):
        raise NetsharpError(
            f"the model takes {', '.join(map(str, specs))}, but {origin} is {counted(len(values), 'array')}; "
            "pass a dict with an array for each name, or a tuple in that order"
        )
    for at, value in enumerate(values):
        name = specs[at].name if specs else f"{INPUT}_{at}" if len(values) > 1 else INPUT
        yield name, value, specs[at] if specs else None, (origin, at if is_tuple else None)


def _converted(value: Any, spec: TensorSpec | None, place: tuple[str, str | int | None]) -> Array:
    given = value if type(value) is np.ndarray else _as_array(value, place)
    if given.dtype.kind not in _TYPES:
        raise NetsharpError(f"{_spelled(place)} holds values of type {given.dtype}; an input takes numbers")
    if spec and (not given.ndim or given.shape[1:] != spec.shape):
        advice = "; for a single row, add an axis in front with x[None]" * (given.shape == spec.shape)
        raise NetsharpError(
            f"{_spelled(place)} is of shape {list(given.shape)}, but the model takes {spec}{advice}"
        )
    if not given.ndim or 0 in given.shape[1:]:
        raise NetsharpError(
            f"{_spelled(place)} must be an array with a row for each example, but has the shape "
            f"{list(given.shape)}"
        )
    dtype = spec.dtype if spec else _TYPES[given.dtype.kind]
    if dtype == "float32":
        return _as_reals(given, place)
    if given.dtype.kind == "f":
        raise NetsharpError(
            f"{_spelled(place)} holds {given.dtype}, but the model takes {spec}; if the values are whole "
            f'numbers, convert them with astype("{dtype}")'
        )
    low, high = WHOLE_RANGES[dtype]
    if given.dtype != dtype and given.size and not low <= int(given.min()) <= int(given.max()) <= high:
        advice = "number ids from 0, or pass a measurement as floats" if dtype == "int32" else "correct it"
        fault = f"outside the range of {dtype}, {low:,} to {high:,}; {advice}"
        raise _bad_value(given, (given < low) | (given > high), place, fault)
    return np.ascontiguousarray(given, dtype)


def _as_array(value: Any, place: tuple[str, str | int | None]) -> Array:
    if hasattr(value, "detach"):  # a PyTorch tensor
        value = value.detach().cpu()
    if np.ma.is_masked(value):
        raise NetsharpError(f"{_spelled(place)} has masked values; fill them, since an input takes no gaps")
    try:
        return np.asarray(value)
    except ValueError:
        raise NetsharpError(f"{_spelled(place)} has rows of different lengths; pad them alike") from None


def _as_reals(given: Array, place: tuple[str, str | int | None]) -> Array:
    if given.dtype == np.float32:
        reals = np.ascontiguousarray(given)
    else:
        with np.errstate(over="ignore"):
            reals = np.ascontiguousarray(given, np.float32)
    # The sum of squares is finite for nearly all sound data, and needs no temporary array.
    if not isfinite(np.vdot(reals, reals)) and (unusable := ~np.isfinite(reals)).any():
        raise _bad_value(given, unusable, place, "but this input takes finite float32 numbers; replace it")
    return reals


def _bad_value(given: Array, is_bad: Array, place: tuple[str, str | int | None], fault: str) -> NetsharpError:
    at = np.unravel_index(is_bad.argmax(), is_bad.shape)
    return NetsharpError(f"{_spelled(place)}[{', '.join(map(str, at))}] is {given[at]}, {fault}")


def _spelled(place: tuple[str, str | int | None]) -> str:
    """One input as Python would select it, such as `X["tokens"]`."""
    origin, key = place
    return origin if key is None else f"{origin}[{quoted(key) if isinstance(key, str) else key}]"


class _Lookup(NamedTuple):
    """A table lookup whose indices come from an integer input, directly or by integer arithmetic."""

    indices: Node
    table_rows: int


def _lookups(roots: Sequence[Node]) -> list[_Lookup]:
    from_inputs: set[Node] = set()
    found: dict[_Lookup, None] = {}
    for node in g.walk(roots):
        is_from_input = isinstance(node.op, Input) or not from_inputs.isdisjoint(node.operands)
        if is_from_input and node.dtype != "float32":
            from_inputs.add(node)
        if isinstance(node.op, Gather) and (indices := node.operands[1]) in from_inputs:
            while isinstance(indices.op, Reshape | Transpose | Broadcast):  # these change no value
                (indices,) = indices.operands
            if BATCH in (shape := unmerged(indices.shape)):
                found[_Lookup(g.reshape(indices, shape), node.operands[0].shape[node.op.stacked])] = None
    return list(found)


def row_sums(x: Node) -> Node:
    """The sum over every axis but the batch."""
    axes = tuple(axis for axis, size in enumerate(x.shape) if size != BATCH)
    return g.reduce_sum(x, axes) if axes else x


def bad_index_count(roots: Sequence[Node]) -> Node | None:
    """How many of each row's indices lie outside their tables. None if no input indexes a table.

    The back ends clamp such an index, which keeps memory safe but would give a wrong answer in silence.
    """
    counts = [row_sums(g.select((x < 0) | (x >= size), 1.0, 0.0)) for x, size in _lookups(roots)]
    return sum(counts[1:], counts[0]) if counts else None


def check_indices(
    roots: Sequence[Node], inputs: Mapping[str, Array], state: Mapping[str, Any], origin: str = "X"
) -> None:
    """Raise an error for a row in which an integer input indexes outside its table."""
    from netsharp.backends.reference import evaluate

    for node, size in _lookups(roots):
        (indices,) = evaluate([node], {**state, **inputs})
        indices = np.moveaxis(indices, node.shape.index(BATCH), 0)
        if (is_outside := (indices < 0) | (indices >= size)).any():
            at = np.unravel_index(is_outside.argmax(), indices.shape)
            fault = (
                f"the input {listed(list(named_leaves([node], Input)))} gives the index {indices[at]:,}, but "
                f"the table that it looks up takes 0 to {size - 1:,}; correct it, or train a larger table"
            )
            raise NetsharpError(Place(origin, row=int(at[0])), ": ", fault)
