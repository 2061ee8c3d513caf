"""The server answers as `netsharp predict` does."""

import csv
import json

import numpy as np
import pytest

from netsharp.cli import main
from netsharp.data.schema import NUMBER, Column
from netsharp.model import Schema

CSV = {"Content-Type": "text/csv"}


@pytest.fixture
def predict(folder, capsys):
    def run(*names):
        capsys.readouterr()
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["predict", *(str(folder / name) for name in names), "--json", "--threads", "1"])
        return json.loads(capsys.readouterr().out)

    return run


def assert_same(reply, expected, rows=slice(None)):
    assert reply.status_code == 200, reply.text
    answers = reply.json()
    assert (answers["predictions"], answers["classes"]) == (
        expected["predictions"][rows],
        expected["classes"],
    )
    np.testing.assert_allclose(answers["probabilities"], expected["probabilities"][rows], atol=1e-5)


def test_a_table_gets_the_same_answers_however_it_is_sent(churn, folder, predict):
    expected, text = predict("churn.netsharp", "customers.csv"), (folder / "customers.csv").read_text("utf-8")
    rows = [
        {**row, "age": int(row["age"]) if row["age"] else None} for row in csv.DictReader(text.splitlines())
    ]
    assert_same(churn.post("/predict", json={"rows": rows}), expected)
    for at in range(4):
        rows[at]["member"] = [True, False, 1, 0.0][at]
        assert_same(churn.post("/predict", json={"rows": [rows[at]]}), expected, slice(at, at + 1))
    assert_same(churn.post("/predict", json={"rows": rows}), expected)
    assert_same(churn.post("/predict", content=text, headers=CSV), expected)
    from_excel = text.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig")
    assert_same(churn.post("/predict", files={"file": ("../Kunden.csv", from_excel)}), expected)
    with_mark = json.dumps({"rows": rows}).encode("utf-8-sig")
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}
    assert_same(churn.post("/predict", content=with_mark, headers=headers), expected)


def test_a_time_counts_in_utc_and_null_is_a_gap_in_any_column(churn, row):
    def answer(*rows):
        return churn.post("/predict", json={"rows": rows}).json()["probabilities"]

    times = ["2023-05-17", "2023-05-17 00:00", "2023-05-17T02:00:00.0000000+02:00", "2023-05-17T00:00:00Z"]
    assert len({str(answer({**row, "joined": time})) for time in times}) == 1
    gaps = churn.post("/predict", content="age,plan,member,joined,id\n,,,,7\n", headers=CSV).json()
    assert answer(dict.fromkeys(row)) == gaps["probabilities"]
    assert answer() == []


def test_an_unseen_category_is_noted_for_its_own_request_only(churn, row):
    for reply in (
        churn.post("/predict", json={"rows": [{**row, "plan": "gold"}]}),
        churn.post("/predict", content="age,plan,member,joined\n41,gold,yes,2023-05-17", headers=CSV),
    ):
        assert 'column "plan" has "gold" in 1 row' in reply.json()["notes"][0]
    assert churn.post("/predict", json={"rows": [row]}).json()["notes"] == []


def test_photos_get_the_same_answers_as_a_form_or_as_the_body(colours, folder, predict):
    names = ["blue.webp", "green.png", "red.jpg"]
    expected = predict("colours.netsharp", *names)
    assert expected["predictions"] == ["blue", "green", "red"]
    files = [("file", (name, (folder / name).read_bytes())) for name in names]
    assert_same(reply := colours.post("/predict", files=files), expected)
    assert reply.json()["files"] == names
    assert colours.post("/predict", files=files * 7).json()["predictions"] == expected["predictions"] * 7
    photo = (folder / "red.jpg").read_bytes()
    for kind in ("image/jpeg", "application/octet-stream"):
        assert_same(
            colours.post("/predict", content=photo, headers={"Content-Type": kind}), expected, slice(2, 3)
        )
    assert_same(colours.post("/predict", files={"file": (None, photo)}), expected, slice(2, 3))


@pytest.mark.parametrize(
    "schema",
    [
        Schema("regress", 3),
        Schema("regress", 3, target_count=2),
        Schema("classify", 3, tuple(range(1000))),
        Schema("classify", 3, (False, True)),
        Schema("classify", 2000, ('"a"\n', "猫"), tuple(f"x.{at} $ref" for at in range(2000))),
    ],
    ids=["number", "targets", "1,000 classes", "Booleans", "wide"],
)
def test_other_kinds_of_model(serve, linear, schema):
    model, X = linear(schema), np.random.default_rng(1).normal(size=(17, schema.feature_count))
    rows = [
        dict(zip(schema.feature_names, x, strict=True)) if schema.feature_names else x for x in X.tolist()
    ]
    answers = serve(model, 2_000_000).post("/predict", json={"rows": rows}).json()
    predictions, probabilities = model.answers(X)
    if schema.classes:
        assert (answers["predictions"], answers["classes"]) == (predictions.tolist(), list(schema.classes))
        np.testing.assert_array_equal(np.float32(answers["probabilities"]), probabilities)
    else:
        assert answers.keys() == {"predictions", "notes"}
        np.testing.assert_array_equal(np.float32(answers["predictions"]), predictions)


def test_columns_without_names_come_as_lists(serve, linear):
    schema = Schema("regress", 2, columns=(NUMBER, Column("category", ("a", "b"))))
    client = serve(linear(schema, np.array([[1], [100]])))
    assert client.post("/predict", json={"rows": [[2.5, "b"], [3, "a"]]}).json()["predictions"] == [102.5, 3]
    assert client.post("/predict", json={"rows": [[1, "a"], ["b", 1]]}).json()["field"] == "rows[1][0]"
    assert "a list of 2 values, found a list of 1" in client.post("/predict", json={"rows": [[1]]}).text
