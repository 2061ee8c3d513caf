"""A table becomes a Dataset: whole, or a block at a time for a model to answer.

Kinds are guessed from the first cells. If later ones prove a guess wrong, the table is read again.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from netsharp.data.columns import Columns, Selection
from netsharp.data.conversion import Converter
from netsharp.data.dataset import Dataset, SplitKey
from netsharp.data.kinds import NUMBER, Column, Source
from netsharp.data.label_reader import LabelReader
from netsharp.data.learning import blurred_columns, compacted, learn_columns, misjudged_columns, refuse_slips
from netsharp.data.numbers import COMMA_NOTE
from netsharp.data.screening import ends_in_totals
from netsharp.data.splitting import date_key, group_hashes, group_key, holds_dates
from netsharp.data.spooling import Growing
from netsharp.data.table import Block, Needs, Table, as_text
from netsharp.data.text_readers import TextReader
from netsharp.errors import NetsharpError
from netsharp.graph.node import Array
from netsharp.wording import counted, quoted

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


class _Pass:
    """One reading of the table, with the `columns` that are settled and those known to be `text`."""

    def __init__(
        self, table: Table, chosen: Selection, wanted: Columns, columns: Mapping[int, Column], text: set[int]
    ) -> None:
        self.table, self.chosen = table, chosen
        learns = wanted.model_width is None
        allows_gaps = learns or (wanted.model_columns is not None and wanted.model_takes_gaps)
        self.converter = Converter(table, chosen.features, columns, learns, wanted.date_order, allows_gaps)
        self.converter.readers |= {position: TextReader(declared=False) for position in text}
        self.labels = None if chosen.label is None else LabelReader(table, chosen.label, wanted)
        self.groups: list[Array] = []
        others = {*chosen.kept.values(), *(at for at in (chosen.label, chosen.split) if at is not None)}
        used = sorted({*chosen.features, *others})
        self.needs = Needs(
            used, {*self.converter.as_text, *text, *others}, chosen.must_be_blank, chosen.label
        )

    def read(self) -> Array:
        rows, split = _Rows(len(self.chosen.features)), self.chosen.split
        for whole in self.table.blocks(self.needs):
            if block := self.labels.read(whole) if self.labels else whole:
                rows.append(self.converter.convert(block))
                if split is not None and split not in self.chosen.features:
                    self.groups.append(group_hashes(block.cells[split]))
        return rows.array


def gather(table: Table, chosen: Selection, wanted: Columns) -> Dataset:
    header, learns = table.header, wanted.model_width is None
    columns = _settled_columns(chosen, wanted)
    if chosen.split is not None:
        chosen = _with_split(table, chosen, columns)
    text: dict[int, str] = {}
    while True:
        reading = _Pass(table, chosen, wanted, columns, set(text))
        features = reading.read()
        if not len(features) and header.is_file:
            lack = "no rows" if chosen.label is None else "no rows with a label"
            raise NetsharpError(f"{header.origin} has {'a header but ' * header.in_file}{lack}")
        if learns and (misjudged := misjudged_columns(reading.converter)):
            text |= misjudged
            table.mark.forget()  # it may have come from one of them
            del features
            continue
        if table.mark.must_reread():
            continue
        refuse_slips(reading.converter)
        revised = reading.converter.settle_dates()
        if learns and not revised:
            revised = blurred_columns(reading.converter, chosen.features, features)
        if not revised:
            return _with_remarks(_dataset(reading, features, wanted), table, text)
        columns |= revised
        del features


def stream(table: Table, chosen: Selection, wanted: Columns) -> Iterator[Dataset]:
    """Blocks of rows for a model, and last an empty one with the notes that only the end could tell."""
    header, columns = table.header, _settled_columns(chosen, wanted)
    reading, done, unfilled = _Pass(table, chosen, wanted, columns, set()), 0, 0
    empty = Dataset(
        np.zeros((0, len(chosen.features)), np.float32),
        feature_names=chosen.feature_names,
        origin=header.origin,
        columns=wanted.model_columns,
    )
    for block in table.blocks(reading.needs):
        features = reading.converter.convert(block)
        while (settled := reading.converter.settle_dates()) or table.mark.must_reread():
            columns |= settled
            reading.converter = _Pass(table, chosen, wanted, columns, set()).converter
            features = reading.converter.convert(block)
        notes = () if done else (*table.notes, *chosen.notes)
        yield replace(empty, features=features, notes=notes, kept=_kept(block, chosen))
        done += block.rows
        unfilled += int(np.isnan(features[np.isnan(features[:, 0])]).all(1).sum())
    if not done:
        raise NetsharpError(f"{header.origin} has a header but no rows")
    warning = f"answered {counted(unfilled, 'row')} with none of the model's columns filled in"
    yield replace(empty, notes=(*reading.converter.unseen_notes, *[warning] * bool(unfilled)))


def _with_remarks(dataset: Dataset, table: Table, words: Mapping[int, str]) -> Dataset:
    unused = dataset.source.unused if dataset.source else ()
    notes = (
        f"{table.header.describe(position)} is not read as numbers or dates, since it has {quoted(word)}"
        for position, word in words.items()
        if position not in unused
    )
    return replace(dataset, notes=(*dataset.notes, *notes))


def _kept(block: Block, chosen: Selection) -> dict[str, Array]:
    return {name: as_text(block.cells[at]).fill_null("").to_numpy() for name, at in chosen.kept.items()}


def _settled_columns(chosen: Selection, wanted: Columns) -> dict[int, Column]:
    if wanted.model_width is None:
        return dict(chosen.declared)
    return dict(zip(chosen.features, wanted.model_columns or [NUMBER] * len(chosen.features), strict=True))


def _with_split(table: Table, chosen: Selection, columns: dict[int, Column]) -> Selection:
    """A date stays a feature, or is read like one if it is ignored. A group's name would only mislead."""
    assert chosen.split is not None
    split, others = chosen.split, set(chosen.features) - {chosen.split}
    if columns[split].kind == "date" if split in columns else holds_dates(table, split):
        columns.setdefault(split, Column("date"))
        hidden = () if split in chosen.features else (split,)
        return replace(chosen, features=tuple(sorted({split, *others})), hidden=hidden)
    if not others:
        raise NetsharpError(f"{table.header.origin} has no feature columns beside the one for --split-by")
    columns.pop(split, None)
    note = f"{table.header.describe(split)} names the groups to split by, so it is not a feature"
    return replace(chosen, features=tuple(sorted(others)), notes=(*chosen.notes, note))


