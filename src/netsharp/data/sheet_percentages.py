"""Which cells of an xlsx sheet are shown in percent. fastexcel gives their shares, but not their formats."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

import polars as pl

from netsharp.data.packing import DAMAGE, damaged
from netsharp.data.sheet_extent import column_number, sheet_members, whole_tags
from netsharp.data.table import as_text

_STYLES = "xl/styles.xml"
_BUILT_IN = {"9": "0%", "10": "0.00%"}
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]')
"""A % in these parts of a format is only shown, and doesn't multiply by 100."""
_DIGITS = 15


def percent_cells(path: Path, origin: str, sheet: str) -> dict[int, list[int]]:
    """The rows, counted from 1, for each column, counted from 0."""
    rows: dict[bytes, list[int]] = defaultdict(list)
    if not is_zipfile(path):
        return {}
    try:
        with ZipFile(path) as archive:
            if not (styles := _percent_styles(archive)):
                return {}
            cell = re.compile(
                rb"""<(?:\w+:)?c(?=[^<>]*?\ss=["'](?:%b)["'])[^<>]*?\sr=["']([A-Z]{1,3})(\d{1,7})["'][^<>]*+(?<!/)>"""
                % "|".join(styles).encode()
            )
            for member in sheet_members(archive, "workbook.xml", sheet):
                for tags in whole_tags(archive, member):
                    for letters, row in cell.findall(tags):
                        rows[letters].append(int(row))
    except (*DAMAGE, ElementTree.ParseError):
        raise damaged(origin) from None
    return {column_number(letters.decode()) - 1: numbers for letters, numbers in rows.items()}


def _percent_styles(archive: ZipFile) -> list[str]:
    if _STYLES not in archive.namelist():
        return []
    styles = ElementTree.fromstring(archive.read(_STYLES))
    own = {x.get("numFmtId", ""): x.get("formatCode", "") for x in styles.iterfind("{*}numFmts/{*}numFmt")}
    formats = _BUILT_IN | own
    used = (formats.get(x.get("numFmtId", ""), "") for x in styles.iterfind("{*}cellXfs/{*}xf"))
    return [str(number) for number, code in enumerate(used) if "%" in _LITERAL.sub("", code)]


def as_percentages(cells: pl.Series, rows: list[int], mark: str) -> pl.Series:
    """The column as its CSV export would spell it, with 12% for 0.12 in these rows."""
    if not (cells.dtype.is_numeric() or cells.dtype == pl.String):
        return cells
    texts = as_text(cells)
    shares = texts.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
    shown = as_text((100 * shares).round_sig_figs(_DIGITS)) + "%"
    # No notation has both an exponent and a sign, so the tiniest shares stay bare.
    is_shown = pl.int_range(len(cells), eager=True).is_in(rows) & ~shown.str.contains("e").fill_null(True)
    if not is_shown.any():
        return cells
    if cells.dtype != pl.String:
        texts = texts.str.replace(".", mark, literal=True)
    return shown.str.replace(".", mark, literal=True).zip_with(is_shown, texts)
