"""Models to export, each with raw inputs for it, as Python takes them and as other languages do."""

import datetime as dt
import sys
import warnings
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl
import pytest
from netsharp_language.test_native import FILTERS, MIXED, random_script
from random_networks import dense
from text.messages import ODD_TEXTS, estimator_of_hours

import netsharp as ns
from netsharp import graph as g
from netsharp import nn
from netsharp.data.schema import NUMBER, Column, ImageFormat
from netsharp.frontends.netsharp import parse_script
from netsharp.model.heads import class_answers, fed
from netsharp.model.model import Model
from netsharp.model.predictor import PREDICTION, PROBABILITIES, Predictor, features_input
from netsharp.model.schema import Schema
from netsharp.training.recipes.initialisation import initial_state

LIBRARY = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
"""The suffix of one that this process can load."""
links_for_macos = pytest.mark.posix("Zig's linker for macOS locks its files in a way that Wine lacks")
ODD_NAMES = (
    'say "hi" */ #error /*',
    "int",
    "class",
    "??/",
    "two\nlines\\",
    "a b",
    "a_b",
    "A B",
    "a_b_2",
    "2nd",
    "Größe",
    "年齢",
    "",
    "Row",
    "linux",
    "ToString",
    "</summary> & \u2028 \u202e \U0001f600",
)


@dataclass
class Case:
    name: str
    model: Model
    rows: list[Any]
    """Lists of cells, or arrays of [height, width, 3]."""

    def expected(self):
        """The status of each row, and its outputs."""
        names = self.model.schema.feature_names
        X = self.rows
        if names:
            X = pl.DataFrame(dict(zip(names, map(list, zip(*self.rows, strict=True)), strict=True)))
        with warnings.catch_warnings(action="ignore"):  # of categories that training never saw
            predictions, probabilities = self.model.answers(X)
        if probabilities is None:
            return np.zeros(len(self.rows)), predictions.reshape(len(self.rows), -1)
        return np.array([self.model.schema.classes.index(label) for label in predictions]), probabilities

    def assert_answers(self, statuses, outputs):
        wanted, values = self.expected()
        np.testing.assert_allclose(np.reshape(outputs, values.shape), values, rtol=1e-4, atol=1e-5)
        np.testing.assert_array_equal(statuses, wanted)


def days(date):
    return (date - dt.datetime(1970, 1, 1)) / dt.timedelta(1)


def perceptron(widths, classes=(), **schema):
    state, rng, x = {}, np.random.default_rng(0), features_input(widths[0])
    x = g.fill_gaps(x, 0.5) if "columns" in schema else x
    for layer, width in enumerate(widths[1:]):
        x = dense(g.tanh(x) if layer else x, str(layer), width, state, rng)
    if classes:
        outputs = {PREDICTION: g.argmax(x), PROBABILITIES: g.softmax(x)}
        return Model(Schema("classify", widths[0], classes, **schema), Predictor(outputs, state))
    outputs = {PREDICTION: x if widths[-1] > 1 else g.reshape(x, (g.BATCH,))}
    return Model(Schema("regress", widths[0], target_count=widths[-1], **schema), Predictor(outputs, state))


def echo(count, **schema):
    """Its answer is its features, with 0.5 for a gap."""
    outputs = {PREDICTION: g.fill_gaps(features_input(count), 0.5)}
    return Model(Schema("regress", count, target_count=count, **schema), Predictor(outputs, {}))


def photos(*sizes):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]


def _numbers(count):
    return np.random.default_rng(0).normal(size=(4, count)).astype(np.float32).tolist()


