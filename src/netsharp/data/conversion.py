"""A block of cells becomes features: by a model's kinds, or else by those that the cells show."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import polars as pl

from netsharp.choices import DateOrder
from netsharp.data.dataset import narrowed
from netsharp.data.dates import are_mostly_dates
from netsharp.data.kinds import NUMBER, Column
from netsharp.data.numbers import are_numbers
from netsharp.data.recoding import NO_FILLS, TOO_LARGE, unseen_note
from netsharp.data.table import Block, Table, as_text
from netsharp.data.text_readers import CodeReader, TextReader
from netsharp.data.value_readers import DateReader, NumberReader, ValueReader, filled
from netsharp.errors import NetsharpError
from netsharp.graph.node import Array
from netsharp.wording import quoted

Reader: TypeAlias = ValueReader | TextReader | CodeReader

_SAMPLE_CELLS = 200


class Converter:
    """`columns` has what is settled, by position. With `learns`, the rest is guessed and categories are new.

    Plain numbers, which may be thousands of columns, have no reader and are converted all at once.
    """

    def __init__(
        self,
        table: Table,
        positions: Sequence[int],
        columns: Mapping[int, Column],
        learns: bool,
        date_order: DateOrder | None,
        allows_gaps: bool = True,
    ) -> None:
        self._table, self._positions, self._learns = table, positions, learns
        self._date_order, self._allows_gaps = date_order, allows_gaps
        self.columns = dict(columns)
        self.readers = {at: self._reader(at, column) for at, column in columns.items() if column != NUMBER}
        self._numbers_seen = [0] * len(positions)

    @property
    def as_text(self) -> set[int]:
        return {at for at, column in self.columns.items() if column.kind != "number"}

    def convert(self, block: Block) -> Array:
        """[rows, features], as bytes if all are plain numbers that fit."""
        columns: list[pl.Series | Array] = []
        for index, position in enumerate(self._positions):
            cells = block.cells[position]
            if position not in self.readers and cells.dtype.is_numeric():
                self._numbers_seen[index] += cells.count()
                columns.append(cells)
            elif reader := self.readers.get(position) or self._new_reader(index, cells):
                columns.append(reader.read(cells, block.where(position)))
                self._check(position, reader)
            else:
                columns.append(np.full(len(cells), np.nan))
        features = _side_by_side(columns)
        if features.dtype == np.uint8:
            return features
        self._refuse_unusable(features, block)
        is_plain = all(isinstance(reader, NumberReader) for reader in self.readers.values())
        return narrowed(features) if is_plain else features

    def settle_dates(self) -> dict[int, Column]:
        """Columns whose dates were read in doubt, with the order that showed later. Raises if none did."""
        dates = {at: reader for at, reader in self.readers.items() if isinstance(reader, DateReader)}
        shown = {reader.column.date_order for reader in dates.values() if not reader.is_text}
        settled = {}
        for position, reader in dates.items():
            if reader.doubt and not (reader.is_text and position not in self.columns):
                orders = [order for order in reader.orders if order in shown]
                if len(orders) != 1:
                    raise reader.doubt
                settled[position] = replace(reader.column, date_order=orders[0])
        return settled

    def has_values(self, index: int) -> bool:
        return bool(self._numbers_seen[index]) or self._positions[index] in self.readers

    @property
    def unseen_notes(self) -> tuple[str, ...]:
        unseen: dict[str, Counter[str]] = {
            self._table.header.describe(position): reader.unseen
            for position, reader in self.readers.items()
            if isinstance(reader, CodeReader) and reader.unseen
        }
        return (unseen_note(unseen),) if unseen else ()

    def _reader(self, position: int, column: Column) -> Reader:
        header = self._table.header
        if column.kind == "number":
            return NumberReader(column, header, position, self._table.mark, not self._learns)
        if column.kind == "date":
            column = replace(column, date_order=self._date_order or column.date_order)
            return DateReader(column, header, position)
        return TextReader(declared=True) if self._learns else CodeReader(column)

    def _new_reader(self, index: int, cells: pl.Series) -> Reader | None:
        """None as long as the column has only gaps."""
        position = self._positions[index]
        if not self._learns or position in self.columns or self._numbers_seen[index]:
            reader = self._reader(position, self.columns.get(position, NUMBER))
            assert isinstance(reader, NumberReader)
            reader.values = self._numbers_seen[index]
        elif cells.dtype in (pl.Categorical, pl.Enum):
            reader = TextReader(declared=True)
        elif column := guess_kind(cells):
            reader = (
                TextReader(declared=False) if column.kind == "category" else self._reader(position, column)
            )
        else:
            return None
        self.readers[position] = reader
        return reader

    def _check(self, position: int, reader: Reader) -> None:
        is_settled = position in self.columns or not self._learns
        if (
            is_settled
            and isinstance(reader, ValueReader)
            and reader.stray
            and not reader.column.words_are_gaps
        ):
            raise reader.stray

    def _refuse_unusable(self, features: Array, block: Block) -> None:
        unusable = np.isinf(features) if self._allows_gaps else ~np.isfinite(features)
        if unusable.any():
            row, index = divmod(int(unusable.argmax()), features.shape[1])
            position = self._positions[index]
            found = quoted(str(block.cells[position][row]).strip())
            problem = NO_FILLS if np.isnan(features[row, index]) else f"is {found}, {TOO_LARGE}"
            raise NetsharpError(f"{block.place(row, position)} {problem}")


def _side_by_side(columns: Sequence[pl.Series | Array]) -> Array:
    """As float32, unless all are bytes."""
    if all(isinstance(column, pl.Series) for column in columns):
        frame = pl.DataFrame(columns)
        are_bytes = set(frame.dtypes) == {pl.UInt8} and not any(frame.null_count().row(0))
        return (frame if are_bytes else frame.cast(pl.Float32)).to_numpy(order="c", writable=True)
    arrays = [each.cast(pl.Float32).to_numpy() if isinstance(each, pl.Series) else each for each in columns]
    with np.errstate(over="ignore"):
        return np.array(arrays, np.float32).T.copy()


def guess_kind(cells: pl.Series) -> Column | None:
    """What most of the cells look like; None if all are gaps. Booleans and IDs count as categories here."""
    if cells.dtype.is_temporal():
        return Column("date")
    cells = as_text(cells).drop_nulls()
    sample = filled(cells.gather_every(1 + len(cells) // _SAMPLE_CELLS)).drop_nulls()
    if not len(sample):
        sample = filled(cells.unique(maintain_order=True)).drop_nulls().head(_SAMPLE_CELLS)
    if not len(sample):
        return Column("category") if cells.str.contains("(?i)none|nil|missing|unknown").any() else None
    if sample.str.contains(r"\d").any():
        # Counted by different values too, since one word such as "never" may fill most of a column.
        for some in (sample, sample.unique()):
            is_wordy = 2 * some.str.contains("[A-Za-z]{4}").sum() > len(some)  # quick to rule out
            if not is_wordy and 2 * are_numbers(some).sum() >= len(some):
                return NUMBER
            if are_mostly_dates(some):
                return Column("date")
    return Column("category")
