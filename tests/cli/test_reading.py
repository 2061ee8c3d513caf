"""Options and readings that must hold from training through to prediction."""

import json
import signal
from unittest.mock import patch

import pytest


def test_several_labels_are_all_predicted(run, folder):
    rows = "".join(f"{n % 17},{n % 17 * 2},{n % 5},{n % 17 + n % 5}\n" for n in range(85))
    (folder / "sums.csv").write_text(f"a,twice,b,sum\n{rows}")
    trained = run("train sums.csv --label sum --label twice --learner linear --test sums.csv -o m --json")
    assert json.loads(trained.out)["test"]["r2"] == pytest.approx(1)
    assert json.loads(run("evaluate m sums.csv --json").out)["r2"] == pytest.approx(1)
    assert json.loads(run("evaluate m sums.csv --label twice --label sum --json").out)["r2"] == pytest.approx(
        1
    )
    for text in ("b,a\n1,4\n", "4,1\n", "4,0,1,0\n"):
        (folder / "new.csv").write_text(text)
        heading, row = run("predict m new.csv").out.split()
        assert heading == "prediction_sum,prediction_twice"
        assert list(map(float, row.split(","))) == pytest.approx([5, 8], abs=1e-3)


def test_another_encoding_is_asked_for_and_read(run, folder):
    (folder / "old.csv").write_bytes(
        (folder / "pets.csv").read_text().replace("eel", "Möwe").encode("cp1252")
    )
    assert "--encoding cp1252" in " ".join(run("train old.csv -o m").err.split())
    assert run("train old.csv --encoding cp1252 --learner linear -o m").code == 0
    assert "Möwe" in json.loads(run("predict m old.csv --encoding cp1252 --json").out)["predictions"]


def test_a_resumed_run_reads_its_columns_as_it_did(run, folder):
    """As if the release that began it had taken the codes for numbers."""
    (folder / "shops.csv").write_text(
        "zip,label\n" + "".join(f"0{100 + n % 9},{n % 9 / 2}\n" for n in range(200))
    )

    def interrupt(_, epoch):
        return epoch.epoch == 2 and signal.raise_signal(signal.SIGINT)

    with (
        patch("netsharp.data.columns.inference.are_codes", lambda *_: False),
        patch("netsharp.cli.progress._Display.epoch_finished", interrupt),
    ):
        assert run("train shops.csv --epochs 5 -o m").code
    resumed = run("train shops.csv --epochs 5 -o m --resume")
    assert resumed.code == 0 and "Resuming" in resumed.err and "codes" not in resumed.err
