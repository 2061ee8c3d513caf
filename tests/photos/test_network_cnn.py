"""The network that is trained from scratch, and the augmentation that both networks share."""

import math

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits

import netsharp as ns
from netsharp import graph as g
from netsharp.backends.reference import ReferenceRunner
from netsharp.data import Dataset
from netsharp.data.photos import as_photos
from netsharp.data.schema import ImageFormat
from netsharp.nn.update_rules import Muon
from netsharp.training import Settings, train
from netsharp.training.job import Job
from netsharp.training.recipes.photos import designer
from netsharp.training.recipes.photos.augmentation import Change, Symmetry, changed, find_symmetry, views


def drawn(outlines, angles, side=20):
    """Each outline turned by its angle, at a random place, on noise."""
    rng, images = np.random.default_rng(0), []
    for outline, angle in zip(outlines, angles, strict=True):
        points = np.array(outline) * np.exp(1j * angle) * rng.uniform(0.3, 0.4) * side
        points += (rng.uniform(0.4, 0.6, 2) * side) @ [1, 1j]
        image = Image.fromarray(rng.integers(60, size=(side, side), dtype=np.uint8))
        ImageDraw.Draw(image).polygon([(point.real, point.imag) for point in points], 255)
        images.append(np.asarray(image))
    return np.array(images)


ARROW = [1, 0.7j, 0.2j, -1 + 0.2j, -1 - 0.2j, -0.2j, -0.7j]
DISC = np.exp(2j * np.pi * np.arange(12) / 12)


def arrows(rows, directions):
    labels = np.arange(rows) % directions
    return drawn([ARROW] * rows, labels * 2 * np.pi / directions), labels


def run(outputs, state=None, **inputs):
    return ReferenceRunner(g.Program(outputs), state or {}, 8).run(inputs or {"none": np.zeros(1)})


def test_changes_that_alter_the_answer_are_found():
    images, labels = arrows(200, 2)
    assert find_symmetry(images[:, None], labels) == Symmetry(mirrors=False, turns=False)
    assert find_symmetry(images.swapaxes(1, 2)[:, None], labels) == Symmetry(mirrors=True, turns=False)
    digits = load_digits()
    pixels = (digits.images[:500, None] * 15).astype(np.uint8)
    assert find_symmetry(pixels, digits.target[:500]) == Symmetry(mirrors=False, turns=False)
    angles = np.random.default_rng(1).uniform(-1, 1, 200)
    assert find_symmetry(drawn([ARROW] * 200, angles)[:, None], angles) == Symmetry(False, turns=False)


def test_shapes_that_lie_any_way_up_are_turned():
    angles = np.random.default_rng(1).uniform(0, 2 * np.pi, 200)
    images = drawn([ARROW, DISC] * 100, angles)[:, None]
    assert find_symmetry(images, np.arange(200) % 2) == Symmetry(mirrors=True, turns=True)
    assert not find_symmetry(images, np.random.default_rng(2).integers(2, size=200)).turns


def test_each_view_is_the_change_that_the_head_is_told():
    image = g.batch_input("image", (3, 5, 7))
    pixels = np.random.default_rng(0).uniform(0, 255, (2, 3, 5, 7)).astype(np.float32)
    forms = views(image, Symmetry(mirrors=True, turns=True))
    for view, change in forms:
        none = (change.angle * 0,) * 7
        results = run(
            {"view": view, "warped": changed(image, Change(change.mirror, change.angle, none))}, image=pixels
        )
        np.testing.assert_allclose(results["view"], results["warped"], atol=0.01)
    np.testing.assert_array_equal(run({"view": forms[1][0]}, image=pixels)["view"], pixels[..., ::-1, ::-1])


@pytest.mark.parametrize("shape", [(8, 3, 3, 3), (32, 1, 3, 3)])
def test_muon_steps_along_the_singular_vectors_of_the_gradient(shape):
    rng = np.random.default_rng(0)
    start, slope = rng.standard_normal((2, *shape), np.float32)
    start *= math.sqrt(shape[0]) / np.linalg.norm(start)
    weight = g.parameter("w", shape)
    new = Muon().update(weight, g.state("slope", shape), g.constant(1), g.constant(1))[weight]
    step = (start - run({"new": new}, {"w": start, "slope": slope})["new"]).reshape(shape[0], -1)
    left, _, right = np.linalg.svd(slope.reshape(shape[0], -1), full_matrices=False)
    lengths = left.T @ step @ right.T
    np.testing.assert_allclose(lengths, np.diag(lengths.diagonal()), atol=1e-3)
    assert 0.6 < lengths.diagonal().min() < lengths.diagonal().max() < 1.25


