"""Files that earlier releases wrote still open, answer and resume. adding.py adds to them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import pytest
from model import samples
from model.recognising import DIGESTS, SOURCES, digest_of
from model.samples import PHOTOS, POINTS, SAVED
from ragged_models import assert_outputs_close, saved_tagger
from scipy.special import softmax

import netsharp as ns
import netsharp.cntk as C
from netsharp import graph as g
from netsharp.data.schema import ImageFormat
from netsharp.graph.composite import DEFINITIONS, Composite
from netsharp.graph.elementwise import FUNCTIONS, Elementwise
from netsharp.graph.node import OPERATIONS
from netsharp.model.graph_file import read_graph_file
from netsharp.training import photos as photo_data
from netsharp.training.problem import preparation
from netsharp.web.studio.history import History
from netsharp.web.studio.runs import Runs
from netsharp.web.studio.workspace import Workspace

EXPECTED = json.loads((SAVED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def test_no_file_is_left_out():
    assert {path.name for path in SAVED.iterdir()} == {*EXPECTED, "expected.json", DIGESTS.name}


def test_every_operation_is_in_a_file():
    """So that none can change its name or meaning unnoticed. A new one needs an entry in adding.py."""
    names = [name for name in EXPECTED if "rows" in EXPECTED[name] and not name.endswith(".nn")]
    roots = [root for name in names for root in read_graph_file(samples.copied(name))[1].values()]
    found = {node.op for node in g.walk(roots)}
    assert {type(op) for op in found} >= {x for x in OPERATIONS.values() if ".graph." in x.__module__}
    assert found >= {*map(Composite, DEFINITIONS), *map(Elementwise, FUNCTIONS)}


def test_networks_and_configs_are_known_by_the_same_digests():
    known = json.loads(DIGESTS.read_text())
    assert {source: digest_of(source) for source in [*known, *SOURCES]} == known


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


def test_a_model_gives_the_same_intervals_and_reasons():
    model, expected = ns.load(SAVED / "format-5-intervals.netsharp"), EXPECTED["format-5-intervals.netsharp"]
    assert_close(model.predict_interval(expected["rows"]), expected["bounds"])
    assert_close(model.reasons(expected["rows"]).values, expected["reasons"], 1e-4)


def test_a_model_with_no_task_gives_the_same_outputs():
    expected = EXPECTED["format-3-tensors.netsharp"]
    outputs = ns.load(SAVED / "format-3-tensors.netsharp").run(expected["inputs"])
    assert list(outputs) == list(expected["outputs"])
    for name, values in outputs.items():
        np.testing.assert_allclose(values.astype(float), expected["outputs"][name], rtol=0, atol=1e-5)


def test_a_model_of_sequences_gives_the_same_outputs():
    expected = EXPECTED["format-4-sequences.netsharp"]
    assert_outputs_close(saved_tagger().run(expected["inputs"]), expected["outputs"])


@pytest.mark.parametrize("name", ["format-1-filters.netsharp", "format-1-windows.netsharp"])
def test_a_model_can_still_be_written_as_its_script(name):
    """The writer reads the arrays in the layout that it would choose for the script today."""
    ns.load(SAVED / name).export("net.nn")
    assert_close(ns.load("net.nn").predict_proba(EXPECTED[name]["rows"]), EXPECTED[name]["probabilities"])


def test_a_photo_model_takes_photos():
    name = "format-1-photos.netsharp"
    assert_close(ns.load(SAVED / name).predict_proba(PHOTOS[:4]), EXPECTED[name]["probabilities"])


@pytest.mark.parametrize("kind", samples.RUNS)
def test_a_run_goes_on_with_its_own_network(kind):
    """A built-in one is narrower than today's default, which would give other losses."""
    (name,) = (name for name in EXPECTED if name.endswith(f"-{kind}.checkpoint.gz"))
    observer = Mock()
    result = samples.RUNS[kind](observer, checkpoint=samples.copied(name), resume=True)
    assert "Resuming" in observer.planned.call_args.args[0].facts
    assert_close([epoch.loss for epoch in result.history], EXPECTED[name]["losses"], 1e-3)


