"""Dates and times as people write them, turned into days since 1970."""

import re

import numpy as np
import polars as pl

from netsharp.choices import DateOrder
from netsharp.graph.node import Array

ORDER_NAMES: dict[DateOrder, str] = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

_MICROSECONDS_A_DAY = 86_400e6
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +"
_TIME = (
    r"(?:(?:[t:]|,? +(?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?)(?:,\d+)?)?"
    r"\s*(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d??):?(?P<zone_minute>\d\d)?)?)?"
)
_PARTS = rf"^(?P<first>\d{{4}}|\d\d?)(?P<mark>[-/.]) ?(?P<middle>\d\d?)[-/.] ?(?P<last>\d{{4}}|\d\d?){_TIME}$"
# Each is rewritten with its year first, or marked by ~ where the year has two digits.
_NAMED_MONTHS = {
    rf"^(\d{{4}})[-/ ]({_MONTH})[-/ ](\d\d?)\b": "$1-$2-$3",
    rf"^(\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?({_MONTH})\.?,?[-/ ]?(\d{{4}})\b": "$3-$2-$1",
    rf"^({_MONTH})\.?[-/ ](\d\d?)(?:st|nd|rd|th)?,?[-/ ](\d{{4}})\b": "$3-$1-$2",
    rf"^(\d\d?)[-/ ]({_MONTH})[-/ ](\d\d)\b": "~$3-$2-$1",
    rf"^({_MONTH})\.? (\d\d?), (\d\d)\b": "~$3-$1-$2",
    rf"^({_MONTH})\.?[-/ ](\d{{4}})$": "$2-$1-1",
}
_SHORT_FORMS = {
    r"^((?:19|20)\d\d)-(\d\d)$": "$1-$2-1",
    r"^(\d\d?)/((?:19|20)\d\d)$": "$2-$1-1",
    r"^((?:19|20)\d\d)(\d\d)(\d\d)$": "$1-$2-$3",
}
_ISO_BY_LENGTH = {10: "%Y-%m-%d", 19: "%Y-%m-%d %H:%M:%S"}
_FIRST_SHORT_YEAR = 50
"""50 is 1950 and 49 is 2049. Tables have far more births in the 1950s than dates in the 2050s."""
_DATE_LIKE = re.compile(rf"(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|.*\b{_MONTH}\b.*\d\d)([t ,].*\d:\d.*)?", re.I)


def looks_like_a_date(cell: str) -> bool:
    """A loose test, for telling data from headings."""
    return len(cell) < 50 and _DATE_LIKE.fullmatch(cell.strip()) is not None


def are_mostly_dates(cells: pl.Series) -> bool:
    if 2 * cells.str.contains(rf"(?i)\d[-/.] ?\d|{'|'.join(_MONTHS)}").sum() < len(cells):
        return False  # spares most text the full patterns, which take 10 ms to compile
    return any(2 * np.isnan(days).sum() <= len(cells) for days in readings(cells).values())


def days_of(dates: pl.Series) -> Array:
    """Of a Date or Datetime series. One with a time zone is taken in UTC."""
    if dates.dtype == pl.Date:
        return dates.to_physical().cast(pl.Float64).to_numpy(writable=True)
    return np.asarray(dates.dt.epoch("us").cast(pl.Float64).to_numpy() / _MICROSECONDS_A_DAY)


def readings(cells: pl.Series) -> dict[DateOrder, Array]:
    """The days that tidied cells stand for in each order, with NaN where that makes no date.

    Cells that are clear in themselves, such as 2024-01-02 and 2 Jan 2024, are the same in all.
    """
    lengths = cells.str.len_bytes()
    if (form := _ISO_BY_LENGTH.get(lengths.max())) and lengths.n_unique() == 1:  # type: ignore[arg-type]
        dates = cells.str.replace("T", " ", literal=True).str.to_datetime(form, strict=False, cache=False)
        if not dates.null_count() and cells.str.contains(r"^\d{4}").all():
            return dict.fromkeys(ORDER_NAMES, days_of(dates))
    parts = _with_month_numbers(cells.str.to_lowercase()).str.extract_groups(_PARTS).struct.unnest()
    first, middle, last = (_numbers(parts[name]) for name in ("first", "middle", "last"))
    digits = {name: _numbers(parts[name].str.len_bytes()) for name in ("first", "middle", "last")}
    mark = parts["mark"].fill_null("")
    is_short = (digits["first"] < 4) & (digits["last"] < 4)
    is_version = (mark == ".").to_numpy() & is_short & (digits["first"] + digits["middle"] < 4)
    time = np.where(is_version | ((digits["first"] < 4) & (digits["last"] < 2)), np.nan, _time_of_day(parts))
    # Nobody puts a two-digit year first with slashes or dots where another order would do.
    may_lead = (digits["first"] == 4) | (is_short & (mark == "-").to_numpy())
    year_first = np.where(may_lead, _days(first, middle, last), np.nan) + time
    return {
        "dmy": np.where(digits["first"] == 4, year_first, _days(last, middle, first) + time),
        "mdy": np.where(digits["first"] == 4, year_first, _days(last, first, middle) + time),
        "ymd": year_first,
    }


def _with_month_numbers(cells: pl.Series) -> pl.Series:
    for pattern, rewritten in _SHORT_FORMS.items():
        cells = cells.str.replace(pattern, rewritten)
    if not cells.str.contains(_MONTH).any():
        return cells
    cells = cells.str.replace(_WEEKDAY, "")
    for pattern, rewritten in _NAMED_MONTHS.items():
        cells = cells.str.replace(pattern, rewritten)
    is_old = cells.str.slice(1, 2).cast(pl.Int32, strict=False).fill_null(0) >= _FIRST_SHORT_YEAR
    cells = cells.str.replace("^~", "19").zip_with(is_old, cells.str.replace("^~", "20"))
    cells = cells.str.replace(r"^(\d{4}-[a-z]{3})[a-z]*", "$1")
    return cells.str.replace_many({f"-{name}-": f"-{1 + at}-" for at, name in enumerate(_MONTHS)})


def _numbers(digits: pl.Series) -> Array:
    return digits.cast(pl.Float64, strict=False).to_numpy()


def _time_of_day(parts: pl.DataFrame) -> Array:
    """In days, and in UTC if a zone is given."""
    if not parts["hour"].count():
        return np.zeros(parts.height)
    hour, minute, second, zone_hour, zone_minute = (
        np.nan_to_num(_numbers(parts[name]))
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    half, is_behind = parts["half"].fill_null(""), (parts["sign"] == "-").fill_null(False).to_numpy()
    is_valid = (hour <= 24) & (minute < 60) & (second < 61)
    hour = np.where((half == "").to_numpy(), hour, hour % 12 + 12 * (half == "pm").to_numpy())
    zone = np.where(is_behind, -1, 1) * (60 * zone_hour + zone_minute)
    return np.where(is_valid, ((60 * hour + minute - zone) * 60 + second) / 86_400, np.nan)


def _days(year: Array, month: Array, day: Array) -> Array:
    year = year + np.where(year < _FIRST_SHORT_YEAR, 2000, np.where(year < 100, 1900, 0))
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64).astype("M8[M]")
    start, end = (bound.astype("M8[D]").astype(np.float64) for bound in (months, months + 1))
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    return np.where(is_valid, start + day - 1, np.nan)
