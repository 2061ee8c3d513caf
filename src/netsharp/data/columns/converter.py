"""A block of cells becomes features: by a model's kinds, or else by those that the cells show."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import polars as pl

from netsharp.data.cells.dates import are_mostly_dates, are_mostly_times, are_times, days_of_serials
from netsharp.data.cells.numbers import are_numbers, filled
from netsharp.data.columns.codes import NO_FILLS, TOO_LARGE
from netsharp.data.columns.free_text import FreeTextReader, are_sentences
from netsharp.data.columns.text import CodeReader, TextReader, unseen_note
from netsharp.data.columns.values import DateReader, NumberReader, TimeReader, ValueReader
from netsharp.data.dataset import narrowed
from netsharp.data.options import ReadOptions
from netsharp.data.origins import in_whole_weeks, origins_for
from netsharp.data.schema import NUMBER, Column
from netsharp.data.table import Block, Table, as_text
from netsharp.data.texts import Texts
from netsharp.errors import NetsharpError
from netsharp.graph.node import Array
from netsharp.wording import quoted

Reader: TypeAlias = ValueReader | TextReader | CodeReader | FreeTextReader

_SAMPLE_CELLS = 200


class Converter:
    """Converts blocks of cells to features, with a reader for each column.

    `columns` has the types that are settled, by position. Without a model, the rest are guessed. Plain
    numbers, which may be thousands of columns, have no reader and are converted all at once.
    """

    def __init__(
        self, table: Table, positions: Sequence[int], columns: Mapping[int, Column], options: ReadOptions
    ) -> None:
        self._table, self._positions, self._options = table, positions, options
        self._learns = options.model_width is None
        self._allows_gaps = self._learns or (options.model_columns is not None and options.model_takes_gaps)
        self.columns = dict(columns)
        self.readers: dict[int, Reader] = {}
        self._texts: list[str] = []
        self._numbers_seen = [0] * len(positions)
        for index, position in enumerate(positions):
            if (column := columns.get(position, NUMBER)) != NUMBER:
                self.readers[position] = self._reader(index, column)

    @property
    def as_text(self) -> set[int]:
        return {at for at, column in self.columns.items() if column.kind != "number"}

    def convert(self, block: Block) -> Array:
        """Give the block's [rows, features], as bytes if all are plain numbers that fit."""
        columns: list[pl.Series | Array] = []
        fresh = [at for at in range(len(self._positions)) if self._learns and not self.has_values(at)]
        for index, position in enumerate(self._positions):
            cells = block.cells[position]
            if position not in self.readers and cells.dtype.is_numeric():
                self._numbers_seen[index] += cells.count()
                columns.append(cells)
            elif reader := self.readers.get(position) or self._new_reader(index, cells):
                columns.append(reader.read(cells, block.where(position)))
            else:
                columns.append(np.full(len(cells), np.nan))
        features = _joined_columns(columns)
        if features.dtype == np.uint8:
            return features
        self._refuse_unusable(features, block)
        if fresh and not self._options.earlier:
            self._choose_origins(features, columns, fresh)
        is_plain = all(isinstance(reader, NumberReader) for reader in self.readers.values())
        return narrowed(features) if is_plain else features

    def take_texts(self) -> Texts | None:
        """The free texts that the features so far have numbered. Later ones are numbered afresh."""
        readers = [x for x in self.readers.values() if isinstance(x, FreeTextReader)]
        texts = Texts.of(self._texts) if readers else None
        self._texts.clear()
        for reader in readers:
            reader.numbers.clear()
        return texts

    def settle_dates(self) -> dict[int, Column]:
        """Find the columns whose dates must be read again, in another order or century.

        It is an error if the order is still ambiguous.
        """
        dates = {
            at: reader
            for at, reader in self.readers.items()
            if isinstance(reader, DateReader) and (at in self.columns or not reader.is_text)
        }
        shown = {reader.column.date_order for reader in dates.values() if not reader.is_text}
        settled = {at: column for at, reader in dates.items() if (column := reader.settled(shown))}
        if settled or not self._learns or self._options.earlier:
            return settled
        return {at: column for at, reader in dates.items() if (column := reader.in_its_century())}

    def text_columns(self) -> dict[int, str]:
        """Find the columns that began like numbers or dates but are text, each with a word of it."""
        return {
            position: next(iter(reader.words))
            for position, reader in self.readers.items()
            if isinstance(reader, ValueReader) and reader.stray and reader.is_text
            if self._learns and position not in self.columns
        }

    def refuse_words(self) -> None:
        for reader in self.readers.values():
            if isinstance(reader, ValueReader) and reader.stray and not reader.column.words_are_gaps:
                raise reader.stray

    def has_values(self, index: int) -> bool:
        reader = self.readers.get(self._positions[index])
        return bool(reader.values if isinstance(reader, ValueReader) else reader or self._numbers_seen[index])

    def numbers(self, features: Array, index: int) -> Array | None:
        """Give a column of the features in the user's units, if it holds numbers."""
        reader = self.readers.get(self._positions[index])
        if not isinstance(reader, NumberReader | None):
            return None
        origin = reader.column.origin if reader else 0
        return features[:, index] + np.float64(origin) if origin else features[:, index]

    @property
    def unseen_notes(self) -> tuple[str, ...]:
        unseen: dict[str, Counter[str]] = {
            self._table.header.describe(position): reader.unseen
            for position, reader in self.readers.items()
            if isinstance(reader, CodeReader) and reader.has_many_unseen
        }
        return (unseen_note(unseen),) if unseen else ()

    def _reader(self, index: int, column: Column) -> Reader:
        header, position, ranges = self._table.header, self._positions[index], self._options.model_ranges
        if column.kind == "number":
            column = replace(column, largest=column.largest or (ranges.largest(index) if ranges else None))
            reader = NumberReader(column, header, position, self._table.marks, not self._learns)
            reader.values = self._numbers_seen[index]
            return reader
        if column.kind == "date":
            column = replace(column, date_order=self._options.date_order or column.date_order)
            return DateReader(column, header, position)
        if column.kind == "text":
            return FreeTextReader(self._texts)
        if column.kind == "time":
            return TimeReader(column, header, position)
        return TextReader(declared=column.kind == "category") if self._learns else CodeReader(column)

    def _new_reader(self, index: int, cells: pl.Series) -> Reader | None:
        """Make a column's reader from its first cells. There is none while it has only gaps."""
        position = self._positions[index]
        if not self._learns or position in self.columns or self._numbers_seen[index]:
            reader = self._reader(index, self.columns.get(position, NUMBER))
        elif cells.dtype in (pl.Categorical, pl.Enum):
            reader = TextReader(declared=True)
        elif column := guess_kind(cells):
            if column.kind == "category" and self._options.finds_text and are_sentences(cells):
                column = Column("text")
            reader = TextReader(declared=False) if column.kind == "category" else self._reader(index, column)
        else:
            return None
        self.readers[position] = reader
        return reader

    def _choose_origins(
        self, features: Array, columns: Sequence[pl.Series | Array], fresh: list[int]
    ) -> None:
        """Give an origin to each column that float32 would blur, and round its values anew."""

        def exact(index: int) -> Array:
            values = columns[index]
            return values.cast(pl.Float64).to_numpy() if isinstance(values, pl.Series) else values

        origins = origins_for(features, exact)
        for index in fresh:
            reader = self.readers.get(self._positions[index])
            # Without an origin, float32 tells today's times apart only to three minutes.
            if isinstance(reader, DateReader) and (exact(index) % 1 > 0).any():
                origins[index] = in_whole_weeks(np.nanmedian(exact(index)))
            if index in origins and isinstance(reader := reader or self._reader(index, NUMBER), ValueReader):
                self.readers[self._positions[index]] = reader
                features[:, index] = exact(index) + reader.column.origin - origins[index]
                reader.column = replace(reader.column, origin=origins[index])

    def _refuse_unusable(self, features: Array, block: Block) -> None:
        unusable = np.isinf(features) if self._allows_gaps else ~np.isfinite(features)
        if unusable.any():
            row, index = divmod(int(unusable.argmax()), features.shape[1])
            position = self._positions[index]
            found = quoted(str(block.cells[position][row]).strip())
            problem = NO_FILLS if np.isnan(features[row, index]) else f"is {found}, {TOO_LARGE}"
            raise NetsharpError(block.where(position)(row), " ", problem)


