"""From variables to the graph's nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, cast

from netsharp import graph as g
from netsharp.cntk.mistakes import users_line
from netsharp.cntk.operations import reshaped
from netsharp.cntk.stored import Stored
from netsharp.cntk.variables import Variable, walk
from netsharp.errors import NetsharpError
from netsharp.graph import BATCH, Node
from netsharp.graph.layout import Reshape

if TYPE_CHECKING:
    from netsharp.cntk.function import Function

ASSIGN = "Assign"


def applied(function: Function, operands: Sequence[Node], stream: int) -> Node:
    extra = {"stream": stream} if function.operation.is_random else {}
    return function.operation.rule(*operands, **{**function.attributes, **extra})


def leaf(x: Variable, name: str) -> Node:
    """An input without a batch axis is state that is set for each run."""
    if x.has_batch_axis:
        return g.batch_input(name, x.shape)
    return g.parameter(name, x.shape) if x.is_parameter else g.state(name, x.shape)


def _lifted(x: Variable, node: Node) -> Node:
    return reshaped(node, (BATCH if x.has_batch_axis else 1, *x.shape))


def stand_in(x: Variable) -> Node:
    return _lifted(x, leaf(x, x.uid))


def on_stand_ins(function: Function) -> Node:
    """Its own part of the graph."""
    return applied(function, [stand_in(x) for x in function.inputs], stream=0)


class Lowering:
    """Leaves are named by their place, so equal networks share their machine code.

    With `apart`, every function ends in a node that is its alone. Parts of one function, `within`, draw
    the same random numbers whichever are the roots.
    """

    def __init__(
        self, roots: Iterable[Variable], apart: bool = False, within: Variable | None = None
    ) -> None:
        self.nodes: dict[Variable, Node] = {}
        self.stored: dict[str, Stored] = {}
        self.arguments: dict[str, Variable] = {}
        self.assigned: dict[Node, Node] = {}
        """What `assign` stores. In training the graph's own tracking does that."""
        variables = walk(output for root in roots for output in root.outputs)
        streams = {x: place for place, x in enumerate(walk([within, *variables]) if within else variables)}
        for x in sorted(variables, key=lambda x: isinstance(x, Stored)):
            if not (x.has_shape or x.is_output):
                raise NetsharpError(
                    f"{users_line()}: the shape of {x} is not known yet; apply the function to an "
                    "input_variable, or call its update_signature"
                )
        for place, x in enumerate(variables):
            if x.is_output:
                function = cast("Function", x)
                node = applied(function, [self[operand] for operand in x.inputs], streams[x])
                if function.op_name == ASSIGN and isinstance(x.inputs[0], Stored):
                    self.assigned[self.nodes[x.inputs[0]]] = as_result(node)
                self.nodes[x] = Reshape(node.shape)(node) if apart else node
                continue
            name = f"{place} {type(x).__name__.lower()}"
            self.nodes[x] = leaf(x, name)
            if isinstance(x, Stored):
                self.stored[name] = x
            else:
                self.arguments[name] = x

    def __getitem__(self, x: Variable) -> Node:
        """As rules take it, with an axis in front of the sample's."""
        return self.nodes[x] if x.is_output else _lifted(x, self.nodes[x])


def as_result(node: Node) -> Node:
    """Without the first axis, unless that is the batch."""
    return node if node.shape[0] == BATCH else g.reshape(node, node.shape[1:])
