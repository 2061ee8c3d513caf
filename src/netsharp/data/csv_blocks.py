"""A block of CSV text becomes columns of cells.

Polars parses a clean block, and its plain numbers on the way. Any other block is split by the csv module,
which is slower but knows the line of each cell: it mends what has one meaning and points at what doesn't.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, repeat

import numpy as np
import polars as pl

from netsharp.data.csv_text import decoded, records
from netsharp.data.layout import Layout, Record, is_value
from netsharp.data.numbers import DecimalMarks
from netsharp.data.packing import GZIP_MAGIC, ZSTD_MAGIC
from netsharp.data.table import Block, Needs, is_filled
from netsharp.errors import NetsharpError, Place
from netsharp.wording import counted, quoted

# As Python strings, cells take 30 times the room of their text.
CELLS_AT_ONCE = 500_000
_PLAIN = {mark: re.compile(rf" *(-?\d+[{mark}]?\d*([eE][-+]?\d+)?)?") for mark in ".,"}
_PACKED_STARTS = (b"x\x01", b"x^", b"x\x9c", b"x\xda", GZIP_MAGIC, ZSTD_MAGIC)
_CACHED_BYTES = 1 << 18


class BlockParser:
    """Parses the blocks of one file, in order. A column that has come as text once always does."""

    def __init__(self, layout: Layout, separator: str, marks: DecimalMarks, needs: Needs) -> None:
        self._separator, self._header, self._marks, self._needs = separator, layout.header, marks, needs
        self._line = layout.lines_before_data + 1
        self._keys = [str(position) for position in range(len(layout.header.names))]
        self._may_repeat = self._header.width > 1 and not is_value(self._header.names[1])
        between = re.escape(separator)
        self._bare_separators = re.compile(rf'(?m)^[ "]*+{between}[ \t"{between}]*+$'.encode())
        self._empty_rows, self._first_empty = 0, 0
        """Those that wait for a filled row below them, and the line of the first."""
        sample = {at: [row.cells[at] for row in layout.rows if at < len(row.cells)] for at in needs.used}
        marks.learn_from_top([sample[at] for at in sample if at not in needs.as_text or at in needs.labels])
        is_plain = _PLAIN[marks.usual or "."].fullmatch
        self._numeric = [
            at for at in needs.used if at not in needs.as_text and all(map(is_plain, set(sample[at])))
        ]
        self._only_bytes = not any(set(cell) & set("-.,") for at in self._numeric for cell in sample[at])

    def parse(self, encoded: bytes) -> Iterator[Block]:
        first_line, lines = self._line, _count(encoded, "\n")
        self._line += lines
        frame = self._parse_clean(encoded, lines + (not encoded.endswith(b"\n")))
        if frame is None:
            yield from self._parse_cells(encoded, first_line)
        elif frame.height:
            yield self._block(frame, partial(self._line_of, encoded, first_line))

    def _block(self, frame: pl.DataFrame, line: Callable[[int], int]) -> Block:
        columns = frame.get_columns()
        return Block({position: columns[position] for position in self._needs.used}, self._header, line)

    def _records(self, encoded: bytes, first_line: int, blanks: bool = False) -> Iterator[Record]:
        text = decoded(encoded, first_line, self._header.origin)
        return records(text, self._separator, first_line, self._header.origin, blanks=blanks)

    def _line_of(self, encoded: bytes, first_line: int, row: int) -> int:
        return next(islice(self._records(encoded, first_line), row, None)).line

    def _parse_clean(self, encoded: bytes, lines: int) -> pl.DataFrame | None:
        # Polars would unpack what starts like compressed data, and give each blank line a row of nulls.
        if encoded.startswith(_PACKED_STARTS) or lines * (len(self._keys) - 1) > 2 * len(encoded):
            return None
        # Bytes parse twice as fast as floats and take a quarter of the memory.
        frame = self._read(encoded, pl.UInt8) if self._only_bytes else None
        self._only_bytes = frame is not None
        # Polars takes every point for a decimal point, though 1.200 may be a thousand and more.
        if frame is None and (self._marks.trusts_points or b"." not in encoded):
            frame = self._read(encoded, pl.Float64)
        is_typed = frame is not None
        if frame is None:
            frame = self._read(encoded, pl.String)
        if frame is None or not self._is_whole(frame, encoded, lines):
            return None
        if self._empty_rows or self._repeats_header(frame):
            return None
        if (is_blank := _blank_rows(frame)) is not None:
            if not self._needs.labels and self._has_empty_rows(encoded):
                return None
            frame = frame.filter(~is_blank)
        if not is_typed:
            frame = self._with_numbers(frame)
        self._note_fractions(frame)
        return frame

    def _read(self, encoded: bytes, dtype: type[pl.DataType]) -> pl.DataFrame | None:
        numeric = {self._keys[position]: dtype for position in self._numeric}
        try:
            return pl.read_csv(
                encoded,
                has_header=False,
                schema=dict.fromkeys(self._keys, pl.String) | numeric,
                separator=self._separator,
                quote_char='"' if b'"' in encoded else None,
                decimal_comma=self._marks.usual == ",",
            )
        except pl.exceptions.PolarsError:
            return None

    def _is_whole(self, frame: pl.DataFrame, encoded: bytes, lines: int) -> bool:
        """Whether Polars saw the cells that the csv module would."""
        blanks, text = frame.null_count().row(0), pl.col(pl.String)
        if any(blanks[position] < frame.height for position in self._needs.blank):
            return False

        def inside_cells(mark: str) -> int:
            if b'"' not in encoded or pl.String not in frame.dtypes:
                return 0
            return int(sum(frame.select(text.str.count_matches(mark, literal=True).sum()).row(0)))

        if b'"' in encoded:
            if pl.String in frame.dtypes and any(frame.select(text.str.contains('^ +"').any()).row(0)):
                return False
            if frame.height != lines and frame.height + inside_cells("\n") != lines:
                return False
        if not blanks[-1]:
            return True
        # Polars fills a short row with nulls, which would hide a lost cell.
        between_cells = _count(encoded, self._separator) - inside_cells(self._separator)
        if between_cells == frame.height * (frame.width - 1):
            return True
        is_line_end = np.frombuffer(encoded, np.uint8) == ord("\n")
        empty_lines = np.count_nonzero(is_line_end[1:] & is_line_end[:-1]) + is_line_end[0]
        return bool(between_cells == (frame.height - empty_lines) * (frame.width - 1))

    def _has_empty_rows(self, encoded: bytes) -> bool:
        """A blank line is a row only in a table of one column."""
        return len(self._keys) == 1 or self._bare_separators.search(encoded) is not None

    def _rows(self, encoded: bytes, first_line: int) -> Iterator[Record]:
        for record in self._records(encoded, first_line, blanks=not self._needs.labels):
            if self._is_header(record):
                continue
            if not record.is_blank:
                yield from repeat(Record(self._first_empty, [""] * len(self._keys)), self._empty_rows)
                self._empty_rows = 0
                yield record
            elif len(record.cells) > 1 or len(self._keys) == 1:
                self._first_empty = self._first_empty if self._empty_rows else record.line
                self._empty_rows += 1

    def _is_header(self, record: Record) -> bool:
        """Files that were joined end to end have it again."""
        if not self._may_repeat or len(record.cells) < self._header.width:
            return False
        pairs = zip(record.cells, self._header.names, strict=False)
        return all(cell.strip('\ufeff "') == name for cell, name in pairs)

    def _repeats_header(self, frame: pl.DataFrame) -> bool:
        if not self._may_repeat or set(frame.dtypes) != {pl.String}:
            return False
        return bool((frame.to_series(1).str.strip_chars() == self._header.names[1]).any())

    def _with_numbers(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Casts the columns of text that hold only plain numbers and empty cells."""
        if not self._numeric:
            return frame
        cells = frame.select(pl.nth(*self._numeric).str.strip_chars())
        plain = pl.all()
        if not self._marks.trusts_points:
            plain = plain.str.replace(".", "?", literal=True)
        if self._marks.usual == ",":
            plain = plain.str.replace(",", ".", literal=True)
        numbers = cells.select(plain.cast(pl.Float64, strict=False))
        filled = cells.select((pl.all() != "").sum()).row(0)
        clean = [column for column, count in zip(numbers, filled, strict=True) if column.count() == count]
        self._numeric = [int(column.name) for column in clean]
        return frame.with_columns(clean)

    def _note_fractions(self, frame: pl.DataFrame) -> None:
        if self._marks.usual or self._only_bytes or not self._marks.trusts_points:
            return
        if any((frame.to_series(position).to_numpy() % 1 > 0).any() for position in self._numeric):
            self._marks.saw_fractions()

    def _parse_cells(self, encoded: bytes, first_line: int) -> Iterator[Block]:
        remaining, width = self._rows(encoded, first_line), len(self._keys)
        while rows := list(islice(remaining, 1 + CELLS_AT_ONCE // width)):
            self._check_widths(rows)
            columns = zip(*((*cells, *[""] * (width - len(cells)))[:width] for _, cells in rows), strict=True)
            frame = pl.DataFrame(
                dict(zip(self._keys, columns, strict=True)), dict.fromkeys(self._keys, pl.String)
            )
            frame = self._with_numbers(frame)
            self._note_fractions(frame)
            yield self._block(frame, [row.line for row in rows].__getitem__)

    def _check_widths(self, rows: list[Record]) -> None:
        names, needed = self._header.names, max(self._header.width, 1 + max(self._needs.used))
        for line, cells in rows:
            unnamed = (*self._needs.blank, *range(len(names), len(cells)))
            stray = next((p for p in unnamed if p < len(cells) and cells[p].strip()), None)
            if stray is not None and stray < needed:
                found = f"found {quoted(cells[stray])}, but the column has no name; name or ignore it"
                raise NetsharpError(self._header.place(stray, line, cells[stray]), ": ", found)
            if stray is not None or len(cells) < needed:
                advice = (
                    f"the row starts with {quoted(self._separator.join(cells))}; complete or delete it"
                    if stray is None
                    else f"{quoted(cells[stray])} is left over; a cell that holds the separator needs quotes"
                )
                raise NetsharpError(
                    Place(self._header.origin, line),
                    f": expected {counted(needed, 'cell')}, found {len(cells):,}; {advice}",
                )


def _blank_rows(frame: pl.DataFrame) -> pl.Series | None:
    """None if there are none, which the first column or two usually show."""
    is_blank = pl.repeat(True, frame.height, eager=True)
    for cells in map(frame.to_series, range(frame.width)):
        is_blank &= ~is_filled(cells)
        if not is_blank.any():
            return None
    return is_blank


def _count(encoded: bytes, character: str) -> int:
    """In pieces that stay in the cache, this takes a fraction of the time of `bytes.count`."""
    pieces = np.array_split(np.frombuffer(encoded, np.uint8), 1 + len(encoded) // _CACHED_BYTES)
    return sum(int(np.count_nonzero(piece == ord(character))) for piece in pieces)
