"""The design for a built-in image network."""

from dataclasses import replace

import numpy as np

from netsharp import graph as g
from netsharp.frontends.vision import cnn_trunk, resnet18_trunk
from netsharp.graph import Array
from netsharp.graph.network import Network
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.objectives import TARGETS, Objective, objective_for
from netsharp.training.recipes.photos.augmentation import Symmetry
from netsharp.training.recipes.photos.head import with_head
from netsharp.training.recipes.photos.recipes import (
    REGIMENS,
    check_settings,
    optimizer_for,
    recipe_for,
    updates_for,
)
from netsharp.training.recipes.photos.symmetry import find_symmetry
from netsharp.training.recipes.photos.weights import read_weights

_SAMPLED_ROWS = 1000
_SAMPLED_BYTES = 1 << 26
_SMOOTHING = 0.1
"""The share of each label that is spread over all the classes."""
_FROZEN_STAGES = 1
_DESCRIPTIONS = {"cnn": "cnn, from scratch", "resnet18": "resnet18, fine-tuned from ImageNet"}


def design_for_photos(name: str, problem: Problem) -> Design:
    settings, regimen = problem.settings, REGIMENS[name]
    check_settings(name, settings)
    images, targets = _sample(problem)
    symmetry = find_symmetry(images, targets)
    network = with_head(_trunk(name, problem, images), problem.schema, symmetry, regimen.head_rate_factor)
    recipe = recipe_for(regimen, settings, len(problem.training_rows))
    optimizer = optimizer_for(name, settings)
    return Design(
        network,
        _objective(network, problem),
        recipe,
        updates_for(optimizer, settings, recipe, network),
        description=_DESCRIPTIONS[name],
        optimizer=optimizer,
        normalizer="auto",
        facts={"Varied by": _described(symmetry)},
    )


def _sample(problem: Problem) -> tuple[Array, Array]:
    """Some training photos, as [rows, channels, height, width], and their targets."""
    image, rows = problem.schema.image, problem.copies.distinct(problem.training_rows)
    assert image
    count = min(len(rows), _SAMPLED_ROWS, _SAMPLED_BYTES // problem.schema.feature_count + 1)
    rows = problem.rng.choice(rows, count, replace=False)
    images = problem.dataset.features[rows].reshape(-1, *image.shape)
    return np.moveaxis(images, 3, 1) if image.channels_last else images, problem.targets.values[rows]


def _trunk(name: str, problem: Problem, images: Array) -> Network:
    shape = images.shape[1:]
    if name == "resnet18":
        return resnet18_trunk(shape, read_weights(problem.settings.weights), _FROZEN_STAGES)
    mean, spread = images.mean((0, 2, 3)), images.std((0, 2, 3), dtype=np.float32)
    return cnn_trunk(shape, mean, np.maximum(1, spread), problem.rng)


def _objective(network: Network, problem: Problem) -> Objective:
    objective = objective_for(network, problem.targets, problem.training_rows, scale_targets=True)
    if not (classes := len(problem.schema.classes)):
        return objective
    wanted = g.one_hot(g.batch_input(TARGETS, (), "int32"), classes) * (1 - _SMOOTHING) + _SMOOTHING / classes
    return replace(objective, row_losses=g.softmax_cross_entropy(network.logits, wanted))


def _described(symmetry: Symmetry) -> str:
    changes = {"mirroring": symmetry.mirrors, "turning": symmetry.turns}
    return ", ".join([*(change for change, is_used in changes.items() if is_used), "shifts, zoom and light"])
