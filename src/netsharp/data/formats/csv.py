"""CSV files, read a block at a time so that their text is never in memory whole.

Polars parses a clean block, and its plain numbers on the way. Any other block is split by Python's csv
module, which is slower but knows the line of each cell: it mends what has one meaning and points at what
doesn't.
"""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import islice, repeat
from typing import TypeAlias

import numpy as np
import polars as pl

from netsharp.data.cells.numbers import ZERO_PADDED, DecimalMarks
from netsharp.data.formats.file import GZIP_MAGIC, ZSTD_MAGIC, DataFile
from netsharp.data.formats.layout import SAMPLE_RECORDS, Layout, Record, expected_names, find_layout, is_value
from netsharp.data.options import ReadOptions, folded
from netsharp.data.table import Block, Needs, Table, is_filled
from netsharp.errors import NetsharpError, Option, Place
from netsharp.wording import counted, quoted

Opener: TypeAlias = Callable[[], AbstractContextManager[io.BufferedReader]]

# In the order that settles a tie: decimal commas stand between semicolons, never the reverse.
SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "pipes"}
TOP_BYTES = 200_000
# Polars shares a block among its threads in pieces of 2 MB. Larger blocks measured no faster.
BLOCK_BYTES = 16_000_000
_SAMPLE_CELLS = 2_000
_TOP_RECORDS = 3

LONGEST_LINE = 16_000_000

# As Python strings, cells take 30 times the room of their text.
CELLS_AT_ONCE = 500_000
_PLAIN = {mark: re.compile(rf" *(-?\d+[{mark}]?\d*([eE][-+]?\d+)?)?") for mark in ".,"}
_PACKED_STARTS = (b"x\x01", b"x^", b"x\x9c", b"x\xda", GZIP_MAGIC, ZSTD_MAGIC)
_CACHED_BYTES = 1 << 18


def read_csv(file: DataFile, options: ReadOptions) -> Table:
    return csv_table(partial(file.open, is_bounded=not file.is_streamed), file.origin, options)


def csv_table(opened: Opener, origin: str, options: ReadOptions) -> Table:
    """Find the separator and the header from the top of the text, which `opened` can give many times."""
    with opened() as file:
        # The later parts make sure of rows of data, even below a very long header.
        top = b"".join(read_block(file, size, origin) for size in (TOP_BYTES, *[0] * _TOP_RECORDS))
    text = decoded(top, 1, origin)
    samples = {separator: _sample(text, separator, origin) for separator in options.separator or SEPARATORS}
    separator = max(samples, key=lambda separator: _fit(samples[separator], expected_names(options)))
    if not samples[separator]:
        next(records(text, separator, 1, origin), None)  # says so, if the text is malformed
        raise NetsharpError(f"{origin} is empty")
    layout = find_layout(samples[separator], options, origin)
    has_columns = len(layout.header.names) > 1
    marks = DecimalMarks(options.decimal_mark, separator if has_columns else None)
    padded = _padded_columns(text, separator, origin)

    def blocks(needs: Needs) -> Iterator[Block]:
        parser = BlockParser(layout, separator, marks, replace(needs, as_text={*needs.as_text, *padded}))
        with opened() as file:
            for _ in range(layout.lines_before_data):
                rest_of_line(file, origin)
            block = read_block(file, BLOCK_BYTES, origin).removeprefix(codecs.BOM_UTF8)
            while block:
                yield from parser.parse(block)
                block = read_block(file, BLOCK_BYTES, origin)

    notes = list(layout.notes)
    if separator != "," and has_columns and not options.separator:
        notes.insert(0, f"columns are separated by {SEPARATORS[separator]}")
    return Table(layout.header, blocks, marks, notes)


def _padded_columns(top: str, separator: str, origin: str) -> set[int]:
    """Find the columns with a cell such as 02134, whose zero would be lost if they were parsed."""
    if not re.search(rf'0(?<=[\n" {re.escape(separator)}]0)\d{{2,}}(?![-./:\d])', top):
        return set()
    rows = records(top, separator, 1, origin, strict=False)
    return {at for _, cells in rows for at, cell in enumerate(cells) if re.match(ZERO_PADDED, cell)}


def _sample(top: str, separator: str, origin: str) -> list[Record]:
    sample: list[Record] = []
    for record in islice(records(top, separator, 1, origin, strict=False), SAMPLE_RECORDS):
        sample.append(record)
        if len(sample) >= 8 and sum(len(cells) for _, cells in sample[-8:]) > _SAMPLE_CELLS:
            break
    return sample


