"""Finding the batch, and axes whose sizes are open."""

import numpy as np
import onnx
import pytest
from onnx_files.writing import DENSE, TAGGER, assert_same, in_runtime, reals

import netsharp as ns
from netsharp.graph.padding import STEPS

pytestmark = pytest.mark.usefixtures("uncompiled")
FLAT = """(float[{0},2,3] x) => (float[{0},4] y) <int64[2] shape = {{{0}, {1}}}> {{
    f = Reshape(x, shape) y = MatMul(f, w_6x4) }}"""


@pytest.mark.parametrize(("rows", "rest"), [(1, 6), (1, -1), (2, 6), (6, -1)])
def test_a_fixed_batch_takes_any_number_of_rows(file, rows, rest):
    x, model = reals(12, 2, 3), ns.load(path := file(FLAT.format(rows, rest)))
    wanted = np.concatenate([in_runtime(path, {"x": part})["y"] for part in np.split(x, 12 // rows)])
    assert_same(model.run({"x": x[:7]}), {"y": wanted[:7]})
    assert model.predict(x[:0]).shape == (0, 4) and not model.notes


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis = 0>(x)",
        "m = ReduceMean<keepdims = 1>(x, first) y = Sub(x, m)",
        "n = Shape<end = 1>(x) f = Cast<to = 1>(n) y = Div(x, f)",
        "n = Shape<end = 1>(x) p = Slice(w_40x3, first, n) y = Add(x, p)",
        "t = Transpose(x) s = MatMul(x, t) y = MatMul(s, x)",
        "y = CumSum(x, zero)",
        "m = ReduceMin(x) c = Constant<value_float = 0.0>() n = Min(m, c) y = Sub(x, n)",
        "m = ReduceMax(x, first) c = Constant<value_float = 1.0>() n = Max(m, c) y = Div(x, n)",
        "e = Constant<value_ints = [4]>() y = Slice(x, first, e, first)",
        "n = Shape(x) e = Shape<start = 1>(x) s = Concat<axis = 0>(n, e) f = Cast<to = 1>(s) y = Div(x, f)",
    ],
)
def test_rows_that_depend_on_each_other_stay_together(file, body):
    path = file(f"(float[N,3] x) => (float[N,3] y) <int64[1] first = {{0}}, int64 zero = {{0}}> {{ {body} }}")
    model, x = ns.load(path), reals(5, 3)
    assert_same(model.run({"x": x}), in_runtime(path, {"x": x}))
    assert "a row here is the whole of each input" in model.notes[0]
    with pytest.raises(ns.NetsharpError, match=r"takes \"x\" \(float32 \[rows, any, 3\]\)"):
        model.predict(x)


@pytest.mark.parametrize("batch", ["N", 1])
@pytest.mark.parametrize("layers", [1, 2])
def test_a_state_has_its_batch_second(file, batch, layers):
    direction = ["forward", "bidirectional"][layers - 1]
    text = f"""(float[{batch},4,3] x, float[{layers},{batch},2] h0) => (float[{layers},{batch},2] hidden) {{
        t = Transpose<perm = [1, 0, 2]>(x)
        y, hidden = RNN<hidden_size = 2, direction = "{direction}">
            (t, w_{layers}x2x3, r_{layers}x2x2, , , h0) }}"""
    model, inputs = ns.load(file(text)), {"x": reals(2, 4, 3), "h0": reals(layers, 2, 2)}
    wanted = in_runtime(file(text.replace(f"[{batch},4", "[N,4").replace(f",{batch},2]", ",N,2]")), inputs)
    assert_same(model.run(inputs), wanted)
    np.testing.assert_allclose(
        model.run((inputs["x"], inputs["h0"].swapaxes(0, 1)))["hidden"].swapaxes(0, 1), wanted["hidden"], 1e-4
    )
    with pytest.raises(
        ns.NetsharpError, match=rf"is of shape \[2, 2\], but the file takes \[{layers}, rows, 2\]"
    ):
        model.run(inputs | {"h0": reals(2, 2)})


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ("[M,2]", "s = Constant<value_ints = [-1, 2]>() y = Reshape(x, s)"),
        ("[N]", "a = Constant<value_ints = [1, 2]>() m = ReduceMax(x, a) y = Squeeze(m)"),
        ("[3,N,2]", "y = Transpose<perm = [1, 0, 2]>(x)"),
    ],
)
def test_an_output_keeps_the_files_layout(file, shape, body):
    model, inputs = (
        ns.load(path := file(f"(float[N,3,2] x) => (float{shape} y) {{ {body} }}")),
        {"x": reals(4, 3, 2)},
    )
    assert_same(model.run(inputs), in_runtime(path, inputs))
    assert len(model.run(inputs["x"])["y"]) == 4


