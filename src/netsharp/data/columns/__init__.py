"""A table's cells become features and labels.

`passes` drives the work. `converter` gives each column a reader from `values` or `text`, `labels` reads the
labels, and `inference` settles each column's type once all rows have been seen.
"""

# Shim: run data_imports
# ruff: noqa
# fmt: off
from netsharp.data.header import Selection as Selection
from netsharp.data.options import ReadOptions, columns_for as columns_for
Columns = ReadOptions
