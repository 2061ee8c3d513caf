"""The design for photos: which built-in network suits them, at what size, and how it is trained."""

import math
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from netsharp import graph as g
from netsharp import nn
from netsharp.data.photos import Photos
from netsharp.data.schema import ImageFormat
from netsharp.errors import NetsharpError, Option
from netsharp.frontends.networks import network_from_module
from netsharp.frontends.vision import CNN
from netsharp.graph import Array
from netsharp.graph.network import Network
from netsharp.model.predictor import features_input
from netsharp.nn.update_rules import Muon
from netsharp.options import Settings
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.hub import UnavailableError
from netsharp.training.recipes.objectives import TARGETS, Objective, objective_for
from netsharp.training.recipes.photos.augmentation import Symmetry, find_symmetry
from netsharp.training.recipes.photos.head import PhotoNetwork
from netsharp.training.recipes.photos.pretrained import BACKBONES, load_weights, weights_file
from netsharp.training.recipes.photos.saved import SavedNetwork
from netsharp.training.recipes.recipe import Recipe, with_defaults
from netsharp.training.recipes.updates import Updates, choose_updates

_MUON = "muon"
_MUON_RATE_FACTOR = 12
"""This makes a learning rate mean about the same to Muon as to AdamW."""
_SGD_RATE = 0.3
_WEIGHT_DECAY = 0.01
_FEWEST_EPOCHS = 3

_MOST_ROWS = {"resnet18": 5000, "mobilenet": 20_000}
"""Beyond these, fine-tuning each takes many minutes. The first is the more accurate."""
_LEAST_SIDE_FOR_PRETRAINED = 64
_MOST_BYTES = 1.25e9

_SAMPLED_ROWS = 1000
_SAMPLED_BYTES = 1 << 26
_SMOOTHING = 0.1
"""The share of each label that is spread over all the classes."""
_NORM_RATE = 0.3
_RATE_IF_SAVED = 0.25
"""A trunk that knows the task already would forget it at the full rate."""


@dataclass(frozen=True)
class _Defaults:
    """How one of the built-in networks is trained, unless the settings say otherwise."""

    epochs_of_100_rows: int
    """Four times the rows get half the epochs."""
    most_epochs: int
    batch_size: int
    learning_rate: float
    head_rate_factor: float
    side: int
    """That of a square with the area that the photos are brought to."""
    frozen_stages: int = 0


_DEFAULTS = {
    "cnn": _Defaults(190, 150, batch_size=64, learning_rate=0.005, head_rate_factor=2, side=96),
    "mobilenet": _Defaults(30, 30, 16, learning_rate=0.007, head_rate_factor=0.6, side=224, frozen_stages=3),
    "resnet18": _Defaults(30, 30, 16, learning_rate=0.02, head_rate_factor=0.2, side=192, frozen_stages=1),
}


NAMES = tuple(_DEFAULTS)


class PhotoChoice(NamedTuple):
    name: str
    image: ImageFormat
    reason: str | None
    """Why this network was chosen, or None if the user named it."""


def choose_for_photos(photos: Photos, name: str | None, settings: Settings) -> PhotoChoice:
    """Chooses the network and the size of its input. This comes before the photos are decoded."""
    reason = None
    if name is None:
        name, reason = _suitable_network(photos, settings)
    _check_settings(name, settings)
    if name in BACKBONES:
        weights_file(name, settings.weights)
    return PhotoChoice(name, _image_format(photos, name, settings), reason)


def _suitable_network(photos: Photos, settings: Settings) -> tuple[str, str]:
    height, width = photos.typical_size
    if settings.weights is not None:
        return "resnet18", "its weights were given"
    if min(height, width) < _LEAST_SIDE_FOR_PRETRAINED:
        return "cnn", f"at {width}x{height} pixels the images are too small to gain much from resnet18"
    if not (name := next((name for name, most in _MOST_ROWS.items() if photos.rows <= most), None)):
        return "cnn", f"{photos.rows:,} photos are enough to learn from scratch, and the others would be slow"
    try:
        weights_file(name, None)
    except UnavailableError as error:
        return "cnn", f"{name} would do better on so few photos, but {error.cause}"
    if name == "mobilenet":
        return name, f"pretrained weights do better, and resnet18 would be slow on {photos.rows:,} photos"
    return name, f"{photos.rows:,} photos are few, so pretrained weights do better"


