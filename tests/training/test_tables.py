import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

from netsharp import load
from netsharp.data import Dataset
from netsharp.data.schema import NUMBER, UNSEEN, Column
from netsharp.training import DivergenceError, Settings, train
from netsharp.training.recipes.tables.designer import choose_size, suits_table
from netsharp.training.recipes.tables.objective import SHARPNESS


def category(size):
    return Column("category", tuple(f"c{number}" for number in range(size)))


def table(*columns, labels=None, kinds=None):
    return Dataset(np.column_stack(columns).astype(np.float32), labels, columns=kinds)


def fit(dataset, sample_weight=None, **settings):
    return train(dataset, None, Settings(threads=1, **settings), sample_weight=sample_weight)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def mixed():
    """The label follows a number, whether that has a gap, a category and the day of the week."""
    rng = np.random.default_rng(1)
    number, code, day = rng.normal(size=1200), rng.integers(4, size=1200), rng.integers(19000, 20000, 1200)
    is_gap = rng.random(1200) < 0.2
    labels = np.where(is_gap, 3, number) + 2 * (code == 2) + 2 * (day % 7 == 5)
    kinds = NUMBER, category(4), Column("date"), Column("boolean")
    dataset = table(
        np.where(is_gap, np.nan, number), code, day, rng.random(1200) < 0.5, labels=labels, kinds=kinds
    )
    return dataset, fit(dataset, epochs=20)


def test_gaps_categories_and_weekdays_are_learned(mixed):
    _, result = mixed
    assert "ensemble" in result.plan.description
    assert result.validation.r2 > 0.98


def test_any_cell_may_be_a_gap_unseen_or_huge(mixed):
    _, result = mixed
    rows = np.array(
        [[np.nan] * 4, [0, UNSEEN, 19500, 1], [3e38, 0, -3e38, 0], [-3e38, 1, 3e38, 1]], np.float32
    )
    answers = result.model.predictor.run(rows)["prediction"]
    assert (np.abs(answers) < 30).all()


def test_the_model_file_holds_everything(mixed, tmp_path):
    dataset, result = mixed
    result.model.save(tmp_path / "table.netsharp")
    np.testing.assert_array_equal(
        load(tmp_path / "table.netsharp").predict(dataset), result.model.predict(dataset)
    )


def test_validation_rows_teach_the_encodings_nothing(mixed):
    dataset, result = mixed
    features, labels = dataset.features.copy(), dataset.labels.copy()
    features[result.validation_rows, 0] *= 100
    labels[result.validation_rows] += 50
    plans = result.plan, fit(Dataset(features, labels, columns=dataset.columns), epochs=1).plan
    for name, start in plans[0].network.starts.items():
        np.testing.assert_array_equal(start, plans[1].network.starts[name])


def test_outliers_and_units_do_not_matter(rng):
    x = rng.normal(size=(2, 390))
    wild = np.where(np.arange(390) % 100 == 0, 1e12, x[0])
    result = fit(table(wild * 1e-12, x[1] * 1e9, labels=(np.minimum(wild, 3) + x[1]) * 1e6 + 0.5))
    assert result.validation.r2 > 0.97


def test_several_targets_keep_their_own_units(rng):
    x = rng.normal(size=(2, 390))
    labels = np.column_stack([x[0] * 1000 + 5000, np.abs(x[1]) / 1000])
    assert fit(table(*x, labels=labels), task="regress").validation.r2 > 0.95


def test_row_weights_move_the_probabilities(rng):
    labels = np.arange(390) % 2
    dataset = table(*rng.normal(size=(2, 390)), labels=labels)
    model = fit(dataset, sample_weight=1 + 3 * labels).model
    assert model.predict_proba(rng.normal(size=(500, 2)))[:, 1].mean() == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("strength", [0, 1])
