"""Models that LightGBM and XGBoost train and save, against those libraries' own answers."""

import json
import re

import numpy as np
import pytest

import netsharp as ns
from netsharp.errors import NetsharpError

pytestmark = pytest.mark.slow
RNG = np.random.default_rng(0)
X = np.c_[RNG.normal(size=(400, 3)), RNG.integers(-3, 4, 400), RNG.integers(40, size=400)].astype(np.float32)
SUM = X[:, 0] + X[:, 1] * (X[:, 3] == 0) + X[:, 3] / 3 + X[:, 4] % 3 + X[:, 2] / 2
X[:, 1:][RNG.random((400, 4)) < [0.2, 0, 0, 0.1]] = np.nan
POSITIVE, TWO, THREE = np.exp(SUM / 3), 1 * (SUM > 1), np.digitize(SUM, [0, 2])


def probes(thresholds):
    """Rows of the data, in which some values are thresholds, their neighbours, zeros and gaps."""
    near = np.array([*thresholds, 0], np.float32)
    near = near[abs(near) < 1e30]
    odd = np.r_[near, np.nextafter(near, np.float32(np.inf)), np.nextafter(near, np.float32(-np.inf))]
    odd = np.r_[odd[abs(odd) > 1e-37], [0, np.nan, -0.5, 2.5, 99] * (len(near) // 10 + 1)].astype(np.float32)
    rows = np.tile(X, (5, 1))
    return np.where(RNG.random(rows.shape) < 0.4, RNG.choice(odd, rows.shape), rows)


def assert_same(path, rows, wanted):
    model = ns.load(path, threads=1)
    got = model.predict_proba(rows) if model.schema.classes else model.predict(rows)
    np.testing.assert_allclose(got[:, 1] if got.ndim > wanted.ndim else got, wanted, 2e-5, 2e-6)
    return model


@pytest.mark.parametrize(
    ("settings", "y", "classes"),
    [
        ({"num_leaves": 100}, SUM, 0),
        ({"reg_sqrt": True, "zero_as_missing": True}, SUM, 0),
        ({"objective": "tweedie", "use_missing": False}, POSITIVE, 0),
        ({"objective": "cross_entropy_lambda", "boosting": "dart"}, TWO, 0),
        ({"objective": "binary", "sigmoid": 0.7, "boosting": "rf", "feature_fraction": 0.7}, TWO, 2),
        ({"objective": "multiclass", "num_class": 3}, THREE, 3),
        ({"objective": "multiclassova", "num_class": 4, "sigmoid": 2}, THREE, 4),
    ],
)
def test_lightgbm(tmp_path, settings, y, classes):
    lgb = pytest.importorskip("lightgbm")
    common = {
        "verbose": -1,
        "num_threads": 1,
        "min_data_in_leaf": 2,
        "min_data_per_group": 5,
        "cat_smooth": 1,
    }
    booster = lgb.train(common | settings, lgb.Dataset(X, y, categorical_feature=[4]), 6)
    booster.save_model(path := tmp_path / "model.txt")
    rows = probes(" ".join(re.findall("^threshold=(.*)", path.read_text(), re.MULTILINE)).split())
    model = assert_same(path, rows, booster.predict(rows))
    assert (len(model.schema.classes), model.schema.feature_names) == (classes, None)


@pytest.mark.parametrize(
    ("settings", "y", "classes"),
    [
        ({"max_depth": 12, "reg_lambda": 0}, SUM, 0),
        ({"objective": "count:poisson", "tree_method": "exact", "gamma": 1}, POSITIVE, 0),
        ({"objective": "binary:logistic", "booster": "dart", "rate_drop": 0.5}, TWO, 2),
        ({"objective": "binary:logitraw"}, TWO, 0),
        ({"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2, "subsample": 0.7}, THREE, 3),
        ({"multi_strategy": "multi_output_tree"}, np.c_[SUM, POSITIVE], 0),
        ({"objective": "binary:logistic"}, np.c_[TWO, THREE == 1], 0),
    ],
)
def test_xgboost(tmp_path, settings, y, classes):
    xgb = pytest.importorskip("xgboost")
    kinds = None if {"tree_method", "multi_strategy"} & settings.keys() else list("qqqqc")

    def matrix(rows, y=None):
        return xgb.DMatrix(rows, y, feature_types=kinds, enable_categorical=True, nthread=1)

    booster = xgb.train({"nthread": 1, **settings}, matrix(X, y), 6)
    booster.set_attr(best_iteration="3")
    booster.save_model(path := tmp_path / "model.json")
    lists = re.findall(r'"split_conditions":(\[.*?\])', path.read_text())
    rows = probes([x for found in lists for x in json.loads(found)])
    model = assert_same(path, rows, booster.predict(matrix(rows), iteration_range=(0, 4)))
    assert len(model.schema.classes) == classes


@pytest.fixture
def frame():
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(1)
    columns = {
        "unit price": rng.integers(0, 20, 400) * 2 / 10,
        "town": pd.Categorical(rng.choice(["Oslo", "Rome", "Bern", "Lima", "NA", None], 400)),
        "code": pd.Categorical(rng.choice([30, 1, 7], 400)),
        "latitude": 59.9 + rng.random(400) / 1000,
    }
    return pd.DataFrame(columns)


def label_of(frame):
    steps = frame["unit price"] + 3 * frame.town.isin(["Rome", "NA"]) + (frame.code == 7) + frame.town.isna()
    return steps + 3000 * (frame.latitude - 59.9)


@pytest.mark.filterwarnings("ignore:categories that training never saw")
@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_lightgbm_on_a_frame_of_float64_with_categories_by_name(tmp_path, frame, zero_as_missing):
    lgb = pytest.importorskip("lightgbm")
    frame["size"] = frame.town.cat.rename_categories(list("abcde")).cat.as_ordered()[::-1].array
    y = label_of(frame) + frame["size"].cat.codes
    settings = {"verbose": -1, "num_threads": 1, "min_data_per_group": 5, "zero_as_missing": zero_as_missing}
    booster = lgb.train(settings, lgb.Dataset(frame, y), 9)
    booster.save_model(path := tmp_path / "model.txt")
    frame["unit price"] = (frame["unit price"] + 0.1).round(1)  # each is now midway between two
    frame.loc[::9, "latitude"] = 0
    for name in ("town", "size"):
        frame[name] = frame[name].cat.rename_categories({"Bern": "Kiev", "c": "z"})
    frame[frame.columns[::-1]].to_csv(tmp_path / "new.csv", index=False)
    assert_same(path, tmp_path / "new.csv", booster.predict(frame))


def test_xgboost_on_a_frame_with_categories_by_name(tmp_path, frame):
    xgb = pytest.importorskip("xgboost", "3.1")
    estimator = xgb.XGBRegressor(n_estimators=5, enable_categorical=True, n_jobs=1).fit(
        frame, label_of(frame)
    )
    estimator.save_model(path := tmp_path / "model.json")
    assert assert_same(path, frame, estimator.predict(frame)).schema.columns[2].categories == ("1", "7", "30")
    estimator.save_model(path := tmp_path / "model.ubj")
    with pytest.raises(NetsharpError, match=r'save_model\("model.json"\)'):
        ns.load(path)
