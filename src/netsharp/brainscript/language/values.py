"""The values of expressions: numbers, booleans, strings, nodes, and the classes here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from netsharp.brainscript.limits import MAX_DEPTH, MAX_STEPS
from netsharp.brainscript.places import Place, error_at, fail
from netsharp.cntk import Axis, Variable
from netsharp.frontends.diagnostics import Code, ScriptError, did_you_mean, listed
from netsharp.graph import Shape
from netsharp.wording import counted, shortened

Value = Any
_SHOWN_CALLS = 2


class Budget:
    """Bounds the steps and the depth of one network's evaluation, and tracks calls for error messages."""

    def __init__(self) -> None:
        self._steps = self._depth = 0
        self.calls: list[tuple[str, Place]] = []

    def spend(self, steps: int, place: Place) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            self.fail(
                Code.LIMIT, f"building the network takes more than the limit of {MAX_STEPS:,} steps", place
            )

    def enter(self, place: Place) -> None:
        self.spend(1, place)
        if self._depth >= MAX_DEPTH:
            message = f"calls and expressions nest deeper than the limit of {MAX_DEPTH:,}"
            self.fail(Code.LIMIT, message, place, "a function that calls itself needs an `if` that ends it")
        self._depth += 1

    def leave(self) -> None:
        self._depth -= 1

    def fail(self, code: Code, message: str, place: Place, help: str | None = None) -> NoReturn:
        calls = dict.fromkeys(self.calls[::-1][:_SHOWN_CALLS])
        fail(code, message, place, help, [f"in `{name}`, which is called at {at}" for name, at in calls])


class CycleError(ScriptError):
    """A value needs itself. That is no mistake if a delay lies between, which catches this."""

    thunk: Thunk


class Thunk:
    """A value that is computed when it is first needed."""

    def __init__(self, compute: Callable[[], Value] | None, place: Place, value: Value = None) -> None:
        self._compute, self.place, self.known = compute, place, value
        self.is_computing = False
        self.waiting: list[Callable[[], object]] = []
        """What to do once the value is known."""
        self._failure: ScriptError | None = None

    def get(self) -> Value:
        if self._failure:
            raise self._failure.with_traceback(None)
        if self._compute:
            if self.is_computing:
                raise self._cycle()
            self.is_computing = True
            try:
                self.known, self._compute = self._compute(), None
                while self.waiting:
                    self.waiting.pop()()
            except ScriptError as failure:
                if not isinstance(failure, CycleError) or failure.thunk is self:
                    self._failure = failure
                raise
            finally:
                self.is_computing = False
        return self.known

    def _cycle(self) -> CycleError:
        help = "give the new value a name of its own; for that of the step before, use `PastValue`"
        error = CycleError([error_at(Code.CYCLE, "this value depends on itself", self.place, help)])
        error.thunk = self
        return error


@dataclass(eq=False)
class Record:
    """A record of lazy members. It also serves as a scope, which sees the names of `outer` too."""

    members: dict[str, Thunk] = field(default_factory=dict)
    outer: Record | None = None


@dataclass(frozen=True, eq=False)
class ArrayValue:
    thunks: Sequence[Thunk]
    first: int = 0
    """The index of the first item."""


def record_of(place: Place, members: Mapping[str, Value]) -> Record:
    return Record({name: Thunk(None, place, value) for name, value in members.items()})


def items_of(value: Value) -> list[Value]:
    """Evaluate an array's items. A single value serves as an array of one."""
    return [thunk.get() for thunk in value.thunks] if isinstance(value, ArrayValue) else [value]


Named = Mapping[str, tuple[Place, Thunk]]


@dataclass(eq=False)
class Callee:
    """A function of the user's or of the library's. This base class checks the arguments of a call."""

    name: str
    positional: Sequence[str]
    named: Sequence[str]
    budget: Budget
    place: Place
    """Where errors point when the library calls it."""

    def __call__(self, *values: Value) -> Value:
        return self.call([Thunk(None, self.place, value) for value in values], {}, self.place)

    def call(self, positional: Sequence[Thunk], named: Named, place: Place) -> Value:
        title = f"`{shortened(self.name)}`" if self.name else "this function"
        if len(positional) != len(self.positional):
            wanted = f"{counted(len(self.positional), 'argument')} ({', '.join(self.positional)})"
            help = None
            if len(positional) > len(self.positional) and self.named:
                help = f"pass optional ones by name, as in `{self.named[0]} = ...`"
            self.budget.fail(Code.ATTRIBUTE, f"{title} takes {wanted}, not {len(positional)}", place, help)
        for name, (at, _) in named.items():
            if name not in self.named:
                others = f"it has {listed(self.named)}" if self.named else "it has none"
                help = (
                    "pass it without its name" if name in self.positional else did_you_mean(name, self.named)
                )
                message = f"{title} has no optional parameter `{shortened(name)}`"
                self.budget.fail(Code.ATTRIBUTE, message, at, help or others)
        self.budget.enter(place)
        try:
            return self.run(positional, {name: thunk for name, (_, thunk) in named.items()}, place)
        finally:
            self.budget.leave()

    def run(self, positional: Sequence[Thunk], named: Mapping[str, Thunk], place: Place) -> Value:
        raise NotImplementedError


def show_shape(shape: Shape) -> str:
    """Write a shape in BrainScript's order, which is the reverse of Python's."""
    return f"[{' x '.join(str(max(size, 0)) for size in shape[::-1]) or 1}]"


def describe(value: Value) -> str:
    if isinstance(value, bool | float):
        return f"`{str(value).lower() if isinstance(value, bool) else f'{value:g}'}`"
    if isinstance(value, Variable):
        return f"a node of {show_shape(value.shape)}"
    if isinstance(value, Callee):
        return f"the function `{shortened(value.name)}`" if value.name else "a function"
    return {str: "a string", ArrayValue: "an array", Record: "a record", Axis: "an axis"}[type(value)]
