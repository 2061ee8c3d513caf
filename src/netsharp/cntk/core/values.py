"""The forms that data can have besides a plain array: sequences, and `Value`, which makes either."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from netsharp.cntk.arguments import as_array, check_dtype
from netsharp.cntk.errors import call_error, refuse
from netsharp.cntk.variables import Variable
from netsharp.data.dataset import Features, is_sparse
from netsharp.errors import ShapeError
from netsharp.forking import cached_property
from netsharp.graph import Array, Shape


@dataclass(frozen=True, eq=False, repr=False)
class Sequences:
    """Sequences, with their samples one after another."""

    samples: Features
    """An array or a sparse matrix, with a row for each sample."""
    lengths: Array | None
    """The length of each sequence, or None if all are 1."""
    sample_shape: Shape

    @property
    def title(self) -> str:
        return "the data"

    @property
    def num_samples(self) -> int:
        return int(self.samples.shape[0])

    @property
    def num_sequences(self) -> int:
        return self.num_samples if self.lengths is None else len(self.lengths)

    def __len__(self) -> int:
        return self.num_sequences

    @cached_property
    def steps(self) -> Array:
        """The length of each sequence."""
        return np.ones(len(self), np.int32) if self.lengths is None else self.lengths.astype(np.int32)

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.samples)

    @property
    def shape(self) -> Shape:
        """The number of sequences, the length of the longest, and then a sample's axes."""
        longest = 1 if self.lengths is None else int(self.lengths.max())
        return (self.num_sequences, longest, *self.sample_shape)

    @property
    def data(self) -> Sequences:
        return self

    @property
    def mask(self) -> Array:
        """For each sequence and step: 2 at its start, 1 after that, and 0 past its end."""
        times = np.arange(self.shape[1])
        return np.asarray((times < self.steps[:, None]) + (times == 0).astype(np.int32))

    def asarray(self) -> Array:
        """The data as a dense array, with zeros after the end of each shorter sequence."""
        return padded(self.dense(), self.steps, self.shape[1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.asarray(), dtype)

    def as_sequences(self, variable: Variable | None = None) -> list[Features]:
        """The data as one array for each sequence, or for sparse data a sparse matrix."""
        samples = self.samples if self.is_sparse else self.dense()
        ends = self.steps.cumsum()
        return [samples[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def dense(self) -> Array:
        """The samples as one array."""
        values = self.samples.toarray() if self.is_sparse else self.samples
        return np.asarray(values, np.float32).reshape(-1, *self.sample_shape)

    def check_fits(self, x: Variable) -> None:
        if not fits(self.sample_shape, x.shape):
            raise call_error(
                f"{self.title} has samples of shape {self.sample_shape}, which do not fit {x}", ShapeError
            )
        if x.sequence_axis is None and self.num_samples != self.num_sequences:
            raise call_error(
                f"{self.title} has sequences of several samples; {not_a_sequence(x)}", ShapeError
            )


def not_a_sequence(x: Variable) -> str:
    return f"make {x} with sequence.input_variable"


def fits(given: Shape, wanted: Shape) -> bool:
    """Whether samples can feed an input. Flat values fill any shape, but a photo's axes must be the same."""
    a, b = ([size for size in shape if size != 1] for shape in (given, wanted))
    return prod(a) == prod(b) and (min(len(a), len(b)) <= 1 or a == b)


def padded(items: Array, lengths: Array, size: int) -> Array:
    """Cut the items into runs of these lengths, and fill each with zeros up to `size`."""
    shape = (len(lengths), size, *items.shape[1:])
    if len(items) == len(lengths) * size:
        return items.reshape(shape)
    result = np.zeros(shape, items.dtype)
    result[np.arange(size) < lengths[:, None]] = items
    return result


def as_sequences(data: Any, shape: Shape, what: str) -> Sequences:
    """Convert a list with an item for each sequence, an array [sequences, steps, *shape], or one sequence."""
    if isinstance(data, Sequences):
        return data
    if isinstance(data, np.ndarray) and data.dtype != object and data.ndim > len(shape) + 1:
        steps = _steps(data.reshape(-1, *data.shape[2:]), shape, what)
        return Sequences(steps, np.full(len(data), data.shape[1]), shape)
    is_list = isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.dtype.kind == "O")
    parts = [_steps(part, shape, what) for part in (data if is_list else [data])]
    lengths = np.array([part.shape[0] for part in parts], np.int32)
    if not parts:
        raise call_error(f"{what} has no sequences", ShapeError)
    if not all(map(is_sparse, parts)):
        dense = [part.toarray().reshape(-1, *shape) if is_sparse(part) else part for part in parts]
        return Sequences(np.concatenate(dense), lengths, shape)
    from scipy.sparse import vstack

    return Sequences(vstack(parts, "csr"), lengths, shape)


def _steps(part: Any, shape: Shape, what: str) -> Features:
    """One sequence as [steps, *shape], or as a sparse matrix. A lone sample is a sequence of one."""
    if hasattr(part, "tocsr") and part.shape[1:] == (prod(shape),):
        return part.tocsr()
    array = part if type(part) is np.ndarray and part.dtype == np.float32 else as_array(part, what)
    if array.shape[1:] == shape and array.ndim:
        return array
    sample = tuple(size for size in shape if size != 1)
    if sample not in (tuple(size for size in own if size != 1) for own in (array.shape[1:], array.shape)):
        wanted = ", ".join(["steps", *map(str, shape)])
        raise call_error(f"each sequence in {what} must have shape ({wanted}), not {array.shape}", ShapeError)
    return array.reshape(-1, *shape)


class Value:
    """CNTK's wrapper for data. Here it gives an array, or `Sequences`, which every input takes too."""

    ONE_HOT_SKIP = 2**32 - 1
    """The class that stands for a row of zeros."""

    def __new__(cls, batch: Any, device: Any = None) -> Any:
        return as_array(batch, "a Value")

    @staticmethod
    def create(
        var: Variable, data: Any, seq_starts: Any = None, device: Any = None, read_only: bool = False
    ) -> Any:
        what = f"the data for {var}"
        if seq_starts is not None and not all(seq_starts):
            refuse("seq_starts in a Value", "pass ({variable: data}, seq_starts) as the arguments")
        return as_sequences(data, var.shape, what) if var.sequence_axis else as_array(data, what)

    @staticmethod
    def one_hot(batch: Any, num_classes: int, dtype: Any = None, device: Any = None) -> Any:
        """Take a class for each sample, or a list of classes for each sequence, which stay sparse."""
        check_dtype(dtype)
        is_nested = hasattr(batch, "__len__") and len(batch) > 0 and hasattr(batch[0], "__len__")
        parts = [as_array(part, "the classes") for part in (batch if is_nested else [batch])]
        classes = np.concatenate([part.ravel() for part in parts])
        is_given = classes != np.float32(Value.ONE_HOT_SKIP)
        classes = classes[is_given]
        if not ((classes >= 0) & (classes < num_classes) & (classes == np.floor(classes))).all():
            raise call_error(f"classes must be whole numbers from 0 to {num_classes - 1}")
        if not is_nested or parts[0].ndim > 1:
            return np.equal.outer(as_array(batch, "the classes"), np.arange(num_classes)).astype(np.float32)
        from scipy.sparse import csr_matrix

        entries = np.ones(len(classes), np.float32), classes.astype(np.int32), np.append(0, is_given.cumsum())
        lengths = np.array([len(part) for part in parts])
        return Sequences(csr_matrix(entries, (len(is_given), num_classes)), lengths, (num_classes,))
