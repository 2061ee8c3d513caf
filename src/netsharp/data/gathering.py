"""A table becomes a Dataset: whole, or a block at a time for a model to answer.

Kinds are guessed from the first cells. If later ones prove a guess wrong, the table is read again.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from netsharp.data.columns import Columns, Selection
from netsharp.data.conversion import guess_kind
from netsharp.data.dataset import Dataset, SplitKey
from netsharp.data.header import Header
from netsharp.data.kinds import NUMBER, Column, Source
from netsharp.data.label_reader import finished_labels
from netsharp.data.learning import compacted, disguised_columns, learn_columns
from netsharp.data.numbers import COMMA_NOTE
from netsharp.data.passes import Known, Pass
from netsharp.data.table import Block, Needs, Table, as_text, is_filled
from netsharp.errors import Message, NetsharpError, Option
from netsharp.graph.node import Array
from netsharp.wording import counted, quoted


def gather(table: Table, chosen: Selection, wanted: Columns) -> Dataset:
    header, learns = table.header, wanted.model_width is None
    chosen = _as_earlier(chosen, wanted, header.width)
    columns = _settled_columns(chosen, wanted)
    if chosen.split is not None:
        chosen = _with_split(table, chosen, columns)
    known = Known(dict(columns))
    while True:
        reading = Pass(table, chosen, wanted, known)
        features, converter = reading.read(), reading.converter
        if not len(features) and (header.is_file or chosen.labels):
            lack = "no rows with a label" if chosen.labels else "no rows"
            raise NetsharpError(
                f"{header.origin} has {'a header but ' * (header.is_file and header.in_file)}{lack}"
            )
        if len(totals := reading.totals(features)):
            known = Known(dict(columns), totals=totals)
        elif words := converter.misjudged():
            known.text.update(words)
            known.remarks |= {
                at: f"is not read as numbers or dates, since it has {quoted(words[at])}" for at in words
            }
            table.marks.forget()
        elif not table.marks.must_reread(header):
            converter.refuse_words()
            if dates := converter.settle_dates():
                known.columns |= dates
            elif learns and (disguised := disguised_columns(converter, header, chosen.features, features)):
                known.columns |= disguised
                known.remarks |= {at: _on_disguise(header, at, x) for at, x in disguised.items()}
            else:
                return _dataset(reading, features, wanted, known.remarks)
        del features


def stream(table: Table, chosen: Selection, wanted: Columns) -> Iterator[Dataset]:
    """Blocks of rows for a model, and last an empty one with the notes that only the end could tell."""
    header, known = table.header, Known(_settled_columns(chosen, wanted))
    reading, done, unfilled = Pass(table, chosen, wanted, known), 0, 0
    empty = Dataset(
        np.zeros((0, len(chosen.features)), np.float32),
        feature_names=chosen.feature_names,
        origin=header.origin,
        columns=wanted.model_columns,
    )
    for block in table.blocks(reading.needs):
        while True:
            features = reading.converter.convert(block)
            if not table.marks.must_reread(header):
                reading.converter.refuse_words()
                if not (dates := reading.converter.settle_dates()):
                    break
                known.columns |= dates
            reading = Pass(table, chosen, wanted, known)
        if not done:
            _refuse_empty_columns(table, features, chosen, wanted)
        notes = () if done else (*table.notes, *chosen.notes)
        yield replace(empty, features=features, notes=notes, kept=_kept(block, chosen))
        done += block.rows
        unfilled += int(np.isnan(features[np.isnan(features[:, 0])]).all(1).sum())
    if not done:
        raise NetsharpError(f"{header.origin} has a header but no rows")
    warning = f"answered {counted(unfilled, 'row')} with none of the model's columns filled in"
    yield replace(empty, notes=(*reading.converter.unseen_notes, *[warning] * bool(unfilled)))


def _refuse_empty_columns(table: Table, features: Array, chosen: Selection, wanted: Columns) -> None:
    """Where training never had a gap, an empty column was lost on the way. The first rows show suspects."""
    if not (wanted.model_ranges and table.header.is_file and len(features) > 1):
        return
    suspects = np.flatnonzero(np.isnan(features[0]) & ~wanted.model_ranges.gaps).tolist()
    empty = [chosen.features[index] for index in suspects if np.isnan(features[:, index]).all()]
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


def _as_earlier(chosen: Selection, wanted: Columns, width: int) -> Selection:
    """A resumed run reads the columns that it read before, as the same kinds."""
    if not wanted.earlier or (source := wanted.earlier[0]).width != width:
        return chosen
    before = {
        position: Column(x.kind, origin=x.origin, first_year=x.first_year, words_are_gaps=x.words_are_gaps)
        for position, x in zip(source.features, wanted.earlier[1], strict=True)
    }
    features = tuple(at for at in chosen.features if at in before or at == chosen.split)
    return replace(chosen, features=features or chosen.features, earlier=before)


def _kept(block: Block, chosen: Selection) -> dict[str, Array]:
    return {name: as_text(block.cells[at]).fill_null("").to_numpy() for name, at in chosen.kept.items()}


def _settled_columns(chosen: Selection, wanted: Columns) -> dict[int, Column]:
    if wanted.model_width is None:
        return {at: x for at, x in {**chosen.earlier, **chosen.declared}.items() if at not in chosen.labels}
    return dict(zip(chosen.features, wanted.model_columns or [NUMBER] * len(chosen.features), strict=True))


def _with_split(table: Table, chosen: Selection, columns: dict[int, Column]) -> Selection:
    """A date stays a feature, or is read like one if it is ignored. A group's name would only mislead."""
    assert chosen.split is not None
    split, others = chosen.split, set(chosen.features) - {chosen.split}
    if columns[split].kind == "date" if split in columns else _holds_dates(table, split):
        columns.setdefault(split, Column("date"))
        hidden = () if split in chosen.features else (split,)
        return replace(chosen, features=tuple(sorted({split, *others})), hidden=hidden)
    if not others:
        raise NetsharpError(
            f"{table.header.origin} has no feature columns beside the one for ", Option("split_by")
        )
    columns.pop(split, None)
    note = f"{table.header.describe(split)} names the groups to split by, so it is not a feature"
    return replace(chosen, features=tuple(sorted(others)), notes=(*chosen.notes, note))


