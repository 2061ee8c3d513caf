"""The functions that read a file or a frame. They import Polars only when a table needs it."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from netsharp.data.dataset import Dataset, is_sparse
from netsharp.data.formats import open_file
from netsharp.data.header import Header, column_names
from netsharp.data.options import ReadOptions
from netsharp.data.selection import Selection, select
from netsharp.errors import NetsharpError
from netsharp.forking import needs_polars

if TYPE_CHECKING:
    from netsharp.data.table import Table

_VALUES_AT_ONCE, _FIRST_ROWS = 1 << 22, 100


@needs_polars
def read_dataset(source: Any, options: ReadOptions | None = None) -> Dataset:
    """Read a data file, or a table in memory: a frame, a list of dicts, or an array of two axes."""
    options = options or ReadOptions()
    reopen = partial(_opened_again, source, options, _stamp(source))
    with _opened(source, options) as content:
        if isinstance(content, Dataset):
            return content
        from netsharp.data.columns.passes import read_table

        return read_table(content, select(content.header, options), options, reopen)


@needs_polars
def read_blocks(source: Any, options: ReadOptions) -> Iterable[Dataset]:
    """Read the same in blocks, for a model to answer. A block may be empty.

    CSV and Parquet files take bounded memory.
    """
    with _opened(source, options, is_streamed=True) as content:
        if isinstance(content, Dataset):
            yield from _dense_parts(content)
        else:
            from netsharp.data.columns.passes import stream_table

            yield from stream_table(content, select(content.header, options), options)


@needs_polars
def read_frame(X: Any, header: Header, selection: Selection, options: ReadOptions) -> Dataset:
    """Read columns that are already chosen from a table in memory."""
    from netsharp.data.columns.passes import read_table

    reopen = partial(_as_table, X, header, options)
    with reopen() as table:
        return read_table(table, selection, options, reopen)


@needs_polars
def first_cells(source: Any, options: ReadOptions) -> tuple[Header, dict[int, list[str]]]:
    """A table's header, and the first filled cells of each column as they are written."""
    from netsharp.data.table import Needs, as_text, is_filled

    with _opened(source, options, is_streamed=True) as table:
        if isinstance(table, Dataset):
            raise NetsharpError(f"{table.origin} is no table")
        every = range(table.header.width)
        block = next(table.blocks(Needs(every, every)), None)
        texts = {at: as_text(x.head(_FIRST_ROWS)) for at, x in block.cells.items()} if block else {}
        return table.header, {at: x.filter(is_filled(x)).to_list() for at, x in texts.items()}


def read_csv_blocks(content: bytes, origin: str, options: ReadOptions) -> Iterator[Dataset]:
    """Do as `read_blocks` does, for the UTF-8 text of a CSV file that is in memory."""
    from netsharp.data.columns.passes import stream_table
    from netsharp.data.formats.csv import csv_table

    table = csv_table(lambda: io.BufferedReader(io.BytesIO(content)), origin, options)
    return stream_table(table, select(table.header, options), options)


def _opened(
    source: Any, options: ReadOptions, is_streamed: bool = False
) -> AbstractContextManager["Table | Dataset"]:
    if isinstance(source, str | os.PathLike):
        return open_file(Path(source), options, is_streamed)
    if hasattr(source, "collect") and not hasattr(source, "shape"):
        raise NetsharpError("X is a lazy frame; call its collect() first")
    names = column_names(source)
    if not (names or hasattr(source, "columns")):
        source = source if isinstance(source, np.ndarray) else np.array(source, object)
        if source.ndim != 2:
            raise NetsharpError("X is no table; give a path, a frame, a list of dicts, or rows of one length")
    # Columns without names go by the numbers that pandas shows for them, or by their index in the array.
    shown = names or list(map(str, source.columns if hasattr(source, "columns") else range(source.shape[1])))
    return _as_table(source, Header(shown, names is not None, "X", takes_options=True), options)


def _as_table(X: Any, header: Header, options: ReadOptions) -> AbstractContextManager["Table"]:
    from netsharp.data.formats.frames import frame_table

    return nullcontext(frame_table(X, header, options.decimal_mark))


def _stamp(source: Any) -> tuple[int, ...] | None:
    """What changes if a file does. A pipe or a file that is gone has None."""
    if not isinstance(source, str | os.PathLike):
        return ()
    status = Path(source).stat() if os.path.isfile(source) else None  # noqa: PTH113
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)


def _opened_again(
    source: Any, options: ReadOptions, stamp: tuple[int, ...] | None
) -> AbstractContextManager["Table | Dataset | None"]:
    return _opened(source, options) if stamp is not None and stamp == _stamp(source) else nullcontext()


def _dense_parts(whole: Dataset) -> Iterator[Dataset]:
    if not is_sparse(whole.features):
        yield whole
        return
    size = 1 + _VALUES_AT_ONCE // whole.features.shape[1]
    for start in range(0, whole.rows, size):
        rows = slice(start, start + size)
        labels, notes = None if whole.labels is None else whole.labels[rows], () if start else whole.notes
        yield replace(whole, features=whole.features[rows].toarray(), labels=labels, notes=notes)
