import json
import re

import numpy as np
import pytest

from netsharp import DivergenceError, load

TRAIN = "train pets.csv --net pets.nn -o new.netsharp"


def test_scores_go_to_stdout_and_the_rest_to_stderr(run):
    ending = run(f"{TRAIN} --test more.csv")
    assert ending.code == 0
    assert re.search(r"Training +Validation +95% interval +Test", ending.out) and "overfitting" in ending.out
    assert re.search(r"Rows +108 +12 +30", ending.out)
    for words in (
        "120 rows, 2 features",
        "cat (40 rows)",
        "2-8-3",
        "validation accuracy",
        "Saved new.netsharp",
    ):
        assert words in ending.err and words not in ending.out
    assert ending.err.count("Epoch") <= 22 and "\x1b" not in ending.out + ending.err


def test_json_test_scores_are_those_of_evaluate(run):
    trained = json.loads(run(f"{TRAIN} --test more.csv --json").out)
    assert trained["test"] == json.loads(run("evaluate new.netsharp more.csv --json").out)
    assert trained["test"]["rows"] == 30 and trained["test"]["accuracy"] == 1


def test_the_seed_decides_the_file_and_the_test_set_does_not(run, folder):
    def model(options):
        assert run(f"{TRAIN} --epochs 3 {options}").code == 0
        return (folder / "new.netsharp").read_bytes()

    assert model("--seed 1") == model("--seed 1 --test more.csv") != model("--seed 2")


def test_options_reach_the_trainer(run):
    options = "--epochs 2 --batch-size 7 --optimizer sgd --learning-rate 0.03 --validation-fraction 0"
    plain, heavy = (run(f"{TRAIN} {options} --json {more}") for more in ("", "--momentum 0.5"))
    assert "2 epochs of sgd, batch size 7, learning rate 0.03" in plain.err
    assert "validation" not in json.loads(plain.out) and plain.out != heavy.out


def test_regression_without_a_script(run):
    assert "RMSE" in run("train pets.csv --label height --ignore label --epochs 3 -o r.netsharp").out
    assert {"rows", "rmse", "mae", "r2"} <= json.loads(run("evaluate r.netsharp more.csv --json").out).keys()
    lines = run("predict r.netsharp more.csv").out.splitlines()
    assert lines[0] == "prediction" and np.isfinite(np.array(lines[1:], float)).sum() == 30


def test_formats_mix(run, folder):
    table = np.loadtxt("more.csv", str, delimiter=",", skiprows=1)
    np.savez("more.npz", X=table[:, 1:].astype(float), y=table[:, 0])
    assert json.loads(run(f"{TRAIN} --label label --test more.npz --json").out)["test"]["accuracy"] == 1
    assert run("train more.npz --net pets.nn --test pets.csv -o new.netsharp").code == 0


