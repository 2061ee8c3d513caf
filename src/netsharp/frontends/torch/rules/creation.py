"""Rules that make new tensors, of constants or of random numbers."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from netsharp import graph as g
from netsharp import nn
from netsharp.frontends.torch.rearranging import RowPlaces
from netsharp.frontends.torch.rules.adapters import Rule, as_tensor, named
from netsharp.graph.node import require
from netsharp.nn import functional as F
from netsharp.nn import shapes
from netsharp.nn.shapes import BatchSize
from netsharp.nn.tensors import Tensor, as_node

_SELU_SATURATION = 1.0507009873554805 * 1.6732632423543772


def _full(size: Sequence[Any], value: Any) -> Tensor:
    return Tensor(g.broadcast(as_node(value), shapes.shape_of(size)))


def _arange(*limits: Any, step: Any = 1) -> Any:
    start, end, step = (0, *limits, step) if len(limits) == 1 else (*limits, step)[:3]
    if isinstance(end, BatchSize) and (start, step) == (0, end.factor):
        return RowPlaces(step)
    require(all(isinstance(x, int | float) for x in (start, end, step)), "its length must be a fixed number")
    return Tensor(g.iota(math.ceil((end - start) / step))) * step + start


def _linspace(start: float, end: float, steps: int) -> Tensor:
    return Tensor(g.iota(steps)) * ((end - start) / max(1, steps - 1)) + start


def _eye(height: int, width: int | None = None) -> Tensor:
    return _arange(height).unsqueeze(1).eq(_arange(width or height))  # type: ignore[no-any-return]


def _triangle(is_kept: Rule) -> Rule:
    def rule(x: Tensor, diagonal: int = 0) -> Tensor:
        offsets = _arange(x.shape[-1]) - _arange(x.shape[-2]).unsqueeze(1)
        return x.masked_fill(~is_kept(offsets, diagonal), 0)

    return rule


def _normal(mean: Any, std: Any = 1.0, size: Any = None) -> Tensor:
    return nn.randn(size or (as_tensor(mean) + std).shape) * std + mean  # type: ignore[no-any-return]


def _integers(*args: Any) -> Tensor:
    low, high, size = (0, *args)[-3:]
    return (nn.rand(size) * (high - low)).floor() + low


def _multinomial(chances: Tensor, count: int, replacement: bool = False) -> Tensor:
    """Each class draws a waiting time at its own rate, and the first to arrive are taken."""
    require(count == 1 or not replacement, "several draws with replacement are not supported")
    return (chances / (1e-30 - (1 - nn.rand_like(chances)).log())).topk(count).indices


def _feature_dropout(x: Tensor, p: float, train: bool) -> Tensor:
    return x * F.dropout(_full([*x.shape[:2], *[1] * (x.ndim - 2)], 1.0), p) if train and p else x


def _alpha_dropout(x: Tensor, p: float, train: bool) -> Tensor:
    if not (train and p):
        return x
    scale = ((1 - p) * (1 + p * _SELU_SATURATION**2)) ** -0.5
    return (x.masked_fill(nn.rand_like(x) < p, -_SELU_SATURATION) + p * _SELU_SATURATION) * scale  # type: ignore[no-any-return]


RULES: dict[str, Rule] = {
    # New tensors
    "full": _full,
    "new_full": lambda x, size, value: _full(size, value),
    **dict.fromkeys(("full_like", "fill"), lambda x, value: _full(x.shape, value)),
    **dict.fromkeys(("zeros", "empty"), lambda size: _full(size, 0.0)),
    **dict.fromkeys(("new_zeros", "new_empty"), lambda x, size: _full(size, 0.0)),
    **dict.fromkeys(("zeros_like", "empty_like", "zero"), lambda x: _full(x.shape, 0.0)),
    "ones": lambda size: _full(size, 1.0),
    "new_ones": lambda x, size: _full(size, 1.0),
    "ones_like": lambda x: _full(x.shape, 1.0),
    "scalar_tensor": as_tensor,
    "arange": _arange,
    "linspace": _linspace,
    "eye": _eye,
    "tril": _triangle(operator.le),
    "triu": _triangle(operator.ge),
    # Random numbers
    **named(nn, "rand randn rand_like randn_like"),
    "normal": _normal,
    "randperm": lambda count: nn.rand(count).sort().indices,
    "randint": _integers,
    "uniform": lambda x, low=0.0, high=1.0: nn.rand_like(x) * (high - low) + low,
    "bernoulli": lambda x, p=None: nn.rand_like(x) < (x if p is None else p),
    "exponential": lambda x, rate=1.0: (1e-30 - (1 - nn.rand_like(x)).log()) / rate,
    "multinomial": _multinomial,
    "dropout": F.dropout,
    "feature_dropout": _feature_dropout,
    "alpha_dropout": _alpha_dropout,
}
