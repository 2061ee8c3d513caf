"""What the machine code, its header and its C# class agree on, and how a user's text is written in them."""

import json
import re
import unicodedata
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from math import prod
from pathlib import Path
from typing import Literal, NamedTuple

from netsharp.data.dataset import FEATURES, TensorSpec
from netsharp.data.schema import Column
from netsharp.forking import cached_property
from netsharp.model.schema import Schema
from netsharp.model.stored_schema import schema_to_json
from netsharp.wording import printable

MARK = "Written by netsharp export, which replaces this file while this line is here."
_RELIED_ON = ("position", "kind", "categories", "origin", "unit")
"""The facts about a column that the header and the C# class state."""

_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t char8_t class
co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue
contract_assert decltype default delete do double dynamic_cast else enum explicit export extern false float
for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private
protected public register reinterpret_cast requires restrict return short signed sizeof static static_assert
static_cast struct switch template this thread_local throw true try typedef typeid typename typeof
typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq
"""
_MACROS = """
cdecl complex emit errno far foreach forever hyper i386 imaginary interface linux math_errhandling near
noreturn pascal signals slots small stderr stdin stdout sun unix
"""
"""The macros in lower case that compilers, their usual headers and Qt define."""
_NOT_PARAMETERS = """
abstract as base byte checked decimal event finally fixed implicit in int32_t internal is lock memory null
object out override params readonly ref sbyte scratch scratch_bytes sealed size_t stackalloc status string
uint uint8_t ulong unchecked unsafe ushort
"""
"""C#'s further keywords, and the names that a function which predicts has other uses for."""
_OBJECT_MEMBERS = "Equals Finalize GetHashCode GetType MemberwiseClone ReferenceEquals ToString"
_LONGEST_NAME = 60


class Fault(IntEnum):
    """What a prediction returns in place of a class."""

    BAD_INPUT = -1
    OVERFLOW = -2
    SMALL_SCRATCH = -3


@dataclass(frozen=True)
class Field:
    """A member of the struct or the class that holds a table's row."""

    name: str
    """The column's name, as the user wrote it."""
    column: Column

    @property
    def holds(self) -> Literal["float", "double", "text"]:
        if self.column.kind in ("category", "text"):
            return "text"
        return "float" if self.column.is_plain else "double"

    @property
    def unit_remark(self) -> str:
        if self.column.is_percentage:
            return f": a share up to {self.column.reach:g}, with 0.12 for 12%"
        return f": in {self.column.unit}" if self.column.unit else ""


class Parameter(NamedTuple):
    """An array that the function which predicts reads or writes. It holds one row, flat and row-major."""

    name: str
    """Its identifier, in C and C# alike."""
    spec: TensorSpec
    macro: str
    """The end of the name that the header gives to its size."""

    @property
    def size(self) -> int:
        return prod(self.spec.shape)

    @property
    def remark(self) -> str:
        """Its shape, for a comment."""
        return f": {list(self.spec.shape)}" + ", each 0 or 1" * (self.spec.dtype == "bool")


@dataclass(frozen=True)
class Interface:
    prefix: str
    """The start of every symbol."""
    schema: Schema
    checks_indices: bool = False
    """Whether the inputs index a table, which they may miss."""

    @cached_property
    def fields(self) -> list[Field]:
        """The fields of a row. Photos, tensors and plain numbers without names have none."""
        schema = self.schema
        if schema.image or (schema.feature_names is None and schema.is_plain):
            return []
        names = schema.feature_names or [f"column {n + 1}" for n in range(schema.feature_count)]
        return list(map(Field, names, schema.all_columns))

    @cached_property
    def _parameters(self) -> list[Parameter]:
        schema = self.schema
        features = TensorSpec(FEATURES, (schema.feature_count,), "uint8" if schema.image else "float32")
        answer = TensorSpec(schema.per_class if schema.classes else "values", (schema.answer_size,))
        answers = [answer, *(TensorSpec(name, answer.shape) for name in schema.bound_names)]
        inputs = schema.inputs if schema.takes_tensors else [features, *schema.graph_inputs[1:]]
        specs = [*inputs, *(schema.outputs or answers)]
        names = c_names((x.name for x in specs), are_parameters=True)
        macros = [f"{name.upper()}_SIZE" for name in names]
        if not schema.takes_tensors:
            macros[0] = "FEATURES"
        if schema.task:
            macros[-len(answers)] = "CLASSES" if schema.classes else "TARGETS"
        return list(map(Parameter, names, specs, macros))

    @property
    def inputs(self) -> list[Parameter]:
        """The graph's inputs. A table's are its features, and the scores of any text."""
        return self._parameters[: len(self.schema.graph_inputs)]

    @property
    def outputs(self) -> list[Parameter]:
        """The arrays that a prediction fills. A classifier's choice of class is the function's result."""
        return self._parameters[len(self.schema.graph_inputs) :]

    @property
    def takes_features(self) -> bool:
        """Whether `predict` takes the graph's own inputs. If not, `predict_features` takes them."""
        return not (self.fields or self.schema.image)

    @property
    def bad_input(self) -> str:
        """What BAD_INPUT means for this model."""
        schema, index = self.schema, ", or an index is outside its table" * self.checks_indices
        if schema.image:
            return f"the photo's size or stride is out of range{index}"
        gap, percentage = (
            " or NAN" * (not schema.takes_gaps),
            ", or 12% is given as 12" * bool(schema.percentages),
        )
        return f"a number is infinite{gap}{percentage}{index}"

    @property
    def has_categories(self) -> bool:
        return any(field.column.kind == "category" for field in self.fields)

    @property
    def signature(self) -> int:
        """A checksum of what a caller relies on, which tells a library from one that doesn't fit it.

        It leaves out what training only measured or noted, so that training again needn't change it.
        """
        described = schema_to_json(self.schema)
        for key in ("ranges", "background", "false_alarms", "learned_photos"):
            described["features"].pop(key, None)
        for key in ("largest", "metric", "positive", "threshold", "factors"):
            described["label"].pop(key, None)
        columns = described["features"].get("columns", ())
        relied_on = ({key: x[key] for key in x if key in _RELIED_ON} for x in columns)
        described["features"]["columns"] = [entry for entry in relied_on if len(entry) > 1]
        return zlib.crc32(json.dumps(described).encode()) >> 1


