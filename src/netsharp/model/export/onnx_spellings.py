"""A column's text in ONNX, which can look text up and match it with a pattern, but can't tidy it.

So the usual spellings are listed, with their codes. Patterns find every other spelling that
`categories.matcher` would see past, and those are refused. What is left is unseen, for the model as well.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from math import nan
from typing import Any

import numpy as np

from netsharp.backends.onnx.functions import elementwise, select
from netsharp.backends.onnx.values import Value, apply, constant
from netsharp.data.cells.categories import lookups, matcher
from netsharp.data.schema import UNSEEN, Column

_MIXED_CASE_GAPS = ("NaN", "NaT")
_SPACE = r"[\t-\r\x1c-\x1f\x85\pZ]"
"""What `str.split` splits at, in the syntax of RE2, which ONNX uses."""
_WHOLE_NUMBER = re.compile("-?[0-9]+")
_LONGEST_PATTERN = 10_000
"""In bytes. RE2 has a fixed budget of memory for each, and beyond it turns slow and logs errors."""
_LAST_WITH_FORMS = 0x2FFFF
"""No later character has a lower case or a decomposition."""


def codes_of(text: Value, column: Column) -> Value:
    exact, loose = lookups(column)
    words = [*exact, *sorted(loose.keys() - set(map(str.lower, exact))), *_MIXED_CASE_GAPS]
    spellings = [*(text for word in words for text in _usual_spellings(word)), *column.variants]
    match = matcher(column)
    codes = {spelling: float(code) for spelling in spellings if (code := match(spelling)) != UNSEEN}
    table: dict[str, Any] = {"keys_strings": list(codes), "values_floats": list(codes.values())}
    unknown = nan if column.kind == "boolean" else float(UNSEEN)
    looked_up = apply("LabelEncoder", text, dtype=np.float32, default_float=unknown, **table)
    return looked_up.named(f"{text.name}/code")


def _usual_spellings(word: str) -> Iterator[str]:
    for cased in dict.fromkeys([word, word.lower(), word.upper(), word.title(), word.capitalize()]):
        yield from (cased, f" {cased}", f"{cased} ")
    yield from (f" {word} ", unicodedata.normalize("NFD", word))
    if _WHOLE_NUMBER.fullmatch(word):
        yield f"{word}.0"


def are_misread(text: Value, codes: Value, column: Column) -> Value:
    """Whether the list lacks a cell that the model would know."""
    exact, loose = lookups(column)
    if column.kind == "boolean":  # its gaps and unknown words are both NaN
        is_unlisted = elementwise("IsNaN", codes, dtype=bool)
        names = [_alphabet(False).pattern(name) for name, code in loose.items() if code >= 0]
    else:
        is_unlisted = elementwise("Equal", codes, UNSEEN, dtype=bool)
        names = [_alphabet(False).pattern(name) for name, code in loose.items() if code != UNSEEN]
        names += [_alphabet(True).pattern(name) for name in exact if loose[name.lower()] == UNSEEN]
    groups = list(_in_groups(sorted(names)))  # RE2 merges neighbours that start alike
    if len(groups) > 1:  # then matching is slow enough to spare the listed cells
        text = select(is_unlisted, text, constant("", object))
    matches = [
        apply("RegexFullMatch", text, dtype=bool, pattern=f"{_SPACE}*(?:{'|'.join(some)}){_SPACE}*")
        for some in groups
    ]
    return elementwise("And", is_unlisted, reduce(lambda a, b: elementwise("Or", a, b), matches))


def _in_groups(patterns: Sequence[str]) -> Iterator[list[str]]:
    group: list[str] = []
    size = 0
    for pattern in patterns:
        if group and size + len(pattern.encode()) > _LONGEST_PATTERN:
            yield group
            group, size = [], 0
        group.append(pattern)
        size += len(pattern.encode())
    yield group


class _Alphabet:
    """Which characters can spell which letter, however its accents are stored, and perhaps in either case."""

    def __init__(self, keeps_case: bool) -> None:
        self._keeps_case = keeps_case
        self._spellers: dict[str, list[str]] = defaultdict(list)
        """The characters that aren't their own parts, by their first part."""
        self._joining: set[str] = set()
        """Parts that belong to the letter before, as accents and the vowels of Korean do."""
        for character in map(chr, range(_LAST_WITH_FORMS + 1)):
            if (parts := self._parts(character)) != character:
                self._spellers[parts[0]].append(character)
                self._joining.update(parts[1:])
        self._letter_pattern = cache(self._pattern_of_letter)

    def pattern(self, name: str) -> str:
        """It matches all that tidies to the name. With several accents on a letter, a little more."""
        words = ("".join(map(self._letter_pattern, self._letters(word))) for word in name.split())
        return f"{_SPACE}+".join(words) + (r"(?:\.0+)?" if _WHOLE_NUMBER.fullmatch(name) else "")

    def _parts(self, text: str) -> str:
        # A capital sigma has two lower cases, and its place in the word decides.
        cased = text if self._keeps_case else text.lower().replace("\u03c2", "\u03c3")
        return unicodedata.normalize("NFD", cased)

    def _letters(self, word: str) -> list[str]:
        letters: list[str] = []
        for part in self._parts(word):
            if letters and (part in self._joining or unicodedata.combining(part)):
                letters[-1] += part
            else:
                letters.append(part)
        return letters

    def _pattern_of_letter(self, letter: str) -> str:
        """A first character, and then characters for the parts that it lacks, in any order."""
        by_rest = defaultdict(list)
        for character in self._within(letter):
            parts = self._parts(character)
            if parts[0] == letter[0] or unicodedata.combining(letter[0]):
                by_rest["".join((Counter(letter) - Counter(parts)).elements())].append(character)
        ways = [
            _one_of(firsts) + (f"{_one_of(self._within(rest))}{{1,{len(rest)}}}" if rest else "")
            for rest, firsts in by_rest.items()
        ]
        return ways[0] if len(ways) == 1 else f"(?:{'|'.join(ways)})"

    def _within(self, parts: str) -> list[str]:
        """The characters that are made of some of these parts."""
        available = Counter(parts)
        candidates = (character for part in available for character in (part, *self._spellers.get(part, ())))
        return [character for character in candidates if Counter(self._parts(character)) <= available]


_alphabet = cache(_Alphabet)


def _one_of(characters: Sequence[str]) -> str:
    escaped = "".join(x if x.isalnum() or not x.isascii() else rf"\x{ord(x):02x}" for x in characters)
    return escaped if len(characters) == 1 else f"[{escaped}]"
