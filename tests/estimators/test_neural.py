import pickle
from dataclasses import fields

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import datasets
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import netsharp as ns
from netsharp.backends.native.runtime import cache
from netsharp.training import Settings

NET = "input X auto; hidden H [16] tanh from X all; output Y auto from H all;"
X, Y = datasets.load_iris(return_X_y=True)


def classifier(**options):
    return ns.NeuralNetClassifier(**{"net": NET, "epochs": 40, "random_state": 0, **options})


@pytest.mark.parametrize(
    "names",
    [
        ["b", "c", "a"],
        ["10", "2", "1"],
        [-5, 0, 7],
        [1.0, 2.0, 4.0],
        np.uint8([3, 2, 1]),
        [True, False, False],
    ],
)
def test_labels_come_back_as_given_and_classes_are_in_numpy_order(names):
    y = np.array(names)[Y]
    fitted = classifier(early_stopping=True).fit(X, y)
    np.testing.assert_array_equal(fitted.classes_, np.unique(y), strict=True)
    np.testing.assert_array_equal(
        fitted.predict(X), fitted.classes_[fitted.predict_proba(X).argmax(1)], strict=True
    )
    assert fitted.score(X, y) > 0.85


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_are_matched_by_name_even_after_saving(library, tmp_path):
    frame = library.DataFrame(dict(zip("abcd", X.T, strict=True)))
    fitted = classifier().fit(
        frame, library.Series(name="species", **{"data" if library is pd else "values": Y})
    )
    fitted.save(tmp_path / "iris")
    loaded = ns.load(tmp_path / "iris")
    assert (list(fitted.feature_names_in_), loaded.schema.label_name, loaded.source) == (
        list("abcd"),
        "species",
        NET,
    )
    np.testing.assert_array_equal(loaded.predict_proba(frame[list("dcba")]), fitted.predict_proba(X))
    assert not hasattr(fitted.fit(X, Y), "feature_names_in_")


def test_net_may_be_text_a_path_or_parsed(tmp_path):
    path = tmp_path / "odd;name.nn"
    path.write_text(NET)
    first, *others = (
        pickle.loads(pickle.dumps(clone(classifier(net=net)).fit(X, Y))).predict_proba(X)
        for net in (NET, path, str(path), ns.parse(NET))
    )
    np.testing.assert_array_equal(others, [first] * 3)


@pytest.mark.slow
def test_a_search_over_a_pipeline_in_two_processes():
    pipeline = make_pipeline(StandardScaler(), classifier())
    search = GridSearchCV(pipeline, {"neuralnetclassifier__learning_rate": [1e-7, 0.01]}, cv=2, n_jobs=2)
    assert search.fit(X, Y).best_params_ == {"neuralnetclassifier__learning_rate": 0.01}


def test_history_has_a_row_for_each_epoch():
    history = pd.DataFrame(classifier(epochs=5).fit(X, Y).history_)
    assert list(history) == ["epoch", "loss", "validation_loss", "validation_score"]
    assert history["epoch"].tolist() == [1, 2, 3, 4, 5]
    assert history["loss"].iloc[-1] < history["loss"].iloc[0]


def test_without_a_seed_numpys_global_one_decides():
    def fit():
        return classifier(epochs=1, random_state=None).fit(X, Y).history_

    np.random.seed(0)
    first, second = fit(), fit()
    np.random.seed(0)
    assert fit() == first != second


@pytest.mark.parametrize("bad", [{"n_jobs": 0}, {"random_state": "x"}, {"random_state": -1}, {"epochs": 0}])
def test_parameters_are_checked_by_fit(bad, tmp_path):
    estimator = classifier(**bad)
    with pytest.raises(ns.NetsharpError, match=next(iter(bad))):
        estimator.fit(X, Y)
    with pytest.raises(NotFittedError):
        estimator.save(tmp_path / "model")


