"""Copies of a row stay on one side of every split, and rows that only coincide are split like any others."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import netsharp as ns
from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.data import Dataset
from netsharp.data.dataset import SplitKey
from netsharp.data.schema import NUMBER, Column, ImageFormat
from netsharp.graph.random import ROW_NUMBERS
from netsharp.learners import Neighbours
from netsharp.learners.comparison import Comparison
from netsharp.training import Settings, train
from netsharp.training.job import Job
from netsharp.training.problem.problem import stream
from netsharp.training.problem.split import split_rows
from netsharp.training.recipes.tables.encoding import target_encoding
from netsharp.training.recipes.tables.table import Table


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def prepared(dataset, task="classify", **settings):
    return Job(dataset, None, Settings(task=task, **settings)).problem()


def copied(rng, features, times=4, classes=2):
    """Shuffled, with random labels, and with the number of each row's original."""
    originals = rng.permutation(np.arange(len(features)).repeat(times))
    return Dataset(features[originals], rng.integers(classes, size=len(features))[originals]), originals


def measurements(rng, rows=300, columns=6):
    return rng.normal(size=(rows, columns)).astype(np.float32)


def straddling(problem, originals):
    return set(originals[problem.training_rows]) & set(originals[problem.validation_rows])


def is_split_row_by_row(problem):
    classes = problem.targets.values if problem.targets.classes else None
    rows = np.arange(problem.dataset.rows)
    usual = split_rows(rows, classes, 0.1, stream(problem.settings, "split"))[1]
    return np.array_equal(usual, problem.validation_rows)


@pytest.mark.parametrize("kind", ["one column", "narrow", "wide", "whole", "sparse", "photos", "gaps"])
def test_copies_stay_together_in_the_wanted_shares(rng, kind):
    features = measurements(rng, columns={"one column": 1, "narrow": 3}.get(kind, 75))
    if kind in ("whole", "photos"):
        features = rng.integers(256 if kind == "photos" else 3, size=features.shape, dtype=np.uint8)
    elif kind in ("sparse", "gaps"):
        features[rng.random(features.shape) < 0.8] = 0 if kind == "sparse" else np.nan
    dataset, originals = copied(rng, features, rng.integers(1, 7, 300), classes=3)
    if kind == "sparse":
        dataset = replace(dataset, features=sparse.csr_array(dataset.features))
    elif kind == "photos":
        dataset = replace(dataset, image=ImageFormat(3, 5, 5))
    problem = prepared(dataset, validation_fraction=0.2)
    assert not straddling(problem, originals)
    held_out = np.bincount(dataset.labels[problem.validation_rows])
    np.testing.assert_allclose(held_out, 0.2 * np.bincount(dataset.labels), atol=6)


def test_signs_of_zeros_and_of_gaps_make_no_difference(rng):
    dataset, originals = copied(rng, measurements(rng))
    dataset.features[:, :2] = np.array([0, np.nan], np.float32)
    dataset.features[::2, :2] *= -1
    assert not straddling(prepared(dataset), originals)


def test_a_category_of_one_row_makes_no_difference(rng):
    dataset, originals = copied(rng, measurements(rng))
    dataset.features[:, 0] = np.arange(dataset.rows)
    names = Column("category", tuple(f"remark {row}" for row in range(dataset.rows)))
    assert not straddling(prepared(replace(dataset, columns=(names, *[NUMBER] * 5))), originals)


def test_equal_measurements_stay_together_whatever_their_labels(rng):
    dataset, originals = copied(rng, measurements(rng))
    assert not straddling(prepared(replace(dataset, labels=rng.random(dataset.rows)), "regress"), originals)


def test_an_oversampled_class_is_held_out_by_whole_rows(rng):
    originals = np.r_[np.arange(900), np.arange(900, 930).repeat(30)]
    problem = prepared(Dataset(measurements(rng, 930, 2)[originals], (originals >= 900).astype(int)))
    assert not straddling(problem, originals)
    assert np.bincount(problem.targets.values[problem.validation_rows]).tolist() == [90, 90]


def test_a_row_with_a_great_many_copies_is_trained_on(rng):
    dataset, originals = copied(rng, measurements(rng, 700), [300, *[1] * 699])
    for seed in range(5):
        problem = prepared(dataset, seed=seed)
        assert len(problem.validation_rows) == 100 and 0 not in originals[problem.validation_rows]


