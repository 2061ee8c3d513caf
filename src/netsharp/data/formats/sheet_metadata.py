"""What fastexcel doesn't tell of a sheet: its extent, percentages, merged cells and unsaved formulas."""

import io
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from netsharp.data.formats.file import DAMAGE, damaged
from netsharp.data.table import is_mostly_empty
from netsharp.errors import NetsharpError
from netsharp.wording import quoted

_BYTES_AT_ONCE = 1 << 22
_MOST_REPEATS = 16_384
_BUILT_IN_FORMATS = {9: "0%", 10: "0.00%"}
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]')
"""A % in these parts of a format is only shown, and doesn't multiply by 100."""

# A cell that only has a format closes at once, and takes no room.
_CELL = rb"""<(?:\w+:)?c%b\s(?>[^<>]*?\br=["'])([A-Za-z]{1,7})(\d{1,10})["'][^<>]*+(?<!/)>"""
_FILLED_CELL = re.compile(_CELL % b"")
_FORMULA = re.compile(
    _CELL % rb"""(?![^<>]*?\st=["']str)"""
    + rb"\s*<(?:\w+:)?f\b[^<>]*+(?:(?<=/)>|>[^<]*+<[^<>]*+>)\s*(?:<(?:\w+:)?v>([^<]*+))?"
)
_MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})""")

# The numbers of records in Microsoft's specification, MS-XLSB.
_ROW, _FILLED_CELLS, _FORMAT, _STYLE, _SHEET, _MERGED, _CELL_STYLES = 0, range(2, 12), 44, 47, 156, 176, 617

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@dataclass
class SheetMetadata:
    """One sheet's metadata. Columns are counted from 0, and rows from 1."""

    filled: int = 0
    columns: int = 0
    rows: int = 0
    percentages: dict[int, list[range]] = field(default_factory=lambda: defaultdict(list))
    """For each column, the rows that are shown in percent."""
    merged: dict[int, list[range]] = field(default_factory=lambda: defaultdict(list))
    """For each column, the rows of each cell that spans several."""
    uncalculated: dict[int, list[range]] = field(default_factory=lambda: defaultdict(list))
    """For each column, the rows with a formula whose value was not saved."""

    def add(self, column: int, rows: range, is_percentage: bool) -> None:
        self.filled += 1
        self.columns, self.rows = max(self.columns, column + 1), max(self.rows, rows[-1])
        if is_percentage:
            self.percentages[column].append(rows)


def metadata_reader(path: Path, origin: str) -> Callable[[str], SheetMetadata]:
    """Make a function from a sheet's name to its metadata.

    It must be called before fastexcel loads the sheet, since that aborts the process if one is too large.
    """
    if not is_zipfile(path):
        return partial(_scan_xls, _xls_book(path))
    with _archive(path, origin) as archive:
        members = archive.namelist()
        # Opening an ods file reads every sheet.
        sheets = _scan_ods(archive) if "content.xml" in members else ()
        scanned = {name: _checked(metadata, origin, name) for name, metadata in sheets}

    def metadata(sheet: str) -> SheetMetadata:
        if sheet not in scanned:
            with _archive(path, origin) as archive:
                found = (_scan_xlsb if "xl/workbook.bin" in members else _scan_xlsx)(archive, sheet)
            scanned[sheet] = _checked(found, origin, sheet)
        return scanned[sheet]

    return metadata


@contextmanager
def _archive(path: Path, origin: str) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    except NetsharpError:
        raise
    except (*DAMAGE, LookupError, RuntimeError, ValueError, struct.error, ElementTree.ParseError):
        raise damaged(origin) from None


def _checked(metadata: SheetMetadata, origin: str, sheet: str) -> SheetMetadata:
    """Refuse a sheet that is mostly empty. fastexcel takes 32 bytes for each cell of its rectangle."""
    if is_mostly_empty(metadata.columns * metadata.rows, metadata.filled):
        raise NetsharpError(
            f"{origin}: the sheet {quoted(sheet)} has only {metadata.filled:,} filled cells, but they reach "
            f"to column {_letters(metadata.columns)} and row {metadata.rows:,}; delete the stray ones, "
            "or save it as CSV"
        )
    return metadata


