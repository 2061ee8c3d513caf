import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image
from polars.testing import assert_frame_equal

import netsharp as ns
from netsharp import cntk as C

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def result(customers):
    return ns.train("churn.csv", label="Churn", ignore="shop", learner="linear", output="m.netsharp")


def test_predict_gives_the_table_that_the_command_writes(result, command):
    written = command("predict m.netsharp new.csv --keep shop")
    table = ns.predict("m.netsharp", "new.csv", keep="shop", output="out.csv")
    assert table.columns == ["shop", "prediction", "probability_no", "probability_yes"]
    assert table.write_csv() == written == Path("out.csv").read_text()
    assert table["prediction"].to_list() == result.model.predict("new.csv").tolist()
    for frame in (pd.read_csv("new.csv"), pl.read_csv("new.csv")):
        assert_frame_equal(ns.predict(result, frame, keep="shop"), table)
        assert_frame_equal(ns.predict(result.model, frame), table.drop("shop"))


def test_only_the_file_guards_against_formulas(customers):
    frame = customers.assign(shop="=A1", Churn=customers["Churn"] == "yes")
    classifier = ns.LogisticRegression().fit(frame[["months", "fee"]], frame["Churn"])
    table = ns.predict(classifier, frame, keep="shop", output="out.csv")
    assert table["shop"][0] == "=A1"
    assert table["prediction"].to_list() == classifier.predict(frame).tolist()
    assert Path("out.csv").read_text().splitlines()[1].startswith(f"'=A1,{table['prediction'][0]},")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "new.csv"}, "would overwrite the input"),
        ({"output": "churn.csv"}, "didn't write"),
        ({"top": 2}, "^top is for photos"),
        ({"kep": "shop"}, "did you mean keep"),
    ],
)
def test_predict_refuses_what_the_command_does(result, options, message):
    with pytest.raises(ns.NetsharpError, match=message):
        ns.predict(result, "new.csv", **options)


def test_a_broken_photo_keeps_its_row(tmp_path):
    photos = np.repeat(np.uint8([0, 120, 250]), 4 * 8 * 8 * 3).reshape(12, 8, 8, 3)
    result = ns.train(photos, np.repeat(["dark", "grey", "light"], 4), learner="knn", k=1)
    Image.fromarray(photos[-1]).save(tmp_path / "a.png")
    (tmp_path / "b.png").write_bytes(b"no photo")
    with pytest.warns(UserWarning, match="no prediction for"):
        table = ns.predict(result, tmp_path, top=1)
    assert table.rows() == [(str(tmp_path / "a.png"), "light", 1.0), (str(tmp_path / "b.png"), None, None)]
    assert ns.predict(result, photos[:1], top=1)["prediction"].to_list() == ["dark"]


def test_evaluate_scores_and_reports_as_the_command_does(result, command):
    printed = json.loads(command("evaluate m.netsharp new.csv --json --report command.html"))
    assert ns.evaluate("m.netsharp", "new.csv", report="python.html").to_dict() == printed
    assert Path("python.html").read_bytes() == Path("command.html").read_bytes().replace(
        b"--threshold", b"threshold"
    )
    frame = pd.read_csv("new.csv")
    assert ns.evaluate(result, frame, report="frame.html", sheet=None).to_dict() == printed
    assert ns.evaluate(result, frame.drop(columns="Churn"), frame["Churn"]).to_dict() == printed


def test_info_takes_whatever_holds_a_model(result):
    assert ns.info(result) == ns.info("m.netsharp")
    with pytest.raises(ns.NetsharpError, match="expected a model"):
        ns.info(ns.LogisticRegression())


def test_load_imports_a_cntk_model_as_the_command_does(customers, command):
    C.layers.Dense(2)(C.input_variable((3, 4, 4))).save("old.model")
    flags = "--labels cat,dog --channels bgr --scale 1/4 --mean 1,2,3 --softmax"
    command(f"import old.model -o command.netsharp {flags}")
    options = {"labels": np.array(["cat", "dog"]), "channels": "bgr", "scale": 0.25, "mean": [1, 2, 3]}
    model = ns.load("old.model", **options, softmax=True)
    photos = np.random.default_rng(0).integers(0, 9, (5, 4, 4, 3), np.uint8)
    assert_frame_equal(ns.predict(model, photos), ns.predict("command.netsharp", photos))
    assert model.schema.classes == ("cat", "dog")
    for path, wrong, message in (
        ("old.model", {"channels": "gbr"}, "channels must be"),
        ("old.model", {"labels": ["a"]}, "but labels names 1"),
        ("old.model", {"labels": {"cat", "dog"}}, "in the order of the classes"),
        ("old.model", {"mean": [[1], [2, 3]]}, "mean must be numbers"),
        ("old.model", {"thread": 1}, "did you mean threads"),
        ("command.netsharp", {"labels": ["a", "b"]}, "labels is for CNTK's models"),
    ):
        with pytest.raises(ns.NetsharpError, match=message):
            ns.load(path, **wrong)
