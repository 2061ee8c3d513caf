"""A run that is stopped and resumed ends with the bits of one that never was."""

import json
import shutil
import signal
from dataclasses import replace
from itertools import count
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from PIL import Image
from safetensors import safe_open
from scipy import sparse
from sklearn.datasets import load_digits

import netsharp as ns
import netsharp.cntk as C
from netsharp.backends.pytorch import runner as torch_runner
from netsharp.cntk.networks import maker_for
from netsharp.data.photos import as_photos, find_photos
from netsharp.llvm import pacing
from netsharp.model.inputs import as_dataset
from netsharp.training import Settings, checkpointer, train
from netsharp.training.checkpoint import read_checkpoint
from netsharp.training.digests import digest

X, Y = (part[:300] for part in load_digits(return_X_y=True))
SMALL = "input X auto; hidden H [16] tanh from X all; output Y auto from H all;"
TABLE = pd.DataFrame({"ink": X.sum(1), "corner": X[:, 10], "kind": [f"k{int(x)}" for x in X[:, 20]]})


def layers(dropout=0.3, **options):
    parts = C.layers
    return [parts.Dense(16, **options), parts.BatchNormalization(), parts.Dropout(dropout), parts.Dense(10)]


RUNS = {
    "plain": (as_dataset(X, Y), SMALL, {}),
    "falling rate": (
        as_dataset(X, Y * 1.5),
        SMALL,
        {"optimizer": "sgd", "momentum": 0.5, "rate_reduction_ratio": 0.5, "rate_reduction_epochs": 1},
    ),
    "early stopping": (as_dataset(X, Y[::-1]), SMALL, {"early_stopping": True, "epochs": 20}),
    "weighted, sparse": (
        as_dataset(sparse.csr_array(X), Y),
        SMALL,
        {"class_weight": "balanced", "validation_fraction": 0},
    ),
    "table": (as_dataset(TABLE, Y, for_training=True), None, {}),
    "photos": (as_photos((X * 15).astype(np.uint8).reshape(-1, 8, 8), Y), "cnn", {"batch_size": 32}),
    "layers": (as_dataset(X, Y), maker_for(layers()), {}),
    **{
        device: (as_dataset(X, Y), SMALL, {"device": device})
        for device in ["torch-cpu", *["cuda"] * torch.cuda.is_available()]
    },
}


@pytest.fixture(autouse=True)
def short_calls(monkeypatch):
    """So that these small runs report, and can stop, within an epoch."""
    monkeypatch.setattr(pacing.Pace, "batches", lambda self: 2)
    monkeypatch.setattr(torch_runner, "SECONDS_BETWEEN_REPORTS", 0)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler


@pytest.fixture
def settings(tmp_path):
    return Settings(epochs=4, batch_size=4, checkpoint=tmp_path / "run.checkpoint")


def pressing_ctrl_c(after):
    reports = count(1)
    return Mock(progressed=lambda *_: next(reports) == after and signal.raise_signal(signal.SIGINT))


def interrupted(data, net, settings, after=3):
    with pytest.raises(KeyboardInterrupt):
        train(data, net, settings, pressing_ctrl_c(after))
    return read_checkpoint(settings.checkpoint).run


