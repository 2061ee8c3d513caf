import inspect
import json
import pickle
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

import netsharp as ns
from netsharp.options import COMPARE_OPTIONS, TRAIN_OPTIONS
from netsharp.views.progress import Observers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
COLUMNS = {"label": "Churn", "split_by": "shop", "ignore": "fee", "category": ["zone"]}
FLAGS = "--label Churn --split-by shop --ignore fee --category zone"


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"net": "mlp", "epochs": 3, "seed": 4}, "--net mlp --epochs 3 --seed 4"),
        ({"learner": "linear", "C": 0.5}, "--learner linear --C 0.5"),
        ({"learner": "knn", "k": 3}, "--learner knn --k 3"),
    ],
)
def test_the_command_and_python_give_the_same_model(customers, command, options, flags):
    printed = json.loads(
        command(f"train churn.csv {FLAGS} {flags} --test new.csv -o command.netsharp --json")
    )
    result = ns.train("churn.csv", **COLUMNS, **options, test="new.csv", output="python.netsharp")
    assert Path("python.netsharp").read_bytes() == Path("command.netsharp").read_bytes()
    assert {"model": "command.netsharp", **result.to_dict()} == printed


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_a_frame_is_read_as_its_file_is(customers, read):
    options = {**COLUMNS, "learner": "linear"}
    of_file = ns.train("churn.csv", test="new.csv", **options)
    of_frame = ns.train(read("churn.csv"), test=read("new.csv"), **options)
    assert of_frame.model.schema.feature_names == ("months", "plan", "zone")
    assert of_frame.model.schema.columns[2].kind == "category"
    assert of_frame.to_dict() == of_file.to_dict()
    assert of_frame.test.accuracy > 0.8


def test_labels_may_come_beside_a_frame_or_an_array(customers):
    X, y = customers.drop(columns="Churn"), customers["Churn"]
    together = ns.train(customers, "Churn", ignore="shop", learner="linear")
    apart = ns.train(X, y, ignore="shop", learner="linear", test=(X, y))
    assert apart.to_dict()["coefficients"] == together.to_dict()["coefficients"]
    assert apart.test.rows == 200
    renamed = customers.rename(columns={"Churn": "Left"})
    named = ns.train(customers, "Churn", ignore="shop", learner="linear", test=(renamed, "Left"))
    assert named.test.to_dict() == apart.test.to_dict()

    array = customers[["months", "fee"]].to_numpy()
    result = ns.train(array, 3 * array[:, 0], ignore=[1], learner="linear", task="regress")
    np.testing.assert_allclose(result.model.predict(np.array([[10.0, 999]])), [30], rtol=1e-4)


def test_photos_train_from_a_folder_with_their_test_split(tmp_path):
    rng = np.random.default_rng(0)
    for split in ("train", "test"):
        for shade, name in ((40, "dark"), (200, "light")):
            (folder := tmp_path / split / name).mkdir(parents=True)
            for number in range(6):
                Image.fromarray(rng.integers(shade, shade + 50, (8, 8), np.uint8)).save(
                    folder / f"{number}.png"
                )
    result = ns.train(tmp_path, learner="knn", k=1)
    assert (result.test.rows, result.test.accuracy) == (12, 1)
    with pytest.raises(ns.NetsharpError, match="label"):
        ns.train(tmp_path, label="kind")


def test_the_result_has_scores_history_notes_and_a_report(customers):
    customers = customers.assign(id=range(200), Churn=customers["Churn"].replace("yes", "<b>yes"))
    with pytest.warns(UserWarning, match='set aside column "id"'):
        result = ns.train(customers, label="Churn", ignore=["shop"], net="mlp", epochs=3)
    assert sorted(path.name for path in Path().iterdir()) == ["churn.csv", "new.csv"]
    assert [epoch.epoch for epoch in result.history] == [1, 2, 3]
    assert list(result.scores) == ["training", "validation"]
    assert 'number="id"' in result.notes[0]
    for shown in (repr(result), result._repr_html_()):
        assert f"{result.validation.accuracy:.2%}" in shown
        assert "set aside column" in shown

    result.report("churn.html")
    page = Path("churn.html").read_text("utf-8")
    assert "&lt;b&gt;yes" in page
    assert "<b>yes" not in page
    Path("mine.html").write_text("<p>mine</p>")
    with pytest.raises(ns.NetsharpError, match="didn't write"):
        result.report("mine.html")


