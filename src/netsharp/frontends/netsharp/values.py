"""Net#'s values, with their operators and functions. Arithmetic follows C#, but overflow is an error."""

import base64
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from netsharp.frontends.diagnostics import Code, Mistake
from netsharp.frontends.netsharp.limits import INTEGERS, MAX_DIMENSIONS, MAX_NODES
from netsharp.graph import Array, Shape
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


def describe(value: Value) -> str:
    type_name = _TYPE_NAMES[np.asarray(value).dtype.kind]
    if isinstance(value, np.ndarray):
        return f"a tuple of {counted(len(value), type_name)}"
    return f"the {type_name} {str(value).lower()}"


def wrong_type(wanted: str, value: Value, help: str | None = None) -> Mistake:
    return Mistake(Code.TYPE, f"expected {wanted}, found {describe(value)}", help)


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
        raise Mistake(Code.LIMIT, message)
    shape = tuple(int(size) for size in sizes)
    if min(shape) < 1:
        raise Mistake(Code.SIZE, f"a layer's size must be positive, but this is {list(shape)}")
    if math.prod(shape) > MAX_NODES:
        message = f"this layer has {math.prod(shape):,} nodes, over the limit of {MAX_NODES:,}"
        raise Mistake(Code.LIMIT, message)
    return shape


def in_range(number: Number) -> Number:
    if isinstance(number, int) and number not in INTEGERS:
        raise _integer_overflow()
    if not math.isfinite(number):
        raise Mistake(Code.ARITHMETIC, "the result is not a finite real number")
    return number


def arithmetic(symbol: str, left: Number, right: Number) -> Number:
    if symbol == "^":
        return in_range(_power(left, right))
    if symbol in _ARITHMETIC:
        return in_range(_ARITHMETIC[symbol](left, right))
    if right == 0:
        raise Mistake(Code.ARITHMETIC, "division by zero")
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
        raise Mistake(Code.ARITHMETIC, "an integer cannot be raised to a negative power", help)
    if abs(base) > 1 and exponent >= 64:  # refused before it is computed: 9^9^9 has 370 million digits
        raise _integer_overflow()
    return int(base**exponent)


def _integer_overflow() -> Mistake:
    return Mistake(Code.ARITHMETIC, "the result is beyond the limit of 64-bit integers")


def item_at(items: Array, index: int) -> Value:
    if not 0 <= index < len(items):
        help = f"its indices run from 0 to {len(items) - 1}"
        raise Mistake(Code.ARITHMETIC, f"there is no item {index} in {describe(items)}", help)
    item: Value = items[index].item()
    return item


def joined(pieces: Sequence[Value]) -> Array:
    """Makes a tuple of its items, some of which come as runs. Integers among reals become reals."""
    arrays = [np.atleast_1d(piece) for piece in pieces]
    if len({array.dtype == bool for array in arrays}) > 1:
        raise Mistake(Code.TYPE, MIXED_TUPLE)
    return _fitting_float32(np.concatenate(arrays))


def bit_test(number: int, bit: int) -> bool:
    if not 0 <= bit < 64:
        raise Mistake(Code.ARITHMETIC, f"there is no bit {bit}", "bits are numbered from 0 to 63")
    return bool(number >> bit & 1)


def floats_from_bytes(text: str) -> Array:
    help = "the string holds little-endian 32-bit reals, in base64"
    try:
        data = base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise Mistake(Code.TYPE, "this string is not base64", help) from None
    if not data or len(data) % 4:
        message = f"this string holds {counted(len(data), 'byte')}, and each real takes 4"
        raise Mistake(Code.TYPE, message, help)
    return _fitting_float32(np.frombuffer(data, "<f4")).astype(np.float64)


def _fitting_float32(items: Array) -> Array:
    """Refuses items that float32 cannot hold, since one infinite weight would spoil every prediction."""
    with np.errstate(all="ignore"):
        fits = np.isfinite(items.astype(np.float32))
    if not fits.all():
        index = int(fits.argmin())
        raise Mistake(
            Code.ARITHMETIC, f"item {index} of this tuple, {items[index]}, is not a finite 32-bit real"
        )
    return items
