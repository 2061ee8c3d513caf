"""Sheets whose cells are far from the corner, in each kind of workbook."""

import io
import struct
import zipfile

import pytest
import xlsxwriter

from netsharp.data import read_dataset
from netsharp.errors import NetsharpError

ROWS = [["a", "label"], [1.5, "x"], [2.5, "y"], [3.5, "x"]]


def table_at(first_row):
    return {(first_row + r, c): value for r, row in enumerate(ROWS) for c, value in enumerate(row)}


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def xlsx(cells):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet("Data")
        for place, value in cells.items():
            sheet.write(*place, value)
    return file.getvalue()


def xlsb(cells):
    def record(kind, content=b""):
        return (
            bytes([kind] if kind < 128 else [kind % 128 + 128, kind // 128]) + bytes([len(content)]) + content
        )

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    body = b""
    for (row, column), value in sorted(cells.items()):
        kind, content = (6, text(value)) if isinstance(value, str) else (5, struct.pack("<d", value))
        body += record(0, struct.pack("<I21x", row)) + record(kind, struct.pack("<I4x", column) + content)
    book = record(156, struct.pack("<II", 0, 1) + text("rId1") + text("Data")) + record(144) + record(132)
    link = '<Relationships><Relationship Id="rId1" Target="worksheets/sheet1.bin"/></Relationships>'
    package = '<Relationship Id="rId1" Type="{}/officeDocument" Target="xl/workbook.bin"/>'.format(
        "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    )
    return zipped(
        {
            "_rels/.rels": f"<Relationships>{package}</Relationships>",
            "xl/workbook.bin": book,
            "xl/_rels/workbook.bin.rels": link,
            "xl/worksheets/sheet1.bin": record(148, bytes(16)) + record(145) + body + record(146),
        }
    )


def ods(cells):
    def skipping(kind, count):
        element = "row" if kind == "rows" else "cell"
        inside = "<table:table-cell/>" * (kind == "rows")
        start = f'<table:table-{element} table:number-{kind}-repeated="{count}">'
        return f"{start}{inside}</table:table-{element}>" * (count > 0)

    body, next_row = "", 0
    for row in sorted({row for row, _ in cells}):
        body, next_row, next_column = (
            body + skipping("rows", row - next_row) + "<table:table-row>",
            row + 1,
            0,
        )
        for column in sorted(column for at, column in cells if at == row):
            value = cells[row, column]
            kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
            body += skipping("columns", column - next_column)
            body += f"<table:table-cell office:value-type={kind}><text:p>{value}</text:p></table:table-cell>"
            next_column = column + 1
        body += skipping("columns", 16_384 - next_column) + "</table:table-row>"
    spaces = (
        f'xmlns:{x}="urn:oasis:names:tc:opendocument:xmlns:{x}:1.0"' for x in ("office", "table", "text")
    )
    sheet = f'<table:table table:name="Data">{body}{skipping("rows", 2**20 - next_row)}</table:table>'
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {' '.join(spaces)}>{sheet}</office:document-content>",
        }
    )


@pytest.fixture(params=[xlsx, xlsb, ods])
def read(request, tmp_path):
    def read(cells):
        path = tmp_path / f"t.{request.param.__name__}"
        path.write_bytes(request.param(cells))
        return read_dataset(path)

    return read


@pytest.mark.parametrize(("first_row", "title"), [(0, False), (98, False), (150, False), (5000, True)])
def test_a_table_is_found_however_far_down(read, first_row, title):
    dataset = read(table_at(first_row) | ({(0, 0): "Sales"} if title else {}))
    assert dataset.features[:, 0].tolist() == [1.5, 2.5, 3.5] and dataset.labels.tolist() == ["x", "y", "x"]


def test_a_far_cell_is_refused(read):
    with pytest.raises(NetsharpError, match="9 filled cells, but they reach to column AB and row 1,000,000"):
        read(table_at(0) | {(999_999, 27): "oops"})
