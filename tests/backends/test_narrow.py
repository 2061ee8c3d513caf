"""Layers whose vectors run along the batch, on batches of several vectors with a short one at the end."""

import numpy as np
import pytest
from backends.test_any_schedule import runnable_targets
from random_graphs import assert_native_matches_reference
from random_networks import dense, labelled_rows, row_losses

from netsharp import graph as g
from netsharp.backends.native import NativeRunner
from netsharp.backends.native.lower import layout_assignment
from netsharp.backends.reference import ReferenceRunner
from netsharp.nn.update_rules import SGD
from netsharp.training import step

BATCH_SIZE, FEATURES = 47, 81

pytestmark = pytest.mark.parametrize("target", runnable_targets(), ids=lambda target: f"{target.lanes} lanes")


def narrow_network(lanes, rng):
    values, state = g.reshape(g.batch_input("x", (FEATURES,)), (g.BATCH, 1, 9, 9)), {}
    for name, stride in (("first", 1), ("second", 2)):
        shape = (2, values.shape[1], 3, 3)
        assert layout_assignment.are_narrow_maps(values, g.state(name, (1, *shape)), BATCH_SIZE, lanes)
        state[name] = rng.normal(0, 0.4, shape).astype(np.float32)
        slides = [g.Slide.over(9, 3, stride, 1)] * 2
        values = g.tanh(g.convolve(values, g.parameter(name, shape), slides))
    return dense(g.reshape(values, (g.BATCH, 50)), "last", 2, state, rng), state


def test_training_matches_the_reference(target):
    logits, state = narrow_network(target.lanes, rng := np.random.default_rng(0))
    program = step.training_step(row_losses(g.softmax_cross_entropy, logits), SGD(), g.constant(0.1))
    inputs = labelled_rows(rng, BATCH_SIZE + 18, FEATURES, 2)
    assert_native_matches_reference(program, state, inputs, BATCH_SIZE, threads=1, target=target)


def test_a_row_that_is_not_finite_spoils_no_other(target):
    logits, state = narrow_network(target.lanes, rng := np.random.default_rng(0))
    program, rows = g.Program({"y": g.softmax(logits)}), rng.normal(size=(BATCH_SIZE + 18, FEATURES))
    expected = ReferenceRunner(program, state, BATCH_SIZE).run({"x": rows})["y"]
    rows[20], rows[-1] = np.nan, np.inf
    found = NativeRunner(program, state, BATCH_SIZE, target=target).run({"x": rows})["y"]
    np.testing.assert_allclose(np.delete(found, [20, -1], 0), np.delete(expected, [20, -1], 0), atol=1e-5)


def test_a_batch_of_one_row_turns_a_narrow_layers_weights(target):
    state, rng = {}, np.random.default_rng(0)
    logits = dense(g.batch_input("x", (421,)), "only", 2, state, rng)
    program = step.training_step(row_losses(g.softmax_cross_entropy, logits), SGD(), g.constant(0.01))
    (product,) = (node for node in g.walk([logits]) if isinstance(node.op, g.products.MatMul))
    assert layout_assignment.is_narrow_product(product, 1, target.lanes)
    assert_native_matches_reference(
        program, state, labelled_rows(rng, 5, 421, 2), 1, threads=1, target=target
    )
