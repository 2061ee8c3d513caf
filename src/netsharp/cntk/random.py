"""Random numbers, drawn anew for each minibatch and each evaluation.

A `_like` function draws for each sample of its operand. The others draw once for the whole batch.
"""

import math
from collections.abc import Callable
from typing import Any

from netsharp import graph as g
from netsharp.cntk.core.functions import Function, operation
from netsharp.cntk.core.rules import seeded
from netsharp.cntk.ops.elementwise import less
from netsharp.cntk.variables import Constant
from netsharp.graph import BATCH, Node
from netsharp.graph.random import ROW_NUMBERS

_LEAST_UNIFORM = 2.0**-25
"""The value used in place of a draw of 0, which has no logarithm."""


def _exponential(u: Node) -> Node:
    return -g.log(g.maximum(u, _LEAST_UNIFORM))


_FROM_TWO_UNIFORMS: dict[str, Callable[[Node, Node], Node]] = {
    "uniform": lambda u, _: u,
    "normal": lambda u, v: g.sqrt(2 * _exponential(u)) * g.cos(v * math.tau),
    "gumbel": lambda u, _: -g.log(_exponential(u)),
}


@operation("RandomDistribution")
def _drawn(x: Node, kind: str, offset: float, scale: float, seed: int | None, stream: int = 0) -> Node:
    draws = g.uniform((2, math.prod(x.shape[1:])), seeded(stream, seed))
    if x.shape[0] != BATCH:
        rows = g.reshape(g.batch_input(ROW_NUMBERS, (), "int32"), (BATCH, 1, 1))
        draws = g.reduce_sum(g.select(g.equal(rows, g.reduce_min(rows, 0, True)), draws, 0), 0, True)
    u, v = (g.reshape(g.slice_axis(draws, 1, n, n + 1), x.shape) for n in (0, 1))
    return _FROM_TWO_UNIFORMS[kind](u, v) * scale + offset


def uniform_like(
    x: Any, low: float = 0, high: float = 1, seed: int | None = None, name: str = ""
) -> Function:
    return _drawn(x, "uniform", low, high - low, seed, name=name)


def normal_like(
    x: Any, mean: float = 0, scale: float = 1, seed: int | None = None, name: str = ""
) -> Function:
    return _drawn(x, "normal", mean, scale, seed, name=name)


def gumbel_like(
    x: Any, loc: float = 0, scale: float = 1, seed: int | None = None, name: str = ""
) -> Function:
    return _drawn(x, "gumbel", loc, scale, seed, name=name)


def bernoulli_like(x: Any, mean: float = 0.5, seed: int | None = None, name: str = "") -> Function:
    return less(uniform_like(x, seed=seed), mean, name=name)


def _of_shape(like: Callable[..., Function]) -> Callable[..., Function]:
    def draw(shape: Any, dtype: Any = None, *arguments: Any, **options: Any) -> Function:
        return like(Constant(0, shape, dtype), *arguments, **options)

    return draw


uniform, normal = _of_shape(uniform_like), _of_shape(normal_like)
gumbel, bernoulli = _of_shape(gumbel_like), _of_shape(bernoulli_like)
