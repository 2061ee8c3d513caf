import datetime
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

from netsharp import NetsharpError
from netsharp.data import Dataset
from netsharp.data.schema import NUMBER, UNSEEN, Column
from netsharp.model import Schema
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
        ([[np.inf, 1]], r"X\[0, 0\] is inf"),
        ([[1e300, 1]], "infinite as a float32"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), 'several columns named "a"'),
        (pd.DataFrame({"a": [1, np.inf], "b": ["x", "y"]}), r'X\[1, 0\] \(column "a"\) is "inf"'),
        (pd.DataFrame({"a": ["1", "2", "x"]}), r'X\[2, 0\] \(column "a"\): expected a number, found "x"'),
        (scipy.sparse.csr_array([[0, 1], [np.inf, 0]]), r"X\[1, 0\] is inf"),
        (np.array([[{}, 1]], object), "must be a string, a number"),
        (pl.DataFrame({"a": [[1]]}), "neither number, text nor date"),
        ([1.0, 2.0], "Reshape"),
        (np.zeros((2, 3, 3)), r"reshape\(len\(X\), -1\)"),
        ([[1, 2], [3]], "different lengths"),
        (np.zeros((3, 0)), "0 feature"),
        (np.ones((2, 2), complex), "Complex"),
        ("train.csv", "must be an array"),
    ],
)
def test_bad_features_are_located(given, message):
    with pytest.raises(NetsharpError, match=message):
        as_dataset(given)


def test_infinity_is_found_far_into_large_data():
    given = np.zeros((1000, 1000), np.float32)
    given[999, 998] = np.inf
    with pytest.raises(NetsharpError, match=r"X\[999, 998\]"):
        as_dataset(given)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, 2], "4 rows"),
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
    with pytest.raises(NetsharpError, match=r'lacks 1 of .*"y"; its own are .*"w"'):
        model.predict(frame({"x": [1], "w": [1], "z": [1]}))


def test_a_dataset_matches_by_name_and_an_array_by_position(largest):
    model, row = largest(names=("x", "y", "z")), np.array([[9, 0, 0]], np.uint8)
    assert model.predict(Dataset(row, feature_names=("z", "y", "x"))).tolist() == ["c"]
    assert model.predict(row).tolist() == ["a"]
    with pytest.raises(NetsharpError, match=r"2 features.* 3 features"):
        model.predict(row[:, :2])


