"""What the default network and `auto` both get right: trends, skewed labels, intervals and wide tables."""

import numpy as np
import pandas as pd
import pytest
from onnx_running import assert_answers_alike, exported
from sklearn.metrics import log_loss, r2_score

import netsharp as ns
from netsharp import graph as g
from netsharp import training
from netsharp.backends.reference import evaluate
from netsharp.data import Dataset
from netsharp.training.job import Job
from netsharp.training.recipes.tables import target_scale
from netsharp.training.recipes.tables.table import Table

pytestmark = pytest.mark.filterwarnings("ignore:values far outside")


@pytest.fixture(params=["neural", pytest.param("auto", marks=pytest.mark.slow)])
def train(request):
    return lambda X, y, **options: ns.train(X, y, learner=request.param, threads=1, **options)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_steady_trend_goes_on_but_not_to_a_wild_value(train, rng, tmp_path):
    day, other = np.arange(600.0), rng.normal(size=600)
    X, y = np.c_[day, other].astype(np.float32), 500 - 1.2 * day + 20 * other**2 + rng.normal(size=600)
    result = train(X[:390], y[:390])
    assert result.outcome.plan.facts["Trends"].startswith("steady along column 1, so")
    assert r2_score(y[390:], result.model.predict(X[390:])) > 0.98
    wild = result.model.predict(np.float32([[1e4, 0], [-3e38, 0], [3e38, 0], [np.nan, 0]]))
    assert ((wild > 0) & (wild < 600)).all()
    assert_answers_alike(exported(result.model, tmp_path)[0], {"input": X}, result.model, X)


@pytest.mark.parametrize("shape", [lambda x: np.minimum(x, 0.7), lambda x: np.sqrt(x), lambda x: x > 0.5])
def test_a_bent_line_does_not_go_on(train, rng, shape):
    x = rng.random((390, 1))
    model = train(x, shape(x[:, 0]) + rng.normal(0, 0.01, 390)).model
    assert model.predict([[2.5]]) < shape(1.0) + 0.4


def test_a_mistyped_row_bends_no_line_and_a_long_tail_stays_on_it(rng):
    def trend(x, y, at):
        dataset = Dataset(x[:, None].astype(np.float32), y)
        scale = target_scale.learn_target_scale(Table(Job(dataset, None, training.Settings()).problem()))
        learned = evaluate(
            [scale.answers(g.batch_input("z", (1,)))],
            {**scale.arrays, "z": np.zeros((len(at), 1)), "features": at[:, None]},
        )
        return learned[0]

    x = np.arange(300.0)
    y = 2 * x + rng.normal(0, 5, 300)
    for wrong in (400, 1200, 1e6):
        assert np.diff(trend(np.where(x == 5, wrong, x), y, np.array([300, 450]))) == pytest.approx(
            300, rel=0.02
        )
    assert np.diff(trend(x, np.where(x == 5, 3000, y), np.array([300, 450]))) == pytest.approx(300, rel=0.02)
    x = rng.lognormal(0, 1.5, 2000)
    assert trend(x, 3 * x - 10 + rng.normal(0, 0.1, 2000), x) == pytest.approx(3 * x - 10, abs=0.1)


def test_labels_over_several_powers_of_ten_are_learned_as_logarithms(train, rng, tmp_path):
    X = rng.normal(size=(1390, 2)).astype(np.float32)
    y = np.exp(2.5 * X[:, 0] + np.abs(X[:, 1]) + rng.normal(0, 0.2, 1390))
    model = train(X[:390], y[:390]).model
    assert np.median(np.abs(model.predict(X[390:]) / y[390:] - 1)) < 0.2
    far = model.predict(X * 7)
    assert ((far > 0) & (far < 20 * y[:390].max())).all()
    assert_answers_alike(exported(model, tmp_path)[0], {"input": X}, model, X)


def test_a_run_from_before_that_resumes_on_its_own_scale(rng, tmp_path, monkeypatch):
    class Stop(training.Observer):
        def epoch_finished(self, epoch):
            if epoch.epoch == 5:
                raise KeyboardInterrupt

    X = rng.normal(size=(390, 2)).astype(np.float32)
    data, options = Dataset(X, np.exp(2 * X[:, 0])), {"threads": 1, "epochs": 10}
    settings = training.Settings(checkpoint=tmp_path / "c", checkpoint_seconds=1e-9, resume=True, **options)
    with monkeypatch.context() as patch:
        patch.setattr(target_scale, "_logarithm", lambda *_: None)
        unbroken = training.train(data, None, training.Settings(**options))
        with pytest.raises(KeyboardInterrupt):
            training.train(data, None, settings, Stop())
    np.testing.assert_array_equal(
        training.train(data, None, settings).model.predict(X), unbroken.model.predict(X)
    )


def test_skewed_noise_keeps_its_mean(train, rng):
    X = rng.normal(size=(390, 2))
    y = np.exp(X[:, 0] + rng.normal(0, 0.5, 390))
    assert train(X, y).model.predict(X).mean() == pytest.approx(y.mean(), rel=0.06)


def test_amounts_that_are_often_zero_are_never_negative(train, rng):
    X = rng.normal(size=(390, 2))
    model = train(X, np.maximum(0, X.sum(1) + rng.normal(0, 0.1, 390))).model
    assert model.predict(rng.normal(size=(2000, 2)) * 2).min() == 0


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_constant_and_huge_columns_do_no_harm(train, rng):
    X = np.c_[rng.normal(size=150), np.ones(150), rng.choice([-3e38, 3e38, 0, 1, 2, 3], 150)]
    assert r2_score(X[:, 0], train(X, X[:, 0]).model.predict(X)) > 0.99


def test_the_time_between_two_dates_is_a_feature(train, rng):
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(3e7, size=600), "s")
    minutes = rng.integers(2, 60, 600)
    rides = pd.DataFrame({"start": start, "end": start + pd.to_timedelta(minutes, "min")})
    fares = 3 + np.sqrt(minutes)
    assert r2_score(fares[390:], train(rides[:390], fares[:390]).model.predict(rides[390:])) > 0.98


@pytest.mark.slow
def test_a_very_wide_table_is_learned_as_well_as_a_wide_one(train, rng):
    shapes = np.cumsum(rng.normal(size=(4, 2500)), 1) / 30
    amounts = rng.normal(size=(200, 4))
    X, y = amounts @ shapes + rng.normal(0, 0.05, (200, 2500)), amounts @ [1, -1, 2, 0]
    assert r2_score(y[100:], train(X[:100], y[:100]).model.predict(X[100:])) > 0.97


def test_classes_that_hardly_overlap_get_sharp_probabilities(train, rng):
    y = np.arange(3200) % 2
    X = rng.normal(size=(3200, 4)) + 2.6 * y[:, None]
    chances = train(X[:200], y[:200]).model.predict_proba(X[200:])
    assert log_loss(y[200:], chances) < 0.03  # the best possible is 0.013
