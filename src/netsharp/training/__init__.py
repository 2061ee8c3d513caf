"""Training: from a network and arrays to a model."""

from netsharp.options import Settings
from netsharp.training.driver import DivergenceError
from netsharp.training.fit import train
from netsharp.training.progress import Epoch, Observer, Outline, Plan
from netsharp.training.result import Outcome, TrainingResult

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
