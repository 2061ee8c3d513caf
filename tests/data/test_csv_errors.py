"""A CSV file that can't be read gets a message with the place, the value and the way out."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from netsharp.data import ReadOptions, read_dataset
from netsharp.data.formats import csv as csv_file
from netsharp.errors import NetsharpError

TOP = "label,a,b\nx,1.5,2\n"
END = "z,5,6\n"
MISTAKES = {
    "word": (
        TOP + "y,3,oops\n" + END,
        't.csv line 3, column "b": expected a number, found "oops"; .*number="b"',
    ),
    "too large": (TOP + "y,1e39,4\n", 'line 3, column "a" is "1e.?39", which is infinite'),
    "raised digit": (TOP + "y,10\u00b2,4\n" + END, 'found "10\u00b2"'),
    "units": ("label,a,b\nkind,cm,kg\nx,1,2\ny,3,4\n", 'line 2, column "a": .*"cm"'),
    "no label": ("label,a\n,3\nNA,4\n", "no rows with a label"),
    "long label": (TOP + "y" * 300 + ",3,4\n", "line 3, .* more than 256 characters"),
    "short row": (TOP + "y,3\n", "line 3: expected 3 cells, found 2"),
    "long row": (TOP + "y,3,4,5\nz,6,7\n", 'line 3: expected 3 cells, found 4; "5" is left over'),
    "slip into a trailing separator": ("label,a,\nx,1,\ny,1,5\n", 'line 3: .*"5" is left over'),
    "unnamed column": ("label,,b\nx,1,2\n", "line 2, column 2: .* has no name"),
    "open quote": (TOP + '"y,3,4\nz,5,6\n', "line 3: a quoted cell doesn't end"),
    "lines, not rows": ('Title\n\nlabel,a\n"x\ny",1\n\nz,oops\nz,2\nz,3\n', 'line 7, column "a"'),
    "mixed marks": ("label;a\nx;1,5\ny;2,5\nz;2.5\n", 'line 4, .*"2.5"; .*decimal comma, so correct'),
    "point or thousands": ("label;a\nx;7\ny;1.200\n", 'line 3, .*"1.200"; pass decimal='),
    "comma or thousands": ("label\ta\nx\t1,200\n", 'line 2, .*"1,200"; pass decimal='),
    "ambiguous target": ("label;a\n1.200;1\n", '"1.200"; pass decimal='),
    "same name": ("label,a,a\nx,1,2\n", 'columns 2 and 3 are both named "a"'),
    "which label": ("a,b,kind\n1,2,x\n", 'pass label= .* one of "a", "b", "kind"'),
    "no header": ("1,2,3\n4,5,6\n", "not with a header.* label= with its position, from 1 to 3"),
    "only a label": ("label\nx\n", "no feature columns"),
    "only a header": ("label,a\n", "a header but no rows"),
    "empty": ("\n\n", "is empty"),
    "Windows-1252": (
        TOP.encode() + b"caf\xe9,3,4\n",
        'line 3: this is not UTF-8 text; save.*encoding="cp1252" or encoding="utf-16"',
    ),
    "UTF-16": (TOP.encode("utf-16"), "line 1: this is not UTF-8"),
    "escapes": (TOP + "y,\x1b[2J,4\n" + END, r'found "\\x1b\[2J"'),
}


@pytest.mark.parametrize(("content", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistake_is_named(read_text, content, message):
    with pytest.raises(NetsharpError, match=message):
        read_text(content)


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"label": "lable"}, 'no column "lable" for label; did you mean "label"'),
        ({"ignore": ("zzz",)}, 'no column "zzz" for ignore; its columns are "label", "a", "b"'),
        ({"ignore": ("label",)}, "is the label, so it can't be ignored"),
        ({"model_features": ("a", "c")}, 'lacks 1 of the 2 columns that the model needs: "c"'),
        ({"model_features": ("a", "A")}, "fits two of the model's columns"),
        ({"model_features": ("a", "b"), "label": "a"}, 'column "a" is one of the model\'s features'),
        ({"model_width": 1}, "has 2 feature columns, but the model takes 1.*with ignore="),
    ],
)
def test_columns_that_do_not_fit(read_text, wanted, message):
    with pytest.raises(NetsharpError, match=message):
        read_text(TOP, **wanted)


def test_a_lost_cell_shows_when_the_last_column_is_not_read(read_text):
    with pytest.raises(NetsharpError, match="line 3: expected 4 cells, found 3"):
        read_text("label,a,b,id\nx,1,2,7\ny,3,8\n", ignore=("id",))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block_bytes", range(40, 44))
def test_lines_are_counted_across_blocks(read_text, monkeypatch, line_end, block_bytes):
    monkeypatch.setattr(csv_file, "TOP_BYTES", 20)
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", block_bytes)
    with pytest.raises(NetsharpError, match='line 33, column "a"'):
        read_text((TOP + "y,3,4\n" * 30 + "z,oops,5\n").replace("\n", line_end))


def test_an_endless_line_is_refused(read_text, monkeypatch):
    monkeypatch.setattr(csv_file, "LONGEST_LINE", 1000)
    with pytest.raises(NetsharpError, match="a line of more than 1,000 bytes"):
        read_text("1" * 300_000)


def test_a_missing_file_and_a_folder(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(NetsharpError, match="cannot read"):
            read_dataset(path)


@given(st.lists(st.sampled_from([*',,;\t"\n\n\r .-12e\0é', "label", "label,a\n", "x,1\n"])), st.booleans())
@example(['"'], True)
def test_any_text_is_read_or_refused(tmp_path_factory, pieces, labelled):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes("".join(pieces).encode())
    try:
        dataset = read_dataset(path, ReadOptions(labelled=labelled))
    except NetsharpError as error:
        assert "any.csv" in str(error)
    else:
        assert dataset.features.size and (not labelled or len(dataset.labels) == dataset.rows)


@pytest.mark.parametrize("row", ["1,x", "red,x"])
def test_a_header_that_comes_again_is_skipped(read_text, row):
    assert read_text(f"\ufeffa,label\n{row}\n{row}\n" * 2).labels.tolist() == ["x"] * 4
