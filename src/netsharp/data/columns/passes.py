"""Reading a table into a Dataset: whole, or a block at a time for a model to answer.

Column types are guessed from the first cells. If later ones prove a guess wrong, another pass is made.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import TypeAlias

import numpy as np
import polars as pl

from netsharp.data.cells.numbers import COMMA_NOTE
from netsharp.data.columns.converter import Converter, guess_kind
from netsharp.data.columns.inference import disguised_columns, infer_columns
from netsharp.data.columns.labels import LabelReader, finished_labels, with_labels
from netsharp.data.columns.text import TextReader
from netsharp.data.columns.totals import MOST_COLUMNS, Totals
from netsharp.data.dataset import Dataset, SpelledRow, SplitKey
from netsharp.data.header import Header
from netsharp.data.options import ReadOptions
from netsharp.data.schema import NUMBER, Column, Source
from netsharp.data.selection import Selection
from netsharp.data.spool import Buffer
from netsharp.data.table import Block, Needs, Table, as_text, is_filled
from netsharp.errors import Message, NetsharpError, Option
from netsharp.forking import needs_polars
from netsharp.graph.node import Array
from netsharp.wording import counted, quoted

_VALUES_AT_ONCE = 1 << 20


Reopen: TypeAlias = Callable[[], AbstractContextManager[Table | Dataset | None]]
"""Opens a table again, or gives None if it has changed. It can be pickled."""


def read_table(table: Table, selection: Selection, options: ReadOptions, reopen: Reopen) -> Dataset:
    """Read the whole table, in as many passes as it takes for every column's type to hold."""
    header, learns = table.header, options.model_width is None
    selection = _as_earlier(selection, options, header.width)
    columns = _settled_columns(selection, options)
    if selection.split is not None:
        selection = _with_split(table, selection, columns)
    known = Known(dict(columns))
    while True:
        current = Pass(table, selection, options, known)
        features, converter = current.read(), current.converter
        if not len(features) and (header.is_file or selection.labels):
            lack = "no rows with a label" if selection.labels else "no rows"
            raise NetsharpError(
                f"{header.origin} has {'a header but ' * (header.is_file and header.is_named)}{lack}"
            )
        if len(totals := current.totals(features)):
            known = Known(dict(columns), totals=totals)
        elif words := converter.text_columns():
            known.text.update(words)
            known.remarks |= {
                at: f"is not read as numbers or dates, since it has {quoted(words[at])}" for at in words
            }
            table.marks.forget()
        elif not table.marks.must_reread(header):
            converter.refuse_words()
            if dates := converter.settle_dates():
                known.columns |= dates
            elif learns and (disguised := disguised_columns(converter, header, selection, features)):
                known.columns |= disguised
                known.remarks |= {at: _on_disguise(header, at, x) for at, x in disguised.items()}
            else:
                return _dataset(current, features, options, reopen)
        del features


def stream_table(table: Table, selection: Selection, options: ReadOptions) -> Iterator[Dataset]:
    """Yield blocks of rows for a model, and last an empty one with the notes that only the end could tell."""
    header, known = table.header, Known(_settled_columns(selection, options))
    current, done, unfilled = Pass(table, selection, options, known), 0, 0
    empty = Dataset(
        np.zeros((0, len(selection.features)), np.float32),
        feature_names=selection.feature_names,
        origin=header.origin,
        columns=options.model_columns,
    )
    for block in table.blocks(current.needs):
        while True:
            features = current.converter.convert(block)
            if not table.marks.must_reread(header):
                current.converter.refuse_words()
                if not (dates := current.converter.settle_dates()):
                    break
                known.columns |= dates
            current = Pass(table, selection, options, known)
        if not done:
            _refuse_empty_columns(table, features, selection, options)
        notes = () if done else (*table.notes, *selection.notes)
        texts = current.converter.take_texts()
        yield replace(empty, features=features, notes=notes, kept=_kept(block, selection), texts=texts)
        done += block.rows
        unfilled += int(np.isnan(features[np.isnan(features[:, 0])]).all(1).sum())
    if not done and header.is_file:
        raise NetsharpError(f"{header.origin} has a header but no rows")
    warning = f"answered {counted(unfilled, 'row')} with none of the model's columns filled in"
    yield replace(empty, notes=(*current.converter.unseen_notes, *[warning] * bool(unfilled)))


