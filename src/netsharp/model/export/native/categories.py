"""Machine code that finds a category from UTF-8 text, by the rule of `data.cells.categories.matcher`.

It never copies the text. It hashes the spelling, as it is and in lower case, and searches a table for those.
A table of the few characters that can matter stands in for Unicode's: each adds what its parts would.
"""

import hashlib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import nan

import numpy as np

from netsharp.data.cells.categories import lookups
from netsharp.data.schema import UNSEEN, Column
from netsharp.llvm.builder import BYTE, INT, POINTER, REAL, WORD, Function, Value, Variable, constant
from netsharp.llvm.library import Library

_MULTIPLIER, _HASHES = 0x9E3779B97F4A7C15, 2**64
_CHANGING_CHARACTERS = range(0x80, 0x30000)
"""No character beyond these has a lower case or a decomposition, or is a space."""
_START, _SIGN, _DIGITS, _POINT, _ZEROS, _OTHER = range(6)
"""The states of an automaton that recognises a whole number such as 3.0, which counts as 3."""


def add_lookup(library: Library, columns: Sequence[Column]) -> str:
    """Add a function that takes a column's position, text or a null pointer, and where to put the code."""
    codes, names = _codes(columns)
    f = Function()
    position, text, result = f.parameter(INT), f.parameter(POINTER), f.parameter(POINTER)
    f.store(result, constant(nan, REAL))
    with f.when(f.binary("icmp ne", text, Value("null", POINTER))):
        f.store(result, constant(UNSEEN, REAL))
        table = library.constant(np.array([codes[key] for key in sorted(codes)], "<f4").tobytes())
        exact, lower = _hashes(f, library, text, _characters(names))
        for is_exact, spelled in ((False, lower), (True, exact)):  # the later find counts
            salt = f.convert("zext", f.add(f.add(position, position), is_exact), WORD)
            with _found(f, library, codes, f.add(f.multiply(spelled, _MULTIPLIER), salt)) as at:
                f.store(result, f.load(f.element_at(table, REAL, at), REAL))
    return library.add(f)


def _codes(columns: Sequence[Column]) -> tuple[dict[int, float], set[str]]:
    """Gives each category's code by the hash of its spelling, and all the text that was hashed."""
    codes: dict[int, float] = {}
    names = set()
    for position, column in enumerate(columns):
        if column.kind != "category":
            continue
        exact, loose = lookups(column)
        entries = [(False, _lower(name), code) for name, code in loose.items()]
        for name, code in exact.items():
            if loose[name.lower()] != code or "\u03c2" in name.lower() or "\u03c3" in name.lower():
                entries.append((True, _parts(name), code))
        for is_exact, name, value in entries:
            key = (_hash(name, 1) * _MULTIPLIER + 2 * position + is_exact) % _HASHES
            codes[key] = UNSEEN if key in codes else value
            names.add(name)
    return codes, names


def _parts(text: str) -> str:
    return unicodedata.normalize("NFD", text)


def _lower(text: str) -> str:
    """Lower the text's case, with one form for sigma, since the choice of its two depends on what follows."""
    return _parts(text.lower()).replace("\u03c2", "\u03c3")


def _unit(char: str) -> int:
    return int.from_bytes(char.encode(errors="surrogatepass"))


def _hash(text: str, total: int) -> int:
    for char in text:
        if unicodedata.combining(char):  # only added, since a letter's accents may come in any order
            total += int.from_bytes(hashlib.sha256(char.encode()).digest()[:8])
        else:
            total = total * _MULTIPLIER + _unit(char)
        total %= _HASHES
    return total


def _characters(names: Iterable[str]) -> dict[int, tuple[int, int, int]]:
    """Each character's factor for a hash, which is 0 for a space, and its exact and lower-case terms."""
    joined = "\n".join(names)
    joined += _lower(joined)
    alphabet, table = set(joined), {}
    for char in map(chr, _CHANGING_CHARACTERS):
        parts, lower = _parts(char), _lower(char)
        if char.isspace():
            table[_unit(char)] = 0, 0, 0
        elif alphabet.issuperset(lower) and (parts != char or lower != char or unicodedata.combining(char)):
            letters = [part for part in lower if not unicodedata.combining(part)]
            if len(letters) < 2 or lower in joined:  # Korean letters would make thousands of syllables
                table[_unit(char)] = pow(_MULTIPLIER, len(letters), _HASHES), _hash(parts, 0), _hash(lower, 0)
    return table


