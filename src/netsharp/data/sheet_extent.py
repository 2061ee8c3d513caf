"""How far a sheet's cells reach. The reader takes memory for the whole rectangle, and aborts without it."""

import re
import zipfile
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from netsharp.data.packing import DAMAGE, damaged
from netsharp.errors import NetsharpError
from netsharp.wording import quoted

_FREE_CELLS = 10_000_000
"""At 32 bytes each."""
_MOST_FOR_EACH_FILLED = 20
_BYTES_AT_ONCE = 1 << 22
# A cell that only has a format closes at once, and takes no room.
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?>[^<>]*?\br=["'])([A-Za-z]{1,7})(\d{1,10})["'][^<>]*+(?<!/)>""")


def check_extent(path: Path, origin: str, sheet: str) -> None:
    """Refuses a sheet that is nearly all empty room, as one with a stray cell far from its table is."""
    if not zipfile.is_zipfile(path):
        return
    try:
        with zipfile.ZipFile(path) as archive:
            for member in _members(archive, sheet):
                filled, column, row = _extent(archive, member)
                if _column_number(column) * row > max(_FREE_CELLS, _MOST_FOR_EACH_FILLED * filled):
                    raise NetsharpError(
                        f"{origin}: the sheet {quoted(sheet)} has only {filled:,} filled cells, but they "
                        f"reach to column {column} and row {row:,}; delete the stray ones, or save it as CSV"
                    )
    except (*DAMAGE, KeyError, RuntimeError, ElementTree.ParseError):
        raise damaged(origin) from None


def _members(archive: zipfile.ZipFile, sheet: str) -> list[str]:
    """The sheet's part of an xlsx file. Other workbooks have none."""
    if "xl/workbook.xml" not in archive.namelist():
        return []
    book, links = (
        ElementTree.fromstring(archive.read(name))
        for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
    )
    entries = (entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
    ids = {value for entry in entries for key, value in entry.items() if key.endswith("}id")}
    files = {PurePosixPath(link.get("Target", "").lower()).name for link in links if link.get("Id") in ids}
    return [name for name in archive.namelist() if PurePosixPath(name.lower()).name in files]


def _extent(archive: zipfile.ZipFile, member: str) -> tuple[int, str, int]:
    """The number of filled cells, the last column's letters, and the last row."""
    filled, column, row, rest = 0, "A", 0, b""
    with archive.open(member) as file:
        while piece := file.read(_BYTES_AT_ONCE):
            tags, _, rest = (rest + piece).rpartition(b">")
            if cells := _FILLED_CELL.findall(tags + b">"):
                letters, digits = map(set, zip(*cells, strict=True))
                column = max(column, *(each.decode().upper() for each in letters), key=_column_number)
                filled, row = filled + len(cells), max(row, *map(int, digits))
    return filled, column, row


def _column_number(letters: str) -> int:
    return sum((ord(letter) - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))
