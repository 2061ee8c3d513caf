"""One table reads alike in every format."""

import bz2
import datetime
import gzip
import io
import lzma
import os
import threading
import zipfile

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from netsharp.data import ReadOptions, read_blocks, read_dataset, table
from netsharp.data.formats import csv as csv_file
from netsharp.data.formats import file as data_file
from netsharp.data.schema import NUMBER
from netsharp.errors import NetsharpError

FRAME = pl.DataFrame(
    {
        "size": [1.5, None, 2.5e-12],
        "town": ["Oslo", "Rome", None],
        "member": [True, False, True],
        "since": [datetime.date(1970, 1, 3), None, datetime.date(2024, 1, 1)],
        "label": ["x", "y", "x"],
    }
)
FEATURES = np.array([[1.5, 0, 1, 2], [np.nan, 1, 0, np.nan], [2.5e-12, np.nan, 1, 19723]], np.float32)
TEXT = FRAME.write_csv().encode()


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name.replace("_", "."), content)
    return file.getvalue()


def workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "d/m/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 1, row)
    return file.getvalue()


HEADER, FIRST, SECOND, THIRD = FRAME.columns, *FRAME.rows()
FILES = {
    "csv": TEXT,
    "gzip": gzip.compress(TEXT),
    "bzip2": bz2.compress(TEXT),
    "xz": lzma.compress(TEXT),
    "zstd": written(lambda file: FRAME.write_csv(file, compression="zstd", check_extension=False)),
    "zip": zipped(t_csv=TEXT, readme_txt="hello", __t_csv="litter"),
    "parquet": written(FRAME.write_parquet),
    "xlsx": workbook(Data=[HEADER, FIRST, SECOND, THIRD]),
    "untidy xlsx": workbook(
        Cover=[["Hello"]], Data=[[], ["Title"], [], HEADER, FIRST, ("-", *SECOND[1:]), THIRD]
    ),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "t[1]").write_bytes(content)
        return tmp_path / "t[1]"

    return save


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_formats_read_alike(saved, content, monkeypatch):
    monkeypatch.setattr(table, "CELLS_IN_A_BLOCK", 1)
    dataset = read_dataset(saved(content))
    np.testing.assert_array_equal(dataset.features, FEATURES)
    assert [column.kind for column in dataset.columns] == ["number", "category", "boolean", "date"]
    assert dataset.labels.tolist() == ["x", "y", "x"]

    model = {"model_width": 4, "model_features": dataset.feature_names, "model_columns": dataset.columns}
    blocks = list(read_blocks(saved(content), ReadOptions(labelled=False, keep=("town",), **model)))
    np.testing.assert_array_equal(np.concatenate([block.features for block in blocks]), FEATURES)
    assert [town for block in blocks for town in block.kept.get("town", ())] == ["Oslo", "Rome", ""]


@pytest.mark.parametrize("name", ["gzip", "bzip2", "xz", "zstd", "zip", "parquet", "xlsx"])
def test_a_file_that_is_cut_short_is_refused(saved, name):
    with pytest.raises(NetsharpError, match="damaged"):
        read_dataset(saved(FILES[name][:-12]))


def test_a_sheet_can_be_chosen(saved):
    path = saved(workbook(A=[["label", "a"], ["x", 1]], B=[["label", "b"], [7, 2], [8, 3], [7, "oops"]]))
    assert 'the sheet "A"' in read_dataset(path).notes[0]
    with pytest.raises(NetsharpError, match=r'row 4, column "b": .*"oops"'):
        read_dataset(path, ReadOptions(sheet="b"))
    assert read_dataset(path, ReadOptions(sheet="2", kinds=(("b", "number"),))).labels.tolist() == [7, 8, 7]
    with pytest.raises(NetsharpError, match='no sheet "C", only "A", "B"'):
        read_dataset(path, ReadOptions(sheet="C"))


def test_a_zip_must_hold_one_table(saved):
    with pytest.raises(NetsharpError, match=r'several tables, "a.csv", "b.csv"'):
        read_dataset(saved(zipped(a_csv=TEXT, b_csv=TEXT)))


