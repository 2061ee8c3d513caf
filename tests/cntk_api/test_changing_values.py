"""Random numbers, `assign`, steps without a trainer, and operations that choose places."""

import numpy as np
import pytest

import netsharp as ns
import netsharp.cntk as C
from netsharp.errors import NetsharpError


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda x: C.random.uniform_like(x, 1, 3), 2, 3**-0.5),
        (lambda x: C.random.normal_like(x, 1, 2), 1, 2),
        (lambda x: C.random.gumbel_like(x, scale=2), 2 * np.euler_gamma, 2 * np.pi / 6**0.5),
        (lambda x: C.random.bernoulli_like(x, 0.9), 0.9, 0.3),
    ],
)
def test_the_distributions(draw, mean, deviation, without_compiling):
    values = draw(C.input_variable((10, 20))).eval(np.zeros((200, 10, 20)))
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), rel=0.03)


def test_noise_is_new_at_each_use_and_survives_a_file():
    x = C.input_variable(3)
    C.splice(C.random.normal_like(x), C.random.normal_like(x), C.random.normal(3)).save("noise.model")
    z = C.load_model("noise.model")
    noise = np.stack([z.eval(np.zeros((5, 3))) for _ in range(2)])
    assert len(np.unique(noise[..., :6])) == 2 * 5 * 6
    assert len(np.unique(noise[..., 6:])) == 2 * 3


def test_each_training_step_has_new_noise():
    x, w = C.input_variable(2), C.parameter(2)
    noise = C.random.uniform(2)
    trainer = C.Trainer(None, C.squared_error(w + noise, x), C.sgd([w], 0.1))
    draws = [trainer.train_minibatch(np.zeros((rows, 2)), [noise])[1][noise] for rows in (4, 3, 4)]
    assert len(np.unique(draws)) == 6


def test_an_estimator_refuses_noise_in_its_predictions():
    def net(x):
        return C.layers.Dense(2)(x + C.random.normal_like(x))

    with pytest.raises(NetsharpError, match="predictions must repeat"):
        ns.NeuralNetClassifier(net=net).fit(np.eye(4), [0, 1, 0, 1])


def test_assign_takes_effect_after_the_evaluation_also_from_a_file():
    total = C.parameter(2, init=1, name="total")
    C.combine(total * 10, C.assign(total, total + 1)).save("counter.model")
    both = C.load_model("counter.model")
    assert [[value[0] for value in both.eval().values()] for _ in range(2)] == [[10, 2], [20, 3]]
    assert both.total.value.tolist() == [3, 3]


def test_clipping_weights_between_training_steps():
    x, w = C.input_variable(1), C.parameter(1)
    trainer, clipping = C.Trainer(None, w * x, C.sgd([w], 1)), C.assign(w, C.clip(w, -0.5, 0.5))
    for slope, expected in [(2, -0.5), (-0.25, -0.25)]:
        trainer.train_minibatch([[slope]])
        clipping.eval()
        assert w.value == expected


def test_assign_inside_a_training_step(without_compiling):
    x, w, steps = C.input_variable(1), C.parameter(1), C.constant(0, 1)
    trainer = C.Trainer(None, w * x * C.assign(steps, steps + 1), C.sgd([w], 1))
    for _ in range(2):
        trainer.train_minibatch([[1]])
    assert (steps.value, w.value) == (2, -3)


def test_what_cannot_be_assigned():
    x, w = C.input_variable(2), C.parameter(2)
    for ref, value, reason in [
        (x, w, "only a parameter"),
        (w, x, "between samples"),
        (w, [1], "must be equal"),
    ]:
        with pytest.raises(NetsharpError, match=reason):
            C.assign(ref, value)


def test_a_learner_steps_from_given_gradients_as_in_a_trainer():
    w = C.parameter(1, init=1)
    learner, seen = C.momentum_sgd([w], 0.1, 0.9), []
    for _ in range(2):
        learner.update({w: [10]}, 4)
        seen.append(w.value[0])
    assert seen == pytest.approx([0.975, 0.9275])
    assert learner.samples == 8


def test_top_k_takes_each_place_once():
    best = C.top_k(C.input_variable((2, 4)), 4)
    values, positions = best.eval([[[1, 3, 3, 0], [-np.inf, 2, -np.inf, 5]]]).values()
    assert values.tolist() == [[[3, 3, 1, 0], [5, 2, -np.inf, -np.inf]]]
    assert positions.tolist() == [[[1, 2, 0, 3], [3, 1, 0, 2]]]
    with pytest.raises(NetsharpError, match="k must be from 1 to 4"):
        C.top_k(C.input_variable(4), 5)


def test_unpooling_puts_values_where_the_largest_were():
    x = C.input_variable((1, 2, 4))
    z = C.layers.MaxUnpooling((2, 2), 2)(-C.layers.MaxPooling((2, 2), 2)(x), x)
    assert z.eval(C.Value([[[[1, 2, 7, 4], [5, 3, 6, 0]]]])).tolist() == [[[[0, 0, -7, 0], [-5, 0, 0, 0]]]]
    slopes = (z * [[10, 20, 30, 40], [50, 60, 70, 80]]).grad([[[[1, 2, 7, 4], [5, 3, 6, 0]]]], [x])
    assert slopes.tolist() == [[[[0, 0, -30, 0], [-50, 0, 0, 0]]]]


def test_layers_outside_a_list_are_not_taken_for_a_name():
    with pytest.raises(NetsharpError, match="in one list"):
        C.layers.Sequential(C.layers.Dense(2), C.layers.Dense(2))


def test_backward_has_the_dropout_of_forward_whatever_else_that_gave(without_compiling):
    x = C.input_variable(50, needs_gradient=True)
    other, dropped = C.exp(x), C.dropout(x, 0.5)
    both = C.combine(other, dropped)
    state, values = both.forward(np.ones((2, 50)), both.outputs, keep_for_backward=[dropped])
    assert np.array_equal(both.backward(state, {dropped: np.ones((2, 50))}, [x])[x], values[dropped])
