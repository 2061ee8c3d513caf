"""Writes CNTK's formats, for old versions and for faults. It keeps to Python 3.6, as recording.py does."""

import struct

import numpy as np
from cntk_programs import numbers

_GROUPS = ("FeatureNodes", "LabelNodes", "CriterionNodes", "EvalNodes", "OutputNodes")


def pack(codes, *values):
    return struct.pack("<" + codes, *values)


def text(*words):
    return "".join(word + "\0" for word in words).encode("utf-16-le")


def shape(*sizes):
    return pack("I" * (1 + len(sizes)), len(sizes), *sizes)


def matrix(values):
    header = (
        pack("Q", 4) + text("unnamed") + pack("iQQ", 0, values.shape[-1], values.size // values.shape[-1])
    )
    return b"d" + text("BMAT") + header + values.astype("<f4").tobytes() + text("EMAT")


def parameter(name, *sizes, rate=1):
    """A node: its operation, name, payload and operands. A constant is positive."""
    values = numbers(sizes[::-1], len(name)) / 2
    return (
        "LearnableParameter",
        name,
        pack("f", rate) + shape(*sizes) + matrix(values if rate else values**2 + 0.5),
    )


def data(version, name, *sizes):
    axis = pack("I", 1) + text("") if version >= 8 else b""
    return "InputValue", name, pack("QQ", 0, 0) + shape(*sizes) + axis + pack("f", 0) * (version >= 10)


def v1_file(version, *nodes, **groups):
    def names(listed):
        return pack("Q", len(listed)) + text(*listed)

    groups = {group: groups.get(group, ()) for group in _GROUPS}
    return b"".join(
        [
            text("BCN", "BVersion"),
            pack("Q", version),
            text("EVersion"),
            pack("Q", len(nodes)),
            text("BNodeList"),
        ]
        + [text("float") * (version >= 7) + text(op, name) + payload for op, name, payload, *_ in nodes]
        + [text("ENodeList", "BRelation")]
        + [text(name) + names(operands) for _, name, _, *operands in nodes]
        + [text("ERelation", "BRootNodes")]
        + [text("B" + group) + names(listed) + text("E" + group) for group, listed in groups.items()]
        + [text("ERootNodes", "ECN")]
    )


def _varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number >> 7)


def field(number, content):
    if isinstance(content, bytes):
        return _varint(number * 8 + 2) + _varint(len(content)) + content
    return _varint(number * 8) + _varint(int(content))


def _shape(sizes):
    return field(1, b"".join(map(_varint, sizes)))


def _value(value):
    if isinstance(value, np.ndarray):
        values = field(4, field(1, value.astype("<f4").tobytes()))
        return field(13, field(1, 1) + field(3, _shape(value.shape[::-1])) + values)
    encoders = {
        type(None): lambda: b"",
        bool: lambda: field(3, value),
        int: lambda: field(5, value),
        float: lambda: b"\x39" + pack("d", value),
        str: lambda: field(8, value.encode()),
        tuple: lambda: field(9, _shape(value)),
        list: lambda: field(11, b"".join(field(1, _value(item)) for item in value)),
        dict: lambda: field(12, dictionary(value)),
    }
    return encoders[type(value)]()


def dictionary(entries):
    pairs = (field(1, key.encode()) + field(2, _value(value)) for key, value in entries.items())
    return field(1, 2) + b"".join(field(2, pair) for pair in pairs)


def v2_file(sizes, *functions):
    """Of an input "x". A function is its code, its operands and its attributes, and gives "N_Output_0"."""
    x = {"uid": "x", "kind": 0, "shape": sizes, "dynamic_axis": ["batch"]}
    listed = [
        {"uid": str(number), "op": op, "inputs": operands, "attributes": attributes}
        for number, (op, operands, attributes) in enumerate(functions)
    ]
    root = listed[-1]["uid"]
    return dictionary(
        {"type": "CompositeFunction", "root": root, "inputs": [x], "primitive_functions": listed}
    )
