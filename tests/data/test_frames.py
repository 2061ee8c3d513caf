"""The options that choose and type a file's columns do the same for a table in memory."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from netsharp.data import columns_for, read_dataset
from netsharp.errors import NetsharpError, Place

CELLS = {
    "note": [f"n{row % 3}" for row in range(12)],
    "shop": [f"s{row % 4}" for row in range(12)],
    "floor": [row % 3 for row in range(12)],
    "price": [f"{row},5" for row in range(12)],
    "day": [f"0{1 + row % 9}/02/2024" for row in range(12)],
    "sold": ["yes", "no", None] * 4,
}
OPTIONS = {
    "label": "sold",
    "ignore": "note",
    "category": ["floor"],
    "split_by": "shop",
    "decimal": "comma",
    "date_order": "dmy",
}


@pytest.mark.parametrize("make", [pl.DataFrame, pd.DataFrame, lambda cells: pl.DataFrame(cells).to_dicts()])
def test_a_frame_is_read_as_its_file_is(make, tmp_path):
    pl.DataFrame(CELLS).write_csv(tmp_path / "t.csv", separator=";")
    file, frame = (read_dataset(x, columns_for(OPTIONS)) for x in (str(tmp_path / "t.csv"), make(CELLS)))
    assert frame.feature_names == file.feature_names == ("floor", "price", "day")
    assert frame.columns == file.columns and frame.source == file.source
    assert frame.labels.tolist() == file.labels.tolist() == ["yes", "no"] * 4
    np.testing.assert_array_equal(frame.features, file.features)
    np.testing.assert_array_equal(frame.split_key.values, file.split_key.values)


def test_boolean_labels_stay_booleans():
    frame = pl.DataFrame({"x": [1, 2, 3, 4], "label": [False, None, True, False]})
    assert read_dataset(frame).labels.tolist() == [False, True, False]


def test_unnamed_columns_count_from_zero():
    dataset = read_dataset(np.arange(6).reshape(2, 3), columns_for({"label": "0"}))
    assert dataset.labels.tolist() == [0, 3] and dataset.features.tolist() == [[1, 2], [4, 5]]
    with pytest.raises(NetsharpError, match='no column "3" for label; its columns are "0", "1", "2"'):
        read_dataset([[1, 2, 3]], columns_for({"label": "3"}))


def test_a_faulty_cell_is_named_by_its_indices():
    frame = pl.DataFrame({"label": [0, 1] * 20, "size": [*map(str, range(39)), "big"]})
    with pytest.raises(NetsharpError, match=r'X\[39, 1\] \(column "size"\): .* number="size"') as caught:
        read_dataset(frame)
    assert caught.value.place == Place("X", row=39, position=1, column="size", value="big", unit=None)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([1, 2], {}, "X is no table"),
        ([{"a": 1, "b": 2}], {}, 'no column named "label"; pass label= with'),
        ([{"a": 1, "label": None}], {}, "X has no rows with a label"),
        ([{"label": 1}], {}, "X has no feature columns"),
        ([{"a": 1, "label": 2}], {"decimal": "dot"}, 'decimal must be "point" or "comma"'),
    ],
)
def test_mistakes_are_named(source, options, message):
    with pytest.raises(NetsharpError, match=message):
        read_dataset(source, columns_for(options))
