"""Learning rates and momenta that change with the number of samples seen."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from enum import Enum
from itertools import accumulate
from typing import Any

from netsharp.cntk.errors import call_error
from netsharp.cntk.exports import export_definitions


class UnitType(Enum):
    sample = "sample"
    minibatch = "minibatch"


@dataclass(frozen=True)
class Schedule:
    values: tuple[float, ...]
    ends: tuple[int, ...]
    """Where each value but the last gives way to the next."""
    counts_sweeps: bool
    """Whether `ends` counts sweeps through the data, and not samples."""
    minibatch_size: int | None
    """The number of samples that a value is meant for. Without one, it is for each minibatch as it comes."""

    def __getitem__(self, count: int) -> float:
        return self.values[bisect_right(self.ends, count)]

    def next_change(self, count: int) -> float:
        return next((end for end in self.ends if end > count), math.inf)


def learning_parameter_schedule(
    schedule: Any, minibatch_size: int | None = None, epoch_size: int | None = None
) -> Schedule:
    """Take a number, or a list of numbers or of `(epochs, number)`. An epoch is by default a sweep."""
    if isinstance(schedule, Schedule):
        is_open = schedule.minibatch_size is None
        return replace(schedule, minibatch_size=minibatch_size) if is_open else schedule
    entries = schedule if isinstance(schedule, list) else [schedule]
    try:
        pairs = [(int(x[0]), float(x[1])) if isinstance(x, tuple) else (1, float(x)) for x in entries]
        valid = all(count >= 0 and math.isfinite(value) for count, value in pairs)
        valid = valid and not isinstance(schedule, tuple) and min(minibatch_size or 0, epoch_size or 0) >= 0
    except (TypeError, ValueError, IndexError):
        valid = False
    if not (valid and pairs):
        raise call_error(
            f"a schedule is a number, or a list of numbers or of (epochs, number), "
            f"with no negative size; not {schedule!r:.80}"
        )
    ends = accumulate(count * int(epoch_size or 1) for count, _ in pairs[:-1])
    size = None if minibatch_size is None else int(minibatch_size)
    return Schedule(tuple(value for _, value in pairs), tuple(ends), not epoch_size, size)


def learning_parameter_schedule_per_sample(schedule: Any, epoch_size: int | None = None) -> Schedule:
    return learning_parameter_schedule(schedule, 1, epoch_size)


def training_parameter_schedule(
    schedule: Any, unit: UnitType = UnitType.minibatch, epoch_size: int | None = None
) -> Schedule:
    return learning_parameter_schedule(schedule, int(UnitType(unit) is UnitType.sample), epoch_size)


def learning_rate_schedule(lr: Any, unit: UnitType, epoch_size: int | None = None) -> Schedule:
    return training_parameter_schedule(lr, unit, epoch_size)


def momentum_schedule(
    momentum: Any, epoch_size: int | None = None, minibatch_size: int | None = None
) -> Schedule:
    schedule = learning_parameter_schedule(momentum, minibatch_size, epoch_size)
    if not all(0 <= value < 1 for value in schedule.values):
        raise call_error(
            f"a momentum must be from 0 to below 1, not {momentum!r:.80}; "
            "for a number of samples use momentum_as_time_constant_schedule"
        )
    return schedule


def momentum_schedule_per_sample(momentum: Any, epoch_size: int | None = None) -> Schedule:
    return momentum_schedule(momentum, epoch_size, 1)


def momentum_as_time_constant_schedule(momentum: Any, epoch_size: int | None = None) -> Schedule:
    """A gradient's weight falls to 1/e after this many samples."""
    if isinstance(momentum, Schedule):
        return momentum
    constants = learning_parameter_schedule(momentum, 1, epoch_size)
    if min(constants.values) < 0:
        raise call_error("a time constant cannot be negative")
    return replace(constants, values=tuple(math.exp(-1 / t) if t else 0.0 for t in constants.values))


export_definitions(__name__)