def test_files_without_headers(run, folder):
    (folder / "bare.csv").write_text((folder / "pets.csv").read_text().partition("\n")[2])
    assert run("train bare.csv --label 1 --test bare.csv --net pets.nn -o new.netsharp").code == 0
    assert json.loads(run("evaluate new.netsharp bare.csv --label 1 --json").out)["rows"] == 120
    assert run("predict new.netsharp bare.csv --ignore 1").out.count("\n") == 121


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o nowhere/m.netsharp", "there is no folder nowhere"),
        ("-o .", "it is a folder"),
        (f"-o {'m' * 300}", "cannot write"),
        ("-o ./pets.csv", "would overwrite the input pets.csv"),
        ("-o pets.nn", "would overwrite the input pets.nn"),
        ("-o more.csv --test more.csv", "would overwrite the input more.csv"),
        ("--net broken.nn", "broken.nn:1:"),
        ("--net absent.netsharp", "cannot read absent.netsharp"),
        ("--ignore width --ignore height", "ignore fewer"),
        ("--net absent.nn", "absent.nn"),
        ("--ignore width", "has 2 nodes, but the data has 1 feature"),
        ("--test absent.csv", "cannot read absent.csv"),
        ("--test narrow.csv", 'columns that the model needs: "height"'),
        ("--test foxes.csv", '"fox"'),
        ("--label kind", 'no column "kind"'),
        ("--momentum 0.9", "sgd"),
        ("--optimizer adadelta --learning-rate 1", "not of"),
        ("-o new.nn", "netsharp export"),
        ("-o more.csv", "would be taken for data"),
        ("--learning-rate nan", "positive"),
        ("--validation-fraction 1", "less than 1"),
        ("--epochs 0", "--epochs"),
        ("--task cluster", "--task"),
    ],
)
def test_mistakes_are_found_before_training(run, folder, relabel, options, message):
    (folder / "broken.nn").write_text("input In [2")
    (folder / "narrow.csv").write_text("label,width\ncat,1\n")
    relabel("foxes.csv", cat="fox", dog="owl", eel="bee")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    ending = run(f"{TRAIN} {options}")
    assert ending.code in (1, 2) and message in ending.err
    assert not ending.out and "Epoch" not in ending.err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_the_labels_beside_idx_images_are_an_input_too(run, folder):
    for name in ("a-images-idx3-ubyte", "a-labels-idx1-ubyte"):
        (folder / name).write_bytes(b"\0\0")
    assert "would overwrite the input" in run("train a-images-idx3-ubyte -o a-labels-idx1-ubyte").err


def test_divergence_leaves_the_old_model(run, folder):
    before = (folder / "pets.netsharp").read_bytes()
    ending = run("train pets.csv --optimizer sgd --learning-rate 1e30 -o pets.netsharp")
    assert ending.code == 1 and "diverged at step" in ending.err
    assert (folder / "pets.netsharp").read_bytes() == before


def test_a_diverged_model_is_saved_under_a_new_name(run, folder, monkeypatch):
    def diverge(*_, **__):
        error = DivergenceError("training diverged")
        error.model = load("pets.netsharp")
        raise error

    monkeypatch.setattr("netsharp.api.training.train_network", diverge)
    (folder / "new.diverged.netsharp").write_text("mine")
    ending = run(TRAIN)
    assert ending.code == 1 and "saved new.diverged-2.netsharp" in ending.err
    assert load("new.diverged-2.netsharp").schema.classes and not (folder / "new.netsharp").exists()
    assert (folder / "new.diverged.netsharp").read_text() == "mine"


def test_a_preset_sets_what_options_leave_open(run):
    ending = run("train pets.csv --preset azureml --epochs 2 -o new.netsharp")
    for words in ("2-100-3", "0 to validate", "min-max", "2 epochs of sgd, batch size 1, learning rate 0.1"):
        assert words in ending.err


@pytest.mark.slow
def test_each_option_changes_the_model(run, folder):
    options = [
        "",
        "--momentum 0.5",
        "--momentum 0.5 --nesterov",
        "--weight-decay 0.1",
        "--rate-reduction-ratio 0.5 --rate-reduction-epochs 1",
        "--rate-reduction-ratio 0.5 --rate-reduction-error-ratio 0.9",
        "--optimizer adadelta",
        "--optimizer adadelta --adadelta-decay 0.5",
        "--optimizer adadelta --adadelta-conditioning 0.01",
        "--max-norm 0.01",
        "--init-diameter 1",
        "--normalizer binning",
        "--no-shuffle",
    ]
    models = set()
    for more in options:
        assert run(f"{TRAIN} --preset microsoftml --epochs 3 {more}").code == 0
        models.add((folder / "new.netsharp").read_bytes())
    assert len(models) == len(options)


def test_a_model_replaces_only_a_model(run, folder):
    (folder / "notes.md").write_text("Dear diary")
    ending = run("train pets.csv --learner linear -o notes.md")
    assert ending.code == 1 and "not a netsharp model" in ending.err
    assert (folder / "notes.md").read_text() == "Dear diary"
    assert [run("train pets.csv --learner linear -o model.bin").code for _ in range(2)] == [0, 0]
