"""Columns of numbers and of dates. A reader takes a column's cells a block at a time."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from netsharp.choices import DateOrder
from netsharp.data.categories import GAPS_AMONG_VALUES
from netsharp.data.dates import ORDER_NAMES, days_of, readings
from netsharp.data.header import Header
from netsharp.data.kinds import Column
from netsharp.data.numbers import DecimalMark, are_numbers, in_plain_notation, tidied
from netsharp.data.table import Where, as_text
from netsharp.data.units import Unit
from netsharp.errors import NetsharpError
from netsharp.graph.node import Array
from netsharp.wording import quoted

FEW_VALUES = 20
"""Up to this many different numbers lose little by being categories, as in 1, 2, 3 and 4+."""
_MARK_NAMES = {".": "point", ",": "comma"}
_GAPS = sorted(GAPS_AMONG_VALUES)


def filled(cells: pl.Series) -> pl.Series:
    """Tidied text, with null for whatever marks a gap."""
    cells = tidied(cells)
    return cells.set(cells.str.to_lowercase().is_in(_GAPS).fill_null(False), None)


class ValueReader:
    """Words among the values become gaps and are counted. `stray` is the complaint about the first."""

    def __init__(self, column: Column, header: Header, position: int) -> None:
        self.column, self._header, self._position = column, header, position
        self.values = 0
        self.words: Counter[str] = Counter()
        self.stray: NetsharpError | None = None
        self._is_varied = False
        self._has_other_notation = False

    def read(self, cells: pl.Series, where: Where) -> Array:
        """As float64, less the column's origin."""
        values = self._typed(cells, where)
        if values is None:
            values, rows, words = self._parsed(as_text(cells), where)
            if len(rows):
                self._count(words, values)
                self.stray = self.stray or NetsharpError(
                    f"{where(int(rows[0]))}: {self._complaint(words[0])}"
                )
        self.values += len(values) - int(np.count_nonzero(np.isnan(values)))
        return values - self.column.origin if self.column.origin else values

    @property
    def is_text(self) -> bool:
        """Whether the words are too many to be slips."""
        words = self.words.total()
        if self._has_other_notation:
            return False
        if words <= 2:
            return words >= max(1, self.values)
        return not (self._is_varied and (words <= self.values / 10 or len(self.words) <= 3))

    def _count(self, words: pl.Series, values: Array) -> None:
        self._is_varied = self._is_varied or len(np.unique(values)) > FEW_VALUES + 1
        for word, count in words.head(1000).rename("word").value_counts(sort=True).iter_rows():
            self.words[word if len(self.words) < FEW_VALUES else ""] += count
        self.words[words[0] if words[0] in self.words else ""] += max(0, len(words) - 1000)

    def _ways_out(self, option: str) -> str:
        name = self._header.option_value(self._position)
        return self._header.advice(
            f"correct it, or train with {option} {name} to read such words as missing, or --category {name}",
            "correct it, or train with the column converted to numbers, dates or a categorical",
        )

    def _typed(self, cells: pl.Series, where: Where) -> Array | None:
        raise NotImplementedError

    def _parsed(self, cells: pl.Series, where: Where) -> tuple[Array, Array, pl.Series]:
        """The values, and the rows and the text of the cells that are neither values nor gaps."""
        raise NotImplementedError

    def _complaint(self, word: str) -> str:
        raise NotImplementedError


