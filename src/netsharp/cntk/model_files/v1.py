"""Parsing the v1 format, which BrainScript and NDL training wrote.

A file lists its nodes, then their operands, and then its groups of nodes. What a node stores depends on its
operation and on the file's version, and is read here into the attributes that v2 would give it.
"""

import re
import struct
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from netsharp.cntk.core.recurrence import DELAYS
from netsharp.cntk.model_files.saved_graph import (
    ALL_AXES,
    ALL_STATIC_AXES,
    END_OF_AXES,
    LOSSES,
    MOST_AXES,
    MOST_SAVED_NODES,
    SEQUENCE,
    SavedGraph,
    SavedNode,
    Unsupported,
    refuse_operations,
    unsupported,
)
from netsharp.cntk.ops.legacy import NAMES_IN_V2
from netsharp.graph import Array
from netsharp.graph.node import require
from netsharp.wording import quoted

_LONGEST_TEXT = 4096
_TEXT = re.compile(rb"((?:..){0,%d}?)\0\0" % _LONGEST_TEXT, re.DOTALL)
_CUT_SHORT = "it is cut short"


class Cursor:
    """Reads little-endian, unaligned values. It trusts no count until it has seen the bytes for it."""

    def __init__(self, content: bytes) -> None:
        self._content, self._at = memoryview(content), 0
        self.real = "f"
        """The format code of the present node's numbers."""

    def _take(self, size: int) -> memoryview:
        require(size <= len(self._content) - self._at, _CUT_SHORT)
        self._at += size
        return self._content[self._at - size : self._at]

    def several(self, codes: str) -> tuple[Any, ...]:
        """Read values by the format codes of `struct`."""
        return struct.unpack(f"<{codes}", self._take(struct.calcsize(f"<{codes}")))

    def one(self, code: str) -> Any:
        return self.several(code)[0]

    def count(self, most: int, what: str, code: str = "Q") -> int:
        count: int = self.one(code)
        require(count <= most, f"it claims {count:,} {what}, where the limit is {most:,}")
        return count

    def per_axis(self, count_code: str, code: str) -> list[Any]:
        return list(self.several(code * self.count(MOST_AXES, "axes", count_code)))

    def shape(self) -> list[int]:
        return self.per_axis("I", "I")

    def flags(self) -> list[bool]:
        return self.per_axis("Q", "?")

    def text(self) -> str:
        match = _TEXT.match(self._content, self._at)
        is_last = len(self._content) - self._at <= 2 * _LONGEST_TEXT
        require(bool(match), _CUT_SHORT if is_last else f"the name at byte {self._at:,} has no end")
        assert match
        self._at = match.end()
        return match[1].decode("utf-16-le", "replace")

    def is_at(self, *texts: str) -> bool:
        """Whether a text that begins in one of these ways comes next."""
        return bytes(self._content[self._at : self._at + 32]).startswith(
            tuple(text.encode("utf-16-le") for text in texts)
        )

    def require_more(self) -> None:
        require(len(self._content) - self._at >= 32, _CUT_SHORT)

    def expect(self, marker: str) -> None:
        at, found = self._at, self.text()
        require(found == marker, f"at byte {at:,} it has {quoted(found)} in the place of {quoted(marker)}")

    def matrix(self) -> Array:
        """Read a matrix as a flat array."""
        kind = self.one("c")
        if kind == b"s":
            unsupported("a sparse parameter")
        require(kind == b"d", f"no matrix starts at byte {self._at - 1:,}")
        self.expect("BMAT")
        width = self.one("Q")
        if width == 2:
            unsupported("half precision in the v1 format")
        require(width in (4, 8), f"a matrix has numbers of {width:,} bytes")
        self.text()
        _, rows, columns = self.several("iQQ")
        values = np.frombuffer(self._take(rows * columns * width), f"<f{width}")
        self.expect("EMAT")
        return values


Attributes = dict[str, Any]

