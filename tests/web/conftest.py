import threading
from contextlib import ExitStack, contextmanager
from math import prod

import httpx
import numpy as np
import pytest
from PIL import Image

from netsharp import graph as g
from netsharp.cli import main
from netsharp.data.kinds import ImageFormat
from netsharp.loading import load
from netsharp.model import Model, Schema
from netsharp.model.predictor import FEATURES, PREDICTION, PROBABILITIES, Predictor
from netsharp.web import Listener, create_app

COLOURS = {"red": (250, 0, 0), "green": (0, 250, 0), "blue": (0, 0, 250)}


@contextmanager
def served(model, most_bytes=1_000_000):
    """A client of a real server, on a free port of the loopback address."""
    listener = Listener("127.0.0.1", 0)
    server = listener.server(create_app(model, most_bytes))
    thread = threading.Thread(target=listener.run, args=[server])
    thread.start()
    try:
        with httpx.Client(base_url=listener.url, timeout=60, trust_env=False) as client:
            client.get("/health").raise_for_status()
            yield client
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(served(*arguments))


@pytest.fixture(scope="session")
def linear():
    """Makes a model of one layer, without training."""

    def make(schema, weights=None):
        shape = (schema.feature_count, len(schema.classes) or schema.target_count)
        weights = np.random.default_rng(0).normal(size=shape) if weights is None else weights
        scores = g.batch_input(FEATURES, shape[:1]) @ g.parameter("weights", shape)
        if schema.classes:
            outputs = {PREDICTION: g.argmax(scores), PROBABILITIES: g.softmax(scores)}
        else:
            outputs = {PREDICTION: scores if shape[1] > 1 else g.reshape(scores, (g.BATCH,))}
        return Model(schema, Predictor(outputs, {"weights": weights.astype(np.float32)}, 1))

    return make


@pytest.fixture(scope="session")
def folder(tmp_path_factory, linear):
    """customers.csv with a column of each kind, and churn.netsharp; colours.netsharp, and its photos."""
    folder, rng = tmp_path_factory.mktemp("served"), np.random.default_rng(0)
    lines = ["age,plan,member,joined,label"]
    for at in range(120):
        age, plan = rng.integers(18, 80), ["basic", "plus", "Süd"][at % 3]
        joined = np.datetime64("2022-01-01") + rng.integers(700)
        label = "left" if (age > 50) != (plan == "plus") else "stayed"
        lines.append(f"{age if at % 9 else ''},{plan},{['yes', 'no'][at % 2]},{joined},{label}")
    (folder / "customers.csv").write_text("\n".join([*lines, ""]), "utf-8")
    options = ["--epochs", "3", "--threads", "1", "-o", str(folder / "churn.netsharp")]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["train", str(folder / "customers.csv"), *options])

    image = ImageFormat(3, 4, 4)
    schema = Schema("classify", prod(image.shape), tuple(COLOURS), image=image)
    linear(schema, np.eye(3).repeat(16, 0) / 1000).save(folder / "colours.netsharp")
    for (name, colour), suffix in zip(COLOURS.items(), ["jpg", "png", "webp"], strict=True):
        Image.new("RGB", (30, 20), colour).save(folder / f"{name}.{suffix}")
    return folder


@pytest.fixture(scope="session")
def churn(folder):
    with served(load(folder / "churn.netsharp", 1)) as client:
        yield client


@pytest.fixture(scope="session")
def colours(folder):
    with served(load(folder / "colours.netsharp", 1)) as client:
        yield client


@pytest.fixture
def row():
    return {"age": 41, "plan": "plus", "member": True, "joined": "2023-05-17"}