@dataclass
class Known:
    """What the user, a model or the earlier passes have settled."""

    columns: dict[int, Column]
    text: set[int] = field(default_factory=set)
    """The columns of text that began like numbers or dates."""
    totals: Array | None = None
    """The rows of totals, numbered among the rows with a label. It is None until some are found."""
    remarks: dict[int, str] = field(default_factory=dict)
    """A note for each column that is not read as it looks."""


class Pass:
    """One pass over a table, by what is known of its columns so far."""

    def __init__(self, table: Table, selection: Selection, options: ReadOptions, known: Known) -> None:
        self.table, self.selection, self.known = table, selection, known
        self.converter = Converter(table, selection.features, known.columns, options)
        self.converter.readers |= {position: TextReader(declared=False) for position in known.text}
        self.labels = [LabelReader(table, at, options, at in selection.declared) for at in selection.labels]
        self.groups: list[Array] = []
        self.notes: list[str] = []
        self.unlabelled = 0
        self._totals = Totals([at for at, column in selection.declared.items() if column.kind == "category"])
        others = {
            *selection.kept.values(),
            *selection.labels,
            *([] if selection.split is None else [selection.split]),
        }
        as_spelled = {*self.converter.as_text, *known.text, *others}
        self.needs = Needs(
            sorted({*selection.features, *others}), as_spelled, selection.must_be_blank, selection.labels
        )

    def read(self) -> Array:
        rows, split = _Rows(len(self.selection.features)), self.selection.split
        for block in self.examples():
            for labels in self.labels:
                labels.read(block)
            rows.append(self.converter.convert(block))
            if split is not None and split not in self.selection.features:
                self.groups.append(_group_hashes(block.cells[split]))
        return rows.array

    def totals(self, features: Array) -> Array:
        """Find the rows that sum others up. Without labels none is, since answers must line up with rows."""
        if not self.labels or self.known.totals is not None:
            return np.zeros(0, np.intp)
        numbers = chain(
            (labels.numbers() for labels in self.labels),
            (self.converter.numbers(features, index) for index in range(features.shape[1])),
        )
        return self._totals.among(list(islice((x for x in numbers if x is not None), MOST_COLUMNS)))

    def examples(self) -> Iterator[Block]:
        totals, done = self.known.totals, 0
        for whole in self.table.blocks(self.needs):
            block = with_labels(whole, self.selection.labels)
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


