"""An ONNX file takes RGB bytes of any size, and sees the pixels that the model does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_running import assert_answers_alike, exported, session_for

import netsharp as ns
from netsharp import cntk as C
from netsharp.backends.onnx import model_proto
from netsharp.data.photos import as_photos
from netsharp.data.schema import ImageFormat
from netsharp.frontends.vision import ResNet18
from netsharp.model.export.onnx_photos import photo_input
from netsharp.training.recipes.photos.pretrained import classifier_of

SIDES = st.sampled_from([1, 2, 3, 7, 12, 16, 24, 33, 48])


def photos(count, height, width):
    """Each has a colour of its own, under noise."""
    rng = np.random.default_rng([height, width])
    noise = rng.integers(128, size=(count, height, width, 3))
    return (noise + rng.integers(129, size=(count, 1, 1, 3))).astype(np.uint8)


@settings(max_examples=40)
@given(st.builds(ImageFormat, st.sampled_from([1, 3]), SIDES, SIDES, st.booleans()), SIDES, SIDES)
def test_resizing_gives_the_same_bytes(image, height, width):
    source, features = photo_input(image)
    session = session_for(model_proto([source], {"features": features}))
    for size in [
        (height, width),
        (image.height, image.width),
        (image.height, width),
        (height * 37, width * 5),
    ]:
        pixels = photos(2, *size)
        pixels[0, : size[0] // 2] = 255
        expected = as_photos(pixels).decoded(image, 1).features
        np.testing.assert_array_equal(session.run(None, {"input": pixels})[0], expected)


def cntk_layers(x):
    maps = C.layers.Convolution2D((3, 3), 4, pad=True, activation=C.relu)(x)
    maps = C.layers.ConvolutionTranspose2D((3, 3), 2, strides=2)(C.layers.MaxPooling((2, 2), strides=2)(maps))
    return C.layers.Dense(2)(C.layers.AveragePooling((3, 3), strides=2, pad=True)(maps))


GREY_SCRIPT = """
    input Picture [12, 10];
    hidden Edges auto tanh from Picture convolve { KernelShape = [3, 3]; MapCount = 2; }
    output Kind [2] softmax from Edges all;
"""


@pytest.mark.parametrize("net", ["cnn", GREY_SCRIPT, cntk_layers], ids=["cnn", "script", "cntk"])
@pytest.mark.slow
def test_a_trained_network(net, tmp_path):
    X = photos(40, 12, 12)
    y = np.where(X[..., 1].mean((1, 2)) > 128, "light", "dark")
    model = ns.NeuralNetClassifier(net=net, epochs=3, random_state=0, n_jobs=1).fit(X, y).model_
    session, operators = exported(model, tmp_path)
    assert [(x.name, x.shape) for x in session.get_inputs()] == [("input", ["N", "height", "width", 3])]
    assert "Conv" in operators.values()
    for pixels in (X, photos(5, 50, 31)):
        assert_answers_alike(session, {"input": pixels}, model, pixels)


@pytest.mark.slow
def test_resnet(tmp_path):
    rng, image = np.random.default_rng(0), ImageFormat(3, 36, 36)
    module = ResNet18()
    module.load_state_dict(
        {
            name: rng.uniform(0.5, 1.5, x.shape)
            if x.ndim == 1
            else rng.standard_normal(x.shape, np.float32) * np.prod(x.shape[1:]) ** -0.5
            for name, x in module.state_dict().items()
        }
    )
    model = classifier_of(module, image, range(1000), threads=1)
    session, operators = exported(model, tmp_path)
    kinds = list(operators.values())
    assert [kinds.count(kind) for kind in ("Conv", "Add", "GlobalAveragePool", "Gemm")] == [20, 8, 1, 1]
    pixels = photos(4, 40, 50)
    assert_answers_alike(session, {"input": pixels}, model, pixels)
