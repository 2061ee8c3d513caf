"""A model whose rows differ in length: its inputs, its file, the server and the exports."""

import ctypes
import json
import pickle

import numpy as np
import onnx
import polars as pl
import pytest
from exports.native_cases import LIBRARY
from model.samples import SAVED
from model.test_file import rewritten
from onnx_running import session_for
from ragged_models import WORDS, Tagger, assert_outputs_close, model_of, saved_tagger
from safetensors import safe_open
from web.conftest import served

import netsharp as ns
from netsharp import NetsharpError, nn
from netsharp.model.export.native.interface import Fault

LENGTHS = np.array([len(row) for row in WORDS], np.int32)
PADDED = np.array([np.pad(row, (0, 14 - len(row)), constant_values=99) for row in WORDS], np.int32)


@pytest.mark.slow
def test_a_model_and_its_module_answer_as_for_each_row_alone():
    module, rows = Tagger(), [WORDS[0], np.arange(37) % 7]
    alone = [module(row[None]) for row in rows]
    wanted = {name: [outputs[name][0] for outputs in alone] for name in alone[0]}
    assert_outputs_close(module(rows), wanted)
    assert_outputs_close(pickle.loads(pickle.dumps(model_of(module))).run(rows), wanted)


@pytest.mark.slow
def test_an_output_that_is_cut_keeps_each_row_s_own_steps():
    class Cutter(nn.Linear):
        def forward(self, x):
            return {"few": x[:, :5], "many": x[:, :20], "last": x[:, -4:]}

    module, rows = Cutter(1, 1), [np.arange(n, dtype="f") for n in (1, 3, 25)]
    wanted = {"few": [x[:5] for x in rows], "many": [x[:20] for x in rows], "last": [x[-4:] for x in rows]}
    assert_outputs_close(module(rows), wanted)
    assert_outputs_close(model_of(module, rows).run(rows), wanted)


def test_a_file_of_sequences_is_never_read_as_a_table(tmp_path):
    np.savez(tmp_path / "rows.npz", X=PADDED, X_lengths=LENGTHS, y=[0, 1, 0, 1])
    with pytest.raises(NetsharpError, match="has X_lengths, so its rows are sequences"):
        ns.train(tmp_path / "rows.npz")


def test_rows_come_as_lists_arrays_or_files(tmp_path):
    model, wanted = saved_tagger(), saved_tagger().run(WORDS)
    np.savez(joined := tmp_path / "joined.npz", X=np.concatenate(WORDS), X_lengths=LENGTHS)
    np.savez(padded := tmp_path / "padded.npz", input=PADDED, input_lengths=LENGTHS)
    np.savez(lower := tmp_path / "lower.npz", x=PADDED, x_lengths=LENGTHS)
    lists = [row.tolist() for row in WORDS]
    for rows in (lists, pl.Series(lists), np.array(WORDS, object), {"input": WORDS}, joined, padded, lower):
        assert_outputs_close(model.run(rows), wanted)
    assert_outputs_close(model.run(WORDS[1][None]), {name: y[1:2] for name, y in wanted.items()})
    assert [len(y) for y in model.run([]).values()] == [0, 0, 0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1], []], r"X\[1\] is empty"),
        ([[1], [1] * 41], "row 2.*it has 41 steps, and this model takes up to 40"),
        ([[1], [1, 7]], "row 2.*the index 7"),
        ([[1], np.ma.masked_equal([1, 2], 2)], r"X\[1\] has masked values"),
        ([[1], [1.5, 2]], "holds float64"),
        ([1, 2], r"for a single row, pass \[x\]"),
        ([[[1, 2]], [[1, 2, 3]]], "may differ only in their first axis"),
    ],
)
def test_bad_rows_are_named(rows, message):
    with pytest.raises(NetsharpError, match=message):
        saved_tagger().run(rows)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": [1, 2, 3], "X_lengths": [1, 1]}, r"2 rows with 2 steps in all, but X is of shape \[3\]"),
        ({"X": [1, 2, 3], "X_lengths": [3, 0]}, r"X_lengths\[1\] is 0"),
        ({"X": PADDED, "X_lengths": [1, 15, 1, 1]}, "is 15, but a row must have 1 to 14 steps"),
        ({"X": [1, 2], "X_lengths": [1.0, 1.0]}, "must be a list of integers"),
        ({"X": [1, 2, 3]}, "add the array X_lengths"),
        ({"X": np.array(WORDS, object)}, "add the array X_lengths"),
    ],
)
def test_bad_files_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "rows.npz", **arrays)
    with pytest.raises(NetsharpError, match=message):
        saved_tagger().run(tmp_path / "rows.npz")


