import numpy as np
import pytest

from netsharp.brainscript import run
from netsharp.frontends.diagnostics import ScriptError


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("v = 1 + 2 * 3 - -4 / 2 ** 2", 3),
        ("v = (3*2:5)[0] + 7 % 4", 9),
        ("v = { a = b + 1 ; b = c }.a ; c = 2", 3),
        ("v = [ a = 1\n b = a +\n 1 ].b // remark's\n /* x = ( */ # {", 2),
        ("f (x, gain = 10) = x * gain ; v = f (1) + f {2, gain = 3}", 16),
        ("F {n} = x => x + n ; v = (F {1} >> (x => x * 2)) (3) + (F {1} << (x => x * 2)) (3)", 15),
        ("a = (1:2):3:(4:5) ; v = Length (a) * 10 + a[3] + 7[0]", 61),
        ("a = array [1..3] (i => i * i) ; v = a[3]", 9),
        ("a[i:0..9] = if i < 2 then i else a[i-1] + a[i-2] ; v = a[9]", 34),
        ("F (n) = if n == 0 then 0 else 1 + F (n - 1) ; v = F (300)", 300),
        ("v = if !false && 'a' + \"b\" == 'ab' || Fail ('no') then 1 else Fail ('no')", 1),
        ("f (unused) = 2 ; v = f (nothing)", 2),
        ("v = ({ a = 1 ; b = 2 } with { b = 5 }).b", 5),
        ("v = LayerStack {3, i => x => x * 10 + i} (1)", 1012),
        ("v = Parallel ((Identity : (x => -x)), r => r[0] * r[1]) (3)", -9),
        ("v = Max (Mod (7, 4), IntDiv (9, 2)) + Floor (2.5) + Length (Repeat (3, 1:2))", 12),
        ("v = Min (Ceil (-2.5), 0) * 100 + Round (2.5) * 10 + Mod (-7, 4) - IntDiv (-9, 2)", -169),
        ("v = if IsArray (1:2) && IsDouble (1) && IsBool (true) && !IsDouble (true) then 1 else 0", 1),
        ("v = if BS.Constants.IsNone (None) then Input {(3:4)}.dim else 0", 12),
    ],
)
def test_expressions(nodes_of, text, number):
    assert nodes_of(f"{text}\nshown = Constant (v)")["shown"].value == number


def test_variables_includes_and_typed_members_reach_the_network(folder):
    (folder / "macros.bs").write_text("Wide {k} = DenseLayer {k * $n$, init = '$start$'}\nsize$n$ = $n$0")
    members = 'Train=[BrainScriptNetworkBuilder=[include "macros.bs"\nh = Wide {size2} (x)]]'
    run("c.cntk", "command=Train:Dump", "n=2", "start=heNormal", members)
    assert "h = Dense" in (dump := (folder / "out" / "net.__AllNodes__.txt").read_text())
    assert "Parameter [40 x 2]" in dump


def test_nodes_are_named_by_their_paths(nodes_of):
    nodes = nodes_of(
        "same = x ; x = Input {2} ; F (v) = { h = ReLU (v) ; z = Tanh (h) ; idle = Exp (h) }\n"
        "out = F (x) ; z = out.z + out.h ; parts = (Abs (x) : Abs (z)) ; outputNodes = (out.z)"
    )
    assert sorted(nodes) == ["out.h", "out.z", "parts[0]", "parts[1]", "same", "x", "z"]
    assert nodes["same"].name == "x"


