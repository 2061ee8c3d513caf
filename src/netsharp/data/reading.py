"""The one way in for data files. Their first bytes tell the format, whatever they are called."""

from pathlib import Path

from netsharp.data.columns import Columns
from netsharp.data.dataset import Dataset
from netsharp.data.idx_file import GZIP_MAGIC, IDX_MAGIC, read_idx
from netsharp.data.npz_file import ZIP_MAGICS, read_npz
from netsharp.errors import NetsharpError


def read_dataset(path: Path, wanted: Columns | None = None, decimal_mark: str | None = None) -> Dataset:
    """Read a CSV, IDX or NPZ file. `decimal_mark` is "." or ",", or None to learn it from the numbers."""
    wanted = wanted or Columns()
    try:
        with path.open("rb") as file:
            start = file.peek(4)
            if not start.startswith((GZIP_MAGIC, IDX_MAGIC, *ZIP_MAGICS)):
                from netsharp.data.csv_file import read_csv  # imports Polars

                return read_csv(file, path.name, wanted, decimal_mark)
        if not path.is_file():
            raise NetsharpError(f"cannot read {path}: only plain CSV can come through a pipe")
        return read_npz(path, wanted) if start.startswith(ZIP_MAGICS) else read_idx(path, wanted)
    except OSError as error:
        raise NetsharpError(f"cannot read {error.filename or path}: {error.strerror or error}") from None
