"""The two pages and the example configs say what the code does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from netsharp.brainscript import library, limits, run

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "brainscript"
MANUAL, DATA_MANUAL = (
    (ROOT / "docs" / f"{name}.md").read_text("utf-8") for name in ("brainscript", "cntk-data")
)


def table(first_heading):
    return MANUAL.split(f"| {first_heading} |")[1].split("\n\n")[0]


def test_every_limit_is_listed():
    stated = re.findall(r"\| ([\d,]+) \|", table("What"))
    assert stated == [f"{value:,}" for name, value in vars(limits).items() if name.startswith("MAX_")]


def test_the_whole_library_is_listed():
    members = (row.split("|")[1:3] for row in table("Record").splitlines()[2:])
    dotted = {f"{record.strip(' `')}.{x}" for record, names in members for x in re.findall(r"`(\w+)`", names)}
    assert set(re.findall(r"`(\w+)`", table("Kind"))) | dotted == set(library.NAMES)


@pytest.fixture
def tutorial(mnist_dir):
    return mnist_dir.parent / "cntk" / "tutorial"


def test_the_pages_examples_learn(tutorial, tmp_path, monkeypatch):
    (tmp_path / "c.cntk").write_text(re.search(r"```cntk\n(.*?)```", MANUAL, re.DOTALL)[1])
    results = run(tmp_path / "c.cntk", f'currentDirectory="{tutorial}"', f'modelPath="{tmp_path}/m"')
    assert results.test["errors"] < 0.11
    monkeypatch.chdir(tutorial)
    exec(re.search(r"```python\n(.*?)```", DATA_MANUAL, re.DOTALL)[1], names := {})
    assert names["trainer"].total_number_of_samples_seen == 20_000


@pytest.mark.parametrize(
    ("name", "node", "most"), [("logistic", "squaredError", 0.0094), ("three_classes", "errors", 0.13)]
)
def test_tutorials(tutorial, tmp_path, name, node, most):
    assert run(EXAMPLES / f"{name}.cntk", f'dataDir="{tutorial}"', f'modelDir="{tmp_path}"').test[node] < most


@pytest.fixture(scope="module")
def digits(mnist_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    subprocess.run([sys.executable, EXAMPLES / "mnist_to_ctf.py", mnist_dir, folder], check=True)
    return f'dataDir="{folder}"', f'modelDir="{folder}"'


@pytest.mark.slow
def test_one_hidden_layer_reaches_the_published_error(digits):
    assert run(EXAMPLES / "01_one_hidden.cntk", *digits).test["errors"] < 0.0176 + 0.0025


@pytest.mark.parametrize("name", ["02_one_conv", "03_one_conv_dropout", "04_one_conv_batch_norm"])
@pytest.mark.slow
def test_the_convolutions_learn_in_one_epoch(digits, name):
    assert run(EXAMPLES / f"{name}.cntk", *digits, "Train=[SGD=[maxEpochs=1]]").test["errors"] < 0.06
