"""How far a sheet's cells reach. The reader takes memory for the whole rectangle, and aborts without it."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from netsharp.data.packing import DAMAGE, damaged
from netsharp.errors import NetsharpError
from netsharp.wording import quoted

_FREE_CELLS = 10_000_000
"""At 32 bytes each."""
_MOST_FOR_EACH_FILLED = 20
_BYTES_AT_ONCE = 1 << 22
# A cell that only has a format closes at once, and takes no room.
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?>[^<>]*?\br=["'])([A-Za-z]{1,7})(\d{1,10})["'][^<>]*+(?<!/)>""")
_XLSB_ROW, _XLSB_SHEET, _XLSB_FILLED_CELLS = 0, 156, range(2, 12)
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


class _Extent(NamedTuple):
    filled: int = 0
    columns: int = 0
    rows: int = 0


def check_extent(path: Path, origin: str, sheet: str) -> None:
    """Refuses a sheet that is nearly all empty room, as one with a stray cell far from its table is."""
    _check(path, origin, lambda archive: ((sheet, extent) for extent in _excel_extents(archive, sheet)))


def check_open_document(path: Path, origin: str) -> None:
    """The same for every sheet of an ods file, since opening one reads them all."""
    _check(path, origin, _ods_extents)


def _check(path: Path, origin: str, extents: Callable[[ZipFile], Iterator[tuple[str, _Extent]]]) -> None:
    if not is_zipfile(path):
        return
    try:
        with ZipFile(path) as archive:
            found = list(extents(archive))
    except (*DAMAGE, LookupError, RuntimeError, ValueError, ElementTree.ParseError):
        raise damaged(origin) from None
    for sheet, (filled, columns, rows) in found:
        if columns * rows > max(_FREE_CELLS, _MOST_FOR_EACH_FILLED * filled):
            raise NetsharpError(
                f"{origin}: the sheet {quoted(sheet)} has only {filled:,} filled cells, but they reach to "
                f"column {_letters(columns)} and row {rows:,}; delete the stray ones, or save it as CSV"
            )


def _excel_extents(archive: ZipFile, sheet: str) -> Iterator[_Extent]:
    for book, extent_of in {"workbook.xml": _xlsx_extent, "workbook.bin": _xlsb_extent}.items():
        yield from (extent_of(archive, member) for member in sheet_members(archive, book, sheet))


def sheet_members(archive: ZipFile, book: str, sheet: str) -> list[str]:
    """The sheet's file, if the archive has this form of workbook."""
    if f"xl/{book}" not in archive.namelist():
        return []
    ids = (_xlsx_links if book.endswith(".xml") else _xlsb_links)(archive.read(f"xl/{book}"), sheet)
    links = ElementTree.fromstring(archive.read(f"xl/_rels/{book}.rels"))
    files = {_file_name(link.get("Target", "")) for link in links if link.get("Id") in ids}
    return [name for name in archive.namelist() if _file_name(name) in files]


def whole_tags(archive: ZipFile, member: str) -> Iterator[bytes]:
    """XML in pieces that split no tag."""
    rest = b""
    with archive.open(member) as file:
        while piece := file.read(_BYTES_AT_ONCE):
            tags, _, rest = (rest + piece).rpartition(b">")
            yield tags + b">"


def _file_name(member: str) -> str:
    return PurePosixPath(member.lower()).name


def _xlsx_links(book: bytes, sheet: str) -> set[str]:
    entries = (x for x in ElementTree.fromstring(book).iterfind(".//{*}sheet") if x.get("name") == sheet)
    return {value for entry in entries for key, value in entry.items() if key.endswith("}id")}


def _xlsx_extent(archive: ZipFile, member: str) -> _Extent:
    filled = columns = rows = 0
    for tags in whole_tags(archive, member):
        if cells := _FILLED_CELL.findall(tags):
            letters, digits = map(set, zip(*cells, strict=True))
            columns = max(columns, *(column_number(each.decode().upper()) for each in letters))
            filled, rows = filled + len(cells), max(rows, *map(int, digits))
    return _Extent(filled, columns, rows)


def _xlsb_records(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Each starts with its type and its size, in seven bits to a byte."""
    at = 0

    def number() -> int:
        nonlocal at
        value = shift = 0
        while True:
            byte, at = content[at], at + 1
            value, shift = value | (byte & 127) << shift, shift + 7
            if byte < 128 or shift == 28:
                return value

    while at < len(content):
        kind, size = number(), number()
        yield kind, content[at : at + size]
        at += size


def _xlsb_links(book: bytes, sheet: str) -> set[str]:
    """A sheet's record has two numbers, its link and its name. Text comes after its length."""
    ids = set()
    for record in (record for kind, record in _xlsb_records(book) if kind == _XLSB_SHEET):
        end = 12 + 2 * int.from_bytes(record[8:12], "little")
        if record[end + 4 :].decode("utf-16-le") == sheet:
            ids.add(record[12:end].decode("utf-16-le"))
    return ids


def _xlsb_extent(archive: ZipFile, member: str) -> _Extent:
    filled = columns = rows = row = 0
    for kind, record in _xlsb_records(archive.read(member)):
        if kind == _XLSB_ROW:
            row = 1 + int.from_bytes(record[:4], "little")
        elif kind in _XLSB_FILLED_CELLS:
            filled, rows = filled + 1, max(rows, row)
            columns = max(columns, 1 + int.from_bytes(record[:4], "little"))
    return _Extent(filled, columns, rows)


def _ods_extents(archive: ZipFile) -> Iterator[tuple[str, _Extent]]:
    """A cell or a row may stand for many like it. Those count as filled once, as they cost no bytes."""
    if "content.xml" not in archive.namelist():
        return
    filled = columns = rows = row = 0
    with archive.open("content.xml") as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag == f"{_TABLE}table-row":
                row, column = row + int(element.get(f"{_TABLE}number-rows-repeated", 1)), 0
                for cell in element:
                    column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                    if _VALUE_TYPE in cell.attrib:
                        filled, columns, rows = filled + 1, max(columns, column), row
                element.clear()
            elif element.tag == f"{_TABLE}table":
                yield element.get(f"{_TABLE}name", ""), _Extent(filled, columns, rows)
                filled = columns = rows = row = 0


def column_number(letters: str) -> int:
    return sum((ord(letter) - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))


def _letters(column: int) -> str:
    before, last = divmod(column - 1, 26)
    return (_letters(before) if before else "") + chr(ord("A") + last)
