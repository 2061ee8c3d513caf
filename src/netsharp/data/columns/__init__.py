"""A table's cells become features and labels.

`passes` drives the work. `converter` gives each column a reader from `values` or `text`, `labels` reads the
labels, and `inference` settles each column's type once all rows have been seen.
"""
