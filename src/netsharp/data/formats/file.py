"""A data file's bytes, which may be compressed, in a zip archive, or in another encoding than UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import shutil
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

from netsharp.errors import NetsharpError
from netsharp.forking import cached_property
from netsharp.wording import printable, quoted

GZIP_MAGIC = b"\x1f\x8b"
PARQUET_MAGIC = b"PAR1"
ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_OPENERS: dict[bytes, Any] = {GZIP_MAGIC: gzip.open, b"\xfd7zXZ\0": lzma.open}
_OPENERS |= {b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)}
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile)

_BYTES_IN_A_CELL = 4
_SNIFFED_BYTES = 65_536
_LONGEST_PATH = 300
"""Messages show no more of a name, which may be a whole text that was passed by mistake."""

# A file may always unpack to this much, and beyond it to a multiple of its size. MNIST's is 5.
FREE_BYTES = 256_000_000
LARGEST_EXPANSION = 100
CHUNK_BYTES = 1_000_000


@dataclass(frozen=True)
class DataFile:
    """A file that a format's reader is given. It may be compressed, or one member of a zip archive."""

    path: Path
    origin: str
    """What messages call it, since `path` may be that of a temporary copy."""
    member: str | None = None
    is_streamed: bool = False
    """Whether the caller holds only a block of its rows at a time."""

    @cached_property
    def start(self) -> bytes:
        """Its first bytes, decompressed."""
        with self.open() as stream:
            return stream.read(_SNIFFED_BYTES)

    @cached_property
    def members(self) -> dict[str, int]:
        """If it is a zip archive, each member's name and its unpacked size."""
        if not self.start.startswith(ZIP_MAGICS):
            return {}
        sizes: Counter[str] = Counter()
        try:
            with zipfile.ZipFile(self.path) as archive:
                for entry in archive.infolist():
                    sizes[entry.filename] += entry.file_size
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            raise damaged(self.origin) from None
        return sizes

    @contextmanager
    def open(self, is_bounded: bool = True) -> Iterator[io.BufferedReader]:
        """Open its decompressed bytes. A reader that limits its own memory may lift the bound on them."""
        with ExitStack() as stack:
            file = stack.enter_context(self.path.open("rb"))
            start, stream = file.peek(10), None
            if self.member is not None:
                try:
                    stream = stack.enter_context(zipfile.ZipFile(file).open(self.member))
                except zipfile.BadZipFile:
                    raise damaged(self.origin) from None
                except RuntimeError:  # and its subclass for an unknown method
                    raise NetsharpError(
                        f"{self.origin} needs a password or another unzipper; unpack it"
                    ) from None
            for magic, opener in _OPENERS.items():
                if start.startswith(magic):
                    stream = stack.enter_context(opener(file))
            yield file if stream is None else io.BufferedReader(_Decompressor(stream, self, is_bounded))

    def check_size(self, unpacked: int) -> None:
        """Refuse a file that unpacks to far more than it takes."""
        if unpacked > most_unpacked(self.path.stat().st_size):
            raise NetsharpError(
                f"{self.origin} unpacks to more than {FREE_BYTES // 1_000_000} MB and {LARGEST_EXPANSION} "
                "times its size; if it is sound, save it as a plain CSV file"
            )


class _Decompressor(io.RawIOBase):
    """Wraps a decompressing stream, to word its errors and to keep it within the limit on size."""

    def __init__(self, stream: Any, file: DataFile, is_bounded: bool) -> None:
        self._stream, self._file, self._is_bounded = stream, file, is_bounded

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size = int(self._stream.readinto(buffer))
        except (*DAMAGE, OSError):
            raise damaged(self._file.origin) from None
        if self._is_bounded:
            self._file.check_size(self._stream.tell())
        return size


def damaged(origin: str) -> NetsharpError:
    return NetsharpError(f"{origin} is cut short or damaged; copy or download it again")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn an OSError about this file, or about another that it leads to, into an error for the user."""
    try:
        if "\0" in str(path):  # Python would raise a ValueError
            raise OSError(0, "no file can have that name")
        yield
    except OSError as error:
        name = printable(str(error.filename or path)[:_LONGEST_PATH])
        raise NetsharpError(f"cannot read {name}: {error.strerror or error}") from None


def most_unpacked(stored: int) -> int:
    """How many bytes a file that takes this many may unpack to."""
    return max(FREE_BYTES, LARGEST_EXPANSION * stored)


def copy_as_utf8(file: BinaryIO, encoding: str, origin: str, target: BinaryIO) -> None:
    try:
        text = io.TextIOWrapper(file, encoding, newline="")
    except (LookupError, ValueError):
        advice = "give a name such as cp1252, utf-16 or shift_jis"
        raise NetsharpError(f"there is no encoding {quoted(encoding)}; {advice}") from None
    try:
        shutil.copyfileobj(text, codecs.getwriter("utf-8")(target))
    except UnicodeError:
        raise NetsharpError(f"{origin} is not {quoted(encoding)} text; name the encoding it has") from None


def unpack_zstd(file: DataFile, target: BinaryIO) -> None:
    """Decompress Zstandard text. Before Python 3.14, Polars is the library at hand that can."""
    import polars as pl

    try:
        for lines in pl.scan_lines(file.path.resolve(), glob=False).collect_batches():
            lines.write_csv(target, include_header=False, quote_style="never")
            file.check_size(target.tell())
    except (pl.exceptions.PolarsError, OSError):
        raise damaged(file.origin) from None


def unpacks_past(path: Path, most: int) -> bool:
    """Whether a file unpacks to more than this many bytes. It is read no further than is needed to tell.

    Damage that hides the size is left for the readers to name.
    """
    import polars as pl

    with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        return any(size > most for size in _sizes_so_far(DataFile(path, path.name)))
    return False


def _sizes_so_far(file: DataFile) -> Iterator[int]:
    import polars as pl

    def sizes(scan: pl.LazyFrame, bytes_in_a_cell: int) -> Iterator[int]:
        """Polars' own estimate won't do: it counts a text once, however many rows have it."""
        text, width = pl.col(pl.String).str.len_bytes().cast(pl.Int64).sum(), len(scan.collect_schema())
        return accumulate(
            bytes_in_a_cell * width * len(rows) + sum(column.item() for column in rows.select(text))
            for rows in scan.collect_batches()
        )

    if file.members:
        yield sum(file.members.values())
    elif file.start.startswith(ZSTD_MAGIC):
        for size in sizes(pl.scan_lines(file.path.resolve(), glob=False), 1):
            yield size
            file.check_size(size)
    elif file.start.startswith(PARQUET_MAGIC):
        scan = pl.scan_parquet(file.path.resolve(), glob=False, hive_partitioning=False)
        # The header tells this much at once. A run of equal values takes no room in the file.
        yield _BYTES_IN_A_CELL * len(scan.collect_schema()) * scan.select(pl.len()).collect().item()
        yield from sizes(scan, _BYTES_IN_A_CELL)
    else:
        with file.open() as stream:
            yield from accumulate(map(len, iter(lambda: stream.read(CHUNK_BYTES), b"")))