@pytest.mark.parametrize("name", RUNS)
def test_resuming_gives_the_same_bits(name, settings, tmp_path):
    data, net, options = RUNS[name]
    settings, watcher = replace(settings, **options, resume=True), Mock()
    whole = train(data, net, replace(settings, checkpoint=None, resume=False), watcher)
    reports = watcher.progressed.call_count
    steps = [interrupted(data, net, settings, max(1, reports // 5)).steps_taken for _ in range(2)]
    assert 0 < steps[0] < steps[1]

    resumed = train(data, net, settings)
    assert (resumed.history, resumed.best_epoch) == (whole.history, whole.best_epoch)
    for result, file in ((whole, "whole"), (resumed, "resumed")):
        result.model.save(tmp_path / file)
    assert (tmp_path / "whole").read_bytes() == (tmp_path / "resumed").read_bytes()


def test_photos_are_known_by_their_bytes_in_a_folder_or_a_zip(settings, tmp_path):
    for number, pixels in enumerate((X[:40] * 15).astype(np.uint8).reshape(-1, 8, 8)):
        (folder := tmp_path / "photos" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(last := folder / f"{number}.bmp")
    packed = shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "photos")
    interrupted(find_photos(tmp_path / "photos", labelled=True), SMALL, settings)
    Image.fromarray(255 - pixels).save(last)
    settings = replace(settings, resume=True)
    with pytest.raises(ns.NetsharpError, match="other data"):
        train(find_photos(tmp_path / "photos", labelled=True), SMALL, settings)
    train(find_photos(packed, labelled=True), SMALL, settings)


def test_a_renamed_category_is_other_data(settings):
    interrupted(RUNS["table"][0], SMALL, settings)
    renamed = as_dataset(TABLE.replace({"k0": "k00"}), Y, for_training=True)
    with pytest.raises(ns.NetsharpError, match="other data"):
        train(renamed, SMALL, replace(settings, resume=True))


def test_every_stopping_place_resumes_alike(settings):
    data, settings = as_dataset(X[:120], Y[:120]), replace(settings, epochs=2, batch_size=25)
    whole = train(data, SMALL, settings)
    places = set()
    for after in range(1, 6):
        places.add(interrupted(data, SMALL, settings, after).steps_taken)
        resumed = train(data, SMALL, replace(settings, resume=True))
        np.testing.assert_equal(resumed.model.predictor.arrays, whole.model.predictor.arrays)
    assert {5, 10} < places  # the ends of both epochs, and places within them


@pytest.mark.parametrize("name", ["plain", "early stopping", "weighted, sparse", "table"])
def test_ctrl_c_after_the_last_step_loses_nothing(name, settings):
    data, net, options = RUNS[name]
    settings = replace(settings, **options)
    whole = train(data, net, settings)
    late = Mock(
        epoch_finished=lambda epoch: epoch == whole.history[-1] and signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        train(data, net, settings, late)
    watcher = Mock()
    resumed = train(data, net, replace(settings, resume=True), watcher)
    assert not watcher.progressed.called
    assert (resumed.history, resumed.best_epoch) == (whole.history, whole.best_epoch)
    np.testing.assert_equal(resumed.model.predictor.arrays, whole.model.predictor.arrays)


@pytest.mark.parametrize(
    ("first", "second", "seconds", "is_saved"),
    [
        (signal.SIGTERM, signal.SIGTERM, 9, True),
        (signal.SIGINT, signal.SIGTERM, 9, True),
        (signal.SIGINT, signal.SIGINT, 0.01, True),
        (signal.SIGINT, signal.SIGINT, 1, False),
    ],
)
def test_only_a_second_ctrl_c_forgoes_the_checkpoint(settings, monkeypatch, first, second, seconds, is_saved):
    monkeypatch.setattr(checkpointer, "monotonic", Mock(side_effect=[0, seconds]))
    twice = Mock(progressed=lambda *_: [signal.raise_signal(number) for number in (first, second)])
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            train(RUNS["plain"][0], SMALL, settings, twice)
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert settings.checkpoint.exists() == is_saved


def test_a_crash_loses_only_what_followed_the_last_checkpoint(settings):
    data, crash = RUNS["plain"][0], Mock(epoch_finished=Mock(side_effect=[None, MemoryError]))
    with pytest.raises(MemoryError):
        train(data, SMALL, replace(settings, checkpoint_seconds=1e-9, batch_size=64), crash)
    assert len(read_checkpoint(settings.checkpoint).run.history.epochs) == 1


def test_a_short_run_writes_nothing(settings):
    train(RUNS["plain"][0], SMALL, settings)
    assert not settings.checkpoint.exists()


@pytest.mark.parametrize(
    ("data", "net", "change", "words"),
    [
        (as_dataset(X + np.eye(300, 64), Y), SMALL, {}, "with other data"),
        (as_dataset(X, Y), SMALL.replace("tanh", "rlinear"), {}, "with another network"),
        (as_dataset(X, Y), SMALL, {"epochs": 9}, "with epochs 4, where this has 9"),
        (as_dataset(X, Y), SMALL, {"seed": 1}, "with seed left out, where this has 1"),
    ],
)
def test_another_run_does_not_resume(settings, data, net, change, words):
    interrupted(as_dataset(X, Y), SMALL, settings)
    before = settings.checkpoint.read_bytes()
    with pytest.raises(ns.NetsharpError, match=words):
        train(data, net, replace(settings, resume=True, **change))
    assert settings.checkpoint.read_bytes() == before


def with_weights(first):
    weights = ", ".join([str(first), *["0.00123456789"] * (64 * 200 - 1)])
    return SMALL.replace("[16] tanh from X all;", f"[200] tanh from X all {{ Weights = [{weights}]; }}")


@pytest.mark.parametrize(
    ("net", "other"),
    [
        (lambda: maker_for(layers()), lambda: maker_for(layers(dropout=0.5))),
        (lambda: maker_for(layers()), lambda: maker_for(layers(activation=C.tanh))),
        (lambda: maker_for(layers()), lambda: maker_for(layers(init=C.he_normal()))),
        (lambda: with_weights(0.1), lambda: with_weights(0.2)),
    ],
)
def test_a_network_of_the_same_sizes_is_still_another(settings, net, other):
    data = RUNS["plain"][0]
    interrupted(data, net(), settings)
    with pytest.raises(ns.NetsharpError, match="with another network"):
        train(data, other(), replace(settings, resume=True))
    assert interrupted(data, net(), replace(settings, resume=True)).steps_taken == 16


def test_the_device_and_threads_may_change(settings):
    data = RUNS["plain"][0]
    whole = train(data, SMALL, settings)
    interrupted(data, SMALL, settings)
    resumed = train(data, SMALL, replace(settings, resume=True, device="torch-cpu", threads=1))
    assert "Resuming" not in whole.plan.facts
    np.testing.assert_allclose(resumed.model.predict_proba(X), whole.model.predict_proba(X), atol=1e-4)


def test_long_work_is_not_replaced_without_asking(settings, monkeypatch):
    data = RUNS["plain"][0]
    interrupted(data, SMALL, settings)
    monkeypatch.setattr(checkpointer, "SECONDS_WORTH_KEEPING", 0)
    with pytest.raises(ns.NetsharpError, match="minutes of training; go on with resume=True, or delete it"):
        train(data, SMALL, settings)


def test_another_file_in_its_place_is_left_alone(settings):
    train(RUNS["plain"][0], SMALL, settings).model.save(settings.checkpoint)
    with pytest.raises(ns.NetsharpError, match="is a model, not a checkpoint"):
        ns.NeuralNetClassifier(SMALL, checkpoint=settings.checkpoint).fit(X, Y)
    assert settings.checkpoint.exists()


def test_a_full_disk_does_not_end_the_run(settings, monkeypatch):
    monkeypatch.setattr("os.fsync", Mock(side_effect=OSError(28, "No space left on device")))
    with pytest.warns(UserWarning, match="no checkpoint was saved this time.*No space"):
        result = train(RUNS["plain"][0], SMALL, replace(settings, checkpoint_seconds=1e-9, batch_size=150))
    assert len(result.history) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda facts: facts.pop("history"),
        lambda facts: facts.update(history=[{"epoch": 1, "loss": None}]),
        lambda facts: facts.update(history=[{"epoch": 1, "loss": 1.0}] * 3),
        lambda facts: facts.update(best_epoch="one"),
        lambda facts: facts.update(identity=[]),
        lambda facts: facts["recipe"].update(batch_size=0),
        lambda facts: facts["recipe"].update(batch_size=7),
        lambda facts: facts["recipe"].update(tolerance="none"),
        lambda facts: facts["recipe"].update(reduction=3),
    ],
)
def test_a_damaged_checkpoint_is_refused(settings, damage):
    data = RUNS["plain"][0]
    interrupted(data, SMALL, settings)
    with safe_open(settings.checkpoint, "numpy") as file:
        description = json.loads(file.metadata()["netsharp"])
    damage(description["checkpoint"])
    description.pop("seal")
    arrays = safetensors.numpy.load(settings.checkpoint.read_bytes())
    safetensors.numpy.save_file(arrays, settings.checkpoint, {"netsharp": json.dumps(description)})
    with pytest.raises(ns.NetsharpError, match="is damaged"):
        train(data, SMALL, replace(settings, resume=True))


def test_an_estimator_resumes_and_clears_up(settings):
    options = {"epochs": 4, "batch_size": 4, "checkpoint": settings.checkpoint}
    whole = ns.NeuralNetClassifier(SMALL, **options).fit(X, Y)
    interrupted(as_dataset(X, Y), SMALL, settings)
    resumed = ns.NeuralNetClassifier(SMALL, **options, resume=True).fit(X, Y)
    np.testing.assert_array_equal(resumed.predict_proba(X), whole.predict_proba(X))
    assert not settings.checkpoint.exists()


def test_settings_are_compared_by_value(settings):
    data = RUNS["plain"][0]
    interrupted(data, SMALL, replace(settings, learning_rate=0.01, class_weight={3: 2, 1: 0.5}))
    weights = {np.int64(1): np.float64(0.5), 3: 2.0}
    alike = replace(settings, learning_rate=np.float32(0.01), class_weight=weights, resume=True)
    assert interrupted(data, SMALL, alike).steps_taken == 16


def test_a_digest_is_of_numbers_and_not_of_their_bits():
    gaps = np.array([1.5, np.nan], np.float32)
    assert digest([gaps]) == digest([np.array([1.5, -np.nan], np.float32)])
    assert len({digest([X.astype(kind)]) for kind in (np.uint8, np.float32, np.int32, np.int64)}) == 1
    assert digest([np.asfortranarray(X)]) == digest([X]) != digest([X.reshape(150, -1)])


def test_a_signal_waits_for_the_model_to_be_saved(settings, tmp_path, monkeypatch):
    settings = replace(settings, save_to=tmp_path / "model", resume=True)
    interrupted(RUNS["plain"][0], SMALL, settings)
    monkeypatch.setattr("os.fsync", lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(RUNS["plain"][0], SMALL, settings)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert (ns.load(settings.save_to).predict(X) == Y).mean() > 0.8


def test_a_failed_save_leaves_a_checkpoint_of_the_whole_run(settings, tmp_path):
    with pytest.raises(ns.NetsharpError, match=r"(?s)cannot write.*keeps the run"):
        train(RUNS["plain"][0], SMALL, replace(settings, save_to=tmp_path / "gone" / "model"))
    run = read_checkpoint(settings.checkpoint).run
    assert run.steps_taken == run.recipe.steps
