"""The design for a table, which sizes the ensemble and gives it its encoding, loss and recipe."""

import math
from bisect import bisect
from dataclasses import replace
from functools import partial

import numpy as np

from netsharp.data.dataset import Dataset, is_sparse
from netsharp.data.schema import NUMBER
from netsharp.options import Settings
from netsharp.training.problem.problem import Problem
from netsharp.training.problem.statistics import column_ranges
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.recipe import Recipe, with_defaults
from netsharp.training.recipes.tables.encoding import Encoding, learn_encoding
from netsharp.training.recipes.tables.ensemble import DEPTH, FIRST_WEIGHTS, Size, build_ensemble
from netsharp.training.recipes.tables.objective import (
    calibrate,
    correct_mean,
    ensemble_objective,
    prior_of,
    with_noise_decay,
    with_noise_estimate,
)
from netsharp.training.recipes.tables.table import Table
from netsharp.training.recipes.tables.target_scale import TargetScale, learn_target_scale
from netsharp.training.recipes.updates import choose_updates

_RATE = 0.008
_ROWS_FOR_FULL_DECAY = 1000
_LUCK = 3
"""Between two epochs, the validation loss differs by chance by up to this over the root of its rows."""
_FEWEST_PIXELS, _GLANCED_ROWS, _LEAST_CORRELATION = 256, 200, 0.3

_BUDGET = 2e12
"""The floating-point operations that a fit may take. Only a very large table takes more."""
_BUDGET_A_ROW = 2e8
FEW_ROWS, _SOME_ROWS, _MANY_ROWS = 400, 2000, 8000
FEWEST_EPOCHS, _ENOUGH_EPOCHS = 2, 32
_FEWEST_STEPS = 128
_MEMBERS = (8, 4, 2)
_BATCH_SIZES, _BATCH_THRESHOLDS = (32, 64, 128, 256, 512), (FEW_ROWS, _SOME_ROWS, _MANY_ROWS, 100_000)


def suits_table(dataset: Dataset, settings: Settings) -> bool:
    """Whether the ensemble suits the data and the settings. If not, a plain network does."""
    describes_plain_network = (
        settings.preset
        or settings.init_diameter
        or settings.chosen_optimizer != "adamw"
        or settings.normalizer not in (None, "auto")
    )
    if describes_plain_network or dataset.image or dataset.tensors or is_sparse(dataset.features):
        return False
    return any(column != NUMBER for column in dataset.columns or ()) or not _is_like_pixels(dataset, settings)


def _is_like_pixels(dataset: Dataset, settings: Settings) -> bool:
    """Whether there are many columns on one scale that starts at 0, each much like the one before."""
    if dataset.features.shape[1] < _FEWEST_PIXELS or not dataset.rows:
        return False
    ranges = column_ranges(dataset.features, np.arange(dataset.rows, dtype=np.int32), settings.threads)
    if ranges.low.min() != 0 or np.median(ranges.high) < 0.9 * ranges.high.max():
        return False
    sample = np.nan_to_num(dataset.features[:: 1 + dataset.rows // _GLANCED_ROWS].astype(np.float64))
    sample -= sample.mean(0)
    return bool((sample[:, 1:] * sample[:, :-1]).sum() > _LEAST_CORRELATION * np.square(sample).sum())


def design_for_table(problem: Problem, shared: Table | None = None) -> Design:
    """A fold takes what is learned without labels from the `shared` table, and so shares its code."""
    own = Table(problem)
    scale = None if problem.targets.classes else learn_target_scale(own)
    table = shared.split_as(problem) if shared else own
    encoding = learn_encoding(table.teaching(scale.values) if scale else table)
    design = replace(
        design_on(encoding, size_for(encoding), scale), for_fold=partial(design_for_table, shared=own)
    )
    if scale and scale.is_logarithm:
        return replace(design, finish=partial(correct_mean, scale))
    can_calibrate = problem.targets.classes and len(problem.validation_rows)
    return replace(design, finish=partial(calibrate, problem) if can_calibrate else None)


def design_on(encoding: Encoding, size: Size, scale: TargetScale | None) -> Design:
    problem = encoding.table.problem
    settings, rows, prior = problem.settings, len(problem.training_rows), prior_of(problem)
    network = build_ensemble(encoding, size, prior, problem.rng)
    recipe = _recipe(settings, size, rows, len(problem.validation_rows))
    updates = choose_updates(settings, recipe, network.roles)
    shape = "-".join(map(str, [len(encoding.columns), *[size.width] * DEPTH, len(prior)]))
    objective = ensemble_objective(network.output, prior, problem, scale)
    return Design(
        network,
        with_noise_estimate(objective, recipe.steps_per_epoch),
        recipe,
        with_noise_decay(updates, FIRST_WEIGHTS, recipe.weight_decay),
        description=f"an ensemble of {size.members}, each {shape}",
        optimizer=settings.chosen_optimizer,
        normalizer="robust",
        facts=scale.facts if scale else {},
    )


def _recipe(settings: Settings, size: Size, rows: int, validation_rows: int) -> Recipe:
    decay = round(min(1, _ROWS_FOR_FULL_DECAY / rows) ** 0.5, 3)
    recipe = with_defaults(settings, rows, size.epochs, size.batch_size, _RATE, decay)
    return replace(recipe, tolerance=0 if settings.early_stopping else _LUCK / max(1, validation_rows) ** 0.5)


def size_for(encoding: Encoding) -> Size:
    table = encoding.table
    return choose_size(len(table.rows), len(encoding.columns), len(prior_of(table.problem)))


def choose_size(rows: int, inputs: int, outputs: int) -> Size:
    """Shares the budget among width, members and epochs.

    Shapes come in few steps, so that tables of about one size share their compiled code.
    """
    batch_size = _BATCH_SIZES[bisect(_BATCH_THRESHOLDS, rows)]
    most_epochs = 48 if rows < _SOME_ROWS else 96
    if rows < FEW_ROWS:
        return Size(4, 64, max(most_epochs, _FEWEST_STEPS // math.ceil(rows / batch_size)), batch_size)

    def passes(width: int) -> int:
        """Returns one member's passes over the rows. Inputs need no gradient, which saves a third there."""
        a_row = width * (4 * inputs + 6 * (DEPTH - 1) * width + 6 * outputs)
        return int(min(_BUDGET / rows, _BUDGET_A_ROW) / a_row)

    width = 256 if rows >= _MANY_ROWS and passes(256) >= 4 * _ENOUGH_EPOCHS else 128
    members = next((count for count in _MEMBERS if passes(width) >= count * _ENOUGH_EPOCHS), _MEMBERS[-1])
    return Size(members, width, max(FEWEST_EPOCHS, min(most_epochs, passes(width) // members)), batch_size)
