import warnings
from unittest.mock import Mock

import numpy as np
import pytest
from sklearn import datasets

from netsharp import NetsharpError
from netsharp.data import Dataset
from netsharp.model.inputs import as_dataset
from netsharp.training import DivergenceError, Settings, train
from netsharp.training.designers import DEFAULT_SCRIPT


def net(output):
    return f"input X auto; hidden H [16] tanh from X all; output Y {output} from H all;"


SMALL = net("auto")


def blobs(classes=3):
    X, y = datasets.make_blobs(300, 4, centers=classes, random_state=0)
    return as_dataset(X, y)


def line(scale=1.0, offset=0.0):
    X = np.random.default_rng(0).uniform(size=(300, 4))
    return as_dataset(X, X.mean(1) * scale + offset)


def noise():
    rng = np.random.default_rng(0)
    return as_dataset(rng.normal(size=(300, 4)), rng.normal(size=300))


def saved(result, path):
    result.model.save(path)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("load", "least"),
    [
        (datasets.load_iris, 0.93),
        (datasets.load_breast_cancer, 0.95),
        (datasets.load_digits, 0.96),
        (datasets.load_diabetes, 0.35),
    ],
)
@pytest.mark.slow
def test_defaults_suit_the_bundled_data_sets(load, least):
    X, y = load(return_X_y=True)
    held_out = np.arange(len(y)) % 4 == 0
    scores = train(as_dataset(X[~held_out], y[~held_out])).model.evaluate(X[held_out], y[held_out]).to_dict()
    assert scores.get("accuracy", scores.get("r2")) >= least


