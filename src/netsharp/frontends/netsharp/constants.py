"""Constant evaluation, which gives the values of constants, sizes and attributes."""

from collections.abc import Callable, Container, Iterable
from typing import NoReturn, TypeVar

import numpy as np
from msgspec.structs import replace

from netsharp.frontends.diagnostics import Code, Mistake, Report, Span, did_you_mean, listed
from netsharp.frontends.netsharp import syntax
from netsharp.frontends.netsharp.names import MissingNames, by_name, dependency_order
from netsharp.frontends.netsharp.syntax import Expression
from netsharp.frontends.netsharp.values import (
    ORDERINGS,
    Number,
    Value,
    arithmetic,
    as_boolean,
    as_integer,
    as_number,
    as_tuple,
    bit_test,
    floats_from_bytes,
    in_range,
    item_at,
    joined,
    wrong_type,
)
from netsharp.graph import ACTIVATIONS
from netsharp.wording import counted

Result = TypeVar("Result")

_CAPITALISED_BOOLEANS = {"True": True, "False": False}
_ARGUMENT_COUNTS = {"abs": 1, "bittest": 2, "floats_from_bytes": 1}
_HELP_FOR_NAME = {
    "T": "`T` is not built in; declare it with `const T = true;`",
    "F": "`F` is not built in; declare it with `const F = false;`",
    "Auto": "did you mean `auto`?",
} | dict.fromkeys(ACTIVATIONS, "a layer's size comes before its function, as in `[100] sigmoid`")


class _NoValue(Exception):
    """The expression, or a constant that it uses, has an error that has been reported."""


