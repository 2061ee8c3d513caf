"""The programs of cntk_programs.py give what they gave under CNTK 2.7."""

import json
from pathlib import Path

import numpy as np
import pytest
from cntk_programs import PROGRAMS, numbers

import netsharp.cntk as C

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text("utf-8"))


def check(source):
    result, expected = PROGRAMS[source](C, source), dict(RECORDED[source])
    assert result.pop("numbers", []) == pytest.approx(expected.pop("numbers", []), rel=2e-4, abs=2e-4)
    assert result == expected


@pytest.mark.parametrize("source", PROGRAMS)
def test_a_program_gives_what_cntk_gave(source, without_compiling):
    check(source)


@pytest.mark.parametrize("source", list(PROGRAMS)[::9])
def test_so_does_its_machine_code(source):
    check(source)


per_sample, time_constant = C.learning_parameter_schedule_per_sample, C.momentum_as_time_constant_schedule


@pytest.mark.parametrize(
    ("learner", "expected"),
    [
        (lambda w: C.sgd(w, 0.1), [0.75, 0.5]),
        (lambda w: C.sgd(w, per_sample(0.1)), [0, -1]),
        (lambda w: C.sgd(w, C.learning_parameter_schedule(0.1, minibatch_size=2)), [0.5, 0]),
        (lambda w: C.sgd(w, 0.1, l2_regularization_weight=0.5), [0.7, 0.415]),
        (lambda w: C.sgd(w, 0.1, l1_regularization_weight=0.5), [0.7, 0.4]),
        (lambda w: C.sgd(w, 0.1, gradient_clipping_threshold_per_sample=1), [0.9, 0.8]),
        (lambda w: C.momentum_sgd(w, 0.1, 0.9), [0.975, 0.9275]),
        (lambda w: C.momentum_sgd(w, 0.1, 0.9, unit_gain=False), [0.75, 0.275]),
        (lambda w: C.momentum_sgd(w, 0.1, time_constant(8)), [0.901633, 0.743603]),
        (lambda w: C.nesterov(w, 0.1, 0.9), [0.9525, 0.88475]),
        (lambda w: C.adam(w, 0.1, 0.9, variance_momentum=0.999), [0.975, 0.95]),
        (lambda w: C.adagrad(w, 0.1, need_ave_multiplier=False), [0.975, 0.957322]),
    ],
)
def test_two_steps_of_a_learner(learner, expected):
    x, w = C.input_variable(1), C.parameter(1, init=1)
    trainer, seen = C.Trainer(w * x, w * x, learner([w])), []
    for _ in expected:
        trainer.train_minibatch({x: [[1], [2], [3], [4]]})
        seen.append(w.value[0])
    assert seen == pytest.approx(expected, abs=2e-6)


def test_guarded_functions_give_numbers_and_finite_gradients():
    x = C.input_variable(2, needs_gradient=True)
    z = C.splice(C.log(x), C.sqrt(x), C.reciprocal(x))
    assert z.eval([[0, -4]])[0] == pytest.approx([-85.1, -85.1, 0, 0, 0, -0.25])
    assert np.isfinite(z.grad([[0, -4]])).all()


def test_dilation_is_a_kernel_with_holes(without_compiling):
    """CNTK has no dilation on a processor to compare with."""
    x, kernel = C.input_variable((2, 7, 8)), numbers((3, 2, 2, 3), 0)
    holed, data = np.zeros((3, 2, 3, 5), np.float32), numbers((2, 2, 7, 8), 1)
    holed[..., ::2, ::2] = kernel
    dilated = C.layers.Convolution2D((2, 3), 3, init=kernel, dilation=2, pad=True, strides=2)(x)
    plain = C.layers.Convolution2D((3, 5), 3, init=holed, pad=True, strides=2)(x)
    assert dilated.eval(data) == pytest.approx(plain.eval(data), abs=1e-5)


@pytest.mark.parametrize(
    ("initializer", "deviation"),
    [
        (C.glorot_uniform(), (2 / (9 * 20 + 9 * 50)) ** 0.5),
        (C.glorot_normal(0.5), 0.5 * (2 / (9 * 20 + 9 * 50)) ** 0.5),
        (C.he_uniform(), (2 / (9 * 20)) ** 0.5),
        (C.he_normal(), (2 / (9 * 20)) ** 0.5),
        (C.xavier(), (1 / (9 * 20)) ** 0.5),
        (C.uniform(2), 2 / 3**0.5),
        (C.normal(2), 2),
        (C.truncated_normal(1), 0.88),
    ],
)
def test_the_spread_of_a_kernels_starting_weights(initializer, deviation):
    z = C.layers.Convolution2D(3, 50, init=initializer)(C.input_variable((20, 4, 4)))
    assert z.W.value.std() == pytest.approx(deviation, rel=0.03)
    assert not z.b.value.any()