@contextmanager
def _found(
    f: Function, library: Library, keys: Iterable[int], key: Value, carrying: Sequence[Variable] = ()
) -> Iterator[Value]:
    """Emit a binary search. The block runs if the key is found, and gets its place among the sorted keys."""
    ordered = np.array(sorted(keys), "<u8")
    table = library.constant(ordered.tobytes())
    first, count = Variable(constant(0, INT)), Variable(constant(len(ordered), INT))
    with f.while_(lambda: f.compare("gt", count.value, 1), [first, count]):
        half = f.binary("lshr", count.value, 1)
        middle = f.add(first.value, half)
        is_later = f.binary("icmp ule", f.load(f.element_at(table, WORD, middle), WORD), key)
        first.value, count.value = f.select(is_later, middle, first.value), f.subtract(count.value, half)
    with f.when(f.compare("eq", f.load(f.element_at(table, WORD, first.value), WORD), key), carrying):
        yield first.value


def _hashes(
    f: Function, library: Library, text: Value, characters: Mapping[int, tuple[int, int, int]]
) -> list[Value]:
    table = library.constant(np.array([characters[unit] for unit in sorted(characters)], "<u8").tobytes())
    place, hashes = Variable(text), [Variable(constant(1)), Variable(constant(1))]
    whole, state, spaced = Variable(constant(1)), Variable(constant(_START, INT)), Variable(constant(0, INT))
    with f.while_(lambda: f.compare("gt", _byte(f, place), 0), [place, *hashes, whole, state, spaced]):
        unit = _next_unit(f, place)
        is_space = f.binary("or", _between(f, unit, "\t", "\r"), _between(f, unit, "\x1c", " "))
        lower = f.select(_between(f, unit, "A", "Z"), f.add(unit, ord("a") - ord("A")), unit)
        effect = [
            f.select(is_space, constant(0), _MULTIPLIER),
            *(f.convert("zext", x, WORD) for x in (unit, lower)),
        ]
        factor, *terms = carried = list(map(Variable, effect))
        is_foreign = f.binary("icmp ugt", unit, 0x7F)
        with f.when(is_foreign, carried), _found(f, library, characters, effect[1], carried) as at:
            for number, variable in enumerate(carried):
                variable.value = f.load(f.element_at(table, WORD, f.add(f.multiply(at, 3), number)), WORD)
        follows_space = f.binary(
            "and", f.compare("gt", spaced.value, 0), f.compare("gt", state.value, _START)
        )
        spaced.value = f.convert("zext", f.compare("eq", factor.value, 0), INT)
        with f.when(f.compare("eq", spaced.value, 0), [*hashes, whole, state]):
            for total, term in zip(hashes, terms, strict=True):
                with_space = f.add(f.multiply(total.value, _MULTIPLIER), ord(" "))
                before = f.select(follows_space, with_space, total.value)
                total.value = f.add(f.multiply(before, factor.value), term.value)
            state.value = f.select(follows_space, constant(_OTHER, INT), _next_state(f, state.value, unit))
            whole.value = f.select(f.compare("eq", state.value, _DIGITS), hashes[0].value, whole.value)
    return [f.select(f.compare("eq", state.value, _ZEROS), whole.value, total.value) for total in hashes]


def _byte(f: Function, place: Variable) -> Value:
    return f.convert("zext", f.load(place.value, BYTE), INT)


def _next_unit(f: Function, place: Variable) -> Value:
    """Read the next character's bytes as one number."""
    unit = Variable(constant(0, INT))
    with f.do_while(lambda: _between(f, _byte(f, place), "\x80", "\xbf"), [unit, place]):
        unit.value = f.binary("or", f.binary("shl", unit.value, 8), _byte(f, place))
        place.value = f.element_at(place.value, BYTE, 1)
    return unit.value


def _between(f: Function, unit: Value, first: str, last: str) -> Value:
    return f.binary("icmp ule", f.subtract(unit, ord(first)), ord(last) - ord(first))


def _next_state(f: Function, state: Value, unit: Value) -> Value:
    moves = [
        (_START, _START, "--", _SIGN),
        (_START, _DIGITS, "09", _DIGITS),
        (_DIGITS, _DIGITS, "..", _POINT),
        (_POINT, _ZEROS, "00", _ZEROS),
    ]
    result = constant(_OTHER, INT)
    for first, last, chars, following in moves:
        applies = f.binary(
            "and", _between(f, state, chr(first), chr(last)), _between(f, unit, chars[0], chars[1])
        )
        result = f.select(applies, constant(following, INT), result)
    return result
