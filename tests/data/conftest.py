import pytest

from netsharp.data import Columns, read_dataset


@pytest.fixture
def read_text(tmp_path):
    def read(content, decimal_mark=None, **wanted):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(path, Columns(**wanted), decimal_mark)

    return read
