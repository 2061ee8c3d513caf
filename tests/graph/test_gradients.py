"""Reverse-mode gradients, against finite differences and by hand."""

import numpy as np
import pytest
from random_graphs import random_case

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.graph.elementwise import Elementwise
from netsharp.graph.node import rewrite

NUDGE = 1e-7


def without_stop_gradient(node):
    """Finite differences see through it."""
    return node.operands[0] if node.op == Elementwise("stop_gradient") else node


@pytest.mark.parametrize("seed", range(200))
@pytest.mark.slow
def test_gradients_equal_finite_differences(seed):
    assert_slopes_are_finite_differences(random_case(seed, "gradients"), seed)


def assert_slopes_are_finite_differences(case, seed):
    (loss,) = rewrite([case.program.outputs["loss"]], without_stop_gradient)
    arrays = case.state | {name: rows[: case.batch_size] for name, rows in case.inputs.items()}
    leaves = case.program.inputs | case.program.state
    sources = {name: leaf for name, leaf in leaves.items() if leaf.dtype == "float32"}
    _, *slopes = evaluate([loss, *g.gradients(loss, list(sources.values()))], arrays, np.float64)

    rng = np.random.default_rng(seed)
    for name, slope in zip(sources, slopes, strict=True):
        direction = rng.uniform(-1, 1, slope.shape)
        (above,), (below,) = (
            evaluate([loss], arrays | {name: arrays[name] + nudge * direction}, np.float64)
            for nudge in (NUDGE, -NUDGE)
        )
        measured = (above - below) / (2 * NUDGE)
        assert np.vdot(slope, direction) == pytest.approx(measured, rel=1e-5, abs=1e-6), name


def slope_at(function, point):
    x = g.parameter("x", np.shape(point))
    return evaluate(g.gradients(function(x), [x]), {"x": np.array(point)})[0].tolist()


def test_stop_gradient_makes_a_constant():
    assert slope_at(lambda x: x * g.stop_gradient(x), [3, -2]) == [3, -2]


def test_whole_numbers_carry_no_gradient():
    assert slope_at(lambda x: x + g.cast(g.cast(x, "int32"), "float32"), [2.5]) == [1]


def test_an_unused_source_has_a_gradient_of_zeros():
    assert slope_at(lambda x: g.constant(2), [1, 2]) == [0, 0]


def test_leaves_of_one_name_are_one_array():
    assert slope_at(lambda x: x * g.parameter("x", (1,)), [3]) == [6]


def test_tied_maxima_share_the_gradient():
    assert slope_at(g.reduce_max, [5, 1, 5]) == [0.5, 0, 0.5]


def test_a_gradient_can_be_differentiated_again():
    assert slope_at(lambda x: g.gradients(x * x * x, [x])[0], [2, -1]) == [12, -6]


def test_a_source_may_be_an_inner_node():
    hidden = g.parameter("x", ()) * 3
    assert evaluate(g.gradients(hidden * hidden, [hidden]), {"x": np.array(2)}) == [12]
