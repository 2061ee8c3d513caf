"""A user's text as a cell of the CSV that we write: never a formula, and never a terminal's escape."""

import re

import polars as pl

from netsharp.model import Label
from netsharp.model.labels import as_number
from netsharp.wording import printable

# Some spreadsheets start a new cell after a semicolon, a tab or a line break, whatever the quotes say.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[-+=@])")
_MAY_BE_A_FORMULA = r"(?:^|[;\t\r\n])[\s\x1c-\x1f\"]*[-+=@]"


def as_cell(label: Label, to_terminal: bool) -> str:
    """An apostrophe makes a spreadsheet show what it would otherwise run. -1 is a number and stays."""
    text = str(label) if as_number(label) is not None else _FORMULA_START.sub("'", str(label))
    return printable(text) if to_terminal else text


def as_cells(texts: list[str], to_terminal: bool) -> pl.Series:
    cells = pl.Series(texts, dtype=pl.String)
    rows = cells.str.contains("" if to_terminal else _MAY_BE_A_FORMULA).arg_true()
    if len(rows):
        cells.scatter(rows, [as_cell(texts[row], to_terminal) for row in rows])
    return cells.set(cells == "", None)
