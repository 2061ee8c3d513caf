"""Recurrences. As in CNTK, one is a cycle of functions that passes through a delay, such as `past_value`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from netsharp.cntk.errors import call_error
from netsharp.cntk.variables import Variable, walk
from netsharp.graph.node import topological_order

T = TypeVar("T")

PAST_VALUE, FUTURE_VALUE = DELAYS = "PastValue", "FutureValue"


def is_delay(x: Variable) -> bool:
    return x.is_output and x.op_name in DELAYS


def components(
    roots: Iterable[Variable], inputs_of: Callable[[Variable], Sequence[Variable]] = lambda x: x.inputs
) -> list[list[Variable]]:
    """Group the variables, operands first, into single ones and loops.

    A loop lists its delays, and then the other members in the order in which one step computes them.
    """
    return [_one_step(part) if is_loop(part) else part for part in strong_components(roots, inputs_of)]


def strong_components(roots: Iterable[T], inputs_of: Callable[[T], Sequence[T]]) -> list[list[T]]:
    """Group what depends on each other, operands first, by Kosaraju's algorithm."""
    order = topological_order(roots, inputs_of)
    users: dict[T, list[T]] = {x: [] for x in order}
    for x in order:
        for operand in inputs_of(x):
            users[operand].append(x)
    parts: list[list[T]] = []
    placed: set[T] = set()
    for x in reversed(order):
        if x not in placed:
            parts.append(topological_order([x], lambda y: [user for user in users[y] if user not in placed]))
            placed.update(parts[-1])
    return parts[::-1]


def is_loop(part: Sequence[Variable]) -> bool:
    return len(part) > 1 or part[0] in part[0].inputs


def _one_step(members: Sequence[Variable]) -> list[Variable]:
    inside, delays = set(members), [x for x in members if is_delay(x)]
    order = walk([*delays, *members], lambda x: () if is_delay(x) else [y for y in x.inputs if y in inside])
    place = {x: index for index, x in enumerate(order)}
    for x in order:
        needed = x.inputs[1:] if is_delay(x) else x.inputs
        if any(y in inside and (is_delay(x) or place[y] >= place[x]) for y in needed):
            raise call_error("a function feeds itself within one step; pass it through sequence.past_value")
    return order
