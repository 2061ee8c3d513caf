"""The normalizers, which learn how to bring features to a common size, and the values that fill gaps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from netsharp import graph as g
from netsharp.backends.ragged import Ragged, padded_batch
from netsharp.data.dataset import Features, dense_rows, is_sparse
from netsharp.data.schema import Ranges
from netsharp.errors import NetsharpError, Option
from netsharp.frontends.networks import input_channel_axes
from netsharp.graph import Array, Node
from netsharp.graph.network import Network
from netsharp.model.scaling import FACTOR, OFFSET, Fills, Scaling
from netsharp.training.problem.problem import Problem
from netsharp.training.problem.statistics import column_means, column_moments
from netsharp.training.recipes.inputs import indices_in, sample_rows, scales_itself

_SAMPLE_VALUES = 1 << 19
_FEWEST_SAMPLE_ROWS = 1000
"""Means and deviations come from a sample: they needn't be exact, and all rows would cost several epochs."""
_FURTHEST = 10
"""No scaled training value is further from 0. A column that is rarely lit has a tiny deviation."""
_RARELY = 0.02
_SMALLEST_SPREAD = 1e-37
"""The reciprocal of less overflows float32."""
_MOST_BINS = 1024
_COLUMNS_AT_ONCE = 16


def learn_scaling(
    features: Features,
    rows: Array,
    ranges: Ranges,
    rng: np.random.Generator,
    normalizer: str = "auto",
    images: Sequence[slice] = (),
) -> Scaling:
    """Learns from the listed rows, whose ranges are given. Kernels slide over the columns in `images`."""
    low, high = ranges.low, ranges.high
    zeros = np.zeros_like(low)
    match normalizer:
        case "none":
            return _dividing(zeros, zeros + 1)
        case "min-max":
            return _dividing(low, high - low)
        case "max-min":
            return _dividing(zeros, np.maximum(high, 0) - np.minimum(low, 0))
        case "gaussian":
            mean, deviation = column_moments(features, rows)
            return _dividing(mean, deviation * (high > low))
        case "binning":
            return _binning(features, rows)
    if is_sparse(features):
        return _dividing(zeros, _sparse_spread(low, high))
    sample = _sample(features, rows, rng)
    offset, spread = _automatic(sample, low, high)
    for image in images:
        # A kernel meets every pixel with the same weights, so the pixels must keep one meaning.
        extremes = low[image].min(keepdims=True), high[image].max(keepdims=True)
        offset[image], spread[image] = _automatic(sample[:, image].reshape(-1, 1), *extremes)
    return _dividing(offset, spread)


def keeping_constants(scaling: Scaling, ranges: Ranges) -> Scaling:
    """Gives columns that have not varied yet the usual factor, or one for their own size, instead of 0."""
    used = scaling.factor != 0
    usual = np.median(scaling.factor[used]) if used.any() else 1.0
    factor = np.where(used, scaling.factor, 1 / np.maximum(np.abs(ranges.high), 1 / usual))
    return replace(scaling, factor=factor.astype(np.float32))