class _Rows:
    """Features in one growing buffer. They stay bytes until a block needs float32."""

    def __init__(self, width: int) -> None:
        self._width, self._buffer = width, Buffer()
        self._dtype: type[np.generic] = np.uint8

    def append(self, rows: Array) -> None:
        if rows.dtype == np.float32 and self._dtype == np.uint8:
            narrow, self._buffer, self._dtype = self.array, Buffer(), np.float32
            for some in np.array_split(narrow, 1 + narrow.size // _VALUES_AT_ONCE):
                self.append(some)
        if rows.size:
            self._buffer.extend(rows.astype(self._dtype, copy=False).data)

    @property
    def array(self) -> Array:
        return self._buffer.array(self._dtype).reshape(-1, self._width)


def _group_hashes(cells: pl.Series) -> Array:
    """Hash each row's group. Variants in letter case share one, which is the safe side, and so do gaps."""
    return as_text(cells).fill_null("").str.strip_chars().str.to_lowercase().hash().to_numpy()


def _refuse_empty_columns(table: Table, features: Array, selection: Selection, options: ReadOptions) -> None:
    """Refuse a column that is all gaps where training had none: it was lost on the way.

    Only the columns that are empty in the first rows are searched.
    """
    if not (options.model_ranges and table.header.is_file and len(features) > 1):
        return
    suspects = np.flatnonzero(np.isnan(features[0]) & ~options.model_ranges.gaps).tolist()
    empty = [selection.features[index] for index in suspects if np.isnan(features[:, index]).all()]
    for block in table.blocks(Needs(empty, empty)) if empty else ():
        if not (empty := [at for at in empty if not is_filled(block.cells[at]).any()]):
            return
    for position in empty:
        raise NetsharpError(
            table.header.place(position),
            " has no values at all, though every "
            "row had one in training; fill it in, or write N/A in it if the values are truly missing",
        )


def _on_disguise(header: Header, position: int, column: Column) -> str:
    advice = header.advice(header.option("number", position), otherwise="convert it to numbers")
    taken = "dates" if column.kind == "date" else "codes, so it is read as categories"
    return Message(f"seems to hold {taken}; if they are quantities, ", advice)


def _as_earlier(selection: Selection, options: ReadOptions, width: int) -> Selection:
    """A resumed run reads the columns that it read before, as the same kinds."""
    if not options.earlier or (source := options.earlier[0]).width != width:
        return selection
    before = {
        position: Column(x.kind, origin=x.origin, first_year=x.first_year, words_are_gaps=x.words_are_gaps)
        for position, x in zip(source.features, options.earlier[1], strict=True)
    }
    features = tuple(at for at in selection.features if at in before or at == selection.split)
    return replace(selection, features=features or selection.features, earlier=before)


def _kept(block: Block, selection: Selection) -> dict[str, Array]:
    return {name: as_text(block.cells[at]).fill_null("").to_numpy() for name, at in selection.kept.items()}


def _settled_columns(selection: Selection, options: ReadOptions) -> dict[int, Column]:
    if options.model_width is None:
        return {
            at: x
            for at, x in {**selection.earlier, **selection.declared}.items()
            if at not in selection.labels
        }
    return dict(
        zip(selection.features, options.model_columns or [NUMBER] * len(selection.features), strict=True)
    )


def _with_split(table: Table, selection: Selection, columns: dict[int, Column]) -> Selection:
    """Select the column to split by. A date stays a feature, but a group's name would only mislead.

    A date that the user has ignored is still read as a feature is, and dropped afterwards.
    """
    assert selection.split is not None
    split, others = selection.split, set(selection.features) - {selection.split}
    if columns[split].kind == "date" if split in columns else _holds_dates(table, split):
        columns.setdefault(split, Column("date"))
        hidden = () if split in selection.features else (split,)
        return replace(selection, features=tuple(sorted({split, *others})), hidden=hidden)
    if not others:
        raise NetsharpError(
            f"{table.header.origin} has no feature columns beside the one for ", Option("split_by")
        )
    columns.pop(split, None)
    note = f"{table.header.describe(split)} names the groups to split by, so it is not a feature"
    return replace(selection, features=tuple(sorted(others)), notes=(*selection.notes, note))


def _holds_dates(table: Table, position: int) -> bool:
    for block in table.blocks(Needs([position], [position])):
        if column := guess_kind(block.cells[position]):
            return column.kind == "date"
    return False


def _dataset(current: Pass, features: Array, options: ReadOptions, reopen: Reopen) -> Dataset:
    table, selection, header = current.table, current.selection, current.table.header
    labels, rows, notes = None, None, [*table.notes, *selection.notes, *current.notes]
    if current.labels:
        labels, rows = finished_labels(current.labels)
        if not len(labels):
            raise NetsharpError(f"{header.origin} has no rows with a label")
        notes += (note for reader in current.labels for note in reader.notes)
        if unlabelled := current.unlabelled + len(features) - len(labels):
            notes.append(f"left out {counted(unlabelled, 'row')} with no label")
    if table.marks.usual == "," and not options.decimal_mark:
        notes.append(COMMA_NOTE)
    label_names = tuple(header.names[position] for position in selection.labels) if header.is_named else ()
    dataset = Dataset(
        features,
        labels,
        selection.feature_names,
        ", ".join(label_names) or None,
        header.origin,
        columns=options.model_columns,
        texts=current.converter.take_texts(),
    )
    indices = list(range(len(selection.features)))
    if options.model_width is None:
        learned = infer_columns(current.converter, header, selection.features, features)
        used = {at: column for at, column in learned.columns.items() if at not in selection.hidden}
        indices = [index for index, position in enumerate(selection.features) if position in used]
        dataset = replace(
            dataset,
            feature_names=tuple(header.names[position] for position in used) if header.is_named else None,
            columns=tuple(used.values()) if set(used.values()) != {NUMBER} else None,
            split_key=_split_key(current, features, learned.columns, rows),
            source=_source(current, used, label_names) if len(used) < header.width else None,
        )
        notes += learned.notes
        notes += (
            Message(header.describe(at), " ", remark)
            for at, remark in current.known.remarks.items()
            if at in used
        )
    else:
        _refuse_empty_columns(table, features, selection, options)
    notes += current.converter.unseen_notes
    cells = _Cells(
        reopen, selection, options, current.known, [selection.features[at] for at in indices], rows
    )
    return replace(dataset, features=compacted(features, rows, indices), notes=tuple(notes), cells=cells)


@dataclass(frozen=True, eq=False)
class _Cells:
    """All that it takes to make the last pass again, and so to find a row as the table spells it."""

    reopen: Reopen
    selection: Selection
    options: ReadOptions
    known: Known
    features: list[int]
    is_kept: Array | None
    first_row: int = 0

    def after(self, rows: int) -> "_Cells":
        return replace(self, first_row=self.first_row + rows)

    @needs_polars
    def spelled(self, rows: Sequence[int]) -> list[SpelledRow] | None:
        wanted, found, start = np.array(rows, int) - self.first_row, {}, 0
        if (wanted < 0).any():
            return None
        wanted = wanted if self.is_kept is None else np.flatnonzero(self.is_kept)[wanted]
        with suppress(NetsharpError), self.reopen() as table:
            if not isinstance(table, Table):
                return None
            again = Pass(table, self.selection, self.options, self.known)
            again.needs = replace(again.needs, as_text=again.needs.used)
            for block in again.examples():
                for row in wanted[(wanted >= start) & (wanted < start + block.rows)].tolist():
                    texts = (
                        [as_text(block.cells[at].slice(row - start, 1)).item() or "" for at in positions]
                        for positions in (self.features, self.selection.labels)
                    )
                    found[row] = SpelledRow(f"{table.header.unit or 'row'} {block.line(row - start)}", *texts)
                if (start := start + block.rows) > wanted.max():
                    return [found[row] for row in wanted.tolist()]
        return None


def _source(current: Pass, used: Collection[int], label_names: tuple[str, ...]) -> Source:
    width, labels = current.table.header.width, current.selection.labels
    unused = tuple(at for at in range(width) if at not in used and at not in labels)
    if len(labels) > 1:
        return Source(width, labels[0], unused, None, labels[1:], label_names)
    return (
        Source(width, labels[0], unused, current.labels[0].column) if labels else Source(width, None, unused)
    )


def _split_key(
    current: Pass, features: Array, columns: Mapping[int, Column], rows: Array | None
) -> SplitKey | None:
    selection, kept = current.selection, slice(None) if rows is None else rows
    if selection.split is None:
        return None
    name = current.table.header.names[selection.split]
    if selection.split not in selection.features:
        # Groups are numbered as they first appear, since hashes may change with Polars' version.
        _, firsts, groups = np.unique(
            np.concatenate(current.groups)[kept], return_index=True, return_inverse=True
        )
        return SplitKey(name, firsts.argsort().argsort().astype(np.int32)[groups])
    days = features[kept, selection.features.index(selection.split)] + np.float64(
        columns[selection.split].origin
    )
    # A row without a date counts as the earliest, so that it is trained on.
    return SplitKey(name, np.where(np.isnan(days), np.fmin.reduce(days), days), is_date=True)


def compacted(features: Array, rows: Array | None, columns: Sequence[int]) -> Array:
    """Keep only these rows and columns, moving them up in place so that no second copy is needed."""
    if rows is None and len(columns) == features.shape[1]:
        return features
    flat, end, step = features.reshape(-1), 0, 1 + (1 << 18) // features.shape[1]
    for start in range(0, len(features), step):
        part = features[start : start + step]
        part = np.take(part if rows is None else part[rows[start : start + step]], columns, axis=1)
        flat[end : end + part.size] = part.reshape(-1)
        end += part.size
    return flat[:end].reshape(-1, len(columns))
