"""The folds of cross-validation. As in any split, classes are spread, and groups and copies stay whole."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.errors import NetsharpError, Option
from netsharp.graph import Array
from netsharp.options import OF_DECISIONS, Settings, given
from netsharp.training.problem.problem import Fold, Problem, stream
from netsharp.training.problem.split import choose_rows, groups_among

DEFAULT_FOLDS = 5
_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 20, 2000, 200_000
_FOR_A_THRESHOLD = 10
"""A threshold rests on the few rows of a rare class, so a table this much larger is still small."""


def with_default_folds(settings: Settings, data: Dataset | Photos) -> Settings:
    """A small table is cross-validated, unless the user has set the split or steers a network.

    A split by date keeps to the latest rows, since the earlier folds would have little to learn from.
    """
    if isinstance(data, Photos) or data.tensors or data.image or (data.split_key and data.split_key.is_date):
        return settings
    most = min(_MOST_ROWS, _MOST_VALUES / data.features.shape[1])
    is_small = (
        _FEWEST_ROWS <= data.rows <= most * (_FOR_A_THRESHOLD if settings.metric in OF_DECISIONS else 1)
    )
    is_steered = any(x.learners == ("neural",) and x.changes_model for x in given(vars(settings)))
    if not is_small or is_steered or settings.folds or settings.validation_fraction is not None:
        return settings
    return settings if settings.ranks.count > 1 else replace(settings, folds=DEFAULT_FOLDS)


def deal_folds(problem: Problem, count: int) -> tuple[Fold, ...]:
    """There are fewer than `count` if the groups or the dates are too few."""
    rows, key = np.union1d(problem.training_rows, problem.validation_rows), problem.dataset.split_key
    classes = _classes(problem, rows)
    if key and key.is_date:
        sizes = np.bincount(groups := groups_among(problem.dataset, rows, problem.copies))
        periods = ((sizes.cumsum() - sizes / 2) * (count + 1) / len(rows)).astype(int)[groups]
        masks = [(periods < period, periods == period) for period in range(1, count + 1)]
    else:
        places = dealt_places(problem, rows) % count
        masks = [(places != place, places == place) for place in range(count)]
    least_classes = 2 if problem.targets.classes else 1
    folds = tuple(
        Fold(rows[learned], rows[scored])
        for learned, scored in masks
        if scored.any() and len(np.unique(classes[learned])) >= least_classes
    )
    if not folds and key and key.is_date:
        fault = "the rows before the last period are too few, or all of one class, so no fold could learn"
        raise NetsharpError(fault, "; leave out ", Option("folds"))
    return folds


def _classes(problem: Problem, rows: Array) -> Array:
    return problem.targets.values[rows] if problem.targets.classes else np.zeros(len(rows), np.int32)


def dealt_places(problem: Problem, rows: Array) -> Array:
    """For each row, its group's place in a pack that is sorted by class and size, and else shuffled."""
    groups, classes = groups_among(problem.dataset, rows, problem.copies), _classes(problem, rows)
    rng = stream(problem.settings, "folds")
    sizes, rarity = np.bincount(groups), np.bincount(classes).argsort(kind="stable").argsort()
    rarest = np.full(len(sizes), len(rarity))
    np.minimum.at(rarest, groups, rarity[classes])
    return np.asarray(np.lexsort([rng.random(len(sizes)), -sizes, rarest]).argsort()[groups])


def fold_problems(problem: Problem, held_out: float = 0) -> Iterator[Problem]:
    """What each fold's model learns from. It may hold out a share of that, as the saved model does."""
    rng = stream(problem.settings, "fits of folds")
    for fold in problem.folds:
        rows = fold.training_rows, fold.training_rows[:0]
        if held_out and groups_among(problem.dataset, rows[0], problem.copies).any():
            rows = choose_rows(problem.dataset, rows[0], problem.targets, held_out, rng, problem.copies)
        yield replace(problem, training_rows=rows[0], validation_rows=rows[1], rng=rng, folds=())
