"""The hyperparameters that the user left open, chosen from the size of the problem, or by a preset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import assert_never

from netsharp.errors import NetsharpError
from netsharp.graph.network import Network
from netsharp.options import Normalizer, Preset, Settings

_MANY_ROWS = 4096
_FULL_BATCH = 128
_FEWEST_STEPS = 1000
_QUICK_MULTIPLY_ADDS = 1.5e11
"""A run whose forward passes take this many in all trains in a few seconds."""
_MOST_STEPS = 2**31 - 2
"""The step is counted in an int32."""
_REDUCTION_EPOCHS = 100


@dataclass(frozen=True)
class RateReduction:
    """Multiplies the rate by `ratio` every so many `epochs`, and when the loss falls too little."""

    ratio: float
    epochs: int
    error_ratio: float

    def factor_after(self, losses: Sequence[float]) -> float:
        """Returns what to multiply the rate by, after epochs with these losses."""
        stalled = len(losses) > 1 and losses[-2] - losses[-1] < self.error_ratio * losses[-2]
        return self.ratio if stalled or len(losses) % self.epochs == 0 else 1.0


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a run."""

    epochs: int
    batch_size: int
    steps: int
    learning_rate: float | None
    """The peak rate, or None for Adadelta, which has none."""
    reduction: RateReduction | None
    """With a reduction the rate is constant in each epoch. Without, it warms up and then falls to zero."""
    weight_decay: float
    beta2: float
    """The decay of AdamW's second moment."""
    tolerance: float = 0.0
    """A later epoch is preferred while its validation loss is within this share of the least."""

    @property
    def steps_per_epoch(self) -> int:
        return self.steps // self.epochs

    @property
    def warmup_steps(self) -> int:
        return self.steps // 10

    @property
    def patience(self) -> int:
        """The number of epochs without a better validation loss after which early stopping ends the run."""
        return max(5, self.epochs // 4)


def choose_recipe(
    settings: Settings, network: Network, rows: int, feature_size: float, target_size: float
) -> Recipe:
    """Chooses for a user's network. The typical sizes of features and targets are 1 if they were scaled."""
    few_rows = rows < _MANY_ROWS
    # Only two default sizes, so that similar data sets share compiled code.
    default_batch = _FULL_BATCH // 4 if few_rows else _FULL_BATCH
    batch_size = _batch_size(settings, rows, default_batch)
    epochs = _epochs(rows, math.ceil(rows / default_batch), network)

    optimizer, regression = settings.chosen_optimizer, settings.task == "regress"
    # A smaller batch's gradient is noisier by this root, so rates and decay shrink with it.
    calm = math.sqrt(min(1, batch_size / _FULL_BATCH))
    # The sigmoid's slope is at most a quarter, so its networks need longer steps.
    boost = 2.5 if _hidden_functions(network) == {"sigmoid"} else 1
    # Few rows are soon fitted. A long memory of early gradients then shortens the steps, where a short
    # one would go on to make the model overconfident.
    beta2, decay = (0.999, 0.2) if few_rows else (0.95, 0.06)
    match optimizer:
        case "adamw":
            if regression:  # decay pulls predictions towards the mean, which shows when the labels are exact
                decay = 0.02
            stride = _narrowness(network)
            decay, rate = decay * calm / stride, 0.008 * boost * stride / feature_size
        case "sgd" | "adadelta":  # the second ignores the rate
            rate = _stable_regression_rate(network) if regression else 0.3 * boost
            decay, rate = 0, rate * (1 - settings.momentum) / (feature_size * target_size) ** 2
        case _:
            assert_never(optimizer)
    rate = float(f"{rate * calm:.2g}")  # two digits read better in the plan
    return with_defaults(settings, rows, epochs, batch_size, rate, decay, beta2)


def with_defaults(
    settings: Settings,
    rows: int,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    weight_decay: float,
    beta2: float = 0.95,
) -> Recipe:
    """Returns the recipe that has the user's settings, and these values where the user set none."""
    epochs, batch_size = int(settings.epochs or epochs), _batch_size(settings, rows, batch_size)
    return Recipe(
        epochs,
        batch_size,
        count_steps(epochs, rows, batch_size),
        float(settings.learning_rate or learning_rate) if settings.has_rate else None,
        _rate_reduction(settings),
        float(weight_decay if settings.weight_decay is None else settings.weight_decay),
        beta2,
    )


def _batch_size(settings: Settings, rows: int, default: int) -> int:
    return int(min(settings.batch_size, rows) if settings.batch_size else default)


def count_steps(epochs: int, rows: int, batch_size: int) -> int:
    steps = epochs * math.ceil(rows / batch_size)
    if steps > _MOST_STEPS:
        raise NetsharpError(f"{epochs:,} epochs make more than {_MOST_STEPS:,} steps; use fewer epochs")
    return steps


def _rate_reduction(settings: Settings) -> RateReduction | None:
    if settings.has_rate and not (settings.rate_reduction_ratio or settings.preset):
        return None
    return RateReduction(
        settings.rate_reduction_ratio or 1.0,
        settings.rate_reduction_epochs or _REDUCTION_EPOCHS,
        settings.rate_reduction_error_ratio or 0.0,
    )


def _hidden_functions(network: Network) -> set[str | None]:
    """Returns the activations of the hidden layers that have weights, which leaves pooling out."""
    return {layer.activation for layer in network.layers[:-1] if layer.multiply_adds}


def _epochs(rows: int, steps_per_epoch: int, network: Network) -> int:
    """Chooses fewer epochs for more rows: 250 for 100 rows, 30 for 10,000, and 4 for a million.

    Networks that do more with each row get fewer too, since they are the ones that keep the user waiting.
    """
    by_size = min(250, 3000 / math.sqrt(rows))
    work = by_size * rows * sum(layer.multiply_adds for layer in network.layers)
    by_work = round(by_size / math.sqrt(max(1, work / _QUICK_MULTIPLY_ADDS)))
    return max(4, by_work, math.ceil(_FEWEST_STEPS / steps_per_epoch))


def _narrowness(network: Network) -> float:
    """Returns a factor for the rate. A narrow network has larger weights, so AdamW needs longer steps."""
    widest = max(layer.nodes for layer in network.layers[:-1])
    return min(4.0, math.sqrt(max(1, 128 / widest)))


def _stable_regression_rate(network: Network) -> float:
    """Returns a rate at which SGD doesn't overshoot. Each node that feeds the output adds curvature."""
    feeding = sum(layer.nodes for layer in network.layers if layer.name in network.layers[-1].sources)
    return min(0.03, 2 / feeding)


# The presets are the settings of the two trainers that Net# was made for. Both take a step of plain SGD after
# every row, at a constant rate, train on all rows, and leave regression targets unscaled.

PRESET_SCRIPT = """\
input Data auto;
hidden H [100] sigmoid from Data all;
output Result auto from H all;
"""

_PRESET_EPOCHS = 100
_PRESET_DIAMETER = 0.1
_PRESET_NORMALIZERS: dict[Preset, Normalizer] = {"azureml": "min-max", "microsoftml": "max-min"}
_PRESET_RATES = {
    "azureml": {"classify": 0.1, "regress": 0.005},
    "microsoftml": {"classify": 0.001, "regress": 0.001},
}


def with_preset(settings: Settings) -> Settings:
    """Fills in the settings that the user left open. The task must be known."""
    if settings.preset is None:
        return settings
    assert settings.task
    # The published rates would wreck another optimizer.
    rate = _PRESET_RATES[settings.preset][settings.task] if settings.chosen_optimizer == "sgd" else None
    return replace(
        settings,
        epochs=settings.epochs or _PRESET_EPOCHS,
        batch_size=settings.batch_size or 1,
        learning_rate=settings.learning_rate or rate,
        init_diameter=settings.init_diameter or _PRESET_DIAMETER,
        normalizer=settings.normalizer or _PRESET_NORMALIZERS[settings.preset],
    )
