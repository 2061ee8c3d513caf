"""Files of arrays: NumPy's NPZ and NPY, and IDX, the format of MNIST.

A header's sizes are never trusted, and nothing is ever unpickled.
"""

import re
import struct
import zipfile
import zlib
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from netsharp.data.dataset import Dataset, narrowed
from netsharp.data.formats.file import (
    CHUNK_BYTES,
    FREE_BYTES,
    LARGEST_EXPANSION,
    DataFile,
    damaged,
    most_unpacked,
    reading,
)
from netsharp.data.options import ReadOptions
from netsharp.data.origins import less_origins
from netsharp.data.spool import spooled
from netsharp.errors import NetsharpError, Option, Place
from netsharp.graph.node import Array
from netsharp.wording import listed, printable

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_AXES = 8
_HOW_TO_NAME = "name the two files like train-images-idx3-ubyte and train-labels-idx1-ubyte"
_LENGTHS = "_lengths"
_HOW_TO_SAVE = "save it with numpy.savez(file, X=examples, y=labels)"
# NumPy's header parser and zipfile each raise several kinds for a damaged file.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, TypeError, TokenError)


def read_idx(file: DataFile, options: ReadOptions) -> Dataset:
    """Read an images file, and the labels file that is beside it."""
    path = file.path
    images = _idx_array(path)
    if images.ndim == 1:
        raise NetsharpError(f"{path.name} holds only labels; name the images file, and this one is found too")
    refuse_column_options(options, path.name)
    if not options.labelled:
        return flat_dataset(images, None, options, path.name)
    labels_path = labels_beside(path)
    if not labels_path:
        names = _labels_names(path)
        advice = f"put {names[0]} beside it, plain or gzipped" if names else _HOW_TO_NAME
        raise NetsharpError(f"cannot find the labels of {path.name}; {advice}")
    return flat_dataset(images, _idx_array(labels_path), options, path.name, labels_path.name)


def _idx_array(path: Path) -> Array:
    with DataFile(path, path.name).open(is_bounded=False) as stream:
        try:
            zeros, code, axes = struct.unpack(">HBB", stream.read(4))
            if zeros or code not in _IDX_TYPES or not 1 <= axes <= _MOST_AXES:
                raise NetsharpError(
                    f"{path.name} is not an IDX file, nor in another format that netsharp reads"
                )
            shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
        except struct.error:
            raise damaged(path.name) from None
        return _values(stream, shape, np.dtype(_IDX_TYPES[code]), path.stat().st_size, path.name).reshape(
            shape
        )


def labels_beside(images: Path) -> Path | None:
    names = _labels_names(images)
    beside = {path.name.lower(): path for path in images.parent.iterdir() if path.is_file()} if names else {}
    return next((beside[name.lower()] for name in names if name.lower() in beside), None)


def _labels_names(images: Path) -> list[str]:
    # The last "images" in the name, and the number of axes after it: train-images-idx3-ubyte.gz
    parts = re.fullmatch(r"(.*)images(.*?)(?:[-.]idx\d(.*?))?(?:\.gz)?", images.name, re.IGNORECASE)
    if not parts:
        return []
    stem, ending = f"{parts[1]}labels{parts[2]}", parts[3]
    names = [stem] if ending is None else [f"{stem}{mark}idx1{ending}" for mark in "-."]
    return [*names, *(f"{name}.gz" for name in names)]


def read_numpy(file: DataFile, options: ReadOptions) -> Dataset:
    """Read the examples from the array `X`, and their labels from `y`."""
    if lengths := lengths_beside("X", _members(file)):
        raise NetsharpError(
            f"{file.origin} has {lengths}, so its rows are sequences, which are no table. Train a module on "
            "them, or the default network on rows of [steps, channels], as X[..., None] has for one channel"
        )
    examples = _named_array(file, "X", "buif")
    refuse_column_options(options, file.origin)
    labels = _named_array(file, "y", "buifSU") if options.labelled else None
    return flat_dataset(examples, labels, options, file.origin, f"{file.origin}'s y")


def array_names(path: Path) -> list[str]:
    """Name the arrays of a NumPy file, without reading them. Any other file has none."""
    with reading(path):
        return list(_members(DataFile(path, path.name)))


def lengths_beside(name: str, present: Container[str]) -> str | None:
    """Name the array with the lengths of this one's rows, if there is one. X may be spelled x in either."""
    spellings = (name, name.swapcase()) if name in ("X", "x") else (name,)
    return next((x + _LENGTHS for x in spellings if x + _LENGTHS in present), None)


def read_arrays(path: Path, names: Sequence[str]) -> dict[str, Array]:
    """Read these arrays of a NumPy file, each in its own shape and type."""
    with reading(path):
        file = DataFile(path, path.name)
        # Each array has a limit of its own, which many of them together could get round.
        file.check_size(sum(file.members.values()))
        return {name: _named_array(file, name, "buifSU") for name in names}


def _members(file: DataFile) -> dict[str, str | None]:
    """Map each array's name to its member of the archive. An NPY file is the one array `X` itself."""
    if file.start.startswith(npy.MAGIC_PREFIX):
        return {"X": None}
    return {member.removesuffix(".npy"): member for member in file.members if member.endswith(".npy")}


