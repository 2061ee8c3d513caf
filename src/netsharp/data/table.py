"""The interface that every table implements, in a file or in memory: it delivers blocks of cells."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from netsharp.data.cells.numbers import DecimalMarks
from netsharp.data.header import Header, Where
from netsharp.errors import NetsharpError, Option, Place

CELLS_IN_A_BLOCK = 2_000_000
_FREE_CELLS, _MOST_FOR_EACH_FILLED = 10_000_000, 20


@dataclass(frozen=True)
class Block:
    """Some consecutive rows of a table, in the columns that were asked for."""

    cells: dict[int, pl.Series]
    """The columns by position. Each has a name of its own, and a type that is not nested."""
    header: Header
    line: Callable[[int], int]
    """The number that the user knows a row by. Finding it may take a moment."""

    @property
    def rows(self) -> int:
        return len(next(iter(self.cells.values())))

    def where(self, position: int) -> Where:
        def place(row: int) -> Place:
            cell = self.cells[position].slice(int(row), 1)
            return self.header.place(position, self.line(row), as_text(cell).item())

        return place

    def only(self, rows: pl.Series) -> "Block":
        cells = {position: cells.gather(rows) for position, cells in self.cells.items()}
        return Block(cells, self.header, lambda row: self.line(rows[row]))


@dataclass(frozen=True)
class Needs:
    """The columns that a caller asks a table for, by their positions."""

    used: Sequence[int]
    as_text: Collection[int]
    """Columns to leave as the file spells them, even if they look like numbers."""
    blank: Sequence[int] = ()
    """Columns with no name. A value there means that the row's cells have slipped."""
    labels: Sequence[int] = ()
    """Without any, empty rows above the last filled one are delivered, so that answers line up."""


@dataclass
class Table:
    """A table that can be read any number of times."""

    header: Header
    blocks: Callable[[Needs], Iterator[Block]]
    """Each call starts again at the first row. No block is empty."""
    marks: DecimalMarks = field(default_factory=DecimalMarks)
    notes: list[str] = field(default_factory=list)


def rows_in_a_block(needs: Needs) -> int:
    return 1 + CELLS_IN_A_BLOCK // len(needs.used)


def is_mostly_empty(cells: int, filled: int) -> bool:
    """Whether a table that is read whole would take far more memory than its values need."""
    return cells > max(_FREE_CELLS, _MOST_FOR_EACH_FILLED * filled)


def typed_block(cells: dict[int, pl.Series], header: Header, first_row: int) -> Block:
    """Make a block of columns that come with their types. Messages call its first row `first_row`."""
    simple = {at: _simplified(series, header, at).alias(str(at)) for at, series in cells.items()}
    return Block(simple, header, lambda row: first_row + row)


def _simplified(cells: pl.Series, header: Header, position: int) -> pl.Series:
    dtype = cells.dtype
    if dtype.is_nested() or isinstance(dtype, pl.Binary | pl.Object):
        raise NetsharpError(
            header.place(position),
            f" holds values of type {dtype}, which is neither number, text nor date; ",
            header.advice("leave it out ", Option("ignore", lead="with"), otherwise="convert or drop it"),
        )
    if isinstance(dtype, pl.Duration):
        return cells.dt.total_microseconds() / 1e6
    return cells.cast(pl.Float64) if dtype.is_decimal() or dtype == pl.Null else cells


def is_filled(cells: pl.Series) -> pl.Series:
    return cells.str.contains(r"\S").fill_null(False) if cells.dtype == pl.String else cells.is_not_null()


def as_text(cells: pl.Series) -> pl.Series:
    """Spell cells as a CSV file would, with 3 for 3.0."""
    if cells.dtype == pl.String:
        return cells
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if cells.dtype == pl.Datetime:
        return cells.cast(pl.String).str.replace(r"( 00:00:00)?\.0+$", "")
    return cells.cast(pl.String)