def _image_format(photos: Photos, name: str, settings: Settings) -> ImageFormat:
    channels, (height, width) = 1 if photos.is_grey else 3, photos.typical_size
    if settings.image_size:
        scale = settings.image_size / max(height, width)
    else:
        side = min(_DEFAULTS[name].side, math.sqrt(_MOST_BYTES / (photos.rows * channels)))
        scale = side / math.sqrt(height * width)
        if name == "cnn":  # the others shrink an image 32 times, so they need small ones enlarged
            scale = min(1, scale)
    return ImageFormat(channels, max(1, round(height * scale)), max(1, round(width * scale)))


def _check_settings(name: str, settings: Settings) -> None:
    refusals = {
        "preset": (settings.preset, "it is for Net# scripts"),
        "init_diameter": (settings.init_diameter, "each of its layers starts in its own way"),
        "normalizer": (settings.normalizer not in (None, "auto"), "it scales the pixels itself"),
        "weights": (name == "cnn" and settings.weights, "it starts from scratch, and the others take them"),
        "optimizer": (name in BACKBONES and settings.chosen_optimizer != "adamw", "it is tuned by adamw"),
        "max_norm": (name in BACKBONES and settings.max_norm, "it would wreck the pretrained weights"),
    }
    for setting, (is_refused, reason) in refusals.items():
        if is_refused:
            raise NetsharpError(Option(setting), f" cannot be set for the network {name}: {reason}")


def design_for_photos(name: str, problem: Problem, saved: SavedNetwork | None = None) -> Design:
    settings, defaults = problem.settings, _DEFAULTS[name]
    _check_settings(name, settings)
    images, targets = _sample(problem)
    symmetry = find_symmetry(images, targets)
    network = _network(name, problem, images, symmetry, saved)
    recipe = _recipe(defaults, settings, len(problem.training_rows))
    optimizer = _optimizer(name, settings)
    start = (
        "from a saved model" if saved else "fine-tuned from ImageNet" if name in BACKBONES else "from scratch"
    )
    return Design(
        network,
        _objective(network, problem),
        recipe,
        _updates(optimizer, settings, recipe, network),
        description=f"{name}, {start}",
        optimizer=optimizer,
        normalizer="auto",
        facts={"Varied by": _described(symmetry)},
        warnings=saved.warnings(problem.schema) if saved else (),
        as_written=[x for _, x in sorted(saved.model.predictor.arrays.items())] if saved else (),
    )


def _optimizer(name: str, settings: Settings) -> str:
    """Chooses Muon for the cnn. It holds the filters' size still, so settings about that size rule it out."""
    is_open = settings.optimizer is None and settings.weight_decay is None and not settings.max_norm
    return _MUON if name == "cnn" and is_open else settings.chosen_optimizer


def _recipe(defaults: _Defaults, settings: Settings, rows: int) -> Recipe:
    usual_epochs = min(defaults.most_epochs, round(defaults.epochs_of_100_rows * math.sqrt(100 / rows)))
    epochs, batch_size = max(_FEWEST_EPOCHS, usual_epochs), min(rows, _even_batch(rows, defaults.batch_size))
    is_adamw = settings.chosen_optimizer == "adamw"
    rate = defaults.learning_rate if is_adamw else _SGD_RATE * (1 - settings.momentum)
    return with_defaults(settings, rows, epochs, batch_size, rate, _WEIGHT_DECAY)


