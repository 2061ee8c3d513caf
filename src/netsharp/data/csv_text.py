"""A CSV file's text: blocks of whole records, and the cells in them."""

import csv
import io
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from netsharp.errors import NetsharpError

# Polars spends a few milliseconds on each call for a wide table, and larger blocks only cost memory.
BLOCK_CHARACTERS = 8_000_000
LONGEST_LINE = 16_000_000


class Record(NamedTuple):
    line: int
    """Where it starts, counted from 1."""
    cells: list[str]


def read_block(file: TextIO, characters: int, origin: str) -> str:
    """About that much text, up to the end of a record. Empty at the end of the file."""
    parts = [file.read(characters), _rest_of_line(file, origin)]
    quotes = sum(part.count('"') for part in parts if '"' in part)
    # A quoted cell may hold line breaks. A stray quote, as in 5", never closes: hence the limit.
    allowance = csv.field_size_limit()
    while quotes % 2 and allowance > 0 and (line := _rest_of_line(file, origin)):
        parts.append(line)
        quotes += line.count('"')
        allowance -= len(line)
    return "".join(parts)


def _rest_of_line(file: TextIO, origin: str) -> str:
    line = file.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise NetsharpError(
            f"{origin} has a line of more than {LONGEST_LINE:,} characters; is it a CSV file?"
        )
    return line


def as_utf8(text: str, first_line: int, origin: str) -> bytes:
    """The file is decoded with `surrogateescape`, so a bad byte surfaces here, where its line is known."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        line = first_line + text.count("\n", 0, error.start)
        raise NetsharpError(
            f"{origin} line {line}: this is not UTF-8 text; save the table as CSV UTF-8 "
            "(IDX and NPZ files can be read too)"
        ) from None


def records(text: str, separator: str, first_line: int, origin: str, strict: bool = True) -> Iterator[Record]:
    """Every record that isn't blank."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Record(line, cells)
            line = first_line + reader.line_num
    except csv.Error:
        if strict:
            raise NetsharpError(
                f"{origin} line {line}: a quoted cell doesn't end properly, or a cell has more than "
                f"{csv.field_size_limit():,} characters; put the closing quote right before the separator, "
                'and write a quote inside a cell as ""'
            ) from None
