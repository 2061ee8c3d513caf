"""A kernel SVM for any number of classes: one two-class problem for each pair."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from netsharp.graph import Array
from netsharp.solvers.dual import DualSolver
from netsharp.solvers.kernels import KernelMatrix

_LEAST_CACHED_ROWS = 2000
"""Pairs are solved side by side only if each still has room for so many."""
_ROWS_WORTH_A_THREAD = 400
_LEAST_STEPS, _STEPS_A_ROW = 10_000_000, 100
"""LIBSVM's limit."""


@dataclass(frozen=True)
class Stopping:
    tolerance: float
    most_steps: int | None
    """For each pair."""


class Pairs:
    """A row is positive in a pair if it has the earlier class."""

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
        self._kernel, self._classes, self._costs, self._stopping = kernel, classes, costs, stopping
        self._members = np.split(
            classes.argsort(kind="stable"), np.bincount(classes, minlength=count).cumsum()[:-1]
        )
        self.multipliers = np.zeros((len(classes), count), np.float64)
        """For each row, against each other class."""
        self.margins = np.zeros((len(classes), count), np.float32)
        """How far each row is on its own side, against each other class."""
        self.intercepts = np.zeros((count, count))
        """For the first class against the second."""
        self.steps, self.converged = np.zeros((count, count), np.int64), True

        pairs, most_rows = list(combinations(range(count), 2)), sum(sorted(map(len, self._members))[-2:])
        affordable = cache_bytes // (4 * most_rows * min(most_rows, _LEAST_CACHED_ROWS))
        workers = max(1, min(threads, len(pairs), affordable, len(classes) // _ROWS_WORTH_A_THREAD))
        waiting, cancelled = iter(pairs), threading.Event()

        def work() -> None:
            solver = DualSolver(kernel, most_rows, cache_bytes // workers, threads // workers, cancelled)
            for pair in waiting:
                self._solve(solver, *pair)

        if workers == 1:
            work()
            return
        with ThreadPoolExecutor(workers) as pool:
            try:
                for job in [pool.submit(work) for _ in range(workers)]:
                    job.result()
            finally:
                cancelled.set()

    def _solve(self, solver: DualSolver, first: int, second: int) -> None:
        rows = np.concatenate([self._members[first], self._members[second]])
        is_first = self._classes[rows] == first
        signs, others = np.where(is_first, 1.0, -1.0), np.where(is_first, second, first)
        most_steps = self._stopping.most_steps or max(_LEAST_STEPS, _STEPS_A_ROW * len(rows))
        found = solver.solve(rows, signs, self._costs[rows], self._stopping.tolerance, most_steps)
        self.multipliers[rows, others], self.margins[rows, others] = (
            found.weights * signs,
            found.scores * signs,
        )
        self.intercepts[first, second], self.intercepts[second, first] = found.intercept, -found.intercept
        self.steps[first, second] = found.steps
        if not found.converged:
            self.converged = False
