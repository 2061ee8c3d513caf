"""IDX, the format of MNIST: an images file with its labels file beside it, each plain or gzipped."""

import gzip
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from netsharp.data.binary import FORMATS, from_arrays, read_array, refuse_column_options
from netsharp.data.columns import Columns
from netsharp.data.dataset import Dataset
from netsharp.data.packing import GZIP_MAGIC
from netsharp.errors import NetsharpError
from netsharp.graph.node import Array

IDX_MAGIC = b"\0\0"
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_AXES = 8
_HOW_TO_NAME = "name the two files like train-images-idx3-ubyte and train-labels-idx1-ubyte"


def read_idx(path: Path, wanted: Columns) -> Dataset:
    images = _read(path)
    if images.ndim == 1:
        raise NetsharpError(f"{path.name} holds only labels; name the images file, and this one is found too")
    refuse_column_options(wanted, path.name)
    if not wanted.labelled:
        return from_arrays(images, None, path.name, "")
    labels_path = labels_beside(path)
    if not labels_path:
        names = _labels_names(path)
        advice = f"put {names[0]} beside it, plain or gzipped" if names else _HOW_TO_NAME
        raise NetsharpError(f"cannot find the labels of {path.name}; {advice}")
    return from_arrays(images, _read(labels_path), path.name, labels_path.name)


def _read(path: Path) -> Array:
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
        try:
            zeros, code, axes = struct.unpack(">2sBB", stream.read(4))
            if zeros != IDX_MAGIC or code not in _TYPES or not 1 <= axes <= _MOST_AXES:
                raise NetsharpError(f"{path.name} is not an IDX file; netsharp reads {FORMATS}")
            shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
            values = read_array(stream, shape, np.dtype(_TYPES[code]), path.stat().st_size, path.name)
        except (struct.error, EOFError, gzip.BadGzipFile, zlib.error):
            raise NetsharpError(f"{path.name} is cut short or damaged; copy or download it again") from None
    return values.reshape(shape)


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
