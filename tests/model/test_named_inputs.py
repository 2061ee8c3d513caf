"""Models of named, typed inputs of any shape."""

import pickle

import numpy as np
import pandas as pd
import pytest
from tensor_models import (
    LARGE_ID,
    assert_outputs,
    classifier,
    probabilities_of,
    rows,
    several,
    table_with_ids,
)

import netsharp as ns
from netsharp import graph as g
from netsharp.data.dataset import TensorSpec
from netsharp.graph.random import uniform
from netsharp.model import Model
from netsharp.model.indices import bad_index_count
from netsharp.model.inputs import as_dataset, as_real


@pytest.fixture(scope="module")
def model():
    return several()


@pytest.fixture(scope="module")
def tokens():
    return classifier()


@pytest.mark.parametrize("count", [0, 1, 300])
def test_named_inputs_give_named_outputs(model, count):
    given = rows(count)
    assert_outputs(model.run(given), given)
    assert_outputs(model.predict(tuple(given.values())), given)
    assert [str(y.dtype) for y in model.run(given).values()] == ["float32", "float32", "int32", "bool"]


def test_it_is_the_same_from_a_file_a_pickle_and_pytorch(model, tmp_path):
    import torch

    given = rows(5)
    model.save(tmp_path / "model")
    for other in (ns.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert other.schema == model.schema
        assert_outputs(other.run({name: torch.tensor(x) for name, x in given.items()}), given)
    with torch.no_grad():
        assert_outputs(model.to_torch()(*map(torch.tensor, given.values())), given)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tokens": [[0, 1, 2], [0, 7, 1]]}, 'row 2: the input "tokens" gives the index 7, .* 0 to 6'),
        ({"tokens": [[0, -1, 2], [0, 0, 1]]}, 'row 1: the input "tokens" gives the index -1'),
        ({"int": [LARGE_ID, LARGE_ID - 1]}, 'row 2: the input "int" gives the index -1'),
        ({"tokens": [[0, 1, 2], [0, 2**32, 1]]}, r'X\["tokens"\]\[1, 1\] is 4294967296, outside the range'),
        ({"tokens": np.ones((2, 3))}, r'holds float64, but the model takes "tokens" \(int32 \[rows, 3\]\)'),
        ({"tokens": [0, 1, 2]}, r"of shape \[3\].*for a single row"),
        ({"tokens": [[0, 1, 2], [0]]}, "different lengths"),
        ({"tokens": [[0, 1, 2]]}, 'more rows .* 1 for "tokens"'),
        ({"mask": [[0, 1, 2], [0, 0, 0]]}, "is 2, outside the range of bool"),
        ({"unused": [["a"], ["b"]]}, "takes numbers"),
        ({"unused": [[0], [np.nan]]}, r"\[1, 0\] is nan"),
        ({"unused": [[1e300], [0]]}, r"\[0, 0\] is 1e\+300"),
        ({"extra": [0, 0]}, 'inputs are "sensor window", .* but X has .*"extra"'),
    ],
)
def test_a_mistake_in_an_input_is_named(model, change, message):
    with pytest.raises(ns.NetsharpError, match=message):
        model.run(rows(2) | change)


def test_what_cannot_work_is_refused_by_name(model, tmp_path):
    for method in (model.predict_proba, model.answers, model.evaluate):
        with pytest.raises(ns.NetsharpError, match="no task"):
            method(rows(2))
    with pytest.raises(ns.NetsharpError, match="is 1 array; pass a dict"):
        model.predict(np.zeros((2, 3)))
    with pytest.raises(ns.NetsharpError, match="Net# cannot express"):
        model.export(tmp_path / "model.nn")
    x = g.batch_input("x", (2,))
    for output, message in [
        (g.reduce_sum(x), "no axis of rows"),
        (x - g.reduce_sum(x), "mixes rows"),
        (x @ g.transpose(x, (1, 0)) @ x, "mixes rows"),
        (x + uniform((2,), 1), "random"),
    ]:
        with pytest.raises(ns.NetsharpError, match=message):
            Model.from_graph({"y": output}, {})


def test_indices_are_checked_where_batch_and_time_are_merged():
    ids = g.reshape(g.batch_input("ids", (3,), "int32"), (g.BATCH * 3,)) + 1
    output = g.reshape(g.gather(g.parameter("table", (4,)), ids), (g.BATCH, 3))
    model = Model.from_graph({"y": output}, {"table": np.float32([5, 6, 7, 8])})
    assert model.predict([[0, 2, -1]]).tolist() == [[6, 8, 5]]
    with pytest.raises(ns.NetsharpError, match=r"row 2: .* index 4"):
        model.predict([[0, 0, 0], [0, 0, 3]])


