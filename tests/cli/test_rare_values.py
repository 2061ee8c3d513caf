"""A model stores no text that it cannot learn from, and says which it does store."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import netsharp as ns
from netsharp.model.inputs import as_dataset
from netsharp.training import Settings, train
from netsharp.training.job import Job
from netsharp.training.problem import preparation

ROWS = 600
NET = "input X auto; hidden H [4] tanh from X all; output Y auto from H all;"


def people():
    """Most rows are of three towns. The others have a name, in one row or in three, or in two spellings."""
    rng = np.random.default_rng(0)
    places = rng.choice(["Lyon", "Oslo", "Rome"], ROWS).astype(object)
    places[:60] = [f"Secret {row}" for row in range(60)]
    places[60:150] = [f"Secret {60 + row // 3}" for row in range(90)]
    places[60:150:3] = [f"{name.upper()} " for name in places[60:150:3]]
    places[150] = "OSLO"
    x = rng.normal(size=ROWS).round(4)
    owners = [f"Secret owner {row // 4}" for row in rng.permutation(ROWS)]
    return pd.DataFrame(
        {"place": places, "owner": owners, "x": x, "label": (x + (places == "Oslo") > 0.3) * 1}
    )


def categories(frame, labels, task):
    problem = Job(as_dataset(frame, labels), None, Settings(task=task, validation_fraction=0)).problem()
    return problem.schema.columns[0].categories


@pytest.mark.parametrize(
    "options", ["--epochs 2", "--net net.nn", "--learner linear", "--learner knn", "--learner rbf-svm"]
)
@pytest.mark.slow
def test_no_file_holds_a_rare_value(run, folder, options):
    people().to_csv("people.csv", index=False)
    (folder / "net.nn").write_text(NET)
    (out := folder / "out").mkdir()
    told = " ".join(run(f"train people.csv -o out/m --report out/m.html {options}").err.split())
    assert '3 values of column "place"' in told and 'column "owner" are too rare' in told
    for name in ("m.onnx", "m.o"):
        assert run(f"export out/m -o out/{name}").code == 0
    # The report quotes the rows of the worst mistakes, and the command says so.
    assert {path.name for path in out.iterdir() if b"secret" in path.read_bytes().lower()} <= {"m.html"}
    assert "which shows some rows of the data" in told
    assert "unknown" not in run("predict out/m people.csv").err
    model = ns.load(out / "m")
    assert model.schema.columns[0].variants == ("OSLO",)
    with pytest.warns(UserWarning, match="unknown"):
        rare, new, *_ = model.predict_proba(
            people()[:8].assign(place=["Secret 0", "Paris"] * 4, owner="New", x=0.3)
        )
    np.testing.assert_array_equal(rare, new)


def interrupted(path, net):
    """The data and the settings of a run that has left a checkpoint."""

    class Stop:
        def __getattr__(self, name):
            return lambda *_: None

        def epoch_finished(self, epoch):
            if path.exists():
                raise KeyboardInterrupt

    frame = people()
    dataset = as_dataset(frame.drop(columns="label"), frame.label)
    settings = Settings(epochs=5, checkpoint=path, checkpoint_seconds=1e-9)
    with pytest.raises(KeyboardInterrupt):
        train(dataset, net, settings, Stop())
    return dataset, settings


def test_nor_does_a_checkpoint(tmp_path):
    interrupted(path := tmp_path / "run.checkpoint", None)
    assert b"Oslo" in path.read_bytes() and b"secret" not in path.read_bytes().lower()


def test_a_run_that_kept_other_categories_goes_on_with_its_inputs(tmp_path, monkeypatch):
    net = NET.replace("X auto", "X [3]")
    with monkeypatch.context() as patch:
        patch.setattr(
            preparation, "without_rare_categories", lambda x, *_: replace(x, categories=x.categories[:1])
        )
        dataset, settings = interrupted(tmp_path / "run.checkpoint", net)
    assert len(train(dataset, net, replace(settings, resume=True)).history) == 5


@pytest.mark.parametrize("task", ["classify", "regress"])
@pytest.mark.parametrize(
    ("pattern", "matters", "kept"),
    [("shop {}", True, 150), ("shop {}", False, 0), ("u{}@example.org", True, 0)],
)
def test_values_of_a_few_rows_stay_only_if_they_tell_something(task, pattern, matters, kept):
    rng = np.random.default_rng(1)
    shops = np.r_[np.arange(150).repeat(4), np.arange(150, 170)]
    frame = pd.DataFrame({"shop": [pattern.format(shop) for shop in shops], "x": rng.normal(size=len(shops))})
    labels = rng.normal(size=170)[shops] * matters + rng.normal(size=len(shops))
    assert len(categories(frame, labels > 0 if task == "classify" else labels, task)) == kept


def test_copies_of_a_row_do_not_make_its_name_worth_storing():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"name": [f"name {row}" for row in range(200)], "x": rng.normal(size=200)})
    rows = np.arange(200).repeat(4)
    assert not categories(frame.iloc[rows], rng.integers(2, size=200)[rows], "classify")


def test_postcodes_that_settle_a_price_all_stay():
    rng = np.random.default_rng(0)
    codes = rng.integers(200, size=800)
    frame = pd.DataFrame({"code": [f"N{code}" for code in codes], "x": rng.normal(size=800)})
    assert len(categories(frame, rng.normal(size=200)[codes], "regress")) == len(set(codes))


def test_a_small_table_keeps_its_few_categories():
    frame = pd.DataFrame({"colour": ["red", "green", "blue"] * 3 + ["pink"], "x": np.arange(10.0)})
    assert set(categories(frame, np.arange(10) % 2, "classify")) == {"red", "green", "blue"}


def test_a_strong_column_does_not_hide_what_small_categories_tell():
    rng = np.random.default_rng(0)
    states, x = np.arange(300) % 50, rng.normal(size=300)
    y = 20 * x + rng.normal(size=50)[states] + rng.normal(size=300) / 10
    rows = [{"state": f"state {state}", "x": value} for state, value in zip(states, x, strict=True)]
    assert len(ns.LinearRegression().fit(rows, y).model_.schema.columns[0].categories) == 50
