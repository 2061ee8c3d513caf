"""`--metric`, and the threshold that every form of a model decides by."""

import json
import pickle

import numpy as np
import pytest
from decisions.tables import payments
from onnx_running import exported
from ragged_models import saved_tagger
from series_data import cut, waves

import netsharp as ns
from netsharp.model import Schema
from netsharp.training.thresholds import decided_apart, with_best_decision

NEW = payments(6000, 1)


def assert_decides_by(model, threshold, X=NEW):
    answers, chances = model.answers(X)
    assert (answers == "fraud").tolist() == (chances[:, 0] >= np.float32(threshold)).tolist()


def test_a_threshold_for_f1_finds_more_of_the_rare_class(fraud):
    scores, plain = fraud.model.evaluate(NEW), fraud.model.with_threshold(0.5).evaluate(NEW)
    assert 0.1 < scores.threshold < 0.4
    assert scores.f1 > plain.f1 + 0.03
    assert_decides_by(fraud.model, scores.threshold)


def test_it_travels_in_the_file_a_pickle_and_onnx(fraud, tmp_path):
    fraud.model.save(tmp_path / "m")
    for model in (ns.load(tmp_path / "m"), pickle.loads(pickle.dumps(fraud.model))):
        assert_decides_by(model, fraud.model.schema.threshold)
    session, _ = exported(fraud.model, tmp_path)
    inputs = {"country": NEW["country"].to_numpy()[:, None]}
    inputs |= {name: NEW[name].to_numpy().astype("f")[:, None] for name in ("amount", "age")}
    assert session.run(None, inputs)[0].tolist() == fraud.model.predict(NEW).tolist()


def test_a_script_keeps_it_in_a_comment_and_says_so(tmp_path):
    X, y = NEW.select("amount", "age"), NEW["status"]
    model = ns.NeuralNetClassifier("mlp", epochs=2, threshold=0.1, random_state=0).fit(X, y)
    assert "Only netsharp reads" in model.export(tmp_path / "m.nn")[1]
    assert_decides_by(ns.load(tmp_path / "m.nn"), 0.1, X)


@pytest.mark.parametrize(
    "learner",
    [
        "knn",
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in ("auto", "neural", "trees", "rbf-svm", "linear-svm")
        ),
    ],
)
def test_every_learner_saves_its_threshold(learner, tmp_path):
    result = ns.train(
        payments(600), label="status", learner=learner, metric="balanced-accuracy", output=tmp_path / "m"
    )
    model = ns.load(tmp_path / "m")
    assert model.schema.threshold < 0.3
    assert result.validation.balanced_accuracy > 0.57
    assert_decides_by(model, model.schema.threshold)


def test_the_user_may_name_the_class_and_the_threshold(run):
    payments(400).write_csv("p.csv")
    shown = run("train p.csv --label status --learner linear --positive OK --threshold 0.97 -o m").out
    assert '"ok" from a probability of 0.97' in shown and 'Recall of "ok"' in shown
    found = json.loads(run("evaluate m p.csv --json").out)
    assert (found["positive"], found["threshold"]) == ("ok", 0.97)
    assert found["recall"][0] > 0.7


def test_the_score_is_not_flattered_by_choosing_the_threshold():
    rng, gains = np.random.default_rng(0), []
    schema = Schema("classify", 1, (0, 1), metric="balanced-accuracy", positive=1)
    for _ in range(60):
        chances, truth = rng.random(60, np.float32), np.arange(60) % 2
        outputs = {"prediction": truth * 0, "probabilities": np.stack([1 - chances, chances], 1)}
        chosen = with_best_decision(schema, outputs, truth).threshold
        honest = decided_apart(schema, outputs, truth)["prediction"]
        gains.append([np.mean((chances >= chosen) == truth), np.mean(honest == truth)])
    flattered, honest = np.mean(gains, 0)
    assert honest < 0.52 < flattered


def test_of_many_classes_the_rare_are_favoured():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 3000, p=[0.85, 0.1, 0.05])
    X = rng.normal(size=(3000, 3)) + np.eye(3)[y]
    plain, favouring = (
        ns.train(X[:1000], y[:1000], learner="linear", metric=x) for x in (None, "balanced-accuracy")
    )
    assert "Recall of 2" in repr(plain)
    assert (
        favouring.model.evaluate(X, y).balanced_accuracy > plain.model.evaluate(X, y).balanced_accuracy + 0.1
    )


def test_the_metric_picks_a_network_s_epoch():
    result = ns.train(NEW, label="status", net="mlp", epochs=4, metric="pr-auc")
    assert 1 - result.history[result.best_epoch - 1].validation_loss == pytest.approx(
        result.validation.pr_auc
    )


@pytest.mark.slow
def test_rows_of_any_length_take_a_threshold(tmp_path):
    X, y = waves(60)
    ns.train(cut(X), y == 2, threshold=0.01, output=tmp_path / "m")
    answers, chances = ns.load(tmp_path / "m").answers(cut(waves(60, 1, noise=2)[0]))
    assert answers.tolist() == (chances[:, 1] >= 0.01).tolist() != (chances[:, 1] >= 0.5).tolist()
    with pytest.raises(ns.NetsharpError, match="two classes"):
        saved_tagger().with_threshold(0.3)


@pytest.mark.parametrize(
    "options",
    [{"learner": "linear"}, {"learner": "trees"}, {"net": "mlp"}, pytest.param({}, marks=pytest.mark.slow)],
)
def test_mae_learns_the_median(options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    y = 2 * X[:, 0] + rng.normal(0, 0.1, 3000) + 10 * (rng.random(3000) < 0.2)
    errors = ns.train(X, y, metric="mae", **options).model.predict(X) - 2 * X[:, 0]
    assert np.median(np.abs(errors)) < 0.2  # the mean is 2 higher


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--label age --task regress --metric f1", "use --metric rmse or --metric mae"),
        ("--label country --metric auc", "the label has 3 classes, so the metric cannot be auc"),
        ("--label country --threshold 0.2", "--threshold is for two classes"),
        ("--label status --threshold 30", "a probability between 0 and 1"),
        ("--label status --positive bad", "use --positive fraud or --positive ok"),
        ("--label status --metric f1 --validation-fraction 0", "chooses a threshold on held-out rows"),
        ("--label status --folds 1", "from 2 to 100"),
        ("--label status --folds 3 --validation p.csv", "so --folds doesn't apply"),
        ("--label status --folds 3 --validation-fraction 0.2", "--folds scores every row"),
    ],
)
def test_what_does_not_suit_is_refused_before_training(run, options, message, tmp_path):
    payments(100).write_csv("p.csv")
    assert message in run(f"train p.csv -o m {options}", 1).err
    assert not (tmp_path / "m").exists()
