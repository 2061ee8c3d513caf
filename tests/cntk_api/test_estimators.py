import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits

import netsharp as ns
import netsharp.cntk as C
from netsharp.cntk.layers import BatchNormalization, Convolution2D, Dense, Dropout, MaxPooling, Sequential

X, Y = load_digits(return_X_y=True)


def classifier(net, epochs=8):
    return ns.NeuralNetClassifier(net, epochs=epochs, random_state=0)


def convolutional():
    layers = [Convolution2D(3, 8, pad=True), BatchNormalization(map_rank=1), C.relu, MaxPooling((2, 2), 2)]
    return Sequential([*layers, Dropout(0.1), Dense(10)])(C.input_variable((1, 8, 8)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Dense(32, C.relu) >> Dense(10),
        lambda: [Dense(32), C.relu, Dense(10, C.softmax)],
        lambda: lambda x: Dense(10)(Dense(x.shape[0] // 2, C.relu)(x)),
        convolutional,
    ],
)
def test_each_kind_of_net_learns_and_is_saved(make):
    fitted = classifier(make()).fit(X[:1400], Y[:1400])
    assert fitted.score(X[1400:], Y[1400:]) > 0.85
    fitted.save("digits.netsharp")
    assert np.array_equal(ns.load("digits.netsharp").predict_proba(X), fitted.predict_proba(X))


def test_every_fit_starts_afresh_and_leaves_the_layers_alone():
    layers = Dense(32, C.relu) >> Dense(10)
    first = classifier(layers, 2).fit(X, Y)
    expected = first.predict_proba(X)
    for again in first, clone(first), pickle.loads(pickle.dumps(first)), classifier(lambda x: layers(x), 2):
        assert np.array_equal(again.fit(X, Y).predict_proba(X), expected)
    assert not np.array_equal(first.set_params(random_state=1).fit(X, Y).predict_proba(X), expected)
    assert layers(C.input_variable(5)).parameters[2].shape == (5, 32)


def test_weights_that_were_given_are_where_a_fit_starts():
    z = Dense(1)(C.input_variable(1))
    z.W.value, x = [[-1]], np.linspace(-1, 1, 50)[:, None]
    z.save("line.model")
    for net in z, C.load_model("line.model"):
        fitted = ns.NeuralNetRegressor(net, epochs=1, learning_rate=1e-9, validation_fraction=0).fit(
            x, x[:, 0]
        )
        assert fitted.predict(x) == pytest.approx(-x[:, 0], abs=1e-3)
    assert z.W.value == -1


@pytest.mark.parametrize("scale", [1, 16], ids=["raw", "scaled inside"])
def test_a_trained_function_is_tuned_on_the_features_that_it_knows(scale):
    x, y = C.input_variable(64), C.input_variable(10)
    z = (Dense(32, C.relu, name="hidden") >> Dense(10))(x if scale == 1 else x / scale)
    trainer = C.Trainer(z, C.cross_entropy_with_softmax(z, y), C.sgd(z.parameters, 0.002 * scale**2))
    for _ in range(100):
        trainer.train_minibatch({x: X[:300], y: np.eye(10)[Y[:300]]})
    z.save("trained.model")
    expected = C.softmax(z).eval(X)
    for net in z, C.load_model("trained.model"):
        still = classifier(net, 1).set_params(learning_rate=1e-9).fit(X, Y)
        np.testing.assert_allclose(still.predict_proba(X), expected, atol=1e-3)
        assert classifier(net, 3).fit(X, Y).score(X, Y) > (expected.argmax(1) == Y).mean()


def test_photos_are_brought_to_the_size_that_a_function_declares():
    photos = np.kron(X.reshape(-1, 8, 8) * 15, np.ones((2, 2))).astype(np.uint8)
    fitted = classifier(convolutional()).fit(photos[:1400], Y[:1400])
    assert fitted.score(photos[1400:], Y[1400:]) > 0.85


def test_one_output_serves_two_classes():
    assert classifier(Dense(1)).fit(X, Y == 0).score(X, Y == 0) > 0.95


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (Dense(9), "9 outputs, but the data has 10 classes"),
        (Dense(10)(C.input_variable(60)), r"\(60,\), but the data's are \(64,\)"),
        (C.input_variable(64) + C.input_variable(64), "one input"),
        (C.relu, "parameters"),
        (lambda x: 3, "one value"),
    ],
)
def test_a_net_that_does_not_suit_the_data(net, message):
    with pytest.raises(ns.NetsharpError, match=message):
        classifier(net).fit(X, Y)
