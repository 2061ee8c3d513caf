"""Products of rows that list only their non-zeros, as SciPy's CSR format does."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from netsharp.graph import Array
from netsharp.llvm.builder import WORD
from netsharp.llvm.pool import thread_limit
from netsharp.llvm.routines import Code, Fixed, Memory, Term, aligned, routine
from netsharp.llvm.sizes import ceil_div, round_up
from netsharp.llvm.target import host

_ROWS_A_TASK = 64
_MOST_VECTORS = 8
_PRODUCTS_WORTH_A_THREAD = 200_000


class SparseRows(NamedTuple):
    """A CSR matrix. Its fields are arrays in Python, and memory in a routine."""

    values: Any
    columns: Any
    starts: Any

    @staticmethod
    def of(matrix: Any) -> "SparseRows":
        return SparseRows(*map(np.ascontiguousarray, (matrix.data, matrix.indices, matrix.indptr)))

    def product(self, code: Code, row: Term, weights: Callable[[Term], Term]) -> Term:
        """Emits the sum, over one row, of each non-zero times its column's weights."""
        with code.scope():
            entry, stop = code.variable(self.starts[row].to(WORD)), self.starts[row + 1]
            zero = weights(code.constant(0)).like(0)
            # Several sums, where one is too narrow to keep the multipliers busy.
            sums = [code.variable(zero) for _ in range(max(1, min(4, 8 * code.lanes // zero.lanes)))]
            for some in (sums, sums[:1])[: len(sums)]:
                with code.while_(partial(lambda count: entry + count <= stop, len(some))):
                    for total in some:
                        total.add(self.values[entry] * weights(self.columns[entry].to(WORD)))
                        entry.add(1)
        return sum(sums[1:], sums[0].now)


class Multiplier:
    """Multiplies float32 CSR matrices by `weights`, each row of which is first multiplied by its factor."""

    def __init__(self, weights: Array, factors: Array | None, threads: int | None) -> None:
        self._outputs, self._threads = weights.shape[1], thread_limit(threads)
        self._chunk = min(1 << (self._outputs - 1).bit_length(), _MOST_VECTORS * host().lanes)
        # A row's last vector runs on into the next row, or after the last into this room.
        self._weights = aligned((weights.size + self._chunk,))
        scaled = self._weights[: weights.size].reshape(weights.shape)
        np.multiply(weights, np.float32(1) if factors is None else factors[:, None], scaled)

    def __call__(self, matrix: Any) -> Array:
        rows, outputs = matrix.shape[0], self._outputs
        results = np.empty((rows, round_up(outputs, self._chunk)), np.float32)
        threads = self._threads if matrix.nnz * outputs > _PRODUCTS_WORTH_A_THREAD else 1
        sides = SparseRows.of(matrix), rows, self._weights, outputs, Fixed(self._chunk)
        _multiply(ceil_div(rows, _ROWS_A_TASK), threads, *sides, results, results.shape[1])
        return results[:, :outputs]


@routine
def _multiply(
    code: Code,
    task: Term,
    matrix: SparseRows,
    rows: Term,
    weights: Memory,
    outputs: Term,
    chunk: int,
    results: Memory,
    stride: Term,
) -> None:
    with code.share(task, _ROWS_A_TASK, rows) as row, code.loop(outputs, step=chunk) as output:
        total = matrix.product(code, row, lambda column: weights.vector(column * outputs + output, chunk))
        results[row * stride + output] = total
