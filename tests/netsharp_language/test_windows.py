import random
from textwrap import dedent

import numpy as np
import pytest
from netsharp_language.literal_windows import WindowBundle, random_bundle

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.frontends.netsharp import ScriptError, parse_script
from netsharp.graph.network import RandomStart

T, F = True, False
POOLS = ["max pool", "mean pool", "response norm"]
DEPTHWISE = {"MapCount": 10, "Sharing": [F, T, T]}
# fmt: off
PUBLISHED = [  # kind, InputShape, KernelShape, Stride, others, inferred shape, nodes, weights
    ("convolve", [28, 28], [5, 5], [2, 2], {"MapCount": 5}, (5, 12, 12), 720, 130),
    ("convolve", [28, 28], [5, 5], [2, 2], {"MapCount": 5, "UpperPad": [1, 1]}, (5, 13, 13), 845, 130),
    ("convolve", [28, 28], [5, 5], [1, 1], {"MapCount": 6, "Padding": T}, (6, 28, 28), 4704, 156),
    ("convolve", [5, 12, 12], [1, 5, 5], [1, 2, 2], DEPTHWISE, (50, 4, 4), 800, 1300),
    ("convolve", [5, 12, 12], [1, 5, 5], [1, 2, 2], {"MapCount": 10}, (50, 4, 4), 800, 260),
    ("convolve", [5, 13, 13], [1, 5, 5], [1, 2, 2], DEPTHWISE, (50, 5, 5), 1250, 1300),
    ("convolve", [6, 14, 14], [6, 5, 5], [1, 1, 1], {"MapCount": 16}, (16, 10, 10), 1600, 2416),
    ("convolve", [3, 50, 50], [3, 5, 5], [1, 2, 2], {"MapCount": 48, "LowerPad": [0, 1, 1]},
     (48, 24, 24), 27648, 3648),
    ("convolve", [35], [7], [2], {"MapCount": 7}, (7, 15), 105, 56),
    ("convolve", [3, 8, 8], [3, 3, 3], [1, 1, 1], {"MapCount": 4, "Padding": [F, T, T]}, (4, 8, 8), 256, 112),
    ("convolve", [3, 8, 8], [3, 3, 3], [1, 1, 1], {"MapCount": 4, "Padding": T}, (4, 3, 8, 8), 768, 112),
    ("convolve", [8, 8], [3, 3], [1, 1], {"MapCount": 2, "Sharing": F}, (2, 6, 6), 72, 720),
    ("convolve", [6, 6], [3, 3], [1, 1], {"MapCount": [2, 3]}, (8, 12), 96, 60),
    ("max pool", [64, 23, 23], [1, 2, 2], [1, 2, 2], {"Padding": T}, (64, 12, 12), 9216, 0),
    ("max pool", [5, 24, 24], [1, 2, 2], [1, 2, 2], {}, (5, 12, 12), 720, 0),
    ("response norm", [5, 12, 12], [1, 3, 3], [1, 1, 1], {"Alpha": 1, "Beta": 1}, (5, 10, 10), 500, 0),
]
# fmt: on


def published(row):
    kind, shape, kernel, stride, others = PUBLISHED[row - 1][:5]
    return WindowBundle(kind, {"InputShape": shape, "KernelShape": kernel, "Stride": stride, **others})


def alone(bundle, size="auto"):
    return parse_script(f"input X [{bundle.sources}]; output Y {size} linear from X {bundle}").lower()


def with_weights(bundle, weights):
    return WindowBundle(
        bundle.kind, bundle.written | {"Weights": weights.tolist()} if len(weights) else bundle.written
    )


@pytest.mark.parametrize("row", range(1, len(PUBLISHED) + 1))
def test_published_sizes(row):
    bundle, (shape, nodes, weights) = published(row), PUBLISHED[row - 1][5:]
    layer = alone(bundle).layers[-1]
    assert (layer.shape, layer.nodes, layer.parameters) == (shape, nodes, weights)
    assert layer.multiply_adds == (nodes * bundle.cells if weights else 0)
    assert alone(bundle, [nodes]).parameter_count == weights
    assert (bundle.nodes, bundle.weight_count) == (nodes, weights)