def learn_fills(features: Features, rows: Array) -> Fills:
    """Takes each column's mean, from evenly spaced rows. In a sparse matrix, what is missing is 0."""
    if is_sparse(features):
        return Fills(np.zeros(features.shape[1], np.float32))
    size = max(_FEWEST_SAMPLE_ROWS, _SAMPLE_VALUES // features.shape[1])
    return Fills(column_means(features, rows[:: 1 + len(rows) // size]).astype(np.float32))


def _sample(values: Array, rows: Array, rng: np.random.Generator) -> Array:
    size = max(_FEWEST_SAMPLE_ROWS, _SAMPLE_VALUES // values[0].size)
    return np.asarray(values[rows if len(rows) <= size else np.sort(rng.choice(rows, size, replace=False))])


def _sparse_spread(low: Array, high: Array) -> Array:
    """Gives columns of about the usual size one unit, so that a rare word doesn't count for more."""
    reach = np.maximum(high, -low) * (high > low)
    usual = np.quantile(reach[reach > 0], 0.9) if reach.any() else 0
    return np.where((usual / _FURTHEST < reach) & (reach < usual * _FURTHEST), usual, reach)


def reciprocals(spreads: Array) -> Array:
    """Returns the factors that divide by these spreads. A column that doesn't vary gets 0."""
    return np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads >= _SMALLEST_SPREAD)


def _dividing(offset: Array, spread: Array) -> Scaling:
    factor = reciprocals(spread)
    return Scaling((offset * (factor != 0)).astype(np.float32), factor.astype(np.float32))


def _automatic(sample: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Returns the offset and spread that standardise each column. Mostly zero data is only divided."""
    lit = np.add.reduce(sample != 0, 0, np.int32) / len(sample)
    varies = high - low >= _SMALLEST_SPREAD * _FURTHEST

    offset, spread = np.zeros_like(low), np.maximum(high, -low)
    standardised = varies
    if varies.any() and lit[varies].mean() < 0.5:
        standardised = varies & ((low > 0) | (high < 0))
        ceiling = spread[varies].max()
        if np.median(spread[varies]) >= 0.9 * ceiling:
            # One unit for all, as with pixels. A rarely lit column has not shown how far it can go.
            spread[lit < _RARELY] = ceiling
        else:
            standardised |= varies & (lit >= 0.5)
    if standardised.any():
        mean, deviation = column_moments(sample, np.arange(len(sample)))
        offset = np.where(standardised, mean, 0)
        reach = np.maximum(high - offset, offset - low)
        spread = np.where(standardised, np.maximum(deviation, reach / _FURTHEST), spread)
    return offset, spread * varies


def _binning(features: Features, rows: Array) -> Scaling:
    """Makes each value the number of its bin, from 0, over the number of its column's bins."""
    edges = []
    for start in range(0, features.shape[1], _COLUMNS_AT_ONCE):
        some = dense_rows(features[:, start : start + _COLUMNS_AT_ONCE], rows)
        edges += [_edges(np.sort(column[~np.isnan(column)])) for column in some.T.astype(np.float32)]
    bins = np.array([len(column) + 1 for column in edges])
    places = max(2, 1 << int(bins.max() - 1).bit_length())
    table = np.full((len(edges), places), np.finfo(np.float32).max, np.float32)
    for row, column in zip(table, edges, strict=True):
        row[1 : 1 + len(column)] = column
    return Scaling(np.zeros(len(bins), np.float32), np.where(bins > 1, 1 / bins, 0).astype(np.float32), table)


def _edges(ordered: Array) -> Array:
    """Makes bins of equal numbers of rows, as far as that keeps equal values together."""
    if not len(ordered):
        return ordered
    ends = -(-np.arange(1, _MOST_BINS) * len(ordered) // _MOST_BINS)
    below = np.unique(ordered[ends - 1])
    below = below[below < ordered[-1]]
    above = ordered[ordered.searchsorted(below, "right")]
    halfway = below / 2 + above / 2
    return np.asarray(np.where((below < halfway) & (halfway < above), halfway, below))


def learn_tensor_scaling(network: Network, problem: Problem, normalizer: str) -> dict[str, Array]:
    """Returns the arrays for `with_scaled_tensors`.

    Each channel has one scale, so that a weight which is shared along an axis meets values of one meaning.
    Integers are left as they are, and so are real numbers that index or that are all 0 or 1, as in a mask.
    Unless the user chose a normalizer, so are those that the network scales itself.
    """
    if normalizer == "binning":
        raise NetsharpError(
            Option("normalizer", "binning"), " is for tables; choose another for these arrays"
        )
    indexing, arrays, tensors = set(g.walk(indices_in(network))), dict[str, Array](), problem.dataset.tensors
    size = max(
        (network.inputs[name].shape[1] for name, x in tensors.items() if isinstance(x, Ragged)), default=0
    )
    sample = padded_batch(tensors, size, sample_rows(problem))
    for name, x in network.inputs.items():
        values, rows = tensors[name], problem.training_rows
        if is_sequence := isinstance(values, Ragged):  # each step counts as a row, and padding not at all
            is_training = np.isin(np.arange(len(values)), rows).repeat(values.lengths)
            values, rows = values.values, np.flatnonzero(is_training)
        is_kept = x.dtype != "float32" or x in indexing or normalizer == "none" or _is_mask(values, rows)
        if is_kept or (normalizer == "auto" and scales_itself(network, x, sample)):
            continue
        axes = [axis - is_sequence for axis in input_channel_axes(network, x) if axis > is_sequence]
        scaling = _by_channel(values, axes, rows, problem, normalizer)
        arrays |= {f"{OFFSET}/{name}": scaling.offset, f"{FACTOR}/{name}": scaling.factor}
    return arrays


def with_scaled_tensors(network: Network, arrays: Mapping[str, Array]) -> Network:
    def scaled(name: str, x: Node) -> Node:
        offset, factor = f"{OFFSET}/{name}", f"{FACTOR}/{name}"
        if offset not in arrays:
            return x
        return (x - g.state(offset, arrays[offset].shape)) * g.state(factor, arrays[factor].shape)

    inputs = network.inputs
    return network.behind(list(inputs.values()), list(map(scaled, inputs, inputs.values())), arrays)


def _is_mask(values: Array, rows: Array) -> bool:
    is_binary = ((values == 0) | (values == 1)).reshape(len(values), -1).all(1)
    return bool(is_binary[rows].all())


def _by_channel(
    values: Array, axes: Sequence[int], rows: Array, problem: Problem, normalizer: str
) -> Scaling:
    """Learns a scaling whose arrays lie along these axes, and broadcast along the others."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(values.shape)][1:]
    others = tuple(axis for axis in range(values.ndim) if axis not in axes)
    is_training = np.isin(np.arange(len(values)), rows).reshape(-1, *[1] * len(shape))
    low = values.min(others, initial=np.inf, where=is_training).astype(np.float64).ravel()
    high = values.max(others, initial=-np.inf, where=is_training).astype(np.float64).ravel()
    ranges = Ranges(low, high, np.zeros(len(low), bool))

    sample = _sample(values, rows, problem.rng)
    table = np.ascontiguousarray(sample.transpose(*others, *axes)).reshape(-1, len(low))
    scaling = learn_scaling(table, np.arange(len(table)), ranges, problem.rng, normalizer)
    scaling = keeping_constants(scaling, ranges) if problem.is_partial else scaling
    return Scaling(scaling.offset.reshape(shape), scaling.factor.reshape(shape))