@pytest.mark.parametrize(
    "damage",
    [
        lambda schema: schema["features"]["sizes"].reverse(),
        lambda schema: schema["features"]["sizes"].append(41),
        lambda schema: schema["features"].update(sizes=[]),
        lambda schema: schema["features"].update(longest=41),
        lambda schema: schema["features"]["inputs"][0].update(shape=[12]),
        lambda schema: schema["features"]["inputs"][0].update(lengths="input"),
        lambda schema: schema["outputs"][0].update(lengths="mean"),
    ],
)
def test_a_damaged_description_is_refused(tmp_path, damage):
    with safe_open(SAVED / "format-4-sequences.netsharp", "numpy") as file:
        description, arrays = json.loads(file.metadata()["netsharp"]), saved_tagger().predictor.arrays
    del description["seal"]
    damage(description["schema"])
    with pytest.raises(NetsharpError, match="suit its sizes"):
        ns.load(rewritten(tmp_path / "model", description, arrays))


def test_the_server_takes_and_gives_lists_of_any_length():
    with served(saved_tagger()) as client:
        reply = client.post("/predict", json={"inputs": {"input": [row.tolist() for row in WORDS]}})
        assert_outputs_close(reply.json()["outputs"], saved_tagger().run(WORDS))
        assert client.post(
            "/predict", json=json.loads(client.get("/panel.json").json()["example"])
        ).is_success
        for row in ([], [1] * 41):
            refusal = client.post("/predict", json={"inputs": {"input": [[1], row]}}).json()
            assert "inputs.input[1]: expected a list of 1 to 40 steps" in refusal["detail"]


def assert_padded_with_zeros(outputs):
    wanted = saved_tagger().run(WORDS)
    assert outputs.pop("peaks/lengths").tolist() == list(map(len, wanted["peaks"]))
    for name, size in (("tags", 14), ("peaks", outputs["peaks"].shape[1])):
        wanted[name] = [np.pad(row, [(0, size - len(row)), (0, 0)]) for row in wanted[name]]
    assert_outputs_close(outputs, wanted)


def test_onnx_takes_padded_rows_and_their_lengths(tmp_path):
    lines = saved_tagger().export(tmp_path / "model.onnx", max_length=14)
    assert lines[-1].startswith('Pad each row of "input" to 14 steps')
    session = session_for(onnx.load(tmp_path / "model.onnx"))
    outputs = session.run(None, {"input": PADDED, "input/lengths": LENGTHS})
    assert_padded_with_zeros({y.name: x for y, x in zip(session.get_outputs(), outputs, strict=True)})
    with pytest.raises(NetsharpError, match="max_length must be from 1 to 40"):
        saved_tagger().export(tmp_path / "model.onnx", max_length=41)


@pytest.mark.slow
def test_a_library_takes_a_padded_row_and_its_length(tmp_path):
    saved_tagger().export(path := tmp_path / f"net{LIBRARY}", max_length=14)
    library = ctypes.CDLL(path)
    shapes = {"tags": (14, 2), "peaks": (8, 2), "mean": (2,)}
    outputs = {k: np.ones((4, *shape), "f") for k, shape in shapes.items()} | {"peaks/lengths": 0 * LENGTHS}
    scratch = np.zeros(library.net_scratch_bytes(), "u1")

    def predict(row, lengths):
        arrays = [*(x[row:] for x in (PADDED, lengths, *outputs.values())), scratch]
        return library.net_predict(
            *(ctypes.c_void_p(x.ctypes.data) for x in arrays), ctypes.c_size_t(len(scratch))
        )

    assert [predict(0, np.int32([n])) for n in (0, 15)] == [Fault.BAD_INPUT] * 2
    assert [predict(row, LENGTHS) for row in range(4)] == [0] * 4
    assert_padded_with_zeros(outputs)