_PLANAR = 1
_NO_SEQUENCE, _ANY_AXIS = "__noSequenceAxis", "WhereNodeAxis"
_SPECIAL_AXES: dict[int, int | str] = {0: ALL_STATIC_AXES, -1: ALL_AXES, -2: SEQUENCE, -3: "batch"}


def _axis(number: int) -> int | str:
    """Convert an axis of the file, which counts from 1."""
    return _SPECIAL_AXES.get(number, number - 1)


def _parameter(cursor: Cursor, version: int) -> Attributes:
    rate, shape, values = cursor.one("f"), cursor.shape(), cursor.matrix()
    require(values.size == prod(shape) > 0, f"a parameter of shape {shape} has {values.size:,} values")
    return {"is_constant": rate == 0, "value": values.reshape(shape[::-1])}


def _input(cursor: Cursor, version: int) -> Attributes:
    (rows, _), shape = cursor.several("QQ"), cursor.shape()
    axis = cursor.text() if version >= 8 and cursor.count(1, "dynamic axes", "I") else ""
    cursor.several("f" * (version >= 10))
    name = "defaultDynamicAxis" if axis in ("", "*") else axis
    return {
        "shape": shape if rows in (0, prod(shape)) else [rows],
        "axes": ["batch"] if axis.startswith(_NO_SEQUENCE) else [f"{SEQUENCE} {name}", "batch"],
    }


def _delay(cursor: Cursor, version: int) -> Attributes:
    steps, shape = cursor.one("i"), cursor.shape() if version > 3 else cursor.several("QQ")[:1]
    return {"offset": steps, "shape": list(shape), "axes": ["batch"], "initial": cursor.one(cursor.real)}


def _where(cursor: Cursor, version: int) -> Attributes:
    """Only files that Python saved say whether the steps that are picked are still a sequence."""
    axis = cursor.text() if version >= 11 else _ANY_AXIS
    return {} if axis.startswith(_ANY_AXIS) else {"keeps_sequence": not axis.startswith(_NO_SEQUENCE)}


def _rnn_stack(cursor: Cursor, version: int) -> Attributes:
    require(version >= 14, "its OptimizedRNNStack is from before CNTK 1.7")
    (both_ways, layers, size), cell = cursor.several("QQQ"), cursor.text()
    sizes = {"bidirectional": bool(both_ways), "numLayers": layers, "hiddenSize": size}
    return sizes | {"recurrentOp": cell, "axis": cursor.one("i")}


def _statistic(cursor: Cursor, version: int) -> Attributes:
    is_computed, values = cursor.one("?"), cursor.matrix()
    return {"is_constant": True, "value": values if is_computed and values.size else None}


def _times(cursor: Cursor, version: int) -> Attributes:
    return {"outputRank": cursor.one("Q"), "inferInputRankToMap": cursor.one("i") if version >= 12 else -1}


def _pooling(cursor: Cursor, version: int) -> Attributes:
    kernel, maps, strides = cursor.shape(), cursor.shape(), cursor.shape()
    windows = {"sharing": cursor.flags(), "autoPadding": cursor.flags()}
    pads = {"lowerPad": cursor.shape(), "upperPad": cursor.shape()}
    kind, layout, _ = cursor.several("iiQ")
    return {
        **windows,
        **pads,
        **dict.fromkeys(("kernelShape", "poolingWindowShape", "unpoolingWindowShape"), kernel),
        "mapCount": prod(maps),
        "strides": strides,
        "poolingType": kind - 1,
        "is_planar": layout == _PLANAR,
        "transpose": version >= 9 and cursor.one("?"),
        "outputShape": cursor.shape() if version >= 20 else [0],
        "ceilOutDim": version >= 21 and cursor.one("?"),
        "includePad": version >= 23 and cursor.one("?"),
    }


