"""--report and --log, and the pieces of a report."""

import base64
import io
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import netsharp as ns
from netsharp.cli import main
from netsharp.data import Dataset
from netsharp.data.schema import ImageFormat
from netsharp.model import Schema
from netsharp.training import Epoch
from netsharp.views.charts import curves, scatter
from netsharp.views.findings import Findings
from netsharp.views.pictures import first_filters, picture_format
from netsharp.views.report import report_page

MARKUP = "<script>x</script>"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.texts, self.tags, self.addresses = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """In a folder with pets.csv, whose first row has the wrong label."""
    monkeypatch.chdir(tmp_path)
    rows = [f"{[MARKUP, 'dog'][at % 2]},{at % 2 * 5 + at / 100}" for at in range(60)]
    Path("pets.csv").write_text("\n".join([f"label,{MARKUP}", f"{MARKUP},7.125", *rows]))

    def run(command, status=0):
        with pytest.raises(SystemExit, match=f"^{status}$"):
            main(command.split())
        return capsys.readouterr()

    return run


def test_training_writes_one_page_and_a_log(run):
    command = "train pets.csv --net mlp --epochs 30 --test pets.csv -o m --report r.html --log l.jsonl --json"
    result = json.loads(run(command).out)
    page = Page(Path("r.html").read_text("utf-8"))
    assert {f"{result['test']['accuracy']:.2%}", "On 61 test rows", "Training loss", "7.125", MARKUP} <= set(
        page.texts
    )
    assert not page.addresses
    assert not page.tags & {"script", "link"}

    events = [json.loads(line) for line in Path("l.jsonl").read_text().splitlines()]
    assert (events[0]["event"], events[0]["epochs"]) == ("plan", 30)
    assert [event["loss"] for event in events if event["event"] == "epoch"] == [
        x["loss"] for x in result["history"]
    ]


def test_rows_of_a_validation_file_are_shown_with_their_own_labels(run):
    Path("other.csv").write_text(f"label,{MARKUP}\ndog,5\ndog,0.375\n{MARKUP},0\n")
    run("train pets.csv --learner linear --validation other.csv -o m --report r.html")
    texts = Page(Path("r.html").read_text("utf-8")).texts
    mistake = texts[texts.index("Line 3") :][:5]
    assert mistake[1:3] + mistake[-1:] == ["dog", MARKUP, "0.375"]

    run("evaluate m other.csv --report e.html")
    assert Page(Path("e.html").read_text("utf-8")).texts[-5:] == mistake


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o m --report pets.csv", "--report needs a name that ends in .html"),
        ("-o m --log pets.csv", "--log needs a name that ends in .jsonl"),
        ("-o m.html --report m.html", "give --report a name of its own"),
        ("-o m --report none/r.html", "there is no folder none"),
    ],
)
def test_a_bad_name_is_refused_before_training(run, options, message):
    assert message in run(f"train pets.csv {options}", 1).err
    assert [path.name for path in Path().iterdir()] == ["pets.csv"]


def page_of(estimator, X, y):
    dataset = Dataset(X, y)
    findings = Findings.of_scoring(estimator.model_, dataset, {"Score": estimator.evaluate(dataset)})
    return Page(report_page(findings, "title", "subtitle"))


def test_the_surest_mistake_is_the_first_picture():
    X = np.random.default_rng(0).integers(0, 100, (60, 256), np.uint8)
    y = np.arange(60) % 2
    X[:, :16] = 255 * y[:, None]
    X[2, :16] = 150  # a mistake too, but a less sure one
    svm = ns.LinearSVC().fit(X[4:], y[4:])
    page = page_of(svm, X, np.where(np.arange(60) == 3, 0, y))
    picture = Image.open(io.BytesIO(base64.b64decode(page.addresses[0].partition(",")[2])))
    assert np.array_equal(picture, X[3].reshape(16, 16))
    assert not re.search("% sure|Probability", " ".join(page.texts))


def test_mistakes_are_in_the_order_of_their_probabilities_and_keep_their_percent_signs():
    rows, y = [{"rate": f"{n}%"} for n in range(90)], np.arange(90) // 30
    model = ns.LogisticRegression(C=100).fit(rows, y).model_
    dataset = model.dataset(rows, (y + np.arange(90)) % 3)
    findings = Findings.of_scoring(model, dataset, {"Score": model.evaluate(dataset)})
    assert (np.diff(model.predict_proba(dataset).max(1)[findings.worst(90)]) <= 0).all()
    assert rows[findings.worst(1)[0]]["rate"] in Page(report_page(findings, "title", "subtitle")).texts


def test_many_classes_and_several_targets():
    X, y = np.arange(120, dtype=np.float32)[:, None], np.arange(120) // 4
    assert "Most often taken for" in page_of(ns.KNeighborsClassifier(1).fit(X, y), X, y).texts
    targets = np.column_stack([y, -y]).astype(float)
    assert "Predicted against actual" in page_of(ns.LinearRegression().fit(X, targets), X, targets).texts


def test_filters_are_the_script_s_kernels(tmp_path):
    (tmp_path / "net.nn").write_text(
        "input P [8, 8]; hidden C auto from P convolve { KernelShape = [2, 2]; Stride = [2, 2]; MapCount = 2;"
        "Weights = [0, 1, 0, 0, 9,  0, 0, -1, 0, 9]; }"
        f"output O [1] linear {{ from C all {{ Weights = {[1] * 32}; }} Biases = [0]; }}"
    )
    model = ns.load(tmp_path / "net.nn")
    first, second = first_filters(model, picture_format(model.schema, model.source)).pictures
    warmth = [picture[..., 0].astype(int) - picture[..., 2] for picture in (first, second)]
    assert (warmth[0].argmax(), warmth[1].argmin()) == (1, 2)


def test_only_what_looks_like_pixels_is_a_picture():
    unnamed, square = Schema("regress", 64), ImageFormat(1, 8, 8)
    assert picture_format(unnamed, None, np.ones((3, 64), np.uint8)) == square
    assert picture_format(unnamed, None, np.full((3, 64), -0.5, np.float32)) is None
    assert picture_format(replace(unnamed, feature_names=tuple(f"pixel{at}" for at in range(64)))) == square
    assert picture_format(replace(unnamed, feature_names=tuple(f"gene{at}" for at in range(64)))) is None
    assert picture_format(Schema("regress", 100)) is None


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=8))
def test_any_values_land_inside_a_chart(values):
    history = [Epoch(at, abs(value), 0, value) for at, value in enumerate(values, 1)]
    for chart in (curves({"run": history}, "regress"), scatter(np.array(values), np.array(values[::-1]))):
        places = [float(dot.get(axis).rstrip("%")) for dot in chart.iter("circle") for axis in ("cx", "cy")]
        assert places
        assert all(0 <= place <= 100 for place in places)
        assert len(list(chart.iter("text"))) <= 32
