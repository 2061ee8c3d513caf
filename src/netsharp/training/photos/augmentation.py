"""Changing photos at random inside the training step, and in fixed ways for prediction."""

import math
from dataclasses import dataclass

from netsharp import graph as g
from netsharp.graph import BATCH, Node, Shape

_STREAM = 0x70686F
H = dict(shift=0.08, zoom=0.1, light=0.2, views=4, near=0, tint=0.0)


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
    if symmetry.turns and H["views"] > 2:
        forms.append((_reversed(_reversed(image, 3), 2), 1, math.pi))
    if symmetry.mirrors:
        forms += [(_reversed(form, 3), -1, angle) for form, _, angle in forms]
    return [(form, Change(_for_all(mirror), _for_all(angle), ())) for form, mirror, angle in forms]


def changed(image: Node, change: Change) -> Node:
    """`image` is [batch, channels, height, width]. Its edges stretch to fill what comes into view."""
    height, width = image.shape[2:]
    mirror, angle, down, right, zoom, brightness, contrast, warmth, greenness = (
        g.reshape(part, (BATCH, 1, 1)) for part in (change.mirror, change.angle, *change.slight)
    )
    scale = g.exp(zoom * H["zoom"])
    cos, sin = g.cos(angle) * scale, g.sin(angle) * scale
    y, x = g.reshape(_from_centre(height), (height, 1)), _from_centre(width)
    rows = (sin * mirror) * x + cos * y + (down * (H["shift"] * height) + (height - 1) / 2)
    columns = (cos * mirror) * x - sin * y + (right * (H["shift"] * width) + (width - 1) / 2)
    gain = g.exp(contrast * H["light"])
    lift = (brightness * H["light"] + 1 - gain) * 128
    lit = _sampled(image, rows, columns) * _spread(gain) + _spread(lift)
    if image.shape[1] == 1:
        return lit
    channel = g.reshape(_from_centre(3), (3, 1, 1))
    return lit * g.exp((_spread(warmth) * channel + _spread(greenness) * (2 / 3 - abs(channel))) * H["tint"])


def _sampled(image: Node, rows: Node, columns: Node) -> Node:
    """The image at these places, [batch, height, width], mixed from the four nearest pixels."""
    _, channels, height, width = image.shape
    (top, down), (left, right) = _cell_and_share(rows, height), _cell_and_share(columns, width)
    planes = g.reshape(g.iota(channels) * (height * width), (channels, 1, 1))
    corner, flat = top * width + left, g.reshape(image, (BATCH, channels * height * width))

    def along_row(start: int) -> Node:
        first, second = (g.gather_in_rows(flat, corner + (planes + (start + n))) for n in (0, 1))
        return first + (second - first) * right

    if H["near"]:
        return g.gather_in_rows(flat, corner + planes + g.cast(down + 0.5, "int32") * width + g.cast(right + 0.5, "int32"))
    upper = along_row(0)
    return upper + (along_row(width) - upper) * down


def _cell_and_share(places: Node, size: int) -> tuple[Node, Node]:
    inside = g.minimum(g.maximum(_spread(places), 0), size - 1)
    cell = g.floor(inside)
    return g.cast(cell, "int32"), inside - cell


def _spread(x: Node) -> Node:
    """Over the channels."""
    shape: Shape = (BATCH, 1, *x.shape[1:])
    return g.reshape(x, shape)


def _from_centre(size: int) -> Node:
    return g.cast(g.iota(size), "float32") - (size - 1) / 2


def _reversed(image: Node, axis: int) -> Node:
    order = [axis, *(other for other in range(4) if other != axis)]
    size = image.shape[axis]
    backwards = g.gather(g.transpose(image, order), size - 1 - g.iota(size))
    return g.transpose(backwards, [order.index(other) for other in range(4)])


def _for_all(value: float) -> Node:
    return g.broadcast(g.constant(value), (BATCH, 1))
