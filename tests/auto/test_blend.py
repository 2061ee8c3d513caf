import numpy as np
import pytest
from scipy.optimize import approx_fprime

from netsharp.learners.auto.blend import HeldOut, blend_weights, cross_fitted

PRIOR = np.array([0.5, 0.4, 0.1])


def held_out(scores, labels):
    rows = np.arange(len(labels))
    return HeldOut(np.array(scores), rows, labels, np.ones(len(rows)), labels.ndim == 1)


def test_members_are_weighed_by_their_errors_and_a_useless_one_is_dropped():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(5000, 1)) * 10
    weights = blend_weights(held_out([y + rng.normal(0, s, y.shape) for s in (0.2, 0.1, 3)], y), PRIOR)
    assert weights == pytest.approx([0.2, 0.8, 0], abs=0.03)
    assert weights[2] == 0


def test_a_few_rows_hardly_move_the_weights():
    rng = np.random.default_rng(1)
    y = rng.normal(size=(10, 1))
    scores = [y / 2 + rng.normal(0, 0.05, y.shape) for _ in PRIOR]
    assert blend_weights(held_out(scores, y), PRIOR) == pytest.approx(PRIOR, abs=0.15)


def test_the_total_calibrates_and_the_gradient_is_that_of_the_loss():
    rng = np.random.default_rng(2)
    logits = rng.normal(size=(8000, 3)) * 2
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    found = held_out([logits / 1.5, logits / 1.5, rng.normal(size=logits.shape)], labels)
    assert blend_weights(found, PRIOR).sum() == pytest.approx(1.5, abs=0.06)
    expected = approx_fprime(PRIOR, found.loss, 1e-3) * 8000
    assert found.derivatives(PRIOR)[0] == pytest.approx(expected, rel=0.01)


def test_a_row_that_is_scored_has_no_say_in_its_own_weights():
    rng = np.random.default_rng(3)
    scores, y = rng.normal(size=(3, 40, 1)), rng.normal(size=(40, 1))
    other = np.where(np.arange(40)[:, None] == 7, 50, y)
    first, second = (cross_fitted(held_out(scores, labels), PRIOR) for labels in (y, other))
    assert first[7] == second[7]
    assert first[8] != second[8]
