"""A two-class kernel SVM, by its dual problem.

Each row has a weight, which is its multiplier with the sign of its class. The weights sum to zero. A row's
slope is its sign less its score without the intercept. Each round optimises a working set of rows, and then
corrects every slope with the kernel rows of the weights that changed.
"""

from concurrent.futures import CancelledError
from dataclasses import dataclass
from threading import Event

import numpy as np

from netsharp.backends.native.index import round_up
from netsharp.backends.native.routines import aligned
from netsharp.graph import Array
from netsharp.solvers.kernel_cache import KernelCache
from netsharp.solvers.kernels import PADDING, KernelMatrix
from netsharp.solvers.smo import optimise_pairs

WORKING_SET = 1024
_SHARE_LEFT = 0.1
"""Of the violation, by a round. More precision is wasted while the other rows are held still."""
_FINEST_TOLERANCE = 1e-8
"""The kernel is in float32, so less would mean nothing."""
_STEPS_A_ROUND = 200_000
"""About a twentieth of a second, so that Ctrl-C is heard."""


@dataclass(frozen=True)
class Separation:
    weights: Array
    intercept: float
    scores: Array
    """For every row. One whose cost was 0 has had no say in them."""
    steps: int
    converged: bool


class DualSolver:
    """Solves one problem at a time, all in the same memory."""

    def __init__(
        self, kernel: KernelMatrix, most_rows: int, cache_bytes: int, threads: int, cancelled: Event
    ) -> None:
        self._kernel, self._threads, self._cancelled = kernel, threads, cancelled
        stride, side = round_up(most_rows, PADDING), round_up(min(most_rows, WORKING_SET), PADDING)
        self._memory = aligned((max(stride, min(cache_bytes // 4, stride * most_rows)),))
        self._gram = aligned((side * side,))
        self._steps_left = 0

    def solve(self, rows: Array, signs: Array, costs: Array, tolerance: float, most_steps: int) -> Separation:
        bounds = np.stack([np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)], dtype=np.float64)
        weights, slopes = np.zeros(len(rows)), signs.astype(np.float64)
        self._steps_left, tolerance = most_steps, max(tolerance, _FINEST_TOLERANCE)
        top, bottom = self._optimise(rows, weights, bounds, slopes, tolerance)
        free = (bounds[0] < weights) & (weights < bounds[1])
        ends = [end for end in (top, bottom) if np.isfinite(end)]
        intercept = float(np.mean(slopes[free] if free.any() else ends or [0]))
        return Separation(
            weights,
            intercept,
            signs - slopes + intercept,
            most_steps - self._steps_left,
            top - bottom < tolerance,
        )

    def _optimise(
        self, rows: Array, weights: Array, bounds: Array, slopes: Array, tolerance: float
    ) -> tuple[float, float]:
        """In place. Gives the highest slope where a weight may rise, and the lowest where one may fall."""
        cache, chosen = KernelCache(self._kernel, rows, self._memory, self._threads), np.zeros(0, np.int64)
        while True:
            rising = np.where(weights < bounds[1], slopes, -np.inf)
            falling = np.where(weights > bounds[0], slopes, np.inf)
            top, bottom = rising.max().item(), falling.min().item()
            if self._cancelled.is_set():
                raise CancelledError
            if top - bottom < tolerance or self._steps_left <= 0:
                return top, bottom
            unsettled = (
                np.flatnonzero((rising >= bottom) | (falling <= top)) if cache.has_overflowed else rows
            )
            if len(unsettled) < len(rows) / 2:  # without the others, more of the cache's rows fit
                members, moved = unsettled, weights[unsettled]
                self._optimise(rows[members], moved, bounds.take(members, 1), slopes[members], tolerance)
                cache = KernelCache(self._kernel, rows, self._memory, self._threads)
            else:
                is_free = np.isfinite(rising) & np.isfinite(falling)
                members = chosen = _working_set(rising, falling, chosen[is_free[chosen]])
                moved, gap = weights[members], top - bottom
                target = max(0.9 * tolerance, _SHARE_LEFT * gap if len(members) < len(rows) else 0)
                centred = slopes[members] - (top + bottom) / 2  # they keep more digits in float32
                self._run_smo(rows[members], moved, bounds.take(members, 1), centred, target)
            changed = np.flatnonzero(moved != weights[members])
            if not len(changed):  # rounding hides any further gain
                return top, bottom
            members, moved = members[changed], moved[changed]
            will_recur = (bounds[0, members] < moved) & (moved < bounds[1, members])
            slopes -= cache.weighted_sum(members, moved - weights[members], will_recur)
            weights[members] = moved

    def _run_smo(self, rows: Array, weights: Array, bounds: Array, slopes: Array, tolerance: float) -> None:
        gram = self._gram[: len(rows) * round_up(len(rows), PADDING)].reshape(len(rows), -1)
        self._kernel.fill(rows, rows, gram, np.arange(len(rows)), self._threads)
        most_steps = min(self._steps_left, _STEPS_A_ROUND)
        self._steps_left -= max(1, optimise_pairs(gram, weights, bounds, slopes, tolerance, most_steps))


def _working_set(rising: Array, falling: Array, free: Array) -> Array:
    """The worst violators on both sides, and then the last set's free rows. The newest come first."""
    if len(rising) <= WORKING_SET:
        return np.arange(len(rising))
    kept = free[: WORKING_SET // 2]
    count, sides = (WORKING_SET - len(kept)) // 2, []
    for need, threshold in ((-rising, -falling.min()), (falling.copy(), rising.max())):
        need[kept] = np.inf
        worst = need.argpartition(count)[:count]
        sides.append(worst[need[worst] < threshold])
    return np.concatenate([np.union1d(*sides), kept])
