"""Marking blocks and loading models. CNTK's programs also import `Function` and `CloneMethod` from here."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from os import PathLike
from typing import Any

from netsharp.cntk.core.functions import CloneMethod as CloneMethod
from netsharp.cntk.core.functions import Function as Function
from netsharp.cntk.core.functions import block, trace
from netsharp.cntk.exports import export_definitions
from netsharp.cntk.variables import Variable


def as_block(
    composite: Function,
    block_arguments_map: Iterable[tuple[Variable, Any]],
    block_op_name: str,
    block_instance_name: str = "",
) -> Function:
    """Apply a function to arguments, and mark the result as a layer of the kind `block_op_name`."""
    return block(composite.clone("share", dict(block_arguments_map)), block_op_name, block_instance_name)


def as_composite(root_function: Variable, name: str = "") -> Function:
    return block(root_function, "Composite", name)


def BlockFunction(op_name: str, name: str) -> Callable[[Callable[..., Any]], Function]:
    """A decorator like `Function`, which also marks the result as a layer of the kind `op_name`."""

    def define(python_function: Callable[..., Any]) -> Function:
        inner = trace(python_function)
        function = block(inner, op_name, name)
        function.declared = inner.declared
        return function

    return define


class ModelFormat(Enum):
    CNTKv2 = 0
    """The default format, which here means netsharp's model file."""
    ONNX = 1


def load_model(
    model: str | PathLike[str] | bytes,
    device: Any = None,
    format: ModelFormat | None = None,
    *,
    output: int | str | Sequence[str] | None = None,
) -> Function:
    """Read what `save` or `save_checkpoint` wrote, or a file of CNTK's own, or such a file's bytes.

    CNTK's files lose their losses and labels. `output` is the place of one among the outputs that are
    left, from 0, or names any nodes to have instead.
    """
    return Function.load(model, device, format, output=output)


export_definitions(__name__, "CloneMethod", "Function")
