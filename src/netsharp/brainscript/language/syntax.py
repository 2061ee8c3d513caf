"""The syntax tree. However it was written, a function is a `Lambda`."""

from __future__ import annotations

from dataclasses import dataclass

from netsharp.brainscript.places import Place


@dataclass(frozen=True, eq=False)
class Expression:
    place: Place


@dataclass(frozen=True, eq=False)
class Literal(Expression):
    value: float | bool | str


@dataclass(frozen=True, eq=False)
class Name(Expression):
    name: str


@dataclass(frozen=True, eq=False)
class RecordOf(Expression):
    members: dict[str, Expression]


@dataclass(frozen=True, eq=False)
class Member(Expression):
    record: Expression
    name: str
    name_place: Place


@dataclass(frozen=True, eq=False)
class ArrayOf(Expression):
    items: list[Expression]


@dataclass(frozen=True, eq=False)
class Comprehension(Expression):
    first: Expression
    last: Expression
    function: Expression


@dataclass(frozen=True, eq=False)
class Index(Expression):
    array: Expression
    index: Expression


@dataclass(frozen=True, eq=False)
class Lambda(Expression):
    name: str
    positional: list[str]
    defaults: dict[str, Expression]
    body: Expression


@dataclass(frozen=True, eq=False)
class Call(Expression):
    function: Expression
    positional: list[Expression]
    named: dict[str, tuple[Place, Expression]]


@dataclass(frozen=True, eq=False)
class Conditional(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression


@dataclass(frozen=True, eq=False)
class Unary(Expression):
    operator: str
    operand: Expression


@dataclass(frozen=True, eq=False)
class Binary(Expression):
    operator: str
    left: Expression
    right: Expression
