"""Digests of data and settings. Files keep them, so no release, library or machine may change them."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from netsharp.backends.ragged import Ragged
from netsharp.data.dataset import narrowed
from netsharp.graph import Array

VALUES_AT_ONCE = 1 << 18
_BYTES_AT_ONCE = 1 << 20


def digest(parts: Iterable[Any]) -> str:
    """The SHA-256 of arrays, and of whatever `spelled` takes."""
    total = hashlib.sha256()
    for part in chain.from_iterable((x.lengths, x.values) if isinstance(x, Ragged) else [x] for x in parts):
        is_array = isinstance(part, np.ndarray)
        total.update(spelled(part.shape if is_array else part).encode() + b"\n")
        for start in range(0, part.size if is_array else 0, VALUES_AT_ONCE):
            flat = part.reshape(-1) if part.flags.c_contiguous else part.flat
            total.update(_in_one_type(flat[start : start + VALUES_AT_ONCE]).data)
    return total.hexdigest()


def size_and_checksum(path: Path) -> tuple[int, int]:
    """The CRC-32 is what a zip lists too. It takes a small part of the time that parsing or decoding does."""
    checksum = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, _BYTES_AT_ONCE), b""):
            checksum = zlib.crc32(block, checksum)
        return file.tell(), checksum


def spelled(value: Any) -> str:
    """Text, numbers, None, and lists and mappings of them, as JSON that is the same for equal values."""
    return json.dumps(_plain(value), sort_keys=True)


def _plain(value: Any) -> Any:
    match value:
        case np.generic() | np.ndarray():
            return _plain(value.tolist())
        case None | str() | bool():
            return value
        case Integral():
            return int(value)
        case Real():  # to float32's digits, since `exp` and `pow` round differently from system to system
            number = float(value)
            return int(number) if number.is_integer() else float(f"{number:.7g}")
        case Mapping():
            return {str(_plain(key)): _plain(item) for key, item in value.items()}
        case list() | tuple() | range():
            return [_plain(item) for item in value]
    raise TypeError(f"{value!r} has no lasting spelling")


def _in_one_type(values: Array) -> Array:
    """Readers are free to choose the type that holds a number, and processors the bits of a NaN."""
    if values.dtype == np.uint8:
        return values
    values = values.astype("<f4" if values.dtype == np.float32 else "<f8")
    values[np.isnan(values)] = np.nan
    return narrowed(values)
