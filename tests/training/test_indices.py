"""Inputs that a network looks up in a table are not scaled, and its other inputs are."""

import numpy as np
import pytest

import netsharp as ns
import netsharp.cntk as C
from netsharp.cntk.layers import Dense, Embedding
from netsharp.cntk.networks import maker_for
from netsharp.training.recipes.inputs import used_as_indices

IDS = 40


def looked_up(ids):
    return C.reshape(Embedding(4)(C.one_hot(ids, IDS)), (-1,))


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        (lambda x: x, []),
        (lambda x: C.splice(looked_up(x[1]), x[2:]), [1]),
        (lambda x: looked_up(x), [0, 1, 2, 3]),
        (lambda x: looked_up(C.clip(x[::3] - 1, 0, IDS - 1)), [0, 3]),
        (lambda x: looked_up(C.reshape(x, (2, 2))[:, 0]), [0, 2]),
        (lambda x: looked_up(C.times(x, C.constant(np.array([[0.0], [0], [5], [1]])))), [2, 3]),
        (lambda x: C.reshape(C.gather(C.parameter((IDS, 3), C.glorot_uniform()), x[2]), (-1,)), [2]),
        (lambda x: C.equal(x[0], C.constant(np.arange(IDS))), [0]),
        (lambda x: C.splice(x, C.element_divide(x[0], x[1])), []),
        (lambda x: looked_up(C.argmax(Dense(5)(x))), []),
    ],
)
def test_which_inputs_are_indices(features, expected):
    network = maker_for(lambda x: Dense(2)(features(x))).make_network((4,), 2, 0, 0)[0]
    assert np.flatnonzero(used_as_indices(network, np.zeros(4), np.full(4, 7.0))).tolist() == expected


@pytest.mark.parametrize("normalizer", [None, "binning"])
def test_an_id_is_looked_up_as_it_is_while_an_amount_is_scaled(normalizer):
    rng = np.random.default_rng(0)
    ids, amounts = rng.integers(IDS, size=1500), rng.normal(size=1500)
    X, y = np.c_[5e4 + 1e3 * amounts, ids], amounts + ids % 2 * 2 > 1
    model = ns.NeuralNetClassifier(
        net=lambda x: Dense(2)(C.splice(x[0], looked_up(x[1]))), normalizer=normalizer, random_state=0
    )
    assert model.fit(X, y).score(X, y) > 0.95
