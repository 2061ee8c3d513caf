"""A module of netsharp.nn as the `net` of an estimator, and what is read from its graph."""

import ctypes
import pickle
import signal
from unittest.mock import Mock

import numpy as np
import onnxruntime
import polars as pl
import pytest
from exports.native_cases import LIBRARY
from PIL import Image
from sklearn.base import clone

import netsharp as ns
from netsharp import graph as g
from netsharp import nn
from netsharp.backends.reference import evaluate
from netsharp.frontends.networks import network_from_module
from netsharp.graph.network import ParameterRole
from netsharp.model.inputs import as_dataset
from netsharp.training import Settings, train
from netsharp.training.digests import digest
from netsharp.training.job import Job
from netsharp.training.recipes.modules import dataset_for_module

RNG = np.random.default_rng(0)
POINTS = (RNG.normal(size=(200, 3)) * [1000, 0.01, 1] + [5000, 0, 0]).astype(np.float32)
SIDES = ((POINTS[:, 0] > 5000) * 1 + (POINTS[:, 1] > 0)).astype(int)
TOKENS = RNG.integers(20, size=(200, 5))


@pytest.fixture(autouse=True)
def seeded():
    nn.manual_seed(0)


def mlp(inputs, outputs, *ending):
    return nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, outputs), *ending)


def classifier(net, epochs=40, **options):
    return ns.NeuralNetClassifier(net, epochs=epochs, random_state=0, **options)


def designed(net, X, y, **options):
    settings = Settings(task="classify", validation_fraction=0, **options)
    return Job(as_dataset(X, y, tensors=True), net, settings).designed(None)[1]


class Lambda(nn.Module):
    def __init__(self, function, **members):
        self.function = function
        vars(self).update(members)

    def forward(self, x):
        return self.function(self, x)


class Tagger(nn.Module):
    def __init__(self, words=20):
        self.words, self.out = nn.Embedding(words, 4), nn.Linear(5, 2)

    def forward(self, tokens, size):
        return self.out(nn.cat([self.words(tokens).mean(1), size.unsqueeze(1)], 1))


def test_a_table_is_scaled_and_the_module_is_left_as_it_was(tmp_path):
    module = nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3))
    before = module.state_dict()
    fitted = classifier(module).fit(POINTS, SIDES)
    assert fitted.score(POINTS, SIDES) > 0.9
    np.testing.assert_equal(module.state_dict(), before)
    assert fitted.net is module and module.training

    expected = fitted.predict_proba(POINTS)
    fitted.save(tmp_path / "m.netsharp")
    for again in pickle.loads(pickle.dumps(fitted)), ns.load(tmp_path / "m.netsharp"):
        np.testing.assert_allclose(again.predict_proba(POINTS), expected, atol=1e-6)
    np.testing.assert_allclose(clone(fitted).fit(POINTS, SIDES).predict_proba(POINTS), expected, atol=1e-6)


def test_training_starts_from_the_modules_weights_and_keeps_frozen_ones():
    module = mlp(3, 3)
    module[0].requires_grad_(False)
    design = designed(module, POINTS, SIDES)
    np.testing.assert_equal(
        {name: design.network.starts[name] for name in module.state_dict()}, module.state_dict()
    )
    assert set(design.network.roles) == {"2.weight", "2.bias"}
    assert design.network.parameter_count == 3 * 16 + 16 + 16 * 3 + 3


def test_categories_are_one_hot_and_numbers_come_back_in_their_units():
    frame = pl.DataFrame({"x": POINTS[:, 0], "kind": np.array(["a", "b", "c"])[SIDES]})
    y = POINTS[:, 0] + 3000 * (SIDES == 1)
    flat = Lambda(lambda self, x: self.net(x).squeeze(1), net=mlp(4, 1))
    assert ns.NeuralNetRegressor(flat, epochs=40, random_state=0).fit(frame, y).score(frame, y) > 0.95
    with pytest.raises(ns.NetsharpError, match=r'Linear "0".*\[\.\.\., 2\].*rows, 4') as caught:
        classifier(mlp(2, 3)).fit(frame, SIDES)
    assert "1-3: kind (one-hot)" in caught.value.__notes__[0]


