"""What every kind of table, in a file or in memory, delivers: its cells, a block of rows at a time."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import polars as pl

from netsharp.data.header import Header
from netsharp.data.numbers import DecimalMark
from netsharp.errors import NetsharpError

CELLS_IN_A_BLOCK = 2_000_000

Where: TypeAlias = Callable[[int], str]
"""How a message names the cell in a given row of a column's block."""


@dataclass(frozen=True)
class Block:
    cells: dict[int, pl.Series]
    """By position, each with a name of its own: text, numbers, Booleans, dates or categoricals."""
    place: Callable[[int, int], str]
    """How a message names the cell at a row and a position."""

    @property
    def rows(self) -> int:
        return len(next(iter(self.cells.values())))

    def where(self, position: int) -> Where:
        return lambda row: self.place(row, position)

    def only(self, rows: pl.Series) -> "Block":
        cells = {position: cells.gather(rows) for position, cells in self.cells.items()}
        return Block(cells, lambda row, position: self.place(rows[row], position))


@dataclass(frozen=True)
class Needs:
    used: Sequence[int]
    as_text: Collection[int]
    """Columns to leave as the file spells them, even if they look like numbers."""
    blank: Sequence[int] = ()
    """Columns with no name. A value there means that the row's cells have slipped."""
    label: int | None = None
    """Without one, empty rows above the last filled one are delivered, so that answers line up."""


@dataclass
class Table:
    header: Header
    blocks: Callable[[Needs], Iterator[Block]]
    """Each call starts again at the first row. No block is empty."""
    mark: DecimalMark = field(default_factory=DecimalMark)
    notes: list[str] = field(default_factory=list)


def rows_in_a_block(needs: Needs) -> int:
    return 1 + CELLS_IN_A_BLOCK // len(needs.used)


def typed_block(cells: dict[int, pl.Series], header: Header, first_row: int) -> Block:
    """Of columns that come with their types. `first_row` is what messages call the first."""
    place = partial(_place, header, first_row)
    return Block({at: _simplified(series, header, at).alias(str(at)) for at, series in cells.items()}, place)


def _place(header: Header, first_row: int, row: int, position: int) -> str:
    return header.cell(first_row + row, position)


def _simplified(cells: pl.Series, header: Header, position: int) -> pl.Series:
    dtype = cells.dtype
    if dtype.is_nested() or isinstance(dtype, pl.Binary | pl.Object):
        raise NetsharpError(
            f"{header.origin}: {header.describe(position)} holds values of type {dtype}, which is neither "
            f"number, text nor date; {header.advice('leave it out with --ignore', 'convert or drop it')}"
        )
    if isinstance(dtype, pl.Duration):
        return cells.dt.total_microseconds() / 1e6
    if dtype == pl.Time:
        return cells.to_physical() / 1e9
    return cells.cast(pl.Float64) if dtype.is_decimal() or dtype == pl.Null else cells


def is_filled(cells: pl.Series) -> pl.Series:
    return cells.str.contains(r"\S").fill_null(False) if cells.dtype == pl.String else cells.is_not_null()


def as_text(cells: pl.Series) -> pl.Series:
    """Cells as a CSV file would spell them, with 3 for 3.0."""
    if cells.dtype == pl.String:
        return cells
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if cells.dtype == pl.Datetime:
        return cells.cast(pl.String).str.replace(r"( 00:00:00)?\.0+$", "")
    return cells.cast(pl.String)