def _holds_dates(table: Table, position: int) -> bool:
    for block in table.blocks(Needs([position], [position])):
        if column := guess_kind(block.cells[position]):
            return column.kind == "date"
    return False


def _dataset(reading: Pass, features: Array, wanted: Columns, remarks: Mapping[int, str]) -> Dataset:
    table, chosen, header = reading.table, reading.chosen, reading.table.header
    labels, rows, notes = None, None, [*table.notes, *chosen.notes, *reading.notes]
    if reading.labels:
        labels, rows = finished_labels(reading.labels)
        if not len(labels):
            raise NetsharpError(f"{header.origin} has no rows with a label")
        notes += (note for reader in reading.labels for note in reader.notes)
        if unlabelled := reading.unlabelled + len(features) - len(labels):
            notes.append(f"left out {counted(unlabelled, 'row')} with no label")
    if table.marks.usual == "," and not wanted.decimal_mark:
        notes.append(COMMA_NOTE)
    label_names = tuple(header.names[position] for position in chosen.labels) if header.in_file else ()
    dataset = Dataset(
        features,
        labels,
        chosen.feature_names,
        ", ".join(label_names) or None,
        header.origin,
        columns=wanted.model_columns,
    )
    indices = list(range(len(chosen.features)))
    if wanted.model_width is None:
        learned = learn_columns(reading.converter, header, chosen.features, features)
        used = {at: column for at, column in learned.columns.items() if at not in chosen.hidden}
        indices = [index for index, position in enumerate(chosen.features) if position in used]
        dataset = replace(
            dataset,
            feature_names=tuple(header.names[position] for position in used) if header.in_file else None,
            columns=tuple(used.values()) if set(used.values()) != {NUMBER} else None,
            split_key=_split_key(reading, features, learned.columns, rows),
            source=_source(reading, used, label_names) if len(used) < header.width else None,
        )
        notes += learned.notes
        notes += (Message(header.describe(at), " ", remark) for at, remark in remarks.items() if at in used)
    else:
        _refuse_empty_columns(table, features, chosen, wanted)
    notes += reading.converter.unseen_notes
    return replace(dataset, features=compacted(features, rows, indices), notes=tuple(notes))


def _source(reading: Pass, used: Collection[int], label_names: tuple[str, ...]) -> Source:
    width, labels = reading.table.header.width, reading.chosen.labels
    unused = tuple(at for at in range(width) if at not in used and at not in labels)
    if len(labels) > 1:
        return Source(width, labels[0], unused, None, labels[1:], label_names)
    return (
        Source(width, labels[0], unused, reading.labels[0].column) if labels else Source(width, None, unused)
    )


def _split_key(
    reading: Pass, features: Array, columns: Mapping[int, Column], rows: Array | None
) -> SplitKey | None:
    chosen, kept = reading.chosen, slice(None) if rows is None else rows
    if chosen.split is None:
        return None
    name = reading.table.header.names[chosen.split]
    if chosen.split not in chosen.features:
        # Groups are numbered as they first appear, since hashes may change with Polars' version.
        _, firsts, groups = np.unique(
            np.concatenate(reading.groups)[kept], return_index=True, return_inverse=True
        )
        return SplitKey(name, firsts.argsort().argsort().astype(np.int32)[groups])
    days = features[kept, chosen.features.index(chosen.split)] + np.float64(columns[chosen.split].origin)
    # A row without a date counts as the earliest, so that it is trained on.
    return SplitKey(name, np.where(np.isnan(days), np.fmin.reduce(days), days), is_date=True)
