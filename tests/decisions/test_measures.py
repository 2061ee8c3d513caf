"""The measures, their intervals, and telling two models apart."""

import json

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from netsharp.model import Schema
from netsharp.model.evaluation import evaluate_outputs


def classified(rng, rows, shares=(0.9, 0.1), groups=None):
    truth = rng.choice(len(shares), rows, p=shares)
    odds = (
        np.exp(1.5 * (rng.normal(size=(rows, len(shares))) + 1.5 * np.eye(len(shares))[truth]).round(1))
        * shares
    )
    outputs = {"prediction": odds.argmax(1), "probabilities": odds / odds.sum(1, keepdims=True)}
    schema = Schema("classify", 1, tuple("abc"[: len(shares)]))
    if groups is None:
        return evaluate_outputs(outputs, truth, schema)
    return evaluate_outputs({name: y[groups] for name, y in outputs.items()}, truth[groups], schema, groups)


def estimated(rng, rows):
    truth = rng.normal(size=rows)
    return evaluate_outputs({"prediction": truth + rng.laplace(0, 0.5, rows)}, truth, Schema("regress", 1))


@pytest.mark.parametrize(("shares", "positive"), [((0.9, 0.1), 1), ((0.2, 0.8), 0), ((0.47, 0.53), 1)])
def test_two_classes_have_the_figures_of_the_rare_one(shares, positive):
    scores = classified(np.random.default_rng(0), 2000, shares)
    found, pair = (
        json.loads(json.dumps(scores.to_dict())),
        (scores.truth == positive, scores.predicted == positive),
    )
    assert (found["positive"], found["threshold"]) == ("ab"[positive], 0.5)
    assert found["precision"] == pytest.approx(metrics.precision_score(*pair))
    assert found["f1"] == pytest.approx(metrics.f1_score(*pair))
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(*pair))
    assert found["pr_auc"] == pytest.approx(metrics.average_precision_score(pair[0], scores.chances))


def test_more_classes_have_means_and_each_its_own():
    scores = classified(np.random.default_rng(0), 500, (0.7, 0.25, 0.05))
    pair = scores.truth, scores.predicted
    assert scores.f1 == pytest.approx(metrics.f1_score(*pair, average="macro"))
    assert scores.precision == pytest.approx(metrics.precision_score(*pair, average="macro"))
    assert scores.of_class(2).precision == pytest.approx(metrics.precision_score(*pair, average=None)[2])


def test_accuracy_has_wilson_s_interval_even_with_no_mistake():
    for right in (75, 100):
        outputs = {"prediction": (np.arange(100) >= right).astype(int), "scores": np.zeros((100, 2))}
        scores = evaluate_outputs(outputs, np.zeros(100, int), Schema("classify", 1, ("a", "b")))
        expected = stats.binomtest(right, 100).proportion_ci(method="wilson")
        assert scores.intervals["accuracy"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "sample",
    [
        lambda rng, scale: classified(rng, 250 * scale),
        lambda rng, scale: classified(rng, 250 * scale, (0.6, 0.3, 0.1)),
        lambda rng, scale: classified(rng, 250 * scale, groups=np.arange(250 * scale).repeat(4)),
        lambda rng, scale: estimated(rng, 100 * scale),
    ],
    ids=["two classes", "three", "copies", "numbers"],
)
def test_intervals_hold_the_truth_about_as_often_as_they_say(sample):
    rng = np.random.default_rng(0)
    truth, found = sample(rng, 400), [sample(rng, 1).intervals for _ in range(300)]
    for name in found[0]:
        low, high = np.array([intervals[name] for intervals in found]).T
        assert 0.9 < np.mean((low <= truth.value(name)) & (truth.value(name) <= high)) < 0.995, name


def test_a_small_steady_lead_is_seen_though_the_intervals_overlap():
    rng, schema = np.random.default_rng(0), Schema("regress", 1)
    truth, errors, noise = rng.normal(size=(3, 200))
    first, worse, alike = (
        evaluate_outputs({"prediction": truth + x}, truth, schema) for x in (errors, 1.02 * errors, noise)
    )
    assert first.intervals["rmse"][1] > worse.rmse
    assert first.differs_from(worse, "rmse")
    assert not first.differs_from(alike, "rmse")
    assert not first.differs_from(first, "rmse")
