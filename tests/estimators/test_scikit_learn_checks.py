from functools import partial

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import netsharp as ns

NET = "input X auto; hidden H [16] tanh from X all; output Y auto from H all;"
FAMILIES = ("Auto", "GradientBoosting", "NeuralNet")
EXPECTED_FAILURES = {
    (
        "SVC",
        f"check_sample_weight_equivalence_on_{kind}_data",
    ): "as in scikit-learn: `tol` is coarser than the check"
    for kind in ("dense", "sparse")
} | {
    (f"{family}{task}", f"check_sample_weight_equivalence_on_{kind}_data"): "repeats change what is drawn"
    for family in FAMILIES
    for task in ("Classifier", "Regressor")
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [
        ns.AutoClassifier(n_jobs=1),
        ns.AutoRegressor(n_jobs=1),
        ns.GradientBoostingClassifier(max_leaf_nodes=4),
        ns.GradientBoostingRegressor(max_leaf_nodes=4),
        ns.NeuralNetClassifier(NET, epochs=40, random_state=0),
        ns.NeuralNetRegressor(NET, epochs=40),
        ns.NeuralNetClassifier(),
        ns.NeuralNetRegressor(),
        ns.KNeighborsClassifier(),
        ns.KNeighborsRegressor(),
        ns.LinearRegression(),
        ns.LogisticRegression(),
        ns.LinearSVC(),
        ns.SVC(),
        ns.SVC(kernel="linear", probability=True),
    ]
)
@pytest.mark.slow
def test_scikit_learn_checks(estimator, check, request, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # without which one check skips
    if check.func.__name__ == "check_methods_subset_invariance" and type(estimator).__name__.startswith(
        FAMILIES
    ):
        # A single row has its own code, which adds in another order. The check allows less than a rounding.
        close = partial(np.testing.assert_allclose, rtol=1e-5)
        monkeypatch.setattr("sklearn.utils.estimator_checks.assert_allclose", close)
    if reason := EXPECTED_FAILURES.get((type(estimator).__name__, check.func.__name__)):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert check(estimator) is None