def test_the_published_convolutional_net():
    network = parse_script(f"""
        input X [28, 28];
        hidden {{ A [5, 12, 12] from X {published(1)} B [50, 4, 4] from A {published(4)} }}
        hidden H [100] from B all;
        output Y [10] from H all;
    """).lower()
    assert [layer.parameters for layer in network.layers] == [0, 130, 1300, 80_100, 1010]
    assert network.parameter_count == 82_540


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "padding", "count", "first"),
    [
        (28, 5, 2, F, 12, 0),
        (10, 3, 3, F, 3, 0),
        (11, 3, 3, F, 3, 1),
        (9, 4, 3, F, 2, 1),
        (28, 5, 2, T, 14, -2),
        (10, 3, 3, T, 4, -1),
        (9, 3, 3, T, 3, 0),
        (5, 2, 2, T, 3, 0),
        (6, 4, 1, T, 6, -1),
    ],
)
def test_window_placement(forward, size, kernel, stride, padding, count, first):
    first_cell = [1] + [0] * kernel
    written = {"InputShape": [size], "KernelShape": [kernel], "Stride": [stride], "Padding": padding}
    found = forward(alone(WindowBundle("convolve", written | {"Weights": first_cell})), [np.arange(size) + 1])
    assert found[0].tolist() == [max(0, first + n * stride + 1) for n in range(count)]


NEIGHBOURS = {"InputShape": [4], "KernelShape": [3], "Padding": T}
NORM = NEIGHBOURS | {"Alpha": 1, "Beta": 0.5}


@pytest.mark.parametrize(
    ("kind", "written", "row", "expected"),
    [
        (
            "convolve",
            {"InputShape": [2, 3], "KernelShape": [1, 2], "Sharing": [F, T], "MapCount": 2}
            | {"Weights": [1, 0, 0, 0, 1, 0, 1, 1, 10, 1, -1, 0.5]},
            [1, 2, 3, 4, 5, 6],
            [1, 2, 5, 6, 13, 15, -0.5, -0.5],
        ),
        ("max pool", NEIGHBOURS, [-1, -2, -3, -4], [-1, -1, -2, -3]),
        ("mean pool", NEIGHBOURS, [-1, -2, -3, -4], [-1.5, -2, -3, -3.5]),
        ("response norm", NORM, [1, 2, 3, 4], [0.612372, 0.840168, 0.918559, 1.309307]),
        (
            "response norm",
            NORM | {"AvgOverFullKernel": F},
            [1, 2, 3, 4],
            [0.534522, 0.840168, 0.918559, 1.088662],
        ),
    ],
)
def test_published_values(forward, kind, written, row, expected):
    bundle = WindowBundle(kind, written)
    np.testing.assert_allclose(forward(alone(bundle), [row])[0], expected, atol=1e-6)
    np.testing.assert_allclose(
        bundle.compute(np.array([row]), written.get("Weights"))[0], expected, atol=1e-6
    )


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("kind", POOLS)
def test_random_pools_and_their_gradients(kind, seed):
    bundle, rng = random_bundle(random.Random(seed), kind), np.random.default_rng(seed)
    network = alone(bundle)
    rows, direction = rng.normal(size=(2, 2, bundle.sources))
    slopes = rng.normal(size=(2, bundle.nodes))
    (gradient,) = g.gradients(
        g.reduce_sum(network.output * g.batch_input("slopes", (bundle.nodes,))), [network.features]
    )
    values, gradient = evaluate([network.output, gradient], {"features": rows, "slopes": slopes}, np.float64)
    np.testing.assert_allclose(values, bundle.compute(rows), atol=1e-6)
    change = bundle.compute(rows + 1e-6 * direction) - bundle.compute(rows - 1e-6 * direction)
    assert (gradient * direction).sum() == pytest.approx((slopes * change).sum() / 2e-6, abs=1e-5)


