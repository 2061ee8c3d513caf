"""Parsing the v2 format, which Python, C# and C++ programs saved as nested dictionaries in protobuf."""

from functools import cache
from math import prod
from typing import Any

import numpy as np

from netsharp.cntk.model_files.saved_graph import (
    ALIAS,
    LOSSES,
    MOST_AXES,
    MOST_SAVED_NODES,
    SEQUENCE,
    Fields,
    SavedGraph,
    SavedNode,
    Unsupported,
    is_sequence_axis,
)
from netsharp.errors import NetsharpError, ShapeError, needs_extra
from netsharp.graph import Array
from netsharp.graph.node import require
from netsharp.wording import quoted

_LARGE = (0x636E746B).to_bytes(4, "little")
"""These bytes start a file of over 2 GiB. Then come the message's length, the message, and the arrays."""
_MOST_VALUES = 3_000_000
"""The most values outside arrays. An operation with its weights takes about 60."""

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
"""The name and the type of each field that is read, by its number. A star marks a repeated field."""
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
    """Decode the message into dictionaries, lists, tuples for shapes, and arrays in Python's order.

    An axis becomes its index, or else "batch", or "sequence" and its name.
    """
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
                return f"{SEQUENCE} {_text(payload.name)}" if payload.is_ordered else "batch"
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
        """Decode an array, or give None if it is sparse, quantised or of unknown shape."""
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
    """Decode a name leniently, because early releases wrote names in the system's own encoding."""
    return content.decode(errors="replace")


_OPERATIONS = """
Negate Sigmoid Tanh ReLU Exp Log Sqrt Floor Abs Reciprocal
Softmax Hardmax TransposeAxes Where Slice Dropout Reshape Pooling SumAll Plus
Minus ElementTimes Equal NotEqual Less LessEqual Greater GreaterEqual PackedIndex GatherPacked
ScatterPacked Times TransposeTimes Convolution SquaredError
CrossEntropyWithSoftmax ClassificationError PastValue FutureValue ReduceElements
BatchNormalization Clip Select Splice Combine
RandomSample RandomSampleInclusionFrequency ROIPooling Logistic OptimizedRNNStack
ReconcileDynamicAxis LogSoftmax LogPlus CosDistance Sin Cos Pass Block Unpooling LambdaRank
NDCG EditDistanceError NoOp LabelsToGraph StopGradient
ELU ForwardBackward CosDistanceWithNegativeSamples OneHot Pow
ToSequence ToSequenceLike UnpackSequence Assign Gather StableSigmoid RandomDistribution Sinh Cosh UnpackBatch
ToBatch Asin Acos Pad Crop Atanh Asinh TopK Squeeze ConstantOp
LatticeSequenceWithSoftmax Cast EyeLikeOp CustomProxyOp StraightThrough Tan Atan
""".split()  # noqa: SIM905
"""The operations in the order of their codes."""
_LEAVES = {0: "Input", 2: "Parameter", 3: "Constant", 4: "Placeholder"}
_MOST_NESTING = 64
_OUTPUT = "_Output_"
_BODY = "block_function_composite"


def read_v2(content: bytes) -> SavedGraph:
    top = Fields(read_dictionary(content))
    if "Learners" in top:
        raise Unsupported("holds a trainer's state and no network; that is in the file without .ckp")
    require(top.one("type", str) == "CompositeFunction", "it holds no network")
    functions, leaves = (_by_uid(top, key) for key in ("primitive_functions", "inputs"))
    # An output that is used before its function is listed has a placeholder of the same uid.
    nodes = {uid: _leaf(x) for uid, x in leaves.items() if uid.rpartition(_OUTPUT)[0] not in functions}
    for function in functions.values():
        if _operation(function) == "Block":
            inner, outer = (
                function.several(f"{_BODY}_arguments_map_{key}", str) for key in ("keys", "values")
            )
            require(len(inner) == len(outer), "a block has not one value for each argument")
            nodes |= {
                placeholder: SavedNode(ALIAS, [uid]) for placeholder, uid in zip(inner, outer, strict=True)
            }

    root = top.one("root", str)
    outputs = [f"{root}{_OUTPUT}{index}" for index in range(_output_count(root, functions))]
    pending, seen = list(outputs), set()
    while pending:
        if (uid := pending.pop()) not in seen:
            seen.add(uid)
            require(len(seen) <= MOST_SAVED_NODES, f"it has more than {MOST_SAVED_NODES:,} nodes")
            if uid not in nodes:
                nodes[uid] = _output(uid, functions)
                nodes[uid].declared = _leaf(leaves[uid]).attributes if uid in leaves else None
            pending += [*nodes[uid].operands, *nodes[uid].compared]
    return SavedGraph(nodes, outputs)


def _by_uid(top: Fields, key: str) -> dict[str, Fields]:
    return {entry.one("uid", str): entry for entry in map(Fields, top.several(key, dict))}


def _leaf(variable: Fields) -> SavedNode:
    kind = variable.one("kind", int)
    require(kind in _LEAVES, f"there is no variable of kind {kind}")
    attributes = {
        "shape": variable.per_axis("shape", int),
        "axes": variable.several("dynamic_axis", str, int),
        "value": variable.raw("value"),
    }
    return SavedNode(_LEAVES[kind], (), variable.one("name", str, default=""), attributes)


def _operation(function: Fields) -> str:
    if "op" not in function:
        return "UserFunction"
    code = function.one("op", int)
    return _OPERATIONS[code] if 0 <= code < len(_OPERATIONS) else f"number {code}"


def _function(uid: str, functions: dict[str, Fields]) -> Fields:
    require(uid in functions, f"it refers to {quoted(uid)}, which is not in it")
    return functions[uid]


def _last_of(block: Fields) -> Any:
    return Fields(block.one(_BODY, dict)).one("root", str)


def _output_count(root: str, functions: dict[str, Fields]) -> int:
    function, depth = _function(root, functions), 0
    while (op := _operation(function)) == "Block":
        function, depth = _function(_last_of(function), functions), depth + 1
        require(depth <= _MOST_NESTING, f"a block contains itself, or more than {_MOST_NESTING} levels")
    return len(function.several("inputs", str)) if op == ALIAS else 2 if op == "TopK" else 1


def _output(uid: str, functions: dict[str, Fields]) -> SavedNode:
    owner, _, digits = uid.rpartition(_OUTPUT)
    function = _function(owner or uid, functions)
    require(digits.isdecimal() and len(digits) < 9, f"{quoted(uid)} is not the name of an output")
    op, index, operands = _operation(function), int(digits), function.several("inputs", str)
    name = function.one("name", str, default="")
    if op == ALIAS:
        require(index < len(operands), f"it refers to {quoted(uid)}, which is not in it")
        return SavedNode(ALIAS, [operands[index]])
    if op == "Block":
        layer = function.one("block_function_op_name", str)
        arguments = function.several(f"{_BODY}_arguments_map_values", str)
        own = operands if _output_count(owner, functions) == 1 else []  # one of several may need fewer
        body, attributes = f"{_last_of(function)}{_OUTPUT}{index}", {"layer": layer, "arguments": arguments}
        return SavedNode(op, [*own, body], name, attributes, arguments if layer in LOSSES else ())
    attributes = function.one("attributes", dict, default={}) | {"output": index}
    if op == "Where":
        axes = Fields(attributes).several("newDynamicAxes", str, int, default=[SEQUENCE])
        attributes["keeps_sequence"] = any(map(is_sequence_axis, axes))
    return SavedNode(op, operands, name, attributes, operands[:2] if op in LOSSES else ())
