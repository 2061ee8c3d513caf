import random

import numpy as np
import pytest
from netsharp_language.literal_windows import random_bundle

from netsharp.backends.reference import evaluate
from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import parse_script, write_script, writer

ALL = "output Y auto from H all;"
IMAGE = "input X [2, 3, 4];"
UNIFORM, BY_CHANNEL = np.full(24, 0.5), np.repeat([0.5, 3], 12)
VARIED = np.linspace(-1, 2, 24)


def convolution(attributes=""):
    return f"{IMAGE} hidden H auto from X convolve {{ KernelShape = [2, 2, 3]; {attributes} }} {ALL}"


@pytest.fixture
def added_layers(random_state):
    """Checks that the written script predicts the same, and gives the names of the layers that it gained."""

    def added(text, features=24, offset=0.0, factor=1.0, spread=1.0, mean=0.0, targets=1):
        sizes = {"features": features, "targets": targets}
        network = parse_script(text).lower(**sizes)
        state = random_state(network)
        scaling = {"input_offset": offset, "input_factor": factor, "output_factor": spread}
        copy = parse_script(write_script(text, state, **sizes, **scaling, output_offset=mean)).lower()
        assert not copy.missing_weights
        rows = (np.random.default_rng(1).normal(size=(5, features)) + offset).astype(np.float32)
        (expected,) = evaluate([network.output], state | {"features": (rows - np.float64(offset)) * factor})
        (found,) = evaluate([copy.output], copy.starts | {"features": rows})
        np.testing.assert_allclose(found, expected * spread + mean, rtol=2e-4, atol=2e-4)
        return sorted({layer.name for layer in copy.layers} - {layer.name for layer in network.layers})

    return added


@pytest.mark.parametrize(
    ("text", "offset", "factor", "added"),
    [
        (f"input X auto; hidden H auto from X all; {ALL}", VARIED, VARIED, []),
        (f"input X 24; hidden H 9 from X where (s, d) => s % 3 == d; {ALL}", VARIED, VARIED, []),
        (f"input X 24; hidden H 30 from X where (s, d) => abs(s - d) < 2; {ALL}", VARIED, VARIED, []),
        ("input { A 4; B auto; } output Y 1 { from B all; from A all; from B all; }", VARIED, VARIED, []),
        ("input { Unused 4; B auto; } output Y 1 from B all;", VARIED, VARIED, []),
        (convolution("MapCount = 3;"), BY_CHANNEL, BY_CHANNEL, []),
        (convolution("Padding = [false, true, true];"), 0, BY_CHANNEL, []),
        (convolution("Padding = [false, true, true];"), UNIFORM, UNIFORM, ["XScaled"]),
        (convolution(), 0, VARIED, ["XScaled"]),
        (convolution(), VARIED, 1, ["XScaled"]),
        (f"{IMAGE} hidden H auto from X max pool {{ KernelShape = [1, 2, 2]; }} {ALL}", 0, -2, ["XScaled"]),
        (f"{IMAGE} hidden H auto from X max pool {{ KernelShape = [1, 2, 2]; }} {ALL}", 0, 1, []),
    ],
)
def test_input_scaling_is_folded_where_it_can_be(added_layers, text, offset, factor, added):
    assert added_layers(text, offset=offset, factor=factor) == added


@pytest.mark.parametrize(
    ("share", "offset", "added"),
    [
        ("A, B", 0, ["LScaled", "RScaled"]),
        ("1 => A, 1 => B", VARIED, ["LScaled", "RScaled"]),
        ("1 => A, 1 => B", 0, []),
        ("Unused, A", VARIED, []),
    ],
)
def test_shared_weights_stay_shared(added_layers, share, offset, added):
    text = f"""
        input {{ L 12; R 12; }}
        hidden {{ Unused 3 from R all; A 3 from L all; B 3 tanh from R all; }}
        output Y 1 {{ from A all; from B all; }}
        share {{ {share} }}
    """
    assert added_layers(text, offset=offset, factor=VARIED) == added


@pytest.mark.parametrize("seed", range(60))
def test_random_convolutions(added_layers, seed):
    rng = random.Random(seed)
    bundle = random_bundle(rng, "convolve")
    shape = bundle.written["InputShape"]
    varying = np.random.default_rng(seed).normal(size=[rng.choice([1, size]) for size in shape])
    factor = np.broadcast_to(varying, shape).ravel()
    text = f"input X {shape}; hidden H auto tanh from X {bundle} {ALL}"
    assert added_layers(text, bundle.sources, rng.choice([0, factor]), factor) in ([], ["XScaled"])


