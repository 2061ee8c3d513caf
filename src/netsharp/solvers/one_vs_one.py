"""A kernel SVM for any number of classes, by one-versus-one: a two-class problem for each pair."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from netsharp.graph import Array, DType
from netsharp.llvm.routines import aligned
from netsharp.llvm.sizes import round_up
from netsharp.solvers.dual import WORKING_SET, DualSolution, DualSolver, Stopping, solve_small
from netsharp.solvers.kernels import PADDING, KernelMatrix

_LEAST_CACHED_ROWS = 2000
"""Pairs are solved side by side only if each still has room to cache so many rows."""
_ROWS_WORTH_A_THREAD = 400
_ROWS_AT_ONCE = 1 << 15


class Pairs:
    """Solves every pair of classes. A row is positive in a pair if it has the earlier class."""

    def __init__(
        self,
        kernel: KernelMatrix,
        classes: Array,
        count: int,
        costs: Array,
        stopping: Stopping,
        cache_bytes: int,
        threads: int,
    ) -> None:
        self._kernel, self._costs, self._stopping = kernel, costs, stopping
        self._by_class, self._sizes = classes.argsort(kind="stable"), np.bincount(classes, minlength=count)
        self._starts = self._sizes.cumsum() - self._sizes
        self.multipliers = np.zeros((len(classes), count), np.float64)
        """Each row's multiplier against each other class."""
        self.margins = np.zeros((len(classes), count), np.float32)
        """How far each row is on its own side, against each other class."""
        self.intercepts = np.zeros((count, count))
        """The intercept of each class against each other."""
        self.steps = np.zeros((count, count), np.int64)
        self._is_open = ~np.tri(count, dtype=bool)

        if DType.FLOAT32.size * len(classes) ** 2 <= cache_bytes:
            self._solve_small(threads if len(classes) >= _ROWS_WORTH_A_THREAD else 1)
        # The others have converged, or have had all the steps that the user allows.
        if len(rest := np.argwhere(self._is_open & (self.steps < stopping.steps_for(0)))):
            self._solve_rest(rest, cache_bytes, threads)

    @property
    def converged(self) -> bool:
        return not self._is_open.any()

    def _solve_small(self, threads: int) -> None:
        """Solves small pairs at once from the whole kernel, since Python would take most of their time."""
        pairs = np.argwhere(self._is_open)
        sizes, total = self._sizes[pairs].sum(1), len(self._by_class)
        small = np.argsort(-sizes)[np.count_nonzero(sizes > WORKING_SET) :]
        if 2 * sizes[small] @ sizes[small] < total**2:
            return
        gram = aligned((total, round_up(total, PADDING)))
        self._kernel.fill(self._by_class, self._by_class, gram, np.arange(total), threads)
        while len(small):
            some, small = np.split(small, [_ROWS_AT_ONCE // max(1, sizes[small[0]])])
            places, signs = self._members(pairs[some])
            rows = self._by_class[places]
            costs = self._costs[rows] * np.abs(signs)
            found = solve_small(gram, places, sizes[some], signs, costs, self._stopping, threads)
            self._keep(pairs[some], rows, signs, found)

    def _solve_rest(self, pairs: Array, cache_bytes: int, threads: int) -> None:
        most_rows = int(self._sizes[pairs].sum(1).max())
        affordable = cache_bytes // (DType.FLOAT32.size * most_rows * min(most_rows, _LEAST_CACHED_ROWS))
        workers = max(1, min(threads, len(pairs), affordable, len(self._by_class) // _ROWS_WORTH_A_THREAD))
        waiting, cancelled = iter(list(pairs[:, None])), threading.Event()

        def work() -> None:
            solver = DualSolver(
                self._kernel, most_rows, cache_bytes // workers, threads // workers, cancelled
            )
            for pair in waiting:
                places, signs = self._members(pair)
                rows = self._by_class[places]
                found = solver.solve(rows[0], signs[0], self._costs[rows[0]], self._stopping)
                self._keep(pair, rows, signs, found)

        if workers == 1:
            work()
            return
        with ThreadPoolExecutor(workers) as pool:
            try:
                for job in [pool.submit(work) for _ in range(workers)]:
                    job.result()
            finally:
                cancelled.set()

    def _members(self, pairs: Array) -> tuple[Array, Array]:
        """The places in the order by class and the signs, as [pair, member]. Both are 0 past the last."""
        starts, ends = self._starts[pairs].T[..., None], self._sizes[pairs].cumsum(1).T[..., None]
        at = np.arange(ends.max(initial=1))
        is_first, is_member = at < ends[0], at < ends[1]
        places = at + np.where(is_first, starts[0], starts[1] - ends[0])
        return places * is_member, 2.0 * is_first - is_member

    def _keep(self, pairs: Array, rows: Array, signs: Array, found: DualSolution) -> None:
        (first, second), is_member = pairs.T, signs != 0
        cells = rows[is_member], np.where(signs > 0, pairs[:, 1:], pairs[:, :1])[is_member]
        self.multipliers[cells] = (found.weights * signs)[is_member]
        self.margins[cells] = (found.scores * signs)[is_member]
        self.intercepts[first, second], self.intercepts[second, first] = found.intercept, -found.intercept
        self.steps[first, second], self._is_open[first, second] = found.steps, ~found.converged
