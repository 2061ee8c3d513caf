"""Validation scores that can be trusted: splits, leaks, and learning from training rows only."""

from dataclasses import replace

import numpy as np
import pytest

from netsharp import NetsharpError
from netsharp.data import Dataset
from netsharp.data.dataset import SplitKey
from netsharp.data.schema import NUMBER, Column
from netsharp.errors import Option
from netsharp.training import Settings, train

NET = "input X auto; hidden H [16] tanh from X all; output Y auto from H all;"
ROWS = 600
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(ROWS, 3)).astype(np.float32)
LABELS = (NOISE[:, 0] + RNG.normal(size=ROWS) > 0).astype(int)
DATA = Dataset(NOISE, LABELS, ("a", "b", "c"), origin="visits.csv")


def fit(dataset, **options):
    return train(dataset, NET, Settings(epochs=1), **options)


def test_groups_stay_together():
    patients = RNG.integers(0, 60, ROWS)
    result = fit(replace(DATA, split_key=SplitKey("patient", patients)))
    assert not set(patients[result.training_rows]) & set(patients[result.validation_rows])
    assert 45 < len(result.validation_rows) < 75
    assert result.plan.split.endswith('whole groups of "patient"')


def test_a_huge_group_is_trained_on():
    shops = np.where(np.arange(ROWS) < 540, 0, np.arange(ROWS) % 2 + 1)
    for seed in range(4):
        result = train(replace(DATA, split_key=SplitKey("shop", shops)), NET, Settings(epochs=1, seed=seed))
        assert 0 not in shops[result.validation_rows]


def test_the_latest_dates_validate():
    days = RNG.integers(19_723, 19_823, ROWS).astype(float)
    result = fit(replace(DATA, split_key=SplitKey("day", days, is_date=True)))
    assert days[result.training_rows].max() < days[result.validation_rows].min()
    assert 'whose "day" is 2024-0' in result.plan.split


def test_one_group_cannot_be_split():
    with pytest.raises(NetsharpError, match="only one value"):
        fit(replace(DATA, split_key=SplitKey("shop", np.zeros(ROWS))))


def test_the_users_own_validation_rows_are_scored_and_not_learned_from():
    own = Dataset(NOISE[:50] * 100, LABELS[:50], DATA.feature_names)
    result = fit(DATA, validation=own)
    assert (len(result.training_rows), result.validation.rows) == (ROWS, 50)
    assert result.validation.accuracy == result.model.evaluate(own).accuracy
    without = train(DATA, NET, Settings(epochs=1, validation_fraction=0)).model
    np.testing.assert_array_equal(result.model.predict_proba(NOISE), without.predict_proba(NOISE))


def test_validation_labels_must_be_classes():
    with pytest.raises(NetsharpError, match=r"labels \(2\) that are not among"):
        fit(DATA, validation=replace(DATA, labels=LABELS + 1))


def test_a_category_of_validation_rows_only_is_unseen():
    features = np.c_[NOISE[:, 0], np.zeros(ROWS)].astype(np.float32)
    dataset = Dataset(features, LABELS, columns=(NUMBER, Column("category", ("old", "new", "rare"))))
    held_out = fit(dataset).validation_rows
    features[held_out, 1] = 1
    features[np.setdiff1d(np.arange(ROWS), held_out)[:10], 1] = 2
    assert fit(dataset).model.schema.columns[1].categories == ("old", "rare")


def leak_notes(column, labels):
    features = np.c_[NOISE, column].astype(np.float32)
    dataset = Dataset(features, labels, ("a", "b", "c", "suspect"), origin="visits.csv")
    return [note for note in fit(dataset).plan.notes if "gives the label away" in note]


PRICES = np.exp(NOISE[:, 0] + RNG.normal(size=ROWS))


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (LABELS, LABELS),
        (np.where(LABELS, RNG.uniform(1, 90, ROWS), np.nan), LABELS),
        (LABELS + 2 * RNG.integers(0, 5, ROWS), LABELS),
        (PRICES * 1.2, PRICES),
    ],
    ids=["copy", "date of cancelling", "reason code", "price with tax"],
)
def test_a_column_that_gives_the_label_away_is_named(column, labels):
    (note,) = leak_notes(column, labels)
    assert '"suspect"' in note and Option("ignore", lead="with") in note.parts


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (np.zeros(ROWS), np.sort(LABELS)),
        (LABELS ^ (RNG.random(ROWS) < 0.1), LABELS),
        (RNG.integers(0, 25, ROWS), (np.arange(ROWS) < 18).astype(int)),
        (PRICES * RNG.uniform(0.7, 1.3, ROWS), PRICES),
    ],
    ids=["sorted file", "good feature", "rare class", "good estimate"],
)
def test_an_honest_column_is_not(column, labels):
    assert not leak_notes(column, labels)
