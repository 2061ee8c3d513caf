"""A CSV file's text: blocks of whole records, and the cells in them."""

import csv
import io
from collections.abc import Iterator

from netsharp.data.layout import Record
from netsharp.errors import NetsharpError, Option, Place

LONGEST_LINE = 16_000_000


def read_block(file: io.BufferedReader, size: int, origin: str) -> bytes:
    """About that many bytes, up to the end of a record, with each line end as a line feed."""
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
    """Unlike `readline`, this also stops at the lone carriage return of Excel's "CSV (Macintosh)"."""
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
