"""L-BFGS for a convex function, starting from a guess at the inverse Hessian that is renewed now and then."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Protocol

import numpy as np

from netsharp.graph import Array

_REMEMBERED = 20
_MOST_REMEMBERED_VALUES = 1 << 21
_SUFFICIENT_DECREASE = 1e-4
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
    history: deque[tuple[Array, Array, float]] = deque(
        maxlen=np.clip(_MOST_REMEMBERED_VALUES // point.size, 3, _REMEMBERED).item()
    )
    (value, gradient), renewal = objective(point), 0
    for step in range(most_steps):
        if step >= renewal:
            precondition, renewal = (
                objective.preconditioner(point),
                step + min(step + 4, objective.steps_a_renewal),
            )
        direction = _direction(gradient, history, precondition)
        promised = float(np.vdot(direction, gradient))
        if 0 <= promised <= tolerance * value:
            return Minimum(point, step, True)
        length, trial_value, trial_gradient = _search(objective, point, direction, value, gradient)
        if not length:
            if objective.refine():
                value, gradient = objective(point)
            elif not history:
                return Minimum(point, step, promised < objective.rounding**0.5 * value)
            history.clear()
            continue
        moved, change = -length * direction, trial_gradient - gradient
        if (bend := float(np.vdot(moved, change))) > 0:
            history.append((moved, change, bend))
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
        if not trial_value < value - _SUFFICIENT_DECREASE * length * promised:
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


def _direction(
    gradient: Array, history: deque[tuple[Array, Array, float]], precondition: Callable[[Array], Array]
) -> Array:
    rest, term, shares = gradient.copy(), np.empty_like(gradient), []
    for moved, change, bend in reversed(history):
        shares.append(np.vdot(moved, rest) / bend)
        rest -= np.multiply(change, shares[-1], out=term)
    direction = precondition(rest)
    if history:
        _, change, bend = history[-1]
        direction *= bend / np.vdot(change, precondition(change))
    for (moved, change, bend), share in zip(history, reversed(shares), strict=True):
        direction += np.multiply(moved, share - np.vdot(change, direction) / bend, out=term)
    return direction