def array_header(path: Path, name: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and the type of an array in a NumPy file."""
    with reading(path), _opened(DataFile(path, path.name), name) as (stream, origin):
        shape, _, dtype = _npy_header(stream, origin)
        return shape, dtype


def _named_array(file: DataFile, name: str, kinds: str) -> Array:
    """Read an array whose type is of one of these `kinds`, which are NumPy's letters for them."""
    with _opened(file, name) as (stream, origin):
        return _npy_array(stream, name, kinds, file.path, origin)


@contextmanager
def _opened(file: DataFile, name: str) -> Iterator[tuple[IO[bytes], str]]:
    """Open an array's bytes, and give what messages call it."""
    members = _members(file)
    spelling = name if name in members else name.swapcase()
    if spelling not in members:
        raise NetsharpError(
            f"{file.origin} has no array named {name}, only {listed([*members])}; {_HOW_TO_SAVE}"
        )
    member, origin = members[spelling], f"{file.origin}'s {printable(name)}"
    try:
        if member is None:
            with file.open(is_bounded=False) as stream:
                yield stream, file.origin
            return
        with zipfile.ZipFile(file.path) as archive:
            # zipfile unpacks the other methods without a bound.
            if archive.getinfo(member).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise NetsharpError(
                    f"{origin} is compressed in a way that NumPy doesn't write; {_HOW_TO_SAVE}"
                )
            with archive.open(member) as packed:
                yield packed, origin
    except NetsharpError:
        raise
    except (*_DAMAGE, SyntaxError):
        raise damaged(file.origin) from None


def _npy_header(stream: IO[bytes], origin: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if npy.read_magic(stream) != (1, 0):  # later versions exist only for tables of named fields
        raise NetsharpError(f"{origin} is not a plain array; {_HOW_TO_SAVE}")
    return npy.read_array_header_1_0(stream)


def _npy_array(stream: IO[bytes], name: str, kinds: str, path: Path, origin: str) -> Array:
    shape, by_columns, dtype = _npy_header(stream, origin)
    if dtype.kind not in kinds:
        found = "Python objects, which are unsafe to load" if dtype.hasobject else f"{dtype} values"
        fix = "y.astype(str)" if name == "y" else f'{printable(name)}.astype("float32")'
        if dtype.hasobject and name != "y":
            fix += f" (or join rows of different lengths, and add the array {printable(name)}_lengths)"
        raise NetsharpError(f"{origin} holds {found}; convert it with {fix} and save it again")
    values = _values(stream, shape, dtype, path.stat().st_size, origin)
    values = values.reshape(shape, order="F" if by_columns else "C")
    return np.strings.decode(values) if dtype.kind == "S" else values


def _values(
    stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any], stored: int, origin: str
) -> Array:
    """Read the rest of a stream as a flat array. Its header promised `shape`; its file has `stored` bytes."""
    promise = f"its header promises {' x '.join(f'{size:,}' for size in shape)} values"
    if not shape or min(shape) <= 0 or not dtype.itemsize:
        raise NetsharpError(f"{origin} holds no rows of data: its shape is {shape}")
    size = prod(shape) * dtype.itemsize
    if size > most_unpacked(stored):
        raise NetsharpError(
            f"{origin}: {promise}, or {size:,} bytes, in a file of {stored:,} bytes. The limit is "
            f"{FREE_BYTES // 1_000_000} MB or {LARGEST_EXPANSION} times the file's size, whichever is more; "
            "if the file is sound, store it uncompressed"
        )
    # Grown as the bytes arrive, so a header that lies costs no memory.
    content = bytearray()
    while len(content) < size and (chunk := stream.read(min(CHUNK_BYTES, size - len(content)))):
        content += chunk
    if len(content) < size:
        raise NetsharpError(
            f"{origin} is cut short: {promise}, but {len(content) // dtype.itemsize:,} follow; "
            "copy or download it again"
        )
    if stream.read(1):  # also makes a compressed stream verify its checksum
        raise NetsharpError(f"{origin} is damaged: {promise}, but more follow; copy or download it again")
    return np.frombuffer(content, dtype)


def refuse_column_options(options: ReadOptions, origin: str) -> None:
    given = [name for name in ("ignore", "label", "keep", "split_by") if getattr(options, name)]
    for name in (*given, *(kind for _, kind in options.kinds)):
        raise NetsharpError(
            f"{origin} has no named columns, so ", Option(name), " doesn't apply; leave it out"
        )


def flat_dataset(
    examples: Array, labels: Array | None, options: ReadOptions, origin: str, labels_origin: str = ""
) -> Dataset:
    """Check examples and their labels, and flatten each example into a row."""
    features, columns = examples.reshape(len(examples), -1), None
    if features.dtype != np.uint8:
        with np.errstate(over="ignore"):
            values = features.astype(np.float32, order="C", copy=False)
        _refuse(np.isinf(values), features, origin)
        known = options.earlier[1] if options.earlier else options.model_columns
        values, columns = less_origins(
            values, features, known if len(known or ()) == values.shape[1] else None
        )
        features = narrowed(values)
    if labels is not None:
        if labels.size != len(labels):
            raise NetsharpError(
                f"{labels_origin} has shape {labels.shape}, but each row takes one label; "
                "turn one-hot rows into class numbers with argmax"
            )
        if len(labels) != len(features):
            raise NetsharpError(
                f"{origin} has {len(features):,} rows, but {labels_origin} has {len(labels):,} labels"
            )
        labels = labels.reshape(-1).astype(labels.dtype.newbyteorder("="))
        if labels.dtype.kind == "f":
            _refuse(~np.isfinite(labels[:, None]), labels[:, None], labels_origin)
    return Dataset(spooled(np.ascontiguousarray(features)), labels, origin=origin, columns=columns)


def _refuse(unusable: Array, originals: Array, origin: str) -> None:
    if unusable.any():
        row, column = divmod(int(unusable.argmax()), unusable.shape[1])
        raise NetsharpError(
            Place(origin, row + 1, position=column, value=str(originals[row, column]), unit="row"),
            ": expected a finite number between -3.4e38 and "
            f"3.4e38, found {originals[row, column]}; replace it, or delete the row",
        )
