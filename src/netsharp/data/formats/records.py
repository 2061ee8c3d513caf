"""Formats whose values come with their names and types: Parquet and JSON."""

import codecs
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl

from netsharp.data.cells.numbers import DecimalMarks
from netsharp.data.formats.csv import decoded, with_line_feeds
from netsharp.data.formats.file import DataFile, damaged
from netsharp.data.formats.frames import frame_table
from netsharp.data.header import Header
from netsharp.data.options import ReadOptions
from netsharp.data.table import Block, Needs, Table, is_mostly_empty, rows_in_a_block, typed_block
from netsharp.errors import NetsharpError, Place

_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def read_parquet(file: DataFile, options: ReadOptions) -> Table:
    """Open a Parquet file, to be read a slice of rows at a time."""
    with _polars_errors(file.origin):
        scan = pl.scan_parquet(file.path.resolve(), glob=False, hive_partitioning=False)
        header, row_count = _header(scan, file.origin), int(scan.select(pl.len()).collect().item())

    def blocks(needs: Needs) -> Iterator[Block]:
        columns, size = scan.select(pl.nth(*needs.used)), rows_in_a_block(needs)
        # A slice of Parquet decodes whole row groups, so it takes several blocks' worth.
        for start in range(0, row_count, 4 * size):
            with _polars_errors(file.origin):
                frame = columns.slice(start, 4 * size).collect()
            for index, rows in enumerate(frame.iter_slices(size)):
                yield typed_block(dict(zip(needs.used, rows, strict=True)), header, 1 + start + index * size)

    return Table(header, blocks, DecimalMarks(options.decimal_mark))


def read_json(file: DataFile, options: ReadOptions) -> Table:
    """Read an object on each line, or one list of objects. A key that an object lacks is a gap."""
    with file.open() as stream:
        content, origin = with_line_feeds(stream.read()), file.origin
    text = decoded(content, 1, origin)
    lines = text.count("\n") + 1
    # Polars is ten times as fast, but it refuses NaN and mixed types, and names no line.
    if "[" not in text and text.count("{") <= lines:
        with suppress(*_POLARS_ERRORS):
            scan = pl.scan_ndjson(content.removeprefix(codecs.BOM_UTF8), infer_schema_length=None)
            _check_keys(lines * len(scan.collect_schema()), text, origin)
            return frame_table(scan.collect(), _header(scan, origin), options.decimal_mark)
    pieces = [text] if text.lstrip().startswith("[") else text.split("\n")
    rows = [row for at, piece in enumerate(pieces) if piece.strip() for row in _rows(piece, 1 + at, origin)]
    names = list({name: None for row in rows for name in row})
    _check_keys(len(rows) * len(names), text, origin)
    return frame_table(rows, Header(names, True, origin, "row"), options.decimal_mark)


def _rows(text: str, line: int, origin: str) -> list[dict[str, Any]]:
    try:
        found = json.loads(text)
        rows = found if isinstance(found, list) else [found]
        if all(isinstance(row, dict) for row in rows):
            return rows
        fault = "another kind of value"
    except json.JSONDecodeError as error:
        line, fault = line + error.lineno - 1, error.msg
    except (ValueError, RecursionError):
        fault = "too deep or too long"
    raise NetsharpError(
        Place(origin, line),
        f': this is no row of JSON ({fault}); write an object such as {{"size": 3}} on '
        "each line, or one list of them",
    )


def _check_keys(cells: int, text: str, origin: str) -> None:
    if is_mostly_empty(cells, text.count(":")):
        raise NetsharpError(f"{origin}: its objects have few keys in common; give each the same ones")


def _header(scan: pl.LazyFrame, origin: str) -> Header:
    return Header([name.strip() for name in scan.collect_schema().names()], True, origin, "row")


@contextmanager
def _polars_errors(origin: str) -> Iterator[None]:
    try:
        yield
    except _POLARS_ERRORS:
        raise damaged(origin) from None
