"""Telling columns of IDs, codes and spreadsheet dates from quantities, by their names and their values."""

import re
from collections.abc import Sequence

import numpy as np

from netsharp.graph.node import Array

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uid|uuid)|id[\W_].*|row[\W_]?(id|no|num|number)|index|unnamed: 0)|.*[a-z](Id|ID)"
)
_SERIAL_NAME = re.compile(
    r"(?i:.{3,}id|.*#|(.*[\W_])?(nr|no|num|number|key)\.?)|.*[a-z](Nr|No|Num|Number|Key)"
)
"""These may be measures too, as `Reynolds number` is, so their values must count the rows off."""
_CODE_NAME = re.compile(
    r"(?i:(.*[\W_])?(zip\d?|plz|postleitzahl|postal|(zip|post|postal|pin)?code))|.*[a-z](Zip|Code)"
)
_NO_CODE = re.compile(r"(?i)of[\W_]?code$|^index$")
_DATE_NAME = re.compile(r"(?i:(.*[\W_])?(date|datum|fecha|dob|birthdate|birthday)([\W_].*)?)|.*[a-z]Date")
_RUNNING_TOTAL = re.compile(r"(?i)to[\W_]?date")
_FEWEST_IDS = 20
_MOST_STEP = 5
_ID_ROWS = 100_000


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name) or _SERIAL_NAME.fullmatch(name))


def numeric_ids(features: Array, names: Sequence[str]) -> list[int]:
    """Find the columns that are named like an ID and give nearly every row a whole number of its own.

    The values alone never decide: years, prices and positions can look just the same.
    """
    found = []
    for position, name in enumerate(names):
        if is_id_name(name):
            values = features[:_ID_ROWS, position]
            known = values[~np.isnan(values)]
            if not (known % 1 == 0).all() or len(np.unique(known)) < max(_FEWEST_IDS, 0.9 * len(values)):
                continue
            if _ID_NAME.fullmatch(name) or np.ptp(known) < 2 * len(features):
                found.append(position)
    return found


def are_mostly_unique(counts: Array) -> bool:
    """Whether most rows have a value of their own, so that a new row's would be unknown."""
    return bool(np.count_nonzero(counts == 1) >= max(_FEWEST_IDS, counts.sum() / 2 + 1))


def is_code_name(name: str) -> bool:
    return bool(_CODE_NAME.fullmatch(name) or _ID_NAME.fullmatch(name)) and not _NO_CODE.search(name)


def is_date_name(name: str) -> bool:
    return bool(_DATE_NAME.fullmatch(name)) and not _RUNNING_TOTAL.search(name)


def are_codes(values: Array, is_so_named: bool) -> bool:
    """Whether the values bear it out, in a column whose name or leading zeros suggest codes."""
    codes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(codes) <= 2 or codes[0] < 0 or (codes % 1).any() or are_mostly_unique(counts):
        return False
    # Quantities are padded too: 0830 for a time, or 007 for a day of the year. They fill their range.
    are_clock_times = 1000 < codes[-1] <= 2400 and (codes % 100 < 60).all()
    is_a_scale = np.ptp(codes) < _MOST_STEP * len(codes) and counts.mean() < _FEWEST_IDS
    are_quantities = len(codes) > _FEWEST_IDS and (are_clock_times or is_a_scale) and not is_so_named
    return bool(counts.max() > 1 and len(codes) < _ID_ROWS and not are_quantities)
