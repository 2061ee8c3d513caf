"""CNTK's files as models: `ns.load`, `netsharp import` and the other commands."""

import io
import json
import shlex
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
from cntk_programs import numbers
from fastapi.testclient import TestClient
from PIL import Image

import netsharp as ns
import netsharp.cntk as C
from netsharp.cli import main
from netsharp.web import create_app

PIXELS = np.random.default_rng(0).integers(256, size=(6, 7, 3), dtype=np.uint8)
MEAN_PHOTO = numbers((6, 7, 3), 0) * 20 + 100
LOGITS, SOFTMAX = "L.Dense(3)(photo)", "L.Dense(3, C.softmax)(photo)"


@pytest.fixture
def run(capsys):
    def run(command, code=0):
        with pytest.raises(SystemExit) as ending:
            main(shlex.split(command))
        out, err = capsys.readouterr()
        assert ending.value.code == code, err
        return err if code else out

    Image.fromarray(PIXELS).save("photo.png")
    np.savetxt("rows.csv", numbers((2, 126), 0), delimiter=",")
    values = " ".join(map(str, MEAN_PHOTO.ravel()))
    sizes = "<Channel>3</Channel><Row>6</Row><Col>7</Col>"
    Path("mean.xml").write_text(
        f"<opencv_storage>{sizes}<MeanImg><data>{values}</data></MeanImg></opencv_storage>"
    )
    return run


def table(text):
    return pl.read_csv(io.StringIO(text))


@pytest.mark.parametrize(("start", "heading"), [(LOGITS, "score"), (SOFTMAX, "probability")])
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_only_a_softmax_gives_probabilities(start, heading, version, saved, run):
    expected = C.load_model(saved(start, version)).eval(numbers((2, 3, 6, 7), 0))
    answers = table(run("predict old.model rows.csv"))
    assert answers.columns == ["prediction", *(f"{heading}_{n}" for n in range(3))]
    assert answers.to_numpy() == pytest.approx(np.c_[expected.argmax(1), expected], abs=1e-5)


def test_scores_are_not_called_probabilities_anywhere(saved, run):
    model, rows = ns.load(saved(LOGITS)), numbers((2, 126), 0)
    with pytest.raises(ns.NetsharpError, match=r"scores, not probabilities.*--softmax"):
        model.predict_proba(rows)
    np.savez("labelled.npz", X=rows, y=model.predict(rows))
    scores = json.loads(run("evaluate old.model labelled.npz --json"))
    assert (scores["accuracy"], scores["log_loss"]) == (1, None)
    run("export old.model -o new.onnx")
    assert [y.name for y in onnxruntime.InferenceSession("new.onnx").get_outputs()] == [
        "prediction",
        "scores",
    ]
    with TestClient(create_app(model, 1_000_000), base_url="http://127.0.0.1") as client:
        answer = client.post("/predict", json={"rows": rows.tolist()})
    assert "scores" in answer.json() and "probabilit" not in answer.text


def test_photos_need_an_import(saved, run):
    model = ns.load(saved(LOGITS))
    for command in ("predict", "evaluate"):
        assert "netsharp import" in run(f"{command} old.model photo.png", 1)
    for photos in ("photo.png", PIXELS[None], [Image.fromarray(PIXELS)]):
        with pytest.raises(ns.NetsharpError, match="netsharp import"):
            model.predict(photos)
    run("import old.model -o named.netsharp --labels a,b,c")
    assert "--channels" in run("predict named.netsharp photo.png", 1)


@pytest.mark.parametrize(
    ("options", "prepared"),
    [
        ("--channels rgb --scale 1/255", PIXELS / 255),
        ("--channels bgr --scale 0.01 --mean 100", (PIXELS[..., ::-1] - 100.0) / 100),
        ("--channels bgr --scale 1e-2 --mean 90,100,130", (PIXELS[..., ::-1] - [90.0, 100, 130]) / 100),
        ("--channels bgr --scale .01 --mean mean.xml", (PIXELS[..., ::-1] - MEAN_PHOTO) / 100),
    ],
)
def test_an_imported_model_prepares_photos(options, prepared, saved, run):
    expected = C.softmax(C.load_model(saved(LOGITS))).eval(prepared.transpose(2, 0, 1))
    run(f"import old.model -o new.netsharp {options} --labels 'cat, big dog,eel' --softmax")
    answers = table(run("predict new.netsharp photo.png"))
    assert answers.columns[2:] == ["probability_cat", "probability_big dog", "probability_eel"]
    assert answers[:, 2:].to_numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("shape", "channels"), [((49,), "grey"), ((7, 7), "grey"), ((7, 7, 3), "bgr")])
def test_other_shapes_of_photo(shape, channels, run, without_compiling):
    z = C.layers.Dense(2)(C.input_variable(shape))
    z.save("own.model")
    photo = Image.fromarray(PIXELS).resize((7, 7)).convert("L" if channels == "grey" else "RGB")
    pixels = np.asarray(photo) if channels == "grey" else np.asarray(photo)[..., ::-1]
    run(f"import own.model -o new.netsharp --channels {channels} --scale 1/256")
    expected = z.eval(pixels.reshape(shape) / 256)
    assert ns.load("new.netsharp").answers([photo])[1] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("content", "classes"),
    [
        ("\ufeffcat\r\ntabby, old\r\n é \r\n\r\n", ("cat", "tabby, old", "é")),
        ("1,2,3", (1, 2, 3)),
        ("01\n2\n3", ("01", "2", "3")),
    ],
)
def test_labels_from_a_file(content, classes, saved, run):
    Path("labels.txt").write_bytes(content.encode())
    run(f"import {saved(LOGITS)} -o new.netsharp --labels labels.txt")
    model = ns.load("new.netsharp")
    assert (model.schema.classes, model.schema.has_scores, model.notes) == (classes, True, ())


