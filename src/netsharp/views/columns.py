"""A table's columns in the user's terms: their names, a summary of each, and single values."""

from typing import NamedTuple

import numpy as np

from netsharp.data import Dataset
from netsharp.data.dataset import feature_names
from netsharp.data.schema import NUMBER, SECONDS_A_DAY, Column, Kind
from netsharp.graph import Array
from netsharp.views.measures import brief
from netsharp.wording import shortened

MOST_COLUMNS_LISTED = 40
_FEW_COLUMNS = 8
_COMMONEST_SHOWN = 3
_ROWS_AT_ONCE = 8192


class ColumnSummary(NamedTuple):
    name: str
    kind: Kind
    missing: int
    values: str


def telling_columns(dataset: Dataset) -> list[int]:
    """The positions of the columns worth listing. A great many plain numbers, such as pixels, are not."""
    width = dataset.features.shape[1]
    if width <= MOST_COLUMNS_LISTED:
        return list(range(width))
    special = [position for position, column in enumerate(dataset.columns or ()) if column.kind != "number"]
    return sorted({*range(_FEW_COLUMNS), *special[: MOST_COLUMNS_LISTED - _FEW_COLUMNS]}) if special else []


def summarise(dataset: Dataset, positions: list[int]) -> list[ColumnSummary]:
    width = dataset.features.shape[1]
    columns, names = dataset.columns or (NUMBER,) * width, feature_names(dataset, width)
    summaries = [_Summary(columns[position]) for position in positions]
    for start in range(0, dataset.rows, _ROWS_AT_ONCE):  # in pieces that stay in the cache
        piece = dataset.features[start : start + _ROWS_AT_ONCE].T[positions]
        for summary, values in zip(summaries, piece, strict=True):
            summary.add(values)
    return [
        ColumnSummary(
            names[position], columns[position].kind, dataset.rows - summary.rows, summary.describe()
        )
        for position, summary in zip(positions, summaries, strict=True)
    ]


def cell_value(column: Column, feature: float) -> str | float | bool | None:
    """What a feature stands for. None is a gap, or a category that training never saw."""
    if np.isnan(feature):
        return None
    if column.kind == "category":
        return column.categories[int(feature)] if feature >= 0 else None
    if column.kind == "boolean":
        return bool(feature)
    if column.kind == "text":
        return "(text)"
    value = column.origin + float(str(feature))  # through text, so that a float32 0.1 stays 0.1
    if column.kind == "time":
        return column.spelled(value, str)
    if column.kind == "date":
        return str(np.datetime64(round(value * SECONDS_A_DAY), "s")).removesuffix("T00:00:00")
    return value


class _Summary:
    """Adds up one column's values, a piece at a time, and describes them."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self.rows, self._sum, self._low, self._high = 0, 0.0, np.inf, -np.inf
        self._counts = np.zeros(len(column.categories), np.int64)

    def add(self, values: Array) -> None:
        values = values[~np.isnan(values)]
        self.rows += len(values)
        if self._column.kind == "category":
            self._counts += np.bincount(values.astype(np.intp), minlength=len(self._counts))
        elif len(values):
            self._sum += float(values.sum(dtype=np.float64))
            self._low, self._high = min(self._low, float(values.min())), max(self._high, float(values.max()))

    def describe(self) -> str:
        column = self._column
        if not self.rows:
            return "none"
        if column.kind == "category":
            commonest = np.argsort(-self._counts, kind="stable")[:_COMMONEST_SHOWN]
            shares = [
                f"{shortened(column.categories[at])} {self._counts[at] / self.rows:.0%}" for at in commonest
            ]
            others = len(self._counts) - len(shares)
            return ", ".join(shares) + (f" and {others:,} more" if others else "")
        if column.kind == "text":
            return "free text"
        if column.kind == "boolean":
            return f"true {self._sum / self.rows:.0%}"
        low, high, mean = (column.origin + value for value in (self._low, self._high, self._sum / self.rows))
        span = f"{column.spelled(low, brief)} to {column.spelled(high, brief)}"
        if column.kind != "number":
            return span + (f", read as {column.date_order}" if column.date_order else "")
        currency = f", in {column.unit}" if column.unit and not column.is_percentage else ""
        return f"{span}, mean {column.spelled(mean, brief)}{currency}"
