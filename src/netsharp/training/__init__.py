"""Training: from a network and arrays to a model."""

from netsharp.options import Settings
from netsharp.training.driver import DivergenceError
from netsharp.training.reports import Epoch, Observer, Outline, Plan
from netsharp.training.result import Outcome, TrainingResult
from netsharp.training.trainer import train

__all__ = [
    "DivergenceError",
    "Epoch",
    "Observer",
    "Outcome",
    "Outline",
    "Plan",
    "Settings",
    "TrainingResult",
    "train",
]
