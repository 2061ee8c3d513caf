"""Parquet files, a slice of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from netsharp.data.columns import Columns
from netsharp.data.header import Header
from netsharp.data.numbers import DecimalMark
from netsharp.data.table import Block, Needs, Table, rows_in_a_block, typed_block
from netsharp.errors import NetsharpError


def parquet_table(path: Path, origin: str, wanted: Columns) -> Table:
    with _complaining(origin):
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        names = scan.collect_schema().names()
        row_count = _row_count(scan)
    header = Header([name.strip() for name in names], True, origin, "row")

    def blocks(needs: Needs) -> Iterator[Block]:
        columns = scan.select(pl.nth(*needs.used))
        # A slice decodes whole row groups, so it takes several blocks' worth.
        size = rows_in_a_block(needs)
        for start in range(0, row_count, 4 * size):
            with _complaining(origin):
                frame = columns.slice(start, 4 * size).collect()
            for index, rows in enumerate(frame.iter_slices(size)):
                yield typed_block(dict(zip(needs.used, rows, strict=True)), header, 1 + start + index * size)

    return Table(header, blocks, DecimalMark(wanted.decimal_mark))


def _row_count(scan: pl.LazyFrame) -> int:
    return int(scan.select(pl.len()).collect().item())


@contextmanager
def _complaining(origin: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise NetsharpError(f"{origin} is cut short or damaged; copy or save it again") from None
