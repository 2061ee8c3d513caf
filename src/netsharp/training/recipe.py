"""The settings that the user left open, chosen from the size of the data and of the network."""

import math
from dataclasses import dataclass

from netsharp.errors import NetsharpError
from netsharp.graph import SGD, AdamW, Optimiser
from netsharp.graph.network import Network
from netsharp.training.settings import Settings

_MOST_STEPS = 2**31 - 2
"""The step is counted in an int32."""


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    optimiser: Optimiser
    learning_rate: float
    steps: int

    @property
    def warmup_steps(self) -> int:
        return self.steps // 10

    @property
    def patience(self) -> int:
        """Epochs without a better validation loss before early stopping ends the run."""
        return max(5, self.epochs // 4)


def choose_recipe(settings: Settings, network: Network, rows: int, regression: bool) -> Recipe:
    batch_size = int(min(settings.batch_size, rows) if settings.batch_size else _batch_size(rows))
    epochs = int(settings.epochs or _epochs(rows))
    steps = epochs * math.ceil(rows / batch_size)
    if steps > _MOST_STEPS:
        raise NetsharpError(f"{epochs:,} epochs make more than {_MOST_STEPS:,} steps; use fewer epochs")
    optimiser: Optimiser
    if settings.optimizer == "sgd":
        optimiser = SGD(float(settings.momentum))
        rate = (0.02 if regression else 0.2) * (1 - settings.momentum)
    else:
        optimiser, rate = AdamW(), 0.005
    return Recipe(epochs, batch_size, optimiser, float(settings.learning_rate or rate), steps)


def _batch_size(rows: int) -> int:
    """Only two sizes, so that similar data sets share compiled code."""
    return 32 if rows < 4096 else 128


def _epochs(rows: int) -> int:
    return max(4, min(300, round(3000 / math.sqrt(rows))))
