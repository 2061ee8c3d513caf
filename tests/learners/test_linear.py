import numpy as np
import pandas as pd
import pytest
from guard_pages import guarded
from scipy import sparse
from scipy.special import logsumexp
from sklearn import datasets, linear_model, svm
from sklearn.exceptions import ConvergenceWarning

import netsharp as ns
from netsharp.solvers import linear, linear_objective
from netsharp.solvers.coordinate_descent import Effort, descend
from netsharp.solvers.lbfgs import Goal, Minimum
from netsharp.solvers.linear_loss import Labels, LinearLoss
from netsharp.solvers.linear_objective import LinearProblem
from netsharp.solvers.matrix import matrix_for
from netsharp.solvers.moments import second_moments
from netsharp.solvers.newton import Newton

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def plain_loss(X, y, costs, weights, loss):
    scores = X @ weights[:, :-1].T + weights[:, -1]
    if loss == "logistic":
        scores = np.hstack([0 * scores, scores]) if len(weights) == 1 else scores
        return costs @ (logsumexp(scores, 1) - scores[np.arange(len(y)), y])
    violations = np.maximum(
        0, 1 - np.where(y[:, None] == np.arange(len(weights)) + (len(weights) == 1), scores, -scores)
    )
    return costs @ (violations if loss == "hinge" else violations**2).sum(1)


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
@pytest.mark.parametrize(
    ("rows", "width", "outputs", "density"), [(1, 1, 1, 1), (2003, 33, 7, 1), (2003, 170, 19, 0.2)]
)
def test_a_pass_matches_the_plain_loss_and_its_slope(rows, width, outputs, density, loss, any_processor):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(rows, width)) * (rng.random((rows, width)) < density)).astype(np.float32)
    y, costs = guarded(rng.integers(max(2, outputs), size=rows, dtype=np.int32)), guarded(rng.random(rows))
    weights, direction = rng.normal(0, 0.3, (2, outputs, width + 1))
    passes = LinearLoss(
        matrix_for(guarded(X), 2, may_centre=False), Labels(y, outputs, costs, costs), loss, 2
    )
    below, at, above = (
        plain_loss(X, y, costs, weights + step * direction, loss) for step in (-1e-6, 0, 1e-6)
    )
    for real, tolerance in ((np.float64, 1e-12), (np.float32, 1e-5)):
        value, slopes = passes.gradient(weights, real)
        assert value == pytest.approx(at, rel=tolerance)
        assert np.vdot(slopes, direction) == pytest.approx((above - below) / 2e-6, rel=1e-4)


