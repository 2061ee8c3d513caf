"""What a network ends in."""

from collections.abc import Container

from netsharp import graph as g
from netsharp.cntk.function import Function
from netsharp.cntk.lowering import on_stand_ins
from netsharp.cntk.variables import Variable


def ending(output: Variable, op_names: Container[str]) -> Function | None:
    """The operation of one of these names after which values are only renamed or reshaped."""
    last = output
    while isinstance(last, Function) and last.op_name not in op_names and only_renames(last):
        last = last.inputs[-1]
    return last if isinstance(last, Function) and last.op_name in op_names else None


def only_renames(function: Function) -> bool:
    """Whether it gives its last operand. Judged by the graph, which works for loaded functions too."""
    node = on_stand_ins(function)
    while isinstance(node.op, g.layout.Reshape):
        node = node.operands[0]
    return isinstance(node.op, g.leaves.Input) and g.name_of(node) == function.inputs[-1].uid