@cache
def table():
    """The default ensemble, on every kind of column."""
    rng, rows = np.random.default_rng(0), 300
    frame = pl.DataFrame(
        {
            "age": rng.normal(40, 10, rows),
            "Home Town": rng.choice(
                ["Zürich", "New York", "Москва", *(f"town {n}" for n in range(20))], rows
            ),
            "member": rng.random(rows) < 0.5,
            "joined": [
                dt.datetime(2020, 1, 1) + dt.timedelta(hours=int(n)) for n in rng.integers(0, 20_000, rows)
            ],
            "size": rng.choice(["S", "M", "L"], rows),
            "opens": [dt.time(int(n) // 60, int(n) % 60) for n in rng.integers(0, 1440, rows)],
        }
    )
    labels = np.array(["stays", "goes", "über"])[
        (frame["age"] > 40).to_numpy() * 1 + frame["member"].to_numpy()
    ]
    model = ns.NeuralNetClassifier(epochs=3, random_state=0).fit(frame, labels).model_
    odd = [
        [None] * 6,
        [31.5, "  new   YORK ", True, dt.datetime(2021, 5, 6, 7, 8, 9), "n/a", dt.time(23, 59, 30)],
        [None, "ZU\u0308RICH", False, dt.datetime(1969, 12, 31), "XXL", None],
        [1e6, "москва", None, None, "m", dt.time()],
    ]
    return Case("table", model, [*map(list, frame.head(4).rows()), *odd])


@cache
def odd_names():
    columns = [NUMBER] * len(ODD_NAMES)
    columns[0], columns[1] = Column("category", ODD_NAMES[:4]), Column(origin=1.7e15)
    model = perceptron(
        (len(columns), 9, len(columns)), ODD_NAMES, feature_names=ODD_NAMES, columns=tuple(columns)
    )
    rows = [
        [name, 1.7e15 + n, *row[2:]]
        for n, (name, row) in enumerate(zip(ODD_NAMES, _numbers(len(columns)), strict=False))
    ]
    return Case("odd", replace(model, schema=replace(model.schema, label_name="*/ ??/")), rows)


@cache
def cnn():
    images = np.stack(photos(*[(16, 16)] * 48))
    settings = {"net": "cnn", "task": "classify", "epochs": 1, "batch_size": 8, "validation_fraction": 0.5}
    return Case(
        "cnn", ns.train(images, np.arange(48) % 3, **settings).model, photos((16, 16), (45, 31), (7, 70))
    )


@cache
def script(name):
    network = parse_script({"filters": FILTERS, "mixed": MIXED}.get(name) or random_script(name)).lower()
    count, answers = network.features.shape[1], class_answers(network)
    outputs = dict(zip(answers, fed(list(answers.values()), network, features_input(count)), strict=True))
    predictor = Predictor(outputs, initial_state(network, np.random.default_rng(0)))
    return Case(f"script_{name}", Model(Schema("classify", count, (3, 1, 2)), predictor), _numbers(count))


@cache
def regression(targets):
    return Case(f"values{targets}", perceptron((21, 128, 37, targets)), _numbers(21))


@cache
def grey_echo():
    image = ImageFormat(1, 5, 7)
    return Case("grey", echo(35, image=image), photos((5, 7), (1, 1), (33, 20), (3, 90)))


@cache
def neighbours():
    """Points on a coarse grid, so that many distances tie."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4, (90, 19)).astype(np.uint8)
    model = ns.KNeighborsClassifier(4, weights="distance").fit(X, rng.integers(3, size=90)).model_
    return Case("knn", model, [*X[:2].astype(float).tolist(), *(rng.integers(0, 8, (4, 19)) / 2).tolist()])


@cache
def svm():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 5))
    return Case("svm", ns.SVC().fit(X, X[:, :3].argmax(1)).model_, _numbers(5))


class SequenceNet(nn.Module):
    """An LSTM in both directions and a transformer, on rows that are cut into steps of `channels`."""

    def __init__(self, channels):
        super().__init__()
        self.lstm = nn.LSTM(channels, 3, batch_first=True, bidirectional=True)
        self.encoder = nn.TransformerEncoderLayer(6, 2, 5, 0.0, batch_first=True)
        self.head = nn.Linear(6, 3)

    def forward(self, x):
        steps, (_, cells) = self.lstm(x.unflatten(1, (-1, self.lstm.input_size)))
        return self.head(self.encoder(steps).mean(1)) + cells[0]


@cache
def sequences():
    X = np.random.default_rng(0).normal(size=(9, 14))
    classifier = ns.NeuralNetClassifier(SequenceNet(2), epochs=1, random_state=0)
    return Case("sequences", classifier.fit(X, np.arange(9) % 3).model_, _numbers(14))


def texts():
    rows = [[0.5, text, "a", other] for text, other in zip(ODD_TEXTS, [None, "", *ODD_TEXTS], strict=False)]
    return Case("texts", estimator_of_hours().model, rows)


def all_cases():
    return [
        table(),
        odd_names(),
        cnn(),
        script("filters"),
        script("mixed"),
        regression(1),
        regression(3),
        grey_echo(),
        neighbours(),
        svm(),
        sequences(),
        texts(),
    ]