def test_many_small_classes_each_keep_a_row(rng):
    originals = np.arange(180).repeat(4)
    problem = prepared(Dataset(measurements(rng, 180)[originals], originals % 60))
    assert len(problem.validation_rows) == 72 and not straddling(problem, originals)
    assert len(set(problem.targets.values[problem.training_rows])) == 60


def test_a_table_without_copies_is_split_row_by_row(rng):
    assert is_split_row_by_row(prepared(copied(rng, measurements(rng, columns=50), 1)[0]))


@pytest.mark.parametrize(
    ("columns", "values", "rows"), [(3, 2, 400), (7, 2, 4000), (2, 20, 4000), (1, 400, 1600)]
)
def test_columns_of_few_values_are_split_row_by_row(rng, columns, values, rows):
    features = rng.integers(values, size=(rows, columns)).astype(np.float32)
    assert is_split_row_by_row(prepared(Dataset(features, features.sum(1) % 2)))


def test_a_list_of_products_keeps_every_product_for_training(rng):
    products = np.arange(100).repeat(8)
    columns = tuple(Column("category", tuple(map(str, range(size)))) for size in (100, 10))
    dataset = Dataset(np.c_[products, products % 10].astype(np.float32), products % 3, columns=columns)
    assert is_split_row_by_row(prepared(dataset))


def test_groups_that_share_rows_stay_together(rng):
    originals = np.tile(np.arange(400), 2)
    patients = np.arange(800) // 10  # each is in the file twice, under two numbers
    dataset = Dataset(measurements(rng, 400)[originals], originals % 2, split_key=SplitKey("id", patients))
    problem = prepared(dataset)
    assert not straddling(problem, originals) and not straddling(problem, patients)
    assert len(problem.validation_rows) == 80


@pytest.mark.parametrize("is_date", [False, True])
def test_copies_stay_together_where_all_groups_share_some(rng, is_date):
    dataset, originals = copied(rng, measurements(rng, 1000), rng.integers(1, 3, 1000))
    key = SplitKey("key", rng.integers(50, size=dataset.rows).astype(float), is_date)
    problem = prepared(replace(dataset, split_key=key))
    assert not straddling(problem, originals)
    assert 0.07 < len(problem.validation_rows) / dataset.rows < 0.13


def test_random_labels_score_as_chance_in_a_comparison(rng):
    comparison = Comparison(copied(rng, measurements(rng))[0], None, Settings())
    entry = next(comparison.entries({"knn": (Neighbours(n_neighbors=1),)}, 100))
    assert entry.scores.accuracy < 0.7


def test_an_svm_is_not_sure_of_labels_that_it_only_memorised(rng):
    dataset, _ = copied(rng, measurements(rng, 150))
    model = ns.SVC(C=100, gamma=1, probability=True, random_state=0).fit(dataset.features, dataset.labels)
    assert model.predict_proba(measurements(rng)).max(1).mean() < 0.6


def test_a_categorys_effect_never_shows_a_row_its_copys_label(rng):
    features = np.c_[np.arange(400) % 40, measurements(rng, 400, 1)].astype(np.float32)
    dataset, originals = copied(rng, features)
    columns = (Column("category", tuple(map(str, range(40)))), NUMBER)

    def seen_by_each_row(labels):
        table = Table(prepared(replace(dataset, columns=columns, labels=labels), validation_fraction=0))
        inputs = target_encoding(table, 0)
        rows = {g.name_of(table.raw): table.problem.dataset.features, ROW_NUMBERS: np.arange(dataset.rows)}
        return evaluate(g.for_training([inputs.values])[0], inputs.arrays | rows)[0][:, 0]

    seen = seen_by_each_row(dataset.labels)
    assert all(np.ptp(seen[originals == row]) == 0 for row in range(400))
    assert abs(np.corrcoef(seen, dataset.labels)[0, 1]) < 0.15


def test_the_verdict_counts_copies_once(rng):
    dataset, _ = copied(rng, measurements(rng, 100), 10)
    dataset = replace(dataset, labels=(dataset.features[:, 0] > 0).astype(int))
    result = train(dataset, "input X auto; output Y auto from X all;")
    assert result.validation.rows == 100 and "only 10 different validation rows" in result.verdict.message
    assert result.plan.split == "copies of a row stay on one side"


def test_a_name_does_not_make_copies_into_separate_examples(rng):
    people = np.arange(300).repeat(6)
    features = np.c_[people, rng.integers(20, 80, 300)[people]].astype(np.float32)
    columns = (Column("category", tuple(map(str, range(300)))), Column())
    assert not straddling(
        prepared(Dataset(features, rng.integers(2, size=300)[people], columns=columns)), people
    )
