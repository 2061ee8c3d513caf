"""Lowering: from a network of variables to the graph's nodes."""

from __future__ import annotations

from collections.abc import Iterable

from netsharp.cntk.core.functions import Function
from netsharp.cntk.core.rules import as_result, leaf, with_leading_axis
from netsharp.cntk.errors import call_error
from netsharp.cntk.variables import Stored, Variable, walk
from netsharp.graph import Node
from netsharp.graph.layout import Reshape

ASSIGN = "Assign"


class Lowering:
    """The graph of some roots, with the node for each variable and the variable for each leaf.

    Leaves are named by their position, so equal networks share their machine code. With `separate`, each
    function ends in a node of its own, as a model file needs. Roots that are parts of one function, `within`,
    draw the same random numbers whichever of them are lowered.
    """

    def __init__(
        self, roots: Iterable[Variable], separate: bool = False, within: Variable | None = None
    ) -> None:
        self.nodes: dict[Variable, Node] = {}
        self.stored: dict[str, Stored] = {}
        self.arguments: dict[str, Variable] = {}
        self.assigned: dict[Node, Node] = {}
        """The new values that `assign` stores in evaluation. In training, the graph itself tracks them."""
        variables = walk(output for root in roots for output in root.outputs)
        streams = {x: place for place, x in enumerate(walk([within, *variables]) if within else variables)}
        for x in sorted(variables, key=lambda x: isinstance(x, Stored)):
            if not (x.has_shape or x.is_output):
                raise call_error(
                    f"the shape of {x} is not known yet; apply the function to an "
                    "input_variable, or call its update_signature"
                )
        for place, x in enumerate(variables):
            if isinstance(x, Function):
                node = x.lower([self[operand] for operand in x.inputs], streams[x])
                if x.op_name == ASSIGN and isinstance(x.inputs[0], Stored):
                    self.assigned[self.nodes[x.inputs[0]]] = as_result(node)
                self.nodes[x] = Reshape(node.shape)(node) if separate else node
                continue
            name = f"{place} {type(x).__name__.lower()}"
            self.nodes[x] = leaf(x, name)
            if isinstance(x, Stored):
                self.stored[name] = x
            else:
                self.arguments[name] = x

    def __getitem__(self, x: Variable) -> Node:
        """A variable's node as rules take it, with an axis in front of the sample's."""
        return self.nodes[x] if x.is_output else with_leading_axis(x, self.nodes[x])
