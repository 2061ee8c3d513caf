import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

from netsharp import NetsharpError
from netsharp.data import Dataset
from netsharp.model.inputs import as_dataset

X = np.arange(12).reshape(4, 3) - 0.5


def read_only(array):
    array = array.astype(np.float32)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "given",
    [
        X,
        X.tolist(),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        X.astype(">f4"),
        X.astype(np.float16),
        X.astype(object),
        read_only(X),
        pd.DataFrame(X),
        pd.DataFrame(X).astype("Float64"),
        pl.DataFrame(X),
    ],
)
def test_every_layout_becomes_the_same_features(given):
    features = as_dataset(given).features
    assert features.dtype == np.float32
    assert features.flags.c_contiguous
    np.testing.assert_array_equal(features, X)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_ready_arrays_are_not_copied(dtype):
    given = np.ones((4, 3), dtype)
    assert np.shares_memory(as_dataset(given).features, given)


@pytest.mark.parametrize(("value", "dtype"), [(255, np.uint8), (256, np.float32), (-1, np.float32)])
def test_integers_become_bytes_only_when_they_fit(value, dtype):
    features = as_dataset([[0, value]]).features
    assert (features.dtype, features[0, 1]) == (dtype, value)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([[1, 2], [3, np.nan]], r"X\[1, 1\] is missing"),
        ([[1, None]], r"X\[0, 1\] is missing"),
        ([[np.inf, 1]], r"X\[0, 0\] is inf"),
        ([[1e300, 1]], "infinite as a float32"),
        (pd.DataFrame({"a": [1, 2], "town": ["x", "y"]}), r'column "town"\) is "x", not a number'),
        (pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": True}), r'column "a"\) is missing'),
        (pl.DataFrame({"a": [1, None]}), r'X\[1, 0\] \(column "a"\) is missing'),
        (pd.DataFrame({"a": [1], "day": pd.to_datetime(["2020-01-01"])}), 'column "day"'),
        (pl.DataFrame({"a": [1], "day": np.array(["2020-01-01"], "M8[D]")}), 'column "day"'),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), 'several columns named "a"'),
        ([1.0, 2.0], "Reshape"),
        (np.zeros((2, 3, 3)), r"reshape\(len\(X\), -1\)"),
        ([[1, 2], [3]], "different lengths"),
        (np.zeros((3, 0)), "0 feature"),
        (np.ones((2, 2), complex), "Complex"),
        (np.ma.masked_equal([[1, 2]], 2), "masked"),
        (scipy.sparse.eye(3), "sparse"),
        ("train.csv", "must be an array"),
    ],
)
def test_bad_features_are_located(given, message):
    with pytest.raises(NetsharpError, match=message):
        as_dataset(given)


def test_a_gap_is_found_far_into_large_data():
    given = np.zeros((1000, 1000), np.float32)
    given[999, 998] = np.nan
    with pytest.raises(NetsharpError, match=r"X\[999, 998\]"):
        as_dataset(given)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, 2], "4 rows"),
        (np.eye(4), "1d array"),
        ([0, 1, np.nan, 1], r"y\[2\] is missing"),
        (["a", "b", np.nan, "a"], r"y\[2\] is missing"),
        (pd.Series(["a", None, "b", "a"]), r"y\[1\] is missing"),
        (pl.Series(["a", None, "b", "a"]), r"y\[1\] is missing"),
        (np.ones(4, complex), "complex"),
    ],
)
def test_bad_labels_are_located(y, message):
    with pytest.raises(NetsharpError, match=message):
        as_dataset(X, y)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_match_by_name_and_extra_ones_are_ignored(largest, frame):
    model = largest(names=("x", "y", "z"))
    assert model.predict(frame({"id": ["p", "q"], "z": [9, 0], "y": [0, 9], "x": [1, 1]})).tolist() == [
        "c",
        "b",
    ]
    with pytest.raises(NetsharpError, match=r'lacks .*"y".* it has "Y"'):
        model.predict(frame({"x": [1], "Y": [1], "z": [1]}))


def test_a_dataset_matches_by_name_and_an_array_by_position(largest):
    model, row = largest(names=("x", "y", "z")), np.array([[9, 0, 0]], np.uint8)
    assert model.predict(Dataset(row, feature_names=("z", "y", "x"))).tolist() == ["c"]
    assert model.predict(row).tolist() == ["a"]
    with pytest.raises(NetsharpError, match=r"2 features.* 3 features"):
        model.predict(row[:, :2])
