"""An ONNX file takes a table's raw cells, and answers as the model does."""

import json
from datetime import date, timedelta

import numpy as np
import onnx
import polars as pl
import pytest
from onnx_running import assert_answers_alike, exported

import netsharp as ns
from netsharp import cntk as C
from netsharp import graph as g
from netsharp.data.schema import Column
from netsharp.model import Model, Schema
from netsharp.model.export import onnx_file
from netsharp.model.predictor import PREDICTION, PROBABILITIES, Predictor, features_input

QUICK = {"epochs": 5, "random_state": 0, "n_jobs": 1}
SCRIPT = "input X auto; hidden Middle [8] tanh from X all; output Answer auto from Middle all;"
TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}

pytestmark = pytest.mark.filterwarnings("ignore:categories that training never saw")


def table(rows, seed):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "size": rng.normal(5, 2, rows),
            "meter": 4e9 + rng.uniform(0, 50, rows),
            "colour": rng.choice(["Red", "dark green", "Grün"], rows),
            "town": [f"town {number}" for number in rng.integers(25, size=rows)],
            "member": rng.choice(["Yes", "No"], rows),
            "day": [date(2020, 1, 1) + timedelta(int(days)) for days in rng.integers(900, size=rows)],
        }
    )


def score(frame):
    known = frame.select(pl.col("size") + (pl.col("meter") - 4e9) / 10 + 3 * (pl.col("colour") == "Red"))
    return known.to_numpy().ravel() + 2 * (frame["day"].dt.weekday() > 5).to_numpy()


def awkward_table():
    """Gaps that training never had, unseen categories, and other spellings."""
    frame = table(12, 1)
    colours = [
        "red",
        " Red",
        "RED ",
        "Dark Green",
        "Gru\u0308n",
        "mauve",
        "",
        "?",
        "NA",
        "NaN",
        "null",
        "Red",
    ]
    members = ["yes", "NO", "True", "False", "1", "0.0", "", "n/a", "unknown", "None", "Y", "maybe"]
    gap = pl.int_range(12) % 4 == 0
    gaps = [pl.when(~gap).then(name).alias(name) for name in ("size", "meter", "day", "town")]
    return frame.with_columns(*gaps, colour=pl.Series(colours), member=pl.Series(members))


def inputs_from(frame, session):
    cells = frame.with_columns(pl.col(pl.Date).cast(pl.Float64), pl.col(pl.String).fill_null(""))
    return {x.name: cells[x.name].to_numpy().astype(TYPES[x.type])[:, None] for x in session.get_inputs()}


@pytest.mark.parametrize("net", [None, SCRIPT], ids=["default", "script"])
@pytest.mark.parametrize("task", ["two classes", "three classes", "number"])
def test_a_table_with_every_kind_of_column(task, net, tmp_path):
    frame = table(300, 0)
    y = score(frame)
    if task == "number":
        model = ns.NeuralNetRegressor(net=net, **QUICK).fit(frame, y).model_
    else:
        labels = np.array(["low", "high", "très haut"])[np.digitize(y, [9] if "two" in task else [8, 11])]
        model = ns.NeuralNetClassifier(net=net, **QUICK).fit(frame, labels).model_
    session, operators = exported(model, tmp_path)
    types = ["float", "double", "string", "string", "string", "double"]
    described = [(name, f"tensor({kind})", ["N", 1]) for name, kind in zip(frame.columns, types, strict=True)]
    assert [(x.name, x.type, x.shape) for x in session.get_inputs()] == described
    for rows in (frame, awkward_table()):
        assert_answers_alike(session, inputs_from(rows, session), model, rows)
    assert len(session.run([PREDICTION], inputs_from(frame[:0], session))[0]) == 0
    assert net is None or operators["Middle"] == "Tanh"


@pytest.mark.parametrize(
    ("offset", "options"),
    [
        (0, {"net": SCRIPT, "normalizer": "binning"}),
        (4e9, {"net": SCRIPT}),
        (0, {"net": [C.layers.Dense(6), C.layers.BatchNormalization(), C.elu, C.layers.Dense(2)]}),
    ],
    ids=["binning", "origins", "cntk"],
)
def test_an_array_is_one_input_and_may_have_several_targets(offset, options, tmp_path):
    X = np.random.default_rng(0).normal(size=(100, 4))
    model = ns.NeuralNetRegressor(**options, **QUICK).fit(X + offset, X[:, :2] * 100).model_
    session, _ = exported(model, tmp_path)
    (matrix,) = session.get_inputs()
    assert (matrix.name, matrix.shape, TYPES[matrix.type]) == (
        "input",
        ["N", 4],
        np.float64 if offset else np.float32,
    )
    X[::7, 1] = np.nan
    assert_answers_alike(session, {"input": (X + offset).astype(TYPES[matrix.type])}, model, X + offset)


