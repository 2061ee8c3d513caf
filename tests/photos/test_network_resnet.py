"""ResNet-18: its answers against PyTorch's, its weights' sources, and when it is chosen."""

import json
import re
import sys

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from sklearn.datasets import load_sample_images
from torch.nn import functional

import netsharp as ns
from netsharp import graph as g
from netsharp import nn
from netsharp.backends.reference import ReferenceRunner
from netsharp.data.photos import as_photos
from netsharp.data.schema import ImageFormat
from netsharp.frontends.networks import network_from_module
from netsharp.training import Settings, train
from netsharp.training.recipes.photos import choose_for_photos
from netsharp.training.recipes.photos.pretrained import pretrained_resnet18, weights_file


@pytest.fixture(scope="module")
def published():
    return load_file(weights_file("resnet18", None))


@pytest.fixture(scope="module")
def imagenet():
    return ns.load("resnet18")


def torch_means(arrays, pixels, learning=()):
    """The network as its paper has it, with nothing folded or reordered."""
    w = {name: torch.tensor(array) for name, array in arrays.items()}

    def layer(x, convolution, norm, stride):
        filters = w[f"{convolution}.weight"]
        x = functional.conv2d(x, filters, None, stride, filters.shape[-1] // 2)
        parts = [w[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
        return functional.batch_norm(x, *parts, training=norm.startswith(learning))

    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    x = layer((torch.tensor(pixels) / 255 - mean) / spread, "conv1", "bn1", 2)
    x = functional.max_pool2d(x.relu(), 3, 2, 1)
    for stage, number in np.ndindex(4, 2):
        block, stride = f"layer{stage + 1}.{number}", 2 if stage and not number else 1
        inner = layer(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        shortcut = x if stride == 1 else layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (layer(inner, f"{block}.conv2", f"{block}.bn2", 1) + shortcut).relu()
    return x.mean((2, 3)).numpy()


def test_the_imagenet_model_matches_pytorch(imagenet, published):
    pixels = as_photos(load_sample_images().images).decoded(imagenet.schema.image).features
    logits = torch_means(published, pixels.reshape(2, 3, 224, 224)) @ published["fc.weight"].T
    expected = torch.tensor(logits + published["fc.bias"]).softmax(1).numpy()
    np.testing.assert_allclose(imagenet.predict_proba(pixels), expected, rtol=2e-3, atol=1e-7)


def test_it_names_what_is_in_a_photo(imagenet):
    likeliest = imagenet.predict_proba(load_sample_images().images).argsort()[:, -5:]
    pagoda, dahlia = np.array(imagenet.schema.classes)[likeliest]  # ImageNet has neither
    assert "monastery" in pagoda
    assert "daisy" in dahlia
    assert len(set(imagenet.schema.classes)) == 1000


def test_the_trunk_to_fine_tune_matches_pytorch_on_grey_photos_of_an_odd_size(published):
    pixels = np.random.default_rng(0).integers(256, size=(3, 1, 45, 70)).astype(np.float32)
    module = pretrained_resnet18(None)
    module.fc = nn.Identity()
    module.freeze(stages=2)
    trunk = network_from_module(module, [g.batch_input("pixels", pixels.shape[1:])])
    (training,), _ = g.for_training([trunk.output])
    program = g.Program({"training": training, "prediction": g.for_prediction([trunk.output])[0]})
    results = ReferenceRunner(program, trunk.starts, 3).run({"pixels": pixels})
    for mode, learning in (("prediction", ()), ("training", ("layer3", "layer4"))):
        np.testing.assert_allclose(results[mode], torch_means(published, pixels, learning), atol=2e-3)
    assert {name[:6] for name in trunk.roles} == {"layer3", "layer4"}


@pytest.mark.slow
def test_fine_tuning_learns_from_a_few_photos():
    rng = np.random.default_rng(0)
    labels, corners = np.arange(72) % 2, rng.integers(120, 240, (72, 2))
    scenes = load_sample_images().images
    crops = [scenes[n][y : y + 128, x : x + 128] for n, (y, x) in zip(labels, corners, strict=True)]
    settings = Settings(task="classify", epochs=10, image_size=40, validation_fraction=0)
    result = train(as_photos(crops[:32], labels[:32]), None, settings)
    assert result.plan.description.startswith("resnet18")
    assert result.model.evaluate(crops[32:], labels[32:]).accuracy >= 0.9


def test_a_folder_gives_weights_and_names_without_the_hub(tmp_path, published, monkeypatch):
    save_file(
        {name: a.astype(np.float16) for name, a in published.items() if a.ndim},
        tmp_path / "model.safetensors",
    )
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ns.NetsharpError, match=r"config\.json.*pip install"):
        ns.load("resnet18", weights=tmp_path)
    labels = {number: f"thing {min(number, 998)}, a synonym" for number in range(1000)}
    (tmp_path / "config.json").write_text(json.dumps({"id2label": labels}))
    classes = ns.load("resnet18", weights=tmp_path).schema.classes
    assert classes[-3:] == ("thing 997", "thing 998 (998)", "thing 998 (999)")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fc.weight": np.zeros((10, 512), np.float32)}, r"no array fc.weight of shape \[1000, 512\]"),
        ({"bn1.bias": np.full(64, np.nan, np.float32)}, "bn1.bias holds impossible values"),
        ({"bn1.running_var": np.full(64, -1, np.float32)}, "running_var holds impossible values"),
        ({"bn1.bias": np.zeros(64, np.int8)}, "holds I8"),
        ({"layer1.2.conv1.weight": np.zeros(1, np.float32)}, "layer1.2.conv1.weight"),
    ],
)
def test_other_weights_are_refused(tmp_path, published, changes, message):
    save_file(published | changes, tmp_path / "model.safetensors")
    with pytest.raises(ns.NetsharpError, match=message):
        pretrained_resnet18(tmp_path)


def test_only_safetensors_are_read(tmp_path):
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ns.NetsharpError, match="there is no file"):
        pretrained_resnet18(tmp_path)
    (tmp_path / "pytorch_model.bin").rename(tmp_path / "model.safetensors")
    with pytest.raises(ns.NetsharpError, match="can't be read"):
        pretrained_resnet18(tmp_path)


