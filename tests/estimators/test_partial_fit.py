import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.utils import shuffle

import netsharp as ns

NET = "input X auto; hidden H [16] tanh from X all; output Y auto from H all;"
X, Y = shuffle(*datasets.load_iris(return_X_y=True), random_state=0)
NAMES = np.array(["setosa", "versicolor", "virginica"])


def classifier(**options):
    return ns.NeuralNetClassifier(**{"net": NET, "random_state": 0, **options})


def stream(estimator, features, labels, passes, size=30, **options):
    for _ in range(passes):
        for start in range(0, len(labels), size):
            estimator.partial_fit(features[start : start + size], labels[start : start + size], **options)
    return estimator


def test_pieces_add_up_to_a_good_model():
    fitted = stream(classifier(), X, NAMES[Y], 40, classes=NAMES)
    assert fitted.score(X, NAMES[Y]) > 0.93
    assert fitted.n_iter_ == len(fitted.history_) == 200


def test_the_first_piece_need_not_have_every_class():
    fitted = classifier().partial_fit(X[Y < 2], Y[Y < 2], classes=[0, 1, 2])
    assert stream(fitted, X, Y, 60).score(X, Y) > 0.9


def test_a_column_that_starts_out_constant_is_still_learned():
    rng = np.random.default_rng(0)
    words = rng.integers(20, 40, 600)
    matrix = sparse.csr_array((np.ones(600), (np.arange(600), words)), shape=(600, 40))
    fitted = classifier().partial_fit(sparse.eye_array(4, 40, format="csr"), [0, 1, 0, 1], classes=[0, 1])
    assert stream(fitted, matrix, words % 2, 10, size=200).score(matrix, words % 2) == 1


def test_several_targets_keep_their_units():
    targets = np.c_[X[:, 0] * 1000, -X[:, 2]]
    fitted = stream(ns.NeuralNetRegressor(NET, random_state=0), X, targets, 80)
    assert fitted.predict(X).shape == (150, 2)
    assert fitted.score(X, targets) > 0.95


def test_pickling_between_pieces_changes_nothing():
    first = stream(classifier(), X, Y, 2, classes=[0, 1, 2])
    second = pickle.loads(pickle.dumps(first))
    first, second = (stream(estimator, X, Y, 2) for estimator in (first, second))
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


@pytest.mark.parametrize("net", [NET, None])
def test_it_carries_on_from_fit(net):
    fitted = pickle.loads(pickle.dumps(classifier(net=net).fit(X, Y)))
    before = fitted.predict_proba(X)
    fitted.partial_fit(X, Y, sample_weight=1 + Y)
    assert 0 < np.abs(fitted.predict_proba(X) - before).max() < 0.2


def test_divergence_leaves_the_model_as_it_was():
    fitted = ns.NeuralNetRegressor(NET, optimizer="sgd", random_state=0).partial_fit(X, X[:, 0])
    before = fitted.predict(X)
    with pytest.raises(ns.DivergenceError, match="left as it was"):
        fitted.partial_fit(X, X[:, 0] * 1e30)
    np.testing.assert_array_equal(fitted.predict(X), before)
    assert stream(fitted, X, X[:, 0], 20).score(X, X[:, 0]) > 0.8


def test_mistakes_are_explained():
    with pytest.raises(ns.NetsharpError, match="classes must be passed"):
        classifier().partial_fit(X, Y)
    with pytest.raises(ns.NetsharpError, match=r"labels \(2\) that are not among"):
        classifier().partial_fit(X, Y, classes=[0, 1])
    with pytest.raises(ns.NetsharpError, match="all the rows at once"):
        classifier(class_weight="balanced").partial_fit(X, Y, classes=[0, 1, 2])
    with pytest.raises(ns.NetsharpError, match="not the same as before"):
        classifier().partial_fit(X, Y, classes=[0, 1, 2]).partial_fit(X, Y, classes=[0, 1, 2, 3])


@pytest.mark.filterwarnings("error")
def test_values_of_later_pieces_are_not_far_from_the_training_data():
    X = np.random.default_rng(0).uniform(10, 11, (64, 2))
    y = np.sin(9 * X).sum(1)
    regressor = ns.NeuralNetRegressor("mlp", epochs=1, random_state=0).fit(X, y)
    with pytest.warns(UserWarning, match="far outside"):
        regressor.predict(X[:1] + 50)
    assert np.isfinite(regressor.partial_fit(X + 50, y).predict(X[:1] + 50)).all()
