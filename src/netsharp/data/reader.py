"""The functions that read a file or a frame. They import Polars only when a table needs it."""

import io
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from netsharp.data.dataset import Dataset, is_sparse
from netsharp.data.formats import open_file
from netsharp.data.header import Header, Selection, column_names, select
from netsharp.data.options import ReadOptions
from netsharp.errors import NetsharpError
from netsharp.forking import needs_polars
from netsharp.graph.node import Array

_VALUES_AT_ONCE = 1 << 22


def read_dataset(source: Any, options: ReadOptions | None = None) -> Dataset:
    """Read a data file, or a table in memory: a frame, a list of dicts, or an array of two axes."""
    options = options or ReadOptions()
    if not isinstance(source, str | os.PathLike):
        names = column_names(source)
        source = source if names or hasattr(source, "columns") else _matrix(source)
        positions = names or [str(position) for position in range(source.shape[1])]
        header = Header(positions, names is not None, "X", takes_options=True)
        return read_frame(source, header, select(header, options), options)
    with open_file(Path(source), options) as content:
        if isinstance(content, Dataset):
            return content
        from netsharp.data.columns.passes import read_table

        return read_table(content, select(content.header, options), options)


def _matrix(rows: Any) -> Array:
    matrix = rows if isinstance(rows, np.ndarray) else np.array(rows, object)
    if matrix.ndim != 2:
        raise NetsharpError("X is no table; give a path, a frame, a list of dicts, or rows of one length")
    return matrix


@needs_polars
def read_frame(X: Any, header: Header, selection: Selection, options: ReadOptions) -> Dataset:
    """Read columns that are already chosen from a table in memory."""
    from netsharp.data.columns.passes import read_table
    from netsharp.data.formats.frames import frame_table

    return read_table(frame_table(X, header, options.decimal_mark), selection, options)


def read_csv_blocks(content: bytes, origin: str, options: ReadOptions) -> Iterator[Dataset]:
    """Do as `read_blocks` does, for the UTF-8 text of a CSV file that is in memory."""
    from netsharp.data.columns.passes import stream_table
    from netsharp.data.formats.csv import csv_table

    table = csv_table(lambda: io.BufferedReader(io.BytesIO(content)), origin, options)
    return stream_table(table, select(table.header, options), options)


def read_blocks(path: Path, options: ReadOptions) -> Iterator[Dataset]:
    """Read a file's rows in blocks for a model to answer. A block may be empty.

    CSV and Parquet files take bounded memory.
    """
    with open_file(path, options, is_streamed=True) as content:
        if isinstance(content, Dataset):
            yield from _dense_parts(content)
        else:
            from netsharp.data.columns.passes import stream_table

            yield from stream_table(content, select(content.header, options), options)


def _dense_parts(whole: Dataset) -> Iterator[Dataset]:
    if not is_sparse(whole.features):
        yield whole
        return
    size = 1 + _VALUES_AT_ONCE // whole.features.shape[1]
    for start in range(0, whole.rows, size):
        rows = slice(start, start + size)
        labels, notes = None if whole.labels is None else whole.labels[rows], () if start else whole.notes
        yield replace(whole, features=whole.features[rows].toarray(), labels=labels, notes=notes)
