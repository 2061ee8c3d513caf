"""Numbers as people write them: with a decimal point or comma, grouped in thousands, as money or percent.

`DecimalMarks` infers which mark a column has, and `Unit` checks that it has one currency.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from netsharp.data.cells.categories import GAPS_AMONG_VALUES
from netsharp.data.header import Header, Where
from netsharp.data.schema import NUMBER, PERCENT, Column, roughly, share_limit
from netsharp.errors import NetsharpError, Option
from netsharp.graph.node import Array
from netsharp.wording import quoted

COMMA_NOTE = "numbers have decimal commas"
OTHER_MARK = {".": ",", ",": "."}
ZERO_PADDED = r"^0\d{2,}$"

_SPACES = "' \u2019"
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CODES}|kr\.?|zł|Kč|Rs\.?)"
_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹", "Rs": "₹", "Rs.": "₹", "kr.": "kr"}
_UNUSUAL = r"[^0-9.,+eE-]|-$"
_NUMBER_LIKE = re.compile(rf"[-+\u2212($€£¥₹\s]*[.,]?\d[\d.,{_SPACES}\xa0\u202f]*([eE][-+]?\d+)?[-)%$€£\s]*")
_DIGIT = re.compile(r"\d")
_EITHER_WAY = r"^[^0-9.,]*([1-9]\d{0,2})([.,])(\d{3})[^0-9.,]*$"
"""Matches numbers such as 1.234 and 1,234, which may be about one or about a thousand."""
_IN_POINT_COUNTRIES = r"[$£¥₹]\s*\d+,\d{3}"
_SAMPLE_CELLS = 1000
_MOST_SLIPS = 2
_FAR_ABOVE = 10
_MOST_DEGREES = 180

_CLEARLY_PAST, _CLEARLY_PAST_ABOVE_ONE = 5, 25
"""A percentage can only mean a share if its number is this many times the largest number in training."""

_GAPS = sorted(GAPS_AMONG_VALUES)


def looks_numeric(cell: str) -> bool:
    """Whether a cell is roughly like a number. It serves to tell data from headings."""
    return _NUMBER_LIKE.fullmatch(cell.strip()) is not None


def tidied(cells: pl.Series) -> pl.Series:
    """Strip cells, and give full-width digits, no-break spaces and minus signs their ASCII forms."""
    if (cells.str.len_bytes() != cells.str.len_chars()).any():
        # NFKC alone would turn 10 with a raised 2 into 102, so only these kinds go through it.
        plain = cells.str.normalize("NFKC").str.replace_all("\u2212", "-", literal=True)
        is_safe = cells.str.contains("^[\x00-\x7f\uff01-\uff5e\u2212\u2019\\s\\p{Sc}]*$")
        cells = plain.zip_with(is_safe, cells)
    return cells.str.strip_chars()


def in_plain_notation(cells: pl.Series, mark: str) -> pl.Series:
    """Rewrite tidied cells with a decimal point and no grouping or unit. What is no number is null."""
    cells, is_percent = _without_units(cells)
    grouping = f"[{OTHER_MARK[mark]}{_SPACES}]"
    if cells.str.contains(grouping).any():
        groups = rf"\d{{0,2}}({grouping}\d{{3}})+|\d?(,\d\d)+,\d{{3}}"  # the second is India's way
        well_grouped = cells.str.contains(rf"^[-+]?[1-9]({groups})([{mark}]\d*)?$")
        cells = cells.str.replace_all(grouping, "").zip_with(well_grouped, cells)
    if mark == ",":
        cells = cells.set(cells.str.contains(".", literal=True), None).str.replace(",", ".", literal=True)
    if is_percent is not None:
        cells = (cells + "e-2").zip_with(is_percent, cells)
    return cells.set(cells.cast(pl.Float64, strict=False).is_null(), None)


def _without_units(cells: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    """Drop currencies and % signs, and put the minus in front. Also tell which were percentages."""
    if not cells.str.contains(_UNUSUAL).any():
        return cells, None
    is_percent = cells.str.ends_with("%")
    if cells.str.contains(r"\)$|-$").any():  # accountants write (5) or 5- for -5, and $ - for nothing
        cells = cells.str.replace(rf"^{_CURRENCY}\s*-$", "0").str.replace(r"^([^-]+)-$", "-$1")
        cells = cells.str.replace(rf"^{_CURRENCY}?\s*\((.+)\)$", "-$1")
        is_percent = cells.str.ends_with("%")
    is_negative = cells.str.starts_with("-")
    cells = cells.str.replace(rf"^[-+]?\s*{_CURRENCY}\s*|\s*(?:{_CURRENCY}|%)$", "")
    cells = ("-" + cells).zip_with(is_negative & ~cells.str.starts_with("-"), cells)
    return cells, is_percent if is_percent.any() else None


def signs_of(cells: pl.Series) -> pl.Series:
    """Find the currency or the % that each tidied number shows, in one spelling."""
    signs = cells.str.extract(f"{_CURRENCY}|%", 0)
    return signs.replace(_SIGNS) if signs.count() else signs


def are_numbers(cells: pl.Series) -> pl.Series:
    """Tell which tidied cells are numbers with one decimal mark or the other."""
    return in_plain_notation(cells, ".").is_not_null() | in_plain_notation(cells, ",").is_not_null()


@dataclass(frozen=True)
class _Ambiguity:
    """A column's first number that could be read either way."""

    cell: str
    where: Where
    row: int
    mark: str
    """The point or the comma that it has."""
    read_with: str
    thousands: int
    """The most that any such number of the column has, if the mark stands between thousands."""
    seem_thousands: bool
    """Whether it looks grouped: 1.243 beside 914, 45.000 beside 12.500, or 240.118 (no coordinate)."""