def test_a_distant_offset_is_taken_away_before_it_can_cancel(added_layers):
    assert added_layers("input X 24; output Y 1 from X all;", offset=2.0**22, factor=VARIED) == ["XCentred"]
    assert added_layers(convolution(), offset=2.0**22, factor=VARIED) == ["XCentred", "XCentredScaled"]


@pytest.mark.parametrize(
    ("output", "added"),
    [
        ("Y auto { from X all; from H where (s, d) => s > 3; }", []),
        ("Y auto srlinear from H all;", ["YUnscaled"]),
        ("Y auto from H convolve { KernelShape = [24]; }", ["YUnscaled"]),
        ("Y 1 { from H mean pool { KernelShape = [24]; } from X all; }", ["YUnscaled"]),
        ("Y 1 { from X all; from H all; } share { X => Y, H => Y }", ["YUnscaled"]),
    ],
)
def test_target_unscaling(added_layers, output, added):
    assert added_layers(f"input X 24; hidden H 24 from X all; output {output}", spread=7, mean=-3) == added


def test_several_targets(added_layers):
    scaling = {"spread": np.array([2, 3]), "mean": np.array([5, 0])}
    assert added_layers("input X 24; output Y auto from X all;", targets=2, **scaling) == ["YUnscaled"]


def test_awkward_names_and_constants(added_layers):
    text = f"""
        const {{ @not = [1, 0.5]; H_Weights = -2^62 * 2; s = 9; Flags = [true, True]; }}
        input @input 24;
        hidden inputScaled auto from @input max pool {{ KernelShape = 2; }}
        hidden H 4 from inputScaled where (s, d) => (s) * @not[1] > d // half
            && H_Weights < 0 && Flags[d % 2] == True;
        hidden {"N" * 255} 2 from H where (s, d) => false;
        output Y 1 {{ from H all; from {"N" * 255} all; }}
    """
    assert added_layers(text, factor=VARIED) == ["inputScaled2"]


def test_every_float32_comes_back_exactly():
    bits = np.random.default_rng(0).integers(0, 2**32, 50_003, dtype=np.uint32).view(np.float32)
    special = np.array([-0.0, 1e-45, 3.4028235e38, 7.0385307e-26, -7.0385307e-26, 1e15, 16777216], np.float32)
    weights = np.concatenate([special, bits[np.isfinite(bits)]]).reshape(-1, 1)
    state = {"Y.weights": weights, "Y.biases": np.float32([7.0385307e-26])}
    text = write_script("input X auto; output Y auto from X all;", state, features=len(weights), classes=2)
    copy = parse_script(text).lower()
    assert {name: start.tobytes() for name, start in copy.starts.items()} == {
        name: array.tobytes() for name, array in state.items()
    }


def test_the_text():
    state = {"Y.weights": np.float32([[1, 3], [2, 0.1]]), "Y.biases": np.float32([0.5, -1])}
    assert write_script("input X auto; output Y [2] from X all;", state, features=2).splitlines() == [
        "input X [2];",
        "output Y [2] softmax {",
        "  Biases = Y_Biases;",
        "  from X all { Weights = Y_Weights; }",
        "}",
        "",
        "const Y_Biases = [0.5, -1.0];",
        "",
        "const Y_Weights = [1.0, 2.0, 3.0, 0.1];",
    ]


@pytest.mark.parametrize(
    ("weights", "scaling", "message"),
    [
        (np.ones((3, 1)), {}, 'needs an array "Y.weights" of shape .2, 1.'),
        (np.full((2, 1), np.nan), {}, "`Y_Weights` would hold NaN"),
        (np.full((2, 1), 1e30), {"input_factor": 1e30}, "`Y_Weights` would hold NaN or infinity"),
        (np.ones((2, 1)), {"input_offset": [1, 2, 3]}, "does not suit 2 nodes"),
    ],
)
def test_what_cannot_be_written(weights, scaling, message):
    with pytest.raises(NetsharpError, match=message):
        write_script(
            "input X 2; output Y 1 from X all;", {"Y.weights": weights, "Y.biases": np.ones(1)}, **scaling
        )


def test_a_script_too_long_to_read_back_is_refused(monkeypatch):
    monkeypatch.setattr(writer, "MAX_CHARACTERS", 50)
    with pytest.raises(NetsharpError, match="3 weights the script would be over the limit of 50"):
        write_script(
            "input X 2; output Y 1 from X all;", {"Y.weights": np.ones((2, 1)), "Y.biases": np.ones(1)}
        )
