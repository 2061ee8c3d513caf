"""Columns of text, from training to every way of using the model."""

import pickle

import numpy as np
import polars as pl
import pytest
from decisions.conftest import run  # noqa: F401
from onnx_running import exported
from text.messages import ODD_TEXTS, TOPICS, estimator_of_hours, repairs, router, tickets

import netsharp as ns
from netsharp.data.texts import Texts
from netsharp.model.export.onnx_text import hashes_of
from netsharp.model.text.layer import LETTERS


def test_a_text_alone_is_learned_and_taken_in_any_form():
    model, new = router().model, tickets(60, 1)
    texts, wanted = new["message"].to_list(), new["topic"].to_list()
    for X in (new, texts, new["message"], np.array(texts), new.to_dicts(), [[x] for x in texts]):
        assert model.predict(X).tolist() == wanted
    blanks = model.predict_proba([{"message": x} for x in (None, "", "  ", "\u4e00")])
    np.testing.assert_allclose(blanks, blanks[[0] * 4], rtol=1e-6)
    assert blanks.max() < 0.9


def test_texts_are_learned_beside_other_columns():
    model, new = estimator_of_hours().model, repairs(200, 1)
    assert [x.kind for x in model.schema.columns] == ["number", "text", "category", "text"]
    assert model.evaluate(new).r2 > 0.85
    low, high = model.predict_interval(new, 0.8)
    assert 0.7 < np.mean((low <= new["hours"].to_numpy()) & (new["hours"].to_numpy() <= high)) < 0.92
    assert min(model.explain(new).importance.values()) > 0


@pytest.mark.slow
def test_the_estimator_and_compare_use_text(run):  # noqa: F811
    data, new = repairs(300), repairs(200, 1)
    fitted = ns.AutoRegressor(text_model="none").fit(data.drop("hours"), data["hours"])
    assert fitted.score(new.drop("hours"), new["hours"]) > 0.9
    data.write_csv("a.csv")
    run("compare a.csv --label hours --text-model none -o best.netsharp")
    assert ns.load("best.netsharp").evaluate(new).r2 > 0.9


def test_trees_beside_text_take_gaps_and_far_values():
    model = ns.train(
        repairs(100), label="hours", learner="trees", text_model="none", validation_fraction=0
    ).model
    rows = [{"age": x, "plan": "new", "note": "password", "reply": None} for x in (None, 1, 1000)]
    with pytest.warns(UserWarning, match="far outside"):
        answers = model.predict(rows)
    assert answers[1] == pytest.approx(answers[2])


def test_a_text_that_tells_nothing_gets_no_credit_even_with_copies():
    noise = tickets(200).with_columns(pl.col("topic").shuffle(0))
    assert ns.train(pl.concat([noise] * 3), label="topic", text_model="none").validation.accuracy < 0.45


def test_chinese_is_learned_without_spaces():
    rng, words = np.random.default_rng(0), {"billing": "发票", "login": "密码"}
    topics = rng.choice(list(words), 120)
    texts = [
        "".join(rng.permutation([*rng.choice(list("我的你是不了在有请问"), 6), words[x]])) for x in topics
    ]
    model = ns.train(pl.DataFrame({"m": texts, "y": topics}), label="y", text_model="none").model
    assert model.predict(["忘记密码了", "请给我发票"]).tolist() == ["login", "billing"]


def test_the_file_gives_the_same_answers_and_holds_no_word(tmp_path):
    model, new = estimator_of_hours().model, repairs(9, 1)
    model.save(path := tmp_path / "m.netsharp")
    for other in (ns.load(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other.predict(new), model.predict(new))
        np.testing.assert_array_equal(other.predict_interval(new), model.predict_interval(new))
    assert not any(word.encode() in path.read_bytes() for words in TOPICS.values() for word in words)


def test_reasons_name_the_words_and_still_add_up():
    model = estimator_of_hours().model
    long = "please password " + " ".join(f"w{n}" for n in range(40))
    rows = [{"age": 0.5, "plan": "a", "note": x, "reply": None} for x in ("Please, my PASSWORD!", long, "")]
    found = model.reasons(rows).lists(2)
    assert [(row[0]["column"], row[0]["word"]) for row in found["reasons"][:2]] == [("note", "password")] * 2
    sums = [sum(x["effect"] for x in row) for row in found["reasons"]]
    np.testing.assert_allclose(
        np.sum([sums, found["other_effects"], found["baselines"]], 0), model.predict(rows), rtol=1e-5
    )


def test_the_command_insists_reports_and_explains(run):  # noqa: F811
    words = tickets(90).with_columns(message=pl.col("message").str.replace_all(" ", "_"))
    words.write_csv("a.csv")
    assert "set aside" in run("train a.csv --label topic -o m.netsharp", 1).err
    run("train a.csv --label topic --text message --text-model none -o m.netsharp --report r.html")
    assert ns.load("m.netsharp").predict(["my_parcel"]).tolist() == ["delivery"]
    pl.DataFrame({"message": ["my parcel", "help"]}).write_csv("b.csv")
    run("predict m.netsharp b.csv --explain 2 -o c.csv")
    assert pl.read_csv("c.csv")["reason_1"].to_list() == ["message: parcel", "message: help"]


def test_onnx_takes_the_hashes(tmp_path):
    model = estimator_of_hours().model
    new = repairs(len(ODD_TEXTS) + 1, 1).with_columns(reply=pl.Series([*ODD_TEXTS, ""]))
    inputs = {x: hashes_of(Texts.of(new[x]), model.predictor.arrays[LETTERS]) for x in ("note", "reply")}
    inputs |= {"age": new[["age"]].to_numpy().astype(np.float32), "plan": new[["plan"]].to_numpy()}
    np.testing.assert_allclose(
        exported(model, tmp_path)[0].run(None, inputs)[0], model.predict(new), rtol=1e-5
    )


def test_what_cannot_take_text_says_so():
    with pytest.raises(ns.NetsharpError, match="a model of text cannot become a PyTorch module"):
        router().model.to_torch()
    with pytest.raises(ns.NetsharpError, match="is for a column of text, and none was found"):
        ns.train(repairs(50).drop("note", "reply"), label="hours", text_model="a/b")