def _dataset(reading: _Pass, features: Array, wanted: Columns) -> Dataset:
    table, chosen, header = reading.table, reading.chosen, reading.table.header
    labels, rows = reading.labels.finish() if reading.labels else (None, None)
    if labels is not None and not len(labels):
        raise NetsharpError(f"{header.origin} has no rows with a label")
    notes = [*table.notes, *chosen.notes, *(reading.labels.notes if reading.labels else ())]
    if table.mark.known == "," and not wanted.decimal_mark and COMMA_NOTE not in notes:
        notes.append(COMMA_NOTE)
    names, columns, source, key = chosen.feature_names, wanted.model_columns, None, None
    indices = list(range(len(chosen.features)))
    if wanted.model_width is None:
        learned = learn_columns(reading.converter, header, chosen.features, features)
        key = _split_key(reading, features, learned.columns, rows)
        used = {at: column for at, column in learned.columns.items() if at not in chosen.hidden}
        indices = [index for index, position in enumerate(chosen.features) if position in used]
        names = tuple(header.names[position] for position in used) if header.in_file else None
        columns = tuple(used.values()) if set(used.values()) != {NUMBER} else None
        unused = tuple(at for at in range(header.width) if at not in used and at != chosen.label)
        written = reading.labels.column if reading.labels else None
        source = Source(header.width, chosen.label, unused, written) if len(used) < header.width else None
        notes += learned.notes
    features = compacted(features, rows, indices)
    if labels is not None:
        numbers = [
            at for at, column in enumerate(columns or [NUMBER] * len(indices)) if column.kind == "number"
        ]
        if ends_in_totals(features, numbers):
            raise NetsharpError(
                f"{header.origin}: the last row is the sum of those above it; delete that row of totals, "
                "or move it up if it is an example"
            )
    label_name = header.names[chosen.label] if header.in_file and chosen.label is not None else None
    notes += reading.converter.unseen_notes
    return Dataset(
        features,
        labels,
        names,
        label_name or None,
        header.origin,
        tuple(notes),
        columns,
        None,
        key,
        {},
        source,
    )


def _split_key(
    reading: _Pass, features: Array, columns: Mapping[int, Column], rows: Array | None
) -> SplitKey | None:
    chosen, kept = reading.chosen, slice(None) if rows is None else rows
    if chosen.split is None:
        return None
    name = reading.table.header.names[chosen.split]
    if chosen.split not in chosen.features:
        return group_key(name, np.concatenate(reading.groups)[kept])
    days = features[kept, chosen.features.index(chosen.split)].astype(np.float64)
    return date_key(name, days + columns[chosen.split].origin)
