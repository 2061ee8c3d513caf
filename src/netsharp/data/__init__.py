"""Reading files and frames into a `Dataset`. Importing this package doesn't import Polars.

`formats/` turns a file into a `Table` of cells, and `selection` chooses its columns. `columns/` infers their
types and converts them to numbers, with `cells/` for what a cell's text means. `photos/` reads images.
"""

from netsharp.data.dataset import Dataset
from netsharp.data.options import ReadOptions, columns_for
from netsharp.data.reader import read_blocks, read_dataset

__all__ = ["Dataset", "ReadOptions", "columns_for", "read_blocks", "read_dataset"]
