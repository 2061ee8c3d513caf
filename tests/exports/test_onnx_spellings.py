"""However a cell is spelled, an ONNX file gives the model's answer or an error."""

import random
import sys
import unicodedata

import numpy as np
import onnx
import polars as pl
import pytest
from onnx_running import assert_answers_alike, exported

import netsharp as ns
from netsharp import graph as g
from netsharp.data.schema import UNSEEN, Column
from netsharp.model import Model, Schema
from netsharp.model.export import onnx_tables
from netsharp.model.predictor import PREDICTION, Predictor, features_input

pytestmark = pytest.mark.filterwarnings("ignore:.*training never saw")

GAP = -9
SPACES = [chr(code) for code in range(sys.maxunicode) if chr(code).isspace()]
LOOKALIKES = {"K": "\u212a", "Å": "\u212b", "ß": "\u1e9e", "豈": "\uf900", ";": "\u037e", "Ω": "\u2126"}
NAMES = (
    *("a b", "Grün", "1", "-20", "2.5", "Aa", "aa", "NA", "male", "Kelvin; Å Ω", "Straße", "İzmir", "ΟΔΟΣ"),
    *("Việt Nam", "한국", "がっこう", "\u8c48", "c++ (x|y) [^a-z]\\", "\u0323\u0301x", "কো"),
)


def showing_codes(column):
    codes = g.reshape(g.fill_gaps(features_input(1), GAP), (g.BATCH,))
    return Model(Schema("regress", 1, (), ("cell",), columns=(column,)), Predictor({PREDICTION: codes}, {}))


def respelled(text, rng):
    """Mostly in ways that the model sees past, and sometimes as another word."""

    def letter(x):
        x = rng.choice([x, x, x.upper(), x.lower(), LOOKALIKES.get(x, x)])
        parts = unicodedata.normalize("NFD", x)
        partly = unicodedata.normalize("NFC", parts[:2]) + parts[2:]
        return rng.choice([x, x, parts, partly, parts[:1] + parts[:0:-1]])

    def spaces(fewest):
        return "".join(rng.choices(rng.choice([" ", SPACES]), k=rng.randint(fewest, 2)))

    text = "".join(spaces(1) if x == " " else letter(x) for x in text)
    return spaces(0) + text + rng.choice(["", "", "", "", ".0", ".000", ".", "x", "0", "\u0301"]) + spaces(0)


def answer_or_none(session, cell):
    try:
        return session.run(None, {"cell": np.array([[cell]], object)})[0].item()
    except Exception as error:
        assert "unusual spelling" in str(error)
        return None


@pytest.mark.parametrize(
    ("column", "unknown"),
    [(Column("category", NAMES, variants=("male.",)), UNSEEN), (Column("boolean"), GAP)],
    ids=["category", "boolean"],
)
def test_no_spelling_gets_another_answer_and_unseen_ones_get_theirs(column, unknown, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_tables, "_LONGEST_PATTERN", 300)
    model, rng = showing_codes(column), random.Random(0)
    session, _ = exported(model, tmp_path)
    words = [
        *column.categories,
        "male.",
        "true",
        "yes",
        "no",
        "1",
        "0",
        "",
        "n/a",
        "null",
        "Grun",
        "ab",
        "한",
    ]
    cells = [respelled(word, rng) for word in words for _ in range(60)]
    expected = model.predict(pl.DataFrame({"cell": cells}))
    outcomes = [
        (cell, code, answer_or_none(session, cell)) for cell, code in zip(cells, expected, strict=True)
    ]
    assert [(cell, code, got) for cell, code, got in outcomes if got not in (code, None)] == []
    refused = [cell for cell, code, got in outcomes if code == unknown and got is None]
    assert [cell for cell in refused if unicodedata.normalize("NFC", cell).isascii()] == []
    assert len(refused) < 0.05 * (expected == unknown).sum() and (expected != unknown).sum() > 100


@pytest.mark.parametrize(
    "estimator", [ns.NeuralNetClassifier(epochs=20), ns.KNeighborsClassifier(3), ns.SVC()]
)
def test_every_output_refuses_and_the_message_tells_the_input(estimator, tmp_path):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"size": rng.normal(size=90), "colour": ["red", "dark green", "blue"] * 30})
    model = estimator.fit(frame, (frame["colour"] == "red") ^ (frame["size"] > 0.5)).model_
    session, _ = exported(model, tmp_path)
    inputs = {
        "size": np.zeros((3, 1), np.float32),
        "colour": np.array([["RED"], ["green"], ["blue"]], object),
    }
    assert_answers_alike(
        session, inputs, model, pl.DataFrame({k: v[:, 0].tolist() for k, v in inputs.items()})
    )
    inputs["colour"][1] = "dark  green"
    for output in session.get_outputs():
        with pytest.raises(Exception, match=r"unusual spelling.*idx=2"):
            session.run([output.name], inputs)
    written = onnx.load(tmp_path / "model.onnx")
    assert (written.ir_version, written.opset_import[0].version) == (9, 20)
