"""How training wrote a column travels with the model: the same quantity gets the same answer, or an error."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from exports.test_native_library import Loaded
from fastapi.testclient import TestClient
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import netsharp as ns
from netsharp.data import ReadOptions, read_blocks, read_dataset
from netsharp.data.formats import csv as csv_file
from netsharp.model.export.native.interface import Fault
from netsharp.model.inputs import for_model
from netsharp.web import create_app

RATES = range(1, 41)


def fitted(cells):
    """It answers 12 for 12%."""
    return ns.LinearRegression().fit([{"rate": cell} for cell in cells], list(RATES)).model_


def reloaded(model, folder):
    model.save(folder / "m.netsharp")
    return ns.load(folder / "m.netsharp")


def from_file(model, path):
    blocks = read_blocks(path, for_model(ReadOptions(labelled=False), model.schema))
    return np.concatenate([model.predict(block) for block in blocks]).round(2).tolist()


def from_text(model, folder, text):
    (folder / "new.csv").write_text(text, "utf-8")
    return from_file(model, folder / "new.csv")


def workbook(path, cells, code):
    """With a title, and a table that starts at C3."""
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write("C1", "Rates")
        sheet.write_row("C3", ["label", "rate"])
        sheet.write_column("C4", range(1, len(cells) + 1))
        sheet.write_column("D4", cells, book.add_format({"num_format": code}))
    return path


@pytest.fixture(scope="module")
def percent(tmp_path_factory):
    return reloaded(fitted(f"{rate}%" for rate in RATES), tmp_path_factory.mktemp("percent"))


FORMS = {
    "dicts": lambda cell: [{"rate": cell}],
    "pandas": lambda cell: pd.DataFrame({"rate": [cell]}),
    "polars": lambda cell: pl.DataFrame({"rate": [cell]}),
    "lists": lambda cell: [[cell]],
    "float32": lambda cell: np.array([[cell]], object if isinstance(cell, str) else np.float32),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_python_takes_a_percentage_or_its_share(percent, form):
    for cell, expected in (("12%", 12), (0.12, 12), ("0.12", 12), ("250%", 250)):
        assert percent.predict(form(cell)) == pytest.approx([expected], abs=0.01)
    for cell in (12, 1.5, "12"):
        with pytest.raises(ns.NetsharpError, match=r"X\[0, 0\].*training had percentages"):
            percent.predict(form(cell))


def test_a_file_takes_a_percentage_or_its_share(percent, tmp_path):
    assert from_text(percent, tmp_path, "rate\n12%\n0.12\n\n12 %\n")[::3] == [12, 12]
    with pytest.raises(ns.NetsharpError, match=r'line 3, column "rate": found "12", but training had perc'):
        from_text(percent, tmp_path, "rate\n0.12\n12\n")
    with pytest.raises(ns.NetsharpError, match=r"expected a number in %, as in training"):
        from_text(percent, tmp_path, "rate\n$0.12\n")


def test_a_column_of_shares_may_go_past_100_percent(percent, tmp_path):
    shares = [0.1, 0.2, 0.3, 0, 1, 1.5]
    assert percent.predict(pd.DataFrame({"rate": shares})).round().tolist() == [10, 20, 30, 0, 100, 150]
    assert from_file(percent, workbook(tmp_path / "a.xlsx", shares, "General"))[-2:] == [100, 150]
    for column in ([*shares[:3], 12], [0.3, 2, 3]):
        with pytest.raises(ns.NetsharpError, match="training had percentages"):
            percent.predict(pd.DataFrame({"rate": column}))


def test_zero_percent_says_nothing_of_the_other_cells(tmp_path, monkeypatch):
    model = fitted(RATES)
    assert from_text(model, tmp_path, "rate\n0%\n100\n") == [0, 100]
    monkeypatch.setattr(csv_file, "TOP_BYTES", 20)
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 100)
    with pytest.raises(ns.NetsharpError, match=r"12% could be 12 or 0\.12"):
        from_text(model, tmp_path, "rate\n" + "0%\n" * 200 + "12%\n")


def test_training_may_have_had_shares_past_100_percent(tmp_path):
    model = fitted(rate / 16 for rate in RATES)
    assert from_file(model, workbook(tmp_path / "a.xlsx", [0.125, 2.5], "0%")) == [2, 40]
    with pytest.raises(ns.NetsharpError, match=r"12% could be 12 or 0\.12"):
        model.predict([{"rate": "15%"}])


def test_small_percentages_are_told_from_their_shares():
    model = fitted(f"{rate / 10}%" for rate in RATES)
    assert model.predict([{"rate": 0.005}]) == pytest.approx([5], abs=0.01)
    with pytest.raises(ns.NetsharpError, match="training had percentages"):
        model.predict([{"rate": 0.5}])


@pytest.mark.parametrize("code", [9, "0.0%", "#,##0.00%;[Red]-#,##0.00%"])
def test_percent_cells_are_percentages(percent, tmp_path, code):
    path = workbook(tmp_path / "a.xlsx", [0.07, "n/a", 2.5, 1e-12], code)
    dataset = read_dataset(path)
    np.testing.assert_allclose(dataset.features[:, 0], [0.07, np.nan, 2.5, 1e-12], rtol=1e-6)
    assert dataset.columns[0].unit == "%" and from_file(percent, path)[::2] == [7, 250]


@pytest.mark.parametrize("code", ['0"%"', "0\\%", "0.00"])
def test_a_sign_that_is_only_shown_makes_no_percentage(tmp_path, code):
    dataset = read_dataset(workbook(tmp_path / "a.xlsx", [7, 12], code))
    assert dataset.columns is None and dataset.features[:, 0].tolist() == [7, 12]


def test_a_percentage_is_refused_where_training_had_12_for_it(tmp_path):
    model = fitted(RATES)
    for ask in (
        lambda: model.predict([{"rate": "12%"}]),
        lambda: from_text(model, tmp_path, "rate\n95%\n"),
        lambda: from_file(model, workbook(tmp_path / "a.xlsx", [0.12], "0%")),
    ):
        with pytest.raises(ns.NetsharpError, match=r"12% could be 12 or 0\.12"):
            ask()


def test_bare_numbers_in_blocks_before_the_first_percentage_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_file, "TOP_BYTES", 20)
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 100)
    (tmp_path / "a.csv").write_text("rate,label\n" + "12,a\n" * 30 + "0,a\n" * 100 + "12%,b\n" * 100)
    with pytest.raises(ns.NetsharpError, match='expected a number in %, as the others are, found "12"'):
        read_dataset(tmp_path / "a.csv")


def test_the_server_takes_a_percentage_or_its_share(percent):
    client = TestClient(create_app(percent, 10_000), base_url="http://localhost")
    reply = client.post("/predict", json={"rows": [{"rate": "12%"}, {"rate": 0.12}]})
    assert reply.json()["predictions"] == pytest.approx([12, 12], abs=0.01)
    reply = client.post("/predict", json={"rows": [{"rate": 0.12}, {"rate": 12}]})
    assert reply.status_code == 422
    assert reply.json()["detail"].startswith('rows[1].rate: found "12", but training had percentages')


def test_exports_take_only_the_share(percent, tmp_path):
    assert 'Pass 12% as 0.12 in "rate"' in percent.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["columns"])[0]["unit"] == "%"
    assert session.run(None, {"rate": np.float32([[0.12]])})[0] == pytest.approx([12], abs=0.01)
    with pytest.raises(InvalidArgument, match="12 for 12%"):
        session.run(None, {"rate": np.float32([[12]])})

    library = Loaded(percent, tmp_path)
    assert "0.12 for 12%" in library.header
    assert library.predict(np.float32([0.12]))[1] == pytest.approx([12], abs=0.01)
    assert [library.predict(np.float32([x]))[0] for x in (np.nan, 12, -12)] == [0, *[Fault.BAD_INPUT] * 2]


@pytest.mark.parametrize(("largest", "share"), [(4, 1), (40, 4)])
def test_exports_take_a_share_far_above_those_of_training(tmp_path, largest, share):
    model, row = fitted(f"{rate * largest / 40}%" for rate in RATES), np.float32([share])
    expected = pytest.approx(model.predict([{"rate": f"{share:.0%}"}]), rel=1e-4)
    model.export(tmp_path / "m.onnx")
    assert onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"rate": row[None]})[0] == expected
    assert Loaded(model, tmp_path).predict(row)[1] == expected


def test_a_script_keeps_the_unit_and_still_refuses_a_gap(tmp_path):
    net, rows = "input X [1]; output Y [1] linear from X all;", [{"rate": f"{rate}%"} for rate in RATES]
    ns.NeuralNetRegressor(net, epochs=1).fit(rows, list(RATES)).export(tmp_path / "m.nn")
    model = ns.load(tmp_path / "m.nn")
    assert model.predict([{"rate": "12%"}]) == model.predict([{"rate": 0.12}])
    for cell, words in ((12, "training had percentages"), (None, "no value to put in a gap")):
        with pytest.raises(ns.NetsharpError, match=words):
            model.predict([{"rate": cell}])
        with pytest.raises(ns.NetsharpError, match=words):
            from_text(model, tmp_path, f"id,rate\n1,{cell or ''}\n")


@pytest.mark.parametrize(
    ("form", "settled", "doubtful"),
    [
        ("{}.000,0", "id;rate\n1;12.000\n", "id,rate\n1,12.000\n"),
        ("{},000.0", 'id,rate\n1,"12,000"\n', "id;rate\n1;12,000\n"),
    ],
)
def test_thousands_are_read_as_in_training_unless_the_separator_disagrees(tmp_path, form, settled, doubtful):
    model = reloaded(fitted(map(form.format, RATES)), tmp_path)
    assert from_text(model, tmp_path, settled) == [12]
    assert from_text(model, tmp_path, "id,rate\n1,12500.5\n") == [12.5]
    with pytest.raises(ns.NetsharpError, match="could be a point or a comma"):
        from_text(model, tmp_path, doubtful)


def test_a_percentage_is_its_share_where_training_had_shares(tmp_path):
    model = reloaded(fitted(rate / 100 for rate in RATES), tmp_path)
    assert from_text(model, tmp_path, "rate\n0.5%\n12%\n") == [0.5, 12]
    assert from_file(model, workbook(tmp_path / "a.xlsx", [0.12], "0%")) == [12]
    with pytest.raises(ns.NetsharpError, match=r"plain numbers here, up to about 0\.4,"):
        model.predict([{"rate": "0.3%"}])
