"""Constant evaluation: Net#'s values, its operators and functions, and the evaluator of expressions.

Arithmetic follows C#, but overflow is an error.
"""

import base64
import math
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from netsharp.frontends.diagnostics import Code, Report, Span, did_you_mean, listed
from netsharp.frontends.netsharp import syntax
from netsharp.frontends.netsharp.limits import INTEGERS, MAX_DIMENSIONS, MAX_NODES
from netsharp.frontends.netsharp.names import MissingNames, by_name, dependency_order
from netsharp.frontends.netsharp.syntax import Expression
from netsharp.graph import ACTIVATIONS, Array, Shape
from netsharp.wording import counted

Number: TypeAlias = int | float
Value: TypeAlias = bool | int | float | Array
"""A tuple is a one-dimensional array of bool, int64 or float64."""

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ARITHMETIC: dict[str, Callable[[Any, Any], Number]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
}
MIXED_TUPLE = "a tuple cannot hold both Booleans and numbers"
_TYPE_NAMES = {"b": "Boolean", "i": "integer", "f": "real"}

Result = TypeVar("Result")

_CAPITALISED_BOOLEANS = {"True": True, "False": False}
_ARGUMENT_COUNTS = {"abs": 1, "bittest": 2, "floats_from_bytes": 1}
_HELP_FOR_NAME = {
    "T": "`T` is not built in; declare it with `const T = true;`",
    "F": "`F` is not built in; declare it with `const F = false;`",
    "Auto": "did you mean `auto`?",
} | dict.fromkeys(ACTIVATIONS, "a layer's size comes before its function, as in `[100] sigmoid`")


class BadValue(Exception):
    """An operation has no result. The evaluator, which knows where it is written, reports it."""

    def __init__(self, code: Code, message: str, help: str | None = None) -> None:
        super().__init__(message)
        self.code, self.message, self.help = code, message, help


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
        except BadValue as problem:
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
        raise BadValue(Code.TYPE, "a string can only be the argument of `floats_from_bytes`")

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


def describe(value: Value) -> str:
    type_name = _TYPE_NAMES[np.asarray(value).dtype.kind]
    if isinstance(value, np.ndarray):
        return f"a tuple of {counted(len(value), type_name)}"
    return f"the {type_name} {str(value).lower()}"


def wrong_type(wanted: str, value: Value, help: str | None = None) -> BadValue:
    return BadValue(Code.TYPE, f"expected {wanted}, found {describe(value)}", help)


def as_boolean(value: Value) -> bool:
    if not isinstance(value, bool):
        raise wrong_type("`true` or `false`", value)
    return value


def as_number(value: Value) -> Number:
    if isinstance(value, bool | np.ndarray):
        raise wrong_type("a number", value)
    return value


def as_integer(value: Value) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise wrong_type("an integer", value)
    return value


def as_tuple(value: Value) -> Array:
    if not isinstance(value, np.ndarray):
        raise wrong_type("a tuple", value)
    return value


def as_numbers(value: Value) -> Array:
    if not isinstance(value, np.ndarray) or value.dtype == bool:
        raise wrong_type("a tuple of numbers", value)
    return value


def as_shape(value: Value) -> Shape:
    sizes = np.atleast_1d(value)
    if sizes.dtype.kind != "i":
        help = (
            "one real operand, such as `2.0`, makes a whole result real" if sizes.dtype.kind == "f" else None
        )
        raise wrong_type("integers as a layer's size", value, help)
    if len(sizes) > MAX_DIMENSIONS:
        message = f"this size has {len(sizes):,} dimensions, over the limit of {MAX_DIMENSIONS}"
        raise BadValue(Code.LIMIT, message)
    shape = tuple(int(size) for size in sizes)
    if min(shape) < 1:
        raise BadValue(Code.SIZE, f"a layer's size must be positive, but this is {list(shape)}")
    if math.prod(shape) > MAX_NODES:
        message = f"this layer has {math.prod(shape):,} nodes, over the limit of {MAX_NODES:,}"
        raise BadValue(Code.LIMIT, message)
    return shape