def _percent_styles(formats: Mapping[int, str], format_of_each_style: Iterable[int]) -> set[int]:
    known = _BUILT_IN_FORMATS | dict(formats)
    codes = (known.get(number, "") for number in format_of_each_style)
    return {style for style, code in enumerate(codes) if "%" in _LITERAL.sub("", code)}


def _sheet_members(archive: ZipFile, book: str, ids: set[str]) -> list[str]:
    links = ElementTree.fromstring(archive.read(f"xl/_rels/{book}.rels"))
    files = {_file_name(link.get("Target", "")) for link in links if link.get("Id") in ids}
    return [name for name in archive.namelist() if _file_name(name) in files]


def _file_name(member: str) -> str:
    return PurePosixPath(member.lower()).name


def _scan_xlsx(archive: ZipFile, sheet: str) -> SheetMetadata:
    metadata, book = SheetMetadata(), ElementTree.fromstring(archive.read("xl/workbook.xml"))
    entries = (entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
    ids = {value for entry in entries for key, value in entry.items() if key.endswith("}id")}
    styles = b"|".join(b"%d" % style for style in _xlsx_percent_styles(archive))
    percentage = re.compile(_CELL % (rb"""(?=[^<>]*?\ss=["'](?:%b)["'])""" % styles))
    zeros: dict[int, list[range]] = defaultdict(list)
    is_calculated = False
    for member in _sheet_members(archive, "workbook.xml", ids):
        for xml in _whole_rows(archive, member):
            if cells := _FILLED_CELL.findall(xml):
                letters, digits = map(set, zip(*cells, strict=True))
                metadata.columns = max(metadata.columns, 1 + max(map(_column, letters)))
                metadata.rows = max(metadata.rows, *map(int, digits))
                metadata.filled += len(cells)
            for column, row in percentage.findall(xml) if styles else ():
                metadata.percentages[_column(column)].append(_one(int(row)))
            for column, top, bottom in _MERGE.findall(xml):
                metadata.merged[_column(column)].append(range(int(top), int(bottom) + 1))
            for column, row, value in _FORMULA.findall(xml) if re.search(rb"f[ >]", xml) else ():
                if value in (b"", b"0"):
                    (zeros if value else metadata.uncalculated)[_column(column)].append(_one(int(row)))
                else:
                    is_calculated = True
    # XlsxWriter, which pandas uses, saves 0 for every formula, and asks Excel to calculate them on opening.
    if not is_calculated and book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None:
        metadata.uncalculated |= zeros
    return metadata


def _xlsx_percent_styles(archive: ZipFile) -> set[int]:
    if "xl/styles.xml" not in archive.namelist():
        return set()
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    formats = {
        int(x.get("numFmtId", 0)): x.get("formatCode", "") for x in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    return _percent_styles(formats, (int(x.get("numFmtId", 0)) for x in styles.iterfind("{*}cellXfs/{*}xf")))


def _whole_rows(archive: ZipFile, member: str) -> Iterator[bytes]:
    """Yield a sheet's XML in pieces that split no row."""
    rest = b""
    with archive.open(member) as file:
        while piece := file.read(_BYTES_AT_ONCE):
            rows, end, rest = (rest + piece).rpartition(b"row>")
            yield rows + end
    yield rest


def _scan_xlsb(archive: ZipFile, sheet: str) -> SheetMetadata:
    metadata, ids, row = SheetMetadata(), set(), 0
    for kind, record in _xlsb_records(archive, "xl/workbook.bin"):
        if kind == _SHEET:  # two numbers, its link and its name; text comes after its length
            end = 12 + 2 * int.from_bytes(record[8:12], "little")
            if record[end + 4 :].decode("utf-16-le") == sheet:
                ids.add(record[12:end].decode("utf-16-le"))
    formats, used = {}, list[int]()
    for kind, record in _xlsb_records(archive, "xl/styles.bin"):
        if kind == _FORMAT:
            formats[int.from_bytes(record[:2], "little")] = record[6:].decode("utf-16-le")
        elif kind == _CELL_STYLES:  # those before were named styles
            used.clear()
        elif kind == _STYLE:
            used.append(int.from_bytes(record[2:4], "little"))
    styles = _percent_styles(formats, used)
    for member in _sheet_members(archive, "workbook.bin", ids):
        for kind, record in _xlsb_records(archive, member):
            if kind == _ROW:
                row = 1 + int.from_bytes(record[:4], "little")
            elif kind in _FILLED_CELLS:
                column, style = struct.unpack_from("<II", record)
                metadata.add(column, _one(row), style & 0xFFFFFF in styles)
            elif kind == _MERGED:
                top, bottom, column = struct.unpack_from("<III", record)
                metadata.merged[column].append(range(top + 1, bottom + 2))
    return metadata


def _xlsb_records(archive: ZipFile, member: str) -> Iterator[tuple[int, bytes]]:
    """Yield a member's records. Each starts with its type and its size, in seven bits to a byte."""
    content, at = archive.read(member) if member in archive.namelist() else b"", 0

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


def _xls_book(path: Path) -> Any:
    import xlrd

    try:
        return xlrd.open_workbook(None, io.StringIO(), file_contents=path.read_bytes(), formatting_info=True)
    except Exception:  # xlrd has no one error for a damaged file
        raise damaged(path.name) from None


def _scan_xls(book: Any, sheet: str) -> SheetMetadata:
    """This needs no check of size, since the format has only 65,536 rows of 256 columns."""
    metadata = SheetMetadata()
    if sheet not in book.sheet_names():  # xlrd leaves out charts and macros
        return metadata
    cells = book.sheet_by_name(sheet)
    formats = {number: form.format_str or "" for number, form in book.format_map.items()}
    styles = _percent_styles(formats, (style.format_key for style in book.xf_list))
    for row, column in product(range(cells.nrows), range(cells.ncols)) if styles else ():
        if cells.cell_xf_index(row, column) in styles:
            metadata.percentages[column].append(_one(row + 1))
    for top, end, column, _ in cells.merged_cells:
        metadata.merged[column].append(range(top + 1, end + 1))
    return metadata


def _scan_ods(archive: ZipFile) -> Iterator[tuple[str, SheetMetadata]]:
    """Scan every sheet. A cell or a row may stand for many like it, which count as filled only once."""
    metadata, rows = SheetMetadata(), range(1, 1)
    with archive.open("content.xml") as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag == f"{_TABLE}table-row":
                rows, columns = _following(rows, element, "number-rows-repeated"), range(0)
                for cell in element:
                    columns = _following(columns, cell, "number-columns-repeated")
                    if kind := cell.get(_VALUE_TYPE):
                        metadata.add(columns[-1], rows, False)
                        for column in columns[:_MOST_REPEATS] if kind == "percentage" else ():
                            metadata.percentages[column].append(rows)
                        if spanned := cell.get(f"{_TABLE}number-rows-spanned"):
                            metadata.merged[columns[0]].append(range(rows[0], rows[0] + int(spanned)))
                    elif f"{_TABLE}formula" in cell.attrib and not len(cell):
                        metadata.uncalculated[columns[0]].append(rows)
                element.clear()
            elif element.tag == f"{_TABLE}table":
                yield element.get(f"{_TABLE}name", ""), metadata
                metadata, rows = SheetMetadata(), range(1, 1)


def _one(row: int) -> range:
    return range(row, row + 1)


def _following(before: range, element: ElementTree.Element, repeats: str) -> range:
    return range(before.stop, before.stop + int(element.get(f"{_TABLE}{repeats}", 1)))


def _column(letters: bytes) -> int:
    return sum((letter - ord("@")) * int(26**place) for place, letter in enumerate(letters.upper()[::-1])) - 1


def _letters(column: int) -> str:
    before, last = divmod(column - 1, 26)
    return (_letters(before) if before else "") + chr(ord("A") + last)