@pytest.mark.slow
def test_arrows_are_learned_even_if_they_are_wrongly_mirrored_and_turned(monkeypatch, tmp_path):
    monkeypatch.setattr(designer, "find_symmetry", lambda images, targets: Symmetry(mirrors=True, turns=True))
    images, labels = arrows(400, 4)
    classifier = ns.NeuralNetClassifier("cnn", epochs=25, random_state=0).fit(images[:300], labels[:300])
    assert classifier.score(images[300:], labels[300:]) >= 0.97
    classifier.model_.save(tmp_path / "arrows.netsharp")
    loaded = ns.load(tmp_path / "arrows.netsharp")
    np.testing.assert_array_equal(loaded.predict_proba(images), classifier.predict_proba(images))


@pytest.mark.slow
def test_place_and_brightness_are_learned_though_augmentation_changes_both():
    rng = np.random.default_rng(0)
    targets = np.stack([rng.integers(2, 16, 400), rng.uniform(100, 200, 400)], 1)
    images = np.full((400, 9, 21, 3), 40, np.uint8)
    for image, (column, light) in zip(images, targets, strict=True):
        image[3:6, int(column) : int(column) + 3] = light
    # The rows with wrong targets weigh next to nothing.
    weights = np.where(np.arange(300) < 240, 1, 1e-4)
    given = np.where(weights[:, None] == 1, targets[:300], targets[:300][::-1])
    regressor = ns.NeuralNetRegressor("cnn", epochs=40, random_state=0)
    regressor.fit(images[:300], given, sample_weight=weights)
    errors = np.square(regressor.predict(images[300:]) - targets[300:]).mean(0) / targets.var(0)
    assert errors.max() < 0.1


@pytest.mark.slow
def test_ten_tiny_images_of_uneven_classes_are_learned():
    digits = load_digits()
    zeros, ones = (digits.images[digits.target == n].astype(np.uint8) * 15 for n in (0, 1))
    photos = as_photos(np.concatenate([zeros[:7], ones[:3]]), np.array([0] * 7 + [1] * 3))
    model = train(photos, None, Settings(task="classify")).model
    assert model.evaluate(np.concatenate([zeros[7:], ones[3:]]), [0] * 171 + [1] * 179).accuracy > 0.8


def designed(net="cnn", image=ImageFormat(1, 8, 8), rows=130, **options):  # noqa: B008
    pixels = np.random.default_rng(0).integers(256, size=(rows, math.prod(image.shape)), dtype=np.uint8)
    dataset = Dataset(pixels, np.arange(rows) % 2, image=image)
    return Job(dataset, net, Settings(validation_fraction=0, **options)).designed(None)[1]


@pytest.mark.parametrize(
    "image", [ImageFormat(1, 1, 1), ImageFormat(3, 2, 300, True), ImageFormat(3, 201, 77)]
)
def test_any_shape_gives_a_network(image):
    network = designed(image=image, rows=4).network
    (output,) = g.for_prediction([network.output])
    features = np.zeros((1, math.prod(image.shape)), np.float32)
    np.testing.assert_allclose(run({"p": output}, network.starts, features=features)["p"], [[0.5, 0.5]])
    assert network.multiply_adds < 6e7


def test_settings_are_honoured():
    usual = designed()
    assert (usual.optimizer, usual.recipe.batch_size) == ("muon", 66)
    recipe = designed(epochs=2, batch_size=50, learning_rate=0.1).recipe
    assert (recipe.epochs, recipe.batch_size, recipe.steps, recipe.learning_rate) == (2, 50, 6, 0.1)
    assert designed(weight_decay=0.2).updates.settings["training/weight decay"] == 0.2
    assert designed(max_norm=3).optimizer == "adamw"
    assert designed(optimizer="adadelta").recipe.learning_rate is None


@pytest.mark.parametrize(
    ("net", "options"),
    [
        ("cnn", {"preset": "azureml"}),
        ("cnn", {"init_diameter": 0.1}),
        ("cnn", {"normalizer": "binning"}),
        ("cnn", {"weights": "folder"}),
        ("resnet18", {"optimizer": "sgd"}),
        ("resnet18", {"max_norm": 1}),
    ],
)
def test_settings_that_cannot_apply_are_refused(net, options):
    with pytest.raises(ns.NetsharpError, match=f"{next(iter(options))} cannot be set for the network {net}"):
        designed(net, **options)
