"""The types of a value's elements."""

from enum import StrEnum, auto

import numpy as np

from netsharp.errors import ShapeError
from netsharp.forking import cached_property


class DType(StrEnum):
    """An element type. It equals its name, which is also NumPy's, so `"float32"` can stand for one."""

    FLOAT32 = auto()
    INT32 = auto()
    UINT8 = auto()
    BOOL = auto()

    @cached_property
    def size(self) -> int:
        """The bytes that one element takes in memory."""
        return np.dtype(self).itemsize

    def __repr__(self) -> str:
        return repr(self.value)


_BY_NAME = {dtype.value: dtype for dtype in DType}


def as_dtype(name: str) -> DType:
    if name not in _BY_NAME:
        raise ShapeError(f"the type must be one of {', '.join(DType)}, not {name!r:.60}")
    return _BY_NAME[name]