def test_a_module_that_limits_its_own_range_is_trained_in_the_labels_units():
    stars = 3 + np.tanh(POINTS[:, 2])
    module = Lambda(lambda self, x: 5 * self.net(x).sigmoid(), net=mlp(3, 1))
    assert (
        ns.NeuralNetRegressor(module, epochs=40, random_state=0).fit(POINTS, stars).score(POINTS, stars) > 0.8
    )


def test_photos_come_channels_first():
    labels = np.arange(60) % 2
    photos = RNG.integers(100, size=(60, 6, 6, 3), dtype=np.uint8)
    photos[labels == 1, :, :, 0] += 100
    photos = list(map(Image.fromarray, photos))
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 2))
    fitted = classifier(module, 20).fit(photos, labels)
    assert fitted.model_.schema.image.shape == (3, 6, 6)
    assert fitted.score(photos, labels) == 1


@pytest.fixture(scope="module")
def tagging():
    nn.manual_seed(0)
    X = {"size": POINTS[:, 0], "tokens": TOKENS}
    y = (TOKENS < 10).sum(1) + (POINTS[:, 0] - 5000) / 1000 > 2.5
    return classifier(Tagger(), 80).fit(X, y), X, y


def test_named_inputs_train_and_are_saved(tagging, tmp_path):
    fitted, X, y = tagging
    assert fitted.score(X, y) > 0.9
    fitted.save(tmp_path / "m.netsharp")
    for again in pickle.loads(pickle.dumps(fitted)), ns.load(tmp_path / "m.netsharp"):
        np.testing.assert_allclose(again.predict_proba(X), fitted.predict_proba(X), atol=1e-6)


def test_named_inputs_are_exported_with_their_scaling(tagging, tmp_path):
    fitted, X, _ = tagging
    fitted.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    types = {"tensor(float)": np.float32, "tensor(int32)": np.int32, "tensor(int64)": np.int64}
    given = {x.name: X[x.name].astype(types[x.type]) for x in session.get_inputs()}
    np.testing.assert_allclose(session.run(["probabilities"], given)[0], fitted.predict_proba(X), atol=1e-5)


def test_named_inputs_are_exported_as_machine_code(tagging, tmp_path):
    fitted, X, _ = tagging
    fitted.export(path := tmp_path / f"net{LIBRARY}")
    library, probabilities = ctypes.CDLL(str(path)), np.zeros(2, np.float32)
    scratch = np.zeros(library.net_scratch_bytes(), np.uint8)
    arrays = [X["size"][:1], X["tokens"][0].astype(np.int32), probabilities, scratch]
    label = library.net_predict(
        *(ctypes.c_void_p(x.ctypes.data) for x in arrays), ctypes.c_size_t(len(scratch))
    )
    np.testing.assert_allclose(probabilities, fitted.predict_proba(X)[0], atol=1e-5)
    assert label == fitted.predict(X)[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda self, x: self.conv(x.transpose(1, 2)).mean(2),
        lambda self, x: self.linear(x).mean(1),
        lambda self, x: self.linear(x.mean(1)),
    ],
    ids=["convolution", "linear", "pooled"],
)
def test_each_channel_of_a_sequence_has_one_scale(function):
    X = (RNG.normal(size=(200, 6, 2)) + np.arange(6)[:, None]).astype("f") * np.float32([1000, 0.001])
    module = Lambda(function, conv=nn.Conv1d(2, 3, 3), linear=nn.Linear(2, 3))
    starts = designed(module, X, SIDES).network.starts
    np.testing.assert_allclose(starts["scaling/offset/input"], X.mean((0, 1))[None], rtol=1e-4)
    np.testing.assert_allclose(starts["scaling/factor/input"], 1 / X.std((0, 1))[None], rtol=1e-4)


