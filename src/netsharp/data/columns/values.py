"""The readers for columns of numbers, dates and times. Each takes its cells a block at a time."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from netsharp.data.cells.dates import (
    ORDER_NAMES,
    USUAL_FIRST_YEAR,
    are_monthly,
    are_times,
    days_of,
    days_of_serials,
    first_year_for,
    parse_dates,
    seconds_of,
    years_of,
)
from netsharp.data.cells.numbers import (
    OTHER_MARK,
    ZERO_PADDED,
    DecimalMarks,
    Unit,
    are_numbers,
    filled,
    in_plain_notation,
    tidied,
)
from netsharp.data.header import Header, Where
from netsharp.data.schema import Column
from netsharp.data.table import as_text
from netsharp.errors import Message, NetsharpError, Option
from netsharp.graph.node import Array
from netsharp.options import DateOrder
from netsharp.wording import quoted

FEW_VALUES = 20
"""Up to this many different numbers lose little by being categories, as in 1, 2, 3 and 4+."""
_MARK_NAMES = {".": "point", ",": "comma"}
_SAMPLE_CELLS = 100
_BIRTH = re.compile(r"(?i)birth|born|(?<![a-z])dob|geb|naiss|nac[ie]|nascit")


class ValueReader:
    """The base of the readers. Words among the values become gaps and are counted.

    `stray` is the error for the first such word, which the caller raises unless the column proves to be text.
    """

    def __init__(self, column: Column, header: Header, position: int) -> None:
        self.column, self._header, self._position = column, header, position
        self.values = 0
        self.words: Counter[str] = Counter()
        self.stray: NetsharpError | None = None
        self._is_varied = False
        self._has_other_notation = False

    def read(self, cells: pl.Series, where: Where) -> Array:
        """Convert cells to float64, less the column's origin."""
        values = self._typed(cells, where)
        if values is None:
            values, rows, words = self._parsed(as_text(cells), where)
            if len(rows):
                self._count(words, values)
                self.stray = self.stray or NetsharpError(where(int(rows[0])), ": ", self._fault(words[0]))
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

    def _ways_out(self, kind: str) -> str:
        header, position = self._header, self._position
        return header.advice(
            "correct it, or ",
            header.option(kind, position, "train with"),
            " to read such words as missing, or ",
            header.option("category", position, ""),
            otherwise="correct it, or train with the column converted to numbers, dates or a categorical",
        )

    def _typed(self, cells: pl.Series, where: Where) -> Array | None:
        """Convert cells that already have a fitting type, or give None if they must be parsed."""
        raise NotImplementedError

    def _parsed(self, cells: pl.Series, where: Where) -> tuple[Array, Array, pl.Series]:
        """Parse text. Also give the rows and the text of the cells that are neither values nor gaps."""
        raise NotImplementedError

    def _fault(self, word: str) -> str:
        raise NotImplementedError


