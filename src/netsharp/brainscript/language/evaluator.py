"""The evaluator, which computes the values of expressions. Members and arguments are evaluated lazily."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import add, eq, ge, gt, le, lt, mul, ne, sub, truediv
from typing import Any, NoReturn

from netsharp.brainscript.language import syntax as s
from netsharp.brainscript.language.values import ArrayValue, Budget, Callee, Record, Thunk, Value, describe
from netsharp.brainscript.limits import MAX_CHARACTERS, MAX_ITEMS
from netsharp.brainscript.places import Place
from netsharp.cntk import Variable
from netsharp.frontends.diagnostics import Code, did_you_mean
from netsharp.wording import shortened

_COMPARISONS = {"==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}
_ARITHMETIC: dict[str, Callable[[float, float], float]]
_ARITHMETIC = {"+": add, "-": sub, "*": mul, ".*": mul, "/": truediv, "%": math.fmod, "**": math.pow}
_ON_NODES = {
    **{"+": "Plus", "-": "Minus", "*": "Times", ".*": "ElementTimes", "/": "ElementDivide"},
    **{"==": "Equal", "!=": "NotEqual", "<": "Less", "<=": "LessEqual", ">": "Greater", ">=": "GreaterEqual"},
}
"""The function of the library that each operator stands for where an operand is a node."""


class Evaluator:
    def __init__(self, budget: Budget, library: Callable[[str, Place], Value], names: Sequence[str]) -> None:
        """`library` looks up a built-in name that is used at a place, or gives None. It has `names`."""
        self.budget, self._library, self._library_names = budget, library, names

    def later(self, expression: s.Expression, scope: Record | None) -> Thunk:
        """Delay an expression until its value is needed."""
        return Thunk(lambda: self.value(expression, scope), expression.place)

    def value(self, expression: s.Expression, scope: Record | None) -> Value:
        self.budget.enter(expression.place)
        try:
            return self._value(expression, scope)
        finally:
            self.budget.leave()

    def _value(self, e: s.Expression, scope: Record | None) -> Value:
        match e:
            case s.Literal():
                return e.value
            case s.Name():
                return self._named(e, scope)
            case s.Call():
                self.budget.spend(len(e.positional) + len(e.named), e.place)
                named = {name: (place, self.later(value, scope)) for name, (place, value) in e.named.items()}
                function = self._typed(e.function, scope, Callee, "a function")
                return function.call([self.later(x, scope) for x in e.positional], named, e.place)
            case s.Binary():
                return self._binary(e, scope)
            case s.Unary():
                return self._unary(e, self.value(e.operand, scope))
            case s.RecordOf():
                self.budget.spend(len(e.members), e.place)
                record = Record(outer=scope)
                record.members = {name: self.later(value, record) for name, value in e.members.items()}
                return record
            case s.Member():
                return self._member(e, self.value(e.record, scope))
            case s.Lambda():
                return _Closure(e, scope, self)
            case s.Conditional():
                holds = self._typed(e.condition, scope, bool, "`true` or `false`")
                return self.value(e.then if holds else e.otherwise, scope)
            case s.ArrayOf():
                return self._array(e, scope)
            case s.Comprehension():
                first, last = self._whole(e.first, scope), self._whole(e.last, scope)
                function = self._typed(e.function, scope, Callee, "a function")
                self._count_items(last - first + 1, e.place)
                return ArrayValue([_item(function, index) for index in range(first, last + 1)], first)
        assert isinstance(e, s.Index)
        array, index = self.value(e.array, scope), self._whole(e.index, scope)
        items = array if isinstance(array, ArrayValue) else ArrayValue([Thunk(None, e.place, array)])
        if not 0 <= index - items.first < len(items.thunks):
            span = f"runs from {items.first} to {items.first + len(items.thunks) - 1}"
            self.budget.fail(Code.SIZE, f"there is no item {index:.6g}: the array {span}", e.index.place)
        return items.thunks[index - items.first].get()

    def _typed(self, e: s.Expression, scope: Record | None, kind: type, wanted: str) -> Any:
        if not isinstance(value := self.value(e, scope), kind):
            self.budget.fail(Code.TYPE, f"expected {wanted}, found {describe(value)}", e.place)
        return value

    def _whole(self, e: s.Expression, scope: Record | None) -> int:
        if not (number := self._typed(e, scope, float, "a whole number")).is_integer():
            self.budget.fail(Code.TYPE, f"expected a whole number, found {describe(number)}", e.place)
        return int(number)

    def _named(self, e: s.Name, scope: Record | None) -> Value:
        for record in _outwards(scope):
            if e.name in record.members:
                return record.members[e.name].get()
        if (entry := self._library(e.name, e.place)) is None:
            own = [name for record in _outwards(scope) for name in record.members]
            code = Code.UNKNOWN_FUNCTION if e.name[0].isupper() else Code.UNKNOWN_CONSTANT
            help = did_you_mean(e.name, [*self._library_names, *own])
            self.budget.fail(code, f"nothing is named `{shortened(e.name)}`", e.place, help)
        return entry

    def _member(self, e: s.Member, record: Value) -> Value:
        if isinstance(record, Variable) and e.name == "dim" and record.has_shape:
            return float(math.prod(record.shape))
        if not isinstance(record, Record):
            self.budget.fail(
                Code.TYPE, f"only a record has members, and this is {describe(record)}", e.record.place
            )
        if e.name not in record.members:
            message = f"this record has no member `{shortened(e.name)}`"
            self.budget.fail(
                Code.UNKNOWN_CONSTANT, message, e.name_place, did_you_mean(e.name, record.members)
            )
        return record.members[e.name].get()

    def _array(self, e: s.ArrayOf, scope: Record | None) -> ArrayValue:
        thunks: list[Thunk] = []
        for item in e.items:
            value = self.value(item, scope)
            more = value.thunks if isinstance(value, ArrayValue) else [Thunk(None, item.place, value)]
            self._count_items(len(more), e.place, len(thunks))
            thunks += more
        return ArrayValue(thunks)

    def _count_items(self, count: int, place: Place, earlier: int = 0) -> None:
        if earlier + count > MAX_ITEMS:
            self.budget.fail(Code.LIMIT, f"this array is longer than the limit of {MAX_ITEMS:,} items", place)
        self.budget.spend(max(count, 0), place)

    def _unary(self, e: s.Unary, value: Value) -> Value:
        if isinstance(value, bool) and e.operator == "!":
            return not value
        if not isinstance(value, float | Variable) or e.operator == "!":
            self._refuse_operands(e.operator, e.place, value)
        if e.operator == "+":
            return value
        return -value if isinstance(value, float) else self._library("Negate", e.place)(value)

    def _binary(self, e: s.Binary, scope: Record | None) -> Value:
        if e.operator in ("&&", "||"):
            first = self._typed(e.left, scope, bool, "`true` or `false`")
            is_settled = first == (e.operator == "||")
            return first if is_settled else self._typed(e.right, scope, bool, "`true` or `false`")
        sign, a, b = e.operator, self.value(e.left, scope), self.value(e.right, scope)
        if type(a) is type(b) and isinstance(a, float | bool | str) and sign in _COMPARISONS:
            return _COMPARISONS[sign](a, b)
        match a, b:
            case float(), float() if sign in _ARITHMETIC:
                try:
                    return _ARITHMETIC[sign](a, b)
                except (ArithmeticError, ValueError):
                    self.budget.fail(Code.ARITHMETIC, f"`{a:g} {sign} {b:g}` has no finite value", e.place)
            case (Variable(), Variable() | float()) | (float(), Variable()) if sign in _ON_NODES:
                if sign == "/" and isinstance(a, Variable) and isinstance(b, Variable):
                    self._refuse_operands(sign, e.place, a, b, help="write `ElementDivide (a, b)`")
                return self._library(_ON_NODES[sign], e.place)(a, b)
            case str(), str() if sign == "+":
                self.budget.spend((len(a) + len(b)) // 100, e.place)
                if len(a) + len(b) > MAX_CHARACTERS:
                    self.budget.fail(
                        Code.LIMIT, f"this string is longer than {MAX_CHARACTERS:,} characters", e.place
                    )
                return a + b
            case Callee(), Callee() if sign in (">>", "<<"):
                steps = [Thunk(None, e.place, step) for step in ((a, b) if sign == ">>" else (b, a))]
                return self._library("Sequential", e.place)(ArrayValue(steps))
            case Record(), Record() if sign == "with":
                self.budget.spend(len(a.members) + len(b.members), e.place)
                return Record(a.members | b.members)
        return self._refuse_operands(sign, e.place, a, b)

    def _refuse_operands(
        self, sign: str, place: Place, *operands: Value, help: str | None = None
    ) -> NoReturn:
        self.budget.fail(
            Code.TYPE, f"`{sign}` cannot take {' and '.join(map(describe, operands))}", place, help
        )


def _outwards(scope: Record | None) -> Iterator[Record]:
    while scope:
        yield scope
        scope = scope.outer


def _item(function: Callee, index: int) -> Thunk:
    return Thunk(lambda: function(float(index)), function.place)


class _Closure(Callee):
    """A function that the network's text defines, with the scope that it was defined in."""

    def __init__(self, definition: s.Lambda, scope: Record | None, evaluator: Evaluator) -> None:
        evaluator.budget.spend(len(definition.defaults), definition.place)
        names = definition.positional, list(definition.defaults)
        super().__init__(definition.name, *names, evaluator.budget, definition.place)
        self._definition, self._scope, self._evaluator = definition, scope, evaluator

    def run(self, positional: Sequence[Thunk], named: Mapping[str, Thunk], place: Place) -> Value:
        definition, calls = self._definition, self.budget.calls
        self.budget.spend(len(definition.defaults), place)
        defaults = {name: self._evaluator.later(x, self._scope) for name, x in definition.defaults.items()}
        given = dict(zip(self.positional, positional, strict=True))
        depth = len(calls)
        if self.name and place != self.place:
            calls.append((shortened(self.name), place))
        try:
            return self._evaluator.value(definition.body, Record({**defaults, **named, **given}, self._scope))
        finally:
            del calls[depth:]
