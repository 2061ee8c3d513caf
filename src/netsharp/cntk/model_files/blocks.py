"""A v2 file's blocks, which wrap layers and compound operations. Their bodies are ordinary steps."""

from collections.abc import Mapping
from math import prod

from netsharp.cntk import ops
from netsharp.cntk.function import Function
from netsharp.cntk.model_files.steps import SAME, Step
from netsharp.cntk.operations import operation
from netsharp.cntk.variables import Variable
from netsharp.graph import Node

_TELLING_NAMES = (SAME, "Assign", "Softmax", "StableSigmoid", "ReLU", "Tanh")
"""Other code knows what a function of such a name does, so a mere wrapper cannot have one."""
_MOST_SOFTMAX_DEPTH = 6


@operation("Block")
def holding(*operands: Node) -> Node:
    """The last operand. The block's own come before it, to give `parameters` and `arguments` CNTK's order."""
    return operands[-1]


def built_block(step: Step, made: Mapping[str, Variable]) -> Variable:
    operands, layer = [made[uid] for uid in step.operands], step.attributes["layer"]
    body, arguments = operands[-1], [made[uid] for uid in step.attributes["arguments"] if uid in made]
    if layer == "Softmax" and len(arguments) == 1 and _covers_sample(body, arguments[0]):
        return ops.softmax(arguments[0], name=step.name)
    if body.is_output and body.name == step.name and body not in arguments:
        body.name = ""  # or `find_by_name` would find two
    return Function.of(
        holding, operands, {}, step.name, f"{layer}Block" if layer in _TELLING_NAMES else layer
    )


def _covers_sample(softmax: Variable, x: Variable) -> bool:
    """CNTK spells out a softmax along an axis. Its sum is one number if no other axis is longer than 1."""
    level = [softmax]
    for _ in range(_MOST_SOFTMAX_DEPTH):
        level = [operand for y in level if y is not x for operand in y.inputs[:2]]
        if any(y.has_batch_axis and prod(y.shape) == 1 for y in level):
            return x.has_batch_axis and softmax.shape == x.shape
    return False
