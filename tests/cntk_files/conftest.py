import os
from pathlib import Path

import pytest
from cntk_files.recording import recorded

from netsharp.backends.reference import ReferenceRunner


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def without_compiling(monkeypatch):
    monkeypatch.setattr("netsharp.backends.native.NativeRunner", lambda *given: ReferenceRunner(*given[:3]))


@pytest.fixture(scope="session")
def real_models():
    default = Path(__file__).resolve().parents[3] / "shared" / "data"
    folder = Path(os.environ.get("NETSHARP_DATA", default)).resolve() / "cntk" / "models"
    if not folder.is_dir():
        pytest.skip("needs CNTK's models: set NETSHARP_DATA to a folder with cntk/models/")
    return folder


@pytest.fixture
def saved():
    """Writes the file of the one recorded expression that starts so."""

    def write(start, version="v2"):
        (result,) = (result for source, result in recorded().items() if source.startswith(start))
        Path("old.model").write_bytes(result[version])
        return "old.model"

    return write
