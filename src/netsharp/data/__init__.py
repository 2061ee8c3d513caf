"""Files and frames become arrays. Importing this package doesn't import Polars."""

from netsharp.data.columns import Columns, Selection, columns_for
from netsharp.data.dataset import Dataset
from netsharp.data.reading import read_blocks, read_csv_blocks, read_dataset, read_frame

__all__ = [
    "Columns",
    "Dataset",
    "Selection",
    "columns_for",
    "read_blocks",
    "read_csv_blocks",
    "read_dataset",
    "read_frame",
]
