"""Files of sequences give the values that CNTK 2.7 computed from them."""

import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
from cntk_files.recording import recorded
from cntk_files.recording_sequences import ARCHIVE, data_for
from cntk_files.writing import data, pack, shape, v1_file
from fastapi.testclient import TestClient

import netsharp as ns
import netsharp.cntk as C
from netsharp.cli import main
from netsharp.cntk.conversion import Conventions, as_model
from netsharp.web import create_app

RECORDED = recorded(ARCHIVE)
FILES = [(source, version) for source in RECORDED for version in ("v1", "v2")]


def assert_rows(actual, expected):
    assert [np.size(row) for row in actual] == list(map(len, expected))
    flat = np.concatenate([np.ravel(row) for row in actual])
    assert flat == pytest.approx(np.concatenate(expected), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(("source", "version"), FILES)
def test_a_file_gives_what_cntk_gave(source, version, without_compiling):
    z, expected = C.load_model(RECORDED[source][version]), RECORDED[source]
    assert bool(z.output.sequence_axis) == expected["is_sequence"]
    assert_rows(z.eval({x: data_for(x) for x in z.arguments}), expected["rows"])


@pytest.mark.slow
@pytest.mark.parametrize("source", RECORDED)
def test_and_so_does_its_model(source, without_compiling):
    z = C.load_model(RECORDED[source]["v2"])
    model = as_model(z, Conventions(task="regress"))
    assert_rows(model.predict({x.name: data_for(x) for x in z.arguments}), RECORDED[source]["rows"])


def delay(name, operand, op="PastValue", steps=1, size=3):
    return op, name, pack("i", steps) + shape(size) + pack("f", 0), operand


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([delay("d", "d")], "PastValue"),
        ([delay("d", "z", steps=0)], "from 1 to 1000, not 0"),
        ([delay("d", "z", steps=2**31 - 1)], "grows past"),
        ([delay("d", "z", size=2**30)], "too large"),
        ([delay("d", "e"), delay("e", "z", "FutureValue")], "both past and future"),
        ([delay("d", "e"), ("RowStack", "e", pack("i", 1), "z", "z")], "Plus cannot take"),
        ([delay("e", "z"), ("Plus", "d", b"", "e", "z")], "depends on itself"),
        ([delay(name, f"{name}d") for name in ("d" * n for n in range(1, 500))], "too many delays"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unsound_loop_is_refused(nodes, message):
    closing = [delay("d" * 500, "z")] * (len(nodes) > 100)
    content = v1_file(14, data(14, "x", 3), ("Plus", "z", b"", "x", "d"), *nodes, *closing, OutputNodes=["z"])
    with pytest.raises(ns.NetsharpError, match=f"not a sound CNTK model.*{message}"):
        C.load_model(content)


@pytest.fixture
def old_model(without_compiling):
    def write(source):
        Path("old.model").write_bytes(RECORDED[source]["v2"])
        return ns.load("old.model")

    return write


def test_a_lone_input_takes_the_lone_stream(old_model):
    model = old_model("S.slice(s, 0, -1)")
    Path("d.ctf").write_text("7 |S0 2:5 |S1 1\n7 |S0 0:1\n8 |S0 1:2 |S1 0\n8 |S0 0:3\n8 |S0 0:4\n")
    rows = model.predict("d.ctf", ignore=["S1"])
    assert [row.tolist() for row in rows] == [[[0, 0, 5]], [[0, 2, 0], [3, 0, 0]]]
    with pytest.raises(ns.NetsharpError, match=r'no stream "s" .* "S0", "S1"; leave all but one out'):
        model.predict("d.ctf")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 |s 1 2 3 |x 1 2 3 |labels 1\n0 |x 1 2 3", 'line 1, stream "x": a sequence gives this input one'),
        ("0 |s 1 2 3 |x 1 2 3 |labels 1\n0 |labels 1", "has one label, but this one has 2"),
        ("0 |s 1 2 |x 1 2 3 |labels 1", 'takes 3 values, but in d.ctf "s" has 2'),
        ("0 |t 1 2 3 |x 1 2 3 |labels 1", 'no stream "s"'),
        ("s,x\n1,2", "nor a .ts file or CNTK's Text Format"),
    ],
)
def test_a_file_that_does_not_suit_the_model(old_model, text, message):
    Path("d.ctf").write_text(text)
    with pytest.raises(ns.NetsharpError, match=message):
        old_model("L.Fold(C.plus)(s) + x").evaluate("d.ctf")


LSTM_GAVE = [
    [0.9999026, 2.865165e-07, 9.447524e-05, 1.739514e-06, 8.91039e-07],
    [2.24471e-06, 0.9995408, 0.0004432327, 9.874069e-06, 3.793268e-06],
    [0.9988201, 3.737707e-05, 0.001122204, 1.232142e-05, 8.01685e-06],
]
"""What CNTK 2.7 computed for the rows below."""


@pytest.mark.slow
def test_a_real_lstm_through_every_interface(real_models, capsys):
    def run(*words):
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, words)))
        assert ending.value.code == 0
        return capsys.readouterr().out

    path, expected = real_models / "anndotnet_StackedLSTM.model", pytest.approx(np.array(LSTM_GAVE), rel=1e-3)
    z, lengths = C.load_model(path), (1, 4, 9)
    rows = {
        x.name: [np.float32(np.sin(np.arange(n * x.shape[0]) * 1.7 + n)).reshape(n, -1) for n in lengths]
        for x in z.arguments
    }
    assert z.eval(rows) == expected
    assert "up to 4,096 steps" in run("info", path)

    run("import", path, "-o", "new.netsharp", "--labels", "a,b,c,d,e")
    with Path("d.ctf").open("w") as file:
        for row, step in ((row, step) for row, n in enumerate(lengths) for step in range(n)):
            streams = (f"|{name} {' '.join(map(str, x[row][step]))}" for name, x in rows.items())
            print(row, *streams, f"|labels {row % 2}:1" * (not step), file=file)
    answers = pl.read_csv(io.StringIO(run("predict", "new.netsharp", "d.ctf")))
    assert answers["prediction"].to_list() == ["a", "b", "a"] and answers[:, 1:].to_numpy() == expected
    assert json.loads(run("evaluate", path, "d.ctf", "--json"))["accuracy"] == 1

    with TestClient(create_app(ns.load("new.netsharp"), 1_000_000), base_url="http://127.0.0.1") as client:
        inputs = {name: [row.tolist() for row in x] for name, x in rows.items()}
        assert np.array(client.post("/predict", json={"inputs": inputs}).json()["probabilities"]) == expected

    run("export", path, "-o", "new.onnx", "--max-length", "9")
    fed = {name: np.stack([np.resize(row, (9, row.shape[1])) for row in x]) for name, x in rows.items()}
    fed["NumFeatures/lengths"] = np.int32(lengths)
    assert onnxruntime.InferenceSession("new.onnx").run(["probabilities"], fed)[0] == expected
