"""What each column was taken for, with enough of its values to see whether that is right."""

import numpy as np
from rich.table import Table

from netsharp.cli.terminal import plain
from netsharp.data import Dataset
from netsharp.data.kinds import NUMBER, Column
from netsharp.graph import Array
from netsharp.wording import shortened

MOST_COLUMNS_LISTED = 40
_FEW_COLUMNS = 8
_COMMONEST_SHOWN = 3
_ROWS_AT_ONCE = 8192


def column_table(dataset: Dataset) -> Table | None:
    """None where the columns are a great many numbers, as pixels are."""
    width = dataset.features.shape[1]
    columns = dataset.columns or (NUMBER,) * width
    shown = list(range(width))
    if width > MOST_COLUMNS_LISTED:
        special = [position for position in shown if columns[position].kind != "number"]
        if not special:
            return None
        shown = sorted({*shown[:_FEW_COLUMNS], *special[: MOST_COLUMNS_LISTED - _FEW_COLUMNS]})
    positions = dataset.source.features if dataset.source else range(width)
    table = Table("Column", "Kind", "Missing", "Values", box=None, pad_edge=False)
    table.columns[2].justify = "right"
    summaries = [_Summary(columns[position]) for position in shown]
    for start in range(0, dataset.rows, _ROWS_AT_ONCE):  # in pieces that stay in the cache
        for summary, values in zip(
            summaries, dataset.features[start : start + _ROWS_AT_ONCE].T[shown], strict=True
        ):
            summary.add(values)
    for position, summary in zip(shown, summaries, strict=True):
        name = dataset.feature_names[position] if dataset.feature_names else str(positions[position] + 1)
        missing = dataset.rows - summary.rows
        kind = columns[position].kind
        table.add_row(
            plain(shortened(name)), kind, f"{missing:,}" if missing else "", plain(summary.describe())
        )
    if len(shown) < width:
        table.add_row(f"and {width - len(shown):,} more")
    return table


class _Summary:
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
        if column.kind == "boolean":
            return f"true {self._sum / self.rows:.0%}"
        low, high, mean = (column.origin + value for value in (self._low, self._high, self._sum / self.rows))
        if column.kind == "date":
            order = f", read as {column.date_order}" if column.date_order else ""
            return f"{np.datetime64(int(low // 1), 'D')} to {np.datetime64(int(high // 1), 'D')}{order}"
        return f"{_brief(low)} to {_brief(high)}, mean {_brief(mean)}"


def _brief(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"
