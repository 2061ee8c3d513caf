"""One sheet of a spreadsheet. A workbook is read whole, which a sheet's million rows allow."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from netsharp.data.cells.numbers import DecimalMarks, are_numbers, filled
from netsharp.data.formats.file import DataFile
from netsharp.data.formats.layout import SAMPLE_RECORDS, Record, expected_names, find_layout
from netsharp.data.formats.sheet_metadata import SheetMetadata, metadata_reader
from netsharp.data.header import Header
from netsharp.data.options import ReadOptions, folded
from netsharp.data.table import Block, Needs, Table, as_text, is_filled, typed_block
from netsharp.errors import Message, NetsharpError, Option
from netsharp.graph.node import Array
from netsharp.wording import listed, quoted

_SMALLEST_SPELLED = 1e-2
"""In a column that has text too, fastexcel spells numbers with nine decimals, too few for smaller ones."""
_SAMPLE_CELLS = 1000
_DIGITS = 15
_SHARE_OF_TOTALS = 0.1
"""A column with so few formulas has them only to sum it up."""


def read_workbook(file: DataFile, options: ReadOptions) -> Table:
    path, origin = file.path, file.origin
    file.check_size(sum(file.members.values()))
    for name in ("fastexcel.types.dtype", "calamine"):  # they warn of every empty column, and of charts
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        return _table(path, origin, options)
    except fastexcel.FastExcelError:
        raise NetsharpError(
            f"{origin} is damaged, locked with a password, or not a workbook; save it again, or as CSV"
        ) from None


def _table(path: Path, origin: str, options: ReadOptions) -> Table:
    metadata_of = metadata_reader(path, origin)  # first, since it refuses what would abort fastexcel
    book = fastexcel.read_excel(path.read_bytes())
    name, sample, metadata = _choose_sheet(book, metadata_of, origin, options)
    layout = find_layout(sample, options, origin, "row")
    header, first_row = layout.header, layout.lines_before_data + 1
    load = partial(book.load_sheet, name, header_row=None, skip_rows=first_row - 1, schema_sample_rows=None)
    marks, notes = DecimalMarks(options.decimal_mark), list(layout.notes)
    frame = _cells(load, marks) if layout.rows else pl.DataFrame()
    if frame.width > header.width + 1 and not is_filled(frame.to_series(header.width)).any():
        if any(is_filled(cells).any() for cells in frame[:, header.width :]):
            notes.append("left out the cells to the right of the table")
        frame = frame[:, : header.width]
        header = Header(header.names[: header.width], header.is_named, origin, "row")
    unsaved: dict[int, int] = {}
    if layout.rows and (metadata.percentages or metadata.merged or metadata.uncalculated):
        for position, info in enumerate(load(n_rows=1).selected_columns[: frame.width]):
            shown, merged, formulas = (
                _in_table(spans.get(info.absolute_index, ()), first_row)
                for spans in (metadata.percentages, metadata.merged, metadata.uncalculated)
            )
            cells = frame.to_series(position)
            if _is_in(formulas, len(cells)).sum() > len(cells) * _SHARE_OF_TOTALS:
                unsaved[position] = first_row + formulas[0].start
            elif formulas:
                cells = cells.scatter(np.flatnonzero(_is_in(formulas, len(cells))), None)
                notes.append(f"{header.describe(position)} has formulas without saved values; they are gaps")
            cells = _as_percentages(cells, shown, marks.usual or ".") if shown else cells
            frame = frame.with_columns(_unmerged(cells, merged) if merged else cells)
    rows = _filled_rows(frame)

    def blocks(needs: Needs) -> Iterator[Block]:
        for position in sorted(unsaved.keys() & needs.used):
            raise NetsharpError(
                header.place(position, unsaved[position]),
                ": the column has no values for its formulas, "
                "which were never calculated; open the file in Excel and save it",
            )
        if not len(rows):
            return
        for position in needs.blank:
            for row in is_filled(frame.to_series(position)).arg_true()[:1]:
                raise header.unnamed(position, first_row + row, as_text(frame.to_series(position))[row])
        block = typed_block({at: frame.to_series(at)[: rows[-1] + 1] for at in needs.used}, header, first_row)
        yield block.only(rows) if needs.labels else block

    if len(book.sheet_names) > 1 and options.sheet is None:
        note = f"read the sheet {quoted(name)}, of {listed(book.sheet_names)} (see "
        notes.insert(0, Message(note, Option("sheet"), ")"))
    return Table(header, blocks, marks, notes)


def _choose_sheet(
    book: fastexcel.ExcelReader,
    metadata_of: Callable[[str], SheetMetadata],
    origin: str,
    options: ReadOptions,
) -> tuple[str, list[Record], SheetMetadata]:
    """Take the user's sheet, or else the first visible table that has a column that we look for."""
    names, choice, expected = book.sheet_names, options.sheet, expected_names(options)
    if choice is not None:
        named = [name for name in names if folded(name) == folded(choice)]
        names = named or [name for at, name in enumerate(names) if str(at + 1) == choice]
        if not names:
            raise NetsharpError(f"{origin} has no sheet {quoted(choice)}, only {listed(book.sheet_names)}")
    tables, others = [], []
    for name in names:
        metadata = metadata_of(name)
        sheet, sample = _first_rows(book, name)
        if not sample or (choice is None and sheet.visible != "visible"):
            continue
        if sheet.width < 2 or len(sample) < 2:
            others.append((name, sample, metadata))
            continue
        names_found = expected & set(map(folded, find_layout(sample, ReadOptions(), origin).header.names))
        if names_found or (options.label or "").isdecimal():
            return name, sample, metadata
        tables.append((name, sample, metadata))
    if not tables + others:
        raise NetsharpError(f"{origin} is empty" if choice is None else f"{origin}: that sheet is empty")
    return (tables + others)[0]


