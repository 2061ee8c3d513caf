"""Drawing classes by their weights, once for each minibatch, as a sampled softmax needs."""

from math import isqrt, prod
from typing import Any

from netsharp import graph as g
from netsharp.cntk import random
from netsharp.cntk.core.functions import Function, as_variable, operation
from netsharp.cntk.exports import export_definitions
from netsharp.graph import BATCH, Node
from netsharp.graph.node import require

_HALVINGS = 32
"""Enough to tell any two float32 keys apart."""
_NEWTON_STEPS = 16


def random_sample(
    weights: Any, num_samples: int, allow_duplicates: bool, seed: int | None = None, name: str = ""
) -> Function:
    """A one-hot row for each class drawn. Without duplicates, they come in the order of the classes."""
    weights = as_variable(weights)
    if allow_duplicates:
        return _with_duplicates(weights, random.uniform(num_samples, seed=seed), name=name)
    return _distinct(weights, random.gumbel_like(weights, seed=seed), num_samples, name=name)


@operation("RandomSample")
def _with_duplicates(weights: Node, draws: Node) -> Node:
    shares = _shares(weights, draws.shape[1], True)
    return _first_above(_running_sums(shares), g.reshape(draws, draws.shape[1:]))


@operation("RandomSample")
def _distinct(weights: Node, noise: Node, count: int) -> Node:
    """The classes whose logarithms are largest after Gumbel noise are a fair draw without replacement."""
    shares = _shares(weights, count, False)
    keys = g.log(g.maximum(shares, 1e-37)) + g.reshape(noise, shares.shape)
    low, high = g.reduce_min(keys), g.reduce_max(keys) + 1
    for _ in range(_HALVINGS):  # a search for the least key that is taken, whose cost doesn't grow with count
        middle = (low + high) * 0.5
        is_too_high = g.reduce_sum(g.select(keys < middle, 0, g.constant(1))) < count
        low, high = g.select(is_too_high, low, middle), g.select(is_too_high, middle, high)
    return _first_above(
        _running_sums(g.select(keys < low, 0, g.constant(1))), g.cast(g.iota(count), "float32")
    )


@operation("RandomSampleInclusionFrequency")
def random_sample_inclusion_frequency(
    weights: Node, num_samples: int, allow_duplicates: bool, seed: int | None = None
) -> Node:
    """How often `random_sample` takes each class on average. Without duplicates it is an estimate."""
    shares, tries = _shares(weights, num_samples, allow_duplicates), g.constant(num_samples)
    if allow_duplicates:
        return g.reshape(shares * tries, weights.shape)
    for _ in range(_NEWTON_STEPS):  # towards the number of tries that yields so many distinct classes
        missing = num_samples - g.reduce_sum(g.one_minus_exp(-shares * tries))
        tries = tries + missing / g.maximum(g.reduce_sum(shares * g.exp(-shares * tries)), 1e-20)
    return g.reshape(g.one_minus_exp(-shares * tries), weights.shape)


def _shares(weights: Node, count: int, allow_duplicates: bool) -> Node:
    """The weights as a vector that adds up to 1."""
    classes = weights.shape[-1]
    require(weights.shape[0] != BATCH, "the weights cannot differ between samples")
    require(prod(weights.shape) == classes, "the weights must be a vector")
    require(count > 0, "it must draw at least 1 class")
    require(allow_duplicates or count < classes, f"without duplicates it must draw fewer than all {classes}")
    vector = g.stop_gradient(g.reshape(weights, (classes,)))
    return vector / g.reduce_sum(vector)


def _running_sums(x: Node) -> Node:
    """A vector's cumulative sums, within and then across the rows of a square, so no table is n by n."""
    (size,) = x.shape
    side = isqrt(size - 1) + 1
    square = g.reshape(g.pad(x, 0, 0, side * side - size), (side, side))
    is_earlier = g.cast(g.reshape(g.iota(side), (side, 1)) < g.iota(side), "float32")
    before = g.reshape(g.reduce_sum(square, 1), (1, side)) @ is_earlier
    sums = square @ is_earlier + square + g.reshape(before, (side, 1))
    return g.slice_axis(g.reshape(sums, (side * side,)), 0, 0, size)


def _first_above(sums: Node, levels: Node) -> Node:
    """For each level, the first place where the sums exceed it, as a one-hot row."""
    (size,), (count,) = sums.shape, levels.shape
    places = g.reduce_min(g.select(sums > g.reshape(levels, (count, 1)), g.iota(size), size - 1), 1)
    return g.reshape(g.one_hot(places, size), (1, count, size))


export_definitions(__name__)
