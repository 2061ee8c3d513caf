"""docs/netsharp.md and the example scripts say what the code does."""

import json
import re
from pathlib import Path

import pytest

from netsharp.frontends.diagnostics import Code
from netsharp.frontends.netsharp import limits, parse_script, read_script

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "netsharp.md").read_text(encoding="utf-8")


def table(first_heading):
    return MANUAL.split(f"| {first_heading} |")[1].split("\n\n")[0]


@pytest.mark.parametrize("text", re.findall(r"```netsharp\n(.*?)```", MANUAL, re.DOTALL))
def test_script_does_what_its_first_line_says(forward, text):
    script = parse_script(text)
    assert len(script.warnings) == text.count("a warning")
    if claim := re.match(r"// ([\d,]+) parameters", text):
        assert f"{script.lower().parameter_count:,}" == claim[1]
    elif claim := re.match(r"// (.+) gives (.+)", text):
        assert forward(script.lower(), [json.loads(claim[1])])[0].tolist() == json.loads(claim[2])
    else:
        assert script.lower(features=4, classes=3).output.shape[1] == 3


@pytest.mark.parametrize(
    ("expression", "value"), re.findall(r"\| `(.+?)` \| `(.+?)` \|", table("Expression"))
)
def test_expression(value_of, expression, value):
    assert value_of(expression, boolean=value in ("true", "false")) == json.loads(value)


def test_every_code_is_listed():
    assert re.findall(r"^\| (N\d+) \|", MANUAL, re.MULTILINE) == list(Code)


def test_every_limit_is_listed():
    stated = re.findall(r"\| ([\d,]+) \|", table("What"))
    assert stated == [f"{value:,}" for name, value in vars(limits).items() if name.startswith("MAX_")]


EXAMPLES = {
    "digits": [784, 100, 10],
    "digits-deep": [784, 200, 200, 10],
    "digits-conv": [784, 9216, 2304, 3200, 800, 128, 10],
    "guide": [784, 845, 1250, 100, 10],
    "guide-depthwise": [784, 845, 1250, 100, 10],
    "depthwise-sigmoid": [784, 720, 800, 100, 10],
    "lenet5": [784, 4704, 1176, 1600, 400, 120, 84, 10],
    "lenet": [784, 25_088, 6272, 12_544, 3136, 128, 10],
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    script = read_script(ROOT / "examples" / f"{name}.nn")
    assert not script.warnings
    assert [layer.nodes for layer in script.lower(features=784, classes=10).layers] == EXAMPLES[name]
    assert f"examples/{name}.nn" in MANUAL


@pytest.mark.parametrize(
    ("attributes", "windows"), re.findall(r"\| `(.+?)` \| (.+?) \|", table("On 7 cells"))
)
def test_window_placement(forward, attributes, windows):
    text = f"input X [7]; output Y auto linear from X convolve {{ KernelShape = [3]; {attributes} Weights = "
    cells = forward(parse_script(text + "[100, 10, 1, 0]; }").lower(), [range(1, 8)])[0]
    assert " ".join(f"{int(window):03}".replace("0", "_") for window in cells) == windows.strip("`")
