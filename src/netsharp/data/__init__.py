"""Files become arrays. Importing this package doesn't import Polars."""

from netsharp.data.columns import Columns
from netsharp.data.dataset import Dataset
from netsharp.data.reading import read_blocks, read_dataset

__all__ = ["Columns", "Dataset", "read_blocks", "read_dataset"]
