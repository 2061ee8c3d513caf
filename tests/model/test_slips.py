"""What people pass in Python by mistake gets a message, and no answer that looks right."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import netsharp as ns

ROWS = [{"age": n, "member": n % 3 == 0} for n in range(30)]
LABELS = ["yes" if n > 12 else "no" for n in range(30)]


@pytest.fixture(scope="module")
def model():
    return ns.LogisticRegression().fit(pd.DataFrame(ROWS), LABELS).model_


@pytest.mark.parametrize(
    "form", [pd.DataFrame, pl.DataFrame, list, lambda rows: np.float32(pd.DataFrame(rows))]
)
def test_a_boolean_of_2_is_unseen_as_it_is_in_a_file(model, form):
    with pytest.warns(UserWarning, match='has "2" in 1 row'):
        features = model.dataset(form([{"age": 5, "member": 2}, {"age": 5, "member": 1}])).features
    np.testing.assert_array_equal(features, [[5, np.nan], [5, 1]])


@pytest.mark.parametrize(
    ("X", "advice"),
    [
        (ROWS[0], "put a dict in a list"),
        ("new.csv", "cannot read new.csv"),
        (pl.LazyFrame(ROWS), "collect"),
        (iter(ROWS), "make a list"),
        (pd.DataFrame(ROWS).iloc[0], "one row as a Series"),
    ],
)
def test_what_is_not_rows_gets_advice(model, X, advice):
    with pytest.raises(ns.NetsharpError, match=advice):
        model.predict(X)


def test_labels_that_look_alike_are_pointed_out():
    with pytest.warns(UserWarning, match="'yes' and 'Yes ' differ only in spacing or letter case"):
        ns.LogisticRegression().fit(ROWS, [*LABELS[:-2], "Yes ", "Yes "])


def test_a_short_year_of_birth_is_in_the_past():
    born = [f"25/12/{year % 100:02}" for year in range(1950, 2010, 2)]
    model = ns.LogisticRegression().fit([{"born": day} for day in born], LABELS).model_
    assert (np.diff(model.dataset([{"born": day} for day in born]).features[:, 0]) > 0).all()
