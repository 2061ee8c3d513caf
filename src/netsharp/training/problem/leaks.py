"""Finding a column that alone gives the label away, as one filled in after the outcome does."""

import numpy as np

from netsharp.data.dataset import column_name, dense_rows
from netsharp.errors import Message, Option
from netsharp.graph import Array
from netsharp.training.problem.problem import Problem

_SAMPLE_ROWS = 5000
_MOST_COLUMNS = 500
"""Wider data is pixels or words, not an export with a stray column."""
_FEWEST_CHANGES = 30
_SHARE_LEFT = {"classify": 0.03, "regress": 0.005}


def leak_notes(problem: Problem) -> list[str]:
    """Sorting by such a column puts like labels side by side, whether it holds numbers or categories."""
    dataset, targets = problem.dataset, problem.targets
    is_bare_array = dataset.origin == "X" and not dataset.feature_names
    if is_bare_array or dataset.image or targets.count > 1 or dataset.features.shape[1] > _MOST_COLUMNS:
        return []
    # In random order, so that a file sorted by label doesn't make every column with ties look guilty.
    size = min(_SAMPLE_ROWS, len(problem.training_rows))
    rows = np.random.default_rng(0).choice(problem.training_rows, size, replace=False)
    labels, is_classes = targets.values[rows], bool(targets.classes)
    if np.count_nonzero(np.diff(labels)) < _FEWEST_CHANGES:
        return []
    if not is_classes:
        labels = np.sort(labels).searchsorted(labels)  # ranks, so that one huge label decides nothing
    by_chance = _unevenness(labels, is_classes)
    columns = np.ascontiguousarray(dense_rows(dataset.features, rows).T)
    notes: list[str] = []
    for position, column in enumerate(columns):
        left = _unevenness(labels[column.argsort(kind="stable")], is_classes)
        # Labels must change between a column's values, however well those predict them.
        if is_classes and len(values := np.unique(column)) * 20 < size:
            left -= len(values) - 1
        if left < _SHARE_LEFT["classify" if is_classes else "regress"] * by_chance:
            name = column_name(problem.schema, position)
            advice: list[str | Option] = [] if dataset.origin == "X" else [" ", Option("ignore", lead="with")]
            notes.append(
                Message(
                    f"column {name} alone gives the label away. If it isn't known when you predict, the "
                    "scores will be too good: leave it out",
                    *advice,
                )
            )
    return notes


def _unevenness(labels: Array, is_classes: bool) -> float:
    steps = np.diff(labels.astype(np.float64))
    return float(np.count_nonzero(steps) if is_classes else np.square(steps).sum())