@pytest.mark.parametrize("script", [None, "input X [2]; hidden H [8] from X all; output Y [1] from H all;"])
def test_four_rows_teach_exclusive_or(script):
    result = train(as_dataset([[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "yes", "yes", "no"]), script)
    assert (result.training.accuracy, result.validation, result.verdict.kind) == (1, None, "not validated")
    assert "too few rows" in result.plan.notes[0]


@pytest.mark.parametrize(
    ("output", "classes"),
    [
        ("auto", 2),
        ("[2]", 2),
        ("[2] sigmoid", 2),
        ("[1] tanh", 2),
        ("auto", 3),
        ("[3] sigmoid", 3),
        ("[3] linear", 3),
    ],
)
def test_every_kind_of_output_classifies(output, classes):
    data = blobs(classes)
    result = train(data, net(output), Settings(epochs=20))
    probabilities = result.model.predict_proba(data)
    assert result.validation.accuracy > 0.9
    assert any("squared error" in note for note in result.plan.notes) == output.endswith(("tanh", "linear"))
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    np.testing.assert_array_equal(probabilities.argmax(1), result.model.predict(data))


@pytest.mark.parametrize(
    ("output", "scale", "offset"),
    [
        ("auto", 1e-12, 0),
        ("auto", 1e20, 0),
        ("auto", 1e3, -1e7),
        ("[1] sigmoid", 1, 0),
        ("[1] srlinear", 1e5, 0),
    ],
)
def test_regression_answers_in_the_labels_units(output, scale, offset):
    assert train(line(scale, offset), net(output), Settings(epochs=40)).validation.r2 > 0.95


def test_a_constant_target_is_predicted_exactly():
    data = line(0, 2.5)
    assert set(train(data, SMALL, Settings(epochs=1)).model.predict(data)) == {2.5}


@pytest.mark.parametrize(
    ("data", "script", "task", "message"),
    [
        (line(100), net("[1] sigmoid"), None, "from 0 to 1, but the labels go from"),
        (line(), SMALL, "classify", "300 different labels"),
        (blobs(1), SMALL, None, "only one class"),
        (blobs(3), net("[5]"), None, "5 nodes, but the data has 3 classes"),
        (as_dataset([[1], [2]], ["1", "two"]), SMALL, "regress", 'row 2 has "two"'),
        (as_dataset([[1], [2]]), SMALL, None, "no labels"),
        (as_dataset(np.zeros((0, 2)), []), SMALL, None, "no rows"),
        (blobs(), "missing.nn", None, "cannot read the script missing.nn"),
        (blobs(), (100,), None, "net must be"),
    ],
)
def test_what_cannot_be_trained_is_explained(data, script, task, message):
    with pytest.raises(NetsharpError, match=message):
        train(data, script, Settings(task=task))


def test_the_seed_decides_every_bit(tmp_path):
    first, again, other = (
        saved(train(blobs(), SMALL, Settings(epochs=3, seed=seed)), tmp_path / "model") for seed in (1, 1, 2)
    )
    assert first == again != other


def test_bytes_and_reals_train_alike():
    X, y = datasets.load_digits(return_X_y=True)
    as_bytes, as_reals = (
        train(as_dataset(X.astype(dtype), y), SMALL, Settings(epochs=2)).model.predict_proba(X)
        for dtype in (np.uint8, np.float32)
    )
    np.testing.assert_allclose(as_bytes, as_reals, atol=1e-4)


def test_validation_rows_shape_neither_scaling_nor_weights(tmp_path):
    data, settings = line(), Settings(epochs=1)
    result = train(data, SMALL, settings)
    data.features[result.validation_rows] += 50
    data.labels[result.validation_rows] += 50
    assert saved(train(data, SMALL, settings), tmp_path / "b") == saved(result, tmp_path / "a")


def test_the_best_epoch_is_kept():
    result = train(noise(), DEFAULT_SCRIPT, Settings(epochs=100))
    best = min(result.history, key=lambda epoch: epoch.validation_loss)
    assert result.best_epoch == best.epoch < len(result.history) == 100
    assert result.validation.rmse == pytest.approx(best.validation_score)


def test_early_stopping_ends_the_run():
    result = train(noise(), "mlp", Settings(epochs=100, early_stopping=True))
    assert result.best_epoch < len(result.history) < 100


def test_the_observer_hears_the_plan_and_then_each_epoch():
    observer = Mock()
    result = train(blobs(), SMALL, Settings(epochs=2), observer)
    plan = observer.method_calls[0].args[0]
    assert (plan.class_counts, plan.training_rows, plan.validation_rows) == (
        {0: 100, 1: 100, 2: 100},
        270,
        30,
    )
    observer.progressed.assert_called_with(2, 270)
    assert tuple(call.args[0] for call in observer.epoch_finished.call_args_list) == result.history


def test_an_interruption_passes_through():
    with pytest.raises(KeyboardInterrupt):
        train(blobs(), SMALL, observer=Mock(progressed=Mock(side_effect=KeyboardInterrupt)))


@pytest.mark.parametrize("validation_fraction", [0, 0.1])
@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 100},
        {"learning_rate": 1e30, "epochs": 1, "batch_size": 1000},
        {"learning_rate": 1e3, "epochs": 1, "batch_size": 1000},
    ],
    ids=["early", "last update", "huge but finite"],
)
def test_divergence_is_reported_with_its_step(options, validation_fraction):
    settings = Settings(optimizer="sgd", validation_fraction=validation_fraction, **options)
    with pytest.raises(DivergenceError, match=r"diverged at step \d+ .*Lower the learning rate") as caught:
        train(line(), settings=settings)
    assert 1 <= caught.value.step <= (1 if "epochs" in options else 200)


@pytest.mark.parametrize("validation_fraction", [0, 0.2])
def test_the_last_sound_weights_are_kept(validation_fraction):
    data = line()

    class Spoiler(Mock):
        def epoch_finished(self, epoch):
            if epoch.epoch == 20:
                data.features[:] *= 1e30

    settings = Settings(optimizer="sgd", epochs=30, validation_fraction=validation_fraction)
    with pytest.raises(DivergenceError, match="epoch 21") as caught:
        train(data, "input X auto; output Y [1] linear from X all;", settings, Spoiler())
    assert caught.value.model.evaluate(line()).r2 > 0.9