@pytest.mark.parametrize(("rows", "width"), [(1, 1), (97, 14), (9001, 35)])
def test_second_moments_match_a_product(rows, width, any_processor):
    rng = np.random.default_rng(0)
    X, others, centre, roots = (
        rng.random((rows, width), np.float32),
        rng.random((rows, 2)),
        rng.random(width + 2),
        rng.random(rows),
    )
    table = (np.hstack([X, others]) - centre) * roots[:, None]
    np.testing.assert_allclose(
        second_moments(*map(guarded, (X, others, centre, roots)), 2), table.T @ table, atol=1e-9
    )


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
@pytest.mark.parametrize(
    "options", [{}, {"C": 0.01, "fit_intercept": False}, {"C": 30, "class_weight": "balanced"}]
)
def test_coefficients_are_scikit_learns_on_unscaled_columns(load, options):
    X, y = load(return_X_y=True)
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    pairs = [
        (
            ns.LogisticRegression(tol=1e-8, **options),
            linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-8, **options),
        ),
        (
            ns.LinearSVC(tol=1e-8, intercept_scaling=3, **options),
            svm.LinearSVC(dual=False, tol=1e-14, max_iter=10**6, intercept_scaling=3, **options),
        ),
    ]
    for ours, theirs in pairs:
        ours.fit(X, y, weights), theirs.fit(X, y, weights)
        np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=0.01, atol=0.01, strict=True)
        np.testing.assert_allclose(
            ours.intercept_ + np.zeros(1), theirs.intercept_ + np.zeros(len(ours.coef_)), rtol=0.01, atol=0.03
        )
        np.testing.assert_allclose(
            ours.decision_function(X), theirs.decision_function(X), rtol=0.01, atol=0.05
        )
    np.testing.assert_allclose(pairs[0][0].predict_proba(X), pairs[0][1].predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge", "hinge"])
@pytest.mark.parametrize(
    "form",
    ["dense", "by L-BFGS", "in float32", "wide", pytest.param("wide and sparse", marks=pytest.mark.slow)],
)
def test_the_default_tolerance_reaches_the_objective(loss, form, monkeypatch):
    X, y = datasets.load_digits(return_X_y=True)
    X, y = X[:600] / 16, y[:600]
    if form in ("by L-BFGS", "in float32"):
        monkeypatch.setattr(linear, "suits_newton", lambda *_: False)
        monkeypatch.setattr(linear_objective, "_MANY_VALUES", 0 if form == "in float32" else X.size)
    elif form == "wide":
        X, y = np.hstack([X[:90], np.random.default_rng(0).normal(0, 0.1, (90, 203))]), y[:90]
    elif form == "wide and sparse":
        X = sparse.hstack([X, sparse.random_array((600, 3000), density=0.003, rng=0)], "csr")
    if loss == "logistic":
        models = ns.LogisticRegression(), linear_model.LogisticRegression(tol=1e-7, max_iter=9999)
    else:
        models = ns.LinearSVC(loss=loss), svm.LinearSVC(loss=loss, tol=1e-7, max_iter=10**6)
    points = [np.column_stack([model.fit(X, y).coef_, model.intercept_]) for model in models]
    penalised = slice(-1 if loss == "logistic" else None)
    ours, best = (
        plain_loss(X, y, np.ones(len(y)), point, loss) + np.square(point[:, penalised]).sum() / 2
        for point in points
    )
    assert ours == pytest.approx(best, rel=5e-4 if loss == "hinge" else 5e-5)
    # Between two classes that score alike, rounding decides, and that varies with the vector width.
    second, first = np.sort(models[1].decision_function(X))[:, -2:].T
    is_clear = first - second > 0.25
    assert is_clear.mean() > 0.98
    np.testing.assert_array_equal(models[0].predict(X)[is_clear], models[1].predict(X)[is_clear])


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
@pytest.mark.parametrize(
    ("rows", "width", "classes", "penalty"),
    [(2, 1, 2, 0.0), (211, 15, 2, None), (333, 16, 3, 0.0), (97, 9, 7, 0.5)],
)
def test_newtons_method_ends_where_the_slope_is_zero(rows, width, classes, penalty, loss, any_processor):
    rng, outputs = np.random.default_rng(0), classes - (classes == 2)
    X = guarded((rng.normal(1, 1, (rows, width)) * 10 ** rng.uniform(-2, 2, width)).astype(np.float32))
    y, costs = guarded(np.arange(rows, dtype=np.int32) % classes), guarded(rng.uniform(0.1, 1, rows))
    matrix, labels = matrix_for(X, 2, may_centre=False), Labels(y, outputs, costs, costs)
    start = Minimum(np.zeros((outputs, width + 1)), 0, False)
    found = Newton(LinearProblem(matrix, labels, loss, penalty, 2)).minimise(labels, start, Goal(1e-13), 30)
    slopes = LinearLoss(matrix, labels, loss, 1).gradient(found.point, np.float64)[1]
    slopes += found.point * np.append(np.ones(width), penalty or 0)
    assert found.converged
    np.testing.assert_allclose(slopes[:, : width + (penalty is not None)], 0, atol=0.01)
    assert penalty is not None or not found.point[:, -1].any()


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_coordinate_descent_reads_dense_rows_as_it_reads_sparse_ones(loss, any_processor):
    X, y = (
        np.random.default_rng(0).normal(size=(23, 77)).astype(np.float32),
        np.arange(23, dtype=np.int32) % 3,
    )
    labels = Labels(y, 3, np.ones(23), np.ones(23))
    dense, listed = (
        descend(
            LinearProblem(matrix_for(rows, 2, may_centre=False), labels, loss, 1.0, 2), 1e-6, Effort(50, 4)
        )
        for rows in (guarded(X), sparse.csr_array(X))
    )
    assert dense.converged
    np.testing.assert_allclose(dense.point, listed.point, atol=1e-9)


def objective(model, X, y):
    point, is_logistic = np.column_stack([model.coef_, model.intercept_]), hasattr(model, "solver")
    loss = plain_loss(X, y, np.ones(len(y)), point, "logistic" if is_logistic else model.loss)
    return model.C * loss + np.square(point[:, : -1 if is_logistic else None]).sum() / 2


@pytest.mark.parametrize("width", [3, 200], ids=["Newton", "L-BFGS"])
@pytest.mark.parametrize("stray", [1e7, 1e9])
def test_one_far_value_does_not_pass_for_convergence(stray, width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, width))
    X[5, 0] = 30  # so far on its side that going further changes nothing
    y = (3 * X[:, 0] + X[:, 1] + rng.normal(size=2000) > 0).astype(int)
    expected = ns.LogisticRegression().fit(X, y).coef_
    X[5, 0] = stray
    np.testing.assert_allclose(ns.LogisticRegression().fit(X, y).coef_, expected, atol=0.02)


