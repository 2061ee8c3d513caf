"""The conventions of CNTK's first engine, which BrainScript networks and CNTK's model files share."""

from collections.abc import Sequence
from math import prod
from typing import Any

from netsharp.cntk.axis import Axis
from netsharp.cntk.core.functions import Operation
from netsharp.cntk.ops import elementwise
from netsharp.cntk.ops.reductions import reduce_sum
from netsharp.cntk.ops.shapes import reconcile_dynamic_axes, reshape
from netsharp.cntk.variables import Variable
from netsharp.graph import Shape

NAMES_IN_V2 = {
    **dict.fromkeys(("Scale", "RowElementTimes", "ColumnElementTimes", "DiagTimes"), "ElementTimes"),
    "RectifiedLinear": "ReLU",
    "ExponentialLinearUnit": "ELU",
    "Sigmoid": "StableSigmoid",
    "Cosine": "Cos",
    "If": "Select",
}
"""The element-wise operations that had another name in the first engine."""
_ELEMENTWISE = {x.op_name: x for x in vars(elementwise).values() if isinstance(x, Operation)}


def elementwise_operations(names: str) -> dict[str, Any]:
    """The element-wise operations of these names, old or new, which are separated by spaces."""
    return {name: _ELEMENTWISE[NAMES_IN_V2.get(name, name)] for name in names.split()}


def fitted(x: Variable, shape: Shape) -> Variable:
    """Reshape x if it has the right number of values. The first engine was lax about shapes."""
    return reshape(x, shape) if x.shape != shape and prod(x.shape) == prod(shape) else x


def with_rank(x: Variable, rank: int) -> Variable:
    """Add leading axes of size 1 up to this rank. To the first engine, a value has any number of those."""
    return fitted(x, (1,) * (rank - len(x.shape)) + x.shape)


def total(x: Variable) -> Variable:
    """The sum over the whole minibatch, which is what the first engine's losses give."""
    return reduce_sum(x, Axis.all_axes())


def on_one_axis(operands: Sequence[Variable]) -> list[Variable]:
    """Put sequences on the first one's axis. The first engine only checked that their lengths agreed."""
    first = next((x for x in operands if x.sequence_axis), None)
    return [
        reconcile_dynamic_axes(x, first)
        if first and x.sequence_axis not in (None, first.sequence_axis)
        else x
        for x in operands
    ]
