"""Dates and times as people write them, turned into days since 1970 or seconds since midnight."""

import re
from datetime import date

import numpy as np
import polars as pl

from netsharp.data.schema import AFTER_THE_HOUR, SECONDS_A_DAY
from netsharp.graph.node import Array
from netsharp.options import DateOrder

ORDER_NAMES: dict[DateOrder, str] = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
USUAL_FIRST_YEAR = 1950
"""A year of two digits is one of the hundred that start here, unless its column shows otherwise."""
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
_SERIAL = r"^(\d{5}(?:[.,]\d+)?)$"
_SERIAL_OF_1970, _LEAST_SERIAL, _SERIAL_OF_2100 = 25_569, 10_000, 73_051
"""A spreadsheet stores a date as its serial number, the days since 1899-12-30, and may show only that."""
_YEARS_TO_SPARE, _MOST_YEARS_AHEAD = 10, 35


_CLOCK = rf"^(\d{{1,3}})(?:{AFTER_THE_HOUR})? ?(?:(?P<half>[ap])\.?m\.?)?$"
_TIME_LIKE = re.compile(r"\d{1,3}:\d\d(:[\d.]+)?( ?[ap]m)?", re.I)
_DATE_LIKE = re.compile(rf"(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|.*\b{_MONTH}\b.*\d\d)([t ,].*\d:\d.*)?", re.I)


def looks_like_a_date(cell: str) -> bool:
    """Whether a cell is roughly like a date or a time. It serves to tell data from headings."""
    return len(cell) < 50 and any(like.fullmatch(cell.strip()) for like in (_DATE_LIKE, _TIME_LIKE))


def are_mostly_dates(cells: pl.Series) -> bool:
    if 2 * cells.str.contains(rf"(?i)\d[-/.] ?\d|{'|'.join(_MONTHS)}").sum() < len(cells):
        return False  # spares most text the full patterns, which take 10 ms to compile
    return any(2 * np.isnan(days).sum() <= len(cells) for days in parse_dates(cells).values())


def are_mostly_times(cells: pl.Series) -> bool:
    has_any = cells.str.contains(r"(?i)^\d+(:|\s?[ap]\.?m)").any()
    return bool(has_any and 2 * np.isnan(seconds_of(cells)).sum() < len(cells))


