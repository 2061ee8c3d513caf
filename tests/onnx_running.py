"""Exporting a model, checking the file, and running it in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime


def session_for(model):
    """Every edge must have a whole shape, and agree with ONNX's own inference."""
    onnx.checker.check_model(model, full_check=True)
    described = {x.name: x.type.tensor_type for x in (*model.graph.value_info, *model.graph.output)}
    assert all(described[edge].HasField("shape") for node in model.graph.node for edge in node.output)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def exported(model, folder):
    """A session, and the operators by their names."""
    model.export(folder / "model.onnx")
    written = onnx.load(folder / "model.onnx")
    return session_for(written), {node.name: node.op_type for node in written.graph.node}


def assert_answers_alike(session, inputs, model, X):
    expected, probabilities = model.answers(X)
    actual = session.run(None, inputs)
    if probabilities is None:
        assert np.ptp(expected) > 0
        np.testing.assert_allclose(actual[0], expected, atol=1e-4 * np.abs(expected).max(), strict=True)
    else:
        assert np.ptp(probabilities, axis=0).max() > 1e-3
        np.testing.assert_allclose(actual[1], probabilities, atol=1e-4, strict=True)
        assert actual[0].tolist() == expected.tolist()
