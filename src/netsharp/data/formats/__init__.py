"""The table of file formats. A file's first bytes tell its format, whatever it is called.

To add one, write a module here with a function `(DataFile, ReadOptions) -> Table | Dataset`, and give it a
row in `FORMATS`. A `Table` only delivers blocks of cells, and `frame_table` makes one of any frame. Choosing
the columns, inferring their types and reading the labels are the same for every format.
"""

import codecs
import pkgutil
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from netsharp.data.dataset import Dataset
from netsharp.data.formats.file import (
    PARQUET_MAGIC,
    ZIP_MAGICS,
    ZSTD_MAGIC,
    DataFile,
    copy_as_utf8,
    reading,
    unpack_zstd,
)
from netsharp.data.options import ReadOptions
from netsharp.errors import NetsharpError
from netsharp.wording import listed

if TYPE_CHECKING:  # tables need Polars, which arrays can do without
    from netsharp.data.table import Table

_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_JSON_START = rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"'
_TAR_START = re.compile(rb".{257}ustar[\0 ][0 ][0\0]", re.DOTALL)
_CTF_START = re.compile(rb"\s*+(?P<id>[0-9]*+)[ \t]*+\|(?P<name>[^\s|]++)(?P<value>[ \t]++[-+.0-9])?")
_CTF_FIELD = re.compile(rb"\|([^\s|0-9][^\s|]*+)[ \t]++[-+.0-9][-+.0-9eE:]*+(?![^\s|])")


class Format(NamedTuple):
    name: str
    matches: Callable[[DataFile], object]
    """Whether a file is in this format, by its `start` or its `members`."""
    reader: str
    """The module in this package and its function. It is imported only when such a file is read."""
    suffixes: tuple[str, ...] = ()
    """Its usual names' endings, which find a table in a zip and keep outputs from posing as data."""
    is_text: bool = False
    """The reader of a text format always gets UTF-8."""


def _starts(pattern: bytes) -> Callable[[DataFile], object]:
    return lambda file: re.match(pattern, file.start)


def _is_numpy(file: DataFile) -> bool:
    return file.start.startswith(b"\x93NUMPY") or any(name.endswith(".npy") for name in file.members)


def _is_workbook(file: DataFile) -> bool:
    return file.start.startswith(_XLS_MAGIC) or not _WORKBOOK_MEMBERS.isdisjoint(file.members)


def is_ctf(start: bytes) -> bool:
    """Tell CNTK Text Format from a table that has pipes between its columns."""
    first = _CTF_START.match(start := start.removeprefix(codecs.BOM_UTF8))
    if not first:
        return False
    if first["name"].startswith(b"#") or (first["value"] and not first["id"]):
        return True
    # A table may have "7|Route 66" too, but not on most lines.
    lines = [set(_CTF_FIELD.findall(line)) for line in start.splitlines()[:20] if line.strip()]
    return any(2 * sum(name in line for line in lines) > len(lines) for name in set().union(*lines))


def is_ts(path: Path) -> bool:
    """Whether it is a file of series. Only its name tells, since comments of any length may come first."""
    return re.search(r"\.ts(\.(gz|bz2|xz))?$", path.name, re.IGNORECASE) is not None


FORMATS = (
    Format("Parquet", _starts(PARQUET_MAGIC), "records:read_parquet", (".parquet", ".pq")),
    Format("NPZ", _is_numpy, "arrays:read_numpy", (".npz", ".npy")),
    Format("xlsx", _is_workbook, "workbook:read_workbook", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")),
    Format("IDX", _starts(b"\0\0"), "arrays:read_idx"),
    Format(".ts", lambda file: is_ts(file.path), "ts:read_ts_as_table", (".ts",), is_text=True),
    Format("JSON Lines", _starts(_JSON_START), "records:read_json", (".jsonl", ".ndjson"), is_text=True),
    Format("CNTK Text Format", lambda x: is_ctf(x.start), "ctf.dataset:read_ctf", (".ctf",), is_text=True),
    Format("CSV", lambda file: True, "csv:read_csv", (".csv", ".tsv", ".tab", ".data"), is_text=True),
)
"""The first that matches is taken, and binary formats are tried before text. So CSV stays last."""
TEXT_SUFFIXES = tuple(suffix for each in FORMATS if each.is_text for suffix in each.suffixes)
BINARY_SUFFIXES = tuple(suffix for each in FORMATS if not each.is_text for suffix in each.suffixes)


@contextmanager
def open_file(path: Path, options: ReadOptions, is_streamed: bool = False) -> Iterator["Table | Dataset"]:
    """Give a table that is yet to be read, or the whole of a file of arrays."""
    with reading(path), ExitStack() as stack:

        def copy(write: Callable[[BinaryIO], None]) -> DataFile:
            target = Path(stack.enter_context(tempfile.TemporaryDirectory())) / path.name
            with target.open("wb") as stream:
                write(stream)
            return DataFile(target, path.name, None, is_streamed)

        file = DataFile(path, path.name, None, is_streamed)
        if not path.is_file():  # a pipe can't be read a second time
            with path.open("rb") as pipe:
                file = copy(lambda target: shutil.copyfileobj(pipe, target))
        found = next((x for x in FORMATS if not x.is_text and x.matches(file)), None)
        if found is None:
            if _TAR_START.match(file.start):
                advice = "unpack it, and name the folder of photos or the table that it holds"
                raise NetsharpError(f"{file.origin} is a tar archive; {advice}")
            if file.start.startswith(ZIP_MAGICS):
                file = replace(file, member=_only_table(file))
            elif file.start.startswith(ZSTD_MAGIC):
                file = copy(lambda target: unpack_zstd(file, target))
            if encoding := options.encoding:
                with file.open() as text:
                    file = copy(lambda target: copy_as_utf8(text, encoding, path.name, target))
            candidates = FORMATS[-1:] if options.separator else FORMATS
            found = next(x for x in candidates if x.is_text and x.matches(file))
        yield pkgutil.resolve_name(f"{__name__}.{found.reader}")(file, options)


def _only_table(archive: DataFile) -> str:
    """Find the table among a zip archive's members, which may include a read-me and the litter of macOS."""
    files = [x for x in archive.members if not x.endswith("/") and not PurePosixPath(x).name.startswith(".")]
    tables = [name for name in files if name.lower().endswith(TEXT_SUFFIXES)]
    tables = tables or [name for name in files if name.lower().endswith(".txt")]
    if len(tables) != 1:
        found = f"several tables, {listed(tables)}" if tables else "no CSV file"
        names = ", ".join(sorted(each.name for each in FORMATS))
        raise NetsharpError(
            f"{archive.origin} is a zip archive with {found}; unpack it, and name a file ({names})"
        )
    return tables[0]
