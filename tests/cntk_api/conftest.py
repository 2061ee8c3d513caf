import pytest

import netsharp.cntk as C
from netsharp.backends.reference import ReferenceRunner


@pytest.fixture(autouse=True)
def fresh_seed_and_folder(tmp_path, monkeypatch):
    C.cntk_py.set_fixed_random_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def without_compiling(monkeypatch):
    """For tests of what a graph means. The back ends' own tests show that they agree."""
    monkeypatch.setattr("netsharp.backends.native.NativeRunner", lambda *given: ReferenceRunner(*given[:3]))