@pytest.mark.parametrize(
    "body",
    [
        "z = ConstantOfShape(whole) y = Add(z, x)",
        "t = Expand(t_1x3, whole) y = Concat<axis = 1>(t, x)",
        "m = ReduceMax(x, last) y = Expand(m, whole)",
    ],
)
def test_constants_for_a_fixed_batch_serve_any_number_of_rows(file, body):
    constants = "<int64[2] whole = {4, 3}, int64[1] last = {1}>"
    path = file(f"(float[4,3] i) => (float[4,M] y) {constants} {{ x = MatMul(i, w_3x3) {body} }}")
    model, x = ns.load(path), reals(4, 3)
    assert_same(model.run({"i": x[:3]}), {"y": in_runtime(path, {"i": x})["y"][:3]})


def test_an_output_that_all_rows_share_comes_once(file):
    path = file("(float[N,2] x, float s) => (float[N,2] y, float c) { y = Mul(x, s) c = Neg(s) }")
    inputs = {"x": reals(3, 2), "s": np.array(2, np.float32)}
    assert_same(ns.load(path).run(inputs), in_runtime(path, inputs))


def test_an_input_may_be_empty(file):
    path = file("(float[N,0] a, float[N,2] x) => (float[N,2] y) { y = Relu(x) }")
    inputs = {"a": reals(3, 0), "x": reals(3, 2)}
    assert_same(ns.load(path).run(inputs), in_runtime(path, inputs))


def test_a_squeeze_of_every_axis_keeps_the_open_ones(file):
    model = ns.load(file("(float[N,steps,1] x) => (float[N,steps] y) { y = Squeeze(x) }"))
    for steps in (1, 3):
        np.testing.assert_array_equal(model.predict(x := reals(2, steps, 1)), x[..., 0])


def test_open_axes_are_apart_even_if_each_is_called_a_question_mark(file):
    path = file("(float[N,h,w] x) => (float[N,h,2] y) { y = MatMul(x, w_32x2) }")
    assert ns.load(path).schema.outputs[0].shape == (STEPS, 2)
    model = onnx.load(path)
    for axis in model.graph.input[0].type.tensor_type.shape.dim[1:]:
        axis.dim_param = "?"
    onnx.save(model, path)
    assert ns.load(path, sizes="x_1=5,x_2=32").predict(reals(3, 5, 32)).shape == (3, 5, 2)


def test_open_axes_take_any_size(file):
    model = ns.load(path := file(TAGGER))
    assert repr(model).endswith('"tokens" (int32 [rows, any]) to "tags" (float32 [rows, any, 3])>')
    for shape in [(2, 5), (1, 1), (3, 40), (2, 5)]:
        inputs = {"tokens": np.arange(np.prod(shape)).reshape(shape) % 9}
        assert_same(model.run(inputs), in_runtime(path, inputs))
    with pytest.raises(ns.NetsharpError, match=r"row 1: .* index 9"):
        model.run({"tokens": [[1, 9]]})


def test_saving_asks_for_the_sizes(file, tmp_path):
    path, saved, inputs = file(TAGGER), tmp_path / "net.netsharp", {"tokens": np.ones((2, 6), np.int64)}
    with pytest.raises(ns.NetsharpError, match=r'leaves the size of "steps" open.*sizes="steps=32"'):
        ns.load(path).save(saved)
    with pytest.raises(ns.NetsharpError, match=r'names "time", but its open axes are "batch", "steps"'):
        ns.load(path, sizes={"time": 6})
    with pytest.raises(ns.NetsharpError, match="needs a size for each name"):
        ns.load(path, sizes="steps=0")
    ns.load(path, sizes={"steps": 6}).save(saved)
    assert_same(ns.load(saved).run(inputs), in_runtime(path, inputs))


def test_a_size_that_no_trial_finds_is_asked_for(file):
    path = file("(float[N,width] x) => (float[N,2] y) { y = MatMul(x, w_7x2) }")
    with pytest.raises(ns.NetsharpError, match=r'cannot multiply.*"width".*sizes'):
        ns.load(path)
    assert ns.load(path, sizes="width=7").predict(reals(3, 7)).shape == (3, 2)


def test_any_value_can_be_the_output(file):
    path, x = file(DENSE), reals(3, 4)
    assert ns.load(path, output="r").predict(x).shape == (3, 5)
    with pytest.raises(ns.NetsharpError, match='its outputs are "y"'):
        ns.load(path, output=1)