def _convolution(cursor: Cursor, version: int) -> Attributes:
    if version < 5:
        width, height, across, down, maps, layout, is_padded, _ = cursor.several("QQQQII?Q")
        sizes = {"kernelShape": [width, height], "strides": [across, down], "mapCount": maps}
        return sizes | {"autoPadding": [is_padded], "is_planar": layout == _PLANAR}
    attributes = _pooling(cursor, version)
    if cursor.one("?"):  # the oldest style, whose entries for the channel axis are not to be trusted
        attributes |= {key: attributes[key][:2] for key in ("kernelShape", "strides", "autoPadding")}
    return attributes | {"dilation": cursor.shape() if version >= 18 else [1]}


def _plain_pooling(kind: int) -> Callable[[Cursor, int], Attributes]:
    def read(cursor: Cursor, version: int) -> Attributes:
        width, layout, height, *strides = cursor.several("IIQQQ")
        window = {"poolingWindowShape": [width, height], "strides": strides}
        return window | {"poolingType": kind, "is_planar": layout == _PLANAR}

    return read


def _batch_normalization(cursor: Cursor, version: int) -> Attributes:
    blend = 0.0
    if version < 6:
        revision, _, _, is_spatial, constant, layout, count = cursor.several("ii??diQ")
        require(revision >= 0x10002, "its batch normalisation is from before 2016")
        constant = constant if revision >= 0x10004 else 5000.0  # before that, it was a factor
        epsilon, _ = cursor.several("d?") if revision >= 0x10003 else (1e-5, True)
    else:
        codes = "?ddi?d?" if version == 19 else "?ddiQd?"
        is_spatial, constant, blend, layout, count, epsilon, _ = cursor.several(codes)
    return {
        "spatial": is_spatial,
        "normalizationTimeConstant": constant,
        "blendTimeConstant": blend,
        "epsilon": epsilon,
        "is_planar": layout == _PLANAR or not is_spatial,
        "has_inverse_deviation": version < 13,
        # Minibatches were counted at first. CNTK takes each for 16 samples.
        "samples_seen": int(count) * (16 if version < 13 else 1),
    }


def _dropout(cursor: Cursor, version: int) -> Attributes:
    """Skip the seed, which Windows wrote shorter in version 16. The rate was a setting of the trainer."""
    if version >= 16:
        cursor.several("IQ")
        cursor.several("" if version == 16 and cursor.is_at(*NODE_STARTS) else "I")
    return {"dropoutRate": 0.0}


def _transposition(cursor: Cursor, version: int) -> Attributes:
    first, second = cursor.several("ii")
    if first == second == 0:
        return {"axisVec": cursor.per_axis("Q", "q")}
    return {"axis1": first - 1, "axis2": second - 1}


def _reshape(cursor: Cursor, version: int) -> Attributes:
    (begin, end), shape = cursor.several("ii"), cursor.shape()
    return {
        "newShape": [size or -1 for size in shape],
        "beginAxis": max(0, begin - 1),
        "endAxis": end - 1 if end > 0 else END_OF_AXES,
    }


def _slice(cursor: Cursor, version: int) -> Attributes:
    count = cursor.count(MOST_AXES, "axes", "I") if version >= 22 else 1
    spans = [(*cursor.several("qqi"), cursor.one("i") if version >= 27 else 1) for _ in range(count)]
    return {
        "axisVec": [_axis(axis) for _, _, axis, _ in spans],
        "beginIndexVec": [begin for begin, *_ in spans],
        "endIndexVec": [begin + length for begin, length, *_ in spans],
        "sliceStridesVec": [stride for *_, stride in spans],
    }


def _reduction(cursor: Cursor, version: int) -> Attributes:
    axes = cursor.per_axis("I", "i") if version >= 27 else [cursor.one("i")]
    return {
        "axisVec": list(map(_axis, axes)),
        "reductionOpName": cursor.text(),
        "reductionKeepDimensions": version < 24 or cursor.one("?"),
    }


def _region_pooling(cursor: Cursor, version: int) -> Attributes:
    shape = {"roiOutputShape": cursor.shape()}
    if version < 26:
        return shape
    return shape | {"poolingType": cursor.one("i") - 1, "spatialScale": cursor.one("d")}


