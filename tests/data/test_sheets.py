"""What each kind of workbook says beside its values: far cells, percentages, merged cells and formulas."""

import datetime
import io
import struct
import zipfile
from typing import NamedTuple

import pytest
import xlsxwriter
import xlwt

from netsharp.data import ReadOptions, read_dataset
from netsharp.errors import NetsharpError

ROWS = [["a", "label"], [1.5, "x"], [2.5, "y"], [3.5, "x"]]


class Styled(NamedTuple):
    value: object
    is_percentage: bool = False
    more_rows: int = 0
    """That it is merged with."""


def styled(cells):
    return {place: x if isinstance(x, Styled) else Styled(x) for place, x in cells.items()}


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
        for (row, column), (value, is_percentage, more) in styled(cells).items():
            style = book.add_format({"num_format": "0.0%"} if is_percentage else {})
            if more:
                sheet.merge_range(row, column, row + more, column, value, style)
            sheet.write(row, column, value, style)
    return file.getvalue()


def xls(cells):
    file, book, percent = io.BytesIO(), xlwt.Workbook(), xlwt.easyxf(num_format_str="0.0%")
    sheet = book.add_sheet("Data")
    for (row, column), (value, is_percentage, more) in styled(cells).items():
        sheet.write_merge(
            row, row + more, column, column, value, percent if is_percentage else xlwt.XFStyle()
        )
    book.save(file)
    return file.getvalue()


def xlsb(cells):
    def record(kind, content=b""):
        return (
            bytes([kind] if kind < 128 else [kind % 128 + 128, kind // 128]) + bytes([len(content)]) + content
        )

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    body = merges = b""
    for (row, column), (value, is_percentage, more) in sorted(styled(cells).items()):
        merges += record(176, struct.pack("<4I", row, row + more, column, column)) * bool(more)
        kind, content = (6, text(value)) if isinstance(value, str) else (5, struct.pack("<d", value))
        body += record(0, struct.pack("<I21x", row)) + record(
            kind, struct.pack("<II", column, is_percentage) + content
        )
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
            "xl/worksheets/sheet1.bin": record(148, bytes(16)) + record(145) + body + record(146) + merges,
            "xl/styles.bin": record(617, struct.pack("<I", 2))
            + b"".join(record(47, struct.pack("<2xH12x", number)) for number in (0, 10)),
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
            value, is_percentage, more = styled(cells)[row, column]
            number = f'"{"percentage" if is_percentage else "float"}" office:value="{value}"'
            kind = '"string"' if isinstance(value, str) else number
            kind += f' table:number-rows-spanned="{1 + more}"' * bool(more)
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


@pytest.fixture(params=[xlsx, xlsb, ods, xls])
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


@pytest.mark.parametrize("read", [xlsx, xlsb, ods], indirect=True)
def test_a_far_cell_is_refused(read):
    with pytest.raises(NetsharpError, match="9 filled cells, but they reach to column AB and row 1,000,000"):
        read(table_at(0) | {(999_999, 27): "oops"})


def moved(cells):
    """To C3."""
    return {(row + 2, column + 2): value for (row, column), value in cells.items()}


def test_percent_cells_are_percentages(read):
    dataset = read(moved(table_at(0) | {(row, 0): Styled(row / 8, is_percentage=True) for row in (1, 2, 3)}))
    assert dataset.columns[0].unit == "%" and dataset.features[:, 0].tolist() == [0.125, 0.25, 0.375]


def test_a_merged_cell_counts_for_all_its_rows(read):
    cells = table_at(0) | {(1, 0): Styled(1.5, more_rows=1), (2, 1): Styled("y", more_rows=1)}
    del cells[2, 0], cells[3, 1]
    dataset = read(moved(cells))
    assert dataset.features[:, 0].tolist() == [1.5, 1.5, 3.5] and dataset.labels.tolist() == ["x", "y", "y"]


@pytest.mark.parametrize(("saved", "is_refused"), [(0, True), ("", True), (7, False)])
def test_a_formula_that_was_never_calculated_is_refused(tmp_path, saved, is_refused):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate(ROWS):
            sheet.write_row(at, 1, row)
            sheet.write_formula(at, 0, "=7", None, saved) if at else sheet.write(0, 0, "b")
    assert read_dataset(tmp_path / "t.xlsx", ReadOptions(ignore=("b",))).rows == 3
    if is_refused:
        with pytest.raises(NetsharpError, match=r'row 2, column "b": .*never calculated'):
            read_dataset(tmp_path / "t.xlsx")
    else:
        assert read_dataset(tmp_path / "t.xlsx").features[:, 0].tolist() == [7, 7, 7]


def test_a_sheets_times_are_times_of_day(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "hh:mm"}) as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([["at", "label"], [datetime.time(9, 30), "x"], [datetime.time(0, 5), "y"]]):
            sheet.write_row(at, 0, row)
    dataset = read_dataset(tmp_path / "t.xlsx")
    assert dataset.columns[0].kind == "time" and dataset.features[:, 0].tolist() == [34_200, 300]


def test_a_formula_that_only_sums_a_column_up_is_no_reason_to_refuse(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate(
            [["a", "label"], *([n, n % 3] for n in range(30)), ["=SUM(A2:A31)", "=SUM(B2:B31)"]]
        ):
            sheet.write_row(at, 0, row)
    assert read_dataset(tmp_path / "t.xlsx").rows == 30
