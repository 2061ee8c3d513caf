"""The rules, beside the standard's own cases, ONNX Runtime, and PyTorch."""

import re

import numpy as np
import pytest
import torch
from manual.pages import ROOT
from onnx_files import conformance
from onnx_files.writing import KERAS_LOOP, LOGISTIC, TAGGER, assert_same, in_runtime, model_of, reals

import netsharp as ns
from netsharp.frontends.onnx.lowering import RULES
from netsharp.graph.loops import Loop, in_order
from netsharp.graph.products import MatMul

pytestmark = pytest.mark.usefixtures("uncompiled")


@pytest.mark.slow
def test_the_conformance_cases_pass(tmp_path):
    cases = list(conformance.cases())
    assert len(cases) > 600
    assert list(conformance.failures(cases, tmp_path)) == []


def test_the_manual_lists_the_operators_and_their_limits():
    text = (ROOT / "docs" / "onnx.md").read_text("utf-8").partition("## Operators")[2].partition("\n## ")[0]
    rows = [line.split(" | ") for line in text.splitlines() if line.startswith("| ")]
    whole = {name: "" for _, names in rows for name in re.findall(r"`(\w+)`", names) if "`" not in _}
    partly = {kind.strip("| `"): limit.strip(" |") for kind, limit in rows if "`" in kind}
    assert whole | partly == {kind.removeprefix("ai.onnx.ml."): rule.limit for kind, rule in RULES.items()}


