"""Describing a function in its author's terms, for the digest by which a checkpoint knows its network.

The description doesn't depend on the graph, so it stays the same when the compiler changes.
"""

import inspect
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from netsharp.cntk.axis import Axis
from netsharp.cntk.core.functions import Function, Operation
from netsharp.cntk.variables import Stored, Variable, walk
from netsharp.training.digests import spelled


def as_written(root: Variable) -> Iterator[Any]:
    """Yield each variable's shape, with its operation, operands and options, or its starting value."""
    place = {x: index for index, x in enumerate(walk([root]))}
    for x in place:
        yield x.shape
        if isinstance(x, Function):
            yield x.op_name, [place[y] for y in x.inputs], _options(x)
        elif isinstance(x, Stored) and (start := x.initializer):
            yield (
                start.distribution,
                start.scale,
                start.fans,
                start.output_rank,
                start.filter_rank,
                start.seed,
            )
        elif isinstance(x, Stored):
            yield x.current()


def _options(function: Function) -> dict[str, str]:
    """The attributes that differ from their defaults, so that an operation can gain new ones."""
    declared = inspect.signature(function.operation.rule).parameters
    given = {name: spelled(_plain(value)) for name, value in function.attributes.items()}
    return {name: text for name, text in given.items() if text != spelled(_plain(declared[name].default))}


def _plain(value: Any) -> Any:
    match value:
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple() | range():
            return [_plain(item) for item in value]
        case slice():
            return _plain([":", value.start, value.stop, value.step])
        case Axis():
            return value.key
        case Operation():
            return value.op_name
        case str() | Real() | np.generic() | np.ndarray():
            return value
    return "..." if value is ... else None  # such as a loaded function's graph; its weights tell it apart
