"""Losses follow their formulas, and stay exact where the formulas would overflow."""

import numpy as np
import pytest

from netsharp import graph as g
from netsharp.backends.reference import evaluate


def loss_and_slope(loss, logits, targets):
    x, t = (g.batch_input(name, (len(logits[0]),)) for name in "xt")
    losses = loss(x, t)
    return evaluate([losses, *g.gradients(losses, [x])], {"x": np.array(logits), "t": np.array(targets)})


@pytest.mark.parametrize(
    ("loss", "terms"),
    [
        (g.softmax_cross_entropy, lambda x, t: -t * np.log(np.exp(x) / np.exp(x).sum(1, keepdims=True))),
        (g.sigmoid_cross_entropy, lambda x, t: t * np.log1p(np.exp(-x)) + (1 - t) * np.log1p(np.exp(x))),
        (g.squared_error, lambda x, t: (x - t) ** 2),
    ],
    ids=["softmax", "sigmoid", "squared"],
)
def test_each_row_has_the_loss_of_the_formula(loss, terms):
    rng = np.random.default_rng(0)
    logits, targets = rng.normal(0, 2, (5, 7)), rng.random((5, 7))
    losses, _ = loss_and_slope(loss, logits, targets)
    np.testing.assert_allclose(losses, terms(logits, targets).sum(1), rtol=1e-6)


@pytest.mark.parametrize("size", [200.0, 1e4, 1e30])
def test_softmax_cross_entropy_is_stable_at_extreme_logits(size):
    losses, slopes = loss_and_slope(g.softmax_cross_entropy, [[size, 0, -size]] * 3, np.eye(3))
    np.testing.assert_allclose(losses, [0, size, 2 * size], rtol=1e-6)
    assert slopes.tolist() == [[0, 0, 0], [1, -1, 0], [1, 0, -1]]


@pytest.mark.parametrize("size", [200.0, 1e4, 1e30])
def test_sigmoid_cross_entropy_is_stable_at_extreme_logits(size):
    logits, targets = [[size], [size], [-size], [-size]], [[1], [0], [1], [0]]
    losses, slopes = loss_and_slope(g.sigmoid_cross_entropy, logits, targets)
    np.testing.assert_allclose(losses, [0, size, size, 0], rtol=1e-6)
    assert slopes.ravel().tolist() == [0, 1, -1, 0]
