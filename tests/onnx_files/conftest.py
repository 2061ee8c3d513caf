import pytest
from onnx_files.writing import written

from netsharp.backends.reference import ReferenceRunner
from netsharp.model import predictor


@pytest.fixture
def file(tmp_path):
    return lambda text, opset=18: written(text, tmp_path / "net.onnx", opset)


@pytest.fixture
def uncompiled(monkeypatch):
    """Models run on the reference back end, since compiling is what takes the time."""
    monkeypatch.setattr(predictor, "runner_for", lambda *arguments: ReferenceRunner(*arguments[:3]))
