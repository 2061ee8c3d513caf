import pytest

from netsharp.data import ReadOptions, read_dataset
from netsharp.data.formats import csv as csv_file


@pytest.fixture
def read_text(tmp_path):
    def read(content, decimal_mark=None, **wanted):
        if "model_features" in wanted:
            wanted.setdefault("model_width", len(wanted["model_features"]))
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(path, ReadOptions(decimal_mark=decimal_mark, **wanted))

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """A few rows each, so that a small file can hold what comes late."""
    monkeypatch.setattr(csv_file, "TOP_BYTES", 20)
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 100)
