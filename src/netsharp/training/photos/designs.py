"""How the built-in image networks train: one recipe for each, scaled by the amount of data."""

import math
from dataclasses import replace

import numpy as np

from netsharp import graph as g
from netsharp.errors import NetsharpError
from netsharp.frontends.vision import cnn_trunk, resnet18_trunk
from netsharp.graph import Array
from netsharp.graph.network import Network
from netsharp.training.design import Design, Problem
from netsharp.training.objectives import TARGETS, objective_for
from netsharp.training.photos.augmentation import Symmetry
from netsharp.training.photos.head import with_head
from netsharp.training.photos.muon import Muon
from netsharp.training.photos.symmetry import find_symmetry
from netsharp.training.photos.weights import read_weights
from netsharp.training.recipe import choose_recipe
from netsharp.training.updates import choose_updates

_SAMPLED_ROWS = 1000
H = dict(muon=0.06, momentum=0.8, rounds=3, smooth=0.1, head=2, frozen=1, ftrate=0.01, fthead=0.3, batch=64, ftbatch=16)


def design_for_photos(name: str, problem: Problem) -> Design:
    images, targets = _sample(problem)
    symmetry = find_symmetry(images, targets)
    if name == "cnn":
        mean, spread = images.mean((0, 2, 3)), np.maximum(1, images.std((0, 2, 3), dtype=np.float32))
        trunk = cnn_trunk(images.shape[1:], mean, spread, problem.rng)
        network = with_head(trunk, problem.schema, symmetry, H["head"])
        design = _design(name, network, problem, symmetry, 2e12, H["batch"], 0.005)
        if problem.settings.optimizer:
            return design
        filters = [name for name, role in trunk.roles.items() if not role.is_bias]
        updates = replace(
            design.updates,
            optimisers={**design.updates.optimisers, **dict.fromkeys(filters, Muon(H["momentum"], H["rounds"]))},
            rate_factors={**design.updates.rate_factors, **dict.fromkeys(filters, H["muon"] / 0.005)},
        )
        return replace(design, updates=updates, optimizer="muon")
    trunk = resnet18_trunk(images.shape[1:], read_weights(getattr(problem.settings, "weights", None)), H["frozen"])
    network = with_head(trunk, problem.schema, symmetry, H["fthead"])
    return _design(name, network, problem, symmetry, 8e12, H["ftbatch"], H["ftrate"])


def _sample(problem: Problem) -> tuple[Array, Array]:
    image, rows = problem.schema.image, problem.training_rows
    assert image
    rows = problem.rng.choice(rows, min(len(rows), _SAMPLED_ROWS), replace=False)
    images = problem.dataset.features[rows].reshape(-1, *image.shape)
    return np.moveaxis(images, 3, 1) if image.channels_last else images, problem.targets.values[rows]


def _design(name, network, problem, symmetry, work, batch, rate) -> Design:
    settings, rows = problem.settings, len(problem.training_rows)
    settings = replace(
        settings,
        epochs=settings.epochs or max(3, min(100, round(work / (rows * network.multiply_adds)))),
        batch_size=settings.batch_size or _even_batch(rows, batch),
        learning_rate=settings.learning_rate or rate,
        weight_decay=0.01,
    )
    objective = objective_for(network, problem.targets, problem.training_rows, True)
    if classes := len(problem.schema.classes):
        wanted = g.one_hot(g.batch_input(TARGETS, (), "int32"), classes) * (1 - H["smooth"]) + H["smooth"] / classes
        objective = replace(objective, row_losses=g.softmax_cross_entropy(network.logits, wanted))
    recipe = choose_recipe(settings, network, rows, 1, 1)
    updates = choose_updates(settings, recipe, network.roles)
    return Design(network, objective, recipe, updates, name, settings.chosen_optimizer, "auto", facts={"Augmentation": str(symmetry)})


def _even_batch(rows: int, wanted: int) -> int:
    """Near the wanted size, with the fullest last batch: batch norm makes noise of a few rows."""
    sizes = range(min(rows, wanted), min(rows, wanted * 3 // 4) - 1, -2)
    return min(sizes, key=lambda size: max(0.25, -rows % size / size))
