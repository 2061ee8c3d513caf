"""Numbers as people write them: with a decimal point or comma, grouped in thousands, as money or percent."""

import re
from collections.abc import Callable

import polars as pl

from netsharp.errors import NetsharpError
from netsharp.wording import quoted

COMMA_NOTE = "numbers have decimal commas"

_SPACES = "' \u2019"
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CODES}|kr\.?|zł|Kč|Rs\.?)"
_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹", "Rs": "₹", "Rs.": "₹", "kr.": "kr"}
_UNUSUAL = r"[^0-9.,+eE-]|-$"
_NUMBER_LIKE = re.compile(rf"[-+\u2212($€£¥₹\s]*[.,]?\d[\d.,{_SPACES}\xa0\u202f]*([eE][-+]?\d+)?[-)%$€£\s]*")


def looks_numeric(cell: str) -> bool:
    """A loose test, for telling data from headings."""
    return _NUMBER_LIKE.fullmatch(cell.strip()) is not None


def tidied(cells: pl.Series) -> pl.Series:
    """Without surrounding spaces, full-width digits, no-break spaces or typographic minus signs."""
    if (cells.str.len_bytes() != cells.str.len_chars()).any():
        # NFKC alone would turn 10 with a raised 2 into 102, so only these kinds go through it.
        plain = cells.str.normalize("NFKC").str.replace_all("\u2212", "-", literal=True)
        is_safe = cells.str.contains("^[\x00-\x7f\uff01-\uff5e\u2212\u2019\\s\\p{Sc}]*$")
        cells = plain.zip_with(is_safe, cells)
    return cells.str.strip_chars()


def in_plain_notation(cells: pl.Series, mark: str) -> pl.Series:
    """Tidied cells with a decimal point and no grouping or unit; null where that isn't a number."""
    cells, is_percent = _without_units(cells)
    other = "," if mark == "." else "."
    grouping = f"[{other}{_SPACES}]"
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
    """With the sign in front, and which cells were percentages, if any."""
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
    """The currency or the % that each tidied number shows, in one spelling."""
    signs = cells.str.extract(f"{_CURRENCY}|%", 0)
    return signs.replace(_SIGNS) if signs.count() else signs


def are_numbers(cells: pl.Series) -> pl.Series:
    """Which tidied cells are numbers with one mark or the other."""
    return in_plain_notation(cells, ".").is_not_null() | in_plain_notation(cells, ",").is_not_null()


class DecimalMark:
    """A table has one, which its numbers show sooner or later. Until then they are read with a point."""

    def __init__(self, given: str | None = None, doubts_points: bool = False) -> None:
        self.known = self._given = given
        # Only a semicolon suggests a country where 1.234 is a thousand and more.
        self._has_semicolons = self._doubts_points = doubts_points
        self._doubt: NetsharpError | None = None
        self._presumed: str | None = None

    def presume(self, thousands: str) -> None:
        """Training had this between thousands. That settles a doubt, unless the separator disagrees."""
        mark = "," if thousands == "." else "."
        if (mark == ",") == self._has_semicolons:
            self._presumed = mark
        self._doubts_points |= mark == ","

    @property
    def trusts_points(self) -> bool:
        return self.known == "." or not (self.known or self._doubts_points)

    def learn(self, cells: pl.Series, where: Callable[[int], str] | None = None) -> None:
        """From tidied cells. With `where`, one that could mean two things is remembered for `must_reread`."""
        if self.known:
            return
        marked = cells.set(~cells.str.contains("[.,]").fill_null(False), None)
        by_point, by_comma = (in_plain_notation(marked, mark).is_not_null() for mark in ".,")
        if by_point.sum() != by_comma.sum():
            self.known = "." if by_point.sum() > by_comma.sum() else ","
        elif (by_point & marked.str.contains(r"[$£¥₹]\s*\d+,\d{3}")).any():
            self.known = "."
        elif where and not self._doubt:
            doubtful = by_point if self._doubts_points else by_point & marked.str.contains(",", literal=True)
            for row in doubtful.arg_true()[:1]:
                self._doubt = NetsharpError(
                    f"{where(row)}: the decimal mark could be a point or a comma, which changes the meaning "
                    f"of {quoted(cells[row])}; pass --decimal point or --decimal comma, or write it plainly"
                )

    def forget(self) -> None:
        self.known, self._doubt = self._given, None

    def saw_fractions(self) -> None:
        """Cells such as 1.5 were taken as they are."""
        self.known = self.known or "."

    def must_reread(self) -> bool:
        """Whether earlier cells were misread. Raises if that is still open."""
        doubt, self._doubt = self._doubt, None
        if doubt and not self.known:
            self.known = self._presumed
        if doubt and not self.known:
            raise doubt
        return doubt is not None and self.known == ","