def test_unpacking_is_bounded(saved, monkeypatch):
    monkeypatch.setattr(data_file, "FREE_BYTES", 1000)
    with pytest.raises(NetsharpError, match="unpacks to more than"):
        read_dataset(saved(gzip.compress(b"label,a\n" + b"x,1\n" * 100_000)))


@pytest.mark.posix("named pipes")
def test_a_pipe_is_read_like_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[FILES["gzip"]], daemon=True).start()
    np.testing.assert_array_equal(read_dataset(tmp_path / "pipe").features, FEATURES)


def answered(path, *names):
    wanted = ReadOptions(
        labelled=False, model_width=len(names), model_features=names, model_columns=(NUMBER,) * len(names)
    )
    return np.concatenate([block.features for block in read_blocks(path, wanted)])[:, 0]


@pytest.mark.parametrize("block_bytes", [1, 7, 1000])
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b'a,b\n,\n1,2\n\n , \n"",""\n3,4\n,\n,\n', [np.nan, 1, np.nan, np.nan, 3]),
        (b"a;b\r\n1;2\r\n\r\n3;4\r\n\r\n", [1, 3]),
        (b'a\n1\n\n""\n3\n\n', [1, np.nan, np.nan, 3]),
        (b"a\r\r\n1\r\r\n3\r\r\n", [1, 3]),
        (workbook(Data=[["a", "b"], [1, 2], [], [3, 4]]), [1, np.nan, 3]),
    ],
    ids=["bare separators", "blank lines", "one column", "doubled line ends", "xlsx"],
)
def test_empty_rows_above_the_last_are_answered(saved, monkeypatch, block_bytes, content, expected):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", block_bytes)
    np.testing.assert_array_equal(answered(saved(content), "a"), expected)


def test_a_sheets_empty_rows_are_not_examples(saved):
    dataset = read_dataset(saved(workbook(Data=[HEADER, FIRST, [], SECOND])))
    assert dataset.rows == 2 and not dataset.notes


def with_a_cell(write):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet("R&D")
        for at, row in enumerate([["a", "label"], [1.5, "x"], [2.5, "y"], [3.5, "x"]]):
            sheet.write_row(at, 0, row)
        write(sheet, book.add_format({"bold": True}))
    return file.getvalue()


def test_a_far_cell_is_refused_before_it_takes_the_memory(saved):
    with pytest.raises(NetsharpError, match="9 filled cells, but they reach to column Z and row 1,048,576"):
        read_dataset(saved(with_a_cell(lambda sheet, _: sheet.write("Z1048576", "oops"))))
    assert (
        read_dataset(saved(with_a_cell(lambda sheet, bold: sheet.write_blank("XFD1048576", None, bold)))).rows
        == 3
    )


def test_a_remark_beside_a_sheets_table_is_left_out(saved):
    dataset = read_dataset(saved(with_a_cell(lambda sheet, _: sheet.write("E3", "check this"))))
    assert dataset.feature_names == ("a",) and "to the right" in dataset.notes[0]


def test_a_formula_that_failed_is_a_gap(saved):
    dataset = read_dataset(
        saved(with_a_cell(lambda sheet, _: sheet.write_formula("A3", "=x", None, "#NAME?")))
    )
    np.testing.assert_array_equal(dataset.features[:, 0], [1.5, np.nan, 3.5])


def test_a_sheets_own_numbers_keep_their_value_beside_text_with_decimal_commas(saved):
    rows = [["a", "b", "label"], ["1,5", 1.125, "x"], [2.125, "n/a", "y"], ["1.234,5", 3.125, "x"]]
    features = read_dataset(saved(workbook(Data=rows))).features
    np.testing.assert_array_equal(features, [[1.5, 1.125], [2.125, np.nan], [1234.5, 3.125]])


def test_the_sheet_with_the_label_wins_over_a_page_about_it(saved):
    about = [["Column", "Meaning"], ["sold", "The answer"], ["a", "A size"]]
    dataset = read_dataset(
        saved(workbook(About=about, Data=[["sold", "a"], ["x", 1], ["y", 2]])), ReadOptions("sold")
    )
    assert dataset.labels.tolist() == ["x", "y"]
