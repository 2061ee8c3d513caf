import pytest
from decisions.tables import payments, prices

import netsharp as ns
from netsharp.cli import main


@pytest.fixture(scope="session")
def fraud():
    return ns.train(payments(1500), label="status", learner="linear", metric="f1")


@pytest.fixture(scope="session")
def price():
    return ns.train(prices(1500), label="price", learner="linear")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit, match=f"^{status}$"):
            main(command.split())
        return capsys.readouterr()

    return run
