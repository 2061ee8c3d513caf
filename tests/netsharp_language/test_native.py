"""Whole scripts train in the native back end as they do in the reference."""

import random
from pathlib import Path

import numpy as np
import pytest
from netsharp_language.literal_windows import random_bundle
from random_graphs import Case, assert_native_matches_reference, well_conditioned
from random_networks import labelled_rows, row_losses

import netsharp as ns
from netsharp import graph as g
from netsharp.frontends.netsharp import parse_script
from netsharp.nn.update_rules import SGD
from netsharp.training import step
from netsharp.training.recipes.initialisation import initial_state

EXAMPLES = Path(__file__).parents[2] / "examples"
FILTERS = """
    input X [3, 20];
    hidden First [20] tanh from X all;
    hidden Even [4, 20] tanh from X where (s, d) => s[1] == d[1];
    hidden Uneven [40] tanh from Even where (s, d) => abs(s[0] * 20 + s[1] - 2 * d) <= 2;
    hidden Masked [17] tanh { from Uneven where (s, d) => (s + d) % 3 != 0;
      from First where (s, d) => s == d; }
    output Y [3] from Masked all;
"""
BLOCKS = """
    input X [90];
    hidden A [90] tanh from X where (s, d) => abs(s - d) <= 12;
    hidden B [75] tanh from A where (s, d) => abs(s - d - 7) <= 11 && s % 9 != 0;
    output Y [3] from B all;
"""
TIERS = """
    input X [350];
    hidden A [333] tanh from X where (s, d) => d % 111 == 5 || abs(s - d) <= d % 4;
    output Y [3] from A all;
"""
MIXED = """
    input { L [2, 7, 7]; R [2, 7, 7]; }
    const Kernel = [2, 3, 3];
    hidden A auto tanh from L convolve { KernelShape = Kernel; MapCount = 6; }
    hidden B auto tanh from R convolve { KernelShape = Kernel; MapCount = 6; }
    hidden N auto from A response norm { KernelShape = [3, 1, 1]; Padding = true; Alpha = 0.5; Beta = 0.75; }
    hidden P auto {
      from N max pool { KernelShape = [1, 3, 3]; Stride = [1, 2, 2]; }
      from B mean pool { KernelShape = [1, 3, 3]; Stride = [1, 2, 2]; }
      from L all;
    }
    output Y [3] from P all;
    share { A, B }
"""


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "adadelta"])
def test_training_adds_no_edge(optimizer):
    rows = np.random.default_rng(0).normal(size=(50, 90))
    net = ns.NeuralNetClassifier(BLOCKS, optimizer=optimizer, epochs=2, max_norm=1).fit(
        rows, np.arange(50) % 3
    )
    arrays = net.model_.predictor.arrays
    for layer in "AB":
        np.testing.assert_array_equal(arrays[f"{layer}.weights"] != 0, arrays[f"{layer}.mask"] != 0)


def assert_trains_alike(text):
    network = parse_script(text).lower()
    features = network.features.shape[1]
    (logits,) = g.substitute([network.logits], {network.features: g.batch_input("x", (features,))})
    program = step.training_step(row_losses(g.softmax_cross_entropy, logits), SGD(), g.constant(0.1))
    case = well_conditioned(
        lambda rng: Case(program, initial_state(network, rng), labelled_rows(rng, 5, features, 3), 3), 0
    )
    trained = assert_native_matches_reference(*case)
    assert all(not np.array_equal(trained[name], case.state[name]) for name in network.missing_weights)


@pytest.mark.parametrize("text", [FILTERS, BLOCKS, TIERS, MIXED], ids=["filters", "blocks", "tiers", "mixed"])
def test_script(text):
    assert_trains_alike(text)


@pytest.mark.parametrize("name", ["guide", "guide-depthwise", "digits-conv"])
def test_example(name):
    assert_trains_alike((EXAMPLES / f"{name}.nn").read_text())


def random_script(seed):
    rng = random.Random(seed)
    bundle = random_bundle(rng, rng.choice(["convolve"] * 3 + ["max pool", "mean pool", "response norm"]))
    return f"""
        input X [7];
        hidden First [{bundle.sources}] tanh from X all;
        hidden Windows auto tanh from First {bundle}
        output Y [3] from Windows all;
    """


@pytest.mark.parametrize("seed", range(12))
def test_random_windows(seed):
    assert_trains_alike(random_script(seed))


@pytest.mark.parametrize("text", [FILTERS, BLOCKS, MIXED], ids=["filters", "blocks", "mixed"])
def test_a_model_learns_and_survives_its_file(text, tmp_path):
    data = labelled_rows(np.random.default_rng(0), 300, parse_script(text).lower().features.shape[1], 3)
    classifier = ns.NeuralNetClassifier(net=text, epochs=40, validation_fraction=0, random_state=0)
    assert classifier.fit(data["x"], data["label"]).score(data["x"], data["label"]) > 0.8
    classifier.save(tmp_path / "model.netsharp")
    loaded = ns.load(tmp_path / "model.netsharp")
    np.testing.assert_allclose(
        loaded.predict_proba(data["x"]), classifier.predict_proba(data["x"]), atol=1e-6
    )
