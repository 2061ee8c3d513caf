"""Gaps, categories and sparse matrices on their way into the user's own network."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from scipy import sparse

import netsharp as ns
from netsharp.data import Dataset
from netsharp.data.schema import NUMBER, UNSEEN, Column
from netsharp.options import Normalizer
from netsharp.training import Settings, train

NET = "input X auto; hidden H [16] tanh from X all; output Y auto from H all;"
RNG = np.random.default_rng(0)
COLUMNS = (NUMBER, Column("category", ("red", "green", "blue")), NUMBER)
NAMES = ("size", "colour", "age")


def table(rows, labels=None):
    return Dataset(np.array(rows, np.float32), labels, NAMES, columns=COLUMNS)


COLOURS = np.repeat([0, 1, 2], [50, 30, 20])
TABLE = table(np.c_[RNG.normal(size=100), COLOURS, RNG.normal(size=100)], RNG.normal(size=100))


def test_categories_are_one_hot_in_place():
    script = (
        "input X [5]; output Y [1] linear { Biases = [0]; from X all { Weights = [1, 10, 20, 30, 100]; } }"
    )
    exact = replace(TABLE, labels=TABLE.features @ [1, 10, 100] + 10)
    result = train(exact, script, Settings(epochs=1, learning_rate=1e-30, validation_fraction=0))
    assert result.plan.facts["Inputs"] == ["0: size", "1-3: colour (one-hot)", "4: age"]
    rows = table([[1, 0, 0], [0, 2, 1], [2, UNSEEN, 0], [2, np.nan, 0]])
    np.testing.assert_allclose(result.model.predict(rows), [11, 130, 2, 2], atol=1e-5)


def test_a_script_of_the_wrong_width_is_told_the_mapping():
    with pytest.raises(ns.NetsharpError) as caught:
        train(TABLE, "input X [3]; output Y [1] linear from X all;")
    assert "1-3: colour" in caught.value.__notes__[0]


def test_a_script_cannot_hold_categories(tmp_path):
    with pytest.raises(ns.NetsharpError, match="takes plain numbers"):
        train(TABLE, NET, Settings(epochs=1)).model.export(tmp_path / "model.nn")


@pytest.mark.parametrize("normalizer", get_args(Normalizer))
def test_gaps_are_filled_with_the_mean_of_the_training_rows(normalizer):
    features = RNG.normal(5, 1, (200, 3)).astype(np.float32)
    features[::7, 0], features[:, 2] = np.nan, np.nan
    result = train(Dataset(features, features[:, 1]), NET, Settings(epochs=2, normalizer=normalizer))
    means = [*np.nanmean(features[result.training_rows, :2], 0), 0]
    gaps, filled = result.model.predict(Dataset(np.array([[np.nan] * 3, means], np.float32)))
    assert gaps == pytest.approx(filled, rel=1e-4)


def test_a_network_predicts_from_a_sparse_matrix_without_making_it_dense(monkeypatch):
    matrix = sparse.random_array((333, 70), density=0.1, format="csr", dtype=np.float32, rng=0) * 40
    model = train(Dataset(matrix, matrix[:, :35].sum(1) > 70), None, Settings(epochs=3)).model
    monkeypatch.delattr("netsharp.model.runners.SpreadingRunner.run")
    np.testing.assert_allclose(model.predict_proba(matrix), model.predict_proba(matrix.toarray()), atol=1e-5)


@pytest.mark.parametrize("normalizer", ["max-min", "gaussian", "binning"])
def test_a_sparse_matrix_trains_like_the_same_array(normalizer, monkeypatch):
    monkeypatch.setattr("netsharp.model.runners.DENSE_VALUES", 7000)
    matrix = sparse.random_array((333, 70), density=0.1, format="csr", dtype=np.float32, rng=0)
    labels, settings = matrix[:, :35].sum(1) > 1.7, Settings(epochs=3, normalizer=normalizer)
    thin, full = (train(Dataset(X, labels), NET, settings).model for X in (matrix, matrix.toarray()))
    expected = full.predict_proba(matrix.toarray())
    np.testing.assert_allclose(thin.predict_proba(Dataset(matrix)), expected, atol=1e-4)