class NumberReader(ValueReader):
    """For a model's column, which `is_trained`, a number in another unit is an error and never a gap."""

    def __init__(
        self, column: Column, header: Header, position: int, mark: DecimalMark, is_trained: bool = False
    ) -> None:
        super().__init__(column, header, position)
        self._mark, self._is_trained = mark, is_trained
        self.unit = Unit(column if is_trained else None)
        if is_trained and column.thousands:
            mark.presume(column.thousands)

    def _typed(self, cells: pl.Series, where: Where) -> Array | None:
        if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            return None
        values = cells.cast(pl.Float64).to_numpy()
        for row in self.unit.misfits(values, None)[:1].tolist() if self.unit.sign else ():
            raise NetsharpError(f"{where(row)}: {self.unit.complaint(as_text(cells)[row])}")
        return values

    def _parsed(self, cells: pl.Series, where: Where) -> tuple[Array, Array, pl.Series]:
        quick = cells.cast(pl.Float64, strict=False)
        if not self._mark.trusts_points:
            quick = quick.set(cells.str.contains(".", literal=True).fill_null(False), None)
        values = quick.to_numpy(writable=True)
        rows = (quick.is_null() & cells.is_not_null()).arg_true().to_numpy()
        rest = filled(cells.gather(rows))
        has_text = bool(rest.count())
        if has_text:
            self._mark.learn(rest, lambda at: where(int(rows[at])))
            plain = in_plain_notation(rest, self._mark.known or ".")
            values[rows] = plain.cast(pl.Float64).to_numpy()
            rest = rest.set(plain.is_not_null(), None)
            if self._mark.known == "," and quick.count() and (quick % 1 > 0).any():
                return self._parsed(cells, where)  # the points were trusted too soon
            self._has_other_notation |= bool(rest.count()) and are_numbers(rest.drop_nulls()).all()
        if not self._mark.known and self._mark.trusts_points and (quick.fill_nan(0) % 1 > 0).any():
            self._mark.saw_fractions()
        rows, words = rows[rest.is_not_null().to_numpy()], rest.drop_nulls()
        if has_text or self.unit.sign:
            texts = tidied(cells)
            misfits = self.unit.misfits(values, texts)
            if self._is_trained:
                for row in misfits[:1].tolist():
                    raise NetsharpError(f"{where(row)}: {self.unit.complaint(texts[row])}")
            else:
                thousands = self.column.thousands or self._thousands(texts, values)
                self.column = replace(
                    self.column, unit=self.unit.sign, thousands=thousands, largest=self.unit.largest
                )
            if len(misfits):
                self._has_other_notation |= len(np.unique(values)) > FEW_VALUES + 1
                values[misfits] = np.nan
                rows = np.union1d(rows, misfits)
                words = texts.gather(rows)
        return values, rows, words

    def _thousands(self, texts: pl.Series, values: Array) -> str | None:
        other = "." if self._mark.known == "," else ","
        return other if texts.filter(~np.isnan(values)).str.contains(other, literal=True).any() else None

    def _complaint(self, word: str) -> str:
        found, mark = f"expected a number, found {quoted(word)}", self._mark.known or "."
        if not are_numbers(pl.Series([word])).all():
            return f"{found}; {self._ways_out('--number')}"
        if in_plain_notation(pl.Series([word]), mark).count():
            return self.unit.complaint(word)
        other = _MARK_NAMES["," if mark == "." else "."]
        name = self._header.option_value(self._position)
        option = self._header.advice(f", or pass --decimal {other} or --category {name}", "")
        return f"{found}; the table is read with a decimal {_MARK_NAMES[mark]}, so correct the cell{option}"


class DateReader(ValueReader):
    """Without an order in its column, it reads in any that fits, and keeps a `doubt` if another differs."""

    def __init__(self, column: Column, header: Header, position: int) -> None:
        super().__init__(column, header, position)
        self.orders: list[DateOrder] = [column.date_order] if column.date_order else list(ORDER_NAMES)
        self.doubt: NetsharpError | None = None

    def _typed(self, cells: pl.Series, where: Where) -> Array | None:
        return days_of(cells) if cells.dtype.is_temporal() else None

    def _parsed(self, cells: pl.Series, where: Where) -> tuple[Array, Array, pl.Series]:
        cells, values = filled(cells), np.full(len(cells), np.nan)
        rows, cells = cells.is_not_null().arg_true().to_numpy(), cells.drop_nulls()
        days = readings(cells)
        failures = {order: np.count_nonzero(np.isnan(days[order])) for order in self.orders}
        self.orders = [order for order in self.orders if failures[order] == min(failures.values())]
        values[rows] = chosen = days[self.orders[0]]
        if len(self.orders) == 1:
            self.column = replace(self.column, date_order=self.orders[0])
        for order in self.orders[1:]:
            differs = ~np.isnan(chosen) & (chosen != days[order])
            if not self.doubt and differs.any():
                self.doubt = self._question(where(int(rows[differs.argmax()])), cells[int(differs.argmax())])
        is_word = np.isnan(chosen)
        self._has_other_notation |= any(not np.isnan(other[is_word]).all() for other in days.values())
        return values, rows[is_word], cells.filter(is_word)

    def _question(self, place: str, cell: str) -> NetsharpError:
        options = " or ".join(f"--date-order {order}" for order in self.orders)
        advice = self._header.advice(f"pass {options}", "convert the column to dates, or write 2024-12-31")
        meanings = " or ".join(ORDER_NAMES[order] for order in self.orders)
        return NetsharpError(f"{place}: the date {quoted(cell)} could be {meanings}; {advice}")

    def _complaint(self, word: str) -> str:
        fits = [order for order, days in readings(pl.Series([word])).items() if not np.isnan(days[0])]
        if not fits:
            return f"expected a date such as 2024-12-31, found {quoted(word)}; {self._ways_out('--date')}"
        option = self._header.advice(f", or pass --date-order {fits[0]}", "")
        return (
            f"the column's dates are read {ORDER_NAMES[self.orders[0]]}, which doesn't fit {quoted(word)}; "
            f"correct it{option}"
        )