def symbol_prefix(path: Path) -> str:
    """The start of every exported symbol. As linkers do, this reads libchurn.so as the library churn."""
    is_library = path.suffix.lower() in (".so", ".dylib")
    stem = path.stem.removeprefix("lib") if is_library and path.stem[3:4].isalpha() else path.stem
    name = _snake_case(stem)
    if not _without_accents(stem).isascii():  # what was dropped may be all that tells two models apart
        name = f"{name or 'model'}_{zlib.crc32(stem.encode(errors='surrogatepass')):08x}"
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def c_names(texts: Iterable[str], are_parameters: bool = False) -> list[str]:
    """Distinct identifiers in snake case. Those of parameters are valid in C# too."""
    names = [_snake_case(text) or str(number) for number, text in enumerate(texts, 1)]
    names = [name if name[0].isalpha() else f"column_{name}" for name in names]
    reserved = {*_KEYWORDS.split(), *_MACROS.split(), *_NOT_PARAMETERS.split() * are_parameters}
    return _distinct([f"{name}_" if name in reserved else name for name in names], set())


def csharp_names(texts: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Distinct identifiers in Pascal case. None can be a keyword, since those are all in lower case."""
    names = [pascal_case(text) or str(number) for number, text in enumerate(texts, 1)]
    names = [name if name[0].isalpha() else f"Column{name}" for name in names]
    return _distinct(names, {*taken, *_OBJECT_MEMBERS.split()})


def pascal_case(text: str) -> str:
    def is_kept(char: str) -> bool:
        return char <= "\uffff" and (char.isalpha() or unicodedata.category(char) in ("Nd", "Mn", "Mc"))

    words = "".join(char if is_kept(char) else " " for char in unicodedata.normalize("NFC", text)).split()
    return "".join(word[0].upper() + word[1:] for word in words)[:_LONGEST_NAME]


def _without_accents(text: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))


def _snake_case(text: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _without_accents(text))
    return "_".join(re.findall(r"[a-z0-9]+", spaced.casefold()))[:_LONGEST_NAME].rstrip("_")


def _distinct(names: list[str], taken: set[str]) -> list[str]:
    """Number the names that are repeated or taken. The first to have a name keeps it."""
    result, wanted, counts = [], set(names), dict.fromkeys(names, 1)
    for name in names:
        new = name
        while new in taken or (new != name and new in wanted):
            counts[name] += 1
            new = f"{name.rstrip('_')}_{counts[name]}"
        taken.add(new)
        result.append(new)
    return result


def c_string(text: str) -> str:
    """A literal of UTF-8 bytes, in any source encoding. `??` is broken up, since it starts a trigraph."""
    data = re.sub(r'["\\]|(?<=\?)\?', r"\\\g<0>", text).encode(errors="surrogatepass")
    return '"' + "".join(chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}" for byte in data) + '"'


def c_remark(text: str) -> str:
    """Quote a user's text so that it can neither end a comment nor start one."""
    return '"' + re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", r"\\", printable(text)) + '"'


def csharp_string(text: str) -> str:
    def escaped(char: str) -> str:
        if char.isprintable():
            return f"\\{char}" if char in '"\\' else char
        return f"\\U{ord(char):08x}" if char > "\uffff" else f"\\u{ord(char):04x}"

    return '"' + "".join(map(escaped, text)) + '"'