def _fit(sample: list[Record], expected: set[str]) -> tuple[int, ...]:
    """Score a separator.

    The right one uncovers the names that we look for, and rows of one width with values.
    """
    widths = Counter(len(record.cells) for record in sample[len(sample) // 2 :])
    if not widths:
        return (-1,)
    ((width, _),) = widths.most_common(1)
    # A header may lack the separator that ends each row.
    alike = [
        record.cells for record in sample if len(record.cells) > 1 and abs(len(record.cells) - width) <= 1
    ]
    names = {folded(cell) for record in sample[:30] for cell in record.cells if not cell[:1].isdigit()}
    exact = sum(len(cells) == width for cells in alike)
    values = sum(map(is_value, alike[-1][:100])) if alike else 0
    return len(names & expected) * (width > 1 or len(expected) <= 3), len(alike) * (width > 1), exact, values


def read_block(file: io.BufferedReader, size: int, origin: str) -> bytes:
    """Read about `size` bytes, up to the end of a record, with each line end as a line feed."""
    if file.seekable():  # looking ahead for the line's end spares a copy of the block
        start = file.tell()
        file.seek(start + size)
        size += len(rest_of_line(file, origin))
        file.seek(start)
        parts = [file.read(size)]
    else:
        parts = [file.read(size), rest_of_line(file, origin)]
    quotes = sum(part.count(b'"') for part in parts if b'"' in part)
    # A quoted cell may hold line breaks. A stray quote, as in 5", never closes: hence the limit.
    allowance = csv.field_size_limit()
    while quotes % 2 and allowance > 0 and (line := rest_of_line(file, origin)):
        parts.append(line)
        quotes += line.count(b'"')
        allowance -= len(line)
    return with_line_feeds(b"".join(parts))


def with_line_feeds(block: bytes) -> bytes:
    if b"\r" not in block:
        return block
    # Python's csv module ends lines in two carriage returns, given a text file on Windows.
    return block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def rest_of_line(file: io.BufferedReader, origin: str) -> bytes:
    """Read as `readline` does, but also stop at the lone carriage return of Excel's "CSV (Macintosh)"."""
    line = bytearray()
    while not line.endswith((b"\r", b"\n")) and (ahead := file.peek()):
        line += file.read(len(ahead.splitlines(keepends=True)[0]))
        if len(line) > LONGEST_LINE:
            raise NetsharpError(f"{origin} has a line of more than {LONGEST_LINE:,} bytes; is it a CSV file?")
    if line.endswith(b"\r") and (ahead := file.peek()).startswith((b"\n", b"\r\n")):
        line += file.read(1 + ahead.index(b"\n"))
    return bytes(line)


def decoded(block: bytes, first_line: int, origin: str) -> str:
    try:
        return block.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = first_line + error.object.count(b"\n", 0, error.start)
        raise NetsharpError(
            Place(origin, line),
            ": this is not UTF-8 text; save the table as CSV UTF-8, or name its "
            "encoding: for Excel's CSV or Unicode Text, ",
            Option("encoding", "cp1252", "utf-16", lead="pass"),
        ) from None


def records(
    text: str, separator: str, first_line: int, origin: str, strict: bool = True, blanks: bool = False
) -> Iterator[Record]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for cells in reader:
            record = Record(line, cells)
            if blanks or not record.is_blank:
                yield record
            line = first_line + reader.line_num
    except csv.Error:
        if strict:
            raise NetsharpError(
                Place(origin, line),
                f": a quoted cell doesn't end properly, or a cell has more than "
                f"{csv.field_size_limit():,} characters; put the closing quote right before the separator, "
                'and write a quote inside a cell as ""',
            ) from None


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
        """How many empty rows wait for a filled row below them, and the line of the first."""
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
        """Whether a row has only empty cells. A blank line is a row only in a table of one column."""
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
        """Whether a record repeats the header, as in files that were joined end to end."""
        if not self._may_repeat or len(record.cells) < self._header.width:
            return False
        pairs = zip(record.cells, self._header.names, strict=False)
        return all(cell.strip('\ufeff "') == name for cell, name in pairs)

    def _repeats_header(self, frame: pl.DataFrame) -> bool:
        if not self._may_repeat or set(frame.dtypes) != {pl.String}:
            return False
        return bool((frame.to_series(1).str.strip_chars() == self._header.names[1]).any())

    def _with_numbers(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Cast the columns of text that hold only plain numbers and empty cells."""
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
                raise self._header.unnamed(stray, line, cells[stray])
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
    """Tell which rows are blank, or give None if none is, which the first column or two usually show."""
    is_blank = pl.repeat(True, frame.height, eager=True)
    for cells in map(frame.to_series, range(frame.width)):
        is_blank &= ~is_filled(cells)
        if not is_blank.any():
            return None
    return is_blank


def _count(encoded: bytes, character: str) -> int:
    """Count a character. In pieces that stay in the cache, this is several times as fast as `bytes.count`."""
    pieces = np.array_split(np.frombuffer(encoded, np.uint8), 1 + len(encoded) // _CACHED_BYTES)
    return sum(int(np.count_nonzero(piece == ord(character))) for piece in pieces)
