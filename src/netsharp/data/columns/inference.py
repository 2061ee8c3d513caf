"""Inferring the columns' final types, once all their cells have been seen."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from netsharp.data.cells.dates import are_dates_in_digits, are_serials
from netsharp.data.columns.codes import apply_codes
from netsharp.data.columns.converter import Converter
from netsharp.data.columns.free_text import FreeTextReader
from netsharp.data.columns.heuristics import are_codes, is_code_name, is_date_name, numeric_ids
from netsharp.data.columns.text import TextReader
from netsharp.data.columns.values import NumberReader, ValueReader
from netsharp.data.header import Header
from netsharp.data.schema import NUMBER, Column
from netsharp.data.selection import Selection
from netsharp.errors import Message, NetsharpError, NoColumnsError, Place
from netsharp.graph.node import Array
from netsharp.wording import counted, listed


@dataclass
class InferredColumns:
    """The columns' types, and the notes on them for the user."""

    columns: dict[int, Column] = field(default_factory=dict)
    """Each column's type by its position in the table. Those that are set aside are left out."""
    notes: list[str] = field(default_factory=list)


def disguised_columns(
    converter: Converter, header: Header, selection: Selection, features: Array
) -> dict[int, Column]:
    """Find the columns that only look like numbers: codes such as 02134, and dates such as 20240301.

    A frame that holds its labels is read as its file would be. In an X that comes with a separate y, as an
    estimator's does, a column of a numeric type is always numbers.
    """
    found, is_guessed = {}, header.is_file or bool(selection.labels)
    for index, position in enumerate(selection.features):
        reader = converter.readers.get(position)
        if position in converter.columns or not isinstance(reader, NumberReader | None):
            continue
        is_so_named = is_guessed and is_code_name(header.names[position])
        may_be_codes = is_so_named or (reader and reader.is_padded)
        may_be_dates = is_guessed and reader and reader.column.origin
        may_be_serials = is_guessed and is_date_name(header.names[position])
        if not (may_be_codes or may_be_dates or may_be_serials) or not converter.has_values(index):
            continue
        values = converter.numbers(features, index)
        assert values is not None
        is_bare = not (reader and (reader.column.unit or reader.column.thousands))
        if (may_be_dates and are_dates_in_digits(values)) or (
            may_be_serials and is_bare and are_serials(values)
        ):
            found[position] = Column("date")
        elif may_be_codes and are_codes(values, is_so_named):
            found[position] = Column("category")
    return found


def infer_columns(
    converter: Converter, header: Header, positions: Sequence[int], features: Array
) -> InferredColumns:
    """Settle each column's type, and set IDs and free text aside. Categories get their codes in place."""
    learned, empty = InferredColumns(), []
    tables: dict[int, Array] = {}
    ids = set(numeric_ids(features, [header.names[at] for at in positions])) if len(positions) > 1 else set()
    for index, position in enumerate(positions):
        reader = converter.readers.get(position)
        if isinstance(reader, TextReader):
            outcome = reader.finish()
            if outcome.column:
                learned.columns[position] = outcome.column
                tables |= {} if outcome.codes is None else {index: outcome.codes}
            elif reader.declared:
                raise NetsharpError(header.place(position), f" can't be a category: {outcome.remark}")
            else:
                option = header.option("text" if outcome.holds == "words" else "category", position)
                advice = header.advice(option, otherwise="make it a categorical")
                if outcome.holds == "photos":
                    advice = "leave out the other columns, and the model learns from the photos"
                learned.notes.append(_set_aside(header, position, outcome.remark or "", advice))
            continue
        if isinstance(reader, FreeTextReader):
            learned.columns[position] = Column("text")
            continue
        column = reader.column if reader else NUMBER
        if isinstance(reader, NumberReader) and column.is_percentage:
            _refuse_early_misfits(reader, features[:, index], header.place(position))
        if index in ids and column.kind == "number" and not column.words_are_gaps:
            advice = header.advice(header.option("number", position), otherwise="rename it")
            learned.notes.append(
                _set_aside(header, position, "its name and its values are those of an ID", advice)
            )
        elif not converter.has_values(index):
            learned.columns[position] = replace(column, words_are_gaps=True)
            empty.append(header.names[position])
        else:
            learned.columns[position] = column
        if isinstance(reader, ValueReader) and reader.words:
            words = listed([word for word in reader.words if word])
            cells = counted(reader.words.total(), "cell")
            learned.notes.append(f"{header.describe(position)}: read {cells} as missing, such as {words}")
    if not learned.columns:
        reasons = [part for note in learned.notes[:3] for part in ("; ", note)]
        raise NoColumnsError(f"{header.origin} has no column to learn from: ", *reasons[1:])
    if empty:
        learned.notes.append(f"these columns are empty, so nothing is learned from them: {listed(empty)}")
    apply_codes(features, tables)
    return learned


def _set_aside(header: Header, position: int, reason: str, advice: str) -> Message:
    return Message(f"set aside {header.describe(position)}: {reason}; to use it, ", advice)


def _refuse_early_misfits(reader: NumberReader, features: Array, place: Place) -> None:
    """Check a column of percentages again, since bare numbers may have come before the first."""
    values = features.astype(np.float64) + reader.column.origin
    for value in values[reader.unit.misfits(values, None)[:1]]:
        raise NetsharpError(place, f": {reader.unit.fault(f'{value:g}')}")
