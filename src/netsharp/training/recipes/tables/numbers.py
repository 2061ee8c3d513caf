"""The inputs that stand for numbers and dates."""

import math
from bisect import bisect

import numpy as np

from netsharp import graph as g
from netsharp.graph import Array
from netsharp.training.recipes.tables.inputs import Inputs, Table, padded

_CLIP = 3
_FAR = 1e4
"""Scaled values stop here, long before their squares overflow."""
_SMALLEST_SPREAD = 1e-37
"""The reciprocal of less overflows float32."""
_BINS, _BIN_THRESHOLDS = (0, 8, 32, 48, 64), (100, 400, 2000, 8000)
"""For each column, by the number of rows."""
_MOST_RAMPS = 512
_RAMPS_SIZE = 2
_YEAR = 365.2425
_CYCLES = {1: 3, 7: 3, _YEAR / 12: 1, _YEAR: 3}
"""Periods in days, each with its number of harmonics. Three tell all the days of a week apart."""
_FEWEST_PERIODS = 1.5


def scaled_numbers(table: Table) -> Inputs | None:
    """Each value's distance from the median in units of the usual spread, with outliers drawn in."""
    columns = table.positions("number", "boolean", "date", "time")
    if not columns:
        return None
    middles, spreads = np.array([_middle_and_spread(table.known(column)) for column in columns]).T
    inputs = Inputs("numbers", columns)
    values = inputs.read(table.raw) - inputs.state("middles", middles)
    scaled = g.fill_gaps(values * inputs.state("factors", _reciprocals(spreads)), 0)
    near = g.minimum(_FAR, g.maximum(-_FAR, scaled))
    return inputs.giving(near / g.sqrt(1 + near * near * _CLIP**-2))


def _middle_and_spread(values: Array) -> tuple[float, float]:
    if not len(values):
        return 0, 0
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    others = np.abs(values[values != middle] - middle)
    if not len(others):
        return middle, 0
    # Where most rows have one value, the quartiles say nothing about the others.
    return middle, high - low if 2 * len(others) > len(values) and high > low else np.median(others)


def ramps(table: Table) -> Inputs | None:
    """Inputs that each rise across one bin of a column, so that its effect can take any shape."""
    columns = table.positions("number", "date", "time")
    by_rows = _BINS[bisect(_BIN_THRESHOLDS, len(table.problem.training_rows))]
    bins = min(by_rows, _MOST_RAMPS // max(1, len(columns)))
    found = [ramp for column in columns for ramp in _ramps_of(column, table, bins)] if bins > 2 else []
    if not found:
        return None
    found = padded(found, (0, 0.0, 0.0, 0.0, 0.0), 64, most=bins * len(columns))
    sources, starts, slopes, means, sizes = zip(*found, strict=True)
    inputs = Inputs("ramps", sources)
    along = (inputs.read(table.raw) - inputs.state("starts", starts)) * inputs.state("slopes", slopes)
    centred = g.minimum(1, g.maximum(0, along)) - inputs.state("means", means)
    return inputs.giving(g.fill_gaps(centred, 0) * inputs.state("sizes", sizes))


def _ramps_of(column: int, table: Table, bins: int) -> list[tuple[int, float, float, float, float]]:
    """The column, start, slope, mean and size of each. Two values need none."""
    values = table.known(column)
    edges = _bin_edges(values, bins)
    if len(edges) <= 2:
        return []
    size = _RAMPS_SIZE / math.sqrt(len(edges) - 1)
    facts = zip(edges[:-1], _reciprocals(np.diff(edges)), _mean_heights(values, edges), strict=True)
    return [(column, start, slope, mean, size) for start, slope, mean in facts]


def _bin_edges(values: Array, bins: int) -> Array:
    """Bins of about equal numbers of rows. A very common value, such as 0, takes up only one."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= bins + 1:
        return distinct
    shares = counts.astype(np.float64)
    for _ in range(8):
        shares = np.minimum(shares, shares.sum() / bins)
    ends = shares.cumsum()
    return np.unique(distinct[ends.searchsorted(np.linspace(0, ends[-1], bins + 1))])


def _mean_heights(values: Array, edges: Array) -> Array:
    places = np.interp(values, edges, np.arange(len(edges)))
    bins = places.astype(np.int32)
    above = len(values) - np.bincount(bins, minlength=len(edges)).cumsum()
    return np.asarray((above + np.bincount(bins, places - bins, len(edges)))[:-1] / len(values))


def cycles(table: Table) -> Inputs | None:
    """Waves that follow the day, the week, the month and the year, where the dates go round them."""
    waves = [
        (column, period, 2 * math.pi * harmonic / period, phase)
        for column in table.positions("date")
        for period, harmonics in _CYCLES.items()
        if _goes_round(table.known(column), period)
        for harmonic in range(1, harmonics + 1)
        for phase in (0, math.pi / 2)
    ]
    if not waves:
        return None
    columns, periods, speeds, phases = zip(*waves, strict=True)
    inputs = Inputs("cycles", columns)
    days, period = inputs.read(table.raw), inputs.state("periods", periods)
    within = g.minimum(period, g.maximum(0, days - g.floor(days / period) * period))
    wave = g.sin(within * inputs.state("speeds", speeds) + inputs.state("phases", phases))
    return inputs.giving(g.select(g.equal(days, days), wave, 0))


def _goes_round(days: Array, period: float) -> bool:
    return bool(len(days) and np.ptp(days) >= _FEWEST_PERIODS * period and np.ptp(days % period))


def _reciprocals(spreads: Array) -> Array:
    return np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads >= _SMALLEST_SPREAD)
