"""The table of rules, one for each ONNX operator, and what a rule may ask of the lowering.

A rule is a function. Its positional parameters are the operator's inputs, and any of its parameters may be
an attribute of that name, so it also serves the older opsets in which an input was an attribute. The
annotation says how an input arrives:

    Tensor                 as a tensor of `netsharp.nn`
    Ints, int, float       as Python numbers, which must be known at import, as a shape's are
    Array                  likewise, as an array
    Value                  as it is, so it may be a constant of any type, or `Labels`

A parameter named `site` gets the `Site`, and `**attributes` gets all the attributes that have no parameter.
Every shape is known, since the graph is that of one example.
The graph has no empty values, so an empty tensor holds an array, and is the only kind that `is_stored`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Signature, signature
from typing import Any, Protocol, TypeAlias, TypeVar

from netsharp.frontends.onnx.files import Graph
from netsharp.graph import Array, Node, Shape
from netsharp.nn import Tensor

MOST_FOLDED = 1 << 12
"""A constant of up to so many numbers is computed at import, as an array."""

Ints: TypeAlias = list[int]
OnRows: TypeAlias = Callable[[Node, str], tuple[Node, dict[str, Array]]]
"""Treats each row alike. It takes a prefix for the names of its state, and gives that with its result."""
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Labels:
    """A choice among constants, which may be text: the value `classes[positions]`."""

    classes: Array
    positions: Node

    @property
    def shape(self) -> Shape:
        return self.positions.shape


Value: TypeAlias = Array | Node | Labels


class Lowerer(Protocol):
    opset: int
    file_rows: int
    """If a file for several rows is being lowered for one, their number, which its constants assume. Or 1.

    Rules guess where it is written, and `layouts.py` checks what comes of that.
    """
    counters: dict[Node, int]
    """The number of the step in each open loop, with the loop's length."""
    short_axes: list[int]
    """The size of each axis that a slice would cut, if it were longer."""

    def tensor(self, value: Value | float) -> Tensor: ...

    def weight(self, name: str, array: Array) -> Tensor: ...

    def by_rows(self, x: Tensor, function: OnRows) -> Tensor:
        """Applies the function to a matrix. If that is one row, a batch's graph applies it to all at once."""

    def varies(self, node: Node) -> bool:
        """Whether it depends on an input or on the step of a loop."""

    def refusing(self, value: Tensor, is_bad: Tensor, reason: str) -> Tensor:
        """The value, in a form that makes a model refuse the row if any of `is_bad` is true."""

    def placeholder(self, shape: Shape, dtype: str) -> Node:
        """A new leaf that varies."""

    def at_each(self, value: Value, placeholder: Node, items: Array) -> Array:
        """Computes the value for each of the items as the placeholder."""

    def run(self, graph: Graph, inputs: Sequence[Value | None], outer: Mapping[str, Value]) -> list[Value]:
        """Lowers a body, which may also read the values in `outer`."""


@dataclass(frozen=True)
class Site:
    """One use of an operator."""

    lowerer: Lowerer
    name: str
    outputs: int
    scope: Mapping[str, Value]


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    signature: Signature
    may_overflow: bool
    """Whether its result on integers can pass 32 bits, and so must be checked."""
    limit: str
    """What it lacks of the standard. A rule without one passes all its conformance cases in float32."""


RULES: dict[str, Rule] = {}


def rule(*kinds: str, may_overflow: bool = False, limit: str = "") -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        RULES.update(dict.fromkeys(kinds, Rule(function, signature(function), may_overflow, limit)))
        return function

    return register
