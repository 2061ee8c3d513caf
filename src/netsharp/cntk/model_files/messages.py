"""The protobuf message of a v2 file, as plain dictionaries, lists, tuples for shapes, and arrays."""

from functools import cache
from math import prod
from typing import Any

import numpy as np

from netsharp.cntk.model_files.steps import MOST_AXES
from netsharp.errors import NetsharpError, ShapeError, needs_extra
from netsharp.graph import Array
from netsharp.graph.node import require

_LARGE = (0x636E746B).to_bytes(4, "little")
"""Starts a file of over 2 GiB. Then come the message's length, the message, and the arrays' values."""
_MOST_VALUES = 3_000_000
"""Outside arrays. An operation with its weights takes about 60."""

_MESSAGES = {
    "Dictionary": {2: "entries Entry*"},
    "Entry": {1: "key bytes", 2: "value Value"},
    "Value": {
        3: "bool bool",
        4: "int int32",
        5: "size int64",
        6: "float float",
        7: "double double",
        8: "text bytes",
        9: "shape Shape",
        10: "axis Axis",
        11: "list List",
        12: "dictionary Dictionary",
        13: "array Array",
    },
    "List": {1: "items Value*"},
    "Shape": {1: "sizes int64*"},
    "Axis": {1: "index int32", 2: "name bytes", 3: "is_ordered bool"},
    "Array": {1: "type int32", 2: "storage int32", 3: "shape Shape", 4: "floats Packed", 5: "doubles Packed"},
    "Packed": {1: "content bytes"},  # packed numbers have the wire form of bytes, which NumPy takes whole
}
"""By number, the name and the type of each field that is read. A star marks a repeated one."""
_FLOAT, _DOUBLE, _HALF = 1, 2, 4
_DYNAMIC_AXIS = 2**31 - 1


@cache
def _dictionary_class() -> Any:
    try:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    except ModuleNotFoundError:
        raise NetsharpError(needs_extra("reading CNTK's v2 files", "cntk")) from None

    file = descriptor_pb2.FileDescriptorProto(name="cntk.proto", syntax="proto3")
    for title, fields in _MESSAGES.items():
        message = file.message_type.add(name=title)
        for number, declaration in fields.items():
            name, kind = declaration.removesuffix("*").split()
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if declaration.endswith("*") else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if title == "Value":
                field.oneof_index = 0
        if title == "Value":
            message.oneof_decl.add(name="payload")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Dictionary"))


def read_dictionary(content: bytes) -> dict[str, Any]:
    """An axis becomes its index, or else "batch" or "sequence". Arrays are in Python's axis order."""
    message, body, rest = _dictionary_class()(), memoryview(content), memoryview(b"")
    from google.protobuf.message import DecodeError

    if content.startswith(_LARGE):
        end = 8 + int.from_bytes(content[4:8], "little")
        body, rest = body[8:end], body[end:]
    try:
        message.ParseFromString(body)  # it also bounds the nesting
    except DecodeError:
        raise ShapeError("it is cut short, or is not a sound protobuf message") from None
    return _Converter(rest).dictionary(message)


class _Converter:
    def __init__(self, rest: memoryview) -> None:
        self._rest, self._count = rest, 0

    def dictionary(self, message: Any) -> dict[str, Any]:
        return {_text(entry.key): self._value(entry.value) for entry in self._counted(message.entries)}

    def _counted(self, items: Any) -> Any:
        self._count += len(items)
        require(self._count <= _MOST_VALUES, f"it describes its network in more than {_MOST_VALUES:,} values")
        return items

    def _value(self, message: Any) -> Any:
        kind = message.WhichOneof("payload")
        payload = kind and getattr(message, kind)
        match kind:
            case "text":
                return _text(payload)
            case "shape":
                return tuple(self._counted(payload.sizes))
            case "axis" if payload.index == _DYNAMIC_AXIS:
                return "sequence" if payload.is_ordered else "batch"
            case "axis":
                return payload.index
            case "list":
                return [self._value(item) for item in self._counted(payload.items)]
            case "dictionary":
                return self.dictionary(payload)
            case "array":
                return self._array(payload)
        return payload

    def _array(self, message: Any) -> Array | None:
        """None for what is sparse, quantised or of unknown shape."""
        shape = tuple(self._counted(message.shape.sizes))[::-1]
        if message.storage or message.type not in (_FLOAT, _DOUBLE, _HALF) or min(shape, default=1) < 1:
            return None
        require(len(shape) <= MOST_AXES, f"an array has more than {MOST_AXES} axes")
        packed, dtype = (message.doubles, "<f8") if message.type == _DOUBLE else (message.floats, "<f4")
        content, size = packed.content, prod(shape) * np.dtype(dtype).itemsize
        if not content:
            content, self._rest = self._rest[:size], self._rest[size:]
        require(len(content) == size, f"an array of shape {shape} has {len(content):,} bytes")
        return np.frombuffer(content, dtype).reshape(shape)


def _text(content: bytes) -> str:
    """Early releases wrote names in the system's own encoding."""
    return content.decode(errors="replace")
