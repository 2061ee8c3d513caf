"""Data augmentation, which changes photos at random in training and in fixed ways for prediction.

The changes are graph, so they run inside the compiled step. The photos themselves show which ones suit them.
"""

import math
from dataclasses import dataclass

import numpy as np

from netsharp import graph as g
from netsharp.graph import BATCH, Array, Node

_STREAM = 0x70686F
_MIDDLE_GREY = 128
_SHIFT = 0.08
"""The largest shift, as a share of the side."""
_ZOOM, _LIGHT, _TINT = 0.1, 0.3, 0.06
"""The logarithms of the largest factors."""

_CELLS = 4
_THUMBNAIL_SIDE = 32
_LEAST_KEPT = 0.6
"""The share of the score that a harmless change keeps. Turned coins keep 0.9, and animals and digits 0.2."""
_STANDARD_ERRORS = 2
_LONGEST_TURNED = 1.4
"""Turning a longer photo would hide much of it."""


@dataclass(frozen=True)
class Symmetry:
    """The changes after which the photos still look like others of their class."""

    mirrors: bool
    turns: bool


@dataclass(frozen=True)
class Change:
    """How each photo of a batch is changed. Each part is [batch, 1]."""

    mirror: Node
    """This is -1 to swap left and right, and otherwise 1."""
    angle: Node
    slight: tuple[Node, ...]
    """The shifts down and to the right, the zoom, brightness, contrast and two tints, each from -1 to 1."""


def random_change(symmetry: Symmetry) -> Change:
    draws = g.uniform((9,), _STREAM) * 2 - 1
    side, angle, *slight = (g.slice_axis(draws, 1, n, n + 1) for n in range(draws.shape[1]))
    return Change(
        g.select(side < 0, -1, 1) if symmetry.mirrors else _for_all(1),
        angle * math.pi if symmetry.turns else _for_all(0),
        tuple(slight),
    )


def views(image: Node, symmetry: Symmetry) -> list[tuple[Node, Change]]:
    """Returns the forms of the image whose answers prediction averages."""
    forms = [(image, 1, 0.0)]
    if symmetry.turns:
        forms.append((_reversed(_reversed(image, 3), 2), 1, math.pi))
    if symmetry.mirrors:
        forms += [(_reversed(form, 3), -1, angle) for form, _, angle in forms]
    return [(form, Change(_for_all(mirror), _for_all(angle), ())) for form, mirror, angle in forms]


def changed(image: Node, change: Change) -> Node:
    """Changes images of [batch, channels, height, width].

    Their edges stretch to fill what comes into view.
    """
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
    """Samples the image bilinearly at these places, which are [batch, 1, height, width]."""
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


def find_symmetry(images: Array, targets: Array) -> Symmetry:
    """Finds whether mirroring and turning leave the photos' answers as they are.

    `images` is [rows, channels, height, width], and integer targets are classes.
    """
    grey = images.mean(1, dtype=np.float32)
    height, width = grey.shape[1:]
    if min(height, width) <= _CELLS:
        return Symmetry(mirrors=False, turns=False)
    grey = _shrunk(grey, _THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
    probe = _RidgeProbe(grey, targets)
    # Mirroring suits most photos and turning few, so one needs evidence against it and the other for it.
    mirrors = not (probe.has_learned and _is_clearly_positive(-probe.surplus(grey[:, :, ::-1])))
    may_turn = probe.has_learned and max(height, width) <= _LONGEST_TURNED * min(height, width)
    turns = may_turn and all(_is_clearly_positive(probe.surplus(np.rot90(grey, n, (1, 2)))) for n in (1, 2))
    return Symmetry(mirrors, turns)


class _RidgeProbe:
    """A ridge regression from the photos' edges to their targets.

    Each photo is scored by a fit that leaves it out, as it is and changed. A change is harmless if the score
    stays.
    """

    def __init__(self, grey: Array, targets: Array) -> None:
        if targets.dtype.kind == "i":
            wanted = targets[:, None] == np.unique(targets)
        else:
            wanted = targets / np.maximum(targets.std(0), np.finfo(np.float32).tiny)
        self._wanted = (wanted - wanted.mean(0)).reshape(len(grey), -1)
        edges = _edges(grey)
        self._mean, self._spread = edges.mean(0), edges.std(0) + 0.01
        self._known = (edges - self._mean) / self._spread
        self._inverse = np.linalg.inv(self._likeness(grey) + np.eye(len(grey)))
        self._plain = self._scores(grey)
        self.has_learned = _is_clearly_positive(self._plain)

    def surplus(self, changed: Array) -> Array:
        """Returns how far each changed photo's score is above the least that it should keep."""
        return self._scores(changed) - _LEAST_KEPT * self._plain

    def _likeness(self, grey: Array) -> Array:
        return np.asarray((_edges(grey) - self._mean) / self._spread @ self._known.T / len(self._mean))

    def _scores(self, grey: Array) -> Array:
        likeness, coefficients = self._likeness(grey), self._inverse @ self._wanted
        own_part = (likeness * self._inverse).sum(1) / self._inverse.diagonal()
        return np.asarray(
            ((likeness @ coefficients - own_part[:, None] * coefficients) * self._wanted).sum(1)
        )


def _is_clearly_positive(values: Array) -> bool:
    return bool(values.mean() > _STANDARD_ERRORS * values.std() / math.sqrt(len(values)))


def _edges(grey: Array) -> Array:
    """Measures the strength of edges in four directions, in each of a few cells."""
    a, b, c, d = grey[:, :-1, :-1], grey[:, :-1, 1:], grey[:, 1:, :-1], grey[:, 1:, 1:]
    cells = [_shrunk(abs(x), _CELLS, _CELLS) for x in (a + b - c - d, a - b + c - d, a - d, b - c)]
    return np.asarray(np.sqrt(np.stack(cells, 1).reshape(len(grey), -1)))


def _shrunk(maps: Array, height: int, width: int) -> Array:
    """Makes each cell the mean of the area that it covers, so that shrinking favours no side."""

    def shares(old: int, new: int) -> Array:
        ends = np.arange(new + 1, dtype=np.float32) * (old / new)
        return np.diff(np.clip(ends[:, None] - np.arange(old, dtype=np.float32), 0, 1), axis=0) * (new / old)

    return np.asarray(shares(maps.shape[1], height) @ maps @ shares(maps.shape[2], width).T)
