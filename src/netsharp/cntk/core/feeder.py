"""Turning the data that a user passes into the arrays that a compiled program reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netsharp.cntk.arguments import as_array, check_dtype
from netsharp.cntk.errors import call_error, refuse_sequences
from netsharp.cntk.variables import Variable
from netsharp.errors import ShapeError
from netsharp.graph import Array
from netsharp.wording import counted

_FLOAT32 = np.dtype(np.float32)


class Value:
    """CNTK's wrapper for data. netsharp takes plain arrays, so each way to make a Value gives an array."""

    def __new__(cls, batch: Any, device: Any = None) -> Any:
        return as_array(batch, "a Value")

    @staticmethod
    def one_hot(batch: Any, num_classes: int, dtype: Any = None, device: Any = None) -> Array:
        check_dtype(dtype)
        classes = as_array(batch, "the classes")
        if not np.isin(classes, np.arange(num_classes)).all():
            raise call_error(f"classes must be whole numbers from 0 to {num_classes - 1}")
        return np.equal.outer(classes, np.arange(num_classes)).astype(np.float32)


class StreamData:
    """A reader's data for one input. Unlike a plain array, it knows its own samples and sequences."""

    def rows_for(self, x: Variable) -> Array:
        """The data as a dense array with a row for each sample, in the input's shape."""
        raise NotImplementedError


class Feeder:
    """Turns the data that a user passes into one float32 array for each argument."""

    def __init__(self, arguments: Mapping[str, Variable]) -> None:
        self._arguments = [(name, x, x.shape if x.has_batch_axis else None) for name, x in arguments.items()]

    def __call__(self, given: Any) -> tuple[dict[str, Array], int]:
        """Give the arrays by their leaves' names, and the number of rows. It runs for every minibatch."""
        if type(given) is not dict:
            given = self._as_dict(given)
        arrays, rows = {}, 0
        for name, x, shape in self._arguments:
            data = given.get(x)
            if not (
                type(data) is np.ndarray and data.dtype is _FLOAT32 and data.shape[1:] == shape and shape
            ):
                data = _converted(x, self._by_name(x, given) if data is None else data)
            arrays[name] = data
            if shape is not None:
                if not len(data) or rows not in (0, len(data)):
                    counts = counted(len(data), "sample") + (
                        f", but the one before has {rows}" if rows else ""
                    )
                    raise call_error(f"the data for {x} has {counts}", ShapeError)
                rows = len(data)
        return arrays, rows or 1

    def _as_dict(self, given: Any) -> dict[Any, Any]:
        if given is None or isinstance(given, Mapping):
            return dict(given or {})
        if len(self._arguments) != 1:
            count = len(self._arguments)
            raise call_error(f"there are {count} inputs; pass {{variable: data, ...}}")
        return {self._arguments[0][1]: given}

    def _by_name(self, x: Variable, given: Mapping[Any, Any]) -> Any:
        if not x.name or x.name not in given:
            raise call_error(f"no data was given for {x}")
        if sum(other.name == x.name for _, other, _ in self._arguments) > 1:
            raise call_error(f"several inputs are named {x.name!r}; use the variables as keys")
        return given[x.name]


def _converted(x: Variable, data: Any) -> Array:
    """Bring data into a variable's shape. A lone sample is a batch of one, and axes of size 1 are ignored."""
    if isinstance(data, StreamData):
        return data.rows_for(x)
    if isinstance(data, list) and data and hasattr(data[0], "toarray"):
        data = [row.toarray() for row in data]
    array = as_array(data, f"the data for {x}")
    sample = tuple(size for size in x.shape if size != 1)
    if x.has_batch_axis and array.ndim and tuple(size for size in array.shape[1:] if size != 1) == sample:
        return array.reshape(len(array), *x.shape)
    if array.squeeze().shape == sample:
        return array.reshape((1, *x.shape) if x.has_batch_axis else x.shape)
    if x.has_batch_axis and array.ndim > 1 and array.shape[2:] == x.shape:
        refuse_sequences(f"data of shape {array.shape} for {x}, which is a sequence for each sample,")
    wanted = ", ".join(["samples"] * x.has_batch_axis + [str(size) for size in x.shape])
    raise call_error(f"the data for {x} must have shape ({wanted}), not {array.shape}", ShapeError)
