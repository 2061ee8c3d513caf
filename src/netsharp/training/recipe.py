"""The settings that the user left open, chosen from the size of the data and of the network."""

import math
from dataclasses import dataclass

from netsharp.errors import NetsharpError
from netsharp.graph import SGD, AdamW, Optimiser
from netsharp.graph.network import Network
from netsharp.training.settings import Settings

_MANY_ROWS = 4096
_FULL_BATCH = 128
_FEWEST_STEPS = 1000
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
    few_rows = rows < _MANY_ROWS
    # Only two default sizes, so that similar data sets share compiled code.
    default_batch = _FULL_BATCH // 4 if few_rows else _FULL_BATCH
    batch_size = int(min(settings.batch_size, rows) if settings.batch_size else default_batch)
    epochs = int(settings.epochs or _epochs(rows, math.ceil(rows / default_batch)))
    steps = epochs * math.ceil(rows / batch_size)
    if steps > _MOST_STEPS:
        raise NetsharpError(f"{epochs:,} epochs make more than {_MOST_STEPS:,} steps; use fewer epochs")

    # A smaller batch's gradient is noisier by this root, so rates and decay shrink with it.
    calm = math.sqrt(min(1, batch_size / _FULL_BATCH))
    # The sigmoid's slope is at most a quarter, so its networks need longer steps.
    boost = 2.5 if {layer.activation for layer in network.layers[:-1]} == {None, "sigmoid"} else 1
    optimiser: Optimiser
    if settings.optimizer == "sgd":
        optimiser = SGD(float(settings.momentum))
        rate = (_stable_regression_rate(network) if regression else 0.3 * boost) * (1 - settings.momentum)
    else:
        # Few rows are soon fitted. A long memory of early gradients then shortens the steps, where a short
        # one would go on to make the model overconfident.
        beta2, decay = (0.999, 0.2) if few_rows else (0.95, 0.06)
        if regression:  # decay pulls predictions towards the mean, which shows when the labels are exact
            decay = 0.02
        stride = _narrowness(network)
        optimiser, rate = AdamW(beta2=beta2, weight_decay=decay * calm / stride), 0.008 * boost * stride
    rate = float(settings.learning_rate or f"{rate * calm:.2g}")  # two digits read better in the plan
    return Recipe(epochs, batch_size, optimiser, rate, steps)


def _epochs(rows: int, steps_per_epoch: int) -> int:
    """More rows need fewer passes: 250 for 100 rows, 30 for 10,000, and 4 for a million."""
    by_size = max(4, min(250, round(3000 / math.sqrt(rows))))
    return max(by_size, math.ceil(_FEWEST_STEPS / steps_per_epoch))


def _narrowness(network: Network) -> float:
    """A narrow network has larger weights, and AdamW moves each by about the rate at most in a step."""
    widest = max(layer.nodes for layer in network.layers[:-1])
    return min(4.0, math.sqrt(max(1, 128 / widest)))


def _stable_regression_rate(network: Network) -> float:
    """Squared error curves more sharply with each node that feeds the output, and SGD then overshoots."""
    feeding = sum(layer.nodes for layer in network.layers if layer.name in network.layers[-1].sources)
    return min(0.03, 2 / feeding)
