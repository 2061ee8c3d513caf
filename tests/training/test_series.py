"""The network that is chosen for [rows, steps, channels]."""

import ctypes
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from exports.native_cases import LIBRARY
from onnx_running import assert_answers_alike, exported
from series_data import as_ts, cut, waves, with_gaps

import netsharp as ns
from netsharp import NetsharpError, nn
from netsharp import graph as g
from netsharp.api.sources import read_training_data
from netsharp.backends.reference import evaluate
from netsharp.cli import main
from netsharp.model.predictor import Predictor
from netsharp.training.recipes.series import designer
from netsharp.training.recipes.series.features import Bank
from netsharp.training.recipes.series.head import Head, calibrated, shrunk, softmax, solve_head

X, y = waves(60)
NEW, NEW_LABELS = waves(150, seed=1)


def fitted(X, y, sample_weight=None, **options):
    return ns.NeuralNetClassifier(random_state=0, n_jobs=1, **options).fit(X, y, sample_weight)


@pytest.fixture(scope="module")
def result():
    return ns.train(X, y, threads=1)


def features_of(bank, arrays, rows, lengths=None):
    given = None if lengths is None else g.batch_input("lengths", (), "int32")
    features = bank.features(g.batch_input("x", rows.shape[1:]), given)
    return evaluate([features], {**arrays, "x": rows, "lengths": lengths}, np.float64)[0]


@pytest.mark.parametrize(("steps", "channels"), [(2, 1), (37, 3), (400, 1)])
def test_no_padding_changes_a_feature(steps, channels):
    rng = np.random.default_rng(0)
    bank, rows = Bank(steps, channels), rng.normal(size=(2, steps + 9, channels)).astype(np.float32)
    arrays, alone = bank.drawn(rows, rng), rows[:, :steps]
    expected, ended = features_of(bank, arrays, alone), rows.copy()
    ended[:, steps:] = np.nan
    assert expected.shape == (2, len(bank.groups))
    np.testing.assert_allclose(features_of(bank, arrays, rows, np.full(2, steps)), expected, atol=1e-6)
    np.testing.assert_allclose(features_of(bank, arrays, ended), expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "channels"), [(9, 17), (333, 1)])
def test_compiled_features_match_the_reference(steps, channels):
    rng = np.random.default_rng(0)
    bank, rows = Bank(steps, channels), with_gaps(rng.normal(size=(5, steps, channels)).astype(np.float32))
    arrays = bank.drawn(rows, rng)
    predictor = Predictor({"y": bank.features(g.batch_input("x", rows.shape[1:]), None)}, arrays, 1)
    found = predictor.run({"x": rows})["y"]
    # A steep threshold magnifies rounding, for the few responses that lie on it.
    assert np.isclose(found, features_of(bank, arrays, rows), atol=1e-4).mean() > 0.999


def test_a_left_out_answer_does_not_know_its_label():
    rng = np.random.default_rng(0)
    features, groups = rng.normal(size=(30, 40)).astype(np.float32), np.arange(40) % 4
    targets = features[:, :1].astype(float)
    moved = targets + 5 * (np.arange(30) == 7)[:, None]
    first, second = (solve_head(features, groups, x, np.ones(30)) for x in (targets, moved))
    assert second.left_out[7] == pytest.approx(first.left_out[7], abs=1e-2)
    assert first.scales[0] > 2 * first.scales[1:4].max()


def test_calibration_finds_the_true_odds_and_drops_noise():
    rng = np.random.default_rng(0)
    scores, weights = rng.normal(0, 0.3, (4000, 3)), np.ones(4000)
    head, odds = Head(np.ones(3), np.eye(3), np.zeros(3), scores), softmax(5 * scores)
    truth = np.eye(3)[(odds.cumsum(1) > rng.random((4000, 1))).argmax(1)]
    np.testing.assert_allclose(softmax(calibrated(head, truth, weights).left_out), odds, atol=0.05)
    targets = scores * [1, 0.5, 0] + rng.normal(0, 0.2, scores.shape)
    np.testing.assert_allclose(shrunk(head, targets, weights).weights, np.diag([1, 0.5, 0]), atol=0.05)