def test_max_pool_gives_its_gradient_to_the_first_of_equal_cells():
    network = alone(WindowBundle("max pool", {"InputShape": [2, 2], "KernelShape": [2, 2]}))
    gradient = g.gradients(g.reduce_sum(network.output), [network.features])
    assert evaluate(gradient, {"features": np.array([[0, 7, 7, 7]])})[0].tolist() == [[0, 1, 0, 0]]


@pytest.mark.parametrize("seed", range(200))
def test_random_convolutions_and_their_gradients(weight_gradients, seed):
    """Two layers share the kernels, so that both uses must reach the gradient."""
    bundle, rng = random_bundle(random.Random(seed), "convolve"), np.random.default_rng(seed)
    weights = rng.normal(size=bundle.weight_count)
    copy = f"mean pool {{ InputShape = {bundle.nodes}; KernelShape = 1; }}"
    text = f"""
        input {{ L [{bundle.sources}]; R [{bundle.sources}]; }}
        hidden {{ A auto linear from L {bundle} B auto linear from R {with_weights(bundle, weights)} }}
        output Y auto linear {{ from A {copy} from B {copy} }}
        share {{ A, B }}
    """
    rows, slopes = rng.normal(size=(3, 2 * bundle.sources)), rng.normal(size=(3, bundle.nodes))
    values, gradients = weight_gradients(text, rows, slopes)
    halves = np.hsplit(rows, 2)
    np.testing.assert_allclose(values, sum(bundle.compute(half, weights) for half in halves), atol=1e-4)
    expected = sum(bundle.weight_gradient(half, slopes) for half in halves)
    np.testing.assert_allclose(gradients["A_Weights"], expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(60))
def test_random_stacks_with_functions_and_mixed_bundles(forward, seed):
    chance, rng = random.Random(seed), np.random.default_rng(seed)
    first = random_bundle(chance, "convolve")
    second = random_bundle(
        chance, chance.choice(["convolve", *POOLS]), [first.nodes] if first.nodes < 30 else None
    )
    first_weights, second_weights = (rng.normal(size=bundle.weight_count) for bundle in (first, second))
    bridge, biases = rng.normal(size=(second.sources, first.nodes)), rng.normal(size=second.sources)
    function = chance.choice(["tanh", "softmax"])
    network = parse_script(f"""
        input X [{first.sources}];
        hidden A auto {function} from X {with_weights(first, first_weights)}
        hidden Mixed auto abs {{
          from X {with_weights(first, first_weights)}
          from A max pool {{ InputShape = [{first.nodes}]; KernelShape = [1]; }}
        }}
        hidden B [{second.sources}] tanh {{
          Biases = {biases.tolist()};
          from Mixed all {{ Weights = {bridge.ravel().tolist()}; }}
        }}
        output Y auto linear {{
          Biases = {[2] * second.nodes};
          from B {with_weights(second, second_weights)}
          from X where (s, d) => s == 0 {{ Weights = {[3] * second.nodes}; }}
        }}
    """).lower()
    rows = rng.normal(size=(2, first.sources))
    sums = first.compute(rows, first_weights)
    a = np.tanh(sums) if function == "tanh" else np.exp(sums) / np.exp(sums).sum(axis=1, keepdims=True)
    b = np.tanh(abs(sums + a) @ bridge.T + biases)
    expected = second.compute(b, second_weights) + 2 + 3 * rows[:, :1]
    np.testing.assert_allclose(forward(network, rows), expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(40))
def test_incoming_axes_hold_one_kernel(seed):
    bundle = random_bundle(random.Random(seed), "convolve")
    kernel_numbers = np.arange(bundle.weight_count) // (bundle.cells + 1)
    network = alone(with_weights(bundle, kernel_numbers))
    weights, role = network.starts["Y.weights"], network.roles["Y.weights"]
    assert not np.ptp(weights, role.incoming_axes).any()
    assert weights.max(role.incoming_axes).size == len(set(kernel_numbers))
    assert (role.is_bias, network.roles["Y.kernel_biases"].is_bias) == (False, True)


