"""One sheet of a spreadsheet. A workbook is read whole, which a sheet's million rows allow."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import fastexcel
import polars as pl

from netsharp.data.columns import Columns, folded
from netsharp.data.layout import SAMPLE_RECORDS, Record, find_layout
from netsharp.data.numbers import DecimalMark
from netsharp.data.table import Block, Needs, Table, as_text, typed_block
from netsharp.errors import NetsharpError
from netsharp.wording import listed, quoted

_SMALLEST_SPELLED = 1e-2
"""In a column that has text too, fastexcel spells numbers with nine decimals, too few for smaller ones."""


def workbook_table(path: Path, origin: str, wanted: Columns) -> Table:
    logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)  # it warns of every empty column
    try:
        return _table(fastexcel.read_excel(path.read_bytes()), origin, wanted)
    except fastexcel.FastExcelError:
        raise NetsharpError(
            f"{origin} is damaged, locked with a password, or not a workbook; save it again, or as CSV"
        ) from None


def _table(book: fastexcel.ExcelReader, origin: str, wanted: Columns) -> Table:
    name, sample = _choose_sheet(book, origin, wanted.sheet)
    layout = find_layout(sample, wanted, origin, "row")
    header, first_row = layout.header, layout.lines_before_data + 1
    load = partial(book.load_sheet, name, header_row=None, skip_rows=first_row - 1, schema_sample_rows=None)
    frame = load().to_polars() if layout.rows else pl.DataFrame()
    if pl.String in frame.dtypes:
        frame = pl.DataFrame(map(_with_small_numbers, frame, load(dtypes="float").to_polars()))
    rows = pl.Series(dtype=pl.UInt32)
    if frame.height:
        rows = pl.DataFrame(map(_is_filled, frame)).select(pl.any_horizontal(pl.all())).to_series().arg_true()

    def blocks(needs: Needs) -> Iterator[Block]:
        if not len(rows):
            return
        for position in needs.blank:
            for row in _is_filled(frame.to_series(position)).arg_true()[:1]:
                found = quoted(as_text(frame.to_series(position))[row])
                place = header.cell(first_row + row, position)
                raise NetsharpError(f"{place}: found {found}, but the column has no name; name or ignore it")
        yield typed_block({at: frame.to_series(at) for at in needs.used}, header, first_row).only(rows)

    notes = list(layout.notes)
    if len(book.sheet_names) > 1 and wanted.sheet is None:
        notes.insert(0, f"read the sheet {quoted(name)}, of {listed(book.sheet_names)} (see --sheet)")
    skipped = rows[-1] + 1 - len(rows) if len(rows) else 0
    return Table(header, blocks, DecimalMark(wanted.decimal_mark), notes, lambda: skipped)


def _choose_sheet(book: fastexcel.ExcelReader, origin: str, choice: str | None) -> tuple[str, list[Record]]:
    """Without a choice, the first visible sheet that holds a table. Also its first rows."""
    names = book.sheet_names
    if choice is not None:
        named = [name for name in names if folded(name) == folded(choice)]
        names = named or [name for at, name in enumerate(names) if str(at + 1) == choice]
        if not names:
            raise NetsharpError(f"{origin} has no sheet {quoted(choice)}, only {listed(book.sheet_names)}")
    found = []
    for name in names:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=SAMPLE_RECORDS, dtypes="string")
        top = (
            Record(1 + at, [cell or "" for cell in row]) for at, row in enumerate(sheet.to_polars().rows())
        )
        sample = [record for record in top if "".join(record.cells).strip()]
        if sample and (choice is not None or sheet.visible == "visible"):
            found.append((name, sample))
            if sheet.width > 1 and len(sample) > 1:
                return name, sample
    if not found:
        raise NetsharpError(f"{origin} is empty" if choice is None else f"{origin}: that sheet is empty")
    return found[0]


def _with_small_numbers(cells: pl.Series, numbers: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells
    is_small = (numbers.abs() < _SMALLEST_SPELLED) & (numbers != 0)
    return as_text(numbers).zip_with(is_small.fill_null(False), cells).rename(cells.name)


def _is_filled(cells: pl.Series) -> pl.Series:
    return cells.str.contains(r"\S").fill_null(False) if cells.dtype == pl.String else cells.is_not_null()
