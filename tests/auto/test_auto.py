import json

import numpy as np
import pandas as pd
import pytest
from onnx_running import assert_answers_alike, exported
from sklearn.metrics import r2_score

import netsharp as ns


def rules(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 8)).astype(np.float32)
    return X, 4.0 * (X[:, 0] > 0.5) * (X[:, 1] < 0) + 2 * (np.abs(X[:, 2]) < 0.4) + rng.normal(0, 0.1, rows)


@pytest.fixture(scope="module")
def result():
    return ns.train(*rules(390, 0), threads=1)


def test_trees_lead_where_the_label_follows_rules(result):
    X, y = rules(2000, 1)
    assert result.members["trees"] > 0.6
    assert sum(result.members.values()) == pytest.approx(1)
    assert r2_score(y, result.model.predict(X)) > 0.9


def test_the_model_learns_from_the_validation_rows_but_their_score_is_from_before(result):
    assert result.validation.rows == 390
    assert result.model.evaluate(*rules(390, 0)).rmse < 0.7 * result.validation.rmse


def test_that_trees_fit_their_own_rows_better_is_no_fault():
    X, y = rules(600, 0)
    result = ns.train(
        X, y + np.random.default_rng(1).normal(0, 1.5, 600), learner="trees", validation_fraction=0.5
    )
    assert result.training.r2 > result.validation.r2 + 0.1
    assert result.verdict.kind == "good"
    assert "are close" not in result.verdict.message


def test_the_json_has_a_network_s_keys(result):
    assert {"parameters", "best_epoch", "history", "members"} < json.loads(
        json.dumps(result.to_dict())
    ).keys()
    assert "a blend (" in repr(result)


def test_the_blend_is_one_file_and_one_export(result, tmp_path):
    X = rules(70, 2)[0]
    X[::5, 1] = np.nan
    result.model.save(tmp_path / "m.netsharp")
    np.testing.assert_array_equal(ns.load(tmp_path / "m.netsharp").predict(X), result.model.predict(X))
    assert_answers_alike(exported(result.model, tmp_path)[0], {"input": X}, result.model, X)


def test_the_report_shows_the_blend(result, tmp_path):
    result.report(tmp_path / "r.html")
    assert f"trees {result.members['trees']:.0%}" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize("options", [{"epochs": 1}, {"net": "mlp", "epochs": 1}, {"learner": "neural"}])
def test_a_network_s_option_means_a_network_alone(options):
    assert not ns.train(*rules(120, 0), threads=1, **options).members


def test_too_few_rows_to_weigh_members_on_get_a_network():
    assert ns.AutoRegressor(n_jobs=1).fit(*rules(30, 0)).members_ == {"neural": 1}


@pytest.mark.slow
def test_random_labels_score_no_better_than_chance():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=3000), "shop": rng.integers(150, size=3000).astype(str) + "a"})
    result = ns.train(frame, rng.integers(2, size=3000), validation_fraction=0.3)
    assert 0.685 < result.validation.log_loss < 0.705


@pytest.mark.slow
def test_the_latest_rows_are_scored_and_then_learned():
    days = pd.date_range("2024-01-01", periods=400)
    y = np.where(np.arange(400) >= 360, 50.0, 0) + np.random.default_rng(0).normal(size=400)
    result = ns.train(pd.DataFrame({"day": days, "y": y}), label="y", split_by="day")
    assert result.validation.rmse > 45
    assert result.model.predict(pd.DataFrame({"day": days[-5:]})).min() > 15


@pytest.mark.slow
def test_rows_given_for_validation_are_never_learned():
    (X, y), (other, _) = rules(390, 0), rules(100, 1)
    model = ns.AutoRegressor().fit(X, y, X_val=other + 2, y_val=np.full(100, 40.0))
    assert model.predict(other + 2).max() < 15


@pytest.mark.slow
def test_weights_and_several_classes_with_dates_and_categories(tmp_path):
    rng = np.random.default_rng(0)
    day, kind = (
        pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(900, size=900), "D"),
        rng.integers(30, size=900),
    )
    frame = pd.DataFrame(
        {"day": day, "kind": kind.astype(str) + "k", "size": rng.choice(["s", "m", "l", None], 900)}
    )
    y = np.where(day.dayofweek == 6, "rest", np.where(kind % 3 == 0, "a", "b"))
    is_wrong = np.arange(900) % 3 == 0
    model = ns.AutoClassifier().fit(frame, np.where(is_wrong, "a", y), sample_weight=1 - is_wrong * 0.999)
    assert model.score(frame, y) > 0.98
    model.save(tmp_path / "m.netsharp")
    np.testing.assert_array_equal(
        ns.load(tmp_path / "m.netsharp").predict_proba(frame), model.predict_proba(frame)
    )


@pytest.mark.slow
def test_several_targets_and_labels_far_from_zero():
    X, y = rules(390, 0)
    labels = np.c_[y + 1e9, X[:, 3] / 1000]
    assert r2_score(labels, ns.AutoRegressor().fit(X, labels).predict(X)) > 0.9