def test_what_would_silently_spoil_a_model_is_warned_of():
    with pytest.warns(UserWarning, match="labels vary too little"):
        ns.NeuralNetRegressor(NET, epochs=1, preset="azureml", learning_rate=1e-9).fit(X, Y + 1e9)
    with pytest.warns(UserWarning, match="Spare"):
        classifier(net=NET + "hidden Spare [2] from X all;", epochs=1).fit(X, Y)


def test_n_jobs_changed_after_fit_governs_predict():
    fitted = classifier(epochs=1, n_jobs=1).fit(X, Y)
    before = fitted.predict(X)
    np.testing.assert_array_equal(fitted.set_params(n_jobs=2).predict(X), before)
    assert fitted.model_.predictor.threads == 2


def test_every_setting_is_a_parameter():
    renamed = {"task", "seed", "threads", "ranks", "save_to", "folds"}  # the last three are the command's
    assert {field.name for field in fields(Settings)} - renamed <= classifier().get_params().keys()


@pytest.mark.parametrize("value", [np.inf, -np.inf])
@pytest.mark.parametrize("weight", [0, 1])
def test_a_bad_float32_is_found_in_any_row(value, weight):
    for row in range(0, 150, 7):
        spoiled, weights = X.astype(np.float32), np.ones(150)
        spoiled[row, 2], weights[row] = value, weight
        with pytest.raises(ns.NetsharpError, match=rf"X\[{row}, 2\] is"):
            classifier(validation_fraction=0.4).fit(spoiled, Y, weights)


def test_a_column_far_from_zero_keeps_its_detail():
    far = X[:, 2:3] + 1e9
    assert classifier().fit(far, Y).score(far, Y) > 0.9


def test_a_validation_set_is_read_like_the_training_rows():
    frame = pd.DataFrame({"petal": X[:, 2], "size": np.where(X[:, 3] > 1, "large", "small")})
    own = frame[["size", "petal"]][100:]
    fitted = classifier(epochs=5).fit(frame, Y, X_val=own, y_val=Y[100:])
    assert fitted.history_[fitted.best_epoch_ - 1]["validation_score"] == fitted.score(own, Y[100:])
    with pytest.raises(ns.NetsharpError, match="go together"):
        fitted.fit(frame, Y, X_val=own)


@pytest.mark.parametrize("net", [NET, None])
def test_several_targets_survive_saving(net, tmp_path):
    targets = pd.DataFrame({"length": X[:, 2] * 100, "width": -X[:, 3]})
    fitted = ns.NeuralNetRegressor(net, epochs=60, random_state=0).fit(X[:, :2], targets)
    fitted.save(tmp_path / "petals")
    scores = ns.load(tmp_path / "petals").evaluate(X[:, :2], targets)
    assert scores.r2 == pytest.approx(fitted.score(X[:, :2], targets)) and scores.r2 > 0.7
    with pytest.raises(ns.NetsharpError, match="predicts 2 numbers"):
        fitted.evaluate(X[:, :2], targets["width"])


@pytest.mark.parametrize("net", [NET, None])
def test_a_search_over_learning_rates_compiles_once(net, monkeypatch):
    keys, load = [], cache.load
    monkeypatch.setattr(cache, "load", lambda request: keys.append(request.key()) or load(request))
    search = GridSearchCV(classifier(net=net, epochs=2), {"learning_rate": [0.01]}, cv=3, refit=False)
    search.fit(X, Y)
    first = set(keys)
    search.set_params(param_grid={"learning_rate": [0.001, 0.03]}).fit(X, Y)
    assert set(keys) == first


@pytest.mark.parametrize("net", [NET, None])
def test_class_weights_raise_the_recall_of_a_rare_class(net):
    features, labels = datasets.make_classification(1500, 6, weights=[0.94], class_sep=0.5, random_state=1)
    plain, balanced = (
        classifier(net=net, epochs=10, class_weight=weight).fit(features, labels).evaluate(features, labels)
        for weight in (None, "balanced")
    )
    assert balanced.recall[1] > plain.recall[1] + 0.2