CASES = {
    "a loop of Keras's": (KERAS_LOOP, {"x": reals(4, 5, 3)}),
    "labels": (LOGISTIC, {"X": reals(9, 2)}),
    "lengths": (
        """(float[N,5,3] x, int32[N] n) => (float[5,2,N,2] y, float[2,N,2] h) {
            t = Transpose<perm = [1, 0, 2]>(x)
            y, h = GRU<hidden_size = 2, direction = "bidirectional">(t, w_2x6x3, r_2x6x2, b_2x12, n) }""",
        {"x": reals(3, 5, 3), "n": np.int32([5, 1, 3])},
    ),
    "peepholes and ReLU": (
        """(float[4,N,3] x) => (float[1,N,2] h) {
            y, h = LSTM<hidden_size = 2, activations = ["Sigmoid", "Relu", "Tanh"]>
                (x, w_1x8x3, r_1x8x2, b_1x16, , , , p_1x6)
        }""",
        {"x": reals(4, 3, 3)},
    ),
    "an assignment to a slice": (
        """(float[1,4] x) => (float[1,4] y) <int64[2,2] at = {0, 3, 0, -3}> { y = ScatterND(x, at, v_2) }""",
        {"x": reals(1, 4)},
    ),
    "integers": (
        """(int64[N,2] a, int64[N,2] b) => (int64[N,2] q, int64[N,2] r, int64[N,2] s) {
            q = Div(a, b) r = Mod(a, b) s = Mod<fmod = 1>(a, b) }""",
        {"a": np.array([[-7, 2**31 - 1], [7, 2**30 - 2]]), "b": np.array([[2, 3], [-2, 2**30 - 1]])},
    ),
    "products and means of integers": (
        """(int64[N,3] x) => (int64[N,1] y, int64[N,1] m) <int64[3,1] w = {1, -2, 3}, int64[1] last = {1}> {
            y = MatMul(x, w) m = ReduceMean(x, last) }""",
        {"x": np.array([[-7, 2, 1], [7, 7, 7], [9, 9, 8]])},
    ),
    "codes": (
        """(int64[N] c) => (float[N] y) {
            y = ai.onnx.ml.LabelEncoder<keys_int64s = [3, 7], values_floats = [0.5, 2.0],
                default_float = 9.0>(c) }""",
        {"c": np.array([7, 4, 3])},
    ),
    "rows that are sorted and put back": (
        """(float[N,2] x, int64[N] n) => (float[N,2] y) <int64 zero = {0}, int64 one = {1}> {
            rows = Shape(n) lengths, order = TopK(n, rows) sorted = Gather(x, order) a = Tanh(sorted)
            count = Size(n) each = Range(zero, count, one) back = ScatterElements(n, order, each)
            y = Gather(a, back) }""",
        {"x": reals(4, 2), "n": np.array([2, 5, 1, 3])},
    ),
    "a sum of impossible events": (
        """(float[N,2] x) => (float[N,1] y) <int64[1] last = {1}> {
            l = Log(x) y = ReduceLogSumExp(l, last) }""",
        {"x": np.float32([[0, 0], [0, 2]])},
    ),
    "gaps and categories": (
        """(float[N,2] x, int64[N,1] c) => (float[N,2] y, float[N,1,3] hot) {
            y = ai.onnx.ml.Imputer<imputed_value_floats = [5.0, 6.0], replaced_value_float = nan>(x)
            hot = ai.onnx.ml.OneHotEncoder<cats_int64s = [3, 7, 1]>(c) }""",
        {"x": np.float32([[np.nan, 1], [2, np.nan]]), "c": np.array([[7], [2]])},
    ),
    "a function with an attribute": (
        """(float[N,3] x) => (float[N,3] y) { y = local.Twice<slope = 0.3>(x) }
        <domain: "local", opset_import: ["" : 18]> Twice <slope> (a) => (c) {
            b = LeakyRelu<alpha: float = @slope>(a) c = Add(b, b) }""",
        {"x": reals(2, 3)},
    ),
    "weights from the left": (
        "(float[N,3,4] x) => (float[N,2,4] y) { y = MatMul(w_2x3, x) }",
        {"x": reals(5, 3, 4)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_batch_gets_what_onnx_runtime_gives(file, name):
    text, inputs = CASES[name]
    model = ns.load(path := file(text))
    assert None not in model.network.input_axes.values()
    assert_same(model.run(inputs), in_runtime(path, inputs))


def test_functions_of_one_name_are_told_apart(tmp_path):
    function = '<domain: "local", opset_import: ["" : 18]> F (a) => (b) {{ b = {}(a) }}'.format
    text = "(float[N,3] x) => (float[N,3] y) { h = local.F(x) y = local.F(h) }"
    model = model_of(text + function("Abs") + function("Neg"))
    model.functions[1].overload = model.graph.node[0].overload = "other"
    (path := tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    np.testing.assert_array_equal(ns.load(path).predict(x := reals(2, 3)), abs(x))


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_older_opsets_keep_their_meanings(file, mode):
    text = f"""(float[N,2,3,4] x) => (float[N,2,6,3] y) <float[4] scales = {{1, 1, 2, 0.75}}> {{
        a = Softmax<axis = 2>(x) b = Clip<max = 0.1>(a) y = Resize<mode = "{mode}">(b, scales) }}"""
    inputs = {"x": reals(2, 2, 3, 4)}
    assert_same(ns.load(path := file(text, opset=10)).run(inputs), in_runtime(path, inputs))


@pytest.mark.parametrize("text", [KERAS_LOOP, TAGGER])
def test_a_loop_holds_only_the_product_with_its_state(file, text):
    loops = [x for x in in_order(ns.load(file(text)).predictor.program.roots) if isinstance(x, Loop)]
    assert {sum(isinstance(x.op, MatMul) for x in loop.body) for loop in loops} == {1}


@pytest.mark.parametrize(
    ("body", "x", "message"),
    [
        ("y = Identity(x)", 2**32 + 1, "4294967297, outside the range of int32"),
        ("y = Mul(x, x)", 2**16, "row 2: a result is outside the range of int32"),
        ("y = Add(x, x)", 2**30, "row 2: a result is outside the range of int32"),
        ("y = Div(x, x)", 0, "row 2: a result is outside the range of int32"),
        ("f = Cast<to = 1>(x) e = Exp(f) y = Cast<to = 7>(e)", 30, "row 2: a number is outside the range"),
        ("b = Cast<to = 2>(x) y = Cast<to = 7>(b)", 256, "row 2: a number is outside the range of uint8"),
        ("c = Constant<value_int = 5000000000>() y = Add(x, c)", 1, "must fit in 32 bits"),
        ("c = Constant<value_int = 70000>() d = Mul(c, c) y = Add(x, d)", 1, "outside the range of int32"),
        ("c = Constant<value_ints = [4, 5]>() y = Gather(c, x)", -3, "row 2: .* index -3"),
        ("c = Constant<value_ints = [4, 5]>() s = ReduceSum(x) y = Gather(c, s)", 1, "index 2"),
        ("u = Cast<to = 12>(x) y = Cast<to = 7>(u)", -1, "outside the range of uint32"),
        ("y = ReduceMean(x)", 2**24, "a product, mean or norm of integers passes"),
    ],
)
def test_integers_never_wrap(file, body, x, message):
    with pytest.raises(ns.NetsharpError, match=message):
        ns.load(file(f"(int64[N] x) => (int64[N] y) {{ {body} }}")).run({"x": np.array([1, x])})


class Mixture(torch.nn.Module):
    """Attention, a recurrence, and the shape arithmetic that PyTorch writes for them."""

    def __init__(self):
        super().__init__()
        self.image = torch.nn.Sequential(
            torch.nn.Conv2d(2, 4, 3, 2, 1, padding_mode="reflect"),
            torch.nn.GroupNorm(2, 4),
            torch.nn.ConvTranspose2d(4, 4, 2, 2, groups=2),
            torch.nn.Upsample(scale_factor=(1, 0.5), mode="bilinear"),
        )
        self.layer = torch.nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True)
        self.gru = torch.nn.GRU(4, 3, 2, batch_first=True)

    def forward(self, x):
        steps = self.image(x).view(x.size(0), 4, -1).transpose(1, 2)
        hidden = torch.full((steps.size(1),) * 2, -torch.inf).triu(1)
        return self.gru(self.layer(steps, hidden))[1][-1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("rows", "axes"), [(1, {}), (3, {}), (2, {0: "batch"})])
def test_pytorchs_export_takes_any_batch(tmp_path, rows, axes):
    torch.manual_seed(0)
    module, path, x = Mixture().eval(), tmp_path / "net.onnx", torch.randn(5, 2, 4, 6)
    torch.onnx.export(module, (x[:rows],), path, input_names=["x"], dynamic_axes={"x": axes}, dynamo=False)
    np.testing.assert_allclose(ns.load(path).predict(x.numpy()), module(x).detach(), atol=1e-5)
