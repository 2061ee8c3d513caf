"""Copies of a function: with other inputs, with other weights, or through pickle."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

from netsharp.cntk.function import Function
from netsharp.cntk.mistakes import users_line
from netsharp.cntk.operations import as_variable
from netsharp.cntk.stored import Constant, Stored
from netsharp.cntk.variables import Variable, walk
from netsharp.errors import NetsharpError, ShapeError


class CloneMethod(StrEnum):
    share = "share"
    clone = "clone"
    freeze = "freeze"


def cloned(function: Function, method: Any, substitutions: Mapping[Variable, Any]) -> Function:
    if method not in list(CloneMethod):
        raise NetsharpError(
            f'{users_line()}: the method must be "share", "clone" or "freeze", not {method!r}'
        )
    if not all(isinstance(old, Variable) for old in substitutions):
        raise NetsharpError(
            f"{users_line()}: only variables can be substituted; check what find_by_name gave"
        )
    new = {as_variable(old): as_variable(value) for old, value in substitutions.items()}
    for old, value in new.items():
        if not old.is_output and old.has_shape and value.has_shape and old.shape != value.shape:
            raise ShapeError(f"{users_line()}: {old} cannot be replaced by a value of shape {value.shape}")
    replaced = set(new)
    for x in walk([function], lambda x: () if x in replaced else x.inputs):
        if x in replaced:
            continue
        if isinstance(x, Function):
            inputs = tuple(new[operand] for operand in x.inputs)
            unchanged = inputs == x.inputs and x is not function
            new[x] = x if unchanged else Function.of(x.operation, inputs, *_facts(x))
        elif isinstance(x, Stored) and method != CloneMethod.share:
            new[x] = Constant(x.current(), name=x.name) if method == CloneMethod.freeze else x.copied()
        else:
            new[x] = x
    result = new[function]
    if function in replaced or not isinstance(result, Function):
        return Function.combining([result])
    if function.declared:
        declared = tuple(new.get(x, x) for x in function.declared)
        if all(x.is_input or x.is_placeholder for x in declared) and set(result.arguments) <= set(declared):
            result.declared = tuple(dict.fromkeys(declared))
    return result


def _facts(function: Function) -> tuple[Mapping[str, Any], str, str, str]:
    return function.attributes, function.name, function.op_name, function.origin


def flattened(function: Function) -> tuple[list[Any], tuple[Variable, ...] | None]:
    """As a list, because pickle would recurse once for each layer of a deep network."""
    place = {x: index for index, x in enumerate(walk([function]))}
    steps = [
        (x.operation, [place[operand] for operand in x.inputs], _facts(x)) if isinstance(x, Function) else x
        for x in place
    ]
    return steps, function.declared


def rebuilt(steps: Sequence[Any], declared: tuple[Variable, ...] | None) -> Function:
    made: list[Any] = []
    for step in steps:
        if isinstance(step, Variable):
            made.append(step)
        else:
            operation, places, facts = step
            made.append(Function.of(operation, [made[place] for place in places], *facts))
    function: Function = made[-1]
    function.declared = declared
    return function
