"""The types of a value's elements."""

from enum import StrEnum

from netsharp.errors import ShapeError


class DType(StrEnum):
    """An element type. It equals its name, which is also NumPy's, so `"float32"` can stand for one."""

    size: int
    """The bytes that one element takes in memory."""

    FLOAT32 = "float32", 4
    INT32 = "int32", 4
    UINT8 = "uint8", 1
    BOOL = "bool", 1

    def __new__(cls, name: str, size: int) -> "DType":
        dtype = str.__new__(cls, name)
        dtype._value_, dtype.size = name, size
        return dtype

    def __repr__(self) -> str:
        return repr(self.value)


_BY_NAME = {dtype.value: dtype for dtype in DType}


def as_dtype(name: str) -> DType:
    if name not in _BY_NAME:
        raise ShapeError(f"the type must be one of {', '.join(DType)}, not {name!r:.60}")
    return _BY_NAME[name]
