"""One pass over a table: its blocks become features and labels, by what is known of its columns so far."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
import polars as pl

from netsharp.data.columns import Columns, Selection
from netsharp.data.conversion import Converter
from netsharp.data.kinds import Column
from netsharp.data.label_reader import LabelReader, with_labels
from netsharp.data.spooling import Growing
from netsharp.data.table import Block, Needs, Table, as_text
from netsharp.data.text_readers import TextReader
from netsharp.data.totals import MOST_COLUMNS, Totals
from netsharp.graph.node import Array
from netsharp.wording import counted

_VALUES_AT_ONCE = 1 << 20


class _Rows:
    """Features in one growing buffer."""

    def __init__(self, width: int) -> None:
        self._width, self._buffer = width, Growing()
        self._dtype: type[np.generic] = np.uint8

    def append(self, rows: Array) -> None:
        if rows.dtype == np.float32 and self._dtype == np.uint8:
            narrow, self._buffer, self._dtype = self.array, Growing(), np.float32
            for some in np.array_split(narrow, 1 + narrow.size // _VALUES_AT_ONCE):
                self.append(some)
        if rows.size:
            self._buffer.extend(rows.astype(self._dtype, copy=False).data)

    @property
    def array(self) -> Array:
        return self._buffer.array(self._dtype).reshape(-1, self._width)


@dataclass
class Known:
    """What the user, a model or the earlier readings have settled."""

    columns: dict[int, Column]
    text: set[int] = field(default_factory=set)
    """Columns that only look like numbers or dates."""
    totals: Array | None = None
    """Their rows among those with a label, once any are found."""
    remarks: dict[int, str] = field(default_factory=dict)
    """On columns that are not read as they look."""


class Pass:
    """One reading of the table."""

    def __init__(self, table: Table, chosen: Selection, wanted: Columns, known: Known) -> None:
        self.table, self.chosen, self._known = table, chosen, known
        self.converter = Converter(table, chosen.features, known.columns, wanted)
        self.converter.readers |= {position: TextReader(declared=False) for position in known.text}
        self.labels = [LabelReader(table, at, wanted, at in chosen.declared) for at in chosen.labels]
        self.groups: list[Array] = []
        self.notes: list[str] = []
        self.unlabelled = 0
        self._totals = Totals([at for at, column in chosen.declared.items() if column.kind == "category"])
        others = {*chosen.kept.values(), *chosen.labels, *([] if chosen.split is None else [chosen.split])}
        as_spelled = {*self.converter.as_text, *known.text, *others}
        self.needs = Needs(
            sorted({*chosen.features, *others}), as_spelled, chosen.must_be_blank, chosen.labels
        )

    def read(self) -> Array:
        rows, split = _Rows(len(self.chosen.features)), self.chosen.split
        for block in self._examples():
            for labels in self.labels:
                labels.read(block)
            rows.append(self.converter.convert(block))
            if split is not None and split not in self.chosen.features:
                self.groups.append(_group_hashes(block.cells[split]))
        return rows.array

    def totals(self, features: Array) -> Array:
        """Without labels, rows must stay in step with those of the caller, so none is a total."""
        if not self.labels or self._known.totals is not None:
            return np.zeros(0, np.intp)
        numbers = chain(
            (labels.numbers() for labels in self.labels),
            (self.converter.numbers(features, index) for index in range(features.shape[1])),
        )
        return self._totals.among(list(islice((x for x in numbers if x is not None), MOST_COLUMNS)))

    def _examples(self) -> Iterator[Block]:
        totals, done = self._known.totals, 0
        for whole in self.table.blocks(self.needs):
            block = with_labels(whole, self.chosen.labels)
            self.unlabelled += whole.rows - block.rows
            if totals is not None:
                is_total = np.isin(np.arange(done, done := done + block.rows), totals)
                if is_total.any() and not self.notes:
                    place = f"{block.header.unit or 'row'} {block.line(int(is_total.argmax()))}"
                    self.notes.append(f"left out {counted(len(totals), 'row')} of totals, first in {place}")
                block = block.only(pl.Series(~is_total).arg_true())
            elif self.labels:
                self._totals.see(block)
            if block.rows:
                yield block


def _group_hashes(cells: pl.Series) -> Array:
    """Variants in letter case share a group, which is the safe side. So do gaps."""
    return as_text(cells).fill_null("").str.strip_chars().str.to_lowercase().hash().to_numpy()
