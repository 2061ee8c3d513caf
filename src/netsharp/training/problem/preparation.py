"""Turns a data set into a `Problem`: encodes the targets, splits the rows and settles the categories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from netsharp.data import Dataset
from netsharp.data.columns.codes import recoded
from netsharp.data.dataset import is_sparse
from netsharp.data.options import folded
from netsharp.data.schema import NUMBER, Column, Ranges
from netsharp.errors import NetsharpError, Option
from netsharp.graph import Array
from netsharp.model import Schema
from netsharp.model.arrays import require_finite
from netsharp.model.decision import positive_class
from netsharp.model.labels import UNKNOWN, class_numbers
from netsharp.options import Label, Settings, metrics_for
from netsharp.training.problem.categories import (
    count_categories,
    residuals,
    with_categories,
    with_rare_shares,
    without_rare_categories,
)
from netsharp.training.problem.copies import Copies
from netsharp.training.problem.folds import deal_folds
from netsharp.training.problem.problem import Problem, stream
from netsharp.training.problem.split import choose_rows, with_validation
from netsharp.training.problem.statistics import column_ranges
from netsharp.training.problem.targets import Targets, encode_targets, row_weights
from netsharp.wording import show_some


@dataclass(frozen=True, eq=False)
class Preparation:
    """The choices behind a problem. A checkpoint keeps them, since another release might choose otherwise."""

    schema: Schema
    """It holds the order of the categories and the size of photos."""
    validation_rows: Array

    def is_that_of(self, problem: Problem) -> bool:
        mine, other = self.schema, problem.schema
        is_coded_alike = (mine.columns, mine.image) == (other.columns, other.image)
        return is_coded_alike and np.array_equal(self.validation_rows, problem.validation_rows)

    def suits(self, problem: Problem) -> bool:
        """Whether that problem's data could have been prepared so."""
        mine, other = ([x.kind for x in schema.columns or ()] for schema in (self.schema, problem.schema))
        rows = len(problem.training_rows) + len(problem.validation_rows)
        return mine == other and self.validation_rows.size < rows


def prepare_problem(
    dataset: Dataset,
    settings: Settings,
    sample_weight: Any,
    classes: Sequence[Label] | None,
    validation: Dataset | None,
    earlier: Preparation | None,
    is_partial: bool,
) -> Problem:
    assert settings.task
    targets = encode_targets(dataset, settings.task, classes)
    schema = replace(
        schema_for(dataset), task=settings.task, classes=targets.classes, target_count=targets.count
    )
    schema = _with_aims(schema, settings, targets)
    weights = row_weights(targets, settings, sample_weight)
    usable = (np.arange(dataset.rows) if weights is None else np.flatnonzero(weights)).astype(np.int32)
    copies = Copies(dataset, usable, targets.values)
    if validation is None and earlier:
        is_held_out = np.isin(usable, earlier.validation_rows)
        training_rows, validation_rows = usable[~is_held_out], usable[is_held_out]
    elif validation is None:
        rng = stream(settings, "split")
        training_rows, validation_rows = choose_rows(dataset, usable, targets, settings.held_out, rng, copies)
    else:
        training_rows = usable
        validation_rows = np.arange(dataset.rows, dataset.rows + validation.rows, dtype=np.int32)
        dataset, targets, weights = with_validation(dataset, targets, weights, validation, schema, settings)
    if dataset.columns:
        columns = (earlier and earlier.schema.columns) or _seen_columns(
            dataset, targets, training_rows, copies, is_partial
        )
        dataset = recoded(dataset, columns)
        schema = replace(schema, columns=with_rare_shares(columns, dataset.features))
    ranges = _checked_ranges(dataset, training_rows, settings.threads)
    if schema.columns and not (is_partial or is_sparse(dataset.features)):
        schema = replace(schema, ranges=ranges.to_keep(schema.columns))
    rng = stream(settings, "design")
    rows = training_rows, validation_rows
    problem = Problem(dataset, schema, targets, weights, *rows, copies, ranges, settings, rng, is_partial)
    return replace(problem, folds=deal_folds(problem, settings.folds)) if settings.folds else problem


def _with_aims(schema: Schema, settings: Settings, targets: Targets) -> Schema:
    """Adds the metric and the class to find, and refuses the options that don't suit the task."""
    classes, metric = targets.classes, settings.metric
    task = f"the label has {len(classes):,} classes" if classes else "the task is to predict a number"
    if metric and metric not in (suited := metrics_for(len(classes))):
        raise NetsharpError(
            f"{task}, so the metric cannot be {metric}; ", Option("metric", *suited, lead="use")
        )
    for name in ("threshold", "positive"):
        if len(classes) != 2 and getattr(settings, name) is not None:
            raise NetsharpError(Option(name), f" is for two classes, but {task}; leave it out")
    if settings.positive is None:
        return replace(
            schema, metric=metric, positive=positive_class(targets.values) if len(classes) == 2 else None
        )
    named = np.asarray(settings.positive).item()
    alike = [label for label in classes if folded(str(label)) == folded(str(named))]
    if (positive := int(class_numbers(alike if len(alike) == 1 else [named], classes)[0])) == UNKNOWN:
        given = show_some([settings.positive])
        raise NetsharpError(f"the label has no class {given}; ", Option("positive", *classes, lead="use"))
    return replace(schema, metric=metric, positive=positive)


def schema_for(dataset: Dataset) -> Schema:
    """A schema of the features alone, by which more rows can be read alike. Its task is a stand-in."""
    if dataset.tensors:
        return Schema("regress", 0, label_name=dataset.label_name, inputs=dataset.specs)
    width = dataset.features.shape[1]
    columns = None if dataset.image else dataset.columns or (NUMBER,) * width
    names = dataset.feature_names, dataset.label_name
    return Schema("regress", width, (), *names, columns=columns, image=dataset.image, source=dataset.source)


def _seen_columns(
    dataset: Dataset, targets: Targets, rows: Array, copies: Copies, is_partial: bool
) -> tuple[Column, ...]:
    """The columns with the categories that the model keeps, which is all of them if more rows will come."""
    columns = list(dataset.columns or ())
    categorical = {position: column for position, column in enumerate(columns) if column.kind == "category"}
    if categorical:
        is_original, targets = copies.originals(rows) == rows, replace(targets, values=targets.values[rows])
        unexplained = cache(partial(residuals, dataset, rows, targets))
    for position, column in categorical.items():
        codes = dataset.features[rows, position]
        if is_partial:
            columns[position] = with_categories(column, count_categories(column, codes))
        else:
            columns[position] = without_rare_categories(column, codes, is_original, targets, unexplained)
    return tuple(columns)


def _checked_ranges(dataset: Dataset, training_rows: Array, threads: int | None) -> Ranges:
    """The columns' ranges on the training rows. They show any infinity, which saves a pass over the data."""
    features = dataset.features
    if dataset.tensors:  # they have no columns, and were checked as they were converted
        return Ranges(np.zeros(0, np.float32), np.zeros(0, np.float32), np.zeros(0, bool))
    ranges = column_ranges(features, training_rows, threads)
    is_finite = ranges.are_finite
    if len(training_rows) < dataset.rows and features.dtype != np.uint8:
        others = np.delete(np.arange(dataset.rows), training_rows)
        is_finite &= column_ranges(features, others, threads).are_finite
    if not is_finite:
        require_finite(features, dataset.feature_names, features)
        raise NetsharpError(f"{dataset.origin} holds an infinite value; correct it")
    return ranges
