import csv
import io
import json
import re

import numpy as np
import pytest


def test_evaluate_shows_the_confusion_matrix_with_recall(run, relabel):
    relabel("swapped.csv", eel="dog")
    out = run("evaluate pets.netsharp swapped.csv").out
    assert re.search(r"Accuracy +66\.67%", out)
    assert re.search(r"dog +0 +40 +40 +50\.00%\neel +0 +0 +0 +-", out)


def test_evaluate_tells_of_unknown_labels(run, relabel):
    relabel("foxes.csv", eel="fox")
    assert '"fox"' in run("evaluate pets.netsharp foxes.csv").err


def test_many_classes_are_summed_up(run, folder):
    rows = [f"kind{row % 60},{row % 60},{row}" for row in range(300)]
    (folder / "many.csv").write_text("\n".join(["label,a,b", *rows]))
    assert "and 48 more" in run("train many.csv --epochs 1 -o many.netsharp").err
    out = run("evaluate many.netsharp many.csv").out
    assert "weakest of 60" in out and out.count("\n") < 45 and max(map(len, out.splitlines())) < 100


def test_predict_writes_a_row_for_each_row(run, folder):
    (folder / "new.csv").write_text("ID;Height;Width\nA;0;9,5\nB;9;0\nC;0;0\n")
    ending = run("predict pets.netsharp new.csv")
    header, *rows = csv.reader(io.StringIO(ending.out))
    assert header == ["prediction", "probability_cat", "probability_dog", "probability_eel"]
    assert [row[0] for row in rows] == ["cat", "dog", "eel"]
    probabilities = np.array([row[1:] for row in rows], float)
    assert np.allclose(probabilities.sum(1), 1) and probabilities.argmax(1).tolist() == [0, 1, 2]

    assert not run("predict pets.netsharp new.csv -o out.csv").out
    assert (folder / "out.csv").read_text() == ending.out
    as_json = json.loads(run("predict pets.netsharp new.csv --json").out)
    assert as_json["predictions"] == ["cat", "dog", "eel"]
    assert np.allclose(as_json["probabilities"], probabilities)


def test_cells_never_become_formulas(run, relabel):
    relabel("odd.csv", cat="=1+1", dog="-1", eel="a;@b")
    assert run("train odd.csv --net pets.nn -o odd.netsharp").code == 0
    header, *rows = csv.reader(io.StringIO(run("predict odd.netsharp odd.csv").out))
    assert [row[0] for row in rows[:3]] == ["'=1+1", "-1", "a;'@b"]
    assert "probability_a;'@b" in header


def test_labels_are_never_markup_or_escapes(run, relabel):
    relabel("[odd].csv", cat="[/bold]", dog=":smile:", eel="\x1b[2J")
    trained = run("train [odd].csv --net pets.nn -o odd.netsharp")
    for text in (
        trained.err,
        run("evaluate odd.netsharp [odd].csv").out,
        run("evaluate pets.netsharp [odd].csv").err,
    ):
        assert "[/bold]" in text and ":smile:" in text and "\\x1b[2J" in text and "\x1b" not in text


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict pets.netsharp more.csv -o more.csv", "would overwrite the input"),
        ("predict pets.netsharp more.csv -o pets.netsharp", "would overwrite the input"),
        ("predict pets.netsharp bad.csv -o more.csv", 'bad.csv line 3, column "height"'),
        ("predict more.csv pets.netsharp", "not a netsharp model"),
        ("evaluate pets.netsharp bad.csv", 'no column named "label"'),
        ("evaluate pets.netsharp pets.netsharp", "pets.netsharp"),
        ("evaluate absent.netsharp more.csv", "absent.netsharp"),
    ],
)
def test_mistakes_leave_files_as_they_were(run, folder, command, message):
    (folder / "bad.csv").write_text("width,height\n1,2\n3,tall\n")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    ending = run(command)
    assert ending.code == 1 and message in ending.err and not ending.out
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_predictions_do_not_replace_a_script(run, folder):
    before = (folder / "pets.nn").read_text()
    assert "taken for a model" in run("predict pets.netsharp more.csv -o pets.nn").err
    assert (folder / "pets.nn").read_text() == before