X = np.arange(12.0).reshape(1, 3, 4) - 5  # [4 x 3 x 1] in BrainScript


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x * 2 - 1 / Constant (4) .* x / 2", X * 2 - X / 8),
        ("x + ConstantFromString ('1\n2\n3\n4')", X + np.arange(1, 5)),
        ("ParameterTensor {(2:12), initValue = 1} * x", [6, 6]),
        ("Parameter {2, 4, initFromLiteral = '1 0 0 0\n0 0 0 2'} * x", X[..., [0, 3]] * [1, 2]),
        ("TransposeTimes (ConstantTensor (1, (4:1)), x)", X.sum(2, keepdims=True)),
        ("Parameter {2, (4:3:1), initValue = 1} * x", [6, 6]),
        ("x + Parameter {0, 1, initValue = 2}", X + 2),
        ("ReduceSum (x, axis = 2)", X.sum(1, keepdims=True)),
        ("ReduceMax (x)", 6),
        ("Softmax (x, axis = 1)", np.exp(X) / np.exp(X).sum(2, keepdims=True)),
        ("Splice (x : -x, axis = 3)", np.concatenate([X, -X])),
        ("Slice (1, 3, x, axis = 2)", X[:, 1:3]),
        ("RowRepeat (RowSlice (1, 1, x), 2)", X[..., [1, 1]]),
        ("Transpose (x)", X.swapaxes(1, 2)),
        ("SplitDimension (x, 1, 2)", X.reshape(1, 3, 2, 2)),
        ("FlattenDimensions (x, 1, 2)", X.reshape(1, 12)),
        ("Clip (-1, 2, x) .* (x != 0)", X.clip(-1, 2)),
        ("MaxPoolingLayer {(2:3), stride = (2:1)} (x)", [[[4, 6]]]),
        ("MaxPooling (x, 2, 3, 2, 1) - AveragePooling (x, 2, 3, 2, 1)", [[[4.5, 4.5]]]),
        ("Floor (x / 2)", X // 2),
        ("AveragePoolingLayer {(3:3), stride = 3, lowerPad = (2:0)} (x)", [[[-1, 1]]]),
        ("Convolution (ConstantTensor (1, (2:12)), x, (4:3:1), autoPadding = false)", [[[6]], [[6]]]),
        ("ConvolutionalLayer {2, (3:1), init = 'zero', initBias = 7} (x)", np.full((2, 3, 2), 7)),
        ("Convolution (ConstantTensor (2, (1:1)), x, (1:1:1), transpose = false)", 2 * X),
        (
            "ConvolutionTranspose (ConstantTensor (1, (1:2)), x, (2:1:1), stride = (2:1:1), "
            "autoPadding = false, lowerPad = (1:0:0))",
            X.repeat(2, 2)[..., 1:],
        ),
        (
            "DeconvLayer {2, (5:5), 1, lowerPad = (2:2:0), upperPad = (2:2:0), init = 'zero'} (x)",
            np.zeros((2, 3, 4)),
        ),
        (
            "MaxUnpoolingLayer {(3:3), stride = 3, lowerPad = (2:0)} (ConstantTensor (1, (2:1:1)) .* "
            "ReduceMax (x), x)",
            6 * np.isin(X, [3, 6]),
        ),
        ("Sinh (x) - Cosh (x / 9)", np.sinh(X) - np.cosh(X / 9)),
        ("LayerNormalizationLayer {} (x)", (X - X.mean()) / X.std()),
    ],
)
def test_the_library_counts_axes_from_the_fastest(nodes_of, value_of, text, expected):
    (value,) = value_of(nodes_of(f"x = Input {{(4:3:1)}} ; v = {text}")["v"], x=X)
    np.testing.assert_allclose(value, np.float32(expected), 1e-5, strict=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SquareError (y, p)", 0.08 + 0.72),
        ("Sqrt (SquareError (y, p))", 0.8**0.5),
        ("Logistic (y, p)", -2 * np.log(0.8 * 0.4)),
        ("CrossEntropy (y, p)", -np.log(0.8 * 0.4)),
        ("CrossEntropyWithSoftmax (y, Log (p))", -np.log(0.8 * 0.4)),
        ("ClassificationError (y, Pass (p))", 1),
        ("ClassificationError (y, Pass (p), topN = 2)", 0),
    ],
)
def test_a_criterion_is_one_sum_for_the_minibatch(nodes_of, value_of, text, expected):
    node = nodes_of(f"y = Input {{2}} ; x = Input {{2}} ; p = Pass (x) ; v = {text}")["v"]
    assert value_of(node, y=np.eye(2), x=[[0.8, 0.2], [0.6, 0.4]]) == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize(
    ("text", "deviation"),
    [
        ("Parameter {50, 200}", 0.05 / 3**0.5),
        ("Parameter {50, 200, init = 'gaussian', initValueScale = 3}", 0.6 / 200**0.5),
        ("Parameter {50, 200, init = 'normal', initValueScale = 0.01}", 0.01),
        ("Parameter {50, 200, init = 'uniform1'}", 1 / 3**0.5),
        ("LinearLayer {50} (Input {200})", (2 / 250) ** 0.5),
        ("ConvolutionalLayer {30, (3:3), init = 'heNormal'} (Input {(5:5:40)})", (2 / 360) ** 0.5),
    ],
)
def test_starting_weights(nodes_of, text, deviation):
    weights = nodes_of(f"v = {text} + 0")["v"].parameters[0]
    assert weights.value.std() == pytest.approx(deviation, 0.03)


