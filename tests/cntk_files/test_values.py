"""Files give the values that CNTK 2.7 computed from them."""

import re
from math import prod

import numpy as np
import onnxruntime
import pytest
from cntk_files.recording import data_for, recorded
from cntk_files.writing import dictionary, field, pack, v2_file
from onnx_running import session_for

import netsharp as ns
import netsharp.cntk as C
from netsharp.cntk.conversion import Conventions, as_model
from netsharp.cntk.model_files import read_groups
from netsharp.cntk.model_files.v2 import read_dictionary
from netsharp.model.export.onnx_file import onnx_model

EVALUATED = {source: result for source, result in recorded().items() if "value" in result}
LOST_IN_V1 = re.compile(r"_like\(|top_k|pad\(|one_hot|groups=|float16")
"""CNTK itself cannot read these back."""
FILES = [
    (source, version)
    for source, result in EVALUATED.items()
    for version in ("v1", "v2")
    if version in result and not (version == "v1" and LOST_IN_V1.search(source))
]
REAL = """
01_OneHidden.dnn LR_reg.dnn MC.dnn ResNet20_CIFAR10_DataAug.dnn cifar10.pretrained.cmf
anndotnet_FFNModel.model anndotnet_FeedForward.model initial_policy_network.dnn mnist_conv.cmf
activations conv_bn_residual conv_groups conv_no_channel_axis conv_pool conv_stride_exceeds_kernel
dense mlp_softmax shape_ops
""".split()  # noqa: SIM905


def close_to(expected):
    return pytest.approx(np.ravel(expected), rel=1e-4, abs=1e-4, nan_ok=True)


def check(source, version):
    z, expected = C.load_model(EVALUATED[source][version]), EVALUATED[source]
    assert z.shape == tuple(expected["shape"])
    assert z.eval({x: data_for(x) for x in z.arguments}).ravel() == close_to(expected["value"])
    if version == "v2" and not source.startswith(("C.crop", "C.eye")):  # these need only an operand's shape
        assert [list(x.shape) for x in z.parameters] == expected["parameters"]
        assert [x.name for x in z.arguments] == expected["arguments"]


@pytest.mark.parametrize(("source", "version"), FILES)
def test_a_file_gives_what_cntk_gave(source, version, without_compiling):
    check(source, version)


@pytest.mark.parametrize(("source", "version"), FILES[::-17])
def test_so_does_its_machine_code(source, version):
    check(source, version)


def test_and_its_onnx():
    compared = 0
    for source, version in FILES:
        z = C.load_model(EVALUATED[source][version])
        if z.has_batch_axis and "default_batch_axis" not in source and source.startswith(("C.", "L.")):
            model = as_model(z, Conventions(task="regress"))
            rows = np.hstack([data_for(x).reshape(4, -1) for x in z.arguments])
            (actual,) = session_for(onnx_model(model.schema, model.predictor)[1]).run(None, {"input": rows})
            assert actual.ravel() == close_to(EVALUATED[source]["value"]), source
            compared += 1
    assert compared > 250


@pytest.mark.parametrize("name", REAL)
@pytest.mark.slow
def test_a_real_file_natively_and_as_onnx(name, real_models):
    path, known = (
        real_models / (name if "." in name else f"{name}.model"),
        np.load(real_models / f"{name}.io.npz"),
    )
    (expected,) = (known[key] for key in known if key == "y" or key.startswith("out:"))
    z = C.load_model(path)
    data = {x.name: known["x" if "x" in known else f"in:{x.name}"] for x in z.arguments}
    assert len(data) == len(known) - 1 and z.shape == expected.shape[1:]

    model = ns.load(path)
    predictions, per_class = model.answers(data)
    assert (predictions if per_class is None else per_class).ravel() == pytest.approx(
        expected.ravel(), abs=1e-4
    )
    model.export("new.onnx")
    rows = np.hstack([data[x.name].reshape(-1, prod(x.shape)) for x in z.arguments])
    actual = onnxruntime.InferenceSession("new.onnx").run(None, {"input": rows})[-1]
    assert actual.ravel() == pytest.approx(expected.ravel(), abs=1e-4)


def test_a_real_files_groups(real_models, without_compiling):
    groups = read_groups(real_models / "MC.dnn")
    (x, y), (z,), (loss,), (errors,) = (
        groups[f"{key}Nodes"] for key in ("Feature", "Output", "Criterion", "Eval")
    )
    data = {x: np.float32([[1, 2], [3, 1], [5, 5]]), y: np.eye(3)}
    logits = z.eval(data)[:, 0]
    assert loss.eval(data) == pytest.approx(
        (np.log(np.exp(logits).sum(1)) - logits.diagonal()).sum(), rel=1e-5
    )
    assert errors.eval(data) == (logits.argmax(1) != [0, 1, 2]).sum()


def test_random_numbers_keep_their_distributions(saved, without_compiling):
    draws = C.load_model(saved("C.random.normal_like")).eval(np.zeros((4000, 3)))
    assert (draws.mean(), draws.var()) == pytest.approx((5 + 1 + 0.25, 4 + 16 / 12 + 3 / 16), rel=0.05)
    assert C.load_model(saved("C.random.gumbel")).eval(np.zeros((2, 3))).std(0) == pytest.approx(0)


def test_dilation_which_cntk_cannot_evaluate_on_a_processor(saved, without_compiling):
    z = C.load_model(saved("L.Convolution2D(3, 2, dilation"))
    (x,) = z.arguments
    twin = C.convolution(z.W, x, auto_padding=[False], dilation=2) + z.b
    assert z.eval(data_for(x)) == pytest.approx(twin.eval(data_for(x)))


def test_the_layout_for_large_files_has_the_values_after_the_message(without_compiling):
    weights, top = (
        np.float32([[1, 2], [3, 4], [5, 6]]),
        read_dictionary(v2_file((3,), (31, ["W", "x"], {"outputRank": 1}))),
    )
    top["inputs"].append({"uid": "W", "kind": 2, "shape": (2, 3), "dynamic_axis": [], "value": weights})
    values = field(4, field(1, weights.tobytes()))
    message = dictionary(top).replace(values, field(15, bytes(len(values) - 2)))
    z = C.load_model(b"ktnc" + pack("I", len(message)) + message + weights.tobytes())
    assert z.eval([[1, 1, 1]]).tolist() == [[9, 12]]
