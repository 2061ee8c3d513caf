"""The values of number and string literals."""

import math
import re
import sys

import numpy as np

from netsharp.frontends.netsharp.limits import INTEGERS
from netsharp.graph import Array

_INTEGER = re.compile(r"(?:0x(?P<hex>[0-9a-f]+)|(?P<decimal>[0-9]+))(?:ul?|lu?)?", re.IGNORECASE)
_REAL = re.compile(r"((?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:e[+-]?[0-9]+)?)[fd]?", re.IGNORECASE)

# At most 15 digits before the point, so that an integer passes through float64 unchanged.
_PLAIN = r"-?(?:[0-9]{1,15}(?:\.[0-9]++)?|\.[0-9]++)(?:[eE][+-]?[0-9]{1,3})?[fFdD]?"
# The upper bound keeps the regular expression's backtracking stack small.
NUMBER_RUN = re.compile(rf"{_PLAIN}(?:\s*+,\s*+{_PLAIN}){{3,4095}}(?=\s*+[,\]])", re.ASCII)
"""Neighbouring items of a tuple that are plain numbers. Trained weights come as millions of them."""
_WITHOUT_SUFFIXES = str.maketrans("", "", "fFdD")

_ESCAPE = re.compile(r"\\(?:(x[0-9a-fA-F]{1,4}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|(.))")
_ESCAPED = dict(zip("'\"\\0abfnrtv", "'\"\\\0\a\b\f\n\r\t\v", strict=True))


class BadLiteral(Exception):
    """Its arguments are a message and, if there is any, help."""


def number_value(text: str) -> int | float:
    if len(text) > 400:
        raise BadLiteral("this number has too many digits")
    if integer := _INTEGER.fullmatch(text):
        value = int(integer["hex"], 16) if integer["hex"] else int(integer["decimal"])
        if value not in INTEGERS:
            raise BadLiteral("this integer does not fit in 64 bits")
        return value
    if real := _REAL.fullmatch(text):
        if math.isinf(float(real[1])):
            raise BadLiteral("this number is too large for a real")
        return float(real[1])
    message = f"`{text}` is not a number"
    if re.fullmatch(r"[0-9]+\.", text):
        raise BadLiteral(message, f"a dot needs a digit after it: `{text}0`")
    if re.fullmatch(r"[0-9]+(x[0-9]+)+", text):
        raise BadLiteral(message, f"commas separate dimensions: `{text.replace('x', ', ')}`")
    raise BadLiteral(message)


def number_run_value(text: str) -> Array:
    """The numbers in a match of NUMBER_RUN: int64 if all are integers, otherwise float64."""
    numbers = np.fromstring(text.translate(_WITHOUT_SUFFIXES), sep=",")
    return numbers if re.search("[.eEfFdD]", text) else numbers.astype(np.int64)


def string_value(text: str) -> str:
    if text.startswith("@"):
        return text[2:-1].replace('""', '"')
    return _ESCAPE.sub(_unescape, text[1:-1])


def _unescape(escape: re.Match[str]) -> str:
    code, letter = escape.groups()
    if code and int(code[1:], 16) <= sys.maxunicode:
        return chr(int(code[1:], 16))
    if letter in _ESCAPED:
        return _ESCAPED[letter]
    raise BadLiteral(f"`{escape[0]}` is not an escape", "a backslash is written `\\\\`")
