import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from cntk_programs import numbers
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import netsharp as ns
import netsharp.cntk as C
from netsharp.backends import native
from netsharp.cntk.layers import BatchNormalization, Convolution2D, Dense, Dropout, MaxPooling, Sequential

IMAGES, LABELS = numbers((40, 1, 5, 5), 0), C.Value.one_hot(np.arange(40) % 3, 3)


def network():
    layers = [Convolution2D(2, 2), BatchNormalization(map_rank=1), C.relu, MaxPooling((2, 2), name="pool")]
    return Sequential([*layers, Dropout(0.25), Dense(3, name="out")])(C.input_variable((1, 5, 5), name="x"))


def trainer_for(z):
    y = C.input_variable(3, name="y")
    rate = C.learning_parameter_schedule([0.5, 0.1], epoch_size=30)
    criteria = C.cross_entropy_with_softmax(z, y), C.classification_error(z, y)
    return C.Trainer(z, criteria, [C.adam(z.parameters, rate, 0.9)])


def steps(trainer, count):
    for _ in range(count):
        trainer.train_minibatch({"x": IMAGES[:8], "y": LABELS[:8]})
    return trainer.previous_minibatch_loss_average


def test_changing_sizes_and_rates_seldom_compile(monkeypatch):
    capacities, real = [], native.NativeRunner
    monkeypatch.setattr(native, "NativeRunner", lambda *given: capacities.append(given[2]) or real(*given))
    x, w = C.input_variable(1), C.parameter(1)
    learner = C.sgd([w], 1)
    trainer, sizes = C.Trainer(None, w * x, learner), [5, 3, 5, *range(1, 129)]
    for rows in sizes:
        learner.reset_learning_rate(C.learning_parameter_schedule_per_sample(1 / 64 if rows % 2 else 1))
        trainer.train_minibatch(np.ones((rows, 1)))
    assert capacities == [5, 64, 128]
    assert w.value[0] == pytest.approx(-sum(rows / 64 if rows % 2 else rows for rows in sizes))
    assert trainer.total_number_of_samples_seen == sum(sizes)


def test_two_trainers_an_evaluation_and_the_user_see_the_same_weights():
    x, a, b = C.input_variable(1), C.parameter(1, init=1), C.parameter(1, init=2)
    z = a * b * x
    first, second = C.Trainer(z, z, C.sgd([a], 0.25)), C.Trainer(z, z, C.sgd([a, b], 0.5))
    first.train_minibatch([[1]])
    second.train_minibatch([[1]])
    assert z.eval([[1]]) == -0.5 * 1.75
    first.train_minibatch([[1]])
    b.value = [4]
    second.train_minibatch([[1]])
    assert (a.value, b.value) == (-0.9375 - 2, 4 + 0.9375 / 2)
    first.train_minibatch([[1]])
    a.value = [3]
    assert first.train_minibatch([[1]], outputs=[z])[1][z] == 3 * b.value


def test_dropout_draws_anew_for_each_step_and_each_use_and_only_in_training():
    x, w, layer = C.input_variable(500), C.parameter(init=1), Dropout(0.2)
    uses, ones = [layer(x), layer(x)], np.ones((4, 500))
    trainer = C.Trainer(None, w * (uses[0] + uses[1]), C.sgd([w], 0))
    masks = [mask for _ in range(2) for mask in trainer.train_minibatch(ones, uses)[1].values()]
    assert np.unique(masks).tolist() == [0, 1.25]
    assert np.abs(np.corrcoef(np.reshape(masks, (16, -1))) - np.eye(16)).max() < 0.2
    assert np.mean(masks) == pytest.approx(1, abs=0.02)
    assert np.array_equal(uses[0].eval(ones), ones)


