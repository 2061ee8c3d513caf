"""A signal that comes while `netsharp train` writes its model."""

import signal

import pytest

import netsharp as ns
from netsharp.cli import main


@pytest.mark.parametrize(
    ("learner", "number", "status"),
    [("neural", signal.SIGINT, 130), ("neural", signal.SIGTERM, 143), ("knn", signal.SIGINT, 130)],
)
def test_it_waits_for_the_model(tmp_path, monkeypatch, capsys, learner, number, status):
    save = ns.Model.save
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("x,label\n" + "1,low\n9,high\n" * 10)
    monkeypatch.setattr(ns.Model, "save", lambda *given: (signal.raise_signal(number), save(*given)))
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(SystemExit, match=f"^{status}$"):
            main(["train", "a.csv", "-o", "m", "--learner", learner])
    finally:
        signal.signal(signal.SIGINT, usual)
    assert "saved m\n" in capsys.readouterr().err.lower()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "m"]
    assert ns.load(tmp_path / "m").predict([[1], [9]]).tolist() == ["low", "high"]
