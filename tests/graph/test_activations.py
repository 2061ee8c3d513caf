"""The ten activations of Net#, against their published formulas."""

import numpy as np
import pytest

from netsharp import graph as g
from netsharp.backends.reference import evaluate

# Each entry gives y from x, and dy/dx from x and y.
FORMULAS = {
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), lambda x, y: y * (1 - y)),
    "linear": (lambda x: x, lambda x, y: np.ones_like(x)),
    "rlinear": (lambda x: np.maximum(0, x), lambda x, y: y > 0),
    "square": (lambda x: x**2, lambda x, y: 2 * x),
    "sqrt": (lambda x: np.sqrt(np.maximum(0, x)), lambda x, y: (y > 0) / (2 * np.maximum(y, 1e-10))),
    "srlinear": (lambda x: np.log1p(np.exp(x)), lambda x, y: 1 - np.exp(-y)),
    "abs": (np.abs, lambda x, y: np.sign(x)),
    "tanh": (np.tanh, lambda x, y: 1 - y**2),
    "brlinear": (lambda x: np.clip(x, 0, 1), lambda x, y: (y > 0) & (y < 1)),
}
POINTS = np.array([[-200, -20, -1.5, -1, -0.25, 0, 1e-30, 0.25, 1, 1.5, 20, 200]])
X = g.batch_input("x", POINTS.shape[1:])


def test_every_activation_has_a_formula_and_a_range():
    assert g.ACTIVATIONS.keys() == g.activations.RANGES.keys() == FORMULAS.keys() | {"softmax"}


@pytest.mark.parametrize("name", FORMULAS)
def test_value_and_slope_follow_the_formula(name):
    value, slope = FORMULAS[name]
    y = g.ACTIVATIONS[name](X)
    ys, slopes = evaluate([y, *g.gradients(y, [X])], {"x": POINTS})
    np.testing.assert_allclose(ys, value(POINTS), rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(slopes, slope(POINTS, value(POINTS)), rtol=1e-6, atol=2e-7)


@pytest.mark.parametrize("shift", [0, 1000, -1000])
def test_softmax_spans_the_layer_and_ignores_a_shift(shift):
    logits = np.array([[0, 1, 2.5], [-3, 0, 0]])
    expected = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    (ys,) = evaluate([g.softmax(g.batch_input("x", (3,)))], {"x": logits + shift})
    np.testing.assert_allclose(ys, expected, rtol=1e-6)


@pytest.mark.parametrize("name", g.ACTIVATIONS)
def test_nan_comes_through(name):
    (ys,) = evaluate([g.ACTIVATIONS[name](X)], {"x": np.full_like(POINTS, np.nan)})
    assert np.isnan(ys).all()


def test_the_stable_forms_keep_their_digits():
    x = g.batch_input("x", (2,))
    roots = [g.log_softmax(x), g.log_sum_exp(x, 1), g.one_minus_exp(x * -1e-20)]
    logs, total, share = evaluate(roots, {"x": np.float32([[1e8, 1e8]])})
    np.testing.assert_allclose([logs[0, 0], total[0, 0], share[0, 0]], [-np.log(2), 1e8, 1e-12], rtol=1e-6)
