"""How an operation is defined: by a rule that builds its value from graph nodes.

Every node that a rule takes or gives has one axis in front of the sample's: the batch, or else one of size 1.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import update_wrapper
from numbers import Real
from typing import TYPE_CHECKING, Any

from netsharp import graph as g
from netsharp.cntk.axis import Axis
from netsharp.cntk.mistakes import users_line
from netsharp.cntk.stored import Constant, Stored, as_array
from netsharp.cntk.variables import Variable, as_integers
from netsharp.errors import ShapeError
from netsharp.graph import Node
from netsharp.graph.leaves import State
from netsharp.graph.node import require

if TYPE_CHECKING:
    from netsharp.cntk.function import Function

Rule = Callable[..., Node]


class Operation:
    """Called like its rule, with variables, arrays or numbers for the nodes and an optional `name`."""

    __qualname__: str

    def __init__(self, op_name: str, rule: Rule) -> None:
        update_wrapper(self, rule)
        self.op_name, self.rule = op_name, rule
        self.infer: Callable[..., None] = _infer_by_broadcasting
        """Gives parameters the sizes that they left open, from the other operands and the attributes."""
        self._signature = inspect.signature(rule)
        self.is_random = "stream" in self._signature.parameters
        """Then each use gets a `stream` of its own."""

    def inferring(self, infer: Callable[..., None]) -> None:
        self.infer = infer

    def __call__(self, *arguments: Any, name: str = "", **options: Any) -> Function:
        from netsharp.cntk.function import Function  # it is built on this module

        if arguments and isinstance(arguments[-1], str):
            arguments, name = arguments[:-1], arguments[-1]
        try:
            bound = self._signature.bind(*arguments, **options)
        except TypeError as error:
            raise TypeError(f"{self.__qualname__}(): {error}") from None
        bound.apply_defaults()
        operands: list[Any] = []
        attributes = {}
        for key, value in bound.arguments.items():
            declared = self._signature.parameters[key]
            if declared.annotation not in (Node, "Node"):
                attributes[key] = value
            else:
                operands += value if declared.kind is declared.VAR_POSITIONAL else [value]
        return Function.of(self, [as_variable(operand) for operand in operands], attributes, name)

    def __reduce__(self) -> str:
        return self.__qualname__


def operation(op_name: str) -> Callable[[Rule], Operation]:
    return lambda rule: Operation(op_name, rule)


def _infer_by_broadcasting(*operands: Variable, **attributes: Any) -> None:
    known = max((x.shape for x in operands if x.has_shape), key=len, default=())
    for x in operands:
        if isinstance(x, Stored) and len(known) >= len(x.shape):
            others = known[len(known) - len(x.shape) :]
            x.infer_shape(
                tuple(other if size < 0 else size for size, other in zip(x.shape, others, strict=True))
            )


@operation("Number")
def number(value: float) -> Node:
    return g.reshape(g.constant(value), (1,))


@operation("NoOp")
def alias(x: Node) -> Node:
    return x


def as_variable(value: Any) -> Variable:
    if not isinstance(value, Variable):
        if isinstance(value, Real):
            return number(float(value))
        return Constant(as_array(value, "an operand that is not a variable"))
    if len(value.outputs) != 1:
        raise ShapeError(
            f"{users_line()}: an operand has {len(value.outputs)} outputs; choose one of .outputs"
        )
    return value.outputs[0]


def seeded(stream: int, seed: int | None) -> int:
    """A random operation's stream, under the seed that the user gave it."""
    return stream + (seed or 0) * 7919


def reshaped(x: Node, shape: Sequence[int]) -> Node:
    """A stored value comes back as the state itself, if that has this shape."""
    if isinstance(x.op, g.layout.Reshape) and isinstance(x.operands[0].op, State):
        x = x.operands[0]
    return g.reshape(x, shape)


def with_sample_shape(x: Node, shape: Sequence[int]) -> Node:
    return reshaped(x, (x.shape[0], *shape))


def aligned(*nodes: Node) -> list[Node]:
    """With samples of one rank, as broadcasting needs."""
    rank = max(len(x.shape) for x in nodes)
    return [with_sample_shape(x, (1,) * (rank - len(x.shape)) + x.shape[1:]) for x in nodes]


def broadcast_together(*nodes: Node) -> list[Node]:
    same_rank = aligned(*nodes)
    sizes = [set(along) - {1} for along in zip(*(x.shape for x in same_rank), strict=True)]
    require(all(len(along) <= 1 for along in sizes), "sizes must be equal or 1, counting from the last axis")
    return [g.broadcast(x, [min(along, default=1) for along in sizes]) for x in same_rank]


def position(axis: Any, rank: int) -> int:
    """Where an axis of a sample of this rank is in its node."""
    require(not (isinstance(axis, Axis) and isinstance(axis.key, str)), f"it cannot work along {axis}")
    (index,) = as_integers(axis.key if isinstance(axis, Axis) else axis)
    require(
        -rank <= index < rank, f"there is no axis {index}: axis 0 is the first of a sample, not the batch"
    )
    return 1 + index % rank
