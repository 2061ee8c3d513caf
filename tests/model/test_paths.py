"""A model reads a path as the commands do."""

import multiprocessing

import numpy as np
import pandas as pd
import polars as pl
import pytest
from model.samples import PHOTOS, SAVED
from PIL import Image

import netsharp as ns
from netsharp.data import ReadOptions, read_dataset
from netsharp.model.sources import blocks_for

FRAME = pl.DataFrame({"age": np.arange(30) + 0.5, "town": ["Köln", "Bonn"] * 15})
LABELS = pl.Series("stays", ["yes" if n > 12 else "no" for n in range(30)])


@pytest.fixture(scope="module")
def model():
    return ns.LogisticRegression().fit(FRAME, LABELS).model_


def test_a_file_gives_what_its_frame_gives(model, tmp_path):
    FRAME.with_columns(LABELS).select("town", "stays", "age").write_csv(path := tmp_path / "new.csv")
    np.testing.assert_array_equal(model.predict_proba(str(path)), model.predict_proba(FRAME))
    assert model.predict(path).tolist() == model.answers(path)[0].tolist() == model.predict(FRAME).tolist()
    scores = model.evaluate(FRAME, LABELS).to_dict()
    assert model.evaluate(path).to_dict() == model.evaluate(path, LABELS).to_dict() == scores


def test_the_reading_options_are_keywords(model, tmp_path):
    (path := tmp_path / "new.csv").write_bytes("age;town;truth\n2,500;Köln;no\n".encode("cp1252"))
    with pytest.raises(ns.NetsharpError, match="encoding="):
        model.predict(path)
    options = {"encoding": "cp1252", "decimal": "comma", "separator": "semicolon"}
    expected = model.predict_proba([{"age": 2.5, "town": "Köln"}])
    np.testing.assert_array_equal(model.predict_proba(path, **options), expected)
    assert model.evaluate(path, label="truth", **options).accuracy == 1
    with pytest.raises(ns.NetsharpError, match="did you mean sheet"):
        model.predict(path, sheets="a")
    written = pl.DataFrame({"age": ["2,500"], "town": ["Köln"]})
    np.testing.assert_array_equal(model.predict_proba(written, decimal="comma"), expected)
    for method in (model.predict, model.evaluate):
        with pytest.raises(ns.NetsharpError, match="X is not a path"):
            method(FRAME.with_columns(LABELS), separator="tab")


def test_far_values_in_a_file_are_pointed_out(model, tmp_path):
    (path := tmp_path / "new.csv").write_text("age,town\n9000,Bonn\n")
    with pytest.warns(UserWarning, match="far outside"):
        model.predict(path)


def test_photos_and_tables_are_not_taken_for_each_other(model, tmp_path):
    photo_model = ns.load(SAVED / "format-1-photos.netsharp")
    Image.fromarray(PHOTOS[0]).save(photo := tmp_path / "a.png")
    FRAME.write_csv(table := tmp_path / "new.csv")
    np.testing.assert_array_equal(photo_model.predict_proba(photo), photo_model.predict_proba(PHOTOS[:1]))
    with pytest.raises(ns.NetsharpError, match="this model takes photos"):
        photo_model.predict(table)
    with pytest.raises(ns.NetsharpError, match="cannot read nowhere"):
        photo_model.predict("nowhere")
    with pytest.raises(ns.NetsharpError, match="holds photos, but"):
        model.predict(photo)


def test_a_frame_may_hold_its_own_labels(model):
    scores = model.evaluate(FRAME, LABELS).to_dict()
    renamed = FRAME.with_columns(truth=LABELS)
    assert model.evaluate(FRAME.with_columns(LABELS)).to_dict() == scores
    assert model.evaluate(renamed, "truth").to_dict() == scores
    assert model.evaluate(renamed.to_dicts(), label="truth").to_dict() == scores
    with pytest.raises(ns.NetsharpError, match="label"):
        model.evaluate(FRAME)


def test_a_file_of_arrays_is_read_as_its_arrays_are(tmp_path):
    """Far from zero, float32 alone would make every row the same."""
    offsets = np.random.default_rng(0).normal(size=(40, 2))
    X, y = 1e9 + offsets, offsets[:, 0]
    np.savez(archive := tmp_path / "rows.npz", X=X, y=y)
    np.save(lone := tmp_path / "rows.npy", X)
    for model in (ns.LinearRegression().fit(X, y).model_, ns.train(archive, learner="linear").model):
        for given in (X, archive, lone):
            np.testing.assert_allclose(model.predict(given), y, atol=0.05)
    np.save(lone, X[:, :1])
    with pytest.raises(ns.NetsharpError, match=r"rows.npy has 1 features, but .* 2"):
        model.predict(lone)


@pytest.mark.parametrize("name", ["a long text " * 100, "a\0b"], ids=["long", "zero"])
def test_text_that_can_be_no_file_is_refused(model, name):
    with pytest.raises(ns.NetsharpError, match="cannot read a"):
        model.predict(name)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_frame_with_its_labels_trains_as_its_file_does(tmp_path):
    codes = {"zip": [10001, 94110, 60601] * 10, "day": [20240301, 20231111] * 15, "n": [1, 2, 3] * 10}
    (frame := pl.DataFrame(codes).with_columns(LABELS)).write_csv(path := tmp_path / "old.csv")
    a, b = (ns.train(data, label="stays", learner="linear").model for data in (frame, path))
    assert [x.kind for x in a.schema.columns] == ["category", "date", "number"] and a.schema == b.schema
    np.testing.assert_array_equal(a.predict_proba(path), b.predict_proba(frame))
    assert ns.LogisticRegression().fit(pl.DataFrame(codes), LABELS).model_.schema.takes_numbers


def test_a_frame_is_read_in_blocks_with_its_kept_columns(model):
    wanted = ReadOptions(labelled=False, keep=("stays",))
    block, _ = blocks_for(model.schema, FRAME.with_columns(LABELS), wanted)
    assert block.kept["stays"].tolist() == LABELS.to_list()
    assert model.predict(block).tolist() == model.predict(FRAME).tolist()
    with pytest.raises(ns.NetsharpError, match="collect"):
        read_dataset(FRAME.lazy())


def test_a_frames_numbered_columns_go_by_their_own_numbers():
    frame = pd.DataFrame([[10, 20, 30], [11, 21, 31]], columns=[1, 2, 3])
    assert read_dataset(frame, ReadOptions(label="2")).labels.tolist() == [20, 21]
    with pytest.raises(ns.NetsharpError, match="positions count from 1 to 2"):
        read_dataset(FRAME, ReadOptions(label="0"))


@pytest.mark.posix("forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_reads_a_path(model, tmp_path, monkeypatch):
    """Polars' threads are lost in a fork, and it would wait for them for ever."""
    FRAME.write_csv(tmp_path / "new.csv")
    expected = model.predict(tmp_path / "new.csv").tolist()
    monkeypatch.chdir(tmp_path)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(model.predict, ["new.csv"]).get(60).tolist() == expected