def in_range(number: Number) -> Number:
    if isinstance(number, int) and number not in INTEGERS:
        raise _integer_overflow()
    if not math.isfinite(number):
        raise BadValue(Code.ARITHMETIC, "the result is not a finite real number")
    return number


def arithmetic(symbol: str, left: Number, right: Number) -> Number:
    if symbol == "^":
        return in_range(_power(left, right))
    if symbol in _ARITHMETIC:
        return in_range(_ARITHMETIC[symbol](left, right))
    if right == 0:
        raise BadValue(Code.ARITHMETIC, "division by zero")
    if isinstance(left, float) or isinstance(right, float):
        return in_range(left / right if symbol == "/" else math.fmod(left, right))
    quotient = abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)  # toward zero
    return in_range(quotient if symbol == "/" else left - quotient * right)


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, float) or isinstance(exponent, float):
        with np.errstate(all="ignore"):
            return float(np.float64(base) ** exponent)
    if exponent < 0:
        help = f"for a real result, write the base as a real: `{base}.0`"
        raise BadValue(Code.ARITHMETIC, "an integer cannot be raised to a negative power", help)
    if abs(base) > 1 and exponent >= 64:  # refused before it is computed: 9^9^9 has 370 million digits
        raise _integer_overflow()
    return int(base**exponent)


def _integer_overflow() -> BadValue:
    return BadValue(Code.ARITHMETIC, "the result is beyond the limit of 64-bit integers")


def item_at(items: Array, index: int) -> Value:
    if not 0 <= index < len(items):
        help = f"its indices run from 0 to {len(items) - 1}"
        raise BadValue(Code.ARITHMETIC, f"there is no item {index} in {describe(items)}", help)
    item: Value = items[index].item()
    return item


def joined(pieces: Sequence[Value]) -> Array:
    """Makes a tuple of its items, some of which come as runs. Integers among reals become reals."""
    arrays = [np.atleast_1d(piece) for piece in pieces]
    if len({array.dtype == bool for array in arrays}) > 1:
        raise BadValue(Code.TYPE, MIXED_TUPLE)
    return _fitting_float32(np.concatenate(arrays))


def bit_test(number: int, bit: int) -> bool:
    if not 0 <= bit < 64:
        raise BadValue(Code.ARITHMETIC, f"there is no bit {bit}", "bits are numbered from 0 to 63")
    return bool(number >> bit & 1)


def floats_from_bytes(text: str) -> Array:
    help = "the string holds little-endian 32-bit reals, in base64"
    try:
        data = base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise BadValue(Code.TYPE, "this string is not base64", help) from None
    if not data or len(data) % 4:
        message = f"this string holds {counted(len(data), 'byte')}, and each real takes 4"
        raise BadValue(Code.TYPE, message, help)
    return _fitting_float32(np.frombuffer(data, "<f4")).astype(np.float64)


def _fitting_float32(items: Array) -> Array:
    """Refuses items that float32 cannot hold, since one infinite weight would spoil every prediction."""
    with np.errstate(all="ignore"):
        fits = np.isfinite(items.astype(np.float32))
    if not fits.all():
        index = int(fits.argmin())
        raise BadValue(
            Code.ARITHMETIC, f"item {index} of this tuple, {items[index]}, is not a finite 32-bit real"
        )
    return items


def _as_it_is(value: Value) -> Value:
    return value


def _as_comparable(value: Value, help: str = "compare tuples item by item") -> bool | Number:
    if isinstance(value, np.ndarray):
        raise wrong_type("a number or a Boolean", value, help)
    return value


def _as_item(value: Value) -> Value:
    return _as_comparable(value, "a tuple cannot hold another; a tuple's name needs no brackets round it")
