"""train, evaluate and predict, given photos."""

import csv
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import netsharp as ns
from netsharp.api import prediction
from netsharp.cli import main

SCRIPT = "input Photo [3, 4, 4];\noutput Colour [3] softmax from Photo all;\n"
# Folders whose names look like amounts are still classes.
COLOURS = {"1": (200, 0, 0), "2.5": (0, 200, 0), "10": (0, 0, 200)}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for split, count in {"train": 20, "val": 3, "test": 2}.items():
        for label, colour in COLOURS.items():
            (place := folder / "set" / split / label).mkdir(parents=True)
            for number in range(count):
                pixels = rng.integers(0, 50, (9, 12 + number, 3), np.uint8) + np.uint8(colour)
                Image.fromarray(pixels).save(place / f"{number}.jpg")
    (folder / "net.nn").write_text(SCRIPT)
    (folder / "table.csv").write_text("label,x\n" + "a,0\nb,1\n" * 10)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for command in (
            "train set --net net.nn -o colours.netsharp",
            "train table.csv --epochs 1 -o table.netsharp",
        ):
            with pytest.raises(SystemExit, match=r"^0$"):
                main(command.split())
    return folder


@pytest.fixture
def run(originals, tmp_path, monkeypatch, capsys):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(command):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main(command.split())
        out, err = capsys.readouterr()
        return SimpleNamespace(
            code=ending.value.code, out=out, err=err, rows=list(csv.reader(out.splitlines()))
        )

    return run


def test_training_on_a_zip_uses_its_splits_and_reports_what_it_left_out(run):
    Path("set/Thumbs.db").touch()
    Path("set/train/1/0.jpg").write_bytes(b"")
    shutil.make_archive("set", "zip", base_dir="set")
    result = run("train set.zip --net net.nn -o new.netsharp --json")
    report = json.loads(result.out)
    assert report["task"] == "classify"
    assert [report[part]["rows"] for part in ("training", "validation", "test")] == [59, 9, 6]
    assert report["test"]["accuracy"] == 1
    broken = Path("set.zip/set/train/1/0.jpg")
    assert result.err.count("Thumbs.db") == result.err.count(f"{broken} (an empty file)") == 1


def test_a_given_test_set_wins_over_the_test_folder(run):
    report = json.loads(run("train set --net net.nn --test set/val -o new.netsharp --json").out)
    assert report["test"]["rows"] == 9


def test_validation_never_takes_a_test_folder(run):
    command = "train set/train --net net.nn --validation set -o new.netsharp --json"
    assert json.loads(run(command).out)["validation"]["rows"] == 9
    shutil.rmtree("set/val")
    assert "no validation folder" in run(command).err


def test_evaluate_scores_the_test_folder(run):
    result = run("evaluate colours.netsharp set --json")
    assert json.loads(result.out)["rows"] == 6
    assert "scored the 6 test photos" in result.err


def test_predictions_name_their_files_and_match_python(run, monkeypatch):
    monkeypatch.setattr(prediction, "_PHOTO_BYTES_AT_ONCE", 100)
    heading, *rows = run("predict colours.netsharp set/val/10/2.jpg set/test").rows
    model = ns.load("colours.netsharp")
    assert heading == ["file", "prediction", *(f"probability_{label}" for label in model.schema.classes)]
    files = [row[0] for row in rows]
    assert files[:2] == [str(Path("set/val/10/2.jpg")), str(Path("set/test/1/0.jpg"))] and len(files) == 7
    assert [row[1] for row in rows] == [Path(file).parent.name for file in files]
    np.testing.assert_allclose(
        np.array([row[2:] for row in rows], float), model.predict_proba(files), atol=1e-6
    )


def test_a_broken_photo_keeps_an_empty_row(run, monkeypatch):
    monkeypatch.setattr(prediction, "_PHOTO_BYTES_AT_ONCE", 100)
    broken = Path("set/test/10/1.jpg")
    broken.write_text("Not found")
    result = run("predict colours.netsharp set/test")
    assert result.rows[4] == [str(broken), "", "", "", ""]
    assert f"warning: no prediction for {broken} (not one of JPEG" in result.err
    content = json.loads(run("predict colours.netsharp set/test --json").out)
    assert content["predictions"] == ["1", "1", "10", None, "2.5", "2.5"]
    assert content["probabilities"][3] is None


def test_top_lists_the_likeliest_classes_in_order(run):
    heading, row = run("predict colours.netsharp set/test/10/0.jpg --top 2").rows
    assert heading == ["file", "prediction", "probability", "prediction_2", "probability_2"]
    assert row[1] == "10" != row[3] and float(row[2]) > float(row[4])
    content = json.loads(run("predict colours.netsharp set/test/10/0.jpg --top 9 --json").out)
    assert content["top_classes"][0][:2] == [row[1], row[3]]
    assert sum(content["top_probabilities"][0]) == pytest.approx(1)


def test_a_file_name_stays_text_in_a_spreadsheet(run):
    shutil.copy("set/test/1/0.jpg", "=1+1,x.jpg")
    assert run("predict colours.netsharp =1+1,x.jpg").rows[1][:2] == ["'=1+1,x.jpg", "1"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict table.netsharp set/test/1/0.jpg", "holds photos, but"),
        ("evaluate table.netsharp set", "is a folder, but"),
        ("train table.csv --test set -o new.netsharp", "is a folder, but"),
        ("predict colours.netsharp table.csv", "this model takes photos"),
        ("evaluate colours.netsharp table.csv", "this model takes photos"),
        ("evaluate colours.netsharp set/test/1/0.jpg", "single photos have no labels"),
        ("predict colours.netsharp gone.jpg", "cannot read gone.jpg"),
        ("predict colours.netsharp net.nn table.csv", "cannot read 2 of 2 photos"),
        ("predict colours.netsharp -o answers.jpg set/test/1/1.jpg", "would be taken for a photo"),
        ("train set --test table.csv -o new.netsharp", "no folder or zip of photos"),
        ("train set --split-by day -o new.netsharp", "--split-by doesn't apply"),
        ("train set --label kind -o new.netsharp", "--label doesn't apply"),
        ("train set/test/1 -o new.netsharp", "outside any class's folder"),
    ],
)
def test_mistakes_are_explained(run, command, message):
    result = run(command)
    assert (result.code, result.out) == (1, "")
    assert message in result.err
