"""What the user may choose, for Python, the command line and the studio alike.

It imports no library, so that --help stays quick.
"""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias, get_args

from netsharp.errors import NetsharpError
from netsharp.ranks import ALONE, Ranks

Task: TypeAlias = Literal["classify", "regress"]
OptimizerName: TypeAlias = Literal["adamw", "sgd", "adadelta"]
Preset: TypeAlias = Literal["azureml", "microsoftml"]
Normalizer: TypeAlias = Literal["auto", "min-max", "max-min", "gaussian", "binning", "none"]
Balanced: TypeAlias = Literal["balanced"]
ClassicLearnerName: TypeAlias = Literal["knn", "rbf-svm", "linear-svm", "linear"]
LearnerName: TypeAlias = Literal["neural", ClassicLearnerName]

Channels: TypeAlias = Literal["rgb", "bgr", "grey"]
DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]
DecimalName: TypeAlias = Literal["point", "comma"]
SeparatorName: TypeAlias = Literal["comma", "semicolon", "tab", "pipe", "space"]


CPU = "cpu"
"""The native back end. PyTorch runs all the others."""
DEVICE_NAMES = '"cpu", "cuda", or a GPU\'s number as in "cuda:1"'
_DEVICE = re.compile(r"cpu|torch-cpu|cuda(:(0|[1-9][0-9]?))?")


def is_device(name: object) -> bool:
    return isinstance(name, str) and bool(_DEVICE.fullmatch(name))


Label: TypeAlias = str | int | float | bool


Rule: TypeAlias = tuple[Callable[[Any], bool], str]
"""The test, and what it asks for in words."""
_NO_DEFAULT = object()


def check_rules(settings: object, rules: Mapping[str, Rule]) -> None:
    """A default needs no check, so None is allowed where it is the default."""
    for name, (is_valid, expected) in rules.items():
        value = getattr(settings, name)
        if not (value is getattr(type(settings), name, _NO_DEFAULT) or is_valid(value)):
            raise NetsharpError(f"{name} must be {expected}, not {value!r:.60}")


def alternatives(names: tuple[str, ...]) -> str:
    return " or ".join(f'"{name}"' for name in names)


def is_whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def is_real(value: Any, below: float = 1e38, least: float = 0) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and least <= float(value) < below


def one_of(names: tuple[str, ...]) -> Rule:
    return lambda value: isinstance(value, str) and value in names, alternatives(names)


COUNT: Rule = (lambda value: is_whole(value, 1), "a whole number, 1 or more")
POSITIVE: Rule = (lambda value: is_real(value) and value > 1e-37, "a positive number")
SWITCH: Rule = (
    lambda value: isinstance(value, bool) or getattr(value, "dtype", None) == "bool",
    "True or False",
)


VALIDATION_FRACTION = 0.1
CIRCUMSTANCES = (
    "weights",
    "threads",
    "device",
    "ranks",
    "checkpoint",
    "checkpoint_seconds",
    "resume",
    "save_to",
)
"""The settings that change a model by no more than rounding."""


