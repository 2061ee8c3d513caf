"""Turning the data that a user passes into the arrays that a compiled program reads."""

from collections.abc import Container, Mapping
from itertools import chain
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
from netsharp.wording import counted

_FLOAT32 = np.dtype(np.float32)
_SPARSE_BELOW = 1 / 8
"""Sparse samples with a larger share of entries are quicker to multiply when they are dense."""
_LEAST_SPARSE_WIDTH = 2048


def can_stay_sparse(x: Variable) -> bool:
    """Whether sparse data for this input is worth feeding as its entries."""
    is_wide = x.is_sparse and x.has_batch_axis and prod(x.shape) >= _LEAST_SPARSE_WIDTH
    return not x.needs_gradient and (is_wide or x.sequence_axis is not None)


class Feeder:
    """Turns the data that a user passes into arrays for the arguments' leaves.

    Sequences are padded to one of a few lengths, or along the `exact` axes only to the longest of them. For
    the `sparse` inputs, sparse data comes as each sample's entries, which are padded likewise.
    """

    def __init__(
        self, arguments: Mapping[str, Variable], exact: Container[Axis] = (), sparse: Container[Variable] = ()
    ) -> None:
        self._variables, self._sparse, self.sizes = arguments, sparse, SizeChooser(exact)
        self._padded_inputs = {name: x for name, x in arguments.items() if x.sequence_axis or x in sparse}
        self._arguments = [
            (name, x, x.shape if x.has_batch_axis else None)
            for name, x in arguments.items()
            if name not in self._padded_inputs
        ]
        self._has_sequences = any(x.sequence_axis for x in arguments.values())

    def __call__(self, given: Any) -> tuple[dict[str, Array], int]:
        """Give the arrays by their leaves' names, and the number of rows. It runs for every minibatch."""
        if type(given) is not dict:
            is_pair = type(given) is tuple and len(given) == 2
            if is_pair and (self._has_sequences or isinstance(given[0], Mapping)):
                return self._with_starts(*given)
            given = self._as_dict(given)
        arrays, rows = self._padded(given) if self._padded_inputs else ({}, 0)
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
        data = {x: self._sequences_for(x, given) for x in self._padded_inputs.values()}
        firsts = _first_along_each_axis(data)
        lengths = {axis: data[x].steps for axis, x in firsts.items()}
        counts = {x: _entry_counts(own) for x, own in data.items() if x in self._sparse}
        sizes = self.sizes(dict(chain(lengths.items(), counts.items())))
        arrays: dict[str, Array] = {}
        for name, x in self._padded_inputs.items():
            own, axis = data[x], x.sequence_axis
            if own.is_sparse and x in counts and sizes[x] <= _SPARSE_BELOW * prod(x.shape):
                values, positions = own.samples.data.astype(np.float32), own.samples.indices.astype(np.int32)
                parts = {name: values, name + POSITIONS: positions}
                parts = {key: padded(part, counts[x], sizes[x]) for key, part in parts.items()}
            else:
                parts = {name: own.dense().reshape(-1, *x.shape)}
            if axis:
                parts = {key: padded(part, lengths[axis], sizes[axis]) for key, part in parts.items()}
                parts |= {name + LENGTHS: lengths[axis]} if firsts[axis] is x else {}
            arrays |= parts
        return arrays, len(own)

    def _sequences_for(self, x: Variable, given: Mapping[Any, Any]) -> Sequences:
        """The data for an input. Where that takes single samples, each is a sequence of one."""
        data = given[x] if x in given else self._by_name(x, given)
        if x.sequence_axis:
            data = as_sequences(data, x.shape, f"the data for {x.name or x.uid}")
        elif hasattr(data, "tocsr") and data.shape[1:] == (prod(x.shape),):
            data = Sequences(data.tocsr(), None, x.shape)
        elif not isinstance(data, Sequences):
            data = Sequences(_converted(x, data), None, x.shape)
        data.check_fits(x)
        if not len(data) or not data.steps.all():
            least = "sequences of at least one step" if x.sequence_axis else "at least one sample"
            raise call_error(f"the data for {x} needs {least}", ShapeError)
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


def _first_along_each_axis(data: Mapping[Variable, Sequences]) -> dict[Axis, Variable]:
    """The input whose lengths stand for each axis. It checks that the others' data agrees."""
    firsts: dict[Axis, Variable] = {}
    rows = len(next(iter(data.values())))
    for x, own in data.items():
        if len(own) != rows:
            count = counted(len(own), "sequence" if x.sequence_axis else "sample")
            raise call_error(f"the data for {x} has {count}, but the one before has {rows}", ShapeError)
        first = firsts.setdefault(x.sequence_axis, x) if x.sequence_axis else x
        if first is not x and (differ := own.steps != data[first].steps).any():
            at = int(differ.argmax())
            raise call_error(
                f"sequence {at} has {counted(int(own.steps[at]), 'step')} for {x} and "
                f"{data[first].steps[at]} for {first}; give inputs of different lengths a sequence_axis "
                "each, and make one that has a single sample with C.input_variable",
                ShapeError,
            )
    return firsts


def _entry_counts(data: Sequences) -> Array:
    """The number of entries in each sample. Dense data has no use for them."""
    return np.diff(data.samples.indptr) if data.is_sparse else np.ones(1, np.int32)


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
