"""Files that earlier releases wrote still open, answer and resume. adding.py adds to them."""

import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
from model import samples
from model.samples import PHOTOS, SAVED

import netsharp as ns
import netsharp.cntk as C

EXPECTED = json.loads((SAVED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def test_no_file_is_left_out():
    others = {"expected.json", "format-1.checkpoint"}  # training/test_checkpoints.py resumes that one
    assert {path.name for path in SAVED.iterdir()} == {*EXPECTED, *others}


@pytest.mark.filterwarnings("ignore:categories that training never saw")
@pytest.mark.parametrize("name", [name for name in EXPECTED if "rows" in EXPECTED[name]])
def test_a_model_gives_the_same_answers(name):
    model, expected = ns.load(samples.copied(name)), EXPECTED[name]
    predictions, numbers = model.answers(expected["rows"])
    if model.schema.task == "regress":
        assert_close(predictions, expected["predictions"])
    else:
        assert predictions.tolist() == expected["predictions"]
        assert_close(numbers, expected["scores" if model.schema.has_scores else "probabilities"])


def test_a_photo_model_takes_photos():
    name = "format-1-photos.netsharp"
    assert_close(ns.load(SAVED / name).predict_proba(PHOTOS[:4]), EXPECTED[name]["probabilities"])


@pytest.mark.parametrize(("kind", "run"), [("table", samples.train_table), ("photos", samples.train_photos)])
def test_a_run_goes_on_with_its_own_network(kind, run):
    """It is narrower than today's default, which would give other losses."""
    name, observer = f"format-1-{kind}.checkpoint.gz", Mock()
    result = run(observer, checkpoint=samples.copied(name), resume=True)
    assert "Resuming" in observer.planned.call_args.args[0].facts
    assert_close([epoch.loss for epoch in result.history], EXPECTED[name]["losses"], 1e-3)


def test_a_function_keeps_its_names_and_parameters():
    z, expected = C.load_model(SAVED / "format-1-function.model"), EXPECTED["format-1-function.model"]
    assert_close(z.eval({"point": expected["rows"]}), expected["scores"])
    assert (z.hidden.W.shape, len(z.parameters)) == ((3, 5), 6)


def test_a_trainer_goes_on():
    name, training = "format-1-trainer.checkpoint", samples.Training()
    assert training.trainer.restore_from_checkpoint(SAVED / name) == {"epoch": 4}
    assert_close(training.losses(), EXPECTED[name]["losses"], 1e-4)


def test_a_config_goes_on():
    shutil.copy(SAVED / "format-1-brainscript.resume", "points.model.resume")
    losses = [epoch.means["loss"] for epoch in samples.run_config().history]
    assert_close(losses, EXPECTED["format-1-brainscript.resume"]["losses"][2:], 1e-4)


def test_a_config_keeps_the_model_that_it_trained():
    shutil.copy(SAVED / "format-1-brainscript.model", "points.model")
    assert not samples.run_config().history
