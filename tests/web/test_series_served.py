"""Series in the server and the studio."""

import numpy as np
import pytest
from series_data import as_ts, waves, with_gaps
from web.test_studio_server import look, submit, upload, wait_for

import netsharp as ns

X, y = waves(60)


def test_null_is_a_gap(serve):
    model, rows = ns.train(X, y, threads=1).model, with_gaps(X[:4])
    body = {"inputs": {"input": np.where(np.isnan(rows), None, rows).tolist()}}
    reply = serve(model).post("/predict", json=body).json()
    np.testing.assert_allclose(reply["probabilities"], model.predict_proba(rows), atol=1e-5)


@pytest.mark.slow
def test_the_studio_trains_on_a_ts_file(studio):
    data = upload(studio, as_ts(X, y).encode(), "waves.ts")
    assert look(studio, data)["rows"] == 60
    number = submit(studio, data)
    assert wait_for(studio, number)["status"] == "done"
    assert "random convolutions" in studio.get(f"/api/runs/{number}/report").text