class NumberReader(ValueReader):
    """Reads numbers. If the column `is_trained`, a number in another unit is an error and never a gap."""

    def __init__(
        self, column: Column, header: Header, position: int, marks: DecimalMarks, is_trained: bool = False
    ) -> None:
        super().__init__(column, header, position)
        self._marks, self._is_trained = marks, is_trained
        self.unit = Unit(column if is_trained else None)
        self.is_padded = False
        """Whether a cell is like 02134."""
        if is_trained:
            marks.expect(position, column)

    def _typed(self, cells: pl.Series, where: Where) -> Array | None:
        if cells.dtype == pl.Time:
            return seconds_of(cells)
        if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            return None
        values = cells.cast(pl.Float64).to_numpy()
        for row in self.unit.misfits(values, None)[:1].tolist() if self.unit.sign else ():
            raise NetsharpError(where(row), f": {self.unit.fault(as_text(cells)[row])}")
        return values

    def _parsed(self, cells: pl.Series, where: Where) -> tuple[Array, Array, pl.Series]:
        texts = tidied(cells)
        mark = self._marks.learn(self._position, texts, where, not self.values)
        quick = texts.cast(pl.Float64, strict=False)
        if mark == ",":
            quick = quick.set(texts.str.contains(".", literal=True).fill_null(False), None)
        values = quick.to_numpy(writable=True)
        rows = (quick.is_null() & cells.is_not_null()).arg_true().to_numpy()
        rest = filled(texts.gather(rows))
        has_text = bool(rest.count())
        if has_text:
            plain = in_plain_notation(rest, mark)
            values[rows] = plain.cast(pl.Float64).to_numpy()
            rest = rest.set(plain.is_not_null(), None)
            self._has_other_notation |= bool(rest.count()) and are_numbers(rest.drop_nulls()).all()
        if not (self.is_padded or self._is_trained):
            self.is_padded = bool(texts.str.contains(ZERO_PADDED).any())
        rows, words = rows[rest.is_not_null().to_numpy()], rest.drop_nulls()
        if has_text or self.unit.sign:
            misfits = self.unit.misfits(values, texts)
            if self._is_trained:
                for row in misfits[:1].tolist():
                    raise NetsharpError(where(row), f": {self.unit.fault(texts[row])}")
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
        other = OTHER_MARK[self._marks.of(self._position)]
        return other if texts.filter(~np.isnan(values)).str.contains(other, literal=True).any() else None

    def _fault(self, word: str) -> str:
        found, mark = f"expected a number, found {quoted(word)}", self._marks.of(self._position)
        if not are_numbers(pl.Series([word])).all():
            return f"{found}; " + self._ways_out("number")
        if in_plain_notation(pl.Series([word]), mark).count():
            return self.unit.fault(word)
        option = self._header.advice(", or ", self._header.option("category", self._position))
        return f"{found}; the other numbers have a decimal {_MARK_NAMES[mark]}, so correct the cell" + option


class TimeReader(ValueReader):
    """Reads times of day."""

    def _typed(self, cells: pl.Series, where: Where) -> Array | None:
        if cells.dtype.is_numeric():
            return cells.cast(pl.Float64).to_numpy()
        return seconds_of(cells) if are_times(cells) else None

    def _parsed(self, cells: pl.Series, where: Where) -> tuple[Array, Array, pl.Series]:
        values = seconds_of(cells := filled(cells))
        is_word = np.isnan(values) & cells.is_not_null().to_numpy()
        return values, np.flatnonzero(is_word), cells.filter(is_word)

    def _fault(self, word: str) -> str:
        option = self._header.advice(", or ", self._header.option("category", self._position, "train with"))
        return f"expected a time such as 23:59, found {quoted(word)}; correct it" + option


