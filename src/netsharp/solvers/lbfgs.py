"""L-BFGS for a convex function, starting from a guess at the inverse Hessian that is renewed now and then."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Protocol, TypeAlias

import numpy as np

from netsharp.graph import Array

_REMEMBERED = 20
_MOST_REMEMBERED_VALUES = 1 << 21
SUFFICIENT_DECREASE = 1e-4
_MOST_TRIALS, _GENTLE_TRIALS = 30, 4
_STILL_STEEP = 0.9
_RECENT_STEPS, _GREAT_DOUBT = 3, 10
_RECENT_GAIN, _CHECKED_GAIN = 300, 30
"""These are multiples of the goal's gain."""

Preconditioner: TypeAlias = Callable[[Array], Array]


class Objective(Protocol):
    steps_a_renewal: int
    """The steps that make a new preconditioner worth its cost. Early ones go stale, so come sooner."""

    rounding: float
    """The share of the value that is noise."""

    def __call__(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient."""

    def preconditioner(self, point: Array) -> Preconditioner:
        """Multiplies by roughly the inverse of the Hessian there."""

    def best_preconditioner(self, point: Array, steps: int) -> Preconditioner | None:
        """The most exact preconditioner, or None if it would cost much more than so many steps."""

    def refine(self) -> bool:
        """Computes more exactly from now on, if that is possible, and says whether it was."""


@dataclass(frozen=True)
class Goal:
    """When to stop. All fields but the last are shares of the objective's value.

    The *promise* of a step is the decrease that the gradient predicts for it.
    """

    gain: float
    """The most that a whole step may still promise."""
    slope: float = inf
    """With a larger squared gradient the promise is doubted, since a far row or column can hide a gain."""
    doubted_gain: float = inf
    """The most that a step may promise if the doubt is great."""
    value: float = 0
    """A value that is low enough, whatever more there is to gain."""


@dataclass(frozen=True)
class Minimum:
    point: Array
    steps: int
    converged: bool


def minimise(objective: Objective, point: Array, goal: Goal, most_steps: int) -> Minimum:
    """Minimises by L-BFGS.

    A doubted promise counts once the last steps have gained little. If the doubt is great, the best
    preconditioner must also agree.
    """
    history, recent_values = _History(point.size), deque([inf], _RECENT_STEPS)
    (value, gradient), renewal, doubted_value = objective(point), 0, inf
    for step in range(most_steps):
        if value <= goal.value:
            return Minimum(point, step, True)
        if step >= renewal:
            precondition = objective.preconditioner(point)
            renewal = step + min(step + 4, objective.steps_a_renewal)
        direction = history.direction(gradient, precondition)
        promised, enough = float(np.vdot(direction, gradient)), goal.gain * value
        if 0 <= promised <= enough:
            doubt, doubted_value = np.vdot(gradient, gradient) / goal.slope, value
            has_settled = recent_values[0] - value <= _RECENT_GAIN * enough
            if doubt <= value * (_GREAT_DOUBT if has_settled else 1):
                return Minimum(point, step, True)
            if has_settled and promised <= goal.doubted_gain * value:
                best = objective.best_preconditioner(point, step)
                if not best or np.vdot(best(gradient), gradient) <= _CHECKED_GAIN * enough:
                    return Minimum(point, step, True)
                precondition, recent_values, doubted_value = best, deque([inf], _RECENT_STEPS), inf
                history.order.clear()
                continue
        recent_values.append(value)
        length, trial_value, trial_gradient = _search(objective, point, direction, value, gradient)
        if not length:
            if objective.refine():
                value, gradient = objective(point)
            elif not history.order:
                was_near = doubted_value - value <= _RECENT_GAIN * enough
                return Minimum(point, step, was_near or promised < objective.rounding**0.5 * value)
            history.order.clear()
            continue
        moved = -length * direction
        history.remember(moved, trial_gradient - gradient)
        point, value, gradient = point + moved, trial_value, trial_gradient
    return Minimum(point, most_steps, bool(value <= goal.value))


def _search(
    objective: Objective, point: Array, direction: Array, value: float, gradient: Array
) -> tuple[float, float, Array]:
    """Searches for a step that meets Wolfe's conditions. Gives its length (or 0), value and gradient."""
    promised = fall = float(np.vdot(direction, gradient))
    short, length, long = (0.0, value, gradient), 1.0, (inf, inf, inf)
    for trial in range(_MOST_TRIALS):
        trial_value, trial_gradient = objective(point - length * direction)
        trial_fall = float(np.vdot(direction, trial_gradient))
        if not trial_value < value - SUFFICIENT_DECREASE * length * promised:
            long = length, trial_value, trial_fall
        elif trial_fall > _STILL_STEEP * promised:
            short, fall = (length, trial_value, trial_gradient), trial_fall
        else:
            return length, trial_value, trial_gradient
        span = long[0] - short[0]
        if span * promised < objective.rounding * value:
            break
        if span == inf:
            length *= 4
        else:
            # The bottom of a line that bends into a parabola, as where a hinge starts to count.
            excess, bend = long[1] - short[1] + span * fall, fall - long[2]
            back = 2 * excess * -long[2] / (bend * bend) if bend * bend > 0 else inf
            # That fails for a line that bends into another, after a step that is many times too long.
            most = 0.9 if trial < _GENTLE_TRIALS else 0.5 if short[0] else 0.1
            length = short[0] + span * min(most, max(0.02, 1 - back / span))
    return short


class _History:
    """The last moves and the gradient's changes. As matrices, each loop of L-BFGS is two products."""

    def __init__(self, size: int) -> None:
        places = min(_REMEMBERED, max(3, _MOST_REMEMBERED_VALUES // size))
        self._moves, self._changes = np.empty((2, places, size))
        self._bends = np.zeros((places, places))
        """Each move times its own change and the later ones. The rest is 0."""
        self.order: list[int] = []
        """The places in use, oldest first."""

    def remember(self, move: Array, change: Array) -> None:
        if not np.vdot(move, change) > 0:
            return
        self.order.append(len(self.order) if len(self.order) < len(self._moves) else self.order.pop(0))
        place, count = self.order[-1], len(self.order)
        self._moves[place], self._changes[place], self._bends[place] = move.ravel(), change.ravel(), 0
        self._bends[:count, place] = self._moves[:count] @ self._changes[place]

    def direction(self, gradient: Array, precondition: Preconditioner) -> Array:
        if not self.order:
            return precondition(gradient)
        count, newest, by_age = len(self.order), self.order[-1], np.ix_(self.order, self.order)
        moves, changes, bends = self._moves[:count], self._changes[:count], self._bends.diagonal()[:count]
        inverse = np.empty((count, count))
        inverse[by_age] = np.linalg.inv(self._bends[by_age])  # triangular in that order, so it is accurate
        shares, last = inverse @ (moves @ gradient.ravel()), changes[newest].reshape(gradient.shape)
        direction = precondition(gradient - (shares @ changes).reshape(gradient.shape)).ravel()
        direction *= bends[newest] / np.vdot(last, precondition(last))
        direction += (bends * shares - changes @ direction) @ inverse @ moves
        return direction.reshape(gradient.shape)