def test_one_output_is_a_number_until_it_is_given_labels(saved, run, without_compiling):
    rows, path = numbers((4, 3), 0), saved("C.combine(L.Dense")
    p = C.load_model(path, output="right").eval(rows)
    assert ns.load(path, output="right").predict(rows) == pytest.approx(p[:, 0])
    run("import old.model -o new.netsharp --node 1 --labels no,yes")
    assert ns.load("new.netsharp").predict_proba(rows) == pytest.approx(np.c_[1 - p, p])
    run("import old.model -o new.netsharp --node left --task regress --scale 2")
    assert ns.load("new.netsharp").predict(rows) == pytest.approx(C.load_model(path).left.eval(rows * 2))

    logit = C.load_model(saved("C.times(x, P(3, 4))"))[:1]
    logit.save("logit.model")
    assert "--softmax" in run("import logit.model -o new.netsharp --labels no,yes", 1)
    run("import logit.model -o new.netsharp --labels no,yes --softmax")
    assert ns.load("new.netsharp").predict_proba(rows)[:, 1:] == pytest.approx(C.sigmoid(logit).eval(rows))


def test_several_inputs_lie_side_by_side(saved, without_compiling):
    model, m, x = ns.load(saved("C.log_add_exp(m, x)")), numbers((2, 2, 3), 0), numbers((2, 3), 1)
    assert '6 for "m", 3 for "x"' in model.notes[0]
    expected = np.logaddexp(m, x[:, None]).reshape(2, 6)
    assert model.predict({"x": x, "m": m}) == pytest.approx(expected, abs=1e-6)
    assert model.predict(np.c_[m.reshape(2, 6), x]) == pytest.approx(expected, abs=1e-6)
    for given, message in [
        ({"x": x}, "inputs are"),
        ({"x": m, "m": m}, "of shape"),
        ({"x": x[:1], "m": m}, "more"),
    ]:
        with pytest.raises(ns.NetsharpError, match=message):
            model.predict(given)


def test_streams_go_to_several_inputs_by_name(saved, run, without_compiling):
    z = C.load_model(saved("C.element_select(C.floor(x), m, y)"))
    assert [x.name for x in z.arguments] == ["x", "m", "y"]
    Path("rows.ctf").write_text("|y 1:7 |other 5 |m 1 2 3 4 5 6 |x 0:1 2:1\n")
    assert table(run("predict old.model rows.ctf")).rows() == [(1, 7, 3, 4, 7, 6)]
    Path("rows.ctf").write_text("|a 1 2 3 |m 1 2 3 4 5 6 |x 1 2 3\n")
    assert 'no stream "y"' in run("predict old.model rows.ctf", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--channels bgr", "needs --scale"),
        ("--channels grey --scale 1", "not a photo with 1 channel"),
        ("--scale 1/0", "needs a number"),
        ("--scale 0,5", "needs a number"),
        ("--scale 0", "cannot be 0"),
        ("--scale 1e99", "finite"),
        ("--mean 1,2,3", "one number"),
        ("--channels rgb --scale 1 --mean 1,2", "3 channels"),
        ("--channels rgb --scale 1 --mean absent.xml", "absent.xml"),
        ("--labels a,b", "3 classes, but --labels names 2"),
        ("--labels a,b,a", '"a" twice'),
        ("--labels a,,c", "no name for class 1"),
        ("--labels absent.txt", "no file"),
        ("--labels photo.png", "not UTF-8"),
        ("--labels a,b,c --task regress", "for classes"),
        ("--node q", 'no node named "q"'),
        ("-o old.model", "overwrite the input"),
        ("-o new.onnx", "netsharp export"),
    ],
)
def test_mistakes_are_explained_and_write_nothing(options, message, saved, run):
    saved(LOGITS)
    before = set(Path().iterdir())
    assert message in run(f"import old.model -o new.netsharp {options}", 1)
    assert set(Path().iterdir()) == before


def test_a_file_of_ours_is_not_taken_for_cntks(saved):
    """Its first bytes are its header's length, which may look like the start of a v2 file."""
    from netsharp.model.file import is_from_cntk

    Path("ours").write_bytes((0x120208).to_bytes(8, "little") + b"{")
    assert not is_from_cntk(Path("ours")) and is_from_cntk(Path(saved(LOGITS)))


def test_a_real_model_trains_further(real_models):
    z = C.load_model(real_models / "01_OneHidden.dnn")
    (x,), y = z.arguments, C.input_variable(10)
    trainer = C.Trainer(z, C.cross_entropy_with_softmax(z, y), [C.sgd(z.parameters, 0.01)])
    batch = {x: np.zeros((10, 784)), y: np.eye(10)[[3] * 10]}
    before = C.softmax(z).eval({x: batch[x]}).ravel()[3]
    trainer.train_minibatch(batch)
    z.save("tuned.model")
    assert C.softmax(C.load_model("tuned.model")).eval(batch[x]).ravel()[3] > before
