"""Built-in functions for composition, arrays and numbers, which know nothing of networks."""

import math
from collections.abc import Callable

from netsharp.brainscript.language.values import ArrayValue, Callee, Thunk, Value, describe, items_of
from netsharp.brainscript.library.registry import BUILTINS, BuildContext, CallError, builtin
from netsharp.brainscript.limits import MAX_OPERATIONS
from netsharp.frontends.diagnostics import Code


def _functions(array: Value) -> list[Callee]:
    for position, function in enumerate(functions := items_of(array), 1):
        if not isinstance(function, Callee):
            help = "list each layer without its input"
            raise CallError(Code.TYPE, f"item {position} is {describe(function)}, and not a function", help)
    return functions


@builtin("Sequential")
def sequential(functions: Value) -> Callable[..., Value]:
    steps = _functions(functions)
    if steps:
        steps[0].budget.spend(len(steps), steps[0].place)

    def apply(x: Value) -> Value:
        for step in steps:
            x = step(x)
        return x

    return apply


@builtin("LayerStack")
def layer_stack(count: int, make: Callee) -> Callable[..., Value]:
    return sequential(ArrayValue([Thunk(None, make.place, make(float(index))) for index in range(count)]))


@builtin("Parallel")
def parallel(functions: Value, combine: Callee) -> Callable[..., Value]:
    branches = _functions(functions)
    combine.budget.spend(len(branches), combine.place)

    def apply(x: Value) -> Value:
        return combine(ArrayValue([Thunk(None, branch.place, branch(x)) for branch in branches]))

    return apply


@builtin("Identity")
def identity(x: Value) -> Value:
    return x


@builtin("Fail")
def refuse(message: str) -> Value:
    raise CallError(Code.STRUCTURE, message[:500])


@builtin("Length")
def length(x: Value) -> float:
    return float(len(x.thunks) if isinstance(x, ArrayValue) else len(x) if isinstance(x, str) else 1)


@builtin("Repeat")
def repeat(count: int, what: Value, context: BuildContext) -> ArrayValue:
    thunks = what.thunks if isinstance(what, ArrayValue) else [Thunk(None, context.place, what)]
    if count * len(thunks) > MAX_OPERATIONS:
        raise CallError(Code.LIMIT, f"`Repeat` makes at most {MAX_OPERATIONS:,} items")
    return ArrayValue(list(thunks) * count)


@builtin("IsNone")
def is_none(x: Value) -> bool:
    return isinstance(x, ArrayValue) and not x.thunks


@builtin("Sign")
def sign(x: float) -> float:
    return float((x > 0) - (x < 0))


def _of_two_numbers(function: Callable[[float, float], float], divides: bool) -> Callable[..., float]:
    def apply(a: float, b: float) -> float:
        if divides and not int(b):
            raise CallError(Code.ARITHMETIC, "this divides by zero")
        return float(function(a, b))

    return apply


def _is(kind: type) -> Callable[..., bool]:
    def apply(x: Value) -> bool:
        return isinstance(x, kind)

    return apply


BUILTINS.update(
    Min=_of_two_numbers(min, False),
    Max=_of_two_numbers(max, False),
    Mod=_of_two_numbers(lambda a, b: math.fmod(int(a), int(b)), True),
    IntDiv=_of_two_numbers(lambda a, b: int(int(a) / int(b)), True),
    IsArray=_is(ArrayValue),
    IsDouble=_is(float),
    IsBool=_is(bool),
)
