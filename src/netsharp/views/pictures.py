"""Rows that are pictures, and a first layer's weights as pictures."""

import base64
import io
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from netsharp import graph as g
from netsharp.data.dataset import Features, dense_rows
from netsharp.data.digits import SIDE as DIGITS_SIDE
from netsharp.data.schema import NUMBER, ImageFormat
from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import parse_script
from netsharp.graph import Array, Node, Shape
from netsharp.graph.convolution import Convolve
from netsharp.graph.layout import Reshape
from netsharp.graph.leaves import State
from netsharp.graph.products import MatMul
from netsharp.model import Model, Schema
from netsharp.model.predictor import TRAINING_ROWS

_PIXEL_NAME = re.compile(r"(?i)(pixel|pix|px)[ _]?\d[\d_]*|\d+x\d+")
_LEAST_SIDE = 8
_LEAST_UNNAMED_SIDE = 16
"""Smaller squares of unnamed columns are as likely to be something other than pictures."""
_LONGEST_SCRIPT_REREAD = 100_000
_SAMPLED_ROWS = 100
_THUMBNAIL_SIDE = 128
_MOST_FILTERS = 64
_NEGATIVE, _POSITIVE, _NEUTRAL = (37, 84, 199), (214, 84, 22), (244, 243, 240)


def picture_format(
    schema: Schema, source: str | None = None, features: Features = None
) -> ImageFormat | None:
    """How a model's rows are pictures, if they are. Its Net# `source` and its `features` help to tell."""
    if schema.image or schema.takes_tensors or any(column != NUMBER for column in schema.columns or ()):
        return schema.image
    declared = _input_shapes(source) if source else [x.shape for x in schema.inputs]
    image = format_of_shape(declared[0] or ()) if len(declared) == 1 else None
    if image and min(image.height, image.width) >= _LEAST_SIDE:
        return image
    side, names = math.isqrt(schema.feature_count), schema.feature_names
    if side * side != schema.feature_count or side < _LEAST_SIDE:
        return None
    if names:
        return ImageFormat(1, side, side) if all(map(_PIXEL_NAME.fullmatch, names)) else None
    if features is not None and features.dtype != np.uint8:
        sample = dense_rows(features, np.arange(min(features.shape[0], _SAMPLED_ROWS)))
        if not 0 <= sample.min() <= sample.max() <= 1:
            return None
    return ImageFormat(1, side, side) if side >= _LEAST_UNNAMED_SIDE or side == DIGITS_SIDE else None


def format_of_shape(shape: Shape) -> ImageFormat | None:
    match shape:
        case (height, width):
            return ImageFormat(1, height, width)
        case (1 | 3 as channels, height, width):
            return ImageFormat(channels, height, width)
        case (height, width, 1 | 3 as channels):
            return ImageFormat(channels, height, width, channels_last=True)
    return None


def _input_shapes(source: str) -> list[Shape | None]:
    with suppress(NetsharpError):  # a model's script has lost its weights, and may not stand without them
        return parse_script(source).input_shapes if len(source) <= _LONGEST_SCRIPT_REREAD else []
    return []


def as_pictures(features: Array, image: ImageFormat, brightest: float | None = None) -> Array:
    """Rows as bytes of [rows, height, width, channels], with their whole range from black to `brightest`."""
    values = np.nan_to_num(features.astype(np.float32)).reshape(-1, *image.shape)
    low, high = values.min(initial=0), brightest or values.max(initial=0)
    pixels = np.clip((values - low) * (255 / (high - low or 1)), 0, 255).round().astype(np.uint8)
    return np.asarray(pixels if image.channels_last else pixels.transpose(0, 2, 3, 1))


def data_url(picture: Array) -> str:
    """A thumbnail as a data URL, from bytes of [height, width, channels]."""
    from PIL import Image

    image, file = Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture), io.BytesIO()
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


@dataclass(frozen=True, eq=False)
class Filters:
    """A first layer's weights as pictures."""

    pictures: Sequence[Array]
    """The pictures of the first few filters, of which there are `count`."""
    count: int
    are_kernels: bool
    """Whether they are a convolution's. Otherwise each is the weights from every pixel into one node."""
    are_coloured: bool


def first_filters(model: Model, image: ImageFormat) -> Filters | None:
    """The first layer's filters, if they are pictures. They are found in the graph, for any front end."""
    arrays = model.predictor.arrays
    products = (
        node for node in g.walk(model.predictor.program.roots) if isinstance(node.op, Convolve | MatMul)
    )
    first = next(products, None)
    if first is None or TRAINING_ROWS in arrays or (name := _only_state(first.operands[1])) is None:
        return None
    shape, are_kernels = first.operands[1].shape, isinstance(first.op, Convolve)
    if are_kernels and len(shape) == 5 and shape[2] in (1, 3):
        weights = arrays[name].reshape(-1, *shape[2:]).transpose(0, 2, 3, 1)
    elif not are_kernels and len(shape) == 2 and shape[0] == model.schema.feature_count:
        weights = arrays[name].reshape(shape).T.reshape(-1, *image.shape)
        weights = weights if image.channels_last else weights.transpose(0, 2, 3, 1)
    else:
        return None
    return Filters(
        list(map(_coloured, weights[:_MOST_FILTERS])), len(weights), are_kernels, weights.shape[3] == 3
    )


def _only_state(node: Node) -> str | None:
    """The name of the array that the node is, but for its shape."""
    while isinstance(node.op, Reshape):
        node = node.operands[0]
    return g.name_of(node) if isinstance(node.op, State) else None


def _coloured(weights: Array) -> Array:
    signed = weights / (np.abs(weights).max() or 1)
    if weights.shape[2] == 3:
        return np.asarray(127.5 * (1 + signed)).astype(np.uint8)
    shades = _NEUTRAL + np.abs(signed) * (np.where(signed < 0, _NEGATIVE, _POSITIVE) - _NEUTRAL)
    return np.asarray(shades).astype(np.uint8)