class DecimalMarks:
    """Infers each column's decimal mark. Until that shows, a column has the table's usual one.

    A table that is separated by commas has only one mark. In others, coordinates may have points beside
    prices with commas.
    """

    def __init__(self, given: str | None = None, separator: str | None = None) -> None:
        self.usual = self._given = given
        self._separator = separator
        self._doubts_points = self._may_differ = separator not in (None, ",")
        self._may_differ |= given is not None
        self._groups_with_points = False
        self._own: dict[int, str] = {}
        self._ambiguities: dict[int, _Ambiguity] = {}
        self._trained: dict[int, Column] = {}

    @property
    def trusts_points(self) -> bool:
        """Whether 1.234 can be taken at its face value."""
        return self.usual == "." or not (self.usual or self._doubts_points)

    def expect(self, position: int, trained: Column) -> None:
        """Take note of how a model's training data wrote this column."""
        self._trained[position] = trained
        self._doubts_points |= trained.thousands == "."

    def learn_from_top(self, columns: Sequence[Collection[str]]) -> None:
        """Infer the usual mark from each column's first cells.

        A column of lists, such as 1,2 and 2,4,5, has no say.
        """
        marked = [(at, x) for at, cells in enumerate(columns) for x in cells if "," in x or "." in x]
        marked = [(at, cell) for at, cell in marked if _DIGIT.search(cell)]
        self._doubts_points |= any(_seem_grouped(columns[at]) for at in {at for at, _ in marked})
        if any("," in cell for _, cell in marked) or (marked and not self.trusts_points):
            positions, cells = pl.DataFrame(marked, orient="row")
            cells = tidied(cells)
            is_text = ~are_numbers(cells)
            shown, _ = _shown_mark(cells.filter(~positions.is_in(positions.filter(is_text).implode())))
            self.usual = self.usual or shown

    def saw_fractions(self) -> None:
        """Take note that cells such as 1.5 were parsed as they stand."""
        self.usual = self.usual or "."

    def of(self, position: int) -> str:
        return self._own.get(position) or self.usual or "."

    def learn(self, position: int, cells: pl.Series, where: Where, are_first: bool) -> str:
        """Give the mark to read these tidied cells with. `must_reread` later tells if it was right."""
        if position in self._own or not (is_marked := cells.str.contains("[.,]")).any():
            return self.of(position)
        is_doubtful = cells.str.contains(_EITHER_WAY) & ~cells.str.contains(_IN_POINT_COUNTRIES)
        clear = cells.filter(is_marked & ~is_doubtful).head(_SAMPLE_CELLS)
        shown, lead = _shown_mark(clear)
        may_differ = self._may_differ and (are_first or position in self._ambiguities)
        is_no_slip = lead > _MOST_SLIPS or not is_doubtful.any()
        if shown and (self.usual in (None, shown) or (may_differ and is_no_slip)):
            self._own[position], self.usual = shown, self.usual or shown
            self._groups_with_points |= shown == "," and bool(clear.str.contains(".", literal=True).any())
        elif position not in self._ambiguities and is_doubtful.any():
            row, (wholes, marks, rests) = is_doubtful.arg_true()[0], _parts(cells.filter(is_doubtful))
            most = int(wholes.cast(pl.Int32).to_numpy().max())
            has_hundreds = (
                cells.str.extract(r"^\D*(\d{1,3})\D*$").cast(pl.Int32, strict=False) > most + 1
            ).any()
            seem_thousands = has_hundreds or most > _MOST_DEGREES or rests.str.ends_with("00").all()
            self._ambiguities[position] = _Ambiguity(
                cells[row], where, row, marks[0], self.of(position), most, seem_thousands
            )
        return self.of(position)

    def forget(self) -> None:
        """Start afresh, since what was learned may have come from a column that proved to be text."""
        self.usual, self._own, self._ambiguities = self._given, {}, {}

    def must_reread(self, header: Header) -> bool:
        """Whether earlier cells were misread. It is an error if the mark is still ambiguous."""
        doubts, self._ambiguities = self._ambiguities, {}
        for position, doubt in doubts.items():
            if not (meant := self._own.get(position) or self._given or self._meant(position, doubt)):
                raise NetsharpError(
                    doubt.where(doubt.row),
                    f": the decimal mark could be a point or a comma, which changes "
                    f"the meaning of {quoted(doubt.cell)}; ",
                    header.advice(Option("decimal", "point", "comma", lead="pass"), ", or "),
                    "write it plainly",
                )
            self._own[position] = meant
        return any(self._own[position] != doubt.read_with for position, doubt in doubts.items())

    def _meant(self, position: int, doubt: _Ambiguity) -> str | None:
        """Infer the mark of a column whose own numbers never showed it."""
        mark, other, trained = doubt.mark, OTHER_MARK[doubt.mark], self._trained.get(position, NUMBER)
        if self.usual == mark:
            return mark
        if trained.thousands == mark:
            is_at_odds = self._separator == {".": ",", ",": ";"}[mark]
            return None if is_at_odds and not self.usual else other
        if trained.largest and 1000 * doubt.thousands > _FAR_ABOVE * trained.largest:
            return mark
        if not self.usual:
            return mark if mark == "." and self.trusts_points else None
        # Programs write points whatever the country, so decimal commas alone don't prove what a point means.
        is_money = bool(re.search(r"[^-+\d.]", doubt.cell))
        return other if mark == "," or is_money or doubt.seem_thousands or self._groups_with_points else None