@pytest.mark.parametrize(
    ("function", "is_scaled"),
    [
        (lambda self, x: self.linear(x), True),
        (lambda self, x: self.linear(self.norm(x.float().flatten(1))), True),
        (lambda self, x: self.linear(x / 20), False),
        (lambda self, x: self.linear(x > 0), False),
        (lambda self, x: self.words(x).mean(1), False),
        (lambda self, x: self.words(x[:, 0]) + self.linear(x), False),
        (lambda self, x: self.linear(nn.functional.one_hot(x[:, 0], 20)[:, :5]), False),
    ],
)
def test_integers_are_scaled_only_if_they_are_measurements(function, is_scaled):
    module = Lambda(function, linear=nn.Linear(5, 3), words=nn.Embedding(20, 3), norm=nn.BatchNorm1d(5))
    dataset = dataset_for_module(module, as_dataset(TOKENS, tensors=True))
    assert [x.dtype for x in dataset.specs] == ([] if is_scaled else ["int32"])


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
@pytest.mark.parametrize(
    ("function", "is_left_raw"),
    [
        (lambda x: x / 255, True),
        (lambda x: (x - 128) / 70, True),
        (lambda x: x.log() - 4, True),
        (lambda x: (x > 128).float(), True),
        (lambda x: x, False),
        (lambda x: x * 0.5, False),
        (lambda x: nn.cat([x, x * x], 1)[:, 2:5], False),
    ],
)
def test_inputs_that_a_module_scales_itself_are_left_raw(shape, function, is_left_raw):
    X = RNG.uniform(1, 255, (200, *shape)).astype(np.float32)
    module = Lambda(lambda self, x: self.out(function(x).flatten(1)), out=nn.Linear(3, 3))
    data = as_dataset(X, SIDES, tensors=len(shape) > 1)
    network = Job(data, module, Settings(task="classify")).designed()[1].network
    (logits,) = evaluate(g.for_prediction([network.logits]), {**network.starts, **data.inputs})
    assert np.allclose(logits, module(X), atol=1e-4) == is_left_raw


def test_an_id_beside_a_category_is_checked_with_its_row():
    table = pl.DataFrame(
        {"id": np.arange(200.0) % 20 + (np.arange(200) == 30) * 50, "kind": ["a", "b"] * 100}
    )
    module = Lambda(lambda self, x: self.table(x[:, 0].long()) + x[:, 1:2], table=nn.Embedding(20, 3))
    with pytest.raises(ns.NetsharpError, match="from 0 to 19, but was given 60 in row 31"):
        classifier(module).fit(table, SIDES)


def test_a_module_whose_answer_depends_on_other_rows_is_refused():
    module = Lambda(lambda self, x: self.out(x - x.mean(0)), out=nn.Linear(3, 3))
    with pytest.raises(ns.NetsharpError, match="mixes the rows"):
        classifier(module).fit(POINTS, SIDES)


def test_partial_fit_refuses_an_id_outside_the_table():
    module = Lambda(lambda self, x: self.table(x).mean(1), table=nn.Embedding(20, 3))
    fitted = classifier(module).partial_fit(TOKENS, SIDES, classes=[0, 1, 2])
    with pytest.raises(ns.NetsharpError, match="index 20"):
        fitted.partial_fit(TOKENS + 1, SIDES)


def test_real_masks_and_indices_are_not_scaled():
    class Masked(nn.Module):
        def __init__(self):
            self.words = nn.Embedding(20, 3)

        def forward(self, tokens, mask):
            return (self.words(tokens.long()) * mask.unsqueeze(2)).sum(1)

    design = designed(Masked(), (TOKENS.astype("f"), (TOKENS > 5).astype("f")), SIDES)
    assert set(design.network.starts) == {"words.weight"}


@pytest.mark.parametrize(("ending", "outputs"), [([nn.Softmax(1)], 2), ([nn.Sigmoid(), nn.Flatten(0)], 1)])
def test_a_last_softmax_or_sigmoid_is_not_applied_twice(ending, outputs):
    module = mlp(3, outputs, *ending)
    network = designed(module, POINTS[:, [2, 1, 2]], SIDES > 0, normalizer="none").network
    (output,) = evaluate(g.for_prediction([network.output]), {**network.starts, "features": POINTS / 5000})
    np.testing.assert_allclose(output.squeeze(), module(POINTS / 5000), atol=1e-6)


