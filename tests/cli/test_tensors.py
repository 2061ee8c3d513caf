"""The commands on models of named tensors, whose data is a NumPy archive."""

import json

import numpy as np
import ragged_models
import tensor_models

import netsharp as ns


def test_predict_writes_each_output_of_a_model_with_no_task(run):
    tensor_models.several().save("m")
    np.savez("rows.npz", **(given := tensor_models.rows(4)))
    found = json.loads(run("predict m rows.npz --json").out)
    assert found["rows"] == 4
    tensor_models.assert_outputs(found["outputs"], given)

    headings, first, *_ = (line.split(",") for line in run("predict m rows.npz").out.splitlines())
    cells, wanted = dict(zip(headings, first, strict=True)), tensor_models.outputs_of(given)
    assert int(cells["next id"]) == wanted["next id"][0]
    np.testing.assert_allclose(float(cells["steps_6"]), wanted["steps"][0, 1, 2], atol=1e-5)


def test_a_classifier_of_tensors_predicts_and_is_scored(run):
    tensor_models.classifier().save("m")
    tokens = tensor_models.rows(5)["tokens"]
    best = np.array(list("abcd"))[tensor_models.probabilities_of(tokens).argmax(1)]
    np.savez("rows.npz", X=tokens, y=best)
    assert [line[0] for line in run("predict m rows.npz").out.splitlines()[1:]] == list(best)
    assert json.loads(run("predict m rows.npz --json").out)["rows"] == 5
    assert json.loads(run("evaluate m rows.npz --json --report r.html").out)["accuracy"] == 1


def test_predict_writes_a_line_for_each_step(run):
    ragged_models.model_of(layer := ns.nn.Embedding(7, 2)).save("m")
    np.savez("rows.npz", X=[4, 5, 6], X_lengths=[1, 2])
    headings, *lines = (line.split(",") for line in run("predict m rows.npz").out.splitlines())
    assert headings == ["row", "step", "output_0", "output_1"]
    wanted = np.hstack([[[1, 1], [2, 1], [2, 2]], layer.weight.numpy()[4:]])
    np.testing.assert_allclose(np.array(lines, float), wanted, atol=1e-5)
    assert list(map(len, json.loads(run("predict m rows.npz --json").out)["outputs"]["output"])) == [1, 2]
    assert "with up to 4,096 steps" in run("info m").out
    assert "to 9 steps" in run("export m -o m.onnx --max-length 9").err
