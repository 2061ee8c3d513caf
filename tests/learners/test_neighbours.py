import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import neighbors

import netsharp as ns

RNG = np.random.default_rng(0)
X, QUERIES = RNG.normal(size=(400, 9)), RNG.normal(size=(60, 9))
Y, TARGETS = RNG.integers(4, size=400), RNG.normal(size=(400, 2))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("options", [{}, {"p": 1}, {"metric": "cosine"}, {"metric": "cityblock"}])
def test_answers_are_scikit_learns(options, weights):
    for name, y, method in (
        ("KNeighborsClassifier", Y, "predict_proba"),
        ("KNeighborsRegressor", TARGETS, "predict"),
    ):
        ours, theirs = (
            getattr(library, name)(6, weights=weights, **options).fit(X, y) for library in (ns, neighbors)
        )
        np.testing.assert_allclose(
            getattr(ours, method)(QUERIES), getattr(theirs, method)(QUERIES), atol=1e-5
        )
        np.testing.assert_allclose(ours.predict(QUERIES), theirs.predict(QUERIES), atol=1e-5)
    for arguments in ((QUERIES,), (QUERIES, 400), (), (None, 2)):
        found, expected = ours.kneighbors(*arguments), theirs.kneighbors(*arguments)
        np.testing.assert_allclose(found[0], expected[0], atol=1e-5, strict=True)
        np.testing.assert_array_equal(found[1][:, :6], expected[1][:, :6], strict=True)


@pytest.mark.parametrize("offset", [1e3, 1e6, 1e7, 1e10])
@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_points_far_from_the_origin_keep_their_neighbours(offset, wrap):
    found = ns.KNeighborsRegressor().fit(wrap(X + offset), Y).kneighbors(wrap(QUERIES + offset))
    expected = neighbors.NearestNeighbors().fit(X).kneighbors(QUERIES)
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-5)
    np.testing.assert_array_equal(found[1], expected[1])


def test_ties_go_to_the_earlier_row_and_the_earlier_class():
    model = ns.KNeighborsClassifier(2).fit([[1], [-1], [1], [-1]], ["b", "a", "c", "c"])
    assert model.kneighbors([[0]], 4, return_distance=False).tolist() == [[0, 1, 2, 3]]
    assert model.predict([[0]]).tolist() == ["a"]


def test_copies_of_a_row_take_all_the_weight_and_are_not_their_own_neighbours():
    rows = [[0.1, 7]] * 3 + [[0.2, 7]]
    model = ns.KNeighborsRegressor(4, weights="distance").fit(rows, [1, 2, 6, 100])
    assert model.predict(rows[:1]) == pytest.approx([3])
    assert model.kneighbors(n_neighbors=1, return_distance=False).tolist() == [[1], [0], [0], [0]]


def test_a_row_of_zeros_is_at_right_angles_to_all():
    rows = np.array([[0, 0], [-1, 0.1], [1, 1], [0, 0]])
    distances, positions = (
        ns.KNeighborsRegressor(3, metric="cosine").fit(rows, range(4)).kneighbors([[2, 2], [0, 0]])
    )
    np.testing.assert_allclose(distances, [[0, 1, 1], [1, 1, 1]], atol=1e-6)
    assert positions.tolist() == [[2, 0, 3], [0, 1, 2]]


def test_the_model_outlasts_its_array_and_survives_a_pickle():
    rows = X.astype(np.float32)
    model = ns.KNeighborsClassifier(1).fit(rows, Y)
    rows[:] = 0
    assert model.score(X, Y) == 1
    assert pickle.loads(pickle.dumps(model)).kneighbors(X[3:4])[1].tolist() == [[3]]


def test_sparse_rows_give_the_same_answers():
    rows = X * (X > 0.5)
    dense, thin = (
        ns.KNeighborsClassifier().fit(kind(rows), Y).kneighbors(kind(rows[:20]))
        for kind in (np.array, sparse.csr_array)
    )
    np.testing.assert_array_equal(dense, thin)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (
            lambda: ns.KNeighborsClassifier(401).fit(X, Y),
            "k is 401, but the model has only 400 training rows",
        ),
        (lambda: ns.KNeighborsClassifier().fit(X, Y).kneighbors(X, 401), "k is 401"),
        (lambda: ns.KNeighborsClassifier(0).fit(X, Y), "n_neighbors must be a whole number"),
        (lambda: ns.KNeighborsClassifier(p=3).fit(X, Y), "p must be 1"),
        (lambda: ns.KNeighborsClassifier(metric="hamming").fit(X, Y), 'metric must be "euclidean" or'),
        (lambda: ns.KNeighborsClassifier().fit(X, 0 * Y), "only one class"),
        (lambda: ns.KNeighborsClassifier().fit(X, Y).predict(X * 1e30), "overflowed"),
        (lambda: ns.KNeighborsClassifier().fit(sparse.eye_array(400, 2**21), Y), "over the limit"),
    ],
)
def test_mistakes_are_named(use, message):
    with pytest.raises(ns.NetsharpError, match=message):
        use()
