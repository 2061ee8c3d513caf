"""Schemathesis compares the server with its own document."""

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ragged_models import saved_tagger
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import positive_data_acceptance
from tensor_models import several

from netsharp.model import Schema

# What JSON Schema can't say: a 30 February, a number too far out for this model, an index outside its table,
# and inputs with different numbers of rows.
BEYOND_THE_SCHEMA = ("expected a date", "overflowed", "gives the index", ", as in sensor window")


@pytest.fixture(params=["churn", "colours", "matrix", "odd names", "tensors", "sequences"])
def client(request, serve, linear):
    if request.param == "matrix":
        return serve(linear(Schema("regress", 3, target_count=2)))
    if request.param == "odd names":
        return serve(linear(Schema("classify", 3, (0.5, 1.5), ("$ref", 'a "b"/~', "größe"))))
    if request.param == "tensors":
        return serve(several())
    if request.param == "sequences":
        return serve(saved_tagger())
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("mode", GenerationMode)
@pytest.mark.slow
def test_the_server_keeps_to_its_document(client, mode):
    document = client.get("/openapi.json").json()
    api = schemathesis.openapi.from_dict(document)
    api.validate()
    cases = api["/predict"]["POST"].as_strategy(generation_mode=mode)

    @settings(max_examples=25, suppress_health_check=list(HealthCheck))
    @given(st.data())
    def check(data):
        case = data.draw(cases)
        reply = case.call(base_url=str(client.base_url))
        case.validate_response(reply, excluded_checks=[positive_data_acceptance])
        if mode == GenerationMode.POSITIVE and case.media_type == "application/json":
            assert reply.status_code == 200 or any(words in reply.text for words in BEYOND_THE_SCHEMA)

    check()


def test_the_document_lists_the_columns_and_has_an_example_that_works(churn):
    document = churn.get("/openapi.json").json()
    row = document["components"]["schemas"]["Row"]
    assert row["required"] == ["age", "plan", "member", "joined"]
    assert set(row["properties"]["plan"]["examples"]) == {"basic", "plus", "Süd"}
    example = document["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]["example"]
    assert churn.post("/predict", json=example).json()["notes"] == []
