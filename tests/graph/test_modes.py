"""Random numbers, dropout and batch norm, in training and in prediction."""

import numpy as np
import pytest
from random_networks import batch_norm
from scipy import stats

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.graph import random


def arrays(seed=0, step=0, first_row=0):
    rows = np.arange(first_row, first_row + 400)
    return {random.SEED: np.int32(seed), random.STEP: np.int32(step), random.ROW_NUMBERS: rows}


def drawn(stream=0, **settings):
    return evaluate([g.uniform((250,), stream)], arrays(**settings))[0]


def assert_independent_and_uniform(a, b):
    counts = np.histogram2d(a.ravel(), b.ravel(), 16, [[0, 1], [0, 1]])[0]
    assert 1e-4 < stats.chisquare(counts.ravel()).pvalue < 1 - 1e-4


def test_neighbouring_random_numbers_are_independent():
    u = drawn()
    assert 0 <= u.min() < u.max() < 1
    assert_independent_and_uniform(u[::2], u[1::2])
    assert_independent_and_uniform(u[:, ::2], u[:, 1::2])


@pytest.mark.parametrize("changed", ["stream", "seed", "step", "first_row"])
def test_each_part_of_the_key_gives_other_numbers(changed):
    assert_independent_and_uniform(drawn(), drawn(**{changed: 1}))


def test_dropout_keeps_the_mean_and_is_absent_from_prediction():
    x = g.batch_input("x", (250,))
    y = g.dropout(x, 0.25, 0)
    (dropped,) = evaluate(g.for_training([y])[0], arrays() | {"x": np.ones((400, 250))})
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
    assert g.for_prediction([y]) == [x]


def test_batch_norm_uses_the_batch_in_training_and_the_running_moments_in_prediction():
    rng, names = np.random.default_rng(0), ["scale", "shift", "mean", "variance"]
    values = {name: rng.uniform(1, 2, (1, 3, 1)) for name in names} | {"x": rng.normal(5, 3, (9, 3, 4))}
    scale, shift, *running = (g.state(name, (1, 3, 1)) for name in names)
    y = batch_norm(g.batch_input("x", (3, 4)), scale, shift, tuple(running))

    def expected(mean, variance):
        return (values["x"] - mean) / np.sqrt(variance + 1e-5) * values["scale"] + values["shift"]

    moments = [moment(values["x"], (0, 2), keepdims=True) for moment in (np.mean, np.var)]
    training, tracked = g.for_training([y])
    result, *moved = evaluate([*training, *(tracked[old] for old in running)], values, float)
    np.testing.assert_allclose(result, expected(*moments))
    for name, moment, new in zip(names[2:], moments, moved, strict=True):
        np.testing.assert_allclose(new, 0.9 * values[name] + 0.1 * moment)
    (predicted,) = evaluate(g.for_prediction([y]), values, float)
    np.testing.assert_allclose(predicted, expected(values["mean"], values["variance"]))
