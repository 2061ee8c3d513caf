"""A threshold, bounds and reasons from the server."""

import io

import numpy as np
import pytest
from decisions.tables import payments, prices
from photos.test_going_further import stripes, trained
from PIL import Image
from text.messages import router

import netsharp as ns


def test_it_gives_the_bounds_and_reasons_of_python(serve):
    model, rows = ns.train(prices(300), label="price", learner="linear").model, prices(4, 1)
    client, reasons = serve(model), model.reasons(rows)
    replies = [
        client.post("/predict?interval=0.8&explain=1", json={"rows": rows.to_dicts()}).json(),
        client.post("/predict?explain=1&interval=0.8", files={"file": rows.write_csv()}).json(),
    ]
    for reply in replies:
        np.testing.assert_allclose(
            [reply["lower"], reply["upper"]], model.predict_interval(rows, 0.8), rtol=1e-6
        )
        assert [row[0]["effect"] for row in reply["reasons"]] == pytest.approx(reasons.strongest(1)[1][:, 0])
    assert "lower" not in client.post("/predict?key=1", json={"rows": rows.to_dicts()}).json()
    assert client.post("/predict?explain=2&interval=0.5", json={"rows": []}).json()["reasons"] == []
    too_many = client.post("/predict?explain=1", json={"rows": prices(1001).to_dicts()})
    assert "limit of 1,000 rows" in too_many.json()["detail"]


def test_it_decides_by_the_threshold(serve):
    client = serve(ns.train(payments(300), label="status", learner="linear", threshold=0.02).model)
    reply = client.post("/predict", json={"rows": payments(50, 1).to_dicts()}).json()
    assert reply["predictions"] == [
        "fraud" if x >= reply["threshold"] else "ok" for x, _ in reply["probabilities"]
    ]
    assert reply["threshold"] == 0.02


@pytest.mark.parametrize(
    ("query", "detail"),
    [
        ("interval=0.9", "predicts a number"),
        ("interval=nan", "between 0 and 1"),
        ("explain=0", "1 or more"),
        ("explain=", "1 or more"),
        ("explain=" + "9" * 5000, "1 or more"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_query_is_refused(churn, row, query, detail):
    reply = churn.post(f"/predict?{query}", json={"rows": [row]})
    assert (reply.status_code, reply.json()["field"]) == (422, query.partition("=")[0])
    assert detail in reply.json()["detail"]


def test_it_takes_text_and_names_the_words(serve):
    client, rows = serve(router().model), [{"message": "my parcel"}, {"message": "Refund!"}]
    for sent in ({"json": {"rows": rows}}, {"files": {"file": "message\nmy parcel\nRefund!\n"}}):
        reply = client.post("/predict?explain=1", **sent).json()
        assert reply["predictions"] == ["delivery", "billing"]
        assert [row[0]["word"] for row in reply["reasons"]] == ["parcel", "refund"]


def test_it_tells_of_an_unfamiliar_photo(serve):
    Image.fromarray(stripes(1)[0]).save(content := io.BytesIO(), "PNG")
    reply = serve(trained()).post("/predict", files={"file": ("a.png", content.getvalue())}).json()
    assert reply["unfamiliar"] == [True]
    assert "the photo is unlike those of training" in reply["notes"][0]