def test_a_layer_that_is_applied_twice_shares_its_weights(nodes_of):
    nodes = nodes_of(
        "x = Input {2} ; f = LinearLayer {2} ; F {} = LinearLayer {2} ; a = f (f (x)) ; b = F {} (F {} (x))"
    )
    assert (len(nodes["a"].parameters), len(nodes["b"].parameters)) == (2, 4)


def test_one_run_shows_each_independent_mistake_once(refusal):
    assert refusal("h = DenseLayer {8,", "other = 1 / 0\n F (v) = Tanh (w)\n h = F (x) + DenseLayer {8,") == (
        "error[N021]: `1 / 0` has no finite value\n"
        "  c.cntk:9:17 |         other = 1 / 0\n"
        "              |                 ^^^^^\n\n"
        "error[N011]: nothing is named `w`\n"
        "  c.cntk:10:16 |  F (v) = Tanh (w)\n"
        "               |                ^\n"
        "note: in `F`, which is called at c.cntk:11"
    )


@pytest.mark.parametrize(
    ("text", "code", "marked", "message"),
    [
        ("v = 1 \u2013 2", 1, "\u2013", "write `-` instead"),
        ("v = 3x", 1, "3x", "neither a number nor a name"),
        ("v = 1 w = 2", 2, "w", "put `;`"),
        ("v = (1, 2)", 2, ",", "put `:` between items"),
        ("v = if true then 1", 2, "}", "expected `else`"),
        ("v = new ComputationNode {}", 4, "ComputationNode", "not supported"),
        ("v = Shift (1, x)", 4, "Shift", "not supported"),
        ("v = 1 ; v = 2", 10, "v", "defined twice"),
        ("v = Relu (x)", 13, "Relu", "did you mean `ReLU`?"),
        ("v = { long = 1 }.lung", 11, "lung", "did you mean `long`?"),
        ("v = DenseLayer {3, ReLU}", 14, "DenseLayer {3, ReLU}", "as in `activation = ...`"),
        ("v = DenseLayer {3, activaton = ReLU}", 14, "activaton", "did you mean `activation`?"),
        ("v = w ; w = v", 15, "w", "depends on itself"),
        ("v = ReLU (LinearLayer {3})", 20, "LinearLayer {3}", "apply it to its input"),
        ("v = LinearLayer {2.5}", 20, "2.5", "whole numbers"),
        ("v = x / x", 20, "x / x", "ElementDivide"),
        ("v = if x then 1 else 2", 20, "x", "found a node of [4 x 3]"),
        ("v = CrossEntropyWithSoftmax (ReLU (x), x)", 20, "CrossEntropyWithSoftmax (ReLU (x), x)", "swap"),
        ("v = Parameter {2, 5} * x", 30, "Parameter {2, 5} * x", "cannot multiply [2 x 5] by [4 x 3]"),
        ("v = x + Input {3}", 30, "x + Input {3}", "[4 x 3] and [3] do not fit"),
        ("v = NewReshape (x, (5:2))", 30, "NewReshape (x, (5:2))", "12 values do not fill the shape [5 x 2]"),
        ("v = (1:2)[2]", 30, "2", "runs from 0 to 1"),
        (
            "v = Sequential (ReLU : MaxPoolingLayer {(5:5)}) (x)",
            34,
            "MaxPoolingLayer {(5:5)}",
            "does not fit",
        ),
    ],
)
def test_mistakes(nodes_of, text, code, marked, message):
    with pytest.raises(ScriptError) as caught:
        nodes_of(f"x = Input {{(4:3)}}\n{text}")
    (error,) = caught.value.diagnostics
    assert (error.code, error.excerpt.marked) == (f"N{code:03}", marked) and message in str(error)


@pytest.mark.parametrize("window", ["1:3", "2:2", "4:1"])
@pytest.mark.parametrize("padding", ["true", "false", "(false:true)"])
def test_a_fixed_even_kernel_is_a_pool_with_the_convolutions_values(nodes_of, value_of, window, padding):
    nodes = nodes_of(
        f"""x = Input {{(4:3:1)}}
        F (rate) = Convolution (ParameterTensor {{({window}:1:1), initValue = 0.3,
            learningRateMultiplier = rate}}, x, ({window}), autoPadding = {padding})
        fixed = F (0) ; learned = F (1)"""
    )
    assert [nodes[name].op_name for name in ("fixed", "learned")] == ["ElementTimes", "Convolution"]
    np.testing.assert_allclose(value_of(nodes["fixed"], x=X), value_of(nodes["learned"], x=X), atol=1e-5)
