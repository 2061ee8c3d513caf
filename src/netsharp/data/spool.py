"""Keeping whole data sets in temporary files, for a process that will train on only a share of one."""

import mmap
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod
from typing import IO
from weakref import WeakSet

import numpy as np
from numpy.typing import DTypeLike

from netsharp.errors import NetsharpError
from netsharp.graph.node import Array, Shape

_is_spooling = ContextVar("is_spooling", default=False)
_mapped: WeakSet[mmap.mmap] = WeakSet()
_ZEROS = bytes(1 << 20)


@contextmanager
def spooling() -> Iterator[None]:
    """Within this block, data sets are kept in mapped temporary files and not in memory."""
    token = _is_spooling.set(True)
    try:
        yield
    finally:
        _is_spooling.reset(token)


class Buffer:
    """A buffer of bytes that grows at its end without a second copy."""

    def __init__(self) -> None:
        self._memory = bytearray()
        self._file: IO[bytes] | None = tempfile.TemporaryFile() if _is_spooling.get() else None  # noqa: SIM115

    def extend(self, more: memoryview) -> None:
        if self._file is None:
            self._memory += more
            return
        try:
            self._file.write(more)
            self._file.flush()
        except OSError as error:
            raise NetsharpError(
                f"cannot keep the data in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR to a folder "
                "with more room"
            ) from error

    def array(self, dtype: DTypeLike) -> Array:
        if self._file is None or not self._file.seek(0, os.SEEK_END):
            return np.frombuffer(self._memory, dtype)
        _mapped.add(mapping := mmap.mmap(self._file.fileno(), 0))
        return np.frombuffer(mapping, dtype)

    def __del__(self) -> None:
        if self._file:
            self._file.close()


def allocate(shape: Shape, dtype: DTypeLike) -> Array:
    """Allocate zeros to hold a data set's features, in a temporary file while spooling."""
    if not _is_spooling.get():
        return np.zeros(shape, dtype)
    # Written out, because a full disk behind a mapping would end the process without a word.
    room, size = Buffer(), prod(shape) * np.dtype(dtype).itemsize
    for start in range(0, size, len(_ZEROS)):
        room.extend(memoryview(_ZEROS)[: size - start])
    return room.array(dtype).reshape(shape)


def stacked(parts: list[Array], dtype: DTypeLike | None = None) -> Array:
    """Concatenate rows into an array from `allocate`."""
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return np.concatenate(parts, out=allocate(shape, dtype or np.result_type(*parts)))


def spooled(features: Array) -> Array:
    """Move features to a temporary file while spooling, for a reader that had to hold them in memory."""
    return stacked([features]) if _is_spooling.get() else features


def release() -> None:
    """Give back the memory that reading the files has taken. They are read again when they are next used."""
    if sys.platform != "win32":
        for mapping in _mapped:
            mapping.madvise(mmap.MADV_DONTNEED)
