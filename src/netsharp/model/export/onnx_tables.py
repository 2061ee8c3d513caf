"""A table's columns as ONNX inputs, and the operators that turn them into a model's features.

ONNX can look text up and match it with a pattern, but can't tidy it. So the usual spellings of each category
are listed, with their codes. Patterns find every other spelling that `categories.matcher` would see past, and
those are refused. What is left is unseen, for the model as well.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from math import nan
from typing import Any

import numpy as np

from netsharp.backends.onnx.functions import cast, elementwise, select
from netsharp.backends.onnx.layout import concat
from netsharp.backends.onnx.values import Value, apply, constant, input_value
from netsharp.backends.onnx.writer import Names
from netsharp.data.cells.categories import lookups, matcher
from netsharp.data.schema import UNSEEN, Column
from netsharp.graph import BATCH
from netsharp.model.schema import Schema
from netsharp.model.tensors import INPUT

_MIXED_CASE_GAPS = ("NaN", "NaT")
_SPACE = r"[\t-\r\x1c-\x1f\x85\pZ]"
"""What `str.split` splits at, in the syntax of RE2, which ONNX uses."""
_WHOLE_NUMBER = re.compile("-?[0-9]+")
_LONGEST_PATTERN = 10_000
"""The most bytes in a pattern. RE2 has a fixed budget for each, and beyond it turns slow and logs errors."""
_LAST_WITH_FORMS = 0x2FFFF
"""No later character has a lower case or a decomposition."""


def is_word(column: Column) -> bool:
    return column.kind in ("category", "boolean")


def is_matrix(schema: Schema) -> bool:
    """Whether the export takes one matrix, and not an input for each column."""
    numbers = schema.is_plain or not (schema.text_positions or any(map(is_word, schema.all_columns)))
    return schema.feature_names is None and numbers


def table_inputs(schema: Schema) -> tuple[list[Value], Value, dict[int, Value]]:
    """Gives the inputs, the features, and for each text input's position which of its cells are misread."""
    columns = schema.all_columns
    if is_matrix(schema):
        matrix = input_value(INPUT, (BATCH, len(columns)), np.float32 if schema.is_plain else np.float64)
        return [matrix], _from_origins(matrix, columns), {}
    names = schema.feature_names or [f"x{position}" for position in range(schema.feature_count)]
    inputs = list(map(_input, input_names(names, schema), columns))
    features = list(map(_feature, inputs, columns))
    misread = {at: _are_misread(inputs[at], features[at], x) for at, x in enumerate(columns) if is_word(x)}
    return inputs, concat(features, 1).named("features"), misread


def _input(name: str, column: Column) -> Value:
    if column.kind == "text":
        return input_value(name, (BATCH, f"{name}_hashes"), np.int64)
    return input_value(
        name, (BATCH, 1), object if is_word(column) else np.float32 if column.is_plain else np.float64
    )


def _feature(x: Value, column: Column) -> Value:
    if column.kind == "text":  # the graph reads its scores, so any number will do
        return cast(apply("ReduceMax", x, shape=(BATCH, 1), axes=[1]), np.float32)
    return _codes_of(x, column) if is_word(column) else _from_origins(x, [column])


def input_names(names: Sequence[str], schema: Schema) -> list[str]:
    """Each input keeps its name, unless an output has it, or it is empty, or a runtime would cut it short."""
    reserved = (*(y.name for y in schema.graph_outputs), "")
    free = Names([*names, *reserved])
    return [
        free.new(f"{name.replace(chr(0), '')}_input") if name in reserved or "\0" in name else name
        for name in names
    ]


def _from_origins(x: Value, columns: Sequence[Column]) -> Value:
    if any(origins := [column.origin for column in columns]):
        x = elementwise("Sub", x, constant(origins, np.float64, f"{x.name}/origin"))
    return cast(x, np.float32)


def _codes_of(text: Value, column: Column) -> Value:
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


def _are_misread(text: Value, codes: Value, column: Column) -> Value:
    """Whether each cell is a spelling that the model would know, but that the export's list lacks."""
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
        """A pattern for every spelling that tidies to the name. Several accents make it looser."""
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
        """A pattern for a letter: a first character, and then any others for the parts that it lacks."""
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
