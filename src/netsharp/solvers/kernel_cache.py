"""Rows of the kernel matrix, kept in memory of a fixed size."""

import numpy as np

from netsharp.graph import Array
from netsharp.llvm.builder import DOUBLE
from netsharp.llvm.routines import Code, Memory, Term, routine
from netsharp.llvm.target import ceil_div, round_up
from netsharp.solvers.kernels import PADDING, KernelMatrix

_COLUMNS_A_TASK = 2048
_NOWHERE = -1


class KernelCache:
    """For one list of rows. `memory` is float32, with room for at least one row of values."""

    def __init__(self, kernel: KernelMatrix, rows: Array, memory: Array, threads: int) -> None:
        self._kernel, self._rows, self._threads = kernel, rows, threads
        stride = round_up(len(rows), PADDING)
        count = min(len(rows), len(memory) // stride)
        self._values = memory[: count * stride].reshape(count, stride)
        self._place_of, self._owners = np.full(len(rows), _NOWHERE), np.full(count, _NOWHERE)
        self._last_uses, self._clock = np.zeros(count, np.int64), 0
        self.computed = 0

    @property
    def has_overflowed(self) -> bool:
        return self.computed > len(self._owners)

    def weighted_sum(self, members: Array, weights: Array, will_recur: Array) -> Array:
        """Of these members' rows of values, in float64. Those that will not recur are the first to go."""
        total, ranked = (
            np.zeros(self._values.shape[1]),
            np.argsort(self._place_of[members] == _NOWHERE, kind="stable"),
        )
        for start in range(0, len(members), len(self._owners)):
            some = ranked[start : start + len(self._owners)]
            places = self._fetch(members[some])
            self._last_uses[places[~will_recur[some]]] = -1
            _add_rows(
                ceil_div(len(total), _COLUMNS_A_TASK),
                self._threads,
                self._values,
                len(total),
                places,
                weights[some],
                len(some),
                total,
            )
        return total[: len(self._rows)]

    def _fetch(self, members: Array) -> Array:
        self._clock += 1
        places = self._place_of[members]
        missing = members[places == _NOWHERE]
        self._last_uses[places[places != _NOWHERE]] = self._clock
        if len(missing):
            freed = self._last_uses.argsort(kind="stable")[: len(missing)]
            evicted = self._owners[freed]
            self._place_of[evicted[evicted != _NOWHERE]] = _NOWHERE
            self._owners[freed], self._place_of[missing], self._last_uses[freed] = missing, freed, self._clock
            self._kernel.fill(self._rows[missing], self._rows, self._values, freed, self._threads)
            self.computed += len(missing)
        return np.asarray(self._place_of[members])


@routine
def _add_rows(
    code: Code,
    task: Term,
    values: Memory,
    stride: Term,
    places: Memory,
    weights: Memory,
    count: Term,
    total: Memory,
) -> None:
    lanes = 2 * code.lanes
    with code.loop(count) as member:
        row, weight = values + places[member] * stride, weights[member]
        with code.share(task, _COLUMNS_A_TASK, stride, step=lanes) as at:
            total[at] = total.vector(at, lanes) + row.vector(at, lanes).to(DOUBLE) * weight
