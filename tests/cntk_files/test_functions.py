"""What `load_model` makes of CNTK's files."""

import pickle

import numpy as np
import pytest
from cntk_files.recording import data_for
from cntk_files.writing import data, pack, parameter, v1_file
from cntk_programs import numbers

import netsharp as ns
import netsharp.cntk as C

pytestmark = pytest.mark.usefixtures("without_compiling")


@pytest.mark.parametrize(
    ("start", "version"),
    [
        ("classifier", "v2"),
        ("classifier", "v1"),
        ("C.Trainer", "v2"),
        ("C.cross_entropy_with_softmax(L.Dense", "v2"),
        ("(lambda z: C.combine", "v2"),
        ("(lambda z: C.combine", "v1"),
    ],
)
def test_losses_and_labels_are_left_out(start, version, saved):
    z = C.load_model(saved(start, version))
    assert [x.name for x in z.arguments] == ["x"] and [y.shape for y in z.outputs] == [(3,)]


def test_a_v1_file_that_marks_no_output_gives_what_its_loss_judges():
    nodes = [
        data(14, "x", 3),
        data(14, "y", 2),
        parameter("W", 2, 3),
        ("Times", "z", pack("Qi", 1, -1), "W", "x"),
    ]
    nodes += [("CrossEntropyWithSoftmax", "ce", b"", "y", "z"), ("MatrixL2Reg", "size", b"", "W")]
    assert C.load_model(v1_file(14, *nodes, ("Plus", "total", b"", "ce", "size"))).name == "z"


def test_outputs_are_chosen_by_name_or_place(saved):
    path = saved("C.combine(L.Dense")
    assert [y.name for y in C.load_model(path).outputs] == ["left", "right", ""]
    assert [y.shape for y in C.load_model(path, output=["right", "left"]).outputs] == [(1,), (2,)]
    assert C.load_model(path, output=2).output.shape == (3,)
    for output, message in [("middle", 'no node named "middle"; it has "left", "right"'), (3, "no output 3")]:
        with pytest.raises(ns.NetsharpError, match=message):
            C.load_model(path, output=output)


def test_layers_keep_their_names(saved):
    z = C.load_model(saved("classifier"))
    assert z.name == "z" and z.hidden.W.shape == (3, 4) and z.find_by_name("hidden").op_name == "Dense"
    assert C.load_model("old.model", output="hidden").shape == (4,)
    rows = numbers((2, 3), 0)
    assert np.array_equal(pickle.loads(pickle.dumps(z)).eval(rows), z.eval(rows))


def test_a_loaded_model_trains_as_the_same_layers_do(saved):
    loaded, y = C.load_model(saved("classifier")), C.input_variable(3)
    twin = C.layers.Dense(3)(C.layers.Dense(4, C.tanh)(C.input_variable(3)))
    for own, given in zip(twin.parameters, loaded.parameters, strict=True):
        own.value = given.value
    losses = []
    for z in (loaded, twin):
        trainer = C.Trainer(z, C.cross_entropy_with_softmax(z, y), [C.sgd(z.parameters, 0.5)])
        for _ in range(5):
            trainer.train_minibatch({z.arguments[0]: numbers((3, 3), 0), y: np.eye(3)})
            losses.append(trainer.previous_minibatch_loss_average)
    assert losses[:5] == pytest.approx(losses[5:], rel=1e-5) and losses[4] < losses[0]

    loaded.save("tuned.model")
    assert ns.load("tuned.model").answers(numbers((3, 3), 0))[1] == pytest.approx(
        loaded.eval(numbers((3, 3), 0))
    )
    assert C.load_model("tuned.model", output="hidden").output.shape == (4,)


@pytest.mark.parametrize("version", [10, 18, 20])
def test_training_moves_old_statistics_and_does_not_replace_them(version, saved):
    z = C.load_model(saved(f"convolutional, version {version}", "v1"))
    (x,), before = z.arguments, z.find_by_name("mean").value
    assert sorted(w.name for w in z.parameters) == ["W", "bias", "kernel", "scale"]
    C.Trainer(z, C.reduce_sum(z), [C.sgd(z.parameters, 0.1)]).train_minibatch({x: data_for(x) + 3})
    assert not np.array_equal(z.find_by_name("mean").value, before)
    assert z.find_by_name("mean").value == pytest.approx(before, abs=0.05)


@pytest.mark.parametrize("start", ["C.softmax(L.Dense", "L.Dense(3, C.softmax)"])
def test_an_estimator_starts_from_the_files_weights(start, saved):
    z = C.load_model(saved(start))
    samples = numbers((9, *z.arguments[0].shape), 0) / 9
    rows, settings = samples.reshape(9, -1), {"epochs": 1, "learning_rate": 1e-9, "validation_fraction": 0}
    fitted = ns.NeuralNetClassifier(net=z, normalizer="none", **settings).fit(rows, np.arange(9) % 3)
    assert fitted.predict_proba(rows) == pytest.approx(z.eval(samples), abs=1e-5)


def test_a_real_file_is_tuned_under_a_new_last_layer(real_models):
    base = C.load_model(real_models / "mnist_conv.cmf")
    known = np.load(real_models / "mnist_conv.cmf.io.npz")
    z, y = C.layers.Dense(1)(base.clone("freeze")), C.input_variable(1)
    trainer = C.Trainer(z, C.squared_error(z, y), [C.sgd(z.parameters, 0.5)])
    is_even = known["out:output"].argmax(1) % 2 == 0
    for _ in range(30):
        trainer.train_minibatch({"input": known["in:input"], y: is_even})
    assert np.array_equal(z.eval(known["in:input"])[:, 0] > 0.5, is_even)


def test_an_input_without_a_batch_axis_is_saved(tmp_path):
    x, gain = C.input_variable(2, name="x"), C.input_variable(2, dynamic_axes=[], name="gain")
    (x * gain).save(tmp_path / "m")
    loaded = C.load_model(tmp_path / "m")
    x, gain = loaded.arguments
    assert loaded.eval({x: np.float32([[1, 2]]), gain: np.float32([3, 4])}).tolist() == [[3, 8]]
