"""The reader for a column of labels, which keep their spelling unless they are a great many numbers."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from netsharp.data.cells.categories import GAPS, as_classes, merged, remarks, tidy
from netsharp.data.cells.numbers import Unit, are_numbers, filled, in_plain_notation
from netsharp.data.columns.codes import TOO_LARGE
from netsharp.data.columns.text import Spellings
from netsharp.data.columns.values import FEW_VALUES, NumberReader
from netsharp.data.header import Where
from netsharp.data.options import ReadOptions
from netsharp.data.schema import LARGEST, NUMBER, Column, roughly
from netsharp.data.table import Block, Table, as_text, is_filled
from netsharp.errors import Message, NetsharpError, Option, Place
from netsharp.graph.node import Array
from netsharp.wording import listed, quoted

LONGEST_LABEL = 256
MOST_SPELLED_NUMBERS = 20_000


class LabelReader:
    def __init__(self, table: Table, position: int, options: ReadOptions, is_category: bool) -> None:
        """If the user says that it `is_category`, every spelling is a class, even NA."""
        self._is_category = is_category
        self._names_classes = is_category or options.label_names_classes
        self._table, self._position, self._options = table, position, options
        self.place = table.header.place(position)
        self._spellings = Spellings()
        self._are_booleans = False
        self._numbers: NumberReader | None = None
        self._parts: list[Array] = []
        self._stray: NetsharpError | None = None
        self._too_large: NetsharpError | None = None
        self.notes: list[str] = []
        source = None if options.model_classes else options.model_source
        self._trained = source.label_column if source else None
        self.column: Column | None = None
        """Once they are finished, what a model keeps of labels that are numbers."""

    def read(self, block: Block) -> None:
        """Take a block's labels, none of which is empty."""
        cells, where = block.cells[self._position], block.where(self._position)
        self._are_booleans = cells.dtype == pl.Boolean and not block.header.is_file
        if cells.dtype.is_numeric() and not self._parts:
            self._numbers = self._number_reader()
        if self._numbers:
            self._parts.append(self._numbers.read(cells, where))
            self._check_sizes(self._parts[-1], cells, where)
            if self._numbers.stray:
                word = quoted(next(iter(self._numbers.words)))
                raise NetsharpError(self._numbers.stray.place, ": ", _stray(word))
        else:
            self._read_text(as_text(cells), block)

    def numbers(self) -> Array | None:
        """Give the labels so far as numbers, if most of their spellings are numbers."""
        values = np.concatenate(self._parts)
        if self._numbers:
            return values
        numbers = in_plain_notation(filled(self._spellings.texts), self._mark).cast(pl.Float64)
        return numbers.to_numpy()[values] if 2 * numbers.count() > len(numbers) else None

    def finish(self) -> tuple[Array, Array]:
        """Give the labels of the rows that were read, and tell which of them are not gaps."""
        values = np.concatenate(self._parts)
        if self._are_booleans:
            return (self._spellings.texts == "true").to_numpy()[values], np.ones(len(values), bool)
        if not self._numbers:
            names = self._names()
            return np.array(names, object)[values], np.array([name is not None for name in names])[values]
        has_label = ~np.isnan(values)
        self._describe(self._numbers.unit, labels := np.where(has_label, values, 0))
        are_whole = (np.abs(labels) < 2**53).all() and (labels % 1 == 0).all()
        return labels.astype(np.int64) if are_whole else labels, has_label

    @property
    def _mark(self) -> str:
        return self._table.marks.of(self._position)

    def _check_sizes(self, numbers: Array, cells: pl.Series, where: Where) -> None:
        for row in np.flatnonzero(np.abs(numbers) > LARGEST)[:1].tolist() if not self._too_large else ():
            found = quoted(str(cells[row]))
            self._too_large = NetsharpError(where(row), f" is {found}, {TOO_LARGE}, or delete the row")

    def _number_reader(self) -> NumberReader:
        table, trained = self._table, self._trained
        return NumberReader(trained or NUMBER, table.header, self._position, table.marks, trained is not None)

    def _describe(self, unit: Unit, numbers: Array) -> None:
        if self._too_large and not self._names_classes:
            raise self._too_large
        largest = np.abs(numbers[np.abs(numbers) < LARGEST]).max(initial=0)
        self.column = Column(unit=unit.sign, largest=roughly(float(largest)))

    def _read_text(self, cells: pl.Series, block: Block) -> None:
        known, where = len(self._spellings.texts), block.where(self._position)
        numbers = self._spellings.number(cells)
        self._parts.append(numbers.to_numpy())
        texts = self._spellings.texts
        if len(texts) == known:
            return

        def first_place(at: int) -> Place:
            return where((numbers == known + at).arg_true()[0])

        for at in (texts[known:].str.len_chars() > LONGEST_LABEL).arg_true()[:1]:
            problem = f"the label has more than {LONGEST_LABEL} characters; correct it, or delete the row"
            raise NetsharpError(first_place(at), f": {problem}")
        new = filled(texts[known:])
        is_word = new.is_not_null() & ~are_numbers(new)
        if not self._stray and not is_word.any():
            self._table.marks.learn(self._position, new, first_place, not known)
            self._check_sizes(new.cast(pl.Float64, strict=False).to_numpy(), new, first_place)
        elif not self._stray:
            at = is_word.arg_true()[0]
            is_all_text = not known and is_word.sum() == new.count()
            # Finding the line takes a moment, which labels that are plainly words can do without.
            place = self.place if is_all_text else first_place(at)
            self._stray = NetsharpError(place, ": ", _stray(quoted(new[at])))
        if len(texts) > MOST_SPELLED_NUMBERS and not self._stray and not self._names_classes:
            self._numbers = self._number_reader()
            values = self._numbers.read(texts, lambda _: where(0))
            self._parts = [values[part] for part in self._parts]
        elif self._spellings.is_full:
            self._refuse_stray_words()
            raise NetsharpError(
                self.place, " has too many different labels to learn as classes; check that this is the label"
            )

    def _refuse_stray_words(self) -> None:
        """Refuse a word among many numbers, which would turn prices into thousands of classes."""
        cells = filled(self._spellings.texts).drop_nulls()
        numbers = int(are_numbers(cells).sum())
        is_free = not self._names_classes and self._options.model_classes is None
        if self._stray and is_free and numbers > max(FEW_VALUES, 10 * (len(cells) - numbers)):
            raise self._stray

    def _refuse_mixed_units(self, cells: pl.Series, plain: pl.Series) -> None:
        unit, numbers = Unit(self._trained), plain.cast(pl.Float64).to_numpy()
        for cell in cells.gather(unit.misfits(numbers, cells)[:1]):
            raise NetsharpError(self.place, f": {unit.fault(cell)}")
        self._describe(unit, numbers)

    def _names(self) -> list[str | None]:
        """Give the label that each spelling stands for, or None for a gap."""
        texts, counts = self._spellings.texts, self._spellings.counts
        cells = filled(texts)
        if not self._stray and cells.count() and not self._is_category:
            # These may be targets, and only the reader knows what 12,5 means in this file.
            plain = in_plain_notation(cells, self._mark)
            has_units = cells.str.contains(r"[\p{Sc}%(\p{L}&&[^eE]]|-$").any()
            has_words = any(tidy(text).lower() not in GAPS for text in texts.filter(cells.is_null()))
            if plain.count() == cells.count() and not ((has_units or has_words) and self._names_classes):
                self._refuse_mixed_units(cells, plain)
                return plain.to_list()
        self._refuse_stray_words()
        names = [tidy(text) if "\n" not in text else text.strip() for text in texts]
        classes = self._options.model_classes or ()
        kept = merged(names, counts.tolist())
        chosen = as_classes(
            {name: kept[name] or name if self._is_category else kept[name] for name in kept}, classes
        )
        if "NA" in chosen and not self._is_category and not classes:
            option = self._table.header.option("category", self._position)
            taken, advice = ("a class", "empty those cells") if chosen["NA"] else ("missing", Message(option))
            self.notes.append(Message(f'the label "NA" is taken for {taken}; if it is not, ', advice))
        self.notes += remarks(chosen, classes)
        is_word = (cells.is_not_null() & ~are_numbers(cells)).to_numpy()
        if not classes and is_word.any() and counts[is_word].sum() <= counts[~is_word].sum() / 10:
            words = listed(cells.filter(is_word).to_list())
            self.notes.append(f"the labels are numbers except for {words}; correct any that is a slip")
        return [chosen[name] for name in names]


def with_labels(block: Block, positions: Sequence[int]) -> Block:
    """Drop the rows in which one of these cells is empty."""
    for position in positions:
        cells = block.cells[position]
        present = is_filled(cells.fill_nan(None) if cells.dtype.is_numeric() else as_text(cells))
        block = block if present.all() else block.only(present.arg_true())
    return block


def finished_labels(readers: Sequence[LabelReader]) -> tuple[Array, Array | None]:
    """Give the labels, and which rows have them unless all do. Several columns must all be numbers."""
    columns, masks = zip(*(reader.finish() for reader in readers), strict=True)
    has_labels = np.logical_and.reduce(masks)
    for reader in readers:
        if len(readers) > 1 and not reader.column:
            raise NetsharpError(
                reader.place, " holds no numbers, which several labels must; train a model for it alone"
            )
    kept = [labels[has_labels] for labels in columns]
    labels = kept[0] if len(kept) == 1 else np.array(kept, np.float64).T.copy()
    return labels, None if has_labels.all() else has_labels


def _stray(word: str) -> str:
    return Message(
        f"the labels are numbers except for {word}; correct it, or ",
        Option("task", "classify", lead="pass"),
        " if they name classes",
    )
