import io
import shutil
import threading
import zipfile
from contextlib import ExitStack, closing, contextmanager
from math import prod

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from netsharp import graph as g
from netsharp.api.models import load
from netsharp.cli import main
from netsharp.data.dataset import FEATURES
from netsharp.data.schema import ImageFormat
from netsharp.model import Model, Schema
from netsharp.model.predictor import PREDICTION, PROBABILITIES, Predictor
from netsharp.web import Listener, create_app
from netsharp.web.studio import Runs, Workspace, create_studio
from netsharp.web.studio.access import new_key

COLOURS = {"red": (250, 0, 0), "green": (0, 250, 0), "blue": (0, 0, 250)}


def served(model, most_bytes=1_000_000):
    return listening(create_app(model, most_bytes))


@contextmanager
def listening(app, key=None):
    """A client of a real server, on a free port of the loopback address."""
    listener = Listener("127.0.0.1", 0)
    server = listener.server(app)
    thread = threading.Thread(target=listener.run, args=[server])
    thread.start()
    try:
        with httpx.Client(base_url=listener.url, timeout=60, trust_env=False) as client:
            client.get("/", params={"key": key} if key else None, follow_redirects=True).raise_for_status()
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
        joined = np.datetime64("2022-01-01") + np.timedelta64(rng.integers(700), "D")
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


@pytest.fixture
def start_studio(tmp_path):
    """Each studio that it starts has the same folder."""

    @contextmanager
    def start(key=None):
        workspace, key = Workspace(tmp_path / "studio"), key or new_key()
        with closing(Runs(workspace)) as runs, listening(create_studio(workspace, runs, key), key) as client:
            yield client

    return start


@pytest.fixture
def studio(start_studio):
    with start_studio() as client:
        yield client


@pytest.fixture(scope="session")
def photo_zip():
    """Makes a zip with a folder of noisy photos for each name and colour."""

    def make(colours):
        content, rng = io.BytesIO(), np.random.default_rng(0)
        with zipfile.ZipFile(content, "w") as archive:
            for name, colour in colours.items():
                for number in range(60):
                    pixels = rng.normal(colour, 20, (16, 16, 3)).clip(0, 255).astype(np.uint8)
                    with archive.open(f"{name}/{number}.png", "w") as file:
                        Image.fromarray(pixels).save(file, "PNG")
        return content.getvalue()

    return make


@pytest.fixture(scope="module")  # while Playwright lives, no other event loop can run on this thread
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails its test if a script throws, breaks the page's policy, or asks another computer for anything."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("dialog", lambda dialog: dialog.accept())
        is_own = ("http://127.0.0.1:", "blob:", "data:")
        page.on("request", lambda request: request.url.startswith(is_own) or faults.append(request.url))
        yield page
    assert not faults
