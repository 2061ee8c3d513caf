"""Origins for columns that float32 would blur, such as timestamps.

An origin is subtracted in float64 before the values are rounded, and is kept in the column's description.
"""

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


def less_origins(
    features: Array, originals: Array, known: Sequence[Column] | None = None
) -> tuple[Array, tuple[Column, ...] | None]:
    """Round an array to float32 anew, with its columns' origins subtracted first.

    `features` is `originals` as float32 or as bytes. The origins are those of the `known` columns, or else
    are chosen here. Also gives columns that record them, or None if no column has one.
    """
    if known is not None:
        origins = {at: column.origin for at, column in enumerate(known) if column.origin}
    else:
        origins = {} if originals.dtype == np.float32 else origins_for(features, lambda at: originals[:, at])
    if not origins:
        return features, None
    features = features.astype(np.float32)  # a copy, since this may be the user's own array
    for at, origin in origins.items():
        features[:, at] = originals[:, at].astype(np.float64) - origin
    return features, tuple(Column(origin=origins.get(at, 0.0)) for at in range(features.shape[1]))


def _are_blurred(values: Array, least_steps: int) -> Array:
    low, high = np.fmin.reduce(values).astype(np.float64), np.fmax.reduce(values).astype(np.float64)
    size = np.maximum(np.abs(low), np.abs(high))
    is_narrow = high - low < size * (least_steps / _EXACT_INTEGERS)
    if not is_narrow.any():
        return np.asarray(is_narrow)
    # Near its limit, float32 makes every number whole.
    is_exact = (size < _EXACT_INTEGERS / 4) & ((low == high) | ~(np.floor(values) < values).any(0))
    return np.asarray(is_narrow & ~is_exact)
