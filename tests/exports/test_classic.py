"""k-NN, SVMs and linear models in files and exports. native_cases.py has them for the other processors."""

import numpy as np
import pytest
from onnx_running import assert_answers_alike, exported
from sklearn.datasets import load_iris

import netsharp as ns

X, Y = load_iris(return_X_y=True)  # on a grid of 0.1, so many distances tie
QUERIES = np.float32(np.vstack([X, X[::-1] + 0.1]))
MODELS = [
    ns.KNeighborsClassifier(7),
    ns.KNeighborsClassifier(weights="distance", p=1),
    ns.KNeighborsRegressor(metric="cosine"),
    ns.KNeighborsRegressor(3, weights="distance"),
    ns.LinearRegression(),
    ns.LogisticRegression(),
    ns.LinearSVC(),
    ns.SVC(probability=True),
    ns.SVC(kernel="poly", gamma=0.01),
    ns.SVC(kernel="linear"),
    ns.SVC(gamma=50.0),
]


@pytest.mark.parametrize("estimator", MODELS, ids=str)
def test_files_and_onnx_answer_alike(estimator, tmp_path):
    estimator.fit(np.float32(X), Y).save(tmp_path / "model")
    model = ns.load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(QUERIES), estimator.predict(QUERIES))
    session, _ = exported(model, tmp_path)
    assert_answers_alike(session, {"input": QUERIES}, model, QUERIES)
    if model.schema.classes:
        assert session.get_outputs()[1].name == (
            "probabilities" if hasattr(estimator, "predict_proba") else "scores"
        )


@pytest.mark.parametrize("estimator", [ns.KNeighborsRegressor(), ns.SVC()], ids=str)
def test_a_file_with_training_rows_is_announced(estimator, tmp_path):
    for write, name in (
        (estimator.fit(X, Y).save, "m.netsharp"),
        (estimator.export, "m.onnx"),
        (estimator.export, "m.o"),
    ):
        with pytest.warns(UserWarning, match=f"{name} contains rows of the training data"):
            write(tmp_path / name)


@pytest.mark.filterwarnings("error")
def test_a_linear_kernel_keeps_no_rows(tmp_path):
    ns.SVC(kernel="linear").fit(X, Y).save(tmp_path / "m")
    assert max(array.size for array in ns.load(tmp_path / "m").predictor.arrays.values()) == 4 * 3 * 3
