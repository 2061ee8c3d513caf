"""Why a score may mislead: a column that gives the label away, or rows unlike those of training."""

from collections.abc import Iterator

import numpy as np

from netsharp.data import Dataset
from netsharp.data.dataset import column_name, dense_rows, is_sparse
from netsharp.data.schema import NUMBER, UNSEEN
from netsharp.errors import Message, Option
from netsharp.graph import Array
from netsharp.model.labels import UNKNOWN, known_class_numbers, regression_targets
from netsharp.training.problem.problem import Problem
from netsharp.training.problem.statistics import column_moments

_SAMPLE_ROWS = 5000
_MOST_COLUMNS = 500
"""Wider data is pixels or words, not an export with a stray column."""
_FEWEST_CHANGES = 30
_SHARE_LEFT = {"classify": 0.03, "regress": 0.005}


def leak_notes(problem: Problem) -> list[str]:
    """Warns of each column that alone gives the label away.

    Sorting by such a column puts like labels side by side, whether it holds numbers or categories.
    """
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
    for position, column in enumerate(columns[: len(columns) - dataset.derived_columns]):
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
    """Measures how much the labels change from each row to the next."""
    steps = np.diff(labels.astype(np.float64))
    return float(np.count_nonzero(steps) if is_classes else np.square(steps).sum())


_SAMPLE_VALUES = 1 << 20
_MANY = 0.2
"""A difference is worth telling if it concerns this share of the rows, beyond what chance explains."""
_MOST_COLUMNS_NAMED = 3


def differences(problem: Problem, other: Dataset) -> list[str]:
    """Says how other rows, which have the model's columns, differ from the training rows."""
    has_columns = not (other.image or other.tensors or is_sparse(other.features))
    found = list(_in_columns(problem, other)) if has_columns else []
    if (more := len(found) - _MOST_COLUMNS_NAMED) > 0:
        found[_MOST_COLUMNS_NAMED:] = [f"{more:,} more of the columns differ"]
    return [*found, *_in_labels(problem, other)]


def _in_columns(problem: Problem, other: Dataset) -> Iterator[str]:
    schema, ranges = problem.schema, problem.ranges

    def sample(dataset: Dataset, rows: Array) -> Array:
        return dense_rows(dataset.features, rows[:: 1 + len(rows) * schema.feature_count // _SAMPLE_VALUES])

    new, old = sample(other, np.arange(other.rows)), sample(problem.dataset, problem.training_rows)
    above, below, unseen, gaps = (
        x.mean(0) for x in (new > ranges.high, new < ranges.low, new == UNSEEN, np.isnan(new))
    )
    usual_unseen, usual_gaps = (old == UNSEEN).mean(0), np.isnan(old).mean(0)
    means, deviations = zip(*(column_moments(x, np.arange(len(x))) for x in (old, new)), strict=True)
    moves, deviation = means[1] - means[0], np.maximum(*deviations)
    has_moved = (np.abs(moves) > deviation * (0.5 + 4 / len(new) ** 0.5)) & (gaps < 1)
    many = _many(len(new))
    for at, column in enumerate(schema.columns or [NUMBER] * schema.feature_count):
        if gaps[at] - usual_gaps[at] > many and column.kind != "text":
            fact = f"is missing in {gaps[at]:.0%} of them"
        elif column.kind == "text":
            fact = ""
        elif column.kind == "category":
            is_new = unseen[at] - usual_unseen[at] > many
            fact = f"has a new category in {unseen[at]:.0%} of them" if is_new else ""
        elif column.kind == "date" and max(above[at], below[at]) > many:
            fact = f"has {'later' if above[at] > below[at] else 'earlier'} dates"
        elif (outside := above[at] + below[at]) > many:
            fact = f"lies outside the training range in {outside:.0%} of them"
        else:
            fact = f"is {'higher' if moves[at] > 0 else 'lower'} on average" if has_moved[at] else ""
        if fact:
            yield f"column {column_name(schema, at)} {fact}"


def _in_labels(problem: Problem, other: Dataset) -> Iterator[str]:
    schema, old = problem.schema, problem.targets.values[problem.training_rows]
    if not schema.classes:
        new = regression_targets(other, schema.target_count)
        outside = ((new < old.min(0)) | (new > old.max(0))).reshape(len(new), -1).any(1).mean()
        if outside > _many(len(new)):
            yield f"{outside:.0%} of the labels lie outside the training range"
        return
    new = known_class_numbers(other, schema.classes)[0]
    if (unknown := np.mean(new == UNKNOWN)) > 0.02:
        yield f"{unknown:.0%} of them have a class that the model never saw"
    elif len(new := new[new != UNKNOWN]):
        shares = [np.bincount(x, minlength=len(schema.classes)) / len(x) for x in (old, new)]
        if np.abs(shares[0] - shares[1]).max() > 0.1 + 1.5 / len(new) ** 0.5:
            yield "the classes come in other proportions"


def _many(rows: int) -> float:
    return _MANY + 1 / rows
