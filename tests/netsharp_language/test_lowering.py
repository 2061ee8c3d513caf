import numpy as np
import pytest

from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import parse_script
from netsharp.graph import name_of, parameters, walk
from netsharp.graph.network import Layer, RandomStart

AUTOMATIC = "input X auto; hidden H auto from X all; output Y auto from H all;"
TWINS = """
input { Left [6]; Right [6]; }
hidden { A [4] tanh from Left all; B [4] rlinear from Right all; }
output Same [1] { from A all; from B all; }
"""
FORMULAS = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "linear": lambda x: x,
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(),
    "rlinear": lambda x: np.maximum(x, 0),
    "square": np.square,
    "sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
    "srlinear": lambda x: np.log1p(np.exp(x)),
    "abs": np.abs,
    "tanh": np.tanh,
    "brlinear": lambda x: np.clip(x, 0, 1),
}


def literal(array):
    return str(np.ravel(array).tolist())


@pytest.mark.parametrize(
    ("sizes", "count"),
    [((5, 100, 1), 701), ((4, 100, 3), 803), ((6, 100, 1), 801), ((3, 1, 1), 6), ((784, 100, 10), 79_510)],
)
def test_published_parameter_counts(sizes, count):
    network = parse_script(
        "input X {}; hidden H {} from X all; output Y {} from H all;".format(*sizes)
    ).lower()
    assert network.parameter_count == sum(layer.parameters for layer in network.layers) == count


@pytest.mark.parametrize("function", FORMULAS)
def test_function(forward, function):
    x = np.array([-2, 0, 0.25, 3])
    text = f"input X [4]; output Y [2, 2] {function} from X all {{ Weights = {literal(np.eye(4))}; }}"
    network = parse_script(text).lower()
    np.testing.assert_allclose(forward(network, [x])[0], FORMULAS[function](x), rtol=1e-5)
    assert network.logits in walk([network.output])


def test_inputs_bundles_and_skip_connections_against_numpy(forward):
    rng = np.random.default_rng(0)
    ah, hy, by, by_again, h_bias = (rng.normal(size=s) for s in [(3, 4), (2, 3), (2, 5), (2, 5), 3])
    network = parse_script(f"""
        output Y [2] linear {{
          from H all {{ Weights = {literal(hy)}; }}
          from B all {{ Weights = {literal(by)}; }}
          from B all {{ Weights = {literal(by_again)}; }};
        }};
        hidden H [3] tanh {{ from A all {{ Weights = {literal(ah)}; }} Biases = {literal(h_bias)}; }}
        input B auto;
        input A [2, 2];
    """).lower(features=9, targets=2)
    rows = rng.normal(size=(7, 9))
    expected = np.tanh(rows[:, 5:] @ ah.T + h_bias) @ hy.T + rows[:, :5] @ (by + by_again).T
    np.testing.assert_allclose(forward(network, rows), expected, atol=1e-5)
    assert network.layers == (
        Layer("B", (5,), 0),
        Layer("A", (2, 2), 0),
        Layer("H", (3,), 15, "tanh", ("A",), 12),
        Layer("Y", (2,), 28, "linear", ("H", "B", "B"), 26),
    )
    assert network.starts["Y.biases"] == RandomStart(13, 2, "linear", is_bias=True)
    assert network.features in walk([network.output])


def test_the_graph_keeps_names_and_source():
    network = parse_script(AUTOMATIC).lower(features=3, classes=4)
    nodes = walk([network.output])
    assert [node.label for node in nodes if node.label] == ["X", "H", "Y"]
    assert network.features in nodes
    assert {name_of(leaf) for leaf in parameters(nodes)} == set(network.starts)
    assert network.source == AUTOMATIC