def test_many_categories_are_learned_from_other_rows_only(rng, strength):
    """Each category comes round at a fixed distance, and has few rows, so its own label would stand out."""
    codes = np.arange(12_000) % 2000
    labels = strength * rng.normal(size=2000)[codes] + rng.normal(0, 0.3, 12_000)
    result = fit(table(codes, labels=labels, kinds=(category(2000),)), epochs=3)
    if strength:
        assert result.validation.r2 > 0.85
    else:
        assert result.validation.r2 > -0.03


def test_the_network_does_not_grow_with_the_categories(rng):
    codes = np.arange(100_000) % 50_000
    dataset = table(codes, labels=codes % 2, kinds=(category(50_000),))
    result = fit(dataset, epochs=1, batch_size=2048)
    assert result.plan.network.layers[0].nodes < 200
    assert sum(array.size for array in result.model.predictor.arrays.values()) < 1_000_000


def test_few_rows_give_modest_probabilities():
    X, y = load_iris(return_X_y=True)
    losses = []
    for fold in range(3):
        is_test = np.arange(150) % 3 == fold
        model = fit(table(X[~is_test], labels=y[~is_test]), validation_fraction=0).model
        losses.append(model.evaluate(X[is_test], y[is_test]).log_loss)
    assert np.mean(losses) < 0.16


def test_overconfidence_is_calibrated_away(rng):
    x = rng.normal(size=(10, 1000))
    dataset = table(*x, labels=(x[0] + rng.normal(size=1000) > 0).astype(int))
    result = fit(
        dataset, weight_decay=0, epochs=1, batch_size=2, learning_rate=0.002, validation_fraction=0.5
    )
    predictor, calibrated = result.model.predictor, result.validation.log_loss
    assert predictor.arrays[SHARPNESS] != 1
    predictor.write({SHARPNESS: np.float32(1)})
    rows = result.validation_rows
    assert calibrated < result.model.evaluate(dataset.features[rows], dataset.labels[rows]).log_loss


def test_a_late_epoch_beats_one_that_is_barely_better(rng):
    result = fit(table(*rng.normal(size=(2, 390)), labels=rng.normal(size=390)))
    least = min(result.history, key=lambda epoch: epoch.validation_loss)
    assert least.epoch < result.best_epoch == len(result.history)


@pytest.mark.parametrize(
    "settings", [{"optimizer": "sgd"}, {"normalizer": "min-max"}, {"init_diameter": 0.1}]
)
def test_settings_for_a_plain_network_get_one(rng, settings):
    dataset = table(*rng.normal(size=(2, 20)), labels=np.arange(20) % 2)
    assert fit(dataset, epochs=1, **settings).plan.description == "2-128-128-1"


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_pixels_and_sparse_matrices_get_a_plain_network(rng, form):
    pixels = form(255 * (rng.random((40, 100)) < 0.2).repeat(3, 1).astype(np.float32))
    assert fit(Dataset(pixels, np.arange(40) % 2), epochs=1).plan.description == "300-128-128-1"


def test_many_flags_are_no_pixels(rng):
    assert suits_table(
        Dataset((rng.random((40, 300)) < 0.2).astype(np.float32), np.arange(40) % 2), Settings()
    )


def test_divergence_keeps_the_last_sound_weights(rng):
    x = rng.normal(size=(2, 20))
    settings = {"optimizer": "sgd", "learning_rate": 3, "epochs": 1000}
    with pytest.raises(DivergenceError) as caught:
        fit(table(*x, labels=x[0]), **settings)
    assert caught.value.weights
    assert all(np.isfinite(array).all() for array in caught.value.weights.values())


@pytest.mark.parametrize("rows", [10, 1000, 20_000, 300_000, 10_000_000])
@pytest.mark.parametrize("inputs", [5, 500])
def test_work_stays_in_the_budget_or_grows_linearly(rows, inputs):
    size = choose_size(rows, inputs, 1)
    work = rows * size.epochs * size.members * size.width * (4 * inputs + 6 * size.width + 6)
    assert work <= max(2e12, rows * 1.5e6)
