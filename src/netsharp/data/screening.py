"""What only whole columns of numbers show: that float32 blurs one, that one is an ID, or a row of totals."""

import re
from collections.abc import Sequence

import numpy as np

from netsharp.data.kinds import Column
from netsharp.graph.node import Array

_SAMPLED_ROWS = 256
_LEAST_STEPS = 1000
"""A column gets an origin if float32 has fewer values than this within its range."""
_EXACT_INTEGERS = 2**24
_DAYS_A_WEEK = 7
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uid|uuid)|id[\W_].*|row[\W_]?(id|no|num|number)|index|unnamed: 0)|.*[a-z](Id|ID)"
)
_SERIAL_NAME = re.compile(
    r"(?i:.{3,}id|.*#|(.*[\W_])?(nr|no|num|number|key)\.?)|.*[a-z](Nr|No|Num|Number|Key)"
)
"""These may be measures too, as `Reynolds number` is, so their values must count the rows off."""
_FEWEST_IDS = 20
_ID_ROWS = 100_000


def origins_for(features: Array, least_steps: int = _LEAST_STEPS) -> dict[int, float]:
    """For each column that lies too far from zero for its range, a whole number of weeks near its middle."""
    if features.dtype == np.uint8 or not len(features):
        return {}
    sample = features[:: 1 + len(features) // _SAMPLED_ROWS]
    origins = {}
    for position in np.flatnonzero(_are_blurred(sample, least_steps)).tolist():
        values = features[:, position]
        if _are_blurred(values[:, None], least_steps)[0]:
            origins[position] = float(np.nanmedian(sample[:, position]).item() // _DAYS_A_WEEK * _DAYS_A_WEEK)
    return {position: origin for position, origin in origins.items() if origin}


def columns_for(features: Array, originals: Array) -> tuple[Column, ...] | None:
    """For features that were rounded from an array; None if no column needs an origin."""
    origins = {} if originals.dtype == np.float32 else origins_for(features)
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
    """Columns that are named like an ID and give nearly every row a whole number of its own.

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


def ends_in_totals(features: Array, positions: Sequence[int]) -> bool:
    """Whether the last row has the sums of these columns, wherever it has a value."""
    positions = [at for at in positions if not np.isnan(features[-1, at])]
    if not positions:
        return False
    last = features[-1, positions].astype(np.float64)
    largest = np.abs(last).argmax()
    column = np.nan_to_num(features[:-1, positions[largest]])
    # A few small rows can add up by chance. One column is tried first, which spares most files a full pass.
    if np.count_nonzero(column) < 3 or not last[largest]:
        return False
    if not np.isclose(column.sum(dtype=np.float64), last[largest], rtol=1e-4, atol=0):
        return False
    body = np.nan_to_num(features[:-1, positions])
    sums = body.sum(axis=0, dtype=np.float64)
    return int(np.count_nonzero(body)) >= 6 and np.allclose(
        sums, last, rtol=1e-3, atol=1e-6 * abs(last[largest])
    )
