"""The Python in the manual and in examples/ runs as written."""

import re
import runpy
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", ["python.md", "training.md", "model-file.md"])
def test_the_snippets_of_a_page_run_in_order(page):
    snippets = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text("utf-8"), re.DOTALL)
    assert snippets
    exec("\n".join(snippets), {})


@pytest.mark.parametrize(
    ("name", "expected"),
    [("classify_digits.py", r"new digits: 9[5-9]"), ("predict_a_number.py", r"NeuralNetRegressor: R2 0\.9")],
)
def test_an_example_runs_and_scores_well(name, expected, capsys):
    runpy.run_path(str(REPOSITORY / "examples" / name))
    assert re.search(expected, capsys.readouterr().out)
