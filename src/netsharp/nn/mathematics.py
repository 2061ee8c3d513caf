"""Functions of numbers that the graph has no primitive for, composed of those that it has."""

import math

from netsharp import graph as g
from netsharp.graph import Node
from netsharp.graph.activations import normal_density, normal_distribution
from netsharp.graph.indexing import ScatterAdd
from netsharp.graph.node import require
from netsharp.nn.shapes import fixed_size

_FEW = 8
"""So many of the largest values are found one by one. More are found by comparing every pair."""
_LONGEST_SORT = 4096


def _with_slope(x: Node, value: Node, slope: Node) -> Node:
    """The value, with this derivative in x in place of the one that its formula would give."""
    finite = g.select(abs(x) < math.inf, x, 0)
    return g.stop_gradient(value) + (finite - g.stop_gradient(finite)) * g.stop_gradient(slope)


def sign(x: Node) -> Node:
    return g.cast(g.cast(x > 0, "int32") - g.cast(x < 0, "int32"), x.dtype)


def ceil(x: Node) -> Node:
    return -g.floor(-x)


def trunc(x: Node) -> Node:
    return g.select(x < 0, ceil(x), g.floor(x))


def round_to_even(x: Node) -> Node:
    below = g.floor(x)
    rest, is_odd = g.stop_gradient(x) - below, g.floor(below * 0.5) * 2 < below
    return g.select((rest > 0.5) | (g.equal(rest, 0.5) & is_odd), below + 1, below)


def erf(x: Node) -> Node:
    z = x * math.sqrt(2)
    return _with_slope(x, 2 * normal_distribution(z) - 1, normal_density(z) * math.sqrt(8))


def log1p(x: Node) -> Node:
    """Near 0, where 1 + x has lost the digits of x, it takes the start of the series."""
    is_small = abs(x) < 0.03
    small = g.select(is_small, x, 0)
    return g.select(is_small, small * (1 - small * (1 / 2 - small * (1 / 3 - small / 4))), g.log(1 + x))


def expm1(x: Node) -> Node:
    is_small = abs(x) < 1
    return g.select(is_small, -g.one_minus_exp(g.select(is_small, x, 0)), g.exp(x) - 1)


def atan(x: Node) -> Node:
    """Halving the angle three times brings it below 0.2, where five terms of the series are enough."""
    t = g.minimum(1e9, g.maximum(-1e9, x))
    for _ in range(3):
        t = t / (1 + g.sqrt(1 + t * t))
    s = t * t
    return _with_slope(x, 8 * t * (1 - s * (1 / 3 - s * (1 / 5 - s * (1 / 7 - s / 9)))), 1 / (1 + x * x))


def power(base: Node, exponent: Node) -> Node:
    """For reals. A negative base gives NaN, unless the exponent is whole."""
    is_zero = g.equal(base, 0)
    size = g.exp(exponent * g.log(g.select(is_zero, 1, abs(base))))
    is_whole, is_even = g.equal(g.floor(exponent), exponent), g.equal(g.floor(exponent * 0.5) * 2, exponent)
    signs = g.select(base < 0, g.select(is_even, 1, g.select(is_whole, -1, math.nan)), 1)
    at_zero = g.select(exponent > 0, 0, g.select(exponent < 0, math.inf, 1))
    return g.select(is_zero, at_zero, size * signs)


def places_of_largest(x: Node, count: int) -> Node:
    """Where the largest values of the last axis are, from the largest down. Of equal ones the first leads."""
    size = fixed_size(x, -1)
    require(0 < count <= size, f"cannot take {count} of {size} values")
    x, numbers = g.stop_gradient(x), g.iota(size)
    if count <= _FEW:
        lowest = -math.inf if x.dtype == "float32" else -(2**31)
        is_left, places = g.broadcast(g.constant(1, "bool"), x.shape), []
        for _ in range(count):
            is_best = is_left & ~(x < g.reduce_max(g.select(is_left, x, lowest), -1, keepdims=True))
            places.append(g.reduce_min(g.select(is_best, numbers, size - 1), -1, keepdims=True))
            is_left = is_left & ~g.equal(numbers, places[-1])
        return g.concat(places, -1)
    require(size <= _LONGEST_SORT, f"sorting takes at most {_LONGEST_SORT:,} values, not {size:,}")
    this, other = g.reshape(x, (*x.shape, 1)), g.reshape(x, (*x.shape[:-1], 1, size))
    is_ahead = (other > this) | (g.equal(other, this) & (numbers < g.reshape(numbers, (size, 1))))
    ranks = g.reduce_sum(g.cast(is_ahead, "int32"), -1)
    order = ScatterAdd(size, len(x.shape) - 1)(g.broadcast(g.cast(numbers, "float32"), x.shape), ranks)
    return g.slice_axis(g.cast(order, "int32"), -1, 0, count)
