"""A two-class kernel SVM, by its dual problem.

Each row has a weight, which is its multiplier with the sign of its class. The weights sum to zero. A row's
slope is its sign less its score without the intercept. Each round optimises a working set of rows, and then
corrects every slope with the kernel rows of the weights that changed.
"""

from concurrent.futures import CancelledError
from dataclasses import dataclass
from threading import Event
from typing import NamedTuple

import numpy as np

from netsharp.graph import Array, DType
from netsharp.llvm.routines import aligned
from netsharp.llvm.sizes import round_up
from netsharp.solvers.kernels import PADDING, KernelCache, KernelMatrix
from netsharp.solvers.smo import Duals, optimise_each, optimise_pairs

WORKING_SET = 1024
_SHARE_LEFT = 0.1
"""A round stops at this share of the violation. More precision is wasted while other rows are fixed."""
_FINEST_TOLERANCE = 1e-8
"""The kernel is in float32, so a finer tolerance would mean nothing."""
_STEPS_A_ROUND = 200_000
"""A round takes at most about a twentieth of a second, so that Ctrl-C is heard."""
_LEAST_STEPS, _STEPS_A_ROW = 10_000_000, 100
"""These give LIBSVM's limit on steps."""


@dataclass(frozen=True)
class Stopping:
    tolerance: float
    most_steps: int | None
    """The limit on steps, for each problem."""

    @property
    def gap(self) -> float:
        return max(self.tolerance, _FINEST_TOLERANCE)

    def steps_for(self, rows: int) -> int:
        return self.most_steps or max(_LEAST_STEPS, _STEPS_A_ROW * rows)


class DualSolution(NamedTuple):
    """The solution of one problem, or of several along a first axis."""

    weights: Array
    intercept: Array
    scores: Array
    """The score of every row. One whose cost was 0 has had no say in them."""
    steps: Array
    converged: Array


def solve_small(
    gram: Array, rows: Array, sizes: Array, signs: Array, costs: Array, stopping: Stopping, threads: int
) -> DualSolution:
    """Runs one round of many problems, as `optimise_each` does. Past its size, a problem's costs are 0."""
    duals, most_steps = _start(signs, costs), min(stopping.steps_for(0), _STEPS_A_ROUND)
    steps = optimise_each(gram, rows, sizes, duals, 0.9 * stopping.gap, most_steps, threads)
    return _solution(duals, signs, steps, stopping)


def _start(signs: Array, costs: Array) -> Duals:
    limits = np.multiply(signs, costs, dtype=np.float64)
    return Duals(
        np.zeros(signs.shape), np.minimum(limits, 0), np.maximum(limits, 0), signs.astype(np.float64)
    )


def _violators(duals: Duals) -> tuple[Array, Array]:
    """The slopes where a weight may rise, and those where one may fall."""
    weights, lows, highs, slopes = duals
    return np.where(weights < highs, slopes, -np.inf), np.where(weights > lows, slopes, np.inf)


def _solution(duals: Duals, signs: Array, steps: Array, stopping: Stopping) -> DualSolution:
    """Finds the intercept: the mean slope of the free rows, or without any the middle of its range."""
    rising, falling = _violators(duals)
    ends, is_free = np.stack([rising.max(-1), falling.min(-1)], -1), rising == falling
    middle = ends.sum(-1, where=np.isfinite(ends)) / np.maximum(1, np.isfinite(ends).sum(-1))
    count = is_free.sum(-1)
    intercept = np.where(count, rising.sum(-1, where=is_free) / np.maximum(1, count), middle)
    scores = signs - duals.slopes + intercept[..., None]
    return DualSolution(duals.weights, intercept, scores, steps, ends[..., 0] - ends[..., 1] < stopping.gap)


class DualSolver:
    """Solves one problem at a time, all in the same memory."""

    def __init__(
        self, kernel: KernelMatrix, most_rows: int, cache_bytes: int, threads: int, cancelled: Event
    ) -> None:
        self._kernel, self._threads, self._cancelled = kernel, threads, cancelled
        stride, side = round_up(most_rows, PADDING), round_up(min(most_rows, WORKING_SET), PADDING)
        self._memory = aligned((max(stride, min(cache_bytes // DType.FLOAT32.size, stride * most_rows)),))
        self._gram = aligned((side * side,))
        self._steps_left = 0

    def solve(self, rows: Array, signs: Array, costs: Array, stopping: Stopping) -> DualSolution:
        duals = _start(signs, costs)
        self._steps_left = most_steps = stopping.steps_for(len(rows))
        self._optimise(rows, duals, stopping.gap)
        return _solution(duals, signs, np.array(most_steps - self._steps_left), stopping)

    def _optimise(self, rows: Array, duals: Duals, tolerance: float) -> None:
        cache, chosen = KernelCache(self._kernel, rows, self._memory, self._threads), np.zeros(0, np.int64)
        weights, slopes = duals.weights, duals.slopes
        while True:
            rising, falling = _violators(duals)
            top, bottom = rising.max().item(), falling.min().item()
            if self._cancelled.is_set():
                raise CancelledError
            if top - bottom < tolerance or self._steps_left <= 0:
                return
            unsettled = (
                np.flatnonzero((rising >= bottom) | (falling <= top)) if cache.has_overflowed else rows
            )
            if len(unsettled) < len(rows) / 2:  # without the others, more of the cache's rows fit
                members, some = unsettled, Duals(*(array[unsettled] for array in duals))
                self._optimise(rows[members], some, tolerance)
                cache = KernelCache(self._kernel, rows, self._memory, self._threads)
            else:
                members = chosen = _working_set(rising, falling, chosen[rising[chosen] == falling[chosen]])
                some = Duals(*(array[members] for array in duals))
                some.slopes[:] -= (top + bottom) / 2  # they keep more digits in float32
                target = _SHARE_LEFT * (top - bottom) if len(members) < len(rows) else 0
                self._run_smo(rows[members], some, max(0.9 * tolerance, target))
            changed = np.flatnonzero(some.weights != weights[members])
            if not len(changed):  # rounding hides any further gain
                return
            will_recur = ((some.lows < some.weights) & (some.weights < some.highs))[changed]
            members, moved = members[changed], some.weights[changed]
            slopes -= cache.weighted_sum(members, moved - weights[members], will_recur)
            weights[members] = moved

    def _run_smo(self, rows: Array, duals: Duals, tolerance: float) -> None:
        gram = self._gram[: len(rows) * round_up(len(rows), PADDING)].reshape(len(rows), -1)
        self._kernel.fill(rows, rows, gram, np.arange(len(rows)), self._threads)
        most_steps = min(self._steps_left, _STEPS_A_ROUND)
        self._steps_left -= max(1, optimise_pairs(gram, duals, tolerance, most_steps))


def _working_set(rising: Array, falling: Array, free: Array) -> Array:
    """Chooses the worst violators on both sides, and then the last set's free rows, the newest first."""
    if len(rising) <= WORKING_SET:
        return np.arange(len(rising))
    kept = free[: WORKING_SET // 2]
    count, sides = (WORKING_SET - len(kept)) // 2, []
    for need, threshold in ((-rising, -falling.min()), (falling.copy(), rising.max())):
        need[kept] = np.inf
        worst = need.argpartition(count)[:count]
        sides.append(worst[need[worst] < threshold])
    return np.concatenate([np.union1d(*sides), kept])
