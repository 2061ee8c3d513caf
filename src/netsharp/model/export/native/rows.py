"""Code that turns the header's struct into features. It follows tables, so a wide row makes no more code."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from netsharp.llvm.builder import BYTE, INT, POINTER, REAL, Function, Value, constant
from netsharp.llvm.library import Library
from netsharp.llvm.target import round_up
from netsharp.model.export.native.interface import Field


def field_offsets(fields: Sequence[Field], pointer_bytes: int) -> list[int]:
    """As C lays them out on every supported target."""
    offsets, end = [], 0
    for field in fields:
        size = {"float": 4, "double": 8, "text": pointer_bytes}[field.holds]
        offsets.append(round_up(end, size))
        end = offsets[-1] + size
    return offsets


def add_row_reader(library: Library, fields: Sequence[Field], lookup: str | None) -> str:
    """A function of the row and of the features."""
    f = Function()
    row, features = f.parameter(POINTER), f.parameter(POINTER)
    offsets = field_offsets(fields, library.target.pointer_bytes)

    @contextmanager
    def each(positions: list[int]) -> Iterator[tuple[Value, Value, Value]]:
        """A field's number among these, its position among all, and its address."""
        tables = [np.array(numbers, "<i4") for numbers in (positions, [offsets[at] for at in positions])]
        with f.loop(len(positions), start=constant(0, INT)) as number:
            position, offset = (
                f.load(f.element_at(library.constant(table.tobytes()), INT, number), INT) for table in tables
            )
            yield number, position, f.element_at(row, BYTE, offset)

    floats, doubles, texts = (
        [at for at, field in enumerate(fields) if field.holds == kind] for kind in ("float", "double", "text")
    )
    if floats:
        with each(floats) as (_, position, field):
            f.store(f.element_at(features, REAL, position), f.load(field, REAL))
    if doubles:
        pieces = np.array([_pieces(fields[at].column.origin) for at in doubles], "<f4")
        with each(doubles) as (number, position, field):
            origin = f.element_at(library.constant(pieces.tobytes()), REAL, f.multiply(number, 3))
            f.store(f.element_at(features, REAL, position), _difference(f, field, origin))
    if lookup:
        with each(texts) as (_, position, field):
            f.invoke(lookup, position, f.load(field, POINTER), f.element_at(features, REAL, position))
    return library.add(f)


def _pieces(number: float) -> list[float]:
    """Its first 21 bits, the next 16 and the last 16."""
    fraction, exponent = math.frexp(number)
    top, more = (math.ldexp(math.trunc(math.ldexp(fraction, bits)), exponent - bits) for bits in (21, 37))
    return [top, more - top, number - more]


def _difference(f: Function, double: Value, origin: Value) -> Value:
    """A float64 less the origin, piece by piece in float32, since a microcontroller has no more."""
    low, high = (f.load(f.element_at(double, INT, word), INT) for word in (0, 1))
    fraction, sign = f.binary("and", high, 0xFFFFF), f.binary("and", high, -(2**31))
    exponent = f.subtract(f.binary("and", f.binary("lshr", high, 20), 0x7FF), 1023 - 127)
    power = f.convert("bitcast", f.binary("or", f.binary("shl", f.maximum(exponent, 0), 23), sign), REAL)
    bits = {20: f.add(fraction, 1 << 20), 36: f.binary("lshr", low, 16), 52: f.binary("and", low, 0xFFFF)}
    a, b, c = (
        f.subtract(
            f.multiply(f.multiply(f.convert("sitofp", piece, REAL), 2.0**-shift), power),
            f.load(f.element_at(origin, REAL, number), REAL),
        )
        for number, (shift, piece) in enumerate(bits.items())
    )
    rounded = f.add(a, b)
    total = f.add(rounded, f.add(f.subtract(b, f.subtract(rounded, a)), c))  # with what rounding lost
    has_fraction = f.binary("icmp ne", f.binary("or", fraction, low), 0)
    is_nan = f.binary("and", f.compare("eq", exponent, 0x7FF - 1023 + 127), has_fraction)
    return f.select(
        f.compare("lt", exponent, 255), total, f.select(is_nan, constant(math.nan, REAL), math.inf)
    )
