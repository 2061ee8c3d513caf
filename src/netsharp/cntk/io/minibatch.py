"""One stream's part of a minibatch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netsharp.cntk.io.streams import StreamInformation
from netsharp.cntk.mistakes import refuse_sequences, users_line
from netsharp.cntk.variables import Variable
from netsharp.data.dataset import Features, is_sparse
from netsharp.errors import ShapeError
from netsharp.graph import Array, Shape


@dataclass(frozen=True, eq=False, repr=False)
class MinibatchData:
    stream: StreamInformation
    samples: Features
    lengths: Array | None
    """Of the sequences, unless all are 1."""
    end_of_sweep: bool

    @property
    def num_samples(self) -> int:
        return int(self.samples.shape[0])

    @property
    def num_sequences(self) -> int:
        return self.num_samples if self.lengths is None else len(self.lengths)

    def __len__(self) -> int:
        return self.num_sequences

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.samples)

    @property
    def shape(self) -> Shape:
        """Sequences, the length of the longest, and a sample's axes."""
        longest = 1 if self.lengths is None else int(self.lengths.max())
        return (self.num_sequences, longest, *self.stream.sample_shape)

    @property
    def data(self) -> "MinibatchData":
        return self

    def asarray(self) -> Array:
        """Dense, and with zeros after the end of a shorter sequence."""
        if self.lengths is None:
            return self._dense().reshape(self.shape)
        padded = np.zeros(self.shape, np.float32)
        padded[np.arange(self.shape[1]) < self.lengths[:, None]] = self._dense()
        return padded

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.asarray(), dtype)

    def as_sequences(self, variable: Variable | None = None) -> list[Features]:
        """An array for each sequence, or for a sparse stream a sparse matrix."""
        samples = self.samples if self.is_sparse else self._dense()
        ends = np.arange(1, len(self) + 1) if self.lengths is None else self.lengths.cumsum()
        return [samples[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def rows_for(self, x: Variable) -> Array:
        if self.num_samples != self.num_sequences:
            refuse_sequences(f"the stream {self.stream.name!r}, which has sequences of several samples,")
        if not self.stream.fits(x):
            raise ShapeError(
                f"{users_line()}: the stream {self.stream.name!r} has samples of shape "
                f"{self.stream.sample_shape}, which do not fit {x}"
            )
        return self._dense().reshape(-1, *x.shape)

    def _dense(self) -> Array:
        values = self.samples.toarray() if self.is_sparse else self.samples
        return np.asarray(values, np.float32).reshape(-1, *self.stream.sample_shape)

    def __repr__(self) -> str:
        return f"MinibatchData({self.stream.name!r}, shape={self.shape})"
