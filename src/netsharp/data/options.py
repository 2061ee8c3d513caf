"""The options for reading data: the user's choices, and what a trained model expects."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from netsharp.data.schema import Column, Kind, Ranges, Source
from netsharp.options import DateOrder, Reading, picked

DEFAULT_LABEL = "label"
_CHARACTERS: dict[str | None, str] = {
    "point": ".",
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "pipe": "|",
    "space": " ",
}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file or a frame. The defaults suit training."""

    label: str | None = None
    """The label's column as the user gave it: a name, or a position counted from 1."""
    ignore: tuple[str, ...] = ()
    labelled: bool = True
    """False for prediction, which doesn't read labels even if the file has them."""
    label_names_classes: bool = False
    """Whether labels such as 10% keep their spelling, or become numbers."""
    keep: tuple[str, ...] = ()
    split_by: str | None = None
    kinds: tuple[tuple[str, Kind], ...] = ()
    """Columns whose kind is not to be guessed."""
    finds_text: bool = False
    """Whether a column of sentences is read as text. Otherwise it is set aside."""
    other_labels: tuple[str, ...] = ()
    """The further label columns, where several numbers are predicted."""
    earlier: tuple[Source, tuple[Column, ...]] | None = None
    """How the run that is being resumed read the same table, which another release may do otherwise."""

    # How the file is written. None leaves it to be learned from the file.
    decimal_mark: str | None = None
    date_order: DateOrder | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    encoding: str | None = None

    model_width: int | None = None
    """How many features a model takes. With it, nothing about the columns is guessed."""
    model_features: tuple[str, ...] | None = None
    """The names that it was trained on, to be delivered in this order."""
    model_columns: tuple[Column, ...] | None = None
    """The kinds that it expects, and the categories to number by. Without them, gaps are refused."""
    model_takes_gaps: bool = True
    model_source: Source | None = None
    model_ranges: Ranges | None = None
    model_inputs: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """The names and shapes of a CNTK network's inputs, whose values make a row in this order."""
    model_label: str | None = None
    model_classes: tuple[str, ...] | None = None


def columns_for(options: Mapping[str, Any], labelled: bool = True) -> ReadOptions:
    """Check and take those of the user's options that concern reading."""
    given = picked(Reading, options)
    kinds: tuple[Kind, ...] = ("number", "category", "date", "text")
    return ReadOptions(
        next(iter(given.label), None),
        tuple(given.ignore),
        labelled,
        keep=tuple(given.keep),
        split_by=given.split_by,
        kinds=tuple((name, kind) for kind in kinds for name in getattr(given, kind)),
        other_labels=tuple(given.label[1:]),
        decimal_mark=_CHARACTERS.get(given.decimal),
        date_order=given.date_order,
        separator=_CHARACTERS.get(given.separator),
        header=given.header,
        sheet=given.sheet,
        encoding=given.encoding,
    )


def folded(name: str) -> str:
    """Give a name's spelling without regard to letter case, spacing and Unicode forms."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
