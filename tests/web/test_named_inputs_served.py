"""The server, for models of named tensors."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect
from tensor_models import assert_outputs, classifier, probabilities_of, rows, several
from web.conftest import served


@pytest.fixture(scope="module")
def client():
    with served(several()) as client:
        yield client


def body(count, **changes):
    return {"inputs": {name: x.tolist() for name, x in rows(count).items()} | changes}


@pytest.mark.parametrize("count", [1, 3000])
def test_named_inputs_get_named_outputs(client, count):
    assert_outputs(client.post("/predict", json=body(count)).json()["outputs"], rows(count))


def test_a_classifier_answers_as_for_a_table(serve):
    client, X = serve(classifier()), rows(4)["tokens"]
    reply = client.post("/predict", json={"inputs": {"input": X.tolist()}}).json()
    np.testing.assert_allclose(reply["probabilities"], probabilities_of(X), atol=1e-6)
    assert reply["predictions"] == ["abcd"[at] for at in probabilities_of(X).argmax(1)]
    assert client.post("/predict", json={"inputs": {"input": (X + 0.0).tolist()}}).json() == reply
    assert client.post("/predict", json={"inputs": {"input": []}}).json()["predictions"] == []
    example = json.loads(client.get("/panel.json").json()["example"])
    assert client.post("/predict", json=example).status_code == 200


@pytest.mark.parametrize(
    ("content", "field", "detail"),
    [
        ({"rows": []}, "inputs", 'the form {"inputs": {"sensor window": [row, ...]'),
        (body(1, more=[1]), "inputs", 'but the body has "sensor window"'),
        (body(1, tokens=3), "inputs.tokens", "a list of rows, found 3"),
        (body(2, tokens=[[0, 0, 0]]), "inputs.tokens", "expected 2 rows"),
        (body(1, tokens=[[0, 0]]), "inputs.tokens[0]", "a list of 3 values, found a list of 2"),
        (body(1, tokens=[[0, 1.5, 0]]), "inputs.tokens[0][1]", "a whole number"),
        (body(1, tokens=[[0, 0, 2**31]]), "inputs.tokens[0][2]", "found 2147483648"),
        (body(1, unused=[[None]]), "inputs.unused[0][0]", "found null"),
        (body(1, tokens=[[0, 0, 7]]), "inputs", '"tokens" gives the index 7'),
    ],
)
def test_a_mistake_is_named(client, content, field, detail):
    reply = client.post("/predict", json=content)
    assert (reply.status_code, reply.json()["field"]) == (422, field) and detail in reply.json()["detail"]


def test_only_json_is_taken(client):
    assert client.post("/predict", content="1,2", headers={"Content-Type": "text/csv"}).status_code == 415


@pytest.mark.slow
@pytest.mark.linux("Chromium")
def test_the_page_sends_a_request_and_shows_the_outputs(client, page):
    page.goto(str(client.base_url))
    expect(page.locator("header").first).to_contain_text('"tokens" (int32 [rows, 3])')
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".answer")).to_contain_text('the input "int" gives the index')
    page.get_by_label("Request").fill(json.dumps(body(1)))
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".answer")).to_contain_text("next id: [16777219]")
