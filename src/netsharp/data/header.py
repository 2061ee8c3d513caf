"""A table's column names: finding a column by its name, and naming one in a message."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from numbers import Integral
from typing import Any, TypeAlias

from netsharp.data.options import folded
from netsharp.errors import Message, NetsharpError, Option, Part, Place
from netsharp.wording import listed, printable, quoted, shortened, show_some

Where: TypeAlias = Callable[[int], Place]
"""Gives the place of the cell in a row of one column of a block."""

SEPARATOR_ADVICE = Message(
    "unless commas, semicolons, tabs or pipes stand between its columns, ", Option("separator", lead="pass")
)


def _squeezed(name: str) -> str:
    """Give one spelling for SibSp, Sib Sp and sib_sp, but not for x_1_1 and x_11."""
    return re.sub(r"(?<![0-9])[ _]+|[ _]+(?![0-9])", "", folded(name))


class Header:
    """A table's column names. A table that has none is given the columns' positions as names."""

    def __init__(
        self,
        names: Sequence[str],
        is_named: bool,
        origin: str,
        unit: str | None = None,
        takes_options: bool = False,
    ) -> None:
        """`unit` is what a file calls its rows, and None for a table in memory.

        A file is always read with options. A frame is not, if it is an estimator's or a model's X.
        """
        self.names, self.is_named, self.origin, self.unit = names, is_named, origin, unit
        self.is_file = unit is not None
        self._takes_options = takes_options or self.is_file
        self.width = 1 + max((position for position, name in enumerate(names) if name), default=-1)
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(names):
            if name:
                self._positions[_squeezed(name)].append(position)

    def find(self, name: str) -> int | None:
        """Find a column by its name, whatever its letter case and spacing. Two that fit are an error."""
        found = self._positions.get(_squeezed(name), [])
        for spelled in (folded, str) if len(found) > 1 else ():  # the closest spelling wins
            found = [
                position for position in found if spelled(self.names[position]) == spelled(name)
            ] or found
        if len(found) > 1:
            raise NetsharpError(
                f"{self.origin}: columns {found[0] + 1} and {found[1] + 1} are both named {quoted(name)}; "
                "rename or delete one"
            )
        return found[0] if found else None

    def require(self, name: str, purpose: Part) -> int:
        """Find the column that the user gave to an option, by its name or else by its position."""
        position = self.find(name)
        if position is not None:
            return position
        is_position = name.isdecimal() and len(name) < 10 and 1 <= int(name) <= len(self.names)
        if is_position and (self.is_file or self.is_named):
            return int(name) - 1
        names = [name for name in self.names if name]
        if self.width == 1 and self.is_file:
            advice: str = "it has only one: " + SEPARATOR_ADVICE
        elif self.is_file and not self.is_named:
            advice = Message(
                f"it seems to have no header, so give a position from 1 to {len(names)}, or ",
                Option("header", True, lead="pass"),
            )
        elif name.lstrip("-").isdecimal() and self.is_named:
            advice = f"positions count from 1 to {len(self.names):,}"
        elif self.is_named and (close := get_close_matches(name, names, n=1)):
            advice = f"did you mean {quoted(close[0])}?"
        else:
            advice = f"its columns are {listed(names)}"
        raise NetsharpError(f"{self.origin} has no column {quoted(name)} for ", purpose, "; ", advice)

    def describe(self, position: int) -> str:
        """Name a column in a message, as in `column "price"` or `column 3`."""
        name = self.place(position).column
        return f"column {quoted(name) if name else position + self.is_file}"

    def place(self, position: int, row: int | None = None, value: str | None = None) -> Place:
        """The place of a column, or of its cell in the row that the user knows by this number."""
        name = self.names[position] if self.is_named and position < len(self.names) else None
        line, row = (row, None) if self.is_file else (None, row)
        return Place(self.origin, line, row, position, name or None, value, self.unit)

    def unnamed(self, position: int, row: int, cell: str) -> NetsharpError:
        """The error for a value in a column that has no name, where a row's cells may have slipped."""
        fault = f": found {quoted(cell)}, but the column has no name; name or ignore it"
        return NetsharpError(self.place(position, row, cell), fault)

    def advice(self, *parts: Part, otherwise: str = "") -> str:
        """Advice that names options, or the other advice for a caller that has none to pass."""
        return Message(*parts) if self._takes_options else otherwise

    def option(self, name: str, position: int, lead: str = "pass") -> Option:
        """An option with this column as its value. A name that is awkward to type gives way to a position."""
        column = self.names[position]
        is_typable = column and column == printable(shortened(column))
        return Option(name, column if is_typable else str(position + 1), lead=lead)


def column_names(X: Any) -> tuple[str, ...] | None:
    """Give a frame's names, or the keys of a list of dicts. Names that are pandas' positions give None."""
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        names = tuple({name: None for row in X for name in row})
        if not names or not all(isinstance(name, str) for name in names):
            raise NetsharpError("X is a list of dicts, whose keys must be the names of columns, as strings")
        return names
    names = tuple(X.columns) if hasattr(X, "shape") and hasattr(X, "columns") else ()
    if not any(isinstance(name, str) for name in names) and _are_positions(names):
        return None
    names = tuple(map(str, names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise NetsharpError(f"X has several columns named {show_some(repeated)}; give each its own name")
    return names


def _are_positions(names: Sequence[Any]) -> bool:
    """Whether pandas numbered the columns of a file with no header. The label may have been dropped."""
    return not names or (all(isinstance(name, Integral) for name in names) and min(names) in (0, 1))