def _updates(optimizer: str, settings: Settings, recipe: Recipe, network: Network) -> Updates:
    updates = choose_updates(settings, recipe, network.roles)
    if optimizer != _MUON:
        return updates
    filters = [name for name, role in network.roles.items() if role.feeds_hidden_layer and not role.is_bias]
    return replace(
        updates,
        optimisers={**updates.optimisers, **dict.fromkeys(filters, Muon())},
        rate_factors={
            **updates.rate_factors,
            **{x: _MUON_RATE_FACTOR * updates.rate_factors.get(x, 1) for x in filters},
        },
    )


def _even_batch(rows: int, least: int) -> int:
    """Returns the first even size that half fills the last batch. Batch norm makes noise of a few rows."""
    return next(size for size in count(least, 2) if size >= rows or -rows % size <= size // 2)


def _sample(problem: Problem) -> tuple[Array, Array]:
    """Returns some training photos, as [rows, channels, height, width], and their targets."""
    image, rows = problem.schema.image, problem.copies.distinct(problem.training_rows)
    assert image
    count = min(len(rows), _SAMPLED_ROWS, _SAMPLED_BYTES // problem.schema.feature_count + 1)
    rows = problem.rng.choice(rows, count, replace=False)
    images = problem.dataset.features[rows].reshape(-1, *image.shape)
    return np.moveaxis(images, 3, 1) if image.channels_last else images, problem.targets.values[rows]


def _network(
    name: str, problem: Problem, images: Array, symmetry: Symmetry, saved: SavedNetwork | None
) -> Network:
    schema, shape = problem.schema, images.shape[1:]
    trunk: nn.Module
    if name in BACKBONES:
        trunk = BACKBONES[name].trunk()
        if not saved:
            load_weights(trunk, name, problem.settings.weights)
        trunk.freeze(_DEFAULTS[name].frozen_stages)
    else:
        mean, spread = images.mean((0, 2, 3)), images.std((0, 2, 3), dtype=np.float32)
        trunk = CNN(shape, mean, np.maximum(1, spread), problem.rng)
    width = [x.out_channels for x in trunk.modules() if isinstance(x, nn.Conv2d)][-1]
    module = PhotoNetwork(trunk, width, len(schema.classes) or schema.target_count, symmetry)
    if saved:
        saved.load_trunk(module)
        saved.load_head(module, schema)
    factors = _rate_factors(trunk, name in BACKBONES, _RATE_IF_SAVED if saved else 1)
    activation = "softmax" if schema.classes else "linear"
    network = network_from_module(module, [g.batch_input("pixels", shape)], activation)
    network = network.with_rate_factors(factors | module.head_rate_factors(_DEFAULTS[name].head_rate_factor))

    assert schema.image
    raw = features_input(schema.feature_count)
    image = g.reshape(raw, (g.BATCH, *schema.image.shape))
    return network.behind(
        [raw], [g.transpose(image, (0, 3, 1, 2)) if schema.image.channels_last else image], {}
    )


def _rate_factors(trunk: nn.Module, is_pretrained: bool, factor: float) -> dict[str, float]:
    """Steps in proportion to a pretrained layer's filters don't depend on how those were trained."""

    def size(x: Array) -> float:
        return 1 if not is_pretrained else float(np.sqrt(np.square(x).mean())) if x.ndim > 1 else _NORM_RATE

    return {f"trunk.{name}": factor * size(x.numpy()) for name, x in trunk.named_parameters()}


def _objective(network: Network, problem: Problem) -> Objective:
    objective = objective_for(network, problem, scale_targets=True)
    if not (classes := len(problem.schema.classes)):
        return objective
    wanted = g.one_hot(g.batch_input(TARGETS, (), "int32"), classes) * (1 - _SMOOTHING) + _SMOOTHING / classes
    return replace(objective, row_losses=g.softmax_cross_entropy(network.logits, wanted))


def _described(symmetry: Symmetry) -> str:
    changes = {"mirroring": symmetry.mirrors, "turning": symmetry.turns}
    return ", ".join([*(change for change, is_used in changes.items() if is_used), "shifts, zoom and light"])
