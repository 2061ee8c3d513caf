from pathlib import Path
from xml.etree import ElementTree

import pytest

import netsharp as ns
from netsharp.cli import main
from netsharp.frontends.netsharp import parse_script
from netsharp.views.layers import boxes_of_script

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.nn"))
SHARING = """
input { Left [4]; Right [4]; }
hidden { A [3] from Left all; B [3] from Right all; Unused [2] from A all; }
output Out [2] { from A all; from B all; from Left where (s, d) => s[0] == d[0]; }
share { A, B }
"""


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.mark.parametrize("text", [SHARING, *(path.read_text() for path in EXAMPLES)])
def test_it_agrees_with_the_network(text):
    script = parse_script(text)
    boxes = [
        (box.name, box.shape, box.function, box.parameters, tuple(box.sources))
        for box in boxes_of_script(script)
    ]
    assert boxes == [(x.name, x.shape, x.activation, x.parameters, x.sources) for x in script.lower().layers]


def test_no_two_layers_overlap():
    svg = ElementTree.fromstring(ns.parse(SHARING)._repr_svg_())
    corners = [group.get("transform") for group in svg.iterfind("{*}g[@transform]")]
    assert len(set(corners)) == len(corners) == 5


def test_sizes_that_wait_for_data_are_left_open():
    shown = texts(ns.parse("input I auto; hidden H [5] from I all; output O auto from H all;")._repr_svg_())
    assert {"auto · input", "5 · sigmoid", "auto sizes need data"} <= set(shown)


def test_check_writes_it(tmp_path):
    lenet, path = next(path for path in EXAMPLES if path.name == "lenet.nn"), tmp_path / "net.svg"
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["check", str(lenet), "--diagram", str(path)])
    assert {"C2", "51,264", "convolve 5 \u00d7 5", "454,922 weights in all"} <= set(texts(path.read_bytes()))