DAY = datetime.datetime(1970, 1, 11, 12)
CELLS = {
    "n": [1, None, 3],
    "town": ["Oslo", "Rome", None],
    "member": [True, None, False],
    "since": [DAY, None, DAY + datetime.timedelta(1)],
}
FEATURES = [[1, 0, 1, 3.5], [np.nan, 1, np.nan, np.nan], [3, np.nan, 0, 4.5]]
COLUMNS = (NUMBER, Column("category", ("Oslo", "Rome")), Column("boolean"), Column("date", origin=7))
SCHEMA = Schema("regress", 4, feature_names=tuple(CELLS), columns=COLUMNS)
ROWS = [list(row) for row in zip(*CELLS.values(), strict=True)]
TABLES = {
    "pandas": pd.DataFrame(CELLS),
    "nullable": pd.DataFrame(CELLS).convert_dtypes(),
    "objects": pd.DataFrame(CELLS, dtype=object),
    "categorical": pd.DataFrame(CELLS).astype({"town": "category"}),
    "zoned": pd.DataFrame(CELLS).assign(since=lambda frame: frame.since.dt.tz_localize("UTC")),
    "polars": pl.DataFrame(CELLS),
    "polars categorical": pl.DataFrame(CELLS).cast({"town": pl.Categorical}),
    "polars text": pl.DataFrame(CELLS).cast(pl.String),
    "rows": ROWS,
    "object array": np.array(ROWS, object),
    "dicts": [
        {name: cell for name, cell in zip(CELLS, row, strict=True) if cell is not None} for row in ROWS
    ],
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_every_kind_of_table_gives_the_same_columns(table):
    dataset = as_dataset(table)
    assert dataset.columns == COLUMNS
    np.testing.assert_array_equal(dataset.features, FEATURES)
    np.testing.assert_array_equal(as_dataset(table, schema=SCHEMA).features, FEATURES)
    if hasattr(table, "shape"):
        assert as_dataset(table[:0], schema=SCHEMA).features.shape == (0, 4)


def test_a_models_kinds_rule_a_request():
    dataset = as_dataset(
        [{"since": "1970-01-02", "Town": " ROME", "n": "$5", "member": "no", "x": {}}], schema=SCHEMA
    )
    assert (dataset.features.tolist(), dataset.notes) == ([[5, 1, 0, -6]], ())


@pytest.mark.parametrize("repeats", [1, 2000])
def test_unseen_categories_get_one_note_with_counts(repeats):
    frame = pl.DataFrame(CELLS).with_columns(town=pl.Series(["Bern", "Oslo", "Bern"]))
    dataset = as_dataset(pl.concat([frame] * repeats), schema=SCHEMA)
    assert dataset.features[-3:, 1].tolist() == [UNSEEN, 0, UNSEEN]
    (note,) = dataset.notes
    assert f'column "town" has "Bern" in {2 * repeats:,} rows' in note


def test_numbers_can_name_categories():
    training = as_dataset(pd.DataFrame({"zone": pd.Categorical([7, 3, 7])}))
    schema = Schema("regress", 1, columns=training.columns)
    assert as_dataset(np.array([[3], [7], [5]], np.float32), schema=schema).features.tolist() == [
        [1],
        [0],
        [-1],
    ]


def test_a_dataset_is_renumbered_for_a_model():
    other = as_dataset(pl.DataFrame(CELLS).reverse()[:, ::-1])
    np.testing.assert_array_equal(as_dataset(other, schema=SCHEMA).features[::-1], FEATURES)
    with pytest.raises(NetsharpError, match='"town" is of the kind number, but'):
        as_dataset(Dataset(np.zeros((1, 4), np.float32), feature_names=tuple(CELLS)), schema=SCHEMA)


@pytest.mark.parametrize(
    "given",
    [
        np.array([[1, np.nan, 3]], np.float32),
        [[1, None, 3]],
        np.ma.masked_equal([[1, 2, 3]], 2),
        scipy.sparse.csr_array([[1, np.nan, 3]]),
        Dataset(np.array([[1, np.nan, 3]], np.float32)),
    ],
)
def test_a_gap_needs_a_model_with_fills(given):
    schema = Schema("regress", 3)
    assert as_dataset(given, schema=replace(schema, columns=(NUMBER,) * 3)).rows == 1
    with pytest.raises(NetsharpError, match=r"X\[0, 1\] is missing"):
        as_dataset(given, schema=schema)


@pytest.mark.parametrize("form", ["coo", "csc", "lil", "csr"])
def test_sparse_matrices_stay_sparse(form):
    given = scipy.sparse.coo_matrix(([1, 2, 4], ([0, 0, 2], [5, 5, 1])), shape=(3, 10**5)).asformat(form)
    features = as_dataset(given).features
    assert isinstance(features, scipy.sparse.csr_array) and features.dtype == np.float32
    assert (features.data.tolist(), features.indices.tolist()) == ([3, 4], [5, 1])


@pytest.mark.parametrize("wrap", [np.asarray, lambda table: pd.DataFrame(table).astype("Float64")])
def test_an_origin_keeps_the_detail_of_large_numbers(wrap):
    table = np.column_stack([1.7e12 + np.arange(50), np.arange(50)])
    dataset = as_dataset(wrap(table))
    np.testing.assert_array_equal(dataset.features + np.array([c.origin for c in dataset.columns]), table)
    schema = Schema("regress", 2, columns=dataset.columns)
    np.testing.assert_array_equal(as_dataset(table, schema=schema).features, dataset.features)


def test_only_a_name_makes_numbers_an_id_and_the_callers_width_still_fits():
    table = np.column_stack([np.arange(30), np.arange(30) % 3])
    assert (
        as_dataset(table).features.shape
        == as_dataset(pd.DataFrame(table, columns=["year", "b"])).features.shape
    )
    dataset = as_dataset(pd.DataFrame(table, columns=["user_id", "b"]))
    assert dataset.feature_names == ("b",) and "user_id" in dataset.notes[0]
    schema = Schema("regress", 1, feature_names=("b",), source=dataset.source)
    assert as_dataset(table, schema=schema).features.tolist() == table[:, 1:].tolist()


def test_bins_and_periods_of_pandas():
    frame = pd.DataFrame({"a": pd.cut([1, 5], [0, 3, 6]), "b": pd.period_range("1970", periods=2, freq="M")})
    assert as_dataset(frame).features.tolist() == [[0, 0], [1, 31]]


def test_several_targets_keep_their_axis():
    assert as_dataset(X, np.ones((4, 2))).labels.shape == (4, 2)
    assert as_dataset(X, [[1]] * 4).labels.shape == (4,)


def test_arrays_need_no_polars_and_frames_no_pyarrow():
    code = """
import sys
sys.modules["pyarrow"] = None
import pandas
from netsharp.model.inputs import as_dataset
as_dataset([[1.5, 2]]), as_dataset(pandas.DataFrame({"a": [1.5]}))
assert "polars" not in sys.modules
assert as_dataset(pandas.DataFrame({"a": ["x", None], "b": [1, None]}).convert_dtypes()).columns
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
