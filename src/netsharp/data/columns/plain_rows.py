"""A fast path for a few dicts of plain values. It avoids Polars, whose calls cost 20 us a column."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from math import nan
from typing import Any

import numpy as np

from netsharp.data.cells.categories import matcher
from netsharp.data.dataset import narrowed
from netsharp.data.schema import CLOCK, ISO_DATE, LARGEST, NUMBER, SECONDS_A_DAY, UNSEEN, Column
from netsharp.data.texts import Texts
from netsharp.graph.node import Array

_MOST_ROWS = 200


_ISO_DATE, _CLOCK = re.compile(ISO_DATE), re.compile(CLOCK)


class PlainRows:
    """Reads as the `Converter` does for a model, and leaves to it whatever needs a note or an error."""

    def __init__(self, names: Sequence[str], columns: Sequence[Column] | None) -> None:
        self._allows_gaps = columns is not None
        columns = columns or [NUMBER] * len(names)
        self._readers = [(name, _reader(column)) for name, column in zip(names, columns, strict=True)]
        self._texts = [(at, names[at]) for at, column in enumerate(columns) if column.kind == "text"]
        self._origins = np.array([column.origin for column in columns])
        self._are_numbers = all(column.kind == "number" for column in columns)

    def features(self, rows: Any) -> Array | None:
        """Convert a short list of dicts that have every column and only plain values, or give None."""
        if type(rows) is not list or not 0 < len(rows) <= _MOST_ROWS:
            return None
        try:
            values = np.array([self._read(row) for row in rows], np.float64) - self._origins
        except (KeyError, ValueError, OverflowError):
            return None
        sizes = np.abs(values)
        if (sizes > LARGEST).any() or not (self._allows_gaps or np.isfinite(sizes).all()):
            return None
        features = values.astype(np.float32)
        return narrowed(features) if self._are_numbers else features

    def texts(self, rows: Any, features: Array) -> Texts | None:
        """The rows' free texts, whose numbers this writes into their features."""
        texts: list[str] = []
        for at, name in self._texts:
            for row in np.flatnonzero(features[:, at] == 0).tolist():
                features[row, at] = len(texts)
                texts.append(rows[row][name].strip())
        return Texts.of(texts) if self._texts else None

    def _read(self, row: Mapping[str, Any]) -> list[float]:
        if type(row) is not dict:
            raise ValueError
        return [nan if (cell := row[name]) is None else read(cell) for name, read in self._readers]


def _reader(column: Column) -> Callable[[Any], float]:
    if column.kind in ("category", "boolean"):
        return partial(_code, matcher(column))
    return {"date": _days, "time": _seconds, "number": _number, "text": _text}[column.kind]


def _number(cell: Any) -> float:
    if type(cell) is float or type(cell) is int:
        return cell
    raise ValueError


def _text(cell: Any) -> float:
    if type(cell) is str:
        return 0 if cell.strip() else nan
    raise ValueError


def _code(match: Callable[[str], float], cell: Any) -> float:
    if type(cell) in (str, int, bool) and (code := match(str(cell))) != UNSEEN:
        return code
    raise ValueError


def _days(cell: Any) -> float:
    if type(cell) is not str or not _ISO_DATE.fullmatch(cell):
        raise ValueError
    moment = datetime.fromisoformat(cell)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS_A_DAY


def _seconds(cell: Any) -> float:
    if type(cell) is not str or not (found := _CLOCK.fullmatch(cell)):
        raise ValueError
    hour, minute, second = map(float, found.groups("0"))
    if hour > 23:  # other rows may show that these are minutes
        raise ValueError
    return (60 * hour + minute) * 60 + second
