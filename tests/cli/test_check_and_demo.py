import json
import re

import netsharp


def test_check_lists_the_layers(run):
    assert re.search(r"H +\[8\] +8 +24 +16 +sigmoid +In\n", run("check pets.nn").out)
    checked = json.loads(run("check pets.nn --json").out)
    assert checked["parameters"] == 51
    assert (
        checked["layers"][-1].items() >= {"name": "Out", "shape": [3], "nodes": 3, "parameters": 27}.items()
    )


def test_check_points_at_an_error(run, folder):
    (folder / "typo.nn").write_text("input Pixels [4];\noutput O [1] from Pixles all;\n")
    ending = run("check typo.nn")
    heading, line, carets, *_ = ending.err.splitlines()
    assert ending.code == 1 and heading.startswith("error[")
    assert carets.index("^^^^^^") == line.index("Pixles")


def test_check_takes_sizes_for_auto(run, folder):
    (folder / "auto.nn").write_text("input I auto; output O auto from I all;")
    assert "--features" in run("check auto.nn").err
    assert json.loads(run("check auto.nn --features 4 --classes 3 --json").out)["parameters"] == 15
    assert json.loads(run("check auto.nn --features 4 --targets 1 --json").out)["parameters"] == 5
    assert run("check auto.nn --classes 3 --targets 1").code == 2


def test_the_demo_learns_and_writes_nothing_unasked(run, folder):
    before = set(folder.iterdir())
    ending = run("demo")
    assert ending.code == 0 and ending.out.count("% sure") == 4
    assert float(re.search(r"Accuracy .* ([\d.]+)%", ending.out)[1]) > 95
    assert set(folder.iterdir()) == before


def test_the_demo_saves_its_model_when_asked(run):
    assert run("demo -o demo.netsharp").code == 0
    assert netsharp.load("demo.netsharp").schema.classes == tuple(range(10))


def test_version(run):
    assert run("--version").out == f"netsharp {netsharp.__version__}\n"


def test_warnings_that_depend_on_the_data_are_shown_once(run, folder):
    (folder / "late.nn").write_text(
        """
        input I auto;
        hidden Lonely [3] from I where (s, d) => s == d;
        hidden Loose auto from I max pool { KernelShape = [2]; Stride = [2]; UpperPad = [1]; }
        hidden Unused [1] from I all;
        output O auto { from Lonely all; from Loose all; }
        """
    )
    for command in ["check late.nn --features 2 --classes 3", "train pets.csv --net late.nn --epochs 1 -o m"]:
        assert sorted(re.findall(r"warning\[(\w+)\]", run(command).err)) == ["N050", "N051", "N052"]
