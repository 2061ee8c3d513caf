import numpy as np
import pandas as pd
import pytest

from netsharp.cli import main


@pytest.fixture
def customers(tmp_path, monkeypatch):
    """A frame, which the current folder also has as churn.csv, with more rows in new.csv."""
    rng, rows = np.random.default_rng(0), 260
    months, plan = rng.integers(1, 60, rows), rng.choice(["basic", "plus"], rows)
    frame = pd.DataFrame(
        {
            "shop": [f"shop {row % 20}" for row in range(rows)],
            "months": months,
            "plan": plan,
            "zone": rng.integers(1, 4, rows),
            "fee": rng.integers(40, 400, rows) / 4,
            "Churn": np.where(months + 20 * (plan == "plus") + rng.normal(0, 4, rows) < 40, "yes", "no"),
        }
    )
    monkeypatch.chdir(tmp_path)
    frame[:200].to_csv("churn.csv", index=False)
    frame[200:].to_csv("new.csv", index=False)
    return frame[:200]


@pytest.fixture
def command(capsys):
    """Runs a command that must succeed, and gives its standard output."""

    def command(line):
        capsys.readouterr()
        with pytest.raises(SystemExit, match=r"^0$"):
            main(line.split())
        return capsys.readouterr().out

    return command