def blank_photos(rows, *shape):
    return as_photos([np.zeros(shape, np.uint8)] * rows)


@pytest.mark.parametrize(
    ("rows", "shape", "name", "image", "reason"),
    [
        (300, (300, 400, 3), "resnet18", ImageFormat(3, 166, 222), "few"),
        (300, (28, 28), "cnn", ImageFormat(1, 28, 28), "too small"),
        (6000, (150, 150, 3), "mobilenet", ImageFormat(3, 224, 224), "slow"),
        (30_000, (150, 150, 3), "cnn", ImageFormat(3, 96, 96), "enough"),
        (100_000, (150, 150, 3), "cnn", ImageFormat(3, 65, 65), "enough"),
    ],
)
def test_the_choice_follows_the_photos(rows, shape, name, image, reason):
    choice = choose_for_photos(blank_photos(rows, *shape), None, Settings())
    assert (choice.name, choice.image) == (name, image)
    assert reason in choice.reason


def test_without_a_connection_the_hub_is_asked_once_and_cnn_is_chosen(monkeypatch):
    timeouts = []

    def unreachable(url, timeout):
        assert re.search("/resolve/[0-9a-f]{40}/", url), "a commit is asked for, and no branch"
        timeouts.append(timeout)
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda model, name, revision: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", unreachable)
    choice = choose_for_photos(blank_photos(20, 99, 99), None, Settings())
    assert choice.name == "cnn"
    assert "download" in choice.reason
    assert timeouts == [5]
    with pytest.raises(ns.NetsharpError, match="name the folder"):
        choose_for_photos(blank_photos(20, 99, 99), "resnet18", Settings())