@dataclass(frozen=True)
class Settings:
    """Where a setting is None, it comes from the preset, or is chosen from the data and the network."""

    task: Task | None = None
    preset: Preset | None = None
    epochs: int | None = None
    batch_size: int | None = None
    optimizer: OptimizerName | None = None
    learning_rate: float | None = None
    """The peak of the schedule. With a preset or with rate reduction, the rate that training starts at."""
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float | None = None
    rate_reduction_ratio: float | None = None
    rate_reduction_epochs: int | None = None
    rate_reduction_error_ratio: float | None = None
    adadelta_decay: float | None = None
    adadelta_conditioning: float | None = None
    max_norm: float | None = None
    init_diameter: float | None = None
    normalizer: Normalizer | None = None
    image_size: int | None = None
    """For photos: the longer side that they are resized to."""
    weights: str | os.PathLike[str] | None = None
    """A folder with the pretrained network's weights."""
    shuffle: bool = True
    validation_fraction: float | None = None
    early_stopping: bool = False
    """End the run when validation stops improving. The best epoch's weights are kept either way."""
    class_weight: Balanced | Mapping[Label, float] | None = None
    seed: int = 0
    threads: int | None = None
    """An upper bound; None for all that the process has."""
    device: str = CPU
    ranks: Ranks = ALONE
    checkpoint: str | os.PathLike[str] | None = None
    """The file to keep one in. Without `save_to`, whoever has put the model somewhere safe deletes it."""
    checkpoint_seconds: float | None = None
    resume: bool = False
    save_to: str | os.PathLike[str] | None = None
    """Where a network's model is saved, before any signal that was held back takes effect."""

    def __post_init__(self) -> None:
        check_rules(self, _RULES)
        self._check_together()

    @property
    def chosen_optimizer(self) -> OptimizerName:
        return self.optimizer or ("sgd" if self.preset else "adamw")

    @property
    def has_rate(self) -> bool:
        """Whether the optimiser takes a learning rate. One that doesn't sizes its own steps."""
        return self.chosen_optimizer in _WITH_A_RATE

    @property
    def held_out(self) -> float:
        """The share of rows for validation."""
        if self.validation_fraction is None:
            return 0 if self.preset else VALIDATION_FRACTION
        return self.validation_fraction

    def _check_together(self) -> None:
        optimizer = self.chosen_optimizer
        for name, owners in _OWNERS.items():
            if getattr(self, name) != getattr(Settings, name) and optimizer not in owners:
                raise NetsharpError(
                    f'{name} is a setting of the optimizer {alternatives(owners)}, not of "{optimizer}"'
                )
        for name, needed in _NEEDS.items():
            if getattr(self, name) != getattr(Settings, name) and not getattr(self, needed):
                raise NetsharpError(f"{name} has no effect without {needed}; set that too")
        if self.early_stopping and not self.held_out:
            raise NetsharpError("early stopping watches validation rows; set a validation fraction above 0")


def _is_class_weight(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(is_real(weight, math.inf) for weight in value.values())
    return str(value) == "balanced"


_FILE: Rule = (lambda value: isinstance(value, str | os.PathLike), "the path of a file")
_FRACTION: Rule = (lambda value: is_real(value, 1), "at least 0 and less than 1")
_PROPER_FRACTION: Rule = (lambda value: is_real(value, 1) and value > 1e-37, "between 0 and 1")

_RULES: dict[str, Rule] = {
    "task": one_of(get_args(Task)),
    "preset": one_of(get_args(Preset)),
    "epochs": COUNT,
    "batch_size": COUNT,
    "optimizer": one_of(get_args(OptimizerName)),
    "learning_rate": POSITIVE,
    "momentum": _FRACTION,
    "nesterov": SWITCH,
    "weight_decay": (is_real, "a number, 0 or more"),
    "rate_reduction_ratio": (lambda value: is_real(value) and 0 < value <= 1, "above 0 and at most 1"),
    "rate_reduction_epochs": COUNT,
    "rate_reduction_error_ratio": _FRACTION,
    "adadelta_decay": _PROPER_FRACTION,
    "adadelta_conditioning": _PROPER_FRACTION,
    "max_norm": (is_real, "a positive number, or 0 for no limit"),
    "init_diameter": POSITIVE,
    "normalizer": one_of(get_args(Normalizer)),
    "image_size": (lambda value: is_whole(value, 1) and value <= 2048, "a number of pixels from 1 to 2,048"),
    "weights": (lambda value: isinstance(value, str | os.PathLike), "the path of a folder"),
    "shuffle": SWITCH,
    "validation_fraction": _FRACTION,
    "early_stopping": SWITCH,
    "class_weight": (_is_class_weight, '"balanced" or a dict from classes to weights of 0 or more'),
    "seed": (lambda value: is_whole(value, 0), "a whole number, 0 or more"),
    "threads": COUNT,
    "device": (is_device, DEVICE_NAMES),
    "checkpoint": _FILE,
    "save_to": _FILE,
    "checkpoint_seconds": POSITIVE,
    "resume": SWITCH,
}
_WITH_A_RATE = tuple(name for name in get_args(OptimizerName) if name != "adadelta")
_OWNERS = {
    "learning_rate": _WITH_A_RATE,
    "weight_decay": _WITH_A_RATE,
    "rate_reduction_ratio": _WITH_A_RATE,
    "momentum": ("sgd",),
    "nesterov": ("sgd",),
    "adadelta_decay": ("adadelta",),
    "adadelta_conditioning": ("adadelta",),
}
_NEEDS = {
    "nesterov": "momentum",
    "checkpoint_seconds": "checkpoint",
    "resume": "checkpoint",
    "rate_reduction_epochs": "rate_reduction_ratio",
    "rate_reduction_error_ratio": "rate_reduction_ratio",
}
