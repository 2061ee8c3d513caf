"""Composing functions, and the entries that know nothing of networks."""

import math
from collections.abc import Callable

from netsharp.brainscript.language.values import Callee, Items, Thunk, Value, describe, items_of
from netsharp.brainscript.library.entries import ENTRIES, Draft, Mistake, entry
from netsharp.brainscript.limits import MAX_OPERATIONS
from netsharp.frontends.codes import Code


def _functions(array: Value) -> list[Callee]:
    for position, function in enumerate(functions := items_of(array), 1):
        if not isinstance(function, Callee):
            help = "list each layer without its input"
            raise Mistake(Code.TYPE, f"item {position} is {describe(function)}, and not a function", help)
    return functions


@entry("Sequential")
def sequential(functions: Value) -> Callable[..., Value]:
    steps = _functions(functions)
    if steps:
        steps[0].meter.spend(len(steps), steps[0].place)

    def apply(x: Value) -> Value:
        for step in steps:
            x = step(x)
        return x

    return apply


@entry("LayerStack")
def layer_stack(count: int, make: Callee) -> Callable[..., Value]:
    return sequential(Items([Thunk(None, make.place, make(float(index))) for index in range(count)]))


@entry("Parallel")
def parallel(functions: Value, combine: Callee) -> Callable[..., Value]:
    branches = _functions(functions)
    combine.meter.spend(len(branches), combine.place)

    def apply(x: Value) -> Value:
        return combine(Items([Thunk(None, branch.place, branch(x)) for branch in branches]))

    return apply


@entry("Identity")
def identity(x: Value) -> Value:
    return x


@entry("Fail")
def refuse(message: str) -> Value:
    raise Mistake(Code.STRUCTURE, message[:500])


@entry("Length")
def length(x: Value) -> float:
    return float(len(x.thunks) if isinstance(x, Items) else len(x) if isinstance(x, str) else 1)


@entry("Repeat")
def repeat(count: int, what: Value, draft: Draft) -> Items:
    thunks = what.thunks if isinstance(what, Items) else [Thunk(None, draft.place, what)]
    if count * len(thunks) > MAX_OPERATIONS:
        raise Mistake(Code.LIMIT, f"`Repeat` makes at most {MAX_OPERATIONS:,} items")
    return Items(list(thunks) * count)


@entry("IsNone")
def is_none(x: Value) -> bool:
    return isinstance(x, Items) and not x.thunks


@entry("Sign")
def sign(x: float) -> float:
    return float((x > 0) - (x < 0))


def _of_two_numbers(function: Callable[[float, float], float], divides: bool) -> Callable[..., float]:
    def apply(a: float, b: float) -> float:
        if divides and not int(b):
            raise Mistake(Code.ARITHMETIC, "this divides by zero")
        return float(function(a, b))

    return apply


def _is(kind: type) -> Callable[..., bool]:
    def apply(x: Value) -> bool:
        return isinstance(x, kind)

    return apply


ENTRIES.update(
    Min=_of_two_numbers(min, False),
    Max=_of_two_numbers(max, False),
    Mod=_of_two_numbers(lambda a, b: math.fmod(int(a), int(b)), True),
    IntDiv=_of_two_numbers(lambda a, b: int(int(a) / int(b)), True),
    IsArray=_is(Items),
    IsDouble=_is(float),
    IsBool=_is(bool),
)
