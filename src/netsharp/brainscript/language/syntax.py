"""The syntax tree. However it was written, a function is a `Lambda`."""

from __future__ import annotations

from msgspec import Struct

from netsharp.brainscript.places import Place


class Expression(Struct, frozen=True):
    place: Place


class Literal(Expression, frozen=True):
    value: float | bool | str


class Name(Expression, frozen=True):
    name: str


class RecordOf(Expression, frozen=True):
    members: dict[str, Expression]


class Member(Expression, frozen=True):
    record: Expression
    name: str
    name_place: Place


class ArrayOf(Expression, frozen=True):
    items: list[Expression]


class Comprehension(Expression, frozen=True):
    first: Expression
    last: Expression
    function: Expression


class Index(Expression, frozen=True):
    array: Expression
    index: Expression


class Lambda(Expression, frozen=True):
    name: str
    positional: list[str]
    defaults: dict[str, Expression]
    body: Expression


class Call(Expression, frozen=True):
    function: Expression
    positional: list[Expression]
    named: dict[str, tuple[Place, Expression]]


class Conditional(Expression, frozen=True):
    condition: Expression
    then: Expression
    otherwise: Expression


class Unary(Expression, frozen=True):
    operator: str
    operand: Expression


class Binary(Expression, frozen=True):
    operator: str
    left: Expression
    right: Expression