def test_an_image_network_stays_in_its_natural_shapes():
    network = parse_script("""
        input X [3, 12, 12];
        hidden C auto rlinear from X convolve { KernelShape = [3, 3, 3]; MapCount = 8; }
        hidden P auto from C max pool { KernelShape = [1, 2, 2]; Stride = [1, 2, 2]; }
        hidden D auto from P convolve { KernelShape = [1, 3, 3]; MapCount = 2;
          Sharing = [false, true, true]; }
        output Y [2] from D all;
    """).lower()
    nodes = g.walk([network.output])
    shapes = {node.label: node.shape[1:] for node in nodes if node.label}
    assert shapes == {"X": (432,), "C": (8, 10, 10), "P": (8, 5, 5), "D": (8, 2, 3, 3), "Y": (2,)}
    operations = [type(node.op).__name__ for node in nodes]
    assert (operations.count("Convolve"), operations.count("Transpose")) == (2, 1)
    assert [len(node.op.slides) for node in nodes if node.label == "P"] == [2]
    assert [layer.activation for layer in network.layers[1:]] == ["rlinear", "linear", "sigmoid", "softmax"]
    assert network.starts["C.weights"] == RandomStart(27, 50, "rlinear")


def test_windows_wait_for_an_automatic_input(errors_of):
    text = """input X auto;
        hidden C auto from X convolve { KernelShape = [5]; MapCount = 2; }
        output Y auto from C max pool { KernelShape = [1, 4]; Stride = [1, 4]; }"""
    assert [layer.shape for layer in parse_script(text).lower(12, classes=4).layers] == [
        (12,),
        (2, 8),
        (2, 2),
    ]
    for sizes, code in [({"features": 4}, "N034"), ({"features": 12, "classes": 3}, "N040"), ({}, "N041")]:
        assert [error.code for error in errors_of(text, **sizes)] == [code]


def test_a_wrong_size_shows_the_arithmetic_and_is_blamed_once(errors_of):
    text = dedent("""\
        input X [35];
        hidden C1 [7, 23] from X convolve { KernelShape = [7]; Stride = [2]; MapCount = 7; }
        hidden P auto from C1 max pool { InputShape = [7, 15]; KernelShape = [1, 3]; }
        output Y [2] from P all;""")
    assert str(ScriptError(errors_of(text))).splitlines() == [
        "error[N030]: these windows give [7, 15], 105 nodes, but `C1` declares 161",
        f"  net.nn:2:26 | {text.splitlines()[1]}",
        "              |                          ^^^^^^^^",
        "note: dimension 0: (35 - 7) / 2 + 1 = 15 windows, in each of 7 maps",
        "help: write `[7, 15]` or `auto` as the size of `C1`, or change the windows",
    ]


