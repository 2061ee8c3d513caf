"""Functions from other functions, and from Python's."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from netsharp.cntk.function import Function
from netsharp.cntk.mistakes import users_line
from netsharp.cntk.operations import alias, as_variable
from netsharp.cntk.variables import Input, Variable, as_shape, input_variable, placeholder
from netsharp.errors import NetsharpError
from netsharp.graph import Shape

PythonFunction = TypeVar("PythonFunction", bound=Callable[..., Any])


@dataclass(frozen=True)
class TensorType:
    """The type of an argument, written `Tensor[3, 4]`."""

    shape: Shape = ()
    is_sparse: bool = False

    def __getitem__(self, shape: Any) -> "TensorType":
        return TensorType(as_shape(shape), self.is_sparse)


def input_of_type(kind: Any, name: str) -> Input:
    """`kind` may also be a shape, or a variable to be like."""
    if isinstance(kind, TensorType | Variable):
        return input_variable(kind.shape, is_sparse=kind.is_sparse, name=name)
    return input_variable(() if kind is float else kind, name=name)


def Signature(*types: Any, **named: Any) -> Callable[[PythonFunction], PythonFunction]:
    """Another way to annotate a Python function's arguments with their types."""

    def annotate(python_function: PythonFunction) -> PythonFunction:
        bound = inspect.signature(python_function).bind(*types, **named)
        python_function.__annotations__ = dict(bound.arguments)
        return python_function

    return annotate


def traced(python_function: Callable[..., Any]) -> Function:
    """Arguments that have defaults keep them."""
    declared = inspect.signature(python_function, eval_str=True).parameters.values()
    arguments = tuple(
        input_of_type(x.annotation, x.name)
        if isinstance(x.annotation, TensorType | tuple | int) or x.annotation is float
        else placeholder(name=x.name)
        for x in declared
        if x.default is x.empty and x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)
    )
    function = block(python_function(*arguments), getattr(python_function, "__name__", "Function"))
    function.declared = arguments
    return function


def combine(*operands: Any, name: str = "") -> Function:
    """One function with several outputs."""
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    if not operands or not all(isinstance(x, Variable) for x in operands):
        raise NetsharpError(f"{users_line()}: expected variables or functions, not {operands!r:.80}")
    return Function.combining([output for x in operands for output in x.outputs], name)


def block(result: Any, op_name: str, name: str = "") -> Function:
    """The result, under the name of a layer."""
    together = combine(result, name=name)
    if len(together.outputs) > 1:
        return together
    return Function.of(alias, together.outputs, {}, name, op_name)


def as_block(
    composite: Function,
    block_arguments_map: Iterable[tuple[Variable, Any]],
    block_op_name: str,
    block_instance_name: str = "",
) -> Function:
    return block(composite.clone("share", dict(block_arguments_map)), block_op_name, block_instance_name)


def as_composite(root_function: Variable, name: str = "") -> Function:
    return block(root_function, "Composite", name)


def BlockFunction(op_name: str, name: str) -> Callable[[Callable[..., Any]], Function]:
    def define(python_function: Callable[..., Any]) -> Function:
        inner = traced(python_function)
        function = block(inner, op_name, name)
        function.declared = inner.declared
        return function

    return define


def chained(steps: Sequence[Any], name: str = "") -> Function:
    """Each step takes the outputs of the one before. A tuple's steps run side by side."""
    first = steps[0] if steps else None
    if isinstance(first, Function):
        arguments, result, steps = first.signature, first, steps[1:]
    else:
        arguments = (placeholder(name="x"),)
        result = combine(arguments)
    for step in steps:
        result = _after(result, step)
    function = block(result, "Sequential", name)
    function.declared = arguments
    return function


def _after(before: Function, step: Any) -> Function:
    if isinstance(step, tuple):
        return combine([_after(before, branch) for branch in step])
    if isinstance(step, list):
        step = chained(step)
    if not callable(step):
        raise NetsharpError(f"{users_line()}: {step!r:.80} is not a layer or a function")
    result = step(*before.outputs)
    return combine(result if isinstance(result, Variable | tuple) else as_variable(result))
