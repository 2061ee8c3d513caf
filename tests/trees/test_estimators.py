import numpy as np
import pandas as pd
import pytest
from onnx_running import assert_answers_alike, exported
from scipy import sparse

import netsharp as ns

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 5)).astype(np.float32)
X[RNG.random(1500) < 0.2, 1] = np.nan
SIGNAL = (X[:, 0] > 0.3) + 2.0 * np.isnan(X[:, 1])
SMALL = {"max_iter": 20, "learning_rate": 0.5, "max_leaf_nodes": 5, "n_jobs": 1}


@pytest.mark.parametrize(
    ("kind", "y"),
    [
        (ns.GradientBoostingRegressor, SIGNAL),
        (ns.GradientBoostingRegressor, np.c_[SIGNAL * 1000, -SIGNAL]),
        (ns.GradientBoostingClassifier, (SIGNAL % 3 == 0).astype(int)),
        (ns.GradientBoostingClassifier, SIGNAL.astype(int)),
    ],
)
def test_rules_and_gaps_are_learned_and_exported(kind, y, tmp_path):
    trees = kind(**SMALL).fit(X[:1000], y[:1000])
    assert trees.score(X[1000:], y[1000:]) > 0.96
    assert trees.n_iter_ == 20
    assert_answers_alike(exported(trees.model_, tmp_path)[0], {"input": X}, trees.model_, X)


def test_noise_stops_it_early_and_signal_does_not():
    rounds = [
        ns.GradientBoostingRegressor(max_leaf_nodes=5).fit(X, y).n_iter_ for y in (RNG.random(1500), SIGNAL)
    ]
    assert rounds[0] < 20 < 100 < rounds[1]


@pytest.mark.parametrize("size", [9, 60])
def test_one_split_parts_any_set_of_categories(size):
    codes = RNG.integers(size, size=1500)
    frame = pd.DataFrame({"shop": codes.astype(str) + "s"})
    trees = ns.GradientBoostingClassifier(max_iter=1, max_leaf_nodes=2, max_features=1, learning_rate=1)
    assert trees.fit(frame, codes % 2).score(frame, codes % 2) == 1
    with pytest.warns(UserWarning, match="new"):
        assert trees.predict_proba(pd.DataFrame({"shop": ["new", None]})).sum() == pytest.approx(2)


def test_weights_move_the_probabilities():
    y = np.arange(1500) % 2
    trees = ns.GradientBoostingClassifier(**SMALL, class_weight={0: 1, 1: 2}).fit(X, y, sample_weight=1 + y)
    assert trees.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.03)


def test_a_sparse_matrix_gives_the_same_trees():
    dense = np.where(X > 0.5, X, 0)
    first, second = (
        ns.GradientBoostingRegressor(**SMALL).fit(x, SIGNAL) for x in (dense, sparse.csr_array(dense))
    )
    np.testing.assert_allclose(first.predict(dense), second.predict(sparse.csr_array(dense)), atol=1e-6)


@pytest.mark.parametrize(
    "bad", [{"max_bins": 256}, {"subsample": 0}, {"max_leaf_nodes": 1}, {"early_stopping": "x"}]
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ns.NetsharpError, match=f"^{next(iter(bad))} must be"):
        ns.GradientBoostingRegressor(**bad).fit(X, SIGNAL)