def are_dates_in_digits(numbers: Array) -> bool:
    """Whether the numbers are dates such as 20240301.

    They must span several months, since a run of serial numbers may look like one month by chance.
    """
    if not 1.9e7 < np.nanmin(numbers) <= np.nanmax(numbers) < 2.1e7:
        return False
    distinct = np.unique(numbers[~np.isnan(numbers)])
    days = _days(distinct // 10_000, distinct // 100 % 100, distinct % 100)
    return len(np.unique(distinct // 100)) > 1 and bool((days % 1 == 0).all())


def are_serials(numbers: Array) -> bool:
    """Whether all the numbers could be a spreadsheet's dates, such as 45352 for 2024-03-01."""
    return bool(_LEAST_SERIAL <= np.fmin.reduce(numbers) <= np.fmax.reduce(numbers) < _SERIAL_OF_2100)


def days_of_serials(cells: pl.Series) -> Array:
    """Convert a spreadsheet's serial numbers to days since 1970, with NaN for any other text."""
    serials = _numbers(cells.str.extract(_SERIAL).str.replace(",", ".", literal=True))
    return np.where(
        (serials >= _LEAST_SERIAL) & (serials < _SERIAL_OF_2100), serials - _SERIAL_OF_1970, np.nan
    )


def days_of(dates: pl.Series) -> Array:
    """Convert a Date or Datetime series to days since 1970. One with a time zone is taken in UTC."""
    if dates.dtype == pl.Date:
        return dates.to_physical().cast(pl.Float64).to_numpy(writable=True)
    return np.asarray(dates.dt.epoch("us").cast(pl.Float64).to_numpy() / (1e6 * SECONDS_A_DAY))


def parse_dates(cells: pl.Series, first_year: int = USUAL_FIRST_YEAR) -> dict[DateOrder, Array]:
    """Parse tidied cells in each order of day, month and year, with NaN where that makes no date.

    Cells that are clear in themselves, such as 2024-01-02 and 2 Jan 2024, are the same in all orders.
    """
    lengths = cells.str.len_bytes()
    if (form := _ISO_BY_LENGTH.get(lengths.max())) and lengths.n_unique() == 1:  # type: ignore[arg-type]
        dates = cells.str.replace("T", " ", literal=True).str.to_datetime(form, strict=False, cache=False)
        if not dates.null_count() and cells.str.contains(r"^\d{4}").all():
            return dict.fromkeys(ORDER_NAMES, days_of(dates))
    cells = _with_month_numbers(cells.str.to_lowercase(), first_year)
    parts = cells.str.extract_groups(_PARTS).struct.unnest()
    first, middle, last = (_numbers(parts[name]) for name in ("first", "middle", "last"))
    digits = {name: _numbers(parts[name].str.len_bytes()) for name in ("first", "middle", "last")}
    mark = parts["mark"].fill_null("")
    is_short = (digits["first"] < 4) & (digits["last"] < 4)
    is_version = (mark == ".").to_numpy() & is_short & (digits["first"] + digits["middle"] < 4)
    time = np.where(is_version | ((digits["first"] < 4) & (digits["last"] < 2)), np.nan, _time_of_day(parts))
    may_lead = (digits["first"] == 4) | (is_short & (digits["first"] == 2))
    year_first = np.where(may_lead, _days(_in_full(first, first_year), middle, last), np.nan) + time
    year = _in_full(last, first_year)
    return {
        "dmy": np.where(digits["first"] == 4, year_first, _days(year, middle, first) + time),
        "mdy": np.where(digits["first"] == 4, year_first, _days(year, first, middle) + time),
        "ymd": year_first,
    }


def seconds_of(cells: pl.Series) -> Array:
    """Convert tidied text or a series of times to seconds since midnight, with NaN for what is no time."""
    if cells.dtype.is_temporal():
        return _numbers(cells.cast(pl.Time).to_physical()) / 1e9
    parts = cells.str.to_lowercase().str.extract_groups(_CLOCK).struct.unnest()
    hour, minute, second = map(_numbers, parts[:, :3])
    half = parts["half"].fill_null("").to_numpy()
    is_valid = np.where(half == "", ~np.isnan(minute), hour <= 12)
    has_seconds = ~np.isnan(second)
    # Beside 1:02:10, 59:30 and 15:20 may be minutes and seconds.
    if (
        0 < has_seconds.sum() < is_valid.sum()
        and hour[has_seconds].max() < hour[is_valid & ~has_seconds].min()
    ):
        is_valid &= has_seconds
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p"))
    return np.where(is_valid, (60 * hour + np.nan_to_num(minute)) * 60 + np.nan_to_num(second), np.nan)


def are_times(cells: pl.Series) -> bool:
    """Whether a typed series holds times of day. A sheet stores those on its day 0, at the end of 1899."""
    if cells.dtype == pl.Datetime and cells.count():
        return bool((cells.dt.date().cast(pl.String).is_in(["1899-12-30", "1899-12-31"])).all())
    return cells.dtype == pl.Time


def are_monthly(days: Array) -> bool:
    """Whether the days are all the first of a month, or all the last."""
    days = np.unique(days[~np.isnan(days)] // 1).astype(np.int64)
    dates = (x.astype("M8[D]") for x in (days, days + 1))
    return len(days) > 12 and any((x == x.astype("M8[M]")).all() for x in dates)


def years_of(days: Array) -> set[int]:
    return set(
        (np.unique(days[~np.isnan(days)] // 1).astype("M8[D]").astype("M8[Y]").view("i8") + 1970).tolist()
    )


def first_year_for(years: set[int], are_short: bool, are_births: bool) -> int:
    """The first of the hundred years that two digits are to stand for, in a column that has these years.

    Short years lie on a circle. It is cut where they leave the widest gap, or else after the present.
    The run is the latest that doesn't reach too far ahead.
    """
    low, high, today = min(years), max(years), date.today().year
    if are_short:
        ends = sorted({year % 100 for year in years})
        gap, start = max(((end - ends[at - 1]) % 100 or 100, end) for at, end in enumerate(ends))
        if gap < _YEARS_TO_SPARE:
            return today - 99
        latest = today + _MOST_YEARS_AHEAD * (not are_births)
        high = latest - (latest - start + gap) % 100
        low = high + gap - 100
    spare = min(_YEARS_TO_SPARE, (99 - high + low) // 2)
    return min(max(USUAL_FIRST_YEAR, high + spare - 99), low - spare) if spare >= 0 else USUAL_FIRST_YEAR


def _in_full(years: Array, first_year: int) -> Array:
    return np.where(years < 100, first_year + (years - first_year) % 100, years)


def _with_month_numbers(cells: pl.Series, first_year: int) -> pl.Series:
    for pattern, rewritten in _SHORT_FORMS.items():
        cells = cells.str.replace(pattern, rewritten)
    if not cells.str.contains(_MONTH).any():
        return cells
    cells = cells.str.replace(_WEEKDAY, "")
    for pattern, rewritten in _NAMED_MONTHS.items():
        cells = cells.str.replace(pattern, rewritten)
    if cells.str.starts_with("~").any():
        years = _in_full(np.arange(100), first_year)
        cells = cells.str.replace_many({f"~{year % 100:02}": str(year) for year in years})
    cells = cells.str.replace(r"^(\d{4}-[a-z]{3})[a-z]*", "$1")
    return cells.str.replace_many({f"-{name}-": f"-{1 + at}-" for at, name in enumerate(_MONTHS)})


def _numbers(digits: pl.Series) -> Array:
    return digits.cast(pl.Float64, strict=False).to_numpy()


def _time_of_day(parts: pl.DataFrame) -> Array:
    """Give the time as a fraction of a day, in UTC if it has a zone."""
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
    return np.where(is_valid, ((60 * hour + minute - zone) * 60 + second) / SECONDS_A_DAY, np.nan)


def _days(year: Array, month: Array, day: Array) -> Array:
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64)
    start, end = (x.astype("M8[M]").astype("M8[D]").astype(np.float64) for x in (months, months + 1))
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    return np.where(is_valid, start + day - 1, np.nan)
