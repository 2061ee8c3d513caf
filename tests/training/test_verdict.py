"""The verdict, on made-up scores."""

import numpy as np
import pytest

from netsharp.model import Schema
from netsharp.model.evaluation import evaluate_outputs
from netsharp.model.predictor import PREDICTION, PROBABILITIES
from netsharp.training.verdict import Scored, judge


def classified(rng, counts, skill, is_balanced=False):
    """The scores of the best model for classes that lie `skill` apart."""
    truth = np.arange(len(counts)).repeat(counts)
    evidence = rng.normal(size=(len(truth), len(counts))) + skill * np.eye(len(counts))[truth]
    odds = np.exp(max(skill, 0.5) * evidence) * (1 if is_balanced else np.array(counts))
    outputs = {PREDICTION: odds.argmax(1), PROBABILITIES: odds / odds.sum(1, keepdims=True)}
    return evaluate_outputs(outputs, truth, Schema("classify", 1, tuple("abcdef"[: len(counts)])))


def evaluate_numbers(predicted, truth):
    return evaluate_outputs({PREDICTION: predicted}, truth, Schema("regress", 1))


def estimated(rng, rows, error):
    truth = rng.normal(size=rows)
    return evaluate_numbers((truth + error * rng.normal(size=rows)) / (1 + error**2), truth)


def verdict_on(*scores):
    return judge(
        *(x and Scored(name, x) for name, x in zip(["training", "validation", "test"], scores, strict=False))
    )


def kinds(make, parts):
    rng = np.random.default_rng(0)
    return [verdict_on(*(part and make(rng, *part) for part in parts)).kind for _ in range(100)]


@pytest.mark.parametrize(
    ("make", "parts", "kind"),
    [
        (classified, [([900, 900], 2), ([100, 100], 2), ([200, 200], 2)], "good"),
        (classified, [([9000, 200], 1.5, True), ([1000, 25], 1.5, True)], "good"),
        (classified, [([900, 400, 300, 20], 2), ([100, 44, 33, 2], 2)], "good"),
        (classified, [([9000, 300], 0.6), ([3000, 100], 0.6)], "misses a class"),
        (classified, [([9000, 300], 6), ([1000, 30], 1)], "overfitting"),
        (classified, [([900, 900], 6), None, ([100, 100], 1)], "overfitting"),
        (classified, [([900, 900], 2.5), ([12, 12], 1.4), ([500, 500], 1.4)], "overfitting"),
        (classified, [([900, 36], 5), ([100, 4], 5)], "too few rows"),
        (classified, [([50, 50], 6), ([6, 6], 6)], "too few rows"),
        (classified, [([50, 50], 6), ([6, 6], 6), ([200, 200], 6)], "good"),
        (classified, [([900, 900], 3), ([100, 100], 3), ([100, 100], 0.5)], "worse on test"),
        (classified, [([900, 900], 3), ([100, 100], 3), ([100, 0], 3)], "good"),
        (classified, [([900, 900], 3), None], "not validated"),
        (estimated, [(900, 0.5), (100, 0.5), (100, 0.5)], "good"),
        (estimated, [(900, 0.01), (100, 0.01), (100, 0.04)], "good"),
        (estimated, [(900, 0.1), (100, 0.1), (100, 0.3)], "worse on test"),
        (estimated, [(900, 0.1), (100, 1)], "overfitting"),
        (estimated, [(100, 0.1), (11, 0.1)], "too few rows"),
        (estimated, [(900, 100), (100, 100)], "not learning"),
    ],
)
def test_the_kind(make, parts, kind):
    assert kinds(make, parts).count(kind) >= 88


@pytest.mark.parametrize("counts", [[10, 10], [50, 50], [500, 500], [300, 12], [30, 30, 30], [200, 20, 3]])
def test_a_model_that_guesses_is_not_called_good(counts):
    training = ([9 * count for count in counts], 0.2, True)
    assert kinds(classified, [training, (counts, 0, True)]).count("good") <= 2


def test_nor_is_one_that_fails_on_a_few_test_rows():
    rng = np.random.default_rng(0)
    fine, truth = estimated(rng, 500, 1), np.array([-0.1, 0, 0.1])
    assert verdict_on(fine, fine, evaluate_numbers(-truth, truth)).kind == "too few rows"
