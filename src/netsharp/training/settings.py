"""What the user may choose about training. Everything has a default."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from netsharp.errors import NetsharpError
from netsharp.model import Label, Task

OPTIMIZERS = ("adamw", "sgd")


@dataclass(frozen=True)
class Settings:
    """Where a setting is None, it is chosen from the data and the network."""

    task: Task | None = None
    epochs: int | None = None
    batch_size: int | None = None
    optimizer: str = "adamw"
    learning_rate: float | None = None
    """The peak of the schedule."""
    momentum: float = 0.0
    """For "sgd"."""
    validation_fraction: float = 0.1
    early_stopping: bool = False
    """End the run when validation stops improving. The best epoch's weights are kept either way."""
    class_weight: Literal["balanced"] | Mapping[Label, float] | None = None
    seed: int = 0
    threads: int | None = None
    """An upper bound; None for all that the process has."""

    def __post_init__(self) -> None:
        self._expect("task", self.task in (None, "classify", "regress"), '"classify" or "regress"')
        self._expect("optimizer", self.optimizer in OPTIMIZERS, " or ".join(f'"{o}"' for o in OPTIMIZERS))
        for name in ("epochs", "batch_size", "threads"):
            count = getattr(self, name)
            self._expect(name, count is None or _is_whole(count, 1), "a whole number, 1 or more")
        self._expect("seed", _is_whole(self.seed, 0), "a whole number, 0 or more")
        rate = self.learning_rate
        self._expect(
            "learning_rate", rate is None or (_is_real(rate, 1e38) and rate > 0), "a positive number"
        )
        for name in ("momentum", "validation_fraction"):
            self._expect(name, _is_real(getattr(self, name), 1), "at least 0 and less than 1")
        self._expect("early_stopping", isinstance(self.early_stopping, bool | np.bool_), "True or False")
        if isinstance(self.class_weight, Mapping):
            valid = all(_is_real(weight, math.inf) for weight in self.class_weight.values())
        else:
            valid = self.class_weight is None or str(self.class_weight) == "balanced"
        self._expect("class_weight", valid, '"balanced" or a dict from classes to weights of 0 or more')

        if self.momentum and self.optimizer != "sgd":
            raise NetsharpError(f'momentum is a setting of the optimizer "sgd", not of "{self.optimizer}"')
        if self.early_stopping and not self.validation_fraction:
            raise NetsharpError("early stopping watches validation rows; set a validation fraction above 0")

    def _expect(self, name: str, valid: bool, expected: str) -> None:
        if not valid:
            raise NetsharpError(f"{name} must be {expected}, not {getattr(self, name)!r}")


def _is_whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _is_real(value: Any, below: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < below