@pytest.mark.parametrize(
    ("module", "X", "message"),
    [
        (mlp(3, 4), POINTS, "net has 4 outputs, but the data has 3 classes"),
        (mlp(3, 3), POINTS[:, :, None], r'Linear "0": the .*given "input" \(float32 \[rows, 3, 1\]\)'),
        (mlp(3, 3), (POINTS, POINTS), r"forward takes \(input\)"),
        (Tagger(), {"size": POINTS[:, 0], "words": TOKENS}, r"forward takes \(tokens, size\)"),
        (nn.Identity(), POINTS, "no parameters to learn"),
        (Lambda(lambda self, x: (x, x)), POINTS, "one tensor.*but it gives a tuple"),
        (Lambda(lambda self, x: self.net(x).sum(0), net=mlp(3, 3)), POINTS, r"it gives float32 \[3\]"),
        (Lambda(lambda self, x: self.net(x + nn.randn_like(x)), net=mlp(3, 3)), POINTS, "must repeat"),
        (Lambda(lambda self, x: self.net(x).sum(1), net=nn.Embedding(19, 3)), TOKENS, "given 19 in row 9"),
        (
            Lambda(lambda self, x: self.net(x[:, 0].long()), net=nn.Embedding(9, 3)),
            TOKENS * 1.0,
            "from 0 to 8",
        ),
    ],
)
def test_a_module_that_does_not_fit_is_refused(module, X, message):
    with pytest.raises(ns.NetsharpError, match=message):
        classifier(module).fit(X, SIDES)


def test_a_stopped_run_resumes_with_a_module_that_was_built_again(tagging, tmp_path):
    dataset = as_dataset(*tagging[1:], tensors=True)

    def losses(module, observer=None, **options):
        settings = Settings(task="classify", epochs=4, **options)
        return [epoch.loss for epoch in train(dataset, module, settings, observer).history]

    module, path = Tagger(), tmp_path / "run.checkpoint"
    observer = Mock(progressed=lambda epoch, rows: epoch == 3 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        losses(module, observer, checkpoint=path)
    with pytest.raises(ns.NetsharpError, match="another network"):
        losses(Tagger(words=21), checkpoint=path, resume=True)
    assert losses(Tagger(), checkpoint=path, resume=True) == pytest.approx(losses(module))


def test_a_checkpoint_knows_a_module_by_its_structure_and_not_by_its_random_weights():
    class Net(nn.Module):
        def __init__(self, width=4, rate=0.1):
            self.a, self.drop, self.b = nn.Linear(3, width), nn.Dropout(rate), nn.Linear(width, 3)

        def forward(self, x):
            return self.b(self.drop(self.a(x).relu()))

    other = type("Net", (Net,), {"forward": lambda self, x: self.b(self.drop(self.a(x).tanh()))})
    modules = [Net(), Net().eval(), Net(width=5), Net(rate=0.2), other()]
    digests = [digest(designed(module, POINTS, SIDES).as_written) for module in modules]
    assert digests[0] == digests[1] and len(set(digests)) == 4


def test_layers_and_roles_are_read_from_the_graph():
    def forward(self, x):
        maps = self.conv(x).relu().flatten(1)
        hidden = nn.functional.silu(self.norm(self.hidden(maps)))
        return self.out(hidden) + maps @ self.skip

    members = {"conv": nn.Conv2d(4, 4, 3, groups=2), "hidden": nn.Linear(24, 5), "out": nn.Linear(5, 3)}
    module = Lambda(forward, **members, norm=nn.LayerNorm(5), skip=nn.Parameter(np.zeros((24, 3))))
    network = network_from_module(module, [g.batch_input("x", (4, 4, 5))], "softmax")
    assert [tuple(vars(layer).values()) for layer in network.layers] == [
        ("x", (4, 4, 5), 0, None, (), 0),
        ("conv", (4, 2, 3), 76, "rlinear", ("x",), 24 * 18),
        ("hidden", (5,), 135, "nonlinear", ("conv",), 120),
        ("output", (3,), 18 + 72, "softmax", ("conv", "hidden"), 15 + 72),
    ]
    assert {name: role for name, role in network.roles.items() if not role.is_bias} == {
        "conv.weight": ParameterRole((1, 2, 3), False, True),
        "hidden.weight": ParameterRole((1,), False, True),
        "out.weight": ParameterRole((1,), False, False),
        "skip": ParameterRole((0,), False, False),
    }
