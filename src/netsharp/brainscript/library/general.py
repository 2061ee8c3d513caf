"""Built-in functions for composition, arrays and numbers, which know nothing of networks."""

import math
from collections.abc import Callable
from functools import partial

from netsharp.brainscript.language.values import ArrayValue, Callee, Thunk, Value, describe, items_of
from netsharp.brainscript.library.registry import BUILTINS, BuildContext, builtin
from netsharp.brainscript.limits import MAX_OPERATIONS
from netsharp.frontends.diagnostics import Code, Mistake


def _functions(array: Value) -> list[Callee]:
    for position, function in enumerate(functions := items_of(array), 1):
        if not isinstance(function, Callee):
            help = "list each layer without its input"
            raise Mistake(Code.TYPE, f"item {position} is {describe(function)}, and not a function", help)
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
    raise Mistake(Code.STRUCTURE, message[:500])


@builtin("Length")
def length(x: Value) -> float:
    return float(len(x.thunks) if isinstance(x, ArrayValue) else len(x) if isinstance(x, str) else 1)


@builtin("Repeat")
def repeat(count: int, what: Value, context: BuildContext) -> ArrayValue:
    thunks = what.thunks if isinstance(what, ArrayValue) else [Thunk(None, context.place, what)]
    if count * len(thunks) > MAX_OPERATIONS:
        raise Mistake(Code.LIMIT, f"`Repeat` makes at most {MAX_OPERATIONS:,} items")
    return ArrayValue(list(thunks) * count)


@builtin("Sign")
def sign(x: float) -> float:
    return float((x > 0) - (x < 0))


@builtin("Min")
def smaller(a: float, b: float) -> float:
    return min(a, b)


@builtin("Max")
def larger(a: float, b: float) -> float:
    return max(a, b)


@builtin("IntDiv")
def whole_quotient(a: float, b: float) -> float:
    if not int(b):
        raise Mistake(Code.ARITHMETIC, "this divides by zero")
    return float(int(int(a) / int(b)))


@builtin("Mod")
def remainder(a: float, b: float) -> float:
    if not int(b):
        raise Mistake(Code.ARITHMETIC, "this divides by zero")
    return math.fmod(int(a), int(b))


def _is(kind: type, x: Value) -> bool:
    return isinstance(x, kind)


BUILTINS.update(IsArray=partial(_is, ArrayValue), IsDouble=partial(_is, float), IsBool=partial(_is, bool))