def _joined_columns(columns: Sequence[pl.Series | Array]) -> Array:
    """Join columns into a matrix of float32, or of bytes if all are bytes."""
    if all(isinstance(column, pl.Series) for column in columns):
        frame = pl.DataFrame(columns)
        are_bytes = set(frame.dtypes) == {pl.UInt8} and not any(frame.null_count().row(0))
        return (frame if are_bytes else frame.cast(pl.Float32)).to_numpy(order="c", writable=True)
    arrays = [each.cast(pl.Float32).to_numpy() if isinstance(each, pl.Series) else each for each in columns]
    with np.errstate(over="ignore"):
        return np.array(arrays, np.float32).T.copy()


def _are_dates_and_serials(cells: pl.Series) -> bool:
    """Whether dates stand among serial numbers, as where a sheet has lost the format of some cells."""
    others = cells.filter(np.isnan(days_of_serials(cells)))
    return 0 < len(others) < len(cells) and not are_numbers(others).any() and are_mostly_dates(others)


def guess_kind(cells: pl.Series) -> Column | None:
    """Guess a column's type from most of its cells, or give None if all are gaps.

    Booleans and IDs count as categories here.
    """
    if cells.dtype.is_temporal():
        return Column("time" if are_times(cells) else "date")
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
                return Column("date") if _are_dates_and_serials(some) else NUMBER
            if are_mostly_times(some):
                return Column("time")
            if are_mostly_dates(some):
                return Column("date")
    return Column("category")