KERNEL = "KernelShape = [3, 3, 3];"


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("auto from X convolve { }", "`convolve` needs `KernelShape`"),
        ("auto from X convolve { KernalShape = [3, 3, 3]; }", "did you mean `KernelShape`?"),
        (f"auto from X convolve {{ {KERNEL} {KERNEL} }}", "declared twice"),
        (f"auto from X max pool {{ {KERNEL} MapCount = 2; }}", "`max pool` has no attribute `MapCount`"),
        (f"auto from X response norm {{ {KERNEL} Beta = 1; }}", "needs `Alpha`"),
        (f"auto from X response norm {{ {KERNEL} Beta = 1; Alpha = 1e39; }}", "not a finite 32-bit real"),
        (f"auto from X response norm {{ {KERNEL} Beta = 1; Alpha = true; }}", "expected a number"),
        ("auto from X convolve { KernelShape = [3, 3]; }", "has 2 items, but `X` has the shape [3, 8, 8]"),
        (f"auto from X convolve {{ {KERNEL} Stride = [2, 2]; }}", "`X`, [3, 8, 8], has 3 dimensions"),
        (f"auto from X convolve {{ {KERNEL} Stride = 2; }}", "`Stride` has 1 item"),
        (f"auto from X convolve {{ {KERNEL} InputShape = [24, 8]; }}", "`InputShape` has 2 dimensions"),
        (
            f"auto from X convolve {{ {KERNEL} InputShape = [3, 9, 9]; }}",
            "3 * 9 * 9 = 243 nodes, but `X` has 192",
        ),
        ("auto from X convolve { KernelShape = [4, 9, 3]; }", "is 4 in dimension 0, but can be at most 3"),
        ("auto from X convolve { KernelShape = [3, 0, 3]; }", "expected positive integers, found [3, 0, 3]"),
        ("auto from X convolve { KernelShape = [3, 2.0, 3]; }", "found a tuple of 3 reals"),
        (f"auto from X convolve {{ {KERNEL} Stride = [1, 4, 1]; }}", "at most 3, the kernel's size"),
        ("auto from X convolve { KernelShape = [3, 4, 4]; LowerPad = [0, 2, 0]; }", "less than half"),
        (f"auto from X convolve {{ {KERNEL} UpperPad = [0, 2, 0]; }}", "at most 1, up to half"),
        (f"auto from X convolve {{ {KERNEL} UpperPad = [0, -1, 0]; }}", "integers from 0 up"),
        (f"auto from X convolve {{ {KERNEL} Padding = true; UpperPad = [0, 1, 1]; }}", "used together"),
        (f"auto from X convolve {{ {KERNEL} Sharing = [1, 0, 0]; }}", "expected Booleans"),
        (f"auto from X convolve {{ {KERNEL} MapCount = 2^62; }}", "over the limit of 50,000,000"),
        (f"auto from X convolve {{ {KERNEL} Stride = {[1] * 17}; }}", "over the limit of 16"),
        (f"auto from X convolve {{ {KERNEL} Weights = [1]; }}", "1 kernel of 27 + 1 (the bias)"),
        (f"[8, 8] from X convolve {{ {KERNEL} Padding = true; }}", "dimension 0 is padded too"),
        (
            f"[8, 8] from X convolve {{ {KERNEL} LowerPad = [0, 1, 0]; }}",
            "(8 + 1 + 0 - 3) / 1 + 1 = 7 windows",
        ),
        (
            f"auto {{ from X convolve {{ {KERNEL} }} from X max pool {{ KernelShape = [3, 2, 2]; }} }}",
            "49 nodes, but the first windows of `H` give 36",
        ),
        (f"auto {{ Biases = [1]; from X convolve {{ {KERNEL} }} }}", "`H` has no biases"),
        (f"auto {{ Biases = [1]; from X all; from X convolve {{ {KERNEL} }} }}", "needs 36 biases"),
        (
            f"auto from X convolve {{ {KERNEL} }}"
            f"hidden G auto from X convolve {{ {KERNEL} Stride = [1, 2, 2]; }}"
            "share { G, H }",
            "the same sizes and the same edges",
        ),
    ],
)
def test_one_mistake_gives_one_error(errors_of, layer, message):
    (error,) = errors_of(f"input X [3, 8, 8]; hidden H {layer} output Y [2] from H all;")
    assert message in str(error)


def test_the_same_windows_can_be_shared_however_they_are_written():
    network = parse_script("""
        input X [8];
        hidden A auto from X convolve { KernelShape = [3]; Padding = true; }
        output Y auto from A convolve { InputShape = [8]; KernelShape = [3]; LowerPad = [1]; UpperPad = [1]; }
        share { X => A, A => Y }
    """).lower()
    assert network.parameter_count == 4
    assert all(role.feeds_hidden_layer for role in network.roles.values())


@pytest.mark.parametrize(("pads", "codes"), [([1, 1], ["N052"]), ([0, 1], []), ([0, 0], [])])
def test_pads_that_the_windows_do_not_fill_are_warned_of(pads, codes):
    lower, upper = pads
    bundle = f"max pool {{ KernelShape = 3; Stride = 2; LowerPad = {lower}; UpperPad = {upper}; }}"
    script = parse_script(f"input X [8]; output Y auto from X {bundle}")
    assert [warning.code for warning in script.warnings] == codes