def test_it_learns_from_all_rows_and_scores_each_as_left_out(result):
    assert result.model.evaluate(NEW, NEW_LABELS).accuracy > 0.95
    assert result.scores["training"].rows == result.scores["validation"].rows == 60
    assert result.model.evaluate(with_gaps(NEW), NEW_LABELS).accuracy > 0.9


def test_the_validation_score_and_the_probabilities_are_honest():
    hard, new = waves(300, noise=1.5), waves(900, seed=1, noise=1.5)
    result = ns.train(*hard, test=new, threads=1)
    accuracy = result.scores["test"].accuracy
    assert 0.5 < accuracy < 0.9
    assert result.scores["validation"].accuracy == pytest.approx(accuracy, abs=0.08)
    assert result.model.predict_proba(new[0]).max(1).mean() == pytest.approx(accuracy, abs=0.08)


def test_copies_do_not_give_each_other_away():
    labels = np.random.default_rng(0).permutation(y)
    result = ns.train(np.tile(X, (2, 1, 1)), np.tile(labels, 2), threads=1)
    assert result.scores["validation"].accuracy < 0.55


@pytest.mark.parametrize(
    "change",
    [with_gaps, lambda X: X * [1, 0], lambda X: X * [1, np.nan], lambda X: X * [1e-12, 1e12] + [0, 1e14]],
    ids=["gaps", "constant channel", "empty channel", "units"],
)
def test_awkward_channels_do_no_harm(change):
    assert fitted(change(X), y).score(change(NEW), NEW_LABELS) > 0.9


def test_heavier_rows_prevail():
    others = waves(60, seed=2)[0]
    rows, labels, weights = np.concatenate([X, others]), np.append(y, (y + 1) % 3), np.repeat([1, 0.01], 60)
    assert fitted(rows, labels, weights).score(NEW, NEW_LABELS) > 0.9
    assert fitted(rows, labels, weights[::-1]).score(NEW, (NEW_LABELS + 1) % 3) > 0.9


def test_several_numbers_are_predicted_in_their_own_units():
    def numbers(X, y):
        return np.stack([1e4 + y, 1e-3 * X[..., 1].mean(1)], 1)

    regressor = ns.NeuralNetRegressor(random_state=0, n_jobs=1).fit(X, numbers(X, y))
    assert regressor.score(NEW, numbers(NEW, NEW_LABELS)) > 0.85


@pytest.mark.parametrize("option", [{"normalizer": "none"}, {"max_norm": 1.0}])
def test_settings_that_do_not_apply_are_refused(option):
    with pytest.raises(NetsharpError, match="cannot be set for the network that is chosen for series"):
        fitted(X, y, **option)


def test_pictures_are_no_series(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(6, 8, 8), dtype=np.uint8)
    assert read_training_data(pixels, y[:6]).typical_size == (8, 8)
    for images, net in (pixels[:, 1:], None), (pixels / 255, None), (pixels[:, 1:] / 255, "mlp"):
        np.savez(tmp_path / "digits.npz", X=images, y=y[:6])
        assert read_training_data(tmp_path / "digits.npz", None, net=net).features.shape == (
            6,
            images[0].size,
        )


def test_rows_may_be_frames():
    (series,) = read_training_data([pd.DataFrame(row) for row in cut(X)], y).tensors.values()
    np.testing.assert_equal(list(series), cut(X))


@pytest.mark.parametrize("column", [pd.Series, pl.Series])
def test_rows_may_be_a_column(column):
    (series,) = read_training_data(column([row.tolist() for row in cut(X)]), y).tensors.values()
    np.testing.assert_equal(list(series), cut(X))


