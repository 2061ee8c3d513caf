"""What each kind of v1 node stores after its name, by the file's version, as v2's attributes."""

from collections.abc import Callable
from math import prod
from typing import Any

from netsharp.cntk.model_files.cursor import Cursor
from netsharp.cntk.model_files.steps import ALL_AXES, ALL_STATIC_AXES, END_OF_AXES, MOST_AXES
from netsharp.graph.node import require

Attributes = dict[str, Any]

_PLANAR = 1
_SPECIAL_AXES: dict[int, int | str] = {0: ALL_STATIC_AXES, -1: ALL_AXES, -2: "sequence", -3: "batch"}


def _axis(number: int) -> int | str:
    """The file counts from 1."""
    return _SPECIAL_AXES.get(number, number - 1)


def _parameter(cursor: Cursor, version: int) -> Attributes:
    rate, shape, values = cursor.one("f"), cursor.shape(), cursor.matrix()
    require(values.size == prod(shape) > 0, f"a parameter of shape {shape} has {values.size:,} values")
    return {"is_constant": rate == 0, "value": values.reshape(shape[::-1])}


def _input(cursor: Cursor, version: int) -> Attributes:
    (rows, _), shape = cursor.several("QQ"), cursor.shape()
    if version >= 8 and cursor.count(1, "dynamic axes", "I"):
        cursor.text()
    cursor.several("f" * (version >= 10))
    return {"shape": shape if rows in (0, prod(shape)) else [rows], "has_batch_axis": True}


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
    """The rate was a setting of the trainer. Version 16 has a shorter seed where Windows wrote it."""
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
"""From version 7 a node begins with its precision."""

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
}
