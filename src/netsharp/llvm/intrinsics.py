"""The graph's scalar functions as instructions. None calls a library, so any target can run them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from netsharp.llvm.builder import BIT, BYTE, DOUBLE, INT, REAL, WORD, Function, Value, constant, type_name

ELEMENTS: dict[str, str] = {"float32": REAL, "int32": INT, "uint8": BYTE, "bool": BIT}

_LN2_HIGH = 0.693359375  # so few bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_PI_HIGH = 3.140625


class _Format(NamedTuple):
    integer: str
    """The integer type of the same size."""
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {REAL: _Format(INT, 23, 127, 7, 5), DOUBLE: _Format(WORD, 52, 1023, 13, 10)}


def _polynomial(f: Function, x: Value, coefficients: Sequence[float]) -> Value:
    total = constant(coefficients[-1], x.element)
    for coefficient in reversed(coefficients[:-1]):
        total = f.add(f.multiply(x, total), coefficient)
    return total


def _exp(f: Function, x: Value) -> Value:
    real, (integer, fraction_bits, bias, terms, _) = x.element, _FORMATS[x.element]
    # At these ends the power of two below is 0 and infinity. NaN passes both.
    end = round(bias * math.log(2))
    x = f.minimum(constant(end + 1, real), f.maximum(constant(-end, real), x))
    # Adding this leaves the nearest integer, as a biased exponent, in the low bits.
    rounder = 1.5 * 2**fraction_bits + bias
    rounded = f.add(f.multiply(x, 1 / math.log(2)), rounder)
    exponent = f.subtract(rounded, rounder)
    rest = f.add(f.multiply(exponent, -_LN2_LOW), f.add(f.multiply(exponent, -_LN2_HIGH), x))
    power = f.convert("bitcast", f.binary("shl", f.convert("bitcast", rounded, integer), fraction_bits), real)
    return f.binary("fmul", _polynomial(f, rest, [1 / math.factorial(n) for n in range(terms)]), power)


def _log(f: Function, x: Value) -> Value:
    real, (integer, fraction_bits, bias, _, terms) = x.element, _FORMATS[x.element]
    bits = f.convert("bitcast", x, integer)
    sqrt_half = ((bias - 1) << fraction_bits) + int((math.sqrt(2) - 1) * 2**fraction_bits)
    exponent = f.binary("ashr", f.subtract(bits, sqrt_half), fraction_bits)
    mantissa = f.convert("bitcast", f.subtract(bits, f.binary("shl", exponent, fraction_bits)), real)
    ratio = f.binary("fdiv", f.subtract(mantissa, 1), f.add(mantissa, 1))
    series = _polynomial(f, f.multiply(ratio, ratio), [2 / (2 * n + 1) for n in range(terms)])
    exponent = exponent if integer == INT else f.convert("trunc", exponent, INT)
    result = f.add(f.multiply(f.convert("sitofp", exponent, real), math.log(2)), f.multiply(ratio, series))
    result = f.select(f.compare("lt", x, math.inf), result, x)
    result = f.select(f.compare("eq", x, 0), constant(-math.inf, real), result)
    return f.select(f.compare("lt", x, 0), constant(math.nan, real), result)


def _tanh(f: Function, x: Value) -> Value:
    far = f.subtract(constant(1, REAL), f.binary("fdiv", constant(2, REAL), f.add(_exp(f, f.add(x, x)), 1)))
    square = f.multiply(x, x)
    # Near zero that difference loses its relative precision.
    near = f.multiply(x, _polynomial(f, square, [1, -1 / 3, 2 / 15, -17 / 315]))
    return f.select(f.compare("lt", square, 1 / 16), near, far)


def _floor(f: Function, x: Value) -> Value:
    whole = f.convert("sitofp", f.pure(f"freeze {f.convert('fptosi', x, INT)}", INT, x.lanes), REAL)
    below = f.select(f.compare("gt", whole, x), f.subtract(whole, 1), whole)
    return f.select(f.compare("lt", f.intrinsic("fabs", x), 2**23), below, x)


def _wave(f: Function, x: Value, is_cosine: bool) -> Value:
    """The sine or cosine, from the distance to the nearest zero. It is good to 1e-6 for x below 1e4."""
    half_turns = f.multiply(x, 1 / math.pi)
    rounded = f.binary("fadd", f.add(half_turns, 0.5) if is_cosine else half_turns, 1.5 * 2**23)
    zero = f.binary("fsub", rounded, 1.5 * 2**23)
    zero = f.subtract(zero, 0.5) if is_cosine else zero
    rest = f.add(f.multiply(zero, _PI_HIGH - math.pi), f.add(f.multiply(zero, -_PI_HIGH), x))
    # This keeps a huge x's result bounded.
    rest = f.minimum(constant(2, REAL), f.maximum(constant(-2, REAL), rest))
    series = _polynomial(f, f.multiply(rest, rest), [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)])
    sign = f.binary("shl", f.convert("bitcast", rounded, INT), 31)
    return f.convert(
        "bitcast", f.binary("xor", f.convert("bitcast", f.multiply(rest, series), INT), sign), REAL
    )


def _negate(f: Function, x: Value) -> Value:
    return f.pure(f"fneg {x}", REAL, x.lanes) if x.element == REAL else f.subtract(constant(0, INT), x)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": Function.add,
    "subtract": Function.subtract,
    "multiply": Function.multiply,
    "divide": lambda f, a, b: f.binary("fdiv", a, b),
    "negate": _negate,
    "maximum": Function.maximum,
    "minimum": Function.minimum,
    "abs": lambda f, x: f.intrinsic("fabs", x),
    "exp": _exp,
    "log": _log,
    "sqrt": lambda f, x: f.intrinsic("sqrt", x),
    "tanh": _tanh,
    "sin": lambda f, x: _wave(f, x, is_cosine=False),
    "cos": lambda f, x: _wave(f, x, is_cosine=True),
    "floor": _floor,
    "xor": lambda f, a, b: f.binary("xor", a, b),
    "shift_right": lambda f, a, b: f.binary("lshr", a, f.binary("and", b, 31)),
    "less": lambda f, a, b: f.compare("lt", a, b),
    "less_equal": lambda f, a, b: f.compare("le", a, b),
    "equal": lambda f, a, b: f.compare("eq", a, b),
    "and": lambda f, a, b: f.binary("and", a, b),
    "or": lambda f, a, b: f.binary("or", a, b),
    "not": lambda f, x: f.binary("xor", x, 1),
    "select": Function.select,
}


def cast(f: Function, x: Value, element: str) -> Value:
    if x.element == element:
        return x
    if element == BIT:
        return f.binary("fcmp une" if x.element == REAL else "icmp ne", x, 0)
    if x.element == REAL:
        result = Value("", element, x.lanes)
        name = f"llvm.fpto{'s' if element == INT else 'u'}i.sat.{result.suffix}.{x.suffix}"
        return f.pure(f.call(name, type_name(element, x.lanes), x), element, x.lanes)
    if element == REAL:
        if x.element == BIT:
            return f.select(x, constant(1, REAL), 0)
        return f.convert("sitofp", cast(f, x, INT), REAL)
    return f.convert("trunc" if x.element == INT else "zext", x, element)


def identity(reducer: str, element: str, lanes: int) -> Value:
    lowest, highest = (-math.inf, math.inf) if element == REAL else (-(2**31), 2**31 - 1)
    return constant({"add": 0, "maximum": lowest, "minimum": highest}[reducer], element, lanes)


def _exchange(f: Function, a: Value, b: Value, block: int) -> tuple[Value, Value]:
    """Swaps the odd blocks of `a` with the even blocks of `b`."""
    lanes = range(a.lanes)
    low = [a.lanes + lane - block if lane & block else lane for lane in lanes]
    high = [a.lanes + lane if lane & block else lane + block for lane in lanes]
    return f.shuffle(a, b, low), f.shuffle(a, b, high)


def transposed(f: Function, square: Sequence[Value]) -> list[Value]:
    """Transposes as many vectors as each has lanes, by shuffles."""
    rows = list(square)
    for block in (1 << level for level in range(len(rows).bit_length() - 1)):
        for row in range(len(rows)):
            if not row & block:
                rows[row], rows[row + block] = _exchange(f, rows[row], rows[row + block], block)
    return rows


def reduce_lanes(f: Function, reducer: str, square: Sequence[Value]) -> Value:
    """A vector whose lane i is the reduction of all the lanes of `square[i]`."""
    while block := len(square) // 2:
        pairs = (_exchange(f, square[row], square[row + block], block) for row in range(block))
        square = [FUNCTIONS[reducer](f, *pair) for pair in pairs]
    return square[0]
