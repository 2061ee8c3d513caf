"""The features of a series: how often, how strongly and when it matches each of many random kernels.

This follows ROCKET (Dempster, Petitjean and Webb, 2020). Each level has twice the dilation of the one before.
Half of its kernels see the series smoothed to suit that dilation, and half see its changes from step to step.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.graph import BATCH, Array, Node

TAPS = 9
_VIEWS = 2
_KERNELS = 768
"""About how many there are over all levels."""
_LANES = 16
_MOST_MIXED = 9
"""The most channels that one kernel sees."""
_UNCENTRED_SHARE = 0.2
"""The other kernels sum to zero, so they see shapes at any height."""
_THRESHOLDS = 5
_RAMP = 0.03
"""Over this share of its responses, a threshold's count rises from 0 to 1, so rounding flips nothing."""
_LEAST_RAMP = 1e-5
_PATCHES = 128
_FEWEST_PLACES = 48
"""A long series is matched at fewer places than it has steps, but never at fewer than this."""
_MOST_WAVES, _MOST_WAVE_FEATURES = 32, 1024
_DURATIONS = 128
_GAP_REACH = 8
_FARTHEST = 1e6
"""Values are held within this many typical deviations, so that no sum overflows."""

_CENTRE, _FACTOR, _NEARNESS = "scaling/centre", "scaling/factor", "scaling/nearness"