def _crop(cursor: Cursor, version: int) -> Attributes:
    offsets = cursor.several("dd")
    return {"offset": [int(offset) for offset in offsets]} if all(abs(x) < 2**31 for x in offsets) else {}


NODE_STARTS = ("float", "double", "half", "ENodeList")
"""The texts that can follow a node. From version 7, a node begins with its precision."""

READERS: dict[str, Callable[[Cursor, int], Attributes]] = {
    "LearnableParameter": _parameter,
    "InputValue": _input,
    "SparseInputValue": _input,
    "Mean": _statistic,
    "InvStdDev": _statistic,
    "Times": _times,
    "TransposeTimes": _times,
    "Convolution": _convolution,
    "Pooling": _pooling,
    "MaxUnpooling": _pooling,
    "MaxPooling": _plain_pooling(0),
    "AveragePooling": _plain_pooling(1),
    "ROIPooling": _region_pooling,
    "BatchNormalization": _batch_normalization,
    "Dropout": _dropout,
    "TransposeDimensions": _transposition,
    "Reshape": _reshape,
    "Slice": _slice,
    "RowStack": lambda cursor, version: {"axis": _axis(cursor.one("i"))},
    "ReduceElements": _reduction,
    "SumColumnElements": lambda cursor, version: {"axis": 0, "reductionOpName": "Sum"},
    "Crop": _crop,
    "PastValue": _delay,
    "FutureValue": _delay,
    "Where": _where,
    "OptimizedRNNStack": _rnn_stack,
    "ToSequence": lambda cursor, version: {"axis name": cursor.text()},
    "UnpackSequence": lambda cursor, version: {
        "sequenceUnpackPaddingValue": cursor.several(f"{cursor.real}?")[0]
    },
}


_VERSIONS = range(3, 32)
_NAMES_IN_V2 = {
    **dict.fromkeys(("InputValue", "SparseInputValue"), "Input"),
    **dict.fromkeys(("LearnableParameter", "Mean", "InvStdDev"), "Parameter"),
    **dict.fromkeys(("MaxPooling", "AveragePooling"), "Pooling"),
    **NAMES_IN_V2,
    "TransposeDimensions": "TransposeAxes",
    "RowStack": "Splice",
    "SumElements": "SumAll",
    "SumColumnElements": "ReduceElements",
    "MaxUnpooling": "Unpooling",
    "SquareError": "SquaredError",
    "ErrorPrediction": "ClassificationError",
}
_SAVED_IN_PART = ("Padding", "OneHot", "TopK", "ConstantOp", "RandomDistribution")
_ONLY_IN_V2 = ("Input", "Placeholder", "Parameter", "Constant", "Block")
"""Nodes of these kinds have attributes that a v1 node of the same name would lack."""
_NAME_FROM_V2 = re.compile(r"__v2libuid__.*?__v2libname__")


def read_v1(content: bytes) -> SavedGraph:
    cursor = Cursor(content)
    cursor.expect("BCN")
    version = _version(cursor)
    count = cursor.count(MOST_SAVED_NODES, "nodes")
    cursor.expect("BNodeList")
    nodes = dict(_node(cursor, version) for _ in range(count))
    require(len(nodes) == count, "two of its nodes have one name")
    cursor.expect("ENodeList")
    cursor.expect("BRelation")
    for _ in range(count):
        uid, operands = cursor.text(), _names(cursor, nodes)
        require(uid in nodes, f"it refers to {quoted(uid)}, which is not in it")
        nodes[uid].operands = operands
    cursor.expect("ERelation")
    groups = _groups(cursor, nodes)
    cursor.expect("ECN")

    used = {uid for node in nodes.values() for uid in node.operands}
    for node in nodes.values():
        _put_in_v2_order(node, nodes)
    ends = [uid for uid, node in nodes.items() if node.operands and uid not in used]
    return SavedGraph(nodes, list(dict.fromkeys([*groups.get("OutputNodes", ()), *ends])), groups)