def test_a_checkpoint_is_resumed_and_then_deleted(customers, monkeypatch):
    options = {"label": "Churn", "ignore": "shop", "net": "mlp", "epochs": 3, "checkpoint": "run.checkpoint"}
    whole = ns.train("churn.csv", **options)

    assert not Path("run.checkpoint").exists()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Observers, "epoch_finished", lambda *_: signal.raise_signal(signal.SIGINT))
        usual = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            ns.train("churn.csv", **options)
        finally:
            signal.signal(signal.SIGINT, usual)
    resumed = ns.train("churn.csv", **options, resume=True)
    assert "starts from the beginning" not in repr(resumed)
    assert resumed.history == whole.history
    assert not Path("run.checkpoint").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, "train has no option epoch; did you mean epochs?"),
        ({"c": 3}, "did you mean C?"),
        ({"random_state": 3}, "did you mean seed?"),
        ({"qqq": 3}, "its options are C, "),
        ({"epochs": 0}, "epochs must be a whole number, 1 or more, not 0"),
        ({"learner": "forest"}, 'learner must be "auto" or "neural"'),
        ({"label": 2.5}, "label must be a name or a position"),
        ({"label": 0}, 'no column "0" for label'),
        ({"labels": "Churn"}, "did you mean label?"),
        ({"output": "m.netsharp", "checkpoint": "./m.netsharp"}, "m.netsharp is already in use"),
        ({"learner": "knn", "momentum": np.ones(2)}, "momentum must be"),
        ({"test": 0.2}, "validation_fraction holds out a share"),
        ({"label": None}, "pass label="),
        ({"k": 3}, 'k is for learner="knn", not auto'),
        ({"learner": "knn", "resume": True}, 'resume is for networks, not for learner="knn"'),
        ({"test": pd.DataFrame({"a": [1], "b": [2]})}, "in test, X "),
        ({"output": "m.onnx"}, "would not be ONNX"),
        ({"y": [0] * 200}, "not both"),
        ({"output": "churn.csv"}, "would overwrite the input churn.csv"),
        ({"validation": "new.csv", "split_by": "shop"}, "so split_by doesn't apply"),
        ({"test": np.zeros((3, 2))}, "test has no column names, so give it as a pair"),
    ],
)
def test_a_mistake_is_named_in_pythons_terms(customers, options, message):
    with pytest.raises(ns.NetsharpError) as caught:
        ns.train("churn.csv", **{"label": "Churn", **options})
    assert message in str(caught.value)
    assert "--" not in str(caught.value)


def test_an_option_of_files_is_refused_for_a_frame(customers):
    with pytest.raises(ns.NetsharpError, match="sheet is for files"):
        ns.train(customers, label="Churn", sheet="Sales")


@pytest.mark.slow
def test_compare_ranks_as_the_command_does(customers, command):
    printed = json.loads(command("compare churn.csv --label Churn --ignore shop --max-seconds 0 --json"))
    result = ns.compare(customers, label="Churn", ignore="shop", max_seconds=0)
    assert [(x.name, x.scores.score) for x in result.ranking] == [
        (x["learner"], x["score"]) for x in printed["learners"]
    ]
    assert result.model is result.ranking[0].model
    assert "max_seconds" in result.skipped["knn"]
    assert f"is {result.best.name}" in repr(result)
    with pytest.raises(ns.NetsharpError, match="compare has no option epochs"):
        ns.compare(customers, epochs=3)


@pytest.mark.parametrize(("function", "names"), [(ns.train, TRAIN_OPTIONS), (ns.compare, COMPARE_OPTIONS)])
def test_help_shows_every_option(function, names):
    assert set(inspect.signature(function).parameters) == {"data", "y", *names}
    assert "split_by: Validate on whole groups" in function.__doc__


def test_the_commands_help_starts_with_the_common_options(command):
    headings = [
        line for line in command("train --help").splitlines() if line[:1].isupper() and line[-1] == ":"
    ]
    assert headings[:3] == ["Arguments:", "Common options:", "Columns:"]


def test_estimators_take_paths(customers):
    classifier = ns.LogisticRegression().fit("churn.csv", "Churn")
    assert list(classifier.classes_) == ["no", "yes"]
    assert "Churn" not in classifier.feature_names_in_
    assert classifier.score(customers, "Churn") == classifier.score("churn.csv")
    assert classifier.score("new.csv") == np.mean(
        classifier.predict("new.csv") == pd.read_csv("new.csv")["Churn"]
    )

    of_frames = ns.NeuralNetRegressor("mlp", epochs=1).fit(customers, "fee", X_val=pd.read_csv("new.csv"))
    assert of_frames.history_[0]["validation_score"] == pytest.approx(
        of_frames.evaluate("new.csv").rmse, rel=1e-4
    )

    regressor = ns.NeuralNetRegressor("mlp", epochs=2, random_state=0).fit(
        Path("churn.csv"), "fee", X_val="new.csv"
    )
    assert regressor.history_[regressor.best_epoch_ - 1]["validation_score"] == pytest.approx(
        regressor.evaluate("new.csv").rmse, rel=1e-4
    )
    assert pickle.loads(pickle.dumps(regressor)).score("new.csv") == pytest.approx(
        regressor.evaluate("new.csv").r2
    )


def test_a_whole_number_is_a_position_as_on_the_command_line(customers):
    for data in ("churn.csv", customers):
        model = ns.train(data, label=6, ignore=[1, np.int64(5)], learner="linear").model
        assert (model.schema.label_name, model.schema.feature_names) == ("Churn", ("months", "plan", "zone"))
    array = customers[["months", "zone", "fee"]].to_numpy()
    model = ns.train(array, label=2, ignore=range(1), learner="linear").model
    assert model.schema.source.features == [1]


@pytest.mark.parametrize("fit", [ns.train, ns.NeuralNetRegressor().fit, ns.LinearRegression().fit])
def test_several_arrays_need_a_module(fit):
    X = np.zeros((6, 3))
    for several in ((X, X), {"a": X, "b": X}):
        with pytest.raises(ns.NetsharpError, match="several arrays, which only a module"):
            fit(several, np.arange(6.0))


def test_an_estimator_names_only_options_that_can_be_passed(customers):
    customers.assign(id=range(200)).to_csv("ids.csv", index=False)
    with pytest.warns(UserWarning, match=r'pass number="id" \(an option of netsharp.train\)'):
        ns.LogisticRegression().fit("ids.csv", "Churn")
    with pytest.raises(ns.NetsharpError, match="pass y= with the column"):
        ns.LogisticRegression().fit("ids.csv")
