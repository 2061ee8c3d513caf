"""A module of `netsharp.nn` as `net`, with X that is no table."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import netsharp as ns
from netsharp import nn

RNG = np.random.default_rng(0)
WORDS, LEVELS = RNG.integers(0, 6, (240, 3)), RNG.normal(size=(240, 2, 4))
KINDS = np.where(WORDS[:, 0] > 2, "high", "low")
SETTINGS = {"epochs": 15, "learning_rate": 0.03}


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.out = nn.Embedding(6, 4), nn.Linear(20, 2)

    def forward(self, words, levels):
        return self.out(nn.cat([self.words(words).flatten(1), levels.flatten(1)], 1))


@pytest.mark.parametrize("X", [(WORDS, LEVELS), {"levels": LEVELS, "words": WORDS}], ids=["tuple", "dict"])
def test_an_estimator_takes_several_arrays_and_survives_clone_and_pickle(X):
    nn.manual_seed(0)
    unfitted = ns.NeuralNetClassifier(Tagger(), random_state=0, **SETTINGS)
    twin = clone(unfitted).fit(X, KINDS, X_val=X, y_val=KINDS)
    fitted = pickle.loads(pickle.dumps(unfitted.fit(X, KINDS, X_val=X, y_val=KINDS)))
    assert fitted.score(X, KINDS) > 0.95
    np.testing.assert_array_equal(fitted.predict_proba(X), twin.predict_proba(X))


def test_train_scores_and_reports_on_an_array_of_three_axes(tmp_path):
    nn.manual_seed(0)
    net, y = nn.Sequential(nn.Flatten(), nn.Linear(8, 1)), LEVELS[:, 1, 2]
    result = ns.train(LEVELS[:200], y[:200], net=net, test=(LEVELS[200:], y[200:]), **SETTINGS)
    assert result.test.r2 > 0.9
    result.report(tmp_path / "r.html")
    assert ">Row " in Path(tmp_path, "r.html").read_text("utf-8")


def test_whole_numbers_that_do_not_index_are_a_table_in_the_test_data_too():
    nn.manual_seed(0)
    result = ns.train(WORDS, KINDS, net=nn.Linear(3, 2), test=(WORDS, KINDS), **SETTINGS)
    assert result.model.schema.feature_count == 3
    assert result.test.accuracy > 0.9


def test_a_numpy_file_holds_a_modules_inputs_by_name(tmp_path):
    np.savez(path := tmp_path / "rows.npz", levels=LEVELS, words=WORDS, y=KINDS)
    nn.manual_seed(0)
    result = ns.train(path, net=Tagger(), test=path, **SETTINGS)
    assert result.test.accuracy > 0.95
    assert (ns.predict(result, path)["prediction"].to_numpy() == KINDS).mean() == result.test.accuracy
