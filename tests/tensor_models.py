"""Models of named tensors, built by hand, with rows for them and what they must answer."""

import numpy as np
from scipy.special import softmax

from netsharp import graph as g
from netsharp.data.dataset import TensorSpec
from netsharp.data.schema import Column
from netsharp.model import Model, Schema
from netsharp.model.predictor import PREDICTION, PROBABILITIES, Predictor

LARGE_ID = 2**24 + 1
"""Float32 would round this."""
TABLE = (np.arange(28).reshape(7, 4) ** 2 % 11 / 10).astype(np.float32)
WEIGHTS = (np.arange(8).reshape(2, 4) % 3 - 1).astype(np.float32)
INPUTS = (
    TensorSpec("sensor window", (5, 2)),
    TensorSpec("tokens", (3,), "int32"),
    TensorSpec("int", (), "int32"),
    TensorSpec("mask", (3,), "bool"),
    TensorSpec("unused", (1,)),
)


def rows(count):
    steps = np.arange(count)
    return {
        "sensor window": np.sin(np.arange(10 * count)).reshape(count, 5, 2),
        "tokens": np.arange(3 * count).reshape(count, 3) ** 2 % 7,
        "int": LARGE_ID + steps % 7,
        "mask": np.arange(3 * count).reshape(count, 3) % 4 > 0,
        "unused": np.zeros((count, 1)),
    }


def several():
    """It has no task. The ids in `int` count from LARGE_ID."""
    window, tokens, ids, mask, _ = (x.node() for x in INPUTS)
    table = g.parameter("table", TABLE.shape)
    kept = g.reshape(g.cast(mask, "float32"), (g.BATCH, 3, 1))
    summary = g.reduce_sum(g.gather(table, tokens) * kept, 1) + g.gather(table, ids - LARGE_ID)
    outputs = {
        "steps": window @ g.parameter("weights", WEIGHTS.shape),
        "summary": summary,
        "next id": ids + 2,
        "tokens": tokens > 1,
    }
    return Model.from_graph(outputs, {"table": TABLE, "weights": WEIGHTS}, INPUTS, threads=1)


def outputs_of(given):
    looked_up = (TABLE[given["tokens"]] * given["mask"][..., None]).sum(1)
    return {
        "steps": given["sensor window"] @ WEIGHTS,
        "summary": looked_up + TABLE[given["int"] - LARGE_ID],
        "next id": given["int"] + 2,
        "tokens": given["tokens"] > 1,
    }


def assert_outputs(found, given):
    wanted = outputs_of(given)
    assert list(found) == list(wanted)
    for name, values in wanted.items():
        np.testing.assert_allclose(np.asarray(found[name], float), values, rtol=0, atol=1e-5)


def classifier():
    """It takes three tokens."""
    spec = TensorSpec("input", (3,), "int32")
    logits = g.reduce_sum(g.gather(g.parameter("table", TABLE.shape), spec.node()), 1)
    outputs = {PREDICTION: g.argmax(logits), PROBABILITIES: g.softmax(logits)}
    schema = Schema("classify", 0, tuple("abcd"), inputs=(spec,))
    return Model(schema, Predictor(outputs, {"table": TABLE}, 1))


def probabilities_of(tokens):
    return softmax(TABLE[tokens].sum(1), 1)


def table_with_ids():
    """A table's first column is cast to integers that index. The second has an origin."""
    x = g.batch_input("features", (2,))
    ids, other = (g.reshape(g.slice_axis(x, 1, at, at + 1), (g.BATCH,)) for at in (0, 1))
    answer = g.gather(g.parameter("table", (7,)), g.cast(ids, "int32")) + other
    schema = Schema("regress", 2, columns=(Column(), Column(origin=1000.0)))
    return Model(schema, Predictor({PREDICTION: answer}, {"table": np.arange(7, dtype="f") ** 2}, 1))