def test_the_commands_take_ts_files(result, tmp_path, monkeypatch, capsys):
    def run(command):
        with pytest.raises(SystemExit, match="0"):
            main(command.split())
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.ts").write_text(as_ts(X, y))
    (tmp_path / "new.ts").write_text(as_ts(NEW, NEW_LABELS))
    assert "Validation" in run("train old.ts -o m.netsharp --report m.html --threads 1")
    assert "random convolutions" in (tmp_path / "m.html").read_text("utf-8")
    scores = json.loads(run("evaluate m.netsharp new.ts --json"))
    assert scores["log_loss"] == pytest.approx(result.model.evaluate(NEW, NEW_LABELS).log_loss, rel=1e-3)
    predictions = [int(line[0]) for line in run("predict m.netsharp new.ts").splitlines()[1:]]
    assert predictions == result.model.predict(NEW).tolist()


def test_onnx_takes_gaps(result, tmp_path):
    rows = with_gaps(NEW)
    assert_answers_alike(exported(result.model, tmp_path)[0], {"input": rows}, result.model, rows)


@pytest.mark.slow
def test_machine_code_takes_gaps(result, tmp_path):
    result.model.export(path := tmp_path / f"net{LIBRARY}")
    library, rows, found = ctypes.CDLL(str(path)), with_gaps(NEW[:5]), np.zeros((5, 3), np.float32)
    scratch = np.zeros(library.net_scratch_bytes(), np.uint8)
    for arrays in zip(rows, found, strict=True):
        pointers = [ctypes.c_void_p(x.ctypes.data) for x in (*arrays, scratch)]
        assert library.net_predict(*pointers, ctypes.c_size_t(len(scratch))) >= 0
    np.testing.assert_allclose(found, result.model.predict_proba(rows), atol=1e-4)


@pytest.mark.slow
def test_channels_may_come_first():
    turned = ns.train(X.transpose(0, 2, 1), y, test=(NEW.transpose(0, 2, 1), NEW_LABELS), threads=1)
    assert turned.outcome.plan.facts["Axes"] == "[rows, channels, steps]"
    assert turned.scores["test"].accuracy > 0.95


@pytest.mark.slow
def test_rows_may_differ_in_length(tmp_path):
    estimator, rows = fitted(cut(X), y), cut(with_gaps(NEW))
    assert estimator.score(rows, NEW_LABELS) > 0.9
    estimator.save(tmp_path / "m.netsharp")
    alone = ns.load(tmp_path / "m.netsharp").predict_proba(rows[3:4])
    np.testing.assert_allclose(alone, estimator.predict_proba(rows)[3:4], atol=1e-5)
    fed = {"input": np.nan_to_num(with_gaps(NEW)), "input/lengths": np.int32(list(map(len, rows)))}
    for padded, row in zip(fed["input"], rows, strict=True):
        padded[: len(row)] = row
    assert_answers_alike(exported(estimator.model_, tmp_path)[0], fed, estimator.model_, rows)


@pytest.mark.slow
def test_many_rows_go_on_by_gradient_descent(monkeypatch):
    monkeypatch.setattr(designer, "_MOST_SOLVED_ROWS", 12)
    hard, new = waves(900, noise=1), waves(300, seed=1, noise=1)
    estimator = fitted(*hard)
    assert estimator.n_iter_ > 0
    assert (
        estimator.score(*new)
        > 0.85
        > ns.train(hard[0][:12], hard[1][:12], test=new, threads=1).scores["test"].accuracy
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"learner": "knn"}, {"net": "mlp"}, {"net": nn.Sequential(nn.Flatten(), nn.Linear(48, 3))}]
)
def test_other_learners_take_ts_files_too(tmp_path, options):
    rows, labels = waves(300)
    (path := tmp_path / "waves.ts").write_text(as_ts(rows + 3 * np.eye(3, 2)[labels, None], labels))
    assert ns.train(path, threads=1, **options).model.evaluate(path).accuracy > 0.9
