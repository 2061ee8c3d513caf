"""How long and how fast the built-in image networks train: one recipe for each, scaled by the rows."""

import math
from dataclasses import dataclass, replace
from itertools import count

from netsharp.errors import NetsharpError
from netsharp.graph.network import Network
from netsharp.options import Settings
from netsharp.training.recipes.photos.muon import Muon
from netsharp.training.recipes.recipe import Recipe, count_steps, rate_reduction
from netsharp.training.recipes.updates import Updates, choose_updates

MUON = "muon"
_MUON_RATE_FACTOR = 12
"""So that a learning rate means about what it does to AdamW."""
_SGD_RATE = 0.3
_WEIGHT_DECAY = 0.01
_FEWEST_EPOCHS = 3


@dataclass(frozen=True)
class Regimen:
    epochs_of_100_rows: int
    """Four times the rows get half the epochs."""
    most_epochs: int
    batch_size: int
    learning_rate: float
    head_rate_factor: float


REGIMENS = {
    "cnn": Regimen(190, 150, batch_size=64, learning_rate=0.005, head_rate_factor=2),
    "resnet18": Regimen(30, 30, batch_size=16, learning_rate=0.02, head_rate_factor=0.2),
}


def check_settings(name: str, settings: Settings) -> None:
    refusals = {
        "preset": (settings.preset, "it is for Net# scripts"),
        "init_diameter": (settings.init_diameter, "each of its layers starts in its own way"),
        "normalizer": (settings.normalizer not in (None, "auto"), "it scales the pixels itself"),
        "weights": (name == "cnn" and settings.weights, "it starts from scratch, and resnet18 takes them"),
        "optimizer": (name == "resnet18" and settings.chosen_optimizer != "adamw", "it is tuned by adamw"),
        "max_norm": (name == "resnet18" and settings.max_norm, "it would wreck the pretrained weights"),
    }
    for setting, (is_refused, reason) in refusals.items():
        if is_refused:
            raise NetsharpError(f"{setting} cannot be set for the network {name}: {reason}")


def optimizer_for(name: str, settings: Settings) -> str:
    """Muon holds the size of the filters still, so settings about that size need another optimizer."""
    is_open = settings.optimizer is None and settings.weight_decay is None and not settings.max_norm
    return MUON if name == "cnn" and is_open else settings.chosen_optimizer


def recipe_for(regimen: Regimen, settings: Settings, rows: int) -> Recipe:
    usual_epochs = min(regimen.most_epochs, round(regimen.epochs_of_100_rows * math.sqrt(100 / rows)))
    epochs = int(settings.epochs or max(_FEWEST_EPOCHS, usual_epochs))
    batch_size = int(min(rows, settings.batch_size or _even_batch(rows, regimen.batch_size)))
    is_adamw = settings.chosen_optimizer == "adamw"
    usual_rate = regimen.learning_rate if is_adamw else _SGD_RATE * (1 - settings.momentum)
    return Recipe(
        epochs,
        batch_size,
        count_steps(epochs, rows, batch_size),
        (settings.learning_rate or usual_rate) if settings.has_rate else None,
        rate_reduction(settings),
        _WEIGHT_DECAY if settings.weight_decay is None else settings.weight_decay,
        beta2=0.95,
    )


def updates_for(optimizer: str, settings: Settings, recipe: Recipe, network: Network) -> Updates:
    updates = choose_updates(settings, recipe, network.roles)
    if optimizer != MUON:
        return updates
    filters = [name for name, role in network.roles.items() if role.feeds_hidden_layer and not role.is_bias]
    return replace(
        updates,
        optimisers={**updates.optimisers, **dict.fromkeys(filters, Muon())},
        rate_factors={**updates.rate_factors, **dict.fromkeys(filters, _MUON_RATE_FACTOR)},
    )


def _even_batch(rows: int, least: int) -> int:
    """The first even size that half fills the last batch: batch norm would make noise of a few rows."""
    return next(size for size in count(least, 2) if size >= rows or -rows % size <= size // 2)
