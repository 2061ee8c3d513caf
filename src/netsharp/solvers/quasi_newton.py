"""L-BFGS for a convex function, starting from a guess at the inverse Hessian that is renewed now and then."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Protocol

import numpy as np

from netsharp.graph import Array

_REMEMBERED = 20
_MOST_REMEMBERED_VALUES = 1 << 21
SUFFICIENT_DECREASE = 1e-4
_MOST_TRIALS = 30
_STILL_STEEP = 0.9


class Objective(Protocol):
    steps_a_renewal: int
    """So many that the preconditioner is worth its cost. Early ones go stale, so they come sooner."""

    rounding: float
    """The share of the value that is noise."""

    def __call__(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient."""

    def preconditioner(self, point: Array) -> Callable[[Array], Array]:
        """Multiplies by roughly the inverse of the Hessian there."""

    def refine(self) -> bool:
        """Compute more exactly from now on, if that is possible."""


@dataclass(frozen=True)
class Minimum:
    point: Array
    steps: int
    converged: bool


def minimise(objective: Objective, point: Array, tolerance: float, most_steps: int) -> Minimum:
    """It has converged when a whole step promises to gain less than `tolerance` of the value."""
    history = _History(point.size)
    (value, gradient), renewal = objective(point), 0
    for step in range(most_steps):
        if step >= renewal:
            precondition, renewal = (
                objective.preconditioner(point),
                step + min(step + 4, objective.steps_a_renewal),
            )
        direction = history.direction(gradient, precondition)
        promised = float(np.vdot(direction, gradient))
        if 0 <= promised <= tolerance * value:
            return Minimum(point, step, True)
        length, trial_value, trial_gradient = _search(objective, point, direction, value, gradient)
        if not length:
            if objective.refine():
                value, gradient = objective(point)
            elif not history.order:
                return Minimum(point, step, promised < objective.rounding**0.5 * value)
            history.order.clear()
            continue
        moved = -length * direction
        history.remember(moved, trial_gradient - gradient)
        point, value, gradient = point + moved, trial_value, trial_gradient
    return Minimum(point, most_steps, False)


def _search(
    objective: Objective, point: Array, direction: Array, value: float, gradient: Array
) -> tuple[float, float, Array]:
    """A length that meets Wolfe's conditions, with the value and gradient there; 0 if there is no gain."""
    promised = fall = float(np.vdot(direction, gradient))
    short, length, long = (0.0, value, gradient), 1.0, (inf, inf, inf)
    for _ in range(_MOST_TRIALS):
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
            length = short[0] + span * min(0.9, max(0.02, 1 - back / span))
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

    def direction(self, gradient: Array, precondition: Callable[[Array], Array]) -> Array:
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
