"""Turning the data that a user passes into the arrays that a compiled program reads."""

from collections.abc import Container, Mapping
from math import prod
from typing import Any

import numpy as np

from netsharp.cntk.arguments import as_array
from netsharp.cntk.axis import Axis
from netsharp.cntk.core.lowering import LENGTHS, POSITIONS, STARTS
from netsharp.cntk.core.sizes import SizeChooser
from netsharp.cntk.core.values import Sequences, as_sequences, not_a_sequence, padded
from netsharp.cntk.errors import call_error
from netsharp.cntk.variables import Variable
from netsharp.errors import ShapeError
from netsharp.graph import Array
from netsharp.graph.padding import padded_size
from netsharp.wording import counted

_FLOAT32 = np.dtype(np.float32)
_SPARSE_BELOW = 1 / 8
"""Sparse samples with a larger share of entries are quicker to multiply when they are dense."""


class Feeder:
    """Turns the data that a user passes into arrays for the arguments' leaves.

    Sequences are padded to one of a few lengths, or along the `exact` axes only to the longest of them.
    """

    def __init__(self, arguments: Mapping[str, Variable], exact: Container[Axis] = ()) -> None:
        self._variables, self.sizes = arguments, SizeChooser(exact)
        self._arguments = [
            (name, x, x.shape if x.has_batch_axis else None)
            for name, x in arguments.items()
            if not x.sequence_axis
        ]
        self._sequences = [(name, x, x.sequence_axis) for name, x in arguments.items() if x.sequence_axis]

    def __call__(self, given: Any) -> tuple[dict[str, Array], int]:
        """Give the arrays by their leaves' names, and the number of rows. It runs for every minibatch."""
        if type(given) is not dict:
            is_pair = type(given) is tuple and len(given) == 2
            if is_pair and (self._sequences or isinstance(given[0], Mapping)):
                return self._with_starts(*given)
            given = self._as_dict(given)
        arrays, rows = self._padded(given) if self._sequences else ({}, 0)
        for name, x, shape in self._arguments:
            data = given.get(x)
            if not (
                type(data) is np.ndarray and data.dtype is _FLOAT32 and data.shape[1:] == shape and shape
            ):
                data = _converted(x, self._by_name(x, given) if data is None else data)
            arrays[name] = data
            if shape is not None:
                if not len(data) or rows not in (0, len(data)):
                    before = f", but the one before has {rows}" if rows else ""
                    raise call_error(
                        f"the data for {x} has {counted(len(data), 'sample')}{before}", ShapeError
                    )
                rows = len(data)
        return arrays, rows or 1

    def _with_starts(self, given: Any, seq_starts: Any) -> tuple[dict[str, Array], int]:
        """Take a flag for each sequence, which is false if it continues that of the minibatch before."""
        (arrays, rows), starts = self(given), as_array(seq_starts, "seq_starts")
        if starts.shape != (rows,):
            raise call_error(
                f"(data, seq_starts) needs a flag for each of {counted(rows, 'sequence')}", ShapeError
            )
        return arrays | {STARTS: starts}, rows

    def _padded(self, given: Mapping[Any, Any]) -> tuple[dict[str, Array], int]:
        data = [self._sequences_for(x, given) for _, x, _ in self._sequences]
        arrays: dict[str, Array] = {}
        lengths: dict[Axis, Array] = {}
        firsts: dict[Axis, Variable] = {}
        for (name, x, axis), own in zip(self._sequences, data, strict=True):
            if len(own) != len(data[0]):
                counts = f"{counted(len(own), 'sequence')}, but the one before has {len(data[0])}"
                raise call_error(f"the data for {x} has {counts}", ShapeError)
            if axis in lengths:
                _check_lengths(x, own.steps, firsts[axis], lengths[axis])
            else:
                firsts[axis] = x
                lengths[axis] = arrays[name + LENGTHS] = own.steps
        sizes = self.sizes(lengths)
        for (name, x, axis), own in zip(self._sequences, data, strict=True):
            for ending, part in _parts(own, x).items():
                arrays[name + ending] = padded(part, lengths[axis], sizes[axis])
        return arrays, len(data[0])

    def _sequences_for(self, x: Variable, given: Mapping[Any, Any]) -> Sequences:
        what = f"the data for {x.name or x.uid}"
        data = as_sequences(given[x] if x in given else self._by_name(x, given), x.shape, what)
        data.check_fits(x)
        if not len(data) or not data.steps.all():
            raise call_error(f"the data for {x} needs sequences of at least one step", ShapeError)
        return data

    def _as_dict(self, given: Any) -> dict[Any, Any]:
        if given is None or isinstance(given, Mapping):
            return dict(given or {})
        if len(self._variables) != 1:
            raise call_error(f"there are {len(self._variables)} inputs; pass {{variable: data, ...}}")
        return dict.fromkeys(self._variables.values(), given)

    def _by_name(self, x: Variable, given: Mapping[Any, Any]) -> Any:
        if not x.name or x.name not in given:
            raise call_error(f"no data was given for {x}")
        if sum(other.name == x.name for other in self._variables.values()) > 1:
            raise call_error(f"several inputs are named {x.name!r}; use the variables as keys")
        return given[x.name]


def _check_lengths(x: Variable, lengths: Array, first: Variable, shared: Array) -> None:
    if (differ := lengths != shared).any():
        at = int(differ.argmax())
        raise call_error(
            f"sequence {at} has {counted(int(lengths[at]), 'step')} for {x} and {shared[at]} "
            f"for {first}; give inputs of different lengths a sequence_axis each, and make "
            "one that has a single sample with C.input_variable",
            ShapeError,
        )


def _parts(data: Sequences, x: Variable) -> dict[str, Array]:
    """The samples, by the ending of their leaf's name. Sparse ones have values and positions."""
    if data.is_sparse and not x.needs_gradient:
        counts = np.diff(data.samples.indptr)
        most = int(counts.max())
        if (width := padded_size(most) if most > 1 else 1) <= _SPARSE_BELOW * prod(x.shape):
            values, positions = data.samples.data.astype(np.float32), data.samples.indices.astype(np.int32)
            return {"": padded(values, counts, width), POSITIONS: padded(positions, counts, width)}
    return {"": data.dense().reshape(-1, *x.shape)}


def _converted(x: Variable, data: Any) -> Array:
    """Bring data into a variable's shape. A lone sample is a batch of one, and axes of size 1 are ignored."""
    if isinstance(data, Sequences):
        data.check_fits(x)
        return data.dense().reshape(-1, *x.shape)
    if isinstance(data, list) and data and hasattr(data[0], "toarray"):
        data = [row.toarray() for row in data]
    array = as_array(data, f"the data for {x}")
    sample = tuple(size for size in x.shape if size != 1)
    if x.has_batch_axis and array.ndim and tuple(size for size in array.shape[1:] if size != 1) == sample:
        return array.reshape(len(array), *x.shape)
    if array.squeeze().shape == sample:
        return array.reshape((1, *x.shape) if x.has_batch_axis else x.shape)
    if x.has_batch_axis and array.ndim > 1 and array.shape[2:] == x.shape:
        raise call_error(f"data of shape {array.shape} has sequences; {not_a_sequence(x)}", ShapeError)
    wanted = ", ".join(["samples"] * x.has_batch_axis + [str(size) for size in x.shape])
    raise call_error(f"the data for {x} must have shape ({wanted}), not {array.shape}", ShapeError)
