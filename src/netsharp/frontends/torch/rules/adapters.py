"""What the rules share, to turn ATen's arguments into those of `nn`."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from netsharp.nn.tensors import Tensor, as_node

Rule = Callable[..., Any]


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else Tensor(as_node(value))


def named(source: Any, names: str) -> dict[str, Rule]:
    """The functions of `nn` that have ATen's own names and arguments."""
    return {name: getattr(source, name) for name in names.split()}


def one_or_each(sizes: Any) -> Any:
    """ATen gives one size for all the axes as a list of one, and a default as an empty list."""
    return (sizes[0] if len(sizes) == 1 else sizes or None) if isinstance(sizes, list) else sizes


def broadcast_all(tensors: Sequence[Tensor]) -> list[Tensor]:
    shape = reduce(operator.add, tensors).shape
    return [x.expand(shape) for x in tensors]