@dataclass(frozen=True)
class Bank:
    """The sizes of the kernels for series of about this many steps. Its graph takes any number."""

    steps: int
    channels: int
    channels_first: bool = False
    """Whether a row is [channels, steps]."""

    @property
    def levels(self) -> int:
        """The widest kernel still fits in the series."""
        return max(1, (self.steps - 1) // (TAPS - 1)).bit_length()

    @property
    def width(self) -> int:
        """The kernels of one view at one level."""
        return _LANES * max(2, round(_KERNELS / (self.levels * _VIEWS * _LANES)))

    @property
    def kernels(self) -> int:
        return self.levels * _VIEWS * self.width

    @property
    def waves(self) -> int:
        return max(1, min(_MOST_WAVES, self.steps, _MOST_WAVE_FEATURES // self.channels))

    def stride(self, level: int) -> int:
        """It is odd, since an even one could meet only one phase of a signal that alternates."""
        return max(1, min(2**level // 2, self.steps // _FEWEST_PLACES) - 1) | 1

    @property
    def groups(self) -> Array:
        """For each feature, the number of its group. A group has one level, one view and one statistic."""
        statistics = np.array([0] * (_THRESHOLDS - 1) + [1, 2])
        level, statistic, view = np.ix_(np.arange(self.levels), statistics, np.arange(_VIEWS))
        of_kernels = np.repeat(2 + (level * 3 + statistic) * _VIEWS + view, self.width)
        return np.concatenate([of_kernels, np.repeat([0, 1], [self.channels * self.waves, _DURATIONS])])

    def features(self, x: Node, lengths: Node | None) -> Node:
        """Gives [batch, features] for a batch of rows, which may have gaps."""
        series, length = _filled(g.transpose(x, (0, 2, 1)) if self.channels_first else x, lengths)
        weights, parts = cache(partial(_weights, length)), []
        for level, views in enumerate(_views(series, length, self.levels)):
            responses = self._responses(views, level)
            parts += _pooled(responses, *weights(responses.shape[3], self.stride(level)), level)
        whole = g.concat(parts, 2), _profile(series, length, self.waves), _duration(length, self.steps)
        return g.concat(list(map(_flat, whole)), 1)

    def _responses(self, views: Node, level: int) -> Node:
        """Convolves [batch, views, channels, steps]. A kernel's channels share its taps, after a mixing."""
        steps, dilation, reach = views.shape[-1], 2**level, 2**level * (TAPS // 2)
        taps = g.state(f"level {level}.taps", (_VIEWS, self.width, 1, TAPS))
        views = g.pad(views, 3, reach, reach)
        if self.channels > 1:
            mixing = g.state(f"level {level}.mixing", (_VIEWS, self.width, self.channels, 1))
            views = g.convolve_groups(views, mixing, [g.Slide(1, views.shape[-1])])
            views = g.reshape(views, (BATCH, _VIEWS * self.width, 1, views.shape[-1]))
            taps = g.reshape(taps, (_VIEWS * self.width, 1, 1, TAPS))
        places = math.ceil(steps / self.stride(level))
        return g.convolve_groups(views, taps, [g.Slide(TAPS, places, self.stride(level), 0, dilation)])

    def drawn(self, sample: Array, rng: np.random.Generator) -> dict[str, Array]:
        """Draws the kernels, and sets the scaling and the thresholds from some rows, padded with gaps."""
        sample = sample.transpose(0, 2, 1) if self.channels_first else sample
        arrays = _scaling(sample)
        series, length = _filled(g.batch_input("sample", sample.shape[1:]), None)
        roots = [length, *_views(series, length, self.levels)]
        lengths, *levels = evaluate(roots, {**arrays, "sample": sample})
        for level, views in enumerate(levels):
            taps, mixing = self._taps(rng), self._mixing(rng)
            patches = _patches(views, lengths.ravel(), 2**level, rng)
            responses = np.einsum("pvkt,vkt->pvk", mixing @ patches, taps)
            low, ramp = _ramps(responses.reshape(_PATCHES, -1), rng)
            arrays |= {
                f"level {level}.taps": taps[:, :, None],
                f"level {level}.mixing": mixing[..., None],
                f"level {level}.slopes": 1 / ramp,
                f"level {level}.offsets": -low / ramp,
            }
        return {name: np.asarray(array, np.float32) for name, array in arrays.items()}

    def _taps(self, rng: np.random.Generator) -> Array:
        """A third each are smooth, plain and jagged noise."""
        noise = rng.standard_normal((_VIEWS, self.width, TAPS + 1), np.float32)
        kind = rng.integers(3, size=(_VIEWS, self.width, 1))
        taps = np.choose(kind, [noise[..., 1:].cumsum(2), noise[..., 1:], np.diff(noise)])
        taps -= taps.mean(2, keepdims=True) * (rng.random(kind.shape) > _UNCENTRED_SHARE)
        return np.asarray(taps / np.linalg.norm(taps, axis=2, keepdims=True))

    def _mixing(self, rng: np.random.Generator) -> Array:
        """Each kernel adds or subtracts a few channels, and most often only one or two."""
        shape = (_VIEWS, self.width, self.channels)
        if self.channels == 1:
            return np.ones(shape, np.float32)
        counts = np.floor((min(self.channels, _MOST_MIXED) + 1) ** rng.random((*shape[:2], 1)))
        is_seen = rng.random(shape).argsort(2) < counts
        return np.asarray(is_seen * rng.choice([-1, 1], shape) / np.sqrt(counts), np.float32)


def _scaling(sample: Array) -> dict[str, Array]:
    """Medians, since the rows' amplitudes may differ a millionfold."""
    centres, spreads = np.zeros(sample.shape[2]), np.ones(sample.shape[2])
    for channel, values in enumerate(sample.reshape(-1, sample.shape[2]).T):
        if len(known := values[~np.isnan(values)].astype(np.float64)):
            centres[channel] = np.median(known)
            deviations = np.abs(known - centres[channel])
            if len(deviations := deviations[deviations > np.finfo(np.float32).tiny]):
                spreads[channel] = np.median(deviations)
    distances = np.abs(np.arange(-_GAP_REACH, _GAP_REACH + 1))
    return {_CENTRE: centres, _FACTOR: 1 / spreads, _NEARNESS: np.maximum(distances, 1.0) ** -3}


def _filled(x: Node, lengths: Node | None) -> tuple[Node, Node]:
    """Gives the scaled series as [batch, channels, steps], and its length as [batch, 1, 1].

    A row ends with its last value, and is 0 after that. A gap gets the mean of the values near it, weighted
    by nearness, or else its channel's mean in that row.
    """
    _, steps, channels = x.shape
    scaled = g.transpose((x - g.state(_CENTRE, (channels,))) * g.state(_FACTOR, (channels,)), (0, 2, 1))
    is_known = g.equal(scaled, scaled)
    if lengths is not None:
        is_known &= g.iota(steps) < g.reshape(lengths, (BATCH, 1, 1))
    known = g.cast(is_known, "float32")
    values = g.select(is_known, _clipped(scaled, -_FARTHEST, _FARTHEST), 0.0)
    length = g.maximum(1, g.reduce_max(known * (_times(steps) + 1), (1, 2), keepdims=True))

    # Windows, since a convolution this narrow would have the compiler put the rows last throughout.
    nearness = g.state(_NEARNESS, (2 * _GAP_REACH + 1,))
    windows = [g.Slide(2 * _GAP_REACH + 1, steps, first=-_GAP_REACH)]
    sums, weights = (g.reduce_sum(g.unfold(part, windows) * nearness, 3) for part in (values, known))
    mean = g.reduce_sum(values, 2, keepdims=True) / g.maximum(1, g.reduce_sum(known, 2, keepdims=True))
    slight = _GAP_REACH**-3.0
    return _ended(g.select(is_known, values, (sums + slight * mean) / (weights + slight)), length), length


def _views(series: Node, length: Node, levels: int) -> Iterator[Node]:
    """Yields for each level the smoothed series and the changes, as [batch, views, channels, steps]."""
    times, smooth = _times(series.shape[2]), series
    changes = g.select((times > 0) & (times < length), series - _delayed(series, 1), 0.0)
    for level in range(levels):
        if reach := 2**level // 4:
            smooth = _ended(
                (_delayed(smooth, reach) + _delayed(smooth, -reach)) * 0.25 + smooth * 0.5, length
            )
        yield g.concat([g.reshape(x, (BATCH, 1, *x.shape[1:])) for x in (smooth, changes)], 1)


def _weights(length: Node, places: int, stride: int) -> tuple[Node, Node]:
    """Which places are inside each row, and what each counts for a threshold, as [batch, places, n, 1].

    All thresholds but the last give the share of places above them. The last tells how late those are.
    """
    times, length = g.reshape(_times(places) * stride, (places, 1, 1)), g.reshape(length, (BATCH, 1, 1, 1))
    is_inside, is_share = times < length, g.reshape(g.iota(_THRESHOLDS) < _THRESHOLDS - 1, (_THRESHOLDS, 1))
    share = g.select(is_inside, 1 / g.floor((length + (stride - 0.5)) / stride), 0.0)
    return is_inside, g.select(is_share, share, share * ((2 * times + 1) / length - 1))


def _pooled(responses: Node, is_inside: Node, weights: Node, level: int) -> list[Node]:
    """Pools [batch, groups, maps, places] by thresholds and by the maximum, into [batch, 1, n, kernels]."""
    _, groups, maps, places = responses.shape
    kernels, y = groups * maps, g.transpose(responses, (0, 3, 1, 2))
    slopes, offsets = (g.state(f"level {level}.{x}", (_THRESHOLDS, kernels)) for x in ("slopes", "offsets"))
    above = _clipped(g.reshape(y, (BATCH, places, 1, kernels)) * slopes + offsets, 0, 1)
    # With two axes of kernels, cache blocking takes the maximum along with the other loops.
    y = g.select(is_inside, g.reshape(y, (BATCH, places, _VIEWS, kernels // _VIEWS)), -_FARTHEST)
    most = g.reshape(g.reduce_max(y, 1, keepdims=True), (BATCH, 1, 1, kernels))
    # The root is so that one spike doesn't outweigh all other rows.
    return [g.reduce_sum(above * weights, 1, keepdims=True), most / g.sqrt(1 + abs(most))]


def _profile(series: Node, length: Node, waves: int) -> Node:
    """The first terms of each channel's cosine transform, for tasks in which height and place matter."""
    phases = g.transpose((_times(series.shape[2]) + 0.5) * (math.pi / length), (0, 2, 1))
    return (series @ g.cos(phases * _times(waves))) / length


def _duration(length: Node, usual: int) -> Node:
    """Whether the row is longer than each of many lengths round the usual one, which shares cannot tell."""
    return g.tanh(4 * g.log(length / usual) + (_times(_DURATIONS) * (12 / _DURATIONS) - 6))


def _patches(views: Array, lengths: Array, dilation: int, rng: np.random.Generator) -> Array:
    """What a kernel meets at some random places, as [patches, views, channels, taps]."""
    rows = rng.integers(len(views), size=(_PATCHES, 1))
    times = rng.integers(lengths[rows].astype(int)) + dilation * (np.arange(TAPS) - TAPS // 2)
    is_inside = (times >= 0) & (times < views.shape[3])
    return np.asarray(np.moveaxis(views[rows, :, :, times * is_inside] * is_inside[..., None, None], 1, 3))


def _ramps(responses: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Gives the start and the width of each threshold, which lie at spread-out quantiles of the responses."""
    ordered, places = np.sort(responses, 0), round(_RAMP * _PATCHES)
    shares = (np.arange(_THRESHOLDS)[:, None] / _THRESHOLDS + rng.random(responses.shape[1:])) % 1
    first = (shares * (_PATCHES - places)).astype(int)
    low, high = (np.take_along_axis(ordered, at, 0) for at in (first, first + places))
    # A flat stretch gives many equal responses, which must stay below the ramp however they are rounded.
    margin = _LEAST_RAMP * (1 + np.abs(low))
    return low + margin, np.maximum(high - low, margin)


def _times(count: int) -> Node:
    return g.cast(g.iota(count), "float32")


def _ended(series: Node, length: Node) -> Node:
    return g.select(_times(series.shape[2]) < length, series, 0.0)


def _delayed(series: Node, steps: int) -> Node:
    early = max(0, -steps)
    return g.slice_axis(g.pad(series, 2, max(0, steps), early), 2, early, early + series.shape[2])


def _clipped(x: Node, low: float, high: Node | float) -> Node:
    return g.minimum(g.maximum(x, low), high)


def _flat(x: Node) -> Node:
    return g.reshape(x, (BATCH, math.prod(x.shape[1:])))
