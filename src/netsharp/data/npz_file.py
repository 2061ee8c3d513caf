"""NumPy's NPZ archives, with the examples in `X` and the labels in `y`. Nothing is ever unpickled."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from netsharp.data.binary import from_arrays, read_array, refuse_column_options
from netsharp.data.columns import Columns
from netsharp.data.dataset import Dataset
from netsharp.errors import NetsharpError
from netsharp.graph.node import Array
from netsharp.wording import listed

ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
_HOW_TO_SAVE = "save it with numpy.savez(file, X=examples, y=labels)"
# NumPy's header parser and zipfile each raise several kinds for a damaged file.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, TypeError, TokenError)


def read_npz(path: Path, wanted: Columns) -> Dataset:
    try:
        with zipfile.ZipFile(path) as archive:
            examples = _read_member(archive, "X", "buif", path)
            refuse_column_options(wanted, path.name)
            labels = _read_member(archive, "y", "buifSU", path) if wanted.labelled else None
    except NetsharpError:
        raise
    except (*_DAMAGE, SyntaxError):
        raise NetsharpError(f"{path.name} is cut short or damaged; copy or save it again") from None
    return from_arrays(examples, labels, path.name, f"{path.name}'s y")


def _read_member(archive: zipfile.ZipFile, name: str, kinds: str, path: Path) -> Array:
    member = _find(archive, name, path)
    origin = f"{path.name}'s {name}"
    # zipfile unpacks the other methods without a bound.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise NetsharpError(f"{origin} is compressed in a way that NumPy doesn't write; {_HOW_TO_SAVE}")
    with archive.open(member) as stream:
        if npy.read_magic(stream) != (1, 0):  # later versions exist only for tables of named fields
            raise NetsharpError(f"{origin} is not a plain array; {_HOW_TO_SAVE}")
        shape, by_columns, dtype = npy.read_array_header_1_0(stream)
        if dtype.kind not in kinds:
            found = "Python objects, which are unsafe to load" if dtype.hasobject else f"{dtype} values"
            fix = "y.astype(str)" if "U" in kinds else 'X.astype("float32")'
            raise NetsharpError(f"{origin} holds {found}; convert it with {fix} and save it again")
        values = read_array(stream, shape, dtype, path.stat().st_size, origin)
    values = values.reshape(shape, order="F" if by_columns else "C")
    return np.strings.decode(values) if dtype.kind == "S" else values


def _find(archive: zipfile.ZipFile, name: str, path: Path) -> zipfile.ZipInfo:
    members = {m.filename.removesuffix(".npy"): m for m in archive.infolist() if m.filename.endswith(".npy")}
    for spelling in (name, name.swapcase()):
        if spelling in members:
            return members[spelling]
    raise NetsharpError(f"{path.name} has no array named {name}, only {listed([*members])}; {_HOW_TO_SAVE}")