def largest(classes, names=None, columns=None):
    """A model that answers with the position of a row's largest feature."""
    probabilities = g.softmax(features_input(len(classes))).labelled(PREDICTION)
    predictor = Predictor({PREDICTION: g.argmax(probabilities), PROBABILITIES: probabilities}, {})
    return Model(Schema("classify", len(classes), classes, names, columns=columns), predictor)


@pytest.mark.parametrize(
    "classes", [("007", 'a "b" */\n', "猫"), (-1, 0, 2**40), (0.5, 1.1, 2.0), (False, True)], ids=repr
)
def test_a_label_comes_back_as_it_was_spelled(classes, tmp_path):
    session, _ = exported(largest(classes), tmp_path)
    labels = session.run([PREDICTION], {"input": np.eye(len(classes), dtype=np.float32)})[0].tolist()
    assert repr(labels) == repr(list(classes))
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(classes)


def test_names_stay_plain_text_and_make_way_for_the_outputs(tmp_path):
    names = ('say "hi" */', "価格", "features", "classes", "prediction", "prediction_input", "", "a\0b")
    model = largest(tuple(range(len(names))), names)
    lines = model.export(tmp_path / "named.onnx")
    assert 'The column "prediction" is the input "prediction_input_2"' in lines
    session, _ = exported(model, tmp_path)
    inputs = [*names[:4], "prediction_input_2", "prediction_input", "_input", "ab_input"]
    columns = json.loads(session.get_modelmeta().custom_metadata_map["columns"])
    assert [(column["name"], column["input"]) for column in columns] == list(zip(names, inputs, strict=True))
    X = np.eye(len(names), dtype=np.float32)
    assert_answers_alike(session, dict(zip(inputs, X.T[..., None].copy(), strict=True)), model, X)


def test_categories_that_differ_only_in_case_or_look_like_gaps_keep_their_codes(tmp_path):
    columns = (Column("category", ("Aa", "aa", "NA", "3")),)
    predictor = Predictor({PREDICTION: g.reshape(g.fill_gaps(features_input(1), 9), (g.BATCH,))}, {})
    session, _ = exported(Model(Schema("regress", 1, columns=columns), predictor), tmp_path)
    cells = np.array([["Aa"], ["aa"], ["AA"], ["NA"], ["na"], ["3.0"], ["03"]], object)
    assert session.run(None, {"x0": cells})[0].tolist() == [0, 1, -1, 2, 9, 3, -1]


def test_every_spelling_in_the_training_data_is_known_after_saving(tmp_path):
    plans = ["basic     ", "family  pack", "family\u00a0pack", "pLUS", "plus", "  NA  "]
    frame = pl.DataFrame({"plan": plans * 20, "member": ["yEs   ", "no    "] * 60})
    ns.NeuralNetRegressor(**QUICK).fit(frame, np.arange(120) % 6).model_.save(tmp_path / "model.netsharp")
    model = ns.load(tmp_path / "model.netsharp")
    session, _ = exported(model, tmp_path)
    assert_answers_alike(session, inputs_from(frame, session), model, frame)


def test_the_versions_are_low(tmp_path):
    largest((0, 1)).export(tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx")
    assert (model.ir_version, [(x.domain, x.version) for x in model.opset_import]) == (7, [("", 13)])


def test_an_export_that_answers_differently_is_not_written(tmp_path, monkeypatch):
    lower = onnx_file.lower
    monkeypatch.setattr(onnx_file, "lower", lambda roots, *rest: lower([roots[0], roots[1] * 0.99], *rest))
    with pytest.raises(ns.NetsharpError, match="answers 32 of 32 trial rows differently"):
        largest((0, 1, 2)).export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported_is_explained(tmp_path, monkeypatch):
    with pytest.raises(ns.NetsharpError, match="only Unicode text"):
        largest(("a", "\udcff")).export(tmp_path / "model.onnx")
    with pytest.raises(ns.NetsharpError, match="takes no target"):
        largest((0, 1)).export(tmp_path / "model.onnx", "pi64")
    monkeypatch.setattr("netsharp.model.export.find_spec", lambda name: None)
    with pytest.raises(ns.NetsharpError, match="`onnx` extra"):
        largest((0, 1)).export(tmp_path / "model.onnx")


@pytest.mark.parametrize("estimator", [ns.NeuralNetClassifier(epochs=1), ns.KNeighborsRegressor(3), ns.SVC()])
@pytest.mark.filterwarnings("ignore:.*contains rows of the training data")
def test_infinity_is_refused_and_a_gap_is_not(estimator, tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    session, _ = exported(estimator.fit(X, X[:, 0] > 0).model_, tmp_path)
    X[5, 1] = np.nan
    assert np.isfinite(session.run(None, {"input": X})[-1]).all()
    for X[5, 1] in (np.inf, -np.inf):
        for output in session.get_outputs():
            with pytest.raises(Exception, match="refuse a number that is infinite"):
                session.run([output.name], {"input": X})
