"""Finding from the training photos whether mirroring and turning leave their answers as they are.

Ridge regression learns the targets from the photos' edges. Each photo is then scored, by a fit that leaves
it out, as it is and changed. A change is harmless if the score stays.
"""

import math

import numpy as np

from netsharp.graph import Array
from netsharp.training.recipes.photos.augmentation import Symmetry

_CELLS = 4
_THUMBNAIL_SIDE = 32
_LEAST_KEPT = 0.6
"""Of the score. Coins keep about 0.9 when turned, and animals and digits 0.2."""
_STANDARD_ERRORS = 2
_LONGEST_TURNED = 1.4
"""Turning a longer photo would hide much of it."""


def find_symmetry(images: Array, targets: Array) -> Symmetry:
    """`images` is [rows, channels, height, width]. Integer targets are classes."""
    grey = images.mean(1, dtype=np.float32)
    height, width = grey.shape[1:]
    if min(height, width) <= _CELLS:
        return Symmetry(mirrors=False, turns=False)
    grey = _shrunk(grey, _THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
    probe = _Probe(grey, targets)
    # Mirroring suits most photos and turning few, so one needs evidence against it and the other for it.
    mirrors = not (probe.has_learned and _is_clearly_positive(-probe.surplus(grey[:, :, ::-1])))
    may_turn = probe.has_learned and max(height, width) <= _LONGEST_TURNED * min(height, width)
    turns = may_turn and all(_is_clearly_positive(probe.surplus(np.rot90(grey, n, (1, 2)))) for n in (1, 2))
    return Symmetry(mirrors, turns)


class _Probe:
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
        """By how much each changed photo's score passes the least that it should keep."""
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
    """Their strength in four directions, in each of a few cells."""
    a, b, c, d = grey[:, :-1, :-1], grey[:, :-1, 1:], grey[:, 1:, :-1], grey[:, 1:, 1:]
    cells = [_shrunk(abs(x), _CELLS, _CELLS) for x in (a + b - c - d, a - b + c - d, a - d, b - c)]
    return np.asarray(np.sqrt(np.stack(cells, 1).reshape(len(grey), -1)))


def _shrunk(maps: Array, height: int, width: int) -> Array:
    """Each cell is the mean of the area that it covers, so shrinking favours no side."""

    def shares(old: int, new: int) -> Array:
        ends = np.arange(new + 1, dtype=np.float32) * (old / new)
        return np.diff(np.clip(ends[:, None] - np.arange(old, dtype=np.float32), 0, 1), axis=0) * (new / old)

    return np.asarray(shares(maps.shape[1], height) @ maps @ shares(maps.shape[2], width).T)