def test_a_saturated_classifier_has_diverged_though_its_loss_is_finite():
    data = noise()
    with pytest.raises(DivergenceError, match="the loss has grown"):
        train(
            as_dataset(data, data.labels > 0), SMALL, Settings(optimizer="sgd", learning_rate=1e4, epochs=2)
        )


@pytest.mark.parametrize("seed", range(5))
def test_five_points_teach_a_straight_line(seed):
    x = np.arange(5.0)
    result = train(
        as_dataset(x[:, None], 2 * x + 1), "input X [1]; output Y [1] linear from X all;", Settings(seed=seed)
    )
    assert result.model.predict([[0], [10]]) == pytest.approx([1, 21], abs=0.05)


def test_weights_shift_the_answer_and_zero_removes_a_row():
    data = as_dataset(np.ones((400, 1)), np.repeat(["common", "rare"], [360, 40]))

    def chance_of_rare(sample_weight=None, **options):
        result = train(data, SMALL, Settings(epochs=60, learning_rate=0.02, **options), None, sample_weight)
        return result.model.predict_proba([[1]])[0, 1]

    assert chance_of_rare() == pytest.approx(0.1, abs=0.03)
    assert chance_of_rare(class_weight="balanced") == pytest.approx(0.5, abs=0.05)
    assert chance_of_rare(class_weight={"rare": 27}) == pytest.approx(0.75, abs=0.05)
    assert chance_of_rare(np.arange(400) >= 320) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("options", "sample_weight", "message"),
    [
        ({}, np.ones(3), "each of 300 rows"),
        ({}, -np.ones(300), r"sample_weight\[0\] is -1"),
        ({}, np.zeros(300), "weight is zero"),
        ({"class_weight": {7: 2}}, None, "names 7"),
        ({"class_weight": "balanced", "task": "regress"}, None, "applies to classification"),
    ],
)
def test_bad_weights_are_explained(options, sample_weight, message):
    with pytest.raises(NetsharpError, match=message):
        train(blobs(), SMALL, Settings(**options), sample_weight=sample_weight)


def test_the_verdict_tells_fitting_from_memorising_and_from_failing():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 200))
    settings = Settings(epochs=30, validation_fraction=0.3)
    memorised = as_dataset(X, X[:, :50].sum(1) + rng.normal(size=600) * 3 > 0)
    hopeless = as_dataset(np.ones((300, 1)), blobs().labels)
    kinds = [train(data, SMALL, settings).verdict.kind for data in (blobs(), memorised, hopeless)]
    assert kinds == ["good", "overfitting", "not learning"]


def test_further_training_widens_the_ranges_that_prediction_warns_by():
    features = np.random.default_rng(0).uniform(10, 11, (64, 2)).astype(np.float32)
    settings = Settings(task="regress", epochs=1)
    continuation = train(Dataset(features, features[:, 0]), "mlp", settings).continuation
    later = features + np.array([5, np.nan], np.float32)
    continuation.learn(Dataset(later, features[:, 0]), settings)
    ranges = continuation.model.schema.ranges
    np.testing.assert_allclose([ranges.low, ranges.high], [[10, 10], [16, 11]], atol=0.1)
    with warnings.catch_warnings(action="error"):
        continuation.model.predict(features + np.array([5, 0], np.float32))


def test_further_training_fills_gaps_that_the_first_rows_lacked():
    features = np.random.default_rng(0).uniform(10, 11, (64, 2)).astype(np.float32)
    settings, losses = Settings(task="regress", epochs=1, validation_fraction=0), []
    for value in (np.nan, features[:, 1].mean()):
        continuation = train(Dataset(features, features[:, 0]), "mlp", settings).continuation
        later = features.copy()
        later[::3, 1] = value
        losses.append(continuation.learn(Dataset(later, features[:, 0]), settings))
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
