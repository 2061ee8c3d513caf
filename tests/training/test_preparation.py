"""What is decided before the first step: settings, task, split and scaling."""

from itertools import islice, pairwise

import numpy as np
import pytest
from scipy import sparse

from netsharp import NetsharpError
from netsharp.data import Dataset
from netsharp.training import Settings
from netsharp.training.driver import shuffled_epochs
from netsharp.training.problem.split import split_rows
from netsharp.training.problem.statistics import column_moments, column_ranges
from netsharp.training.problem.targets import guess_task
from netsharp.training.recipes.scaling import learn_scaling as learn_from_ranges


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "bad",
    [
        {"task": "cluster"},
        {"epochs": 0},
        {"epochs": 2.5},
        {"epochs": True},
        {"batch_size": -1},
        {"optimizer": "adam"},
        {"learning_rate": 0},
        {"learning_rate": float("nan")},
        {"learning_rate": "0.1"},
        {"momentum": 1.0, "optimizer": "sgd"},
        {"momentum": 0.9},
        {"validation_fraction": 1},
        {"validation_fraction": 0, "early_stopping": True},
        {"class_weight": "even"},
        {"class_weight": {"a": -1}},
        {"seed": -1},
        {"threads": 0},
        {"preset": "azure"},
        {"normalizer": "minmax"},
        {"shuffle": None},
        {"init_diameter": 0},
        {"max_norm": -1},
        {"weight_decay": -1},
        {"rate_reduction_ratio": 1.5},
        {"rate_reduction_epochs": 5},
        {"rate_reduction_error_ratio": 0.1},
        {"nesterov": True, "optimizer": "sgd"},
        {"adadelta_decay": 0.9},
        {"adadelta_conditioning": 0, "optimizer": "adadelta"},
        {"learning_rate": 0.1, "optimizer": "adadelta"},
        {"weight_decay": 0.1, "optimizer": "adadelta"},
        {"rate_reduction_ratio": 0.5, "optimizer": "adadelta"},
        {"early_stopping": True, "preset": "azureml"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(NetsharpError, match=next(iter(bad)).replace("_", ".")):
        Settings(**bad)


def labelled(labels):
    return Dataset(np.zeros((len(labels), 1), np.uint8), np.array(labels))


@pytest.mark.parametrize(
    ("labels", "output_nodes", "task"),
    [
        (["cat", "dog", "3"], None, "classify"),
        ([f"{row}_{seat}" for row in range(9) for seat in range(9)], None, "classify"),
        ([True, False], None, "classify"),
        (["0", "1", "2.0"] * 5, None, "classify"),
        (["0", "1", "2"] * 5, 1, "regress"),
        ([0, 1] * 5, 1, "classify"),
        (["0.5", "1"] * 5, None, "regress"),
        ([10, 20, 35, 70], None, "regress"),
        (list(range(26)) * 5, None, "regress"),
        (list(range(26)) * 5, 26, "classify"),
    ],
)
def test_the_task_is_guessed(labels, output_nodes, task):
    assert guess_task(labelled(labels), output_nodes)[0] == task


def test_one_word_does_not_turn_prices_into_classes():
    with pytest.raises(NetsharpError, match='numbers except for "N/A"'):
        guess_task(labelled([*map(str, range(50)), "N/A"]), None)


def test_the_split_is_stratified_and_shuffled_and_keeps_singletons(rng):
    classes = np.repeat(np.arange(23), [500, 300, 180, *[1] * 20])
    training, validation = split_rows(np.arange(1000), classes, 0.1, rng)
    assert sorted([*training, *validation]) == list(range(1000))
    assert np.bincount(classes[validation]).tolist() == [50, 30, 18]
    assert 150 < validation[:50].mean() < 350


def test_a_large_fraction_leaves_every_class_a_row(rng):
    classes = np.repeat(np.arange(10), 3)
    assert set(classes[split_rows(np.arange(30), classes, 0.99, rng)[0]]) == set(range(10))


@pytest.mark.parametrize(("rows", "fraction", "held_out"), [(200, 0.25, 50), (200, 0, 0), (20, 0.1, 0)])
def test_the_size_of_the_split(rng, rows, fraction, held_out):
    assert len(split_rows(np.arange(rows), None, fraction, rng)[1]) == held_out


def learn_scaling(features, rows, rng, *options):
    return learn_from_ranges(features, rows, column_ranges(features, rows), rng, *options)


def scaled(features, rng):
    features = np.ascontiguousarray(features, np.float32)
    scaling = learn_scaling(features, np.arange(len(features)), rng)
    return (features - scaling.offset) * scaling.factor, scaling


def test_dense_columns_are_standardised_at_any_size(rng):
    values, _ = scaled(rng.normal(size=(5000, 4)) * [1, 1e-20, 1e25, 10] + [0, 0, 0, 1e7], rng)
    np.testing.assert_allclose(values.mean(0), 0, atol=0.1)
    np.testing.assert_allclose(values.std(0), 1, atol=0.05)


def test_constant_columns_vanish_and_rare_ones_stay_bounded(rng):
    features = rng.normal(size=(20_000, 200))  # more than the sample
    features[:, 0], features[:, 1] = 1e9, 0
    features[-1, 1] = 1e6
    values, scaling = scaled(features, rng)
    assert scaling.factor[0] == 0
    assert values[-1, 1] == pytest.approx(10, rel=0.01)


def test_pixels_keep_their_zeros_and_share_a_unit(rng):
    pixels = (rng.random((500, 20)) < 0.2) * np.uint8(255)
    pixels[:, :2] = 0
    pixels[0, 1] = 3
    scaling = learn_scaling(pixels, np.arange(500), rng)
    assert scaling.keeps_zeros
    np.testing.assert_allclose(scaling.factor, [0, *[1 / 255] * 19])


def test_a_year_among_one_hot_columns_is_centred(rng):
    one_hot = np.eye(30)[rng.integers(0, 30, 1000)]
    values, _ = scaled(np.column_stack([one_hot, rng.integers(2000, 2020, 1000)]), rng)
    np.testing.assert_array_equal(values[:, :30], one_hot)
    assert (values[:, 30].mean(), values[:, 30].std()) == pytest.approx((0, 1), abs=0.01)


def test_scaling_sees_only_the_listed_rows(rng):
    features = rng.normal(size=(3000, 100)).astype(np.float32)
    features[1::2] = 1e9
    np.testing.assert_allclose(learn_scaling(features, np.arange(0, 3000, 2), rng).factor, 1, atol=0.1)


@pytest.mark.parametrize("threads", [1, 2])
def test_ranges_are_exact_whether_rows_are_runs_or_scattered(rng, threads):
    features = rng.random((50_000, 100), np.float32)
    for rows in (np.arange(50_000), np.flatnonzero(rng.random(50_000) < 0.9), np.array([7])):
        found = column_ranges(features, rows, threads)
        np.testing.assert_array_equal([found.low, found.high], [features[rows].min(0), features[rows].max(0)])


@pytest.mark.parametrize("count", [50, 5000])
def test_each_epoch_has_every_row_once_among_new_neighbours(rng, count):
    rows = np.arange(count) * 2
    orders = list(islice(shuffled_epochs(rows, rng), 20))
    np.testing.assert_array_equal(np.sort(orders), [rows] * 20)
    neighbours = {pair for order in [rows, *orders] for pair in pairwise(order.tolist())}
    assert len(neighbours) > 0.75 * 21 * count


@pytest.mark.parametrize("width", [1, 15, 16, 37])
@pytest.mark.parametrize("form", ["bytes", "reals", "sparse"])
def test_column_statistics_leave_gaps_out(rng, width, form):
    features = (rng.integers(0, 256, (203, width)) * (rng.random((203, width)) < 0.7)).astype(np.uint8)
    if form != "bytes":
        features = features - np.float32(20) * (features > 0)
        features[:, ::2][rng.random(features[:, ::2].shape) < 0.1] = np.nan
    rows = np.flatnonzero(rng.random(203) < 0.8)
    given, some = sparse.csr_array(features) if form == "sparse" else features, features[rows].astype(float)
    found = column_ranges(given, rows)
    np.testing.assert_array_equal(
        [found.low, found.high, found.gaps], [np.nanmin(some, 0), np.nanmax(some, 0), np.isnan(some).any(0)]
    )
    np.testing.assert_allclose(column_moments(given, rows), [np.nanmean(some, 0), np.nanstd(some, 0)])