def test_a_criterion_trains_and_tests_on_arrays(without_compiling):
    model = Dense(1)
    criterion = C.Function.with_signature(1, 1)(
        lambda x, y: (C.squared_error(model(x), y), abs(model(x) - y))
    )
    data = numbers((10, 1), 0), 2 * numbers((10, 1), 0)
    progress = criterion.train(data, 4, parameter_learners=[C.sgd(model.parameters, 0.2)], max_epochs=8)
    assert [summary.samples for summary in progress.epoch_summaries] == [10] * 8
    assert criterion.test(data).metric < 0.01


def test_a_loaded_model_is_the_same_and_trains_on():
    z = network()
    steps(trainer_for(z), 3)
    z.save("a.model")
    loaded = C.load_model("a.model")
    assert np.array_equal(loaded.eval(IMAGES), z.eval(IMAGES))
    assert np.array_equal(loaded.pool.eval(IMAGES), z.pool.eval(IMAGES))
    assert [(w.name, w.shape) for w in loaded.parameters] == [(w.name, w.shape) for w in z.parameters]
    losses = []
    for model in z, loaded:
        C.cntk_py.set_fixed_random_seed(1)
        losses.append(steps(trainer_for(model), 3))
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert loaded.aggregate_count.value == 48

    loaded.save("b.model")
    z.out.W.value = 0
    z.restore("b.model")
    assert np.array_equal(z.eval(IMAGES), C.load_model("b.model").eval(IMAGES))


def test_a_loaded_model_can_be_cut_and_frozen(without_compiling):
    z = network()
    steps(trainer_for(z), 1)
    z.save("a.model")
    loaded, x = C.load_model("a.model"), C.input_variable((1, 5, 5))
    base = loaded.pool.clone("freeze", {loaded.arguments[0]: x / 2})
    assert base.eval(IMAGES * 2) == pytest.approx(z.pool.eval(IMAGES))
    assert not base.parameters


def test_training_resumes_exactly_from_a_checkpoint():
    first = trainer_for(network())
    steps(first, 2)
    first.save_checkpoint("state", {"epoch": np.int64(3)})
    second = trainer_for(network())
    steps(second, 1)
    assert second.restore_from_checkpoint("state") == {"epoch": 3}
    assert steps(first, 4) == steps(second, 4)
    assert second.total_number_of_samples_seen == 48
    assert len(C.load_model("state").outputs) == 3


def test_the_wrong_file_is_refused_and_changes_nothing(without_compiling):
    z = network()
    trainer, before = trainer_for(z), z.out.W.value
    Dense(3)(C.input_variable(2)).save("other.model")
    Path("text").write_text("not a model")
    for action, message in [
        (lambda: z.restore("other.model"), "another network"),
        (lambda: trainer.restore_from_checkpoint("other.model"), "not a checkpoint"),
        (lambda: C.load_model("text"), "not a netsharp model"),
        (lambda: C.load_model("absent"), "cannot read"),
        (lambda: trainer.save_checkpoint("other.model", {"a": object()}), "external_state"),
    ]:
        with pytest.raises(ns.NetsharpError, match=message):
            action()
    assert np.array_equal(z.out.W.value, before)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(
    st.randoms(),
    st.sampled_from([None, -1, 0, 1, 3, 9, 2**70, "", "Input", "Constant", "Combine", [], [0], {}]),
)
def test_a_damaged_description_is_refused_or_runs(without_compiling, random, replacement):
    trainer = trainer_for(network())
    trainer.save_checkpoint("state")
    with safetensors.safe_open("state", "numpy") as file:
        description = json.loads(file.metadata()["netsharp"])
    parent, key = random.choice(list(places(description["cntk"])))
    parent[key] = replacement
    safetensors.numpy.save_file(
        safetensors.numpy.load_file("state"), "bad", {"netsharp": json.dumps(description)}
    )
    try:
        loaded = C.load_model("bad")
        loaded.eval({x: np.ones((2, *x.shape)) for x in loaded.arguments})
        trainer.restore_from_checkpoint("bad")
    except ns.NetsharpError:
        return
    assert np.isfinite(steps(trainer, 1))
