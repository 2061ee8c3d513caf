"""Tables that list photos, the alarm for unfamiliar ones, and going on from a saved model."""

import json
import subprocess
import sys
from functools import cache

import numpy as np
import polars as pl
import pytest
from decisions.conftest import run  # noqa: F401
from PIL import Image

import netsharp as ns

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
TINY = "input X [3, 8, 8]; output Y auto from X all;"


def patches(names, count, seed=0):
    labels, rng = np.resize(names, count), np.random.default_rng(seed)
    pixels = np.array([COLOURS[x] for x in labels])[:, None, None] + rng.normal(0, 12, (count, 8, 8, 3))
    return pixels.clip(0, 255).astype(np.uint8), labels


def stripes(count):
    return np.resize(np.array([0, 255], np.uint8).repeat(24), (count, 8, 8, 3))


@cache
def trained():
    pixels, labels = patches(["red", "green"], 300)
    return ns.train(pixels, labels, net="cnn", epochs=4, validation_fraction=0.33).model


def listing(folder, count=30):
    (folder / "my photos").mkdir(parents=True)
    pixels, labels = patches(["red", "green"], count)
    names = [f"my photos/one of the many {n}.PNG" for n in range(count)]
    for name, photo in zip(names, pixels, strict=True):
        Image.fromarray(photo).save(folder / name)
    return pl.DataFrame({"id": range(count), "path": names, "colour": labels})


def test_a_table_of_paths_trains_scores_and_predicts(tmp_path, run):  # noqa: F811
    table = listing(tmp_path / "data")
    table.with_columns(pl.col("path").str.replace("/", "\\")).write_csv("data/list.csv", separator=";")
    (tmp_path / "tiny.nn").write_text(TINY)
    run("train data/list.csv --label colour --net tiny.nn --test data/list.csv -o m.netsharp")
    assert json.loads(run("evaluate m.netsharp data/list.csv --json").out)["accuracy"] == 1
    for listed in (table.drop("colour"), table[["path"]]):
        listed.write_csv("data/new.csv", include_header=listed.width > 1)
        run("predict m.netsharp data/new.csv -o out.csv")
        assert pl.read_csv("out.csv")["prediction"].to_list() == table["colour"].to_list()


def test_a_frame_of_paths_may_have_numbers_and_groups(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = listing(tmp_path).select(
        "path", shelf=pl.col("id") // 3, weight=pl.col("id") % 2 * 7.5 + pl.col("id") / 99
    )
    result = ns.train(table, label="weight", net=TINY, split_by="shelf", ignore="shelf", epochs=200)
    assert result.model.schema.label_name == "weight"
    assert result.model.evaluate(table).r2 > 0.5
    with pytest.raises(ns.NetsharpError, match=r"there is no file gone\.png"):
        result.model.predict(pl.DataFrame({"path": ["gone.png"]}))


def test_paths_that_repeat_are_still_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pl.concat([listing(tmp_path).drop("id")] * 3)
    assert ns.train(table, label="colour", net=TINY, epochs=1).model.schema.image


def test_beside_other_features_the_note_says_how_to_use_the_photos(tmp_path):
    table = listing(tmp_path).with_columns(size=np.arange(30) % 7)
    with pytest.warns(UserWarning, match="the model learns from the photos"):
        assert not ns.train(table, label="colour", learner="linear").model.schema.image


def test_the_studio_s_runs_follow_no_path(tmp_path):
    listing(tmp_path).write_csv(tmp_path / "list.csv")
    command = [sys.executable, "-m", "netsharp.cli.tethered", "train", "list.csv", "-o", "m.netsharp"]
    with subprocess.Popen(
        [*command, "--label", "colour"], cwd=tmp_path, stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        assert b"only names photos" in child.stderr.read()


def test_an_unfamiliar_photo_is_said_to_be_so(tmp_path):
    trained().save(path := tmp_path / "m.netsharp")
    model = ns.load(path)
    assert model.schema.false_alarms == pytest.approx(0.02, abs=0.001)
    assert model.run(patches(["red", "green"], 500, 1)[0])["unfamiliar"].mean() < 0.07
    odd = np.concatenate([stripes(2), patches(["blue"], 2)[0]])
    with pytest.warns(UserWarning, match="4 of the 4 photos are unlike those of training"):
        assert model.run(odd)["unfamiliar"].all()
    assert ns.predict(model, odd)["unfamiliar"].to_list() == [True] * 4


def test_training_goes_on_with_a_new_class(tmp_path):
    trained().save(path := tmp_path / "m.netsharp")
    pixels, labels = patches(["red", "green", "blue"], 60, 1)
    still = ns.train(pixels, labels, net=path, epochs=1, learning_rate=1e-9, validation_fraction=0).model
    assert still.schema.classes == ("blue", "green", "red")
    np.testing.assert_allclose(
        still.predictor.arrays["head.plain.weight"][1:],
        trained().predictor.arrays["head.plain.weight"],
        atol=1e-6,
    )
    model = ns.train(pixels, labels, net=trained(), epochs=25, validation_fraction=0).model
    assert model.evaluate(*patches(list(COLOURS), 30, 2)).accuracy == 1
    with pytest.warns(UserWarning, match='will not know "green"'):
        ns.train(pixels[labels != "green"], labels[labels != "green"], net=path, epochs=1)


def test_going_on_holds_out_no_photo_that_was_learned(tmp_path):
    pixels, labels = patches(["red", "green"], 60, 3)
    same = {"epochs": 1, "validation_fraction": 0}
    first = ns.train(pixels[:20], labels[:20], net=trained(), **same).model
    ns.train(pixels[20:40], labels[20:40], net=first, output=(path := tmp_path / "m.netsharp"), **same)
    assert 0 < ns.train(pixels, labels, net=path, epochs=1, validation_fraction=0.5).validation.rows < 16
    assert ns.train(pixels[:40], labels[:40], net=path, epochs=1).validation is None


def test_a_table_goes_on_from_a_script_s_model_and_from_no_other():
    X = np.random.default_rng(0).normal(50, 9, (200, 3))
    y = X @ [1, 2, 3]
    first = ns.train(X, y, net="input X auto; output Y [1] linear from X all;", epochs=60).model
    second = ns.train(X, y, net=first, epochs=1, learning_rate=1e-9).model
    np.testing.assert_allclose(second.predict(X), first.predict(X), rtol=1e-4)
    with pytest.raises(ns.NetsharpError, match="the old rows and the new ones together"):
        ns.train(X, y, net=ns.LinearRegression().fit(X, y).model_)
