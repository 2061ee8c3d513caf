"""The label column of a table, which keeps its spelling unless it holds a great many numbers."""

import numpy as np
import polars as pl

from netsharp.data.categories import GAPS, merged, tidy
from netsharp.data.columns import Columns
from netsharp.data.kinds import NUMBER, Column, roughly
from netsharp.data.label_variants import as_classes, remarks
from netsharp.data.numbers import are_numbers, in_plain_notation
from netsharp.data.table import Block, Table, as_text
from netsharp.data.text_readers import Spellings
from netsharp.data.units import Unit
from netsharp.data.value_readers import FEW_VALUES, NumberReader, filled
from netsharp.errors import NetsharpError
from netsharp.graph.node import Array
from netsharp.wording import counted, listed, quoted

LONGEST_LABEL = 256
MOST_SPELLED_NUMBERS = 20_000
_LARGEST = np.finfo(np.float32).max


class LabelReader:
    def __init__(self, table: Table, position: int, wanted: Columns) -> None:
        self._table, self._position, self._wanted = table, position, wanted
        self._spellings = Spellings()
        self._numbers: NumberReader | None = None
        self._parts: list[Array] = []
        self._unlabelled = 0
        self._stray: NetsharpError | None = None
        self.notes: list[str] = []
        source = None if wanted.model_classes else wanted.model_source
        self._trained = source.label_column if source else None
        self.column: Column | None = None
        """Once they are finished, what a model keeps of labels that are numbers."""

    def read(self, block: Block) -> Block | None:
        """Returns the block without its rows whose label is empty, or None if that leaves none."""
        cells = block.cells[self._position]
        is_numeric = cells.dtype.is_numeric()
        present = cells.fill_nan(None).is_not_null() if is_numeric else as_text(cells).str.contains(r"\S")
        if not present.fill_null(False).all():
            rows = present.arg_true()
            self._unlabelled += len(cells) - len(rows)
            if not len(rows):
                return None
            block = block.only(rows)
        cells, where = block.cells[self._position], block.where(self._position)
        if is_numeric and not self._parts:
            self._numbers = self._number_reader()
        if self._numbers:
            self._parts.append(self._numbers.read(cells, where))
            if self._numbers.stray:
                word = quoted(next(iter(self._numbers.words)))
                raise NetsharpError(f"{str(self._numbers.stray).partition(': expected')[0]}: {_stray(word)}")
        else:
            self._read_text(as_text(cells), block)
        return block

    def finish(self) -> tuple[Array, Array | None]:
        """The labels, and which of the rows that were read have one, unless all do."""
        values = np.concatenate(self._parts)
        if self._numbers:
            has_label = ~np.isnan(values)
            labels = values[has_label]
            self._describe(self._numbers.unit, labels)
            if (np.abs(labels) < 2**53).all() and (labels % 1 == 0).all():
                labels = labels.astype(np.int64)
        else:
            names = self._names()
            has_label = np.array([name is not None for name in names])[values]
            labels = np.array(names, object)[values[has_label]]
        if dropped := self._unlabelled + len(values) - len(labels):
            self.notes.append(f"left out {counted(dropped, 'row')} with no label")
        return labels, None if has_label.all() else has_label

    def _number_reader(self) -> NumberReader:
        table, trained = self._table, self._trained
        return NumberReader(trained or NUMBER, table.header, self._position, table.mark, trained is not None)

    def _describe(self, unit: Unit, numbers: Array) -> None:
        largest = np.abs(numbers[np.abs(numbers) < _LARGEST]).max(initial=0)
        self.column = Column(unit=unit.sign, largest=roughly(float(largest)))

    def _read_text(self, cells: pl.Series, block: Block) -> None:
        known, where = len(self._spellings.texts), block.where(self._position)
        numbers = self._spellings.number(cells)
        self._parts.append(numbers.to_numpy())
        texts = self._spellings.texts
        if len(texts) == known:
            return

        def first_place(at: int) -> str:
            return where((numbers == known + at).arg_true()[0])

        for at in (texts[known:].str.len_chars() > LONGEST_LABEL).arg_true()[:1]:
            problem = f"the label has more than {LONGEST_LABEL} characters; correct it, or delete the row"
            raise NetsharpError(f"{first_place(at)}: {problem}")
        new = filled(texts[known:])
        is_word = new.is_not_null() & ~are_numbers(new)
        if not self._stray and not is_word.any():
            self._table.mark.learn(new, first_place)
        elif not self._stray:
            at = is_word.arg_true()[0]
            header, is_all_text = self._table.header, not known and is_word.sum() == new.count()
            # Finding the line takes a moment, which labels that are plainly words can do without.
            place = f"{header.origin}, {header.describe(self._position)}" if is_all_text else first_place(at)
            self._stray = NetsharpError(f"{place}: {_stray(quoted(new[at]))}")
        if len(texts) > MOST_SPELLED_NUMBERS and not self._stray and not self._wanted.label_names_classes:
            self._numbers = self._number_reader()
            values = self._numbers.read(texts, lambda _: where(0))
            self._parts = [values[part] for part in self._parts]
        elif self._spellings.is_full:
            self._refuse_stray_words()
            raise NetsharpError(
                f"{self._table.header.origin}: {self._table.header.describe(self._position)} has too many "
                "different labels to learn as classes; check that this is the label"
            )

    def _refuse_stray_words(self) -> None:
        """One slip must not turn a column of prices into thousands of classes."""
        cells = filled(self._spellings.texts).drop_nulls()
        numbers = int(are_numbers(cells).sum())
        is_free = not self._wanted.label_names_classes and self._wanted.model_classes is None
        if self._stray and is_free and numbers > max(FEW_VALUES, 10 * (len(cells) - numbers)):
            raise self._stray

    def _refuse_mixed_units(self, cells: pl.Series, plain: pl.Series) -> None:
        unit, header, numbers = Unit(self._trained), self._table.header, plain.cast(pl.Float64).to_numpy()
        for cell in cells.gather(unit.misfits(numbers, cells)[:1]):
            raise NetsharpError(f"{header.origin}, {header.describe(self._position)}: {unit.complaint(cell)}")
        self._describe(unit, numbers)

    def _names(self) -> list[str | None]:
        """What each spelling stands for, or None for a gap."""
        texts, counts = self._spellings.texts, self._spellings.counts
        cells = filled(texts)
        if not self._stray and cells.count():
            # These may be targets, and only the reader knows what 12,5 means in this file.
            plain = in_plain_notation(cells, self._table.mark.known or ".")
            has_units = cells.str.contains(r"[\p{Sc}%(\p{L}&&[^eE]]|-$").any()
            has_words = any(tidy(text).lower() not in GAPS for text in texts.filter(cells.is_null()))
            if plain.count() == cells.count() and not (
                (has_units or has_words) and self._wanted.label_names_classes
            ):
                self._refuse_mixed_units(cells, plain)
                return plain.to_list()
        self._refuse_stray_words()
        names = [tidy(text) if "\n" not in text else text.strip() for text in texts]
        classes = self._wanted.model_classes or ()
        chosen = as_classes(merged(names, counts.tolist()), classes)
        self.notes += remarks(chosen, classes)
        is_word = (cells.is_not_null() & ~are_numbers(cells)).to_numpy()
        if not classes and is_word.any() and counts[is_word].sum() <= counts[~is_word].sum() / 10:
            words = listed(cells.filter(is_word).to_list())
            self.notes.append(f"the labels are numbers except for {words}; correct any that is a slip")
        return [chosen[name] for name in names]


def _stray(word: str) -> str:
    return (
        f"the labels are numbers except for {word}; correct it, or pass --task classify if they name classes"
    )
