"""The .ts files of aeon and sktime."""

import gzip

import numpy as np
import pytest

from netsharp import NetsharpError
from netsharp.data import ReadOptions, read_dataset
from netsharp.data.formats.ts import read_ts

HEADER = "# About\n@problemName Walks\n@equalLength true\n@seriesLength 3\n@classLabel true café run\n@data\n"
TEXT = HEADER + "1.5,?,3:4,5e1,6:café\n7,8,9:10,11,NaN:run\n"
ROWS = [[[1.5, 4], [np.nan, 50], [3, 6]], [[7, 10], [8, 11], [9, np.nan]]]


def saved(folder, content, name="walks.ts"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("walks.ts", TEXT),
        ("WALKS.TS", "\ufeff" + TEXT.replace("\n", " \r\n\r\n").replace(",", ", ").replace("@data", "@DATA")),
        ("walks.ts", b"% by Andr\xe9\n" + TEXT.encode()),
        ("walks.ts.gz", gzip.compress(TEXT.encode(), mtime=0)),
    ],
    ids=["plain", "windows", "comment in Latin-1", "packed"],
)
def test_a_file_gives_rows_of_steps_and_channels_or_a_table(tmp_path, name, content):
    rows, labels, are_classes = read_ts(path := saved(tmp_path, content, name), labelled=True)
    np.testing.assert_array_equal(rows, ROWS)
    assert (labels.tolist(), are_classes) == (["café", "run"], True)
    np.testing.assert_array_equal(read_dataset(path, ReadOptions()).features, np.reshape(ROWS, (2, 6)))


def test_rows_may_differ_in_length_and_a_short_channel_ends_in_gaps(tmp_path):
    path = saved(tmp_path, "@targetLabel true\n@data\n1,2:3:0.5\n4:5:1.5")
    rows, labels, are_classes = read_ts(path, labelled=True)
    np.testing.assert_equal(rows, [np.array([[1, 3], [2, np.nan]]), np.array([[4, 5]])])
    assert (labels.tolist(), are_classes) == (["0.5", "1.5"], False)
    with pytest.raises(NetsharpError, match="different lengths, which are no table"):
        read_dataset(path, ReadOptions())


def test_labels_are_needed_only_if_asked_for(tmp_path):
    for text in "@classLabel false\n@data\n1,2", "@classLabel true a\n@data\n1,2:?":
        assert read_ts(saved(tmp_path, text), labelled=False).rows[0].tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no line @data"),
        (HEADER, "has no rows"),
        ("let x = 1;", "line 1: expected @data before"),
        ("@data\n1,2", "has no labels"),
        ("@timeStamps true\n" + TEXT, "has time stamps"),
        (TEXT + "1,2,3:run", "line 9: expected 2 channels and a label"),
        (TEXT + "1,2,3:4,5,6:", "line 9: the label is missing"),
        (TEXT + "1,2,3:4,5,6,5:run", "line 9: channel 2 has 4 values, but @seriesLength is 3"),
        (TEXT + "1,two,3:4,5,6:run", "line 9: expected a number or . for a gap, found 'two'"),
        (TEXT + "1,1e40,3:4,5,6:run", "line 9: 1e.40 is too large"),
        (TEXT.encode("cp1252"), "line 5: this is not UTF-8"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    with pytest.raises(NetsharpError, match=message):
        read_ts(saved(tmp_path, content), labelled=True)
