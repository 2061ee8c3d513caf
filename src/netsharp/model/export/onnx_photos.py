"""ONNX operators that turn RGB bytes of any size into a model's features, exactly as `data.photos` does.

ONNX's Resize doesn't smooth before opset 18, and never rounds as Pillow does. So this is Pillow's integer
arithmetic: a triangle of weights with 22 bits, along the width and then the height, each time to bytes.
"""

from math import prod

import numpy as np

from netsharp.backends.onnx.functions import cast, clip, elementwise
from netsharp.backends.onnx.layout import concat, reshape, size_of, take, transpose
from netsharp.backends.onnx.values import Value, apply, constant, input_value, integers
from netsharp.data.photos.pixels import GREY_BITS, GREY_SHARES, WEIGHT_BITS
from netsharp.data.schema import ImageFormat
from netsharp.graph import BATCH
from netsharp.model.tensors import INPUT

_WHOLE = 2**WEIGHT_BITS
"""A weight of 1, in the filter's fixed-point arithmetic."""
_BYTE_PLACES = [[1], [2**8], [2**16]]


def photo_input(image: ImageFormat) -> tuple[Value, Value]:
    """Gives the input, and the features that are made from it."""
    photos = input_value(INPUT, (BATCH, "height", "width", 3), np.uint8)
    shape = (BATCH, image.height, image.width, image.channels)
    fits = [elementwise("Equal", size_of(photos, axis), shape[axis], dtype=bool) for axis in (1, 2)]
    pixels = apply(
        "If",
        elementwise("And", *fits),
        shape=shape,
        dtype=np.uint8,
        then_branch=reshape(_coloured(photos, image), shape),
        else_branch=_resized(_coloured(photos, image), image),
    ).named("resize")
    ordered = pixels if image.channels_last else transpose(pixels, (0, 3, 1, 2))
    return photos, reshape(cast(ordered, np.float32), (BATCH, prod(image.shape)))


def _coloured(photos: Value, image: ImageFormat) -> Value:
    if image.channels == 3:
        return photos
    shares = constant(np.array(GREY_SHARES)[:, None] / 2**GREY_BITS, np.float32)  # exact in float32
    grey = apply("MatMul", cast(photos, np.float32), shares, shape=(*photos.shape[:3], 1))
    return cast(elementwise("Add", grey, 0.5), np.uint8)


def _resized(photos: Value, image: ImageFormat) -> Value:
    """Resize in two passes. Each has its axis in front, so that it reads and sums long runs of bytes."""
    height, width, rest = size_of(photos, [1]), size_of(photos, [2]), integers([-1])
    rows = apply("Flatten", photos, shape=("rows", "bytes in a row"), axis=2)
    columns = apply("Reshape", transpose(rows, (1, 0)), concat([width, rest], 0), shape=("width", "column"))
    narrow = _stretched(columns, image.width)
    lines = apply("Reshape", narrow, concat([rest, height], 0), shape=("row", "height"))
    small = _stretched(transpose(lines, (1, 0)), image.height)
    return transpose(reshape(small, (image.height, image.width, image.channels, BATCH)), (3, 0, 1, 2))


def _stretched(lines: Value, count: int) -> Value:
    """Resize [lines, bytes] to [count, bytes]."""
    places, weights = _taps(size_of(lines, 0), count, f"{lines.shape[0]} taps")
    # MatMulInteger takes bytes, so each weight is split in three. Floats would need 8 times the memory.
    weights = apply("Unsqueeze", weights, integers([1]), shape=(count, 1, weights.shape[1]))
    digits = cast(elementwise("Div", weights, integers(_BYTE_PLACES)), np.uint8)
    shape = (count, len(_BYTE_PLACES), lines.shape[1])
    parts = apply("MatMulInteger", digits, take(lines, places), shape=shape, dtype=np.int32)
    parts = elementwise("Mul", parts, constant(_BYTE_PLACES, np.int32))
    first, second, third = (take(parts, integers(place), 1) for place in range(len(_BYTE_PLACES)))
    sums = elementwise("Add", elementwise("Add", first, second), elementwise("Add", third, _WHOLE // 2))
    return cast(elementwise("Min", elementwise("Div", sums, _WHOLE), 255), np.uint8)


def _taps(size: Value, count: int, taps: str) -> tuple[Value, Value]:
    """For each new line, the old lines that it reads and their weights: int64 [count, taps]."""
    scale = elementwise("Div", cast(size, np.float64), count)
    reach = elementwise("Max", scale, 1)
    centres = elementwise("Mul", constant(np.arange(count)[:, None] + 0.5), scale)
    starts = cast(elementwise("Add", elementwise("Sub", centres, reach), 0.5), np.int64)
    most = elementwise("Add", cast(elementwise("Mul", reach, 2), np.int64), 2)
    steps = apply("Range", integers(0), most, integers(1), shape=(taps,))
    places = elementwise("Add", elementwise("Max", starts, 0), steps)

    offsets = elementwise("Add", elementwise("Sub", cast(places, np.float64), centres), 0.5)
    distances = elementwise("Abs", elementwise("Mul", offsets, elementwise("Div", 1, reach)))
    is_inside = cast(elementwise("Less", places, size, dtype=bool), np.float64)
    heights = elementwise("Mul", clip(elementwise("Sub", 1, distances), 0, 1), is_inside)
    shares = elementwise("Div", heights, apply("ReduceSum", heights, integers([1]), shape=(count, 1)))
    weights = cast(elementwise("Add", elementwise("Mul", shares, _WHOLE), 0.5), np.int64)
    return elementwise("Min", places, elementwise("Sub", size, 1)), weights
