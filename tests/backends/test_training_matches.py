"""Whole training runs: the native back end against the reference, and both against PyTorch."""

import numpy as np
import pytest
from random_graphs import (
    Case,
    assert_native_matches_reference,
    assert_same_arrays,
    well_conditioned,
)
from random_networks import OPTIMISERS, dense, labelled_rows, random_perceptron, row_losses, shuffled_epochs

from netsharp import graph as g
from netsharp.backends.native import NativeRunner
from netsharp.backends.reference import ReferenceRunner
from netsharp.nn.update_rules import SGD, AdamW
from netsharp.training import step


def residual_case(rng, optimiser, rate):
    """Batch norm with running statistics, a weight that is used twice, and a skip connection."""
    state = {"scale": np.ones(33, np.float32), "running variance": np.ones((1, 33), np.float32)}
    # No bias: batch norm cancels it, so its gradient would be nothing but rounding error.
    state["first"] = rng.normal(0, 0.3, (15, 33)).astype(np.float32)
    first = g.batch_input("x", (15,)) @ g.parameter("first", (15, 33))
    mean, variance = g.batch_moments(first)
    hidden = g.relu(
        g.normalise(first, mean, variance, g.parameter("scale", (33,)), g.parameter("shift", (33,)))
    )
    twice = dense(g.tanh(dense(hidden, "shared", 33, state, rng)), "shared", 33, state, rng)
    logits = dense(hidden + twice, "last", 3, state, rng)

    program = step.training_step(row_losses(g.softmax_cross_entropy, logits), optimiser, g.constant(rate))
    moments = {g.state("running mean", (1, 33)): mean, g.state("running variance", (1, 33)): variance}
    running = {old: 0.9 * old + 0.1 * new for old, new in moments.items()}
    program = g.Program({"logits": logits}, {**program.updates, **running})
    return Case(program, state, labelled_rows(rng, 55, 15, 3), 16, shuffled_epochs(rng, 55, 5))


@pytest.mark.parametrize(
    ("optimiser", "rate"),
    list(zip(OPTIMISERS, [0.2, 0.05, 0.02], strict=True)),
    ids=["sgd", "momentum", "adamw"],
)
def test_batch_norm_shared_weight_skip_connection_and_short_last_batch(optimiser, rate):
    case = well_conditioned(lambda rng: residual_case(rng, optimiser, rate), 0)
    assert len(case.order) % case.batch_size

    trained = assert_native_matches_reference(*case)

    right = trained["logits"].argmax(1) == case.inputs["label"][case.order]
    assert right[-55:].mean() > max(0.8, right[:55].mean())


@pytest.mark.parametrize("number", range(21))
@pytest.mark.parametrize("density", [1.0, 0.1], ids=["dense", "mostly-zeros"])
@pytest.mark.slow
def test_random_perceptron_trains_like_the_reference(density, number):
    case = random_perceptron(number, density)
    trained = assert_native_matches_reference(*case, sample=case.inputs)
    assert not np.allclose(trained["last/bias"], case.state["last/bias"])


@pytest.mark.parametrize("runner_class", [ReferenceRunner, NativeRunner], ids=["reference", "native"])
@pytest.mark.parametrize(
    ("optimiser", "torch_name", "settings"),
    [
        (SGD(), "SGD", {"lr": 0.3}),
        (SGD(momentum=0.9), "SGD", {"lr": 0.1, "momentum": 0.9}),
        (AdamW(), "AdamW", {"lr": 0.02, "betas": (0.9, 0.95), "eps": 1e-8, "weight_decay": 0.01}),
    ],
    ids=["sgd", "momentum", "adamw"],
)
def test_twenty_steps_match_pytorch(runner_class, optimiser, torch_name, settings):
    import torch

    rng, start = np.random.default_rng(0), {}
    inputs = labelled_rows(rng, 19 * 16 + 5, 7, 3)
    hidden = g.tanh(dense(g.batch_input("x", (7,)), "first", 17, start, rng))
    losses = row_losses(g.softmax_cross_entropy, dense(hidden, "last", 3, start, rng))
    runner = runner_class(step.training_step(losses, optimiser, g.constant(settings["lr"])), start, 16)
    runner.run(inputs)

    weights = {name: torch.tensor(value, requires_grad=True) for name, value in start.items()}
    torch_optimiser = getattr(torch.optim, torch_name)(weights.values(), **settings)
    batches = zip(*(torch.tensor(inputs[name]).split(16) for name in ("x", "label")), strict=True)
    for x, labels in batches:
        hidden = torch.tanh(x @ weights["first/weight"] + weights["first/bias"])
        logits = hidden @ weights["last/weight"] + weights["last/bias"]
        torch_optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels.long()).backward()
        torch_optimiser.step()

    assert runner.read()[step.STEP] == 20
    assert_same_arrays(
        runner.read(weights), {name: value.detach().numpy() for name, value in weights.items()}
    )
