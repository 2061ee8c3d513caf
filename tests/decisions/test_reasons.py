"""Shapley values, the ranking of columns, and where a model looks."""

import io
import json
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from decisions.tables import payments, prices
from PIL import Image
from sklearn import inspection

import netsharp as ns
from netsharp.model import Schema
from netsharp.model.background import typical_rows
from netsharp.model.shapley import Shapley

NEW = payments(1000, 1)


def by_every_order(function, row, background):
    places, subsets = np.array(list(permutations(range(len(row))))), np.arange(2 ** len(row))
    mixed = np.where(subsets[:, None, None] >> np.arange(len(row)) & 1, row, background)
    worth = function(mixed.reshape(-1, len(row))).reshape(len(subsets), -1).mean(1)
    before = (places[:, None] < places[:, :, None]) @ (1 << np.arange(len(row)))
    return (worth[before | 1 << np.arange(len(row))] - worth[before]).mean(0)


def tangled(x):
    x = np.nan_to_num(x, nan=2)
    return (np.tanh(x[:, :-1].sum(1)) + x[:, 0] * x[:, 1] * (x[:, 2] > 0))[:, None]


@pytest.mark.parametrize(
    ("width", "pairs", "tolerance"), [(4, 3, 1e-9), (7, 3, 1e-9), (8, 3, 0.08), (8, 1, 0.2)]
)
def test_the_values_are_those_of_every_order(width, pairs, tolerance):
    rows = np.random.default_rng(0).normal(size=(19, width)).round()  # so that some cells are alike
    rows[rows == 2] = np.nan
    shapley, answers = Shapley(tangled, rows[3:], pairs), tangled(rows[:3])[:, 0]
    found = shapley.values(rows[:3], answers, np.zeros(3, int))
    np.testing.assert_allclose(
        found, [by_every_order(tangled, row, rows[3:]) for row in rows[:3]], atol=tolerance
    )
    np.testing.assert_allclose(found.sum(1), answers - shapley.baselines)
    np.testing.assert_allclose(found[:, -1], 0, atol=1e-12)  # the last column is never read


def test_a_row_s_reasons_are_exact_and_do_not_depend_on_the_other_rows(fraud):
    model, reasons = fraud.model, fraud.model.reasons(NEW[:50])
    row = model.dataset(NEW[7:8]).features[0]
    expected = by_every_order(
        lambda x: model.predictor.run(x)["probabilities"][:, 0], row, model.schema.background
    )
    np.testing.assert_allclose(reasons.values[7], expected, atol=1e-6)
    np.testing.assert_allclose(model.reasons(NEW[7:8]).values[0], reasons.values[7], atol=1e-7)


def test_of_many_classes_the_predicted_one_is_explained():
    X = np.random.default_rng(0).normal(size=(200, 12))
    model = ns.train(X, X[:, :3].argmax(1), learner="linear").model
    reasons = model.reasons(X[:20])
    np.testing.assert_allclose(
        reasons.values.sum(1) + reasons.baselines, model.predict_proba(X[:20]).max(1), atol=1e-6
    )
    assert (np.abs(reasons.values).argmax(1) < 3).all()


def test_typical_rows_keep_the_columns_mix_and_no_row_s_value():
    rng = np.random.default_rng(0)
    x, is_gap = rng.lognormal(size=800), np.arange(800) < 200
    features = np.stack([x, -x + rng.normal(0, 0.01, 800), np.where(is_gap, np.nan, x)], 1).astype(np.float32)
    rows = typical_rows(features, np.arange(800), Schema("regress", 3), rng)
    assert rows.shape == (16, 3) and not np.isin(rows, features).any()
    assert rows[:, 0].mean() == pytest.approx(x.mean(), rel=1e-4)
    assert np.isnan(rows[:, 2]).sum() == 4
    assert np.corrcoef(rows[:, :2].T)[0, 1] < -0.95


def test_the_command_s_reasons_add_up(fraud, run):
    fraud.model.save("m")
    NEW[:30].rename({"age": "AGE"}).write_csv("new.csv")
    ending = run("predict m new.csv --explain 2")
    table = pl.read_csv(io.StringIO(ending.out))
    assert 'add up to the probability of "fraud"' in ending.err
    total = table.select("baseline", "effect_1", "effect_2", "other_effects").sum_horizontal()
    np.testing.assert_allclose(total, table["probability_fraud"], atol=1e-6)
    assert (table["effect_1"].abs() >= table["effect_2"].abs()).all()
    found = json.loads(run("predict m new.csv --explain 9 --json").out)
    assert [x["column"] for x in found["reasons"][0]][:2] == [table[0, "reason_1"], table[0, "reason_2"]]


