"""Cross-validation."""

import json
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from decisions.tables import payments, prices

import netsharp as ns
from netsharp.backends.native.request import Request
from netsharp.data.dataset import Dataset, SplitKey
from netsharp.options import Settings
from netsharp.training.job import Job

X = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
Y = (np.arange(200) % 10 == 0).astype(int)


def folds_of(dataset, count=5):
    return Job(dataset, None, Settings(task="classify", folds=count)).problem().folds


def test_each_row_is_scored_once_and_each_class_is_spread():
    folds = folds_of(Dataset(X, Y))
    assert sorted(np.concatenate([scored for _, scored in folds])) == list(range(200))
    assert {(len(learned), int(Y[scored].sum())) for learned, scored in folds} == {(160, 4)}


def test_groups_and_copies_stay_whole():
    groups = np.arange(200) // 4
    for dataset in (Dataset(X, Y, split_key=SplitKey("g", groups)), Dataset(X[groups], Y[groups])):
        folds = folds_of(dataset)
        assert len(folds) == 5
        assert not any(set(groups[learned]) & set(groups[scored]) for learned, scored in folds)
    assert len(folds_of(Dataset(X, Y, split_key=SplitKey("g", groups % 3)))) == 3


def test_dates_are_predicted_from_earlier_ones():
    days = np.random.default_rng(0).integers(50, size=200).astype(float)
    folds = folds_of(Dataset(X, Y, split_key=SplitKey("d", days, True)), 4)
    assert [days[learned].max() < days[scored].min() for learned, scored in folds] == [True] * 4
    assert len(folds[-1].training_rows) + len(folds[-1].scored_rows) == 200


def test_a_small_table_is_scored_on_all_rows_unless_the_user_steers(fraud):
    assert (fraud.training.rows, fraud.validation.rows, fraud.to_dict()["folds"]) == (1500, 1500, 5)
    assert "intervals" in fraud.to_dict()["validation"] and "intervals" not in fraud.to_dict()["training"]
    rows = [
        ns.train(payments(n), label="status", learner="linear", **more).validation.rows
        for n, more in [(3000, {}), (3000, {"folds": 2}), (500, {"validation_fraction": 0.2})]
    ]
    assert rows == [300, 3000, 100]


@pytest.mark.parametrize(
    "options",
    [{"learner": "knn", "k": 1}, {"net": "mlp", "folds": 3}, pytest.param({}, marks=pytest.mark.slow)],
)
def test_noise_is_not_recited(options):
    rng = np.random.default_rng(0)
    result = ns.train(rng.normal(size=(100, 60)), rng.normal(size=100), **options)
    assert result.validation.rows == 100
    assert result.validation.r2 < 0.1


@pytest.mark.parametrize("learner", ["linear", "linear-svm", "rbf-svm", "knn", "trees"])
def test_a_fold_may_lack_a_class(learner):
    y = np.where(np.arange(200) == 7, "odd", np.where(X[:, 0] > 0, "a", "b"))
    with pytest.warns(UserWarning, match="single row"):
        scores = ns.train(X, y, learner=learner).validation
    assert scores.recall[2] == 0 and scores.accuracy > 0.9


@pytest.mark.slow
def test_a_network_is_the_same_with_folds_which_compile_nothing_more():
    def trained(**options):
        with patch.object(Request, "key", autospec=True, side_effect=Request.key) as key:
            model = ns.train(payments(500), label="status", epochs=3, **options).model
        return model.predict_proba(payments(9)), {Request.key(x.args[0]) for x in key.call_args_list}

    (plain, programs), (folded, more) = trained(), trained(folds=4)
    np.testing.assert_array_equal(plain, folded)
    assert more == programs


def test_rows_of_a_group_are_one_piece_of_evidence():
    frame = prices(40).sample(400, with_replacement=True, seed=0)
    frame = frame.with_columns(house=frame["area"].cast(str), area=frame["area"] + np.arange(400) / 1e4)
    with pytest.warns(UserWarning, match="names the groups"):
        scores = ns.train(frame, label="price", learner="linear", split_by="house").validation
    assert np.ptp(scores.intervals["mae"]) > 2.5 * np.ptp(replace(scores, groups=None).intervals["mae"])


@pytest.mark.slow
def test_a_comparison_goes_by_the_metric_and_says_which_are_level(run):
    payments(500).write_csv("p.csv")
    found = json.loads(run("compare p.csv --label status --metric log-loss --json").out)
    losses = [entry["log_loss"] for entry in found["learners"]]
    assert (found["metric"], losses) == ("log-loss", sorted(losses))
    level = {entry["learner"]: entry["level_with_best"] for entry in found["learners"]}
    assert level["linear"] and level["linear-svm"] and not level["knn"]
    assert (
        "by AUC, since a class is rare (see --metric). These rows cannot tell"
        in run("compare p.csv --label status").out
    )


def test_a_few_groups_give_no_interval_of_either_kind():
    sales = prices(400).with_columns(town=np.arange(400) % 4)
    result = ns.train(sales, label="price", learner="linear", split_by="town", validation_fraction=0.25)
    assert result.validation.intervals == {}
    assert "under 5 groups" in str(result)
    with pytest.raises(ns.NetsharpError, match="of 5 or more groups"):
        result.model.predict_interval(sales)


def test_folds_that_could_not_learn_are_refused():
    days = pl.date_range(pl.date(2020, 1, 1), pl.date(2020, 4, 29), eager=True)
    rows = pl.DataFrame({"day": days, "x": np.arange(120) % 7, "is_late": np.arange(120) > 110})
    with pytest.raises(ns.NetsharpError, match="no fold could learn"):
        ns.train(rows, label="is_late", learner="linear", split_by="day", folds=3)
