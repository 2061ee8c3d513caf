import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn import metrics

from netsharp import NetsharpError
from netsharp.model import Schema
from netsharp.model.evaluation import evaluate_outputs
from netsharp.model.labels import find_classes

ROWS = np.eye(3)


@pytest.mark.parametrize("count", [2, 5])
def test_class_measures_agree_with_scikit_learn(largest, count):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 4, (300, count)), rng.integers(0, count, 300)  # few values, so scores tie
    model = largest(range(count))
    scores, predicted, probabilities = model.evaluate(X, y), model.predict(X), model.predict_proba(X)
    assert scores.accuracy == metrics.accuracy_score(y, predicted)
    assert scores.log_loss == pytest.approx(metrics.log_loss(y, probabilities), rel=1e-5)
    assert scores.recall == pytest.approx(metrics.recall_score(y, predicted, average=None))
    assert scores.baseline == np.bincount(y).max() / 300
    np.testing.assert_array_equal(scores.confusion, metrics.confusion_matrix(y, predicted))
    expected_auc = pytest.approx(metrics.roc_auc_score(y, probabilities[:, 1])) if count == 2 else None
    assert json.loads(json.dumps(scores.to_dict(), allow_nan=False)).get("auc") == expected_auc


def evaluate_numbers(predicted, truth):
    return evaluate_outputs({"prediction": predicted}, truth, Schema("regress", 1))


def test_regression_measures_agree_with_scikit_learn():
    predicted, truth = np.random.default_rng(0).normal(size=(2, 50))
    assert evaluate_numbers(predicted, truth).to_dict(False) == pytest.approx(
        {
            "rows": 50,
            "rmse": metrics.root_mean_squared_error(truth, predicted),
            "mae": metrics.mean_absolute_error(truth, predicted),
            "r2": metrics.r2_score(truth, predicted),
            "baseline": truth.std(),
        }
    )
    assert evaluate_numbers(predicted, np.full(50, 0.1)).r2 == 0


def test_measures_that_do_not_exist_are_none(largest):
    scores = largest("ab").evaluate([[1, 0]], ["a"])
    assert (scores.auc, scores.recall) == (None, (1.0, None))


SPELLINGS = [("1", "2", "3"), (1, 2, 3), (1.0, 2.0, 3.0), ("1.0", "2.0", "3.0"), ("1e0", "02", "+3")]


@pytest.mark.parametrize("classes", SPELLINGS)
@pytest.mark.parametrize("labels", SPELLINGS)
def test_a_number_is_one_class_however_it_is_spelled(largest, classes, labels):
    model = largest(classes)
    assert model.evaluate(ROWS, np.array(labels)).accuracy == 1
    assert tuple(model.predict(ROWS).tolist()) == classes


def test_booleans_and_fractions_match_their_text(largest):
    assert largest((False, True)).evaluate(np.eye(2), ["FALSE", "TRUE"]).accuracy == 1
    assert largest(("0.10", "0.2")).evaluate(np.eye(2), np.float32([0.1, 0.2])).accuracy == 1


def test_classes_are_ordered_by_value_and_codes_stay_apart():
    assert find_classes(["10", "2", "2.0", "-1"]) == ("-1", "2", "10")
    assert find_classes(["b", "10", "2"]) == ("10", "2", "b")
    assert len(find_classes(["007", "7", "1.1", "1.10", "9007199254740992", "9007199254740993"])) == 6


def test_unseen_labels_are_reported(largest):
    scores = largest().evaluate(ROWS, ["a", "b", "z"])
    assert (scores.accuracy, scores.unknown_labels) == (2 / 3, {"z": 1})
    assert '1 of 3 rows have a label that the model never saw ("z")' in scores.notes[0]
    with pytest.raises(NetsharpError, match=r'none of the labels \("x", "y", "z"\).*"a", "b", "c"'):
        largest().evaluate(ROWS, ["x", "y", "z"])


def test_no_rows_give_no_answers(largest):
    empty = np.zeros((0, 3))
    assert (largest().predict(empty).shape, largest().predict_proba(empty).shape) == ((0,), (0, 3))
    with pytest.raises(NetsharpError, match="no rows"):
        largest().evaluate(empty, [])
    with pytest.raises(NetsharpError, match="no labels"):
        largest().evaluate(ROWS)


def test_an_overflow_is_an_error_and_not_a_nan(largest):
    model = largest()
    model.predictor.write({"weights": 10 * np.eye(3, dtype=np.float32)})
    with pytest.raises(NetsharpError, match="row 2: the model's answer overflowed"):
        model.predict([[1, 2, 3], [3e38, 0, 0]])


def test_a_model_pickles_after_use_and_serves_several_threads(largest):
    model, batches = largest(), np.random.default_rng(0).normal(size=(32, 700, 3))
    expected = [model.predict_proba(batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(pickle.loads(pickle.dumps(model)).predict_proba, batches))
    np.testing.assert_array_equal(found, expected)
