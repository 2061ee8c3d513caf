"""Rows as the solvers' routines read them: dense, or only the non-zeros where those are few."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from netsharp.data.dataset import Features, is_sparse
from netsharp.graph import Array
from netsharp.llvm.builder import REAL
from netsharp.llvm.routines import Code, Memory, Term, routine
from netsharp.llvm.routines.sparse_rows import SparseRows
from netsharp.llvm.sizes import ceil_div

MOST_DENSITY = 0.3
DENSE_LANES = 32
_FEWEST_SPARSE_COLUMNS = 32
_SAMPLED_ROWS, _FEWEST_SAMPLED_ROWS, _SAMPLED_VALUES = 512, 32, 1 << 15
_ROWS_A_TASK = 1024


class Matrix(NamedTuple):
    """The user's rows less `centre`. Fields are arrays and numbers in Python, and terms in a routine."""

    rows: Any
    width: Any
    values: Any
    """Dense values are the user's own, from which the centre has yet to be subtracted."""
    centre: Any
    columns: Any = None
    starts: Any = None

    @property
    def is_sparse(self) -> bool:
        return self.columns is not None

    def some(self, rows: Array) -> Features:
        """These rows as an array, or as a SciPy matrix."""
        return self._scipy()[rows] if self.is_sparse else self.values[rows] - self.centre

    def dense(self, rows: Array) -> Array:
        return np.asarray(self.some(rows).toarray() if self.is_sparse else self.some(rows))

    def column_means(self) -> Array:
        if self.is_sparse:
            return np.asarray(self._scipy().T @ np.ones(self.rows) / self.rows)
        return np.asarray(np.einsum("ij->j", self.values, dtype=np.float64) / self.rows - self.centre)

    def weighted_sums(self, weights: Array) -> Array:
        """The weighted sum of each column of sparse rows."""
        return np.asarray(self._scipy().T @ weights)

    def _scipy(self) -> Any:
        from scipy import sparse

        return sparse.csr_array((self.values, self.columns, self.starts), (self.rows, self.width))

    @contextmanager
    def each_entry(self, code: Code, row: Term) -> Iterator[tuple[Term, Term]]:
        """Emits a loop that yields the column and the value of each non-zero of a row."""
        with code.loop(self.starts[row + 1], start=self.starts[row]) as entry:
            yield self.columns[entry].to(entry.element), self.values[entry]

    def product(self, code: Code, row: Term, weights: Callable[[Term], Term]) -> Term:
        return SparseRows(self.values, self.columns, self.starts).product(code, row, weights)

    def dot(self, code: Code, row: Term, weights: Memory) -> Term:
        """Emits the product of a row with one weight for each column."""
        if self.is_sparse:
            return self.product(code, row, weights.__getitem__)
        with code.scope():
            total = code.variable(0, weights.element, DENSE_LANES)
            code.along(
                self.width, DENSE_LANES, lambda _, read: total.add(self._read(row, read) * read(weights))
            )
        return total.sum()

    def add_row(self, code: Code, row: Term, factor: Term, weights: Memory) -> None:
        """Emits `weights += factor * row`. The weights need room for whole vectors of DENSE_LANES."""
        if self.is_sparse:
            with self.each_entry(code, row) as (column, value):
                weights[column] += factor * value
            return

        def add(at: Term, read: Callable[[Memory], Term]) -> None:
            weights[at] = weights.vector(at, DENSE_LANES) + self._read(row, read) * factor

        code.along(self.width, DENSE_LANES, add)

    def _read(self, row: Term, read: Callable[[Memory], Term]) -> Term:
        return read(self.values + row * self.width).to(REAL) - read(self.centre)


def centre_for(features: Features) -> Array:
    """The means of the columns that are far from zero, whose products would cancel, and 0 for the rest."""
    if is_sparse(features):
        return np.zeros(features.shape[1], np.float32)
    sample = _sample(features).astype(np.float64)
    mean = sample.mean(0)
    return np.where(np.abs(mean) > 4 * sample.std(0), mean, 0).astype(np.float32)


def _sample(features: Array) -> Array:
    count = min(_SAMPLED_ROWS, max(_FEWEST_SAMPLED_ROWS, _SAMPLED_VALUES // features.shape[1]))
    return features[:: ceil_div(len(features), count)]


def matrix_for(features: Features, threads: int, *, may_centre: bool) -> Matrix:
    rows, width = features.shape
    centre = centre_for(features) if may_centre else np.zeros(width, np.float32)
    if is_sparse(features):
        values, columns, starts = SparseRows.of(features)
        return Matrix(rows, width, values, centre, columns, starts)
    dense = Matrix(rows, width, features, centre)
    if width < _FEWEST_SPARSE_COLUMNS or (_sample(features) != centre).mean() > MOST_DENSITY:
        return dense
    tasks, starts = ceil_div(rows, _ROWS_A_TASK), np.zeros(rows + 1, np.int64)
    _list_entries(tasks, threads, dense, starts, None, None)
    starts = starts.cumsum()
    if starts[-1] >= 2**31:
        return dense
    values, columns = np.empty(starts[-1], np.float32), np.empty(starts[-1], np.int32)
    _list_entries(tasks, threads, dense, starts, values, columns)
    return Matrix(rows, width, values, centre, columns, starts.astype(np.int32))


@routine
def _list_entries(
    code: Code, task: Term, matrix: Matrix, starts: Memory, values: Memory | None, columns: Memory | None
) -> None:
    """Lists each row's non-zeros. Without `values` it only counts them, into the place after the row's."""
    with code.share(task, _ROWS_A_TASK, matrix.rows) as row:
        source, entry = matrix.values + row * matrix.width, code.variable(starts[row] if values else 0)

        def visit(at: Term, read: Callable[[Memory], Term]) -> None:
            lit = (~read(source).to(REAL).equals(read(matrix.centre))).bits()
            if values and columns:
                with code.each_bit(lit) as lane:
                    columns[entry], values[entry] = at + lane, source[at + lane] - matrix.centre[at + lane]
                    entry.add(1)
            else:
                entry.add(lit.bit_count())

        code.along(matrix.width, 4 * code.lanes, visit)
        if not values:
            starts[row + 1] = entry
