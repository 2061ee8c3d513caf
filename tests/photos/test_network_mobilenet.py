"""MobileNetV4 on its published weights."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_images

import netsharp as ns
from netsharp import graph as g
from netsharp.backends.reference import ReferenceRunner
from netsharp.data.photos import as_photos
from netsharp.data.schema import ImageFormat
from netsharp.frontends.mobilenet import MobileNetV4
from netsharp.frontends.networks import network_from_module
from netsharp.training.recipes.photos.pretrained import load_weights, weights_file

BELL_COTE, DAISY = 442, 985


@pytest.mark.parametrize("frozen", [None, 3])
def test_with_its_published_head_it_names_what_is_in_a_photo(frozen):
    load_weights(module := MobileNetV4(), "mobilenet", None)
    if frozen:
        module.freeze(frozen)
    image, w = ImageFormat(3, 224, 224), load_file(weights_file("mobilenet", None))
    pixels = as_photos(load_sample_images().images).decoded(image).features.reshape(2, *image.shape)
    trunk = network_from_module(module, [g.batch_input("pixels", image.shape)])
    program = g.Program({"x": g.for_prediction([trunk.output])[0]})
    x = ReferenceRunner(program, trunk.starts, 2).run({"pixels": pixels.astype(np.float32)})["x"]
    x = x @ w["conv_head.weight"][..., 0, 0].T - w["norm_head.running_mean"]
    x = x / np.sqrt(w["norm_head.running_var"] + 1e-5) * w["norm_head.weight"] + w["norm_head.bias"]
    pagoda, dahlia = (x.clip(0) @ w["classifier.weight"].T + w["classifier.bias"]).argsort()[:, -5:]
    assert BELL_COTE in pagoda
    assert DAISY in dahlia


@pytest.mark.slow
def test_it_is_fine_tuned_and_goes_on_without_its_published_weights(monkeypatch):
    labels, corners = np.arange(72) % 2, np.random.default_rng(0).integers(120, 240, (72, 2))
    scenes = load_sample_images().images
    crops = [scenes[n][y : y + 128, x : x + 128] for n, (y, x) in zip(labels, corners, strict=True)]
    same = {"task": "classify", "validation_fraction": 0}
    first = ns.train(crops[:32], labels[:32], net="mobilenet", epochs=20, image_size=40, **same).model
    monkeypatch.delattr("netsharp.training.recipes.photos.designer.load_weights")
    second = ns.train(crops[:32], labels[:32], net=first, epochs=1, **same).model
    assert min(model.evaluate(crops[32:], labels[32:]).accuracy for model in (first, second)) >= 0.9