@pytest.mark.parametrize(
    ("output", "sizes", "nodes", "function"),
    [
        ("auto", {"classes": 2}, 1, "sigmoid"),
        ("auto softmax", {"classes": 2}, 2, "softmax"),
        ("[2]", {"classes": 2}, 2, "softmax"),
        ("auto", {"classes": 3}, 3, "softmax"),
        ("auto sigmoid", {"classes": 3}, 3, "sigmoid"),
        ("auto", {"targets": 1}, 1, "linear"),
        ("auto", {"targets": 3}, 3, "linear"),
        ("[1]", {}, 1, "sigmoid"),
        ("[5]", {}, 5, "softmax"),
    ],
)
def test_automatic_sizes_and_default_functions(output, sizes, nodes, function):
    script = parse_script(f"input X auto; hidden H auto from X all; output Y {output} from H all;")
    layers = [(layer.nodes, layer.activation) for layer in script.lower(features=7, **sizes).layers]
    assert layers == [(7, None), (100, "sigmoid"), (nodes, function)]


@pytest.mark.parametrize(
    ("inputs", "output", "sizes", "message"),
    [
        ("X [28, 28];", "[3]", {"features": 64}, "`X` has 784 nodes, but the data has 64 features"),
        ("X [2]; Z [3];", "[3]", {"features": 6}, "2 + 3 = 5 nodes, but the data has 6 features"),
        ("X auto; Z [3];", "[3]", {"features": 3}, "no features are left for `X`"),
        ("X [2];", "[10]", {"classes": 3}, "`Y` has 10 nodes, but the data has 3 classes"),
        ("X [2];", "[1]", {"classes": 3}, "`Y` has 1 node, but the data has 3 classes"),
        ("X [2];", "[2]", {"targets": 1}, "2 nodes, but the data has 1 target"),
        ("X [2];", "auto softmax", {"targets": 1}, "always gives 1"),
        ("X auto;", "[3]", {}, "number of features"),
        ("X [2];", "auto", {}, "number of classes or targets"),
        ("X auto;", "[30000]", {"features": 30_000}, "over the limit of 250,000,000"),
    ],
)
def test_a_script_that_does_not_fit(errors_of, inputs, output, sizes, message):
    (error,) = errors_of(f"input {{ {inputs} }} output Y {output} from X all;", **sizes)
    assert message in str(error)


def test_given_weights_are_counted_once_the_data_is_known(errors_of):
    text = "input X auto; output Y [1] from X all { Weights = [1, 2]; }"
    assert parse_script(text).lower(features=2).parameter_count == 3
    assert "needs 3 weights, but this tuple has 2" in errors_of(text, features=3)[0].message


@pytest.mark.parametrize(
    "sizes", [{"features": 0, "classes": 2}, {"features": 2, "classes": 2, "targets": 1}]
)
def test_impossible_counts(sizes):
    with pytest.raises(NetsharpError, match=r"at least 1|not both"):
        parse_script(AUTOMATIC).lower(**sizes)


@pytest.mark.parametrize(
    ("shares", "counts"),
    [
        ("", [28, 28]),
        ("share { A, B }", [28, 0]),
        ("share { B, A }", [28, 0]),
        ("share { Left => A, Right => B }", [28, 4]),
        ("share { 1 => A, 1 => B }", [28, 24]),
        ("share { Left => A, Right => B } share { 1 => B, 1 => A }; share { A, B }", [28, 0]),
    ],
)
def test_sharing_counts_parameters_once(shares, counts):
    network = parse_script(TWINS + shares).lower()
    assert [layer.parameters for layer in network.layers] == [0, 0, *counts, 9]
    assert network.parameter_count == sum(counts) + 9


def test_overlapping_shares_merge_and_take_the_given_values(forward):
    text = """
        input X [1];
        hidden { A [1] linear from X all; B [1] linear from A all; C [1] linear from B all; }
        output Y [1] linear { Biases = [1]; from C all { Weights = [2]; } }
        share { A, B } share { C, Y } share { B, C }
    """
    network = parse_script(text).lower()
    assert network.parameter_count == 2
    assert forward(network, [[1]]).item() == 31


def test_unused_layers_are_warned_of_and_left_out():
    script = parse_script("input { X [2]; Z [3]; } hidden Spare [4] from Z all; output Y [1] from X all;")
    assert [str(warning).splitlines()[0] for warning in script.warnings] == [
        "warning[N050]: `Z` does not reach the output, so its features are ignored",
        "warning[N050]: `Spare` does not reach the output, so it is left out",
    ]
    assert [layer.name for layer in script.lower(features=5).layers] == ["X", "Z", "Y"]