def test_ids_among_a_tables_numbers_are_checked_too():
    model = table_with_ids()
    assert model.predict([[2, 1000.5], [6, 1000]]).tolist() == [4.5, 36]
    with pytest.raises(ns.NetsharpError, match=r"row 3: .* index 7, .* 0 to 6"):
        model.predict([[2, 1000], [6, 1000], [7, 1000]])


def test_a_built_in_network_pays_for_no_check_of_its_categories_codes():
    frame = pd.DataFrame({"town": [f"town {n % 50}" for n in range(400)]})
    predictor = ns.NeuralNetRegressor(epochs=1).fit(frame, np.arange(400.0) % 50).model_.predictor
    assert "effects 0/table" in predictor.arrays and bad_index_count(predictor.program.roots) is None


def test_a_module_of_pytorch_refuses_an_index_outside_its_table(tokens):
    import torch

    module = tokens.to_torch()
    for index in (-1, 7):
        with pytest.raises(RuntimeError, match="outside its table"):
            module(torch.tensor([[0, 1, 2], [0, index, 2]]))


def test_a_classifier_of_tokens_takes_arrays_and_their_files(tokens, tmp_path):
    X = rows(6)["tokens"]
    y = np.array(list("abcd"))[probabilities_of(X).argmax(1)]
    np.save(tmp_path / "lone.npy", X)
    np.savez(tmp_path / "named.npz", input=X, y=y, remark=np.array({"unread": 1}))
    for given in (X, X.tolist(), {"input": X}, tmp_path / "lone.npy", str(tmp_path / "named.npz")):
        np.testing.assert_allclose(tokens.predict_proba(given), probabilities_of(X), atol=1e-6)
    assert tokens.run(X)["prediction"].tolist() == y.tolist()
    assert tokens.evaluate(X, y).accuracy == tokens.evaluate(tmp_path / "named.npz").accuracy == 1
    with pytest.raises(ns.NetsharpError, match='must have the arrays "input", "y"'):
        tokens.evaluate(tmp_path / "lone.npy")
    with pytest.raises(ns.NetsharpError, match="gives the index 9"):
        tokens.predict([[9, 0, 0]])


def test_any_tensor_of_pytorch_and_nullable_frames_are_taken(model, largest):
    import torch

    given = rows(2) | {"sensor window": np.arange(20.0).reshape(2, 5, 2)}
    window = torch.tensor(given["sensor window"], dtype=torch.bfloat16, requires_grad=True)
    odd = {"sensor window": window, "tokens": pd.DataFrame(given["tokens"]).astype("Int64")}
    assert_outputs(model.run(given | odd), given)
    assert largest().predict(window[0, :3].T).tolist() == ["c", "c"]


def test_a_table_is_the_case_of_one_input(largest):
    model, X = largest(), np.eye(3)
    outputs = model.run({"features": X})
    assert outputs["prediction"].tolist() == model.predict(X).tolist()
    np.testing.assert_array_equal(outputs["probabilities"], model.predict_proba(X))


@pytest.mark.parametrize(
    ("X", "specs"),
    [
        (np.zeros((2, 3)), []),
        (pd.DataFrame({"a": [1, 2]}), []),
        ([{"a": 1}, {"a": 2}], []),
        (np.zeros((2, 3, 4)), [("input", (3, 4), "float32")]),
        ([[1, 2], [3, 4]], [("input", (2,), "int32")]),
        ((np.zeros(2, np.uint8), np.zeros((2, 1))), [("input_0", (), "int32"), ("input_1", (1,), "float32")]),
        ({"mask": np.zeros((2, 3), bool)}, [("mask", (3,), "bool")]),
    ],
)
def test_what_a_module_is_given_becomes_a_table_or_tensors(X, specs):
    dataset = as_dataset(X, ["a", "b"], tensors=True)
    assert dataset.specs == tuple(TensorSpec(*spec) for spec in specs) and dataset.rows == 2
    assert list(dataset.inputs) == ([name for name, *_ in specs] or ["features"])


def test_integers_that_index_nothing_become_numbers():
    counts = np.array([[1, 300], [2, 4]])
    table = as_real(as_dataset(counts, [0, 1], tensors=True), ["input"])
    assert (table.features.tolist(), table.labels.tolist(), table.tensors) == (counts.tolist(), [0, 1], {})
    both = as_real(as_dataset((counts, counts), tensors=True), ["input_1"])
    assert [x.dtype for x in both.specs] == ["int32", "float32"]