def test_one_far_row_of_many_columns_does_not_pass_for_convergence():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 260))
    y = (X[:, :9].sum(1) + rng.normal(0, 3, 1500) > 0).astype(int)
    rest = ns.LogisticRegression().fit(X[1:], y[1:])
    y[0], X[0] = rest.predict(X[:1])[0], X[0] * 1e6
    assert objective(ns.LogisticRegression().fit(X, y), X, y) < 1.001 * objective(rest, X, y)


def test_rare_categories_that_the_sampled_hessian_misses_need_no_penalty():
    rng = np.random.default_rng(0)
    codes = (30 ** rng.random((20_000, 4)) ** 30).astype(int)
    X = np.hstack(
        [np.eye(30, dtype=np.float32)[column] for column in codes.T] + [rng.normal(size=(20_000, 2))]
    )
    y = (X @ rng.normal(size=122) + rng.logistic(size=20_000) > np.median(X @ np.ones(122)) - 4).astype(int)
    free, held = ns.LogisticRegression(C=1e10).fit(X, y), ns.LogisticRegression(C=100).fit(X, y)
    assert free.evaluate(X, y).log_loss <= held.evaluate(X, y).log_loss


def test_without_a_penalty_separable_classes_are_fitted_until_every_row_is_sure():
    X, y = datasets.load_digits(return_X_y=True)
    assert ns.LogisticRegression(penalty=None).fit(X, y).predict_proba(X)[np.arange(len(y)), y].min() > 0.99


@pytest.mark.parametrize("make", [ns.LogisticRegression, ns.LinearSVC])
def test_a_single_step_moves(make):
    X, y = datasets.make_classification(random_state=0)
    with pytest.warns(ConvergenceWarning):
        assert make(max_iter=1).fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize(
    ("make", "loss"), [(ns.LinearSVC, "squared_hinge"), (ns.LogisticRegression, "logistic")]
)
def test_a_few_rows_of_raw_pixels_converge(make, loss):
    X, y = datasets.load_digits(return_X_y=True)
    noise = np.random.default_rng(0).integers(20, size=(200, 384))
    X, y = (235 - np.tile(X[:200], 6) * 14 + noise).astype(np.uint8), y[:200]
    model = make().fit(X, y)
    assert plain_loss(X, y, np.ones(200), np.column_stack([model.coef_, model.intercept_]), loss) < 0.01


def test_threads_change_no_bit():
    X, y = datasets.make_classification(9000, 30, n_informative=9, n_classes=3, random_state=0)
    for make in (ns.LogisticRegression, ns.LinearSVC, ns.LinearRegression):
        np.testing.assert_array_equal(make(n_jobs=1).fit(X, y).coef_, make(n_jobs=2).fit(X, y).coef_)


def regression(rows, width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, width))
    return X, X @ rng.normal(size=(width, 2)) + rng.normal(size=(rows, 2)) + 5, rng.uniform(0.1, 2, rows)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "form", ["plain", "collinear", "collinear float32", "wide", "repeated rows", "sparse", "wide and sparse"]
)
def test_least_squares_is_scikit_learns(form, fit_intercept):
    X, y, weights = regression(
        *{"wide": (20, 50), "repeated rows": (20, 50), "wide and sparse": (60, 2500)}.get(form, (300, 6))
    )
    if "collinear" in form:
        X = np.column_stack(
            [X, X[:, 0], 30 * X[:, 1] - X[:, 2], np.full(300, 0.1), X[:, 3] > 0, X[:, 3] <= 0]
        )
    if form == "repeated rows":
        X[3] = X[4]
    X = X * (X > 1) if "sparse" in form else X
    given = sparse.csr_array(X) if "sparse" in form else X.astype(np.float32) if "float32" in form else X
    ours = ns.LinearRegression(fit_intercept=fit_intercept).fit(given, y, weights)
    theirs = linear_model.LinearRegression(fit_intercept=fit_intercept).fit(X, y, weights)
    tolerance = 1e-9 if given.dtype == float and "sparse" not in form else 1e-5
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=tolerance, strict=True)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=tolerance)
    np.testing.assert_allclose(ours.predict(given), theirs.predict(X), atol=1e-4)
    assert ours.rank_ in (theirs.rank_, None)