def test_a_model_without_typical_rows_takes_them_from_those_given():
    X = np.random.default_rng(0).normal(size=(80, 3))
    model = ns.LinearRegression().fit(X, X @ [1, 2, 0]).model_
    with pytest.warns(UserWarning, match="the baseline is that of the rows given"):
        np.testing.assert_allclose(model.reasons(X).values, (X - X.mean(0)) * [1, 2, 0], atol=1e-5)
    with pytest.raises(ns.NetsharpError, match="20 or more rows"):
        model.reasons(X[:3])


def test_columns_are_ranked_by_what_the_score_loses(fraud, run):
    fraud.model.save("m")
    NEW.write_csv("new.csv")
    found = json.loads(run("explain m new.csv --metric auc --json --report e.html").out)
    assert list(found["importance"]) == ["amount", "country", "age"]
    assert abs(found["importance"]["age"]) < 0.01
    effect = found["effects"]["country"]
    assert effect["values"][np.argmax(effect["answers"]["fraud"])] == "NG"
    assert (np.diff(found["effects"]["amount"]["answers"]["fraud"]) > 0).all()
    assert "How the answer moves" in Path("e.html").read_text("utf-8")
    assert "How far the F1" in run("explain m new.csv").out
    assert "use --metric accuracy" in run("explain m new.csv --metric mae", 1).err


def test_scikit_learn_inspects_a_model_and_agrees(fraud, price):
    for model, frame, scoring in [
        (fraud.model, NEW, "roc_auc"),
        (price.model, prices(1000, 1), "neg_root_mean_squared_error"),
    ]:
        X, y = pd.DataFrame(frame[:, :3].to_dict(as_series=False)), frame[:, 3].to_numpy()
        ours = model.explain(X, y, metric="auc" if model.schema.classes else "rmse")
        theirs = inspection.permutation_importance(
            model, X, y, scoring=scoring, random_state=0
        ).importances_mean
        assert [ours.importance[name] for name in X] == pytest.approx(theirs, rel=0.25, abs=0.05)
        assert inspection.permutation_importance(model, X, y, n_repeats=1).importances_mean.argmax() == 0
        assert (
            np.ptp(inspection.partial_dependence(model, X, [X.columns[0]], grid_resolution=5).average) > 0.1
        )


def test_a_photo_s_telling_corner_is_found(run):
    rng = np.random.default_rng(0)
    for number in range(80):
        pixels = rng.integers(90, 130, (21, 21, 3), np.uint8)
        pixels[1:6, 15:20] = (250, 0, 0) if number % 2 else (0, 0, 250)
        (folder := Path("photos", "red" if number % 2 else "blue")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    run("train photos --learner linear -o m")
    found = json.loads(run("explain m photos --json --report e.html").out)
    assert set(found["regions"]) == {"top right"} and set(found["predictions"]) == {"red", "blue"}
    assert Path("e.html").read_text("utf-8").count("<img") == 24
    assert (
        pl.read_csv(io.StringIO(run("predict m photos/red/1.png --explain 1").out))[0, "reason_1"]
        == "top right"
    )


def test_the_report_has_the_label_and_each_mistake_as_the_file_spells_it(run):
    lines = [
        f"2024-03-{n % 28 + 1:02} 10:{n % 60:02}:07,{n}.50,{'high' if n > 50 else 'low'}" for n in range(100)
    ]
    lines[3], lines[90] = "1999-12-31 23:59:59,3.50,High", "2024-03-01 10:00:00,7,"
    Path("t.csv").write_text("\n".join(["Sales", "when,size,level", "", *lines]))
    run("train t.csv --label level --learner linear -o m --report r.html")
    page = Path("r.html").read_text("utf-8")
    assert (
        'Predicts "level"' in page and "Precision against recall" in page and "Can the probabilities" in page
    )
    row = page[page.index(">Line 7<") :].partition("</tr>")[0]
    assert all(f">{cell}<" in row for cell in ("High", "1999-12-31 23:59:59", "3.50"))


def test_a_report_does_not_quote_a_file_that_has_changed(tmp_path):
    prices(60).write_csv(path := tmp_path / "p.csv")
    result = ns.train(path, label="price", learner="linear")
    prices(70, 1).write_csv(path)
    result.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert ">Example " in page and ">Line " not in page and "Prediction intervals" in page
