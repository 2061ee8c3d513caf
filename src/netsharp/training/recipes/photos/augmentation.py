"""Changing photos at random inside the training step, and in fixed ways for prediction."""

import math
from dataclasses import dataclass

from netsharp import graph as g
from netsharp.graph import BATCH, Node

_STREAM = 0x70686F
_MIDDLE_GREY = 128
_SHIFT = 0.08
"""The most, as a share of the side."""
_ZOOM, _LIGHT, _TINT = 0.1, 0.3, 0.06
"""Logarithms of the largest factors."""


@dataclass(frozen=True)
class Symmetry:
    """The changes after which the photos still look like others of their class."""

    mirrors: bool
    turns: bool


@dataclass(frozen=True)
class Change:
    """Each part is [batch, 1]. All but `mirror` are zero where nothing changes."""

    mirror: Node
    """-1 to swap left and right, else 1."""
    angle: Node
    slight: tuple[Node, ...]
    """From -1 to 1: the shifts down and to the right, the zoom, brightness, contrast and two tints."""


def random_change(symmetry: Symmetry) -> Change:
    draws = g.uniform((9,), _STREAM) * 2 - 1
    side, angle, *slight = (g.slice_axis(draws, 1, n, n + 1) for n in range(draws.shape[1]))
    return Change(
        g.select(side < 0, -1, 1) if symmetry.mirrors else _for_all(1),
        angle * math.pi if symmetry.turns else _for_all(0),
        tuple(slight),
    )


def views(image: Node, symmetry: Symmetry) -> list[tuple[Node, Change]]:
    """The forms of the image whose answers prediction averages."""
    forms = [(image, 1, 0.0)]
    if symmetry.turns:
        forms.append((_reversed(_reversed(image, 3), 2), 1, math.pi))
    if symmetry.mirrors:
        forms += [(_reversed(form, 3), -1, angle) for form, _, angle in forms]
    return [(form, Change(_for_all(mirror), _for_all(angle), ())) for form, mirror, angle in forms]


def changed(image: Node, change: Change) -> Node:
    """`image` is [batch, channels, height, width]. Its edges stretch to fill what comes into view."""
    mirror, angle, down, right, zoom, *light = (
        g.reshape(part, (BATCH, 1, 1, 1)) for part in (change.mirror, change.angle, *change.slight)
    )
    height, width = image.shape[2:]
    scale = g.exp(zoom * _ZOOM)
    cos, sin = g.cos(angle) * scale, g.sin(angle) * scale
    y, x = g.reshape(_from_centre(height), (height, 1)), _from_centre(width)
    rows = (sin * mirror) * x + cos * y + (down * (_SHIFT * height) + (height - 1) / 2)
    columns = (cos * mirror) * x - sin * y + (right * (_SHIFT * width) + (width - 1) / 2)
    return _relit(_sampled(image, rows, columns), *light)


def _relit(image: Node, brightness: Node, contrast: Node, blueness: Node, greenness: Node) -> Node:
    gain = g.exp(contrast * _LIGHT)
    lit = image * gain + (brightness * _LIGHT + 1 - gain) * _MIDDLE_GREY
    if image.shape[1] == 1:
        return lit
    channel = g.reshape(_from_centre(3), (3, 1, 1))
    return lit * g.exp((blueness * channel + greenness * (2 / 3 - abs(channel))) * _TINT)


def _sampled(image: Node, rows: Node, columns: Node) -> Node:
    """The image at these places, [batch, 1, height, width], mixed from the four nearest pixels."""
    _, channels, height, width = image.shape
    (top, down), (left, right) = _cell_and_share(rows, height), _cell_and_share(columns, width)
    planes = g.reshape(g.iota(channels) * (height * width), (channels, 1, 1))
    corner, flat = top * width + left, g.reshape(image, (BATCH, channels * height * width))

    def along_row(start: int) -> Node:
        first, second = (g.gather_in_rows(flat, corner + (planes + (start + n))) for n in (0, 1))
        return first + (second - first) * right

    upper = along_row(0)
    return upper + (along_row(width) - upper) * down


def _cell_and_share(places: Node, size: int) -> tuple[Node, Node]:
    inside = g.minimum(g.maximum(places, 0), size - 1)
    cell = g.floor(inside)
    return g.cast(cell, "int32"), inside - cell


def _from_centre(size: int) -> Node:
    return g.cast(g.iota(size), "float32") - (size - 1) / 2


def _reversed(image: Node, axis: int) -> Node:
    order = [axis, *(other for other in range(4) if other != axis)]
    size = image.shape[axis]
    backwards = g.gather(g.transpose(image, order), size - 1 - g.iota(size))
    return g.transpose(backwards, [order.index(other) for other in range(4)])


def _for_all(value: float) -> Node:
    return g.broadcast(g.constant(value), (BATCH, 1))
