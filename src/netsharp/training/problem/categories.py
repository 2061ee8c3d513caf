"""Which of a column's categories a model keeps. It stores their text, which may be somebody's name."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from netsharp.data.cells.categories import matcher
from netsharp.data.dataset import Dataset, column_name
from netsharp.data.schema import UNSEEN, Column, roughly
from netsharp.graph import Array
from netsharp.model import Schema
from netsharp.model.labels import as_number
from netsharp.training.problem.targets import Targets
from netsharp.wording import counted

_ENOUGH_ROWS = 10
_ENOUGH_SHARE = 0.05
"""This share is enough in a small table, where no category has many rows."""
_STANDARD_ERRORS = 2
_STRONG_CORRELATION = 0.5
_MOST_CLASSES, _MOST_COLUMNS, _ROWS_FOR_A_COLUMN, _BINS = 3, 100, 5, 8
_EMAIL_ADDRESS = re.compile(r"\w@[\w-]+\.\w")


def without_rare_categories(
    column: Column, codes: Array, is_original: Array, targets: Targets, unexplained: Callable[[], Array]
) -> Column:
    """The column with the categories that these rows can teach, commonest first. Others count as unseen.

    Categories of a few rows stay if, together, they tell something of the label. Those of one row stay only
    where they all but settle it, and are likely to come again, as postcodes may be for a price.
    A strong column would hide what they tell, so they are also tried on what the others leave `unexplained`.
    """
    counts = count_categories(column, codes)
    is_kept = counts >= max(2, min(_ENOUGH_ROWS, _ENOUGH_SHARE * len(codes)))
    if (is_scarce := ~is_kept & (counts > 1)).any():
        # A copy agrees with its original, which proves nothing.
        known = np.fmax(codes[is_original], np.float32(UNSEEN)).astype(np.int32)
        among = np.append(is_scarce, False)[known]
        correlation = _correlation(known[among], targets.values[is_original], among, bool(targets.classes))
        if correlation <= _STRONG_CORRELATION:
            correlation = max(
                correlation, _correlation(known[among], unexplained()[is_original], among, False)
            )
        # Good and Turing's estimate of how often each would come in as many new rows.
        will_return = 2 * np.count_nonzero(counts == 2) >= np.count_nonzero(counts == 1)
        if correlation > 0:
            fewest = 1 if correlation > _STRONG_CORRELATION and will_return else 2
            is_kept |= (counts >= fewest) & [not _EMAIL_ADDRESS.search(name) for name in column.categories]
    return with_categories(column, counts * is_kept)


def with_rare_shares(columns: tuple[Column, ...], features: Array) -> tuple[Column, ...]:
    return tuple(
        replace(column, rare_share=roughly(float(np.mean(features[:, position] == UNSEEN))) or 0.0)
        if column.kind == "category"
        else column
        for position, column in enumerate(columns)
    )


def residuals(dataset: Dataset, rows: Array, targets: Targets) -> Array:
    """The labels less a rough additive fit that leaves out rare categories, as [rows, a few].

    Classes count as 0 or 1, for the commonest. A number gets a line, and then a step for each of a few bins.
    """
    left = targets.values.reshape(len(rows), -1)
    if targets.classes:
        left = (
            left == np.argsort(-np.bincount(targets.values))[: min(_MOST_CLASSES, len(targets.classes) - 1)]
        )
    left = left - left.mean(0)
    columns = (dataset.columns or ())[: max(1, len(rows) // _ROWS_FOR_A_COLUMN)][:_MOST_COLUMNS]
    values = dataset.features[:, : len(columns)][rows].astype(np.float64)
    numbers = np.nan_to_num(values[:, [column.kind != "category" for column in columns]])
    numbers = (numbers - numbers.mean(0)) / (numbers.std(0) + 1e-30)
    left -= numbers @ np.linalg.lstsq(numbers.T @ numbers, numbers.T @ left)[0]
    for column, cells in zip(columns, values.T, strict=True):
        cells = np.nan_to_num(cells, nan=UNSEEN)
        if column.kind != "category":
            cells = np.quantile(cells[:: 1 + len(cells) // 1000], np.arange(1, _BINS) / _BINS).searchsorted(
                cells
            )
        groups = (cells - UNSEEN).astype(np.intp)
        sizes = np.bincount(groups)
        for target in left.T:
            target -= (np.bincount(groups, target) * (sizes >= _ENOUGH_ROWS) / np.maximum(sizes, 1))[groups]
    return np.asarray(left)


def stored_text(schema: Schema) -> dict[str, str | list[str]]:
    """A fact for the plan: which text from the rows the model's file and exports hold, if any."""
    parts = [
        f"{counted(len(column.categories), 'value')} of column {column_name(schema, position)}"
        for position, column in enumerate(() if schema.is_plain else schema.columns or ())
        if column.categories
    ]
    if any(isinstance(label, str) and as_number(label) is None for label in schema.classes):
        parts.append("the classes' names")
    if parts and schema.feature_names:
        parts.append("the columns' names")
    return {"Stored text": ", ".join(parts)} if parts else {}


def count_categories(column: Column, codes: Array) -> Array:
    return np.bincount(codes[codes >= 0].astype(np.int32), minlength=len(column.categories))


def with_categories(column: Column, counts: Array) -> Column:
    """The column with only the categories that have a count, the commonest first."""
    ranked = sorted((-int(counts[code]), column.categories[code]) for code in np.flatnonzero(counts))
    column = replace(column, categories=tuple(name for _, name in ranked))
    if not column.variants:
        return column
    match = matcher(column)
    return replace(column, variants=tuple(text for text in column.variants if match(text) != UNSEEN))


def _correlation(codes: Array, labels: Array, among: Array, are_classes: bool) -> float:
    """How alike the labels within a category are, beyond luck. `codes` are those of the rows `among`."""
    sizes = np.bincount(codes)
    if not (pairs := int(sizes @ (sizes - 1)) // 2):
        return 0
    if are_classes:
        values, shares = labels[among], np.bincount(labels) / len(labels)
        cells = np.unique(codes.astype(np.int64) * len(shares) + values, return_counts=True)[1]
        # The sum over the pairs of their one-hot labels' product, once the classes' shares are taken away.
        usual = shares @ shares
        products = cells @ (cells - 1) / 2 - (sizes[codes] - 1) @ shares[values] + pairs * usual
        luck = _STANDARD_ERRORS * np.sqrt(pairs * max(0, usual - 2 * (shares**3).sum() + usual**2))
        return float((products - luck) / (pairs * (1 - usual) or 1))
    found = []
    for target in np.atleast_2d(labels.T):
        ordered, values = np.sort(target), target[among]  # ranks, so that one huge label decides nothing
        ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / len(ordered) - 1
        products = (np.square(np.bincount(codes, ranks)).sum() - ranks @ ranks) / 2
        variance = np.square(ranks).mean() or 1
        found.append(products / (pairs * variance) - _STANDARD_ERRORS / np.sqrt(pairs))
    return float(max(found))
