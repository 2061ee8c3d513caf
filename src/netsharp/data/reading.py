"""The one way in for data files. Their first bytes tell the format, whatever they are called."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from netsharp.data.columns import Columns, Selection
from netsharp.data.ctf.detection import SNIFFED_BYTES, is_ctf
from netsharp.data.dataset import Dataset, is_sparse
from netsharp.data.header import Header, column_names
from netsharp.data.idx_file import IDX_MAGIC, read_idx
from netsharp.data.npz_file import ZIP_MAGICS, read_npz
from netsharp.data.packing import (
    ZSTD_MAGIC,
    check_expansion,
    copy_as_utf8,
    only_table,
    reading,
    unpack_zstd,
    unpacked,
    zip_contents,
)
from netsharp.data.selecting import select
from netsharp.errors import NetsharpError
from netsharp.forking import needs_polars
from netsharp.graph.node import Array

if TYPE_CHECKING:  # the tables' modules import Polars, which arrays can do without
    from netsharp.data.table import Table

_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_PARQUET_MAGIC = b"PAR1"
_VALUES_AT_ONCE = 1 << 22
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def read_dataset(source: Any, wanted: Columns | None = None) -> Dataset:
    """Read a data file, or a table in memory: a frame, a list of dicts, or an array of two axes."""
    wanted = wanted or Columns()
    if not isinstance(source, str | os.PathLike):
        names = column_names(source)
        source = source if names or hasattr(source, "columns") else _matrix(source)
        positions = names or [str(position) for position in range(source.shape[1])]
        header = Header(positions, names is not None, "X", takes_options=True)
        return read_frame(source, header, select(header, wanted), wanted)
    with opened(Path(source), wanted, is_whole=True) as content:
        if isinstance(content, Dataset):
            return content
        from netsharp.data.gathering import gather

        return gather(content, select(content.header, wanted), wanted)


def _matrix(rows: Any) -> Array:
    matrix = rows if isinstance(rows, np.ndarray) else np.array(rows, object)
    if matrix.ndim != 2:
        raise NetsharpError("X is no table; give a path, a frame, a list of dicts, or rows of one length")
    return matrix


@needs_polars
def read_frame(X: Any, header: Header, chosen: Selection, wanted: Columns) -> Dataset:
    """Read columns that are already chosen from a table in memory."""
    from netsharp.data.frames import frame_table
    from netsharp.data.gathering import gather

    return gather(frame_table(X, header, wanted.decimal_mark), chosen, wanted)


def read_csv_blocks(content: bytes, origin: str, wanted: Columns) -> Iterator[Dataset]:
    """As `read_blocks`, for the UTF-8 text of a CSV file that is in memory."""
    from netsharp.data.csv_file import csv_table
    from netsharp.data.gathering import stream

    table = csv_table(lambda: io.BufferedReader(io.BytesIO(content)), origin, wanted)
    return stream(table, select(table.header, wanted), wanted)


def read_blocks(path: Path, wanted: Columns) -> Iterator[Dataset]:
    """A file's rows for a model to answer, in bounded memory if it is CSV or Parquet. Some may be empty."""
    with opened(path, wanted, is_whole=False) as content:
        if isinstance(content, Dataset):
            yield from _dense_parts(content)
        else:
            from netsharp.data.gathering import stream

            yield from stream(content, select(content.header, wanted), wanted)


def _dense_parts(whole: Dataset) -> Iterator[Dataset]:
    if not is_sparse(whole.features):
        yield whole
        return
    size = 1 + _VALUES_AT_ONCE // whole.features.shape[1]
    for start in range(0, whole.rows, size):
        rows = slice(start, start + size)
        labels, notes = None if whole.labels is None else whole.labels[rows], () if start else whole.notes
        yield replace(whole, features=whole.features[rows].toarray(), labels=labels, notes=notes)


@contextmanager
def opened(path: Path, wanted: Columns, is_whole: bool) -> Iterator["Table | Dataset"]:
    """A table that is yet to be read, or the whole of a file of arrays."""
    with reading(path), ExitStack() as stack:
        yield _content(path, wanted, is_whole, stack)


def _content(path: Path, wanted: Columns, is_whole: bool, stack: ExitStack) -> "Table | Dataset":
    origin, member = path.name, None

    def scratch() -> Path:
        return Path(stack.enter_context(tempfile.TemporaryDirectory())) / origin

    if not path.is_file():  # a pipe, which can't be read a second time
        with path.open("rb") as pipe, (path := scratch()).open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    with unpacked(path, origin, None, is_whole) as file:
        start = file.read(4)
    is_workbook = start == _XLS_MAGIC
    if start in ZIP_MAGICS:
        names, size = zip_contents(path, origin)
        if any(name.endswith(".npy") for name in names):
            return read_npz(path, wanted)
        if is_workbook := bool(_WORKBOOK_MEMBERS.intersection(names)):
            check_expansion(size, path, origin)
        else:
            member = only_table(names, origin)
    if is_workbook:
        from netsharp.data.workbook import workbook_table

        return workbook_table(path, origin, wanted)
    if start.startswith(IDX_MAGIC):
        return read_idx(path, wanted)
    if start == _PARQUET_MAGIC:
        from netsharp.data.record_files import parquet_table

        return parquet_table(path, origin, wanted)
    if start == ZSTD_MAGIC:
        unpack_zstd(path, origin, path := scratch())
    if wanted.encoding:
        with unpacked(path, origin, member, True) as file, (path := scratch()).open("wb") as copy:
            copy_as_utf8(file, wanted.encoding, origin, copy)
        member = None
    with unpacked(path, origin, member, True) as file:
        start = b"" if wanted.separator else file.read(SNIFFED_BYTES)
        if _JSON_START.match(start):
            from netsharp.data.record_files import json_table

            return json_table(start + file.read(), origin, wanted)
    if is_ctf(start):
        from netsharp.data.ctf.examples import read_ctf

        return read_ctf(stack.enter_context(unpacked(path, origin, member, True)), origin, wanted)
    from netsharp.data.csv_file import csv_table

    return csv_table(partial(unpacked, path, origin, member, is_whole), origin, wanted)