class DateReader(ValueReader):
    """Reads dates in their column's order, or else in any that fits, noting where the orders differ."""

    def __init__(self, column: Column, header: Header, position: int) -> None:
        super().__init__(column, header, position)
        self._orders: list[DateOrder] = [column.date_order] if column.date_order else list(ORDER_NAMES)
        self._ambiguities: dict[DateOrder, Callable[[], str]] = {}
        """For each order, how to name the first date that it reads otherwise."""
        self._years: dict[DateOrder, set[int]] = {order: set() for order in self._orders}
        self._has_short_years = self._has_dashes = False
        self._monthly: list[DateOrder] = []
        self._first_origin = column.origin

    @property
    def orders(self) -> list[DateOrder]:
        """The orders that fit the dates so far.

        Nearly any date such as 23/11/24 could be year first, but few tables mean that. Those that do show it:
        read another way, their days of the month make more years than the true ones. In a series of months
        that says nothing, but only the true order makes such a series.
        """
        spans = {order: max(years) - min(years) for order in self._orders if (years := self._years[order])}
        others: list[DateOrder] = [order for order in self._orders if order != "ymd"]
        is_briefest = all(spans.get("ymd", 0) < spans.get(order, 1) for order in others)
        is_likely = self._has_dashes or ("ymd" in self._monthly if self._monthly else is_briefest)
        return self._orders if is_likely or not (self._has_short_years and others) else others

    def settled(self, shown: Collection[DateOrder | None]) -> Column | None:
        """Give its column if the dates must be read again, in the order that they or other columns show."""
        orders = self.orders
        if not (doubts := [self._ambiguities[order] for order in orders if order in self._ambiguities]):
            return None
        fitting = [order for order in orders if len(orders) == 1 or order in shown]
        if len(fitting) != 1:
            advice = self._header.advice(
                Option("date_order", *orders, lead="pass"),
                otherwise="convert the column to dates, or write 2024-12-31",
            )
            meanings = " or ".join(ORDER_NAMES[order] for order in orders)
            raise NetsharpError(doubts[0](), f" could be {meanings}; ", advice)
        return replace(self.column, date_order=fitting[0], origin=self._first_origin)

    def in_its_century(self) -> Column | None:
        """Infer what two-digit years stand for. Give its column if the dates must be read again."""
        if self.column.first_year or not (years := self._years[self.orders[0]]):
            return None
        first = first_year_for(
            years, self._has_short_years, bool(_BIRTH.search(self._header.names[self._position]))
        )
        if first != USUAL_FIRST_YEAR:
            self.column = replace(self.column, first_year=first)
        is_misread = self._has_short_years and not first <= min(years) <= max(years) < first + 100
        return replace(self.column, origin=self._first_origin) if is_misread else None

    def _typed(self, cells: pl.Series, where: Where) -> Array | None:
        if cells.dtype not in (pl.Date, pl.Datetime):
            return None
        self._years[self._orders[0]] |= years_of(days := days_of(cells))
        return days

    def _parsed(self, cells: pl.Series, where: Where) -> tuple[Array, Array, pl.Series]:
        cells, values = filled(cells), np.full(len(cells), np.nan)
        rows, cells = cells.is_not_null().arg_true().to_numpy(), cells.drop_nulls()
        days = parse_dates(cells, self.column.first_year or USUAL_FIRST_YEAR)
        # In a bare array, such a number may as well be days since 1970, which is what exports take.
        if (self._header.is_file or self._header.is_named) and np.isnan(days[self._orders[0]]).any():
            serials = days_of_serials(cells)
            days = {order: np.fmin(found, serials) for order, found in days.items()}
        failures = {order: np.count_nonzero(np.isnan(days[order])) for order in self._orders}
        self._orders = [order for order in self._orders if failures[order] == min(failures.values())]
        values[rows] = chosen = days[self._orders[0]]
        is_word = np.isnan(chosen)
        sample = cells.filter(~is_word).head(_SAMPLE_CELLS)
        short = sample.filter(~sample.str.contains(r"\d{4}"))
        self._has_short_years |= bool(len(short))
        self._has_dashes |= bool(short.str.contains(r"^\d+-\d").any())
        if len(short) and not self.values:
            self._monthly = [order for order in self._orders if are_monthly(days[order])]
        years = years_of(chosen)
        for order in self._orders:
            differs = np.flatnonzero(~is_word & (chosen != days[order]))
            self._years[order] |= years_of(days[order]) if len(differs) else years
            for at in differs[:1].tolist():
                self._ambiguities.setdefault(order, partial(_naming, where, int(rows[at]), cells[at]))
        if len(orders := self.orders) == 1:
            self.column = replace(self.column, date_order=orders[0])
        self._has_other_notation |= any(not np.isnan(other[is_word]).all() for other in days.values())
        return values, rows[is_word], cells.filter(is_word)

    def _fault(self, word: str) -> str:
        fits = [order for order, days in parse_dates(pl.Series([word])).items() if not np.isnan(days[0])]
        if not fits:
            return f"expected a date such as 2024-12-31, found {quoted(word)}; " + self._ways_out("date")
        option = self._header.advice(", or ", Option("date_order", fits[0], lead="pass"))
        return (
            f"the column's dates are read {ORDER_NAMES[self.orders[0]]}, which doesn't fit {quoted(word)}; "
            f"correct it" + option
        )


def _naming(where: Where, row: int, cell: str) -> str:
    return Message(where(row), f": the date {quoted(cell)}")