def _parts(doubtful: pl.Series) -> pl.DataFrame:
    return doubtful.str.extract_groups(_EITHER_WAY).struct.unnest()


def _shown_mark(cells: pl.Series) -> tuple[str | None, int]:
    """Find the mark with which more of these tidied cells are numbers, and how many more."""
    lead = in_plain_notation(cells, ".").count() - in_plain_notation(cells, ",").count()
    lead = lead or int(cells.str.contains(_IN_POINT_COUNTRIES).sum())
    return (None if not lead else "." if lead > 0 else ","), abs(lead)


def _seem_grouped(cells: Collection[str]) -> bool:
    """Whether points stand between thousands, as they must where 3.820 and 914 are in one column."""
    if not all(re.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})?|0?", cell) for cell in cells):
        return False
    return any("." in x and x.endswith("0") for x in cells) and any(x.isdigit() and x[1:] for x in cells)


class Unit:
    """The currency or the % of a column of numbers. It finds the cells that don't fit.

    It is that of a model's column, or else that of most of the first cells that show any.
    """

    def __init__(self, trained: Column | None = None) -> None:
        self._trained = trained
        self.sign = trained.unit if trained else None
        self.largest = trained.largest if trained else None
        self._takes_percents = trained is None or trained.unit == PERCENT
        self._lead_of_shares = 0

    def misfits(self, values: Array, cells: pl.Series | None) -> Array:
        """Find the rows that can't be compared with the rest: €5 among dollars, or 12 among percents.

        `values` has NaN where the tidied `cells` have no number. Without cells, all numbers are bare.
        """
        sizes = np.where(np.isinf(values), np.nan, np.abs(values))  # infinity has a message of its own
        if cells is None:
            return np.flatnonzero(self._are_no_shares(sizes))
        signs = signs_of(cells).set(pl.Series(np.isnan(sizes)), None)
        is_percent = (signs == PERCENT).fill_null(False).to_numpy()
        largest = float(sizes[is_percent].max(initial=0))
        if not self._takes_percents and not self.sign:
            self._takes_percents = self._shows_shares(largest)
            if largest and not self._takes_percents:
                return np.flatnonzero(is_percent & (sizes > 0))
            if not self._takes_percents:  # 0% is 0 either way, and says nothing of the other cells
                signs = signs.set(pl.Series(is_percent), None)
        if not self.sign and signs.count():
            self.sign = signs.drop_nulls().mode().sort()[0]
        if not self._trained:
            self.largest = roughly(max(self.largest or 0, largest))
        is_other = (signs != (self.sign or "")).fill_null(False).to_numpy()
        bare = np.where(signs.is_null().to_numpy(), sizes, np.nan)
        return np.flatnonzero(is_other | self._are_no_shares(bare))

    def _are_no_shares(self, bare: Array) -> Array:
        """A bare number among percents is a share, as a spreadsheet stores it, unless it is too large."""
        if self.sign != PERCENT:
            return np.zeros(len(bare), bool)
        is_large: Array = bare >= share_limit(self.largest)
        if self._trained:
            is_usual = (bare > 0) & (bare <= (self.largest or 0))
            self._lead_of_shares += int(is_usual.sum() - is_large.sum())
            if self._lead_of_shares > 0:
                return bare > replace(self._trained, unit=PERCENT).reach
        return is_large

    def _shows_shares(self, percentage: float) -> bool:
        """Whether the bare numbers of training must have been shares, if they measure the same as this."""
        if not self.largest:
            return False
        return 100 * percentage >= self.largest * (
            _CLEARLY_PAST_ABOVE_ONE if self.largest > 1 else _CLEARLY_PAST
        )

    def fault(self, cell: str) -> str:
        """Say why a cell doesn't fit, and what to do."""
        found = quoted(cell)
        if cell.rstrip(")-").endswith(PERCENT) and not self.sign:
            reach = f", up to about {self.largest:g}" if self.largest else ""
            return (
                f"found {found}, but training had plain numbers here{reach}, so 12% could be 12 or 0.12; "
                "write it as the training data did"
            )
        if self._trained and self.sign == PERCENT and not signs_of(pl.Series([cell])).count():
            had = "percentages" if self._trained.unit else "shares"
            return (
                f"found {found}, but training had {had} here, and as a share that is far above them; "
                "write 12% with its sign, or as 0.12"
            )
        others = "in training" if self._trained and self._trained.unit else "the others are"
        return (
            f"expected a number in {self.sign}, as {others}, found {found}; convert the column "
            "to one unit, or give the unit a column of its own"
        )


def filled(cells: pl.Series) -> pl.Series:
    """Tidy cells, and put null for whatever marks a gap."""
    cells = tidied(cells)
    return cells.set(cells.str.to_lowercase().is_in(_GAPS).fill_null(False), None)