def _version(cursor: Cursor) -> int:
    version = 1
    if not cursor.is_at("BVersion"):
        cursor.require_more()
    else:
        cursor.expect("BVersion")
        version = cursor.one("Q")
        cursor.expect("EVersion")
    if version not in _VERSIONS:
        raise Unsupported(
            f"has version {version} of CNTK's v1 format, and netsharp reads {_VERSIONS[0]} to {_VERSIONS[-1]}"
        )
    return version


def _node(cursor: Cursor, version: int) -> tuple[str, SavedNode]:
    if version >= 7:
        precision = cursor.text()
        require(precision.startswith(NODE_STARTS[:-1]), f"a node has the precision {quoted(precision)}")
        cursor.real = "d" if precision == "double" else "f"
    op, uid = cursor.text(), cursor.text()
    attributes = READERS[op](cursor, version) if op in READERS else {}
    if op not in READERS and not _is_next_node(cursor, version):
        cursor.require_more()
        refuse_operations([op])  # nodes have no lengths, so what this one stores cannot be skipped
    require(op not in _ONLY_IN_V2, f"no node of the v1 format has the operation {quoted(op)}")
    if op in _SAVED_IN_PART:
        unsupported(f"the operation {quoted(op)} in the v1 format", "CNTK saves its settings only in v2")
    kind = "Constant" if attributes.get("is_constant") else _NAMES_IN_V2.get(op, op)
    declared = attributes if op in DELAYS else None
    return uid, SavedNode(kind, (), _NAME_FROM_V2.sub("", uid), attributes, declared=declared)


def _is_next_node(cursor: Cursor, version: int) -> bool:
    """Whether a node starts here. Before version 7, one begins with its operation's name."""
    return cursor.is_at(*NODE_STARTS if version >= 7 else map(chr, range(ord("A"), ord("Z") + 1)))


def _names(cursor: Cursor, nodes: dict[str, SavedNode]) -> list[str]:
    names = [cursor.text() for _ in range(cursor.count(MOST_SAVED_NODES, "operands"))]
    unknown = next((name for name in names if name not in nodes), None)
    require(unknown is None, f"it refers to {quoted(unknown or '')}, which is not in it")
    return names


def _groups(cursor: Cursor, nodes: dict[str, SavedNode]) -> dict[str, list[str]]:
    cursor.expect("BRootNodes")
    groups = {}
    while (marker := cursor.text()) != "ERootNodes":
        require(marker.startswith("B"), f"{quoted(marker)} starts no group of nodes")
        groups[marker[1:].replace("Criteria", "Criterion")] = _names(cursor, nodes)
        cursor.expect(f"E{marker[1:]}")
    return groups


def _put_in_v2_order(node: SavedNode, nodes: dict[str, SavedNode]) -> None:
    """Reorder a node's operands where the two formats list them differently."""
    operands = list(node.operands)
    if node.op in LOSSES:  # the labels come first
        node.compared = operands[:2] = operands[:2][::-1]
    elif node.op in ("OptimizedRNNStack", "GatherPacked", "ScatterPacked"):
        operands.reverse()
    elif node.op == "OutputMultiplexer" and operands and nodes[operands[0]].op == "UnpackSequence":
        unpacking = nodes[operands[0]]  # whose only further output is its mask
        node.op, node.attributes = unpacking.op, {**unpacking.attributes, "output": 1}
        operands = list(unpacking.operands)
    elif node.op == "Clip":
        operands = operands[2:] + operands[:2]
    elif node.op == "Constant" and operands:  # a statistic of its operand, stored flat
        shape, value = nodes[operands[0]].attributes.get("shape"), node.attributes["value"]
        if shape and value is not None and prod(shape) == value.size:
            node.attributes = {"value": value.reshape(shape[::-1])}
        operands = []
    node.operands = operands