def _first_rows(book: fastexcel.ExcelReader, name: str) -> tuple[fastexcel.ExcelSheet, list[Record]]:
    """Load the first rows that aren't blank. If the top is mostly empty, the table may be far down."""
    for most_rows in (SAMPLE_RECORDS, None):
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=most_rows, dtypes="string")
        frame = sheet.to_polars()
        rows = _filled_rows(frame)[:SAMPLE_RECORDS]
        if 2 * len(rows) > SAMPLE_RECORDS or sheet.total_height <= SAMPLE_RECORDS:
            break
    records = (Record(1 + at, [cell or "" for cell in frame.row(at)]) for at in rows)
    return sheet, [record for record in records if not record.is_blank]


def _filled_rows(frame: pl.DataFrame) -> pl.Series:
    if not frame.height:
        return pl.Series(dtype=pl.UInt32)
    return pl.DataFrame(map(is_filled, frame)).select(pl.any_horizontal(pl.all())).to_series().arg_true()


def _cells(load: Callable[..., fastexcel.ExcelSheet], marks: DecimalMarks) -> pl.DataFrame:
    """Load the sheet. A column that mixes types is text, whose numbers get the text's decimal mark."""
    try:
        frame = load().to_polars()
    except fastexcel.CalamineCellError:  # it finds no type for a column with #NAME?, but reads that as a gap
        frame = load(dtypes="string").to_polars()
    if pl.String not in frame.dtypes:
        return frame
    frame = pl.DataFrame(map(_with_small_numbers, frame, load(dtypes="float").to_polars()))
    mixed = [cells for cells in frame if cells.dtype == pl.String and _holds_numbers(cells)]
    if not any(cells.str.contains(",", literal=True).any() for cells in mixed) and marks.usual != ",":
        return frame
    truths = load(dtypes="boolean").to_polars()  # which text never has
    if mixed:
        texts = (cells.filter(truths[cells.name].is_null()).drop_nulls() for cells in mixed)
        marks.learn_from_top([cells.head(_SAMPLE_CELLS).to_list() for cells in texts])
    if marks.usual != ",":
        return frame
    return frame.with_columns(
        cells.zip_with(truths[cells.name].is_null(), cells.str.replace(".", ",", literal=True))
        for cells in mixed
    )


def _holds_numbers(cells: pl.Series) -> bool:
    sample = filled(cells.drop_nulls().head(_SAMPLE_CELLS)).drop_nulls()
    return 10 * are_numbers(sample).sum() > 9 * len(sample)


def _with_small_numbers(cells: pl.Series, numbers: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells
    is_small = (numbers.abs() < _SMALLEST_SPELLED) & (numbers != 0)
    return as_text(numbers).zip_with(is_small.fill_null(False), cells).rename(cells.name)


def _in_table(spans: Iterable[range], first_row: int) -> list[slice]:
    """Convert rows of the sheet to rows of the table."""
    return [slice(x.start - first_row, x.stop - first_row) for x in spans if x.start >= first_row]


def _is_in(spans: list[slice], rows: int) -> Array:
    is_listed = np.zeros(rows, bool)
    for span in spans:
        is_listed[span] = True
    return is_listed


def _unmerged(cells: pl.Series, spans: list[slice]) -> pl.Series:
    """Copy a merged cell's value, which is stored in its first row, to all the rows that it spans."""
    sources = np.arange(len(cells))
    for span in spans:
        sources[span] = span.start
    return cells.gather(sources)


def _as_percentages(cells: pl.Series, spans: list[slice], mark: str) -> pl.Series:
    """Spell the column as its CSV export would, with 12% for 0.12 in these rows."""
    if not (cells.dtype.is_numeric() or cells.dtype == pl.String):
        return cells
    texts = as_text(cells)
    shares = texts.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
    shown = as_text((100 * shares).round_sig_figs(_DIGITS)) + "%"
    # No notation has both an exponent and a sign, so the tiniest shares stay bare.
    is_shown = pl.Series(_is_in(spans, len(cells))) & ~shown.str.contains("e").fill_null(True)
    if not is_shown.any():
        return cells
    if cells.dtype != pl.String:
        texts = texts.str.replace(".", mark, literal=True)
    return shown.str.replace(".", mark, literal=True).zip_with(is_shown, texts).alias(cells.name)