@pytest.mark.parametrize(("smallest", "iterates"), [(1, True), (1e-3, False), (1e-9, False)])
def test_sparse_least_squares_iterates_only_where_that_soon_finds_the_best_fit(smallest, iterates):
    X, y, _ = regression(1500, 400)
    X = (X * (X > 1.7) * np.geomspace(smallest, 1, 400)).astype(np.float32)
    listed, dense = (ns.LinearRegression().fit(rows, y) for rows in (sparse.csr_array(X), X))
    np.testing.assert_allclose(listed.predict(X), dense.predict(X), atol=1e-3)
    assert (listed.rank_ is None) == iterates


def test_least_squares_on_a_sparse_matrix_of_zeros_gives_the_mean():
    model = ns.LinearRegression().fit(sparse.csr_array((1500, 400)), np.arange(1500.0))
    assert (model.coef_.any(), model.intercept_) == (False, pytest.approx(749.5))


def test_least_squares_takes_targets_that_lie_by_columns():
    """As those of a frame do."""
    rows = np.random.default_rng(0).normal(size=(50, 3))
    targets = np.asfortranarray(rows[:, :2] * 2)
    np.testing.assert_allclose(ns.LinearRegression().fit(rows, targets).coef_, np.eye(2, 3) * 2, atol=1e-5)


def test_least_squares_with_columns_of_any_size_and_place():
    X, _, _ = regression(500, 4)
    sizes, places = np.array([1e-7, 1, 1e8, 1]), np.array([0, 2e3, 0, 1.7e9])
    y, given = X @ [1, 2, 3, 4], X * sizes + places
    model = ns.LinearRegression().fit(given, y)
    np.testing.assert_allclose(model.coef_ * sizes, [1, 2, 3, 4], rtol=1e-6)
    np.testing.assert_allclose(model.predict(given), y, atol=1e-4)
    np.testing.assert_allclose(given @ model.coef_ + model.intercept_, y, atol=1e-4)


def test_a_frame_has_a_coefficient_for_each_category_and_gaps_are_filled():
    frame = pd.DataFrame({"size": [1.0, 2, 3, np.nan, 5, 4] * 5, "town": ["a", "b", "a"] * 10})
    y = 2 * frame["size"].fillna(3) + 10 * (frame["town"] == "b")
    model = ns.LinearRegression().fit(frame, y)
    assert dict(zip(model.input_names_, model.coef_, strict=True)) == pytest.approx(
        {"size": 2, "town=a": -5, "town=b": 5}
    )
    np.testing.assert_allclose(model.predict(frame[["town", "size"]]), y, atol=1e-5)


def test_gaps_in_sparse_rows_are_zeros():
    X, y, _ = regression(50, 3)
    model, rows = ns.LinearRegression().fit(sparse.csr_array(X), y), X[:4].copy()
    rows[1, 1] = np.nan
    np.testing.assert_allclose(
        model.predict(sparse.csr_array(rows)), model.predict(np.nan_to_num(rows)), atol=1e-5
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ns.LogisticRegression(penalty="l1"), "penalty must be"),
        (ns.LogisticRegression(l1_ratio=0.5), "l1_ratio must be 0"),
        (ns.LogisticRegression(C=0), "C must be a positive number"),
        (ns.LinearSVC(multi_class="crammer_singer"), "multi_class must be"),
        (ns.LinearRegression(positive=True), "positive must be False"),
        (ns.SVC(kernel="sigmoid"), 'kernel must be "rbf" or'),
    ],
)
def test_an_objective_that_is_not_solved_here_is_refused(model, message):
    with pytest.raises(ns.NetsharpError, match=message):
        model.fit([[0], [1]], [0, 1])


def test_common_words_cost_wide_sparse_rows_few_steps():
    rng = np.random.default_rng(0)
    words = (5000 ** rng.random((2000, 60))).astype(np.int32) - 1
    X = sparse.csr_array((np.ones(words.size), (np.arange(2000).repeat(60), words.ravel())), (2000, 5000)) > 0
    y = X @ rng.normal(size=5000) > 0
    assert ns.LogisticRegression(C=0.1).fit(X.astype(np.float32), y).n_iter_[0] <= 20
