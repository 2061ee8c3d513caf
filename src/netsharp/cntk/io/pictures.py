"""A map file's photos as a stream: blue, green and red planes of 0 to 255, as CNTK got them from OpenCV."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from netsharp.cntk.io.streams import StreamInformation
from netsharp.cntk.io.transforms import Crop, Scale, Transform
from netsharp.cntk.mistakes import users_line
from netsharp.data.kinds import ImageFormat
from netsharp.data.photos import Photos
from netsharp.data.photos.pixels import BrokenPhoto, read_pixels, read_size
from netsharp.errors import NetsharpError
from netsharp.graph import Array

_KEPT_BYTES = 1_000_000_000
"""Of decoded photos. The rest are decoded again for each sweep."""


def picture_stream(name: str, photos: Photos, transforms: Sequence[Any]) -> StreamInformation:
    if not all(isinstance(transform, Transform) for transform in transforms):
        raise NetsharpError(f"{users_line()}: the transforms must come from C.io.transforms")
    sizing = [transform for transform in transforms if isinstance(transform, Crop | Scale)]
    if not sizing or not isinstance(last := sizing[-1], Scale):
        raise NetsharpError(f"{users_line()}: photos need a scale transform, after any crop")
    shape = last.channels, last.height, last.width
    return StreamInformation(name, shape, _Pictures(photos, transforms, last.channels, prod(shape)))


class _Pictures:
    def __init__(self, photos: Photos, transforms: Sequence[Transform], channels: int, size: int) -> None:
        self._photos, self._channels, self._size = photos, channels, size
        fixed = next((at for at, transform in enumerate(transforms) if transform.is_random), len(transforms))
        self._fixed, self._varying = transforms[:fixed], transforms[fixed:]
        self._kept: dict[int, Array] = {}
        self._room = _KEPT_BYTES

    def __call__(self, rows: Array, seed: Sequence[int]) -> Array:
        rng, values = np.random.default_rng(seed), np.empty((len(rows), self._size), np.float32)
        for place, row in enumerate(rows.tolist()):
            pixels = self._kept[row] if row in self._kept else self._prepared(row, rng)
            for transform in self._varying:
                pixels = transform(pixels, rng)
            values[place] = pixels.transpose(2, 0, 1).reshape(-1)
        return values

    def _prepared(self, row: int, rng: np.random.Generator) -> Array:
        source = self._photos.sources[row]
        try:
            pixels = read_pixels(source, ImageFormat(self._channels, *read_size(source)))
        except BrokenPhoto as fault:
            broken = self._photos.describe_faults({row: str(fault)})
            raise NetsharpError(
                f"{self._photos.origin}: cannot read {broken}; replace or remove it"
            ) from None
        pixels = np.broadcast_to(pixels, (*pixels.shape[:2], self._channels))[..., ::-1]
        for transform in self._fixed:
            pixels = transform(pixels, rng)
        if pixels.nbytes <= self._room:
            self._kept[row], self._room = pixels.copy(), self._room - pixels.nbytes
        return pixels