class Constants:
    """Evaluates every constant once, after those that it uses."""

    def __init__(self, bindings: list[syntax.Binding], report: Report, missing: MissingNames) -> None:
        self._report = report
        self._missing = missing
        self._bindings = by_name(bindings, "constant", report)
        self._values: dict[str, Value] = {
            name: value for name, value in _CAPITALISED_BOOLEANS.items() if name not in self._bindings
        }
        uses = {name: list(syntax.names_in(binding.value)) for name, binding in self._bindings.items()}
        for name in dependency_order(uses, report, "depends on"):
            value = self.evaluate(self._bindings[name].value, _as_it_is)
            if value is not None:
                self._values[name] = value

    def evaluate(self, expression: Expression, convert: Callable[[Value], Result]) -> Result | None:
        """Returns the value as `convert` gives it, or None after reporting an error."""
        for name in syntax.names_in(expression):  # even in a branch that is not taken
            if name.text not in self._bindings and name.text not in self._values:
                self._report_unknown(name)
        try:
            return self._value_as(expression, convert)
        except _NoValue:
            return None

    def fold(self, expression: Expression, variables: Container[str]) -> Expression | None:
        """Evaluates each part that uses none of the variables. Returns None after reporting an error."""
        if isinstance(expression, syntax.NumberRun):
            return expression
        if not any(name.text in variables for name in syntax.names_in(expression)):
            value = self.evaluate(expression, _as_it_is)
            return None if value is None else syntax.Folded(expression.span, value)
        if not isinstance(expression, syntax.Compound):
            return expression
        try:
            if isinstance(expression, syntax.Call):
                self._check_call(expression)
        except _NoValue:
            return None
        folded = [self.fold(operand, variables) for operand in expression.operands]
        operands = tuple(operand for operand in folded if operand is not None)
        return replace(expression, operands=operands) if len(operands) == len(folded) else None

    def values_of(self, names: Iterable[str]) -> dict[str, Value]:
        """Returns the values of the named constants, leaving out those that have an error."""
        return {name: self._values[name] for name in names if name in self._values}

    def _report_unknown(self, name: syntax.Name) -> None:
        if name.text == "param":
            message = "`param`, a value supplied by the host program, is not supported"
            self._report.error(Code.UNSUPPORTED, message, name.span, "give the value with `const`")
        else:
            self._missing.constant(name, self._bindings, _HELP_FOR_NAME.get(name.text))

    def _fail(self, code: Code, message: str, span: Span, help: str | None = None) -> NoReturn:
        self._report.error(code, message, span, help)
        raise _NoValue

    def _value_as(self, expression: Expression, convert: Callable[[Value], Result]) -> Result:
        try:
            return convert(self._value(expression))
        except Mistake as problem:
            self._fail(problem.code, problem.message, expression.span, problem.help)

    def _value(self, expression: Expression) -> Value:
        match expression:
            case syntax.Scalar(value=value):
                return value
            case syntax.Name(text=name):
                if name not in self._values:
                    raise _NoValue
                return self._values[name]
            case syntax.Tuple(operands=items):
                return joined([self._tuple_piece(item) for item in items])
            case syntax.Index(operands=(items, index)):
                tuple_ = self._value_as(items, as_tuple)
                return item_at(tuple_, self._value_as(index, as_integer))
            case syntax.Conditional(operands=(condition, if_true, if_false)):
                chosen = if_true if self._value_as(condition, as_boolean) else if_false
                return self._value_as(chosen, _as_it_is)
            case syntax.Prefix(operator="!", operands=(operand,)):
                return not self._value_as(operand, as_boolean)
            case syntax.Prefix(operands=(operand,)):
                return in_range(-self._value_as(operand, as_number))
            case syntax.Chain():
                return self._chain(expression)
            case syntax.Call():
                return self._call(expression)
        raise Mistake(Code.TYPE, "a string can only be the argument of `floats_from_bytes`")

    def _tuple_piece(self, item: Expression) -> Value:
        return item.numbers if isinstance(item, syntax.NumberRun) else self._value_as(item, _as_item)

    def _chain(self, chain: syntax.Chain) -> Value:
        kind, (first, *others) = chain.operators[0], chain.operands
        if kind in ("&&", "||"):  # these stop at the first operand that decides them
            truths = (self._value_as(operand, as_boolean) for operand in chain.operands)
            return all(truths) if kind == "&&" else any(truths)
        if kind in ("==", "!="):
            left = self._value_as(first, _as_comparable)
            convert = as_boolean if isinstance(left, bool) else as_number
            distinct = {left, *(self._value_as(operand, convert) for operand in others)}
            return len(distinct) == (1 if kind == "==" else len(chain.operands))
        result = self._value_as(first, as_number)
        for symbol, operand in zip(chain.operators, others, strict=True):
            right = self._value_as(operand, as_number)
            if kind not in ORDERINGS:
                result = arithmetic(symbol, result, right)
            elif ORDERINGS[symbol](result, right):
                result = right
            else:
                return False
        return True if kind in ORDERINGS else result

    def _check_call(self, call: syntax.Call) -> None:
        function, arguments = call.function, call.operands
        if function.text == "param":
            self._report_unknown(function)
            raise _NoValue
        if function.text not in _ARGUMENT_COUNTS:
            help = did_you_mean(function.text, _ARGUMENT_COUNTS) or f"there are {listed(_ARGUMENT_COUNTS)}"
            self._fail(Code.UNKNOWN_FUNCTION, f"no function is named `{function.text}`", function.span, help)
        if len(arguments) != (wanted := _ARGUMENT_COUNTS[function.text]):
            message = f"`{function.text}` takes {counted(wanted, 'argument')}, but has {len(arguments)}"
            self._fail(Code.TYPE, message, call.span)
        if function.text == "floats_from_bytes" and not isinstance(arguments[0], syntax.String):
            self._fail(Code.TYPE, "`floats_from_bytes` takes a string in quotes", arguments[0].span)

    def _call(self, call: syntax.Call) -> Value:
        self._check_call(call)
        match call.function.text, call.operands:
            case "abs", (number,):
                return in_range(abs(self._value_as(number, as_number)))
            case "floats_from_bytes", (syntax.String(text=text),):
                return floats_from_bytes(text)
        return bit_test(*(self._value_as(argument, as_integer) for argument in call.operands))


def _as_it_is(value: Value) -> Value:
    return value


def _as_comparable(value: Value, help: str = "compare tuples item by item") -> bool | Number:
    if isinstance(value, np.ndarray):
        raise wrong_type("a number or a Boolean", value, help)
    return value


def _as_item(value: Value) -> Value:
    return _as_comparable(value, "a tuple cannot hold another; a tuple's name needs no brackets round it")
