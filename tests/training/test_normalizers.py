import numpy as np
import pytest

from netsharp.model.inputs import as_dataset
from netsharp.model.predictor import Predictor, features_input
from netsharp.model.scaling import FACTOR, OFFSET
from netsharp.training import Settings, train
from netsharp.training.problem.statistics import column_ranges
from netsharp.training.recipes.scaling import learn_scaling

RNG = np.random.default_rng(0)
COLUMNS = (RNG.normal(size=(300, 3)) + np.array([0, 10, -10])).astype(np.float32)


def normalised(normalizer, features, new=None):
    rows = np.arange(len(features))
    scaling = learn_scaling(features, rows, column_ranges(features, rows), RNG, normalizer)
    predictor = Predictor({"scaled": scaling.apply(features_input(features.shape[1]))}, scaling.arrays)
    return predictor.run(features if new is None else np.float32(new))["scaled"]


@pytest.mark.parametrize(
    ("normalizer", "formula"),
    [
        ("min-max", lambda x: (x - x.min(0)) / np.ptp(x, axis=0)),
        ("max-min", lambda x: x / (np.maximum(x.max(0), 0) - np.minimum(x.min(0), 0))),
        ("gaussian", lambda x: (x - x.mean(0)) / x.std(0)),
        ("binning", lambda x: x.argsort(0).argsort(0) / len(x)),
        ("none", lambda x: x),
    ],
)
def test_a_normalizer_follows_its_formula(normalizer, formula):
    np.testing.assert_allclose(normalised(normalizer, COLUMNS), formula(COLUMNS), atol=2e-5)


@pytest.mark.parametrize("normalizer", ["min-max", "gaussian", "binning"])
def test_a_constant_column_becomes_zero(normalizer):
    assert not normalised(normalizer, np.full((70, 2), 0.1, np.float32), [[0.1, 5]]).any()


def test_there_are_at_most_1024_bins_of_equal_size():
    values = normalised("binning", RNG.permutation(4096).astype(np.float32)[:, None] ** 2)
    assert np.bincount((values[:, 0] * 1024).astype(int)).tolist() == [4] * 1024


def test_equal_values_share_a_bin_and_new_ones_take_the_nearest():
    features = np.uint8([[0]] * 90 + [[10]] * 5 + [[200]] * 5)
    largest = np.finfo(np.float32).max
    new = [[-largest], [0], [4], [6], [10], [199], [largest]]
    np.testing.assert_allclose(normalised("binning", features, new)[:, 0] * 3, [0, 0, 0, 1, 1, 2, 2])


@pytest.mark.parametrize("density", [0.2, 1])
def test_an_image_has_one_scale_and_other_inputs_have_their_own(density):
    script = """
    input Extra [3]; input Picture [4, 4];
    hidden C auto from Picture convolve { KernelShape = [2, 2]; }
    output Y [1] linear { from C all; from Extra all; }
    """
    pixels = RNG.random((300, 16)) * np.arange(16) * (RNG.random((300, 16)) < density)
    data = as_dataset(np.hstack([COLUMNS, pixels]), RNG.random(300))
    arrays = train(data, script, Settings(epochs=1, validation_fraction=0)).model.predictor.arrays
    offset, spread = (0, pixels.max()) if density < 0.5 else (pixels.mean(), pixels.std())
    np.testing.assert_allclose(arrays[OFFSET][3:], offset, rtol=1e-5)
    np.testing.assert_allclose(arrays[FACTOR][3:], 1 / spread, rtol=1e-5)
    assert len(set(arrays[FACTOR][:3])) == 3