def test_a_run_goes_on_with_its_own_split_and_categories(monkeypatch):
    """As if this release, or its NumPy, chose others."""
    usual = preparation._seen_columns

    def reversed_categories(*arguments):
        return tuple(replace(x, categories=x.categories[::-1]) for x in usual(*arguments))

    monkeypatch.setattr(preparation, "_seen_columns", reversed_categories)
    monkeypatch.setattr(preparation, "choose_rows", lambda dataset, rows, *_: (rows[30:], rows[:30]))
    test_a_run_goes_on_with_its_own_network("table")


def test_a_run_goes_on_with_its_own_size_of_photos(monkeypatch):
    monkeypatch.setattr(photo_data, "format_for", lambda *_: ImageFormat(1, 6, 5, False))
    test_a_run_goes_on_with_its_own_network("folder")


def test_a_function_without_its_input_takes_one():
    z = C.load_model(SAVED / "format-1-unapplied.model")(C.input_variable(3))
    assert_close(z.eval(POINTS[:4]), softmax(POINTS[:4] @ POINTS[:3] / 50 - [1, 2, 3], axis=1))


def test_a_recurrent_function_with_open_sizes_takes_sequences():
    z = C.load_model(SAVED / "format-4-recurrent.model")(C.sequence.input_variable(3))
    assert_close(z.eval([POINTS[:4] / 50, POINTS[4:6] / 50]), EXPECTED["format-4-recurrent.model"]["scores"])


def test_a_function_keeps_its_names_and_parameters():
    z, expected = C.load_model(SAVED / "format-1-function.model"), EXPECTED["format-1-function.model"]
    assert_close(z.eval({"point": expected["rows"]}), expected["scores"])
    assert (z.hidden.W.shape, len(z.parameters)) == ((3, 5), 6)


@pytest.mark.parametrize("kind", samples.TRAININGS)
def test_a_trainer_goes_on(kind):
    name, training = f"format-1-{kind}", samples.TRAININGS[kind]()
    assert training.trainer.restore_from_checkpoint(samples.copied(name)) == {"epoch": 4}
    assert_close(training.losses(), EXPECTED[name]["losses"], 1e-4)


def test_a_module_s_trainer_goes_on():
    """With other starting weights, which only the checkpoint can put right."""
    name = "format-3-module.checkpoint.gz"
    with patch.object(ns.nn.Module, "load_state_dict"):
        losses = samples.fit_trainer(checkpoint=samples.copied(name), resume=True)
    assert_close(losses, EXPECTED[name]["losses"], 1e-3)


@pytest.mark.parametrize(
    ("name", "done"), [("format-1-brainscript.resume", 2), ("format-3-config.resume", 3)]
)
def test_a_config_goes_on(name, done):
    shutil.copy(SAVED / name, "points.model.resume")
    losses = [epoch.means["loss"] for epoch in samples.run_config().history]
    assert_close(losses, EXPECTED[name]["losses"][done:], 1e-4)


def test_a_config_keeps_the_model_that_it_trained():
    shutil.copy(SAVED / "format-1-brainscript.model", "points.model")
    assert not samples.run_config().history


def test_the_studio_shows_its_runs_and_goes_on():
    shutil.unpack_archive(SAVED / "format-1-studio.zip", "studio")
    space = Workspace(Path("studio"))
    history = History(space, runs := Runs(space))
    stopped, done = history.overview(None, [1])["runs"]
    assert (stopped["canResume"], stopped["hasCurves"], done["status"]) == (True, True, "done")
    assert set(done["scores"]) == {"training", "validation"} and done["name"] == "customers.csv"

    runs.resume(2)
    runs._turns.shutdown()
    overview = history.overview(None, [])
    assert "Resuming" in overview["shown"]["messages"] and overview["runs"][0]["scores"] == done["scores"]
    losses = [epoch.loss for epoch in history._followed(2).history]
    assert_close(losses, EXPECTED["format-1-studio.zip"]["losses"], 1e-3)
