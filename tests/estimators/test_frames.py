"""Frames and labels in Python are read as a file's are."""

import uuid

import numpy as np
import pandas as pd
import pytest

from netsharp import NeuralNetClassifier

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=[2023, 2024])
Y = pd.Series(np.where(X.sum(axis=1) > 0, "yes", "no"))


@pytest.fixture(scope="module")
def fitted():
    return NeuralNetClassifier("mlp", epochs=20, random_state=0).fit(X, Y)


def test_columns_named_by_numbers_are_matched_by_name(fitted):
    np.testing.assert_array_equal(fitted.predict_proba(X[[2024, 2023]]), fitted.predict_proba(X.to_numpy()))


@pytest.mark.parametrize(("labels", "cause"), [(" " + Y + ".", "extra dot"), (Y.str.upper(), "letter case")])
def test_variants_of_the_classes_are_scored_with_a_note(fitted, labels, cause):
    expected = np.mean(fitted.predict(X) == Y)
    with pytest.warns(UserWarning, match=cause):
        assert fitted.evaluate(X, labels).accuracy == expected
    with pytest.warns(UserWarning, match=cause):
        assert fitted.score(X, labels) == expected


def test_a_score_of_nothing_names_its_cause(fitted):
    with pytest.warns(UserWarning, match="no label .* is a class"):
        assert fitted.score(X, Y + "?") == 0


def test_scores_take_weights(fitted):
    wrong_at_first = np.array(["other", *fitted.predict(X)[1:]])
    assert fitted.score(X, wrong_at_first, sample_weight=[59] + [1] * 59) == 0.5


def test_uuids_are_set_aside():
    keyed = X.assign(key=[uuid.UUID(int=row) for row in range(len(X))])
    with pytest.warns(UserWarning, match='set aside column "key"'):
        NeuralNetClassifier("mlp", epochs=1, random_state=0).fit(keyed, Y)
