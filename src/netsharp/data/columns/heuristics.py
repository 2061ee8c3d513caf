"""What only a whole column shows: that float32 would blur it, or that it holds IDs or codes."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from netsharp.data.schema import Column
from netsharp.graph.node import Array

_SAMPLED_ROWS = 256
_LEAST_STEPS = 1000
"""A column gets an origin if float32 has fewer values than this within its range."""
_EXACT_INTEGERS = 2**24
_LEAST_GAIN = 16
_DAYS_A_WEEK = 7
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
_FEWEST_IDS = 20
_MOST_STEP = 5
_ID_ROWS = 100_000


def origins_for(
    features: Array, exact: Callable[[int], Array], least_steps: int = _LEAST_STEPS
) -> dict[int, float]:
    """Choose a round number near the middle of each column that is too far from zero for its range.

    `exact` gives a column's values from before they were rounded to float32.
    """
    if features.dtype == np.uint8 or not len(features):
        return {}
    step = 1 + len(features) // _SAMPLED_ROWS
    sample, origins = features[::step], {}
    sizes = np.fmax.reduce(np.abs(sample))
    if not (sizes >= _DAYS_A_WEEK).any():
        return {}
    is_huge = sizes >= _EXACT_INTEGERS
    # Without zeros, and then by quartiles, since a 0 or a -1 often stands for "never" among timestamps.
    is_narrow = _are_blurred(sample if sample.all() else np.where(sample == 0, np.nan, sample), least_steps)
    for at in np.flatnonzero(is_huge | is_narrow).tolist():
        values = np.asarray(exact(at)[::step], np.float64)
        values = values[np.isfinite(values)]
        if not values.any():
            continue
        low, middle, high = np.quantile(values[values != 0], [0.25, 0.5, 0.75], method="nearest")
        # Among huge numbers every bit counts, since the difference of two timestamps may be what matters.
        narrow = 1 / _LEAST_GAIN if is_huge[at] else least_steps / _EXACT_INTEGERS
        is_cramped = 0 < high - low < narrow * abs(middle) and (values != values.astype(np.float32)).any()
        origin = float(np.float32(middle)) if is_huge[at] else in_whole_weeks(middle)
        is_blurred = is_cramped or _are_blurred(features[:, at, None], least_steps)[0]
        if is_blurred and origin and _distinct(values - origin) >= _distinct(values):
            origins[at] = origin
    return origins


def in_whole_weeks(days: float) -> float:
    return float(days // _DAYS_A_WEEK * _DAYS_A_WEEK)


def _distinct(values: Array) -> int:
    with np.errstate(over="ignore"):
        return len(np.unique(values.astype(np.float32)))


def columns_with_origins(features: Array, originals: Array) -> tuple[Column, ...] | None:
    """Describe features that were rounded from an array, or give None if no column needs an origin."""
    origins = {} if originals.dtype == np.float32 else origins_for(features, lambda at: originals[:, at])
    return tuple(Column(origin=origins.get(at, 0.0)) for at in range(features.shape[1])) if origins else None


def _are_blurred(values: Array, least_steps: int) -> Array:
    low, high = np.fmin.reduce(values).astype(np.float64), np.fmax.reduce(values).astype(np.float64)
    size = np.maximum(np.abs(low), np.abs(high))
    is_narrow = high - low < size * (least_steps / _EXACT_INTEGERS)
    if not is_narrow.any():
        return np.asarray(is_narrow)
    # Near its limit, float32 makes every number whole.
    is_exact = (size < _EXACT_INTEGERS / 4) & ((low == high) | ~(np.floor(values) < values).any(0))
    return np.asarray(is_narrow & ~is_exact)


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
