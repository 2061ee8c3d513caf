"""The transforms that an `ImageDeserializer` applies to each photo's pixels [height, width, channels]."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import sqrt
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from netsharp.cntk.arguments import as_integers
from netsharp.cntk.errors import call_error, refuse
from netsharp.data.formats.file import reading
from netsharp.errors import NetsharpError
from netsharp.graph import Array

__all__ = ["color", "crop", "mean", "scale"]

MOST_PIXELS = 4096 * 4096
_CROP_ATTEMPTS = 10

Range = tuple[float, float]


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise call_error(message)


@dataclass(frozen=True)
class Crop:
    """Cuts out a part of the photo. `side`, `area` and `aspect` are ranges to draw its ratios from."""

    is_moved: bool
    mirrors: bool
    size: tuple[int, ...]
    side: Range
    area: Range
    aspect: Range

    @property
    def is_random(self) -> bool:
        ranges = self.side, self.area, self.aspect
        return self.is_moved or self.mirrors or self.aspect != (1, 1) or any(a < b for a, b in ranges)

    def __call__(self, pixels: Array, rng: np.random.Generator) -> Array:
        rows, columns = pixels.shape[:2]
        attempts = (self._size(rows, columns, rng) for _ in range(_CROP_ATTEMPTS))
        width, height = next(
            ((w, h) for w, h in attempts if 0 < w <= columns and 0 < h <= rows), (columns, rows)
        )
        top, left = (
            int(rng.random() * (spare + 1)) if self.is_moved else spare // 2
            for spare in (rows - height, columns - width)
        )
        part = pixels[top : top + height, left : left + width]
        return part[:, ::-1] if self.mirrors and rng.random() < 0.5 else part

    def _size(self, height: int, width: int, rng: np.random.Generator) -> tuple[int, int]:
        if min(self.size):
            return min(width, self.size[0]), min(height, self.size[-1])
        side, area, aspect = (a + (b - a) * rng.random() for a, b in (self.side, self.area, self.aspect))
        if side or area:
            width = height = int(0.5 + (min(height, width) * side if side else sqrt(height * width * area)))
        if aspect == 1:
            return width, height
        one, other = int(sqrt(width * height * aspect)), int(sqrt(width * height / aspect))
        return (one, other) if rng.random() < 0.5 else (other, one)


def crop(
    crop_type: str = "center",
    crop_size: Any = 0,
    side_ratio: Any = 0.0,
    area_ratio: Any = 0.0,
    aspect_ratio: Any = 1.0,
    jitter_type: str = "none",
    hflip: bool | None = None,
) -> Crop:
    """Cut out a part of the photo.

    A ratio may be a pair, between which "uniratio" draws. Random crops mirror half of the photos.
    """
    kind, jitter = crop_type.lower(), jitter_type.lower()
    if kind == "multiview10":
        refuse("the crop type multiview10", "use center")
    _require(
        kind in ("center", "randomside", "randomarea"), "a crop type is center, randomside or randomarea"
    )
    _require(jitter in ("none", "uniratio"), "a jitter type is none or uniratio")

    def drawn_from(ratio: Any) -> Range:
        ends = np.ravel(ratio).tolist()
        _require(len(ends) in (1, 2) and 0 <= ends[0] <= ends[-1], "a ratio is a number, or two that rise")
        return ends[0], ends[-1 if jitter == "uniratio" else 0]

    side, area, aspect = map(drawn_from, (side_ratio, area_ratio, aspect_ratio))
    size, is_moved = as_integers(crop_size), kind != "center"
    _require(max(*side, *area) <= 1 and aspect[0] > 0, "a crop's ratios must be above 0 and at most 1")
    _require(not (side[1] and area[1]), "a crop takes a ratio of the side or of the area, not both")
    _require(len(size) in (1, 2) and min(size) >= 0, "a crop's size is a width and a height")
    return Crop(is_moved, is_moved if hflip is None else hflip, size, side, area, aspect)


def _cubic(distance: Array) -> Array:
    """Keys's kernel, with OpenCV's sharpness of -0.75."""
    near, far = (1.25 * distance - 2.25) * distance**2 + 1, -0.75 * (distance - 1) * (distance - 2) ** 2
    return np.asarray(np.where(distance <= 1, near, far))


KERNELS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "linear": (2, lambda distance: 1 - distance),
    "nearest": (1, np.ones_like),
    "cubic": (4, _cubic),
    "lanczos": (8, lambda distance: np.sinc(distance) * np.sinc(distance / 4)),
}
"""For each interpolation, how many neighbours it takes along an axis, and their weight by distance."""


@lru_cache(1024)
def _taps(interpolation: str, old: int, new: int) -> tuple[Array, Array]:
    """The old pixels that each new one along an axis is made of, and their weights.

    As in OpenCV, shrinking doesn't average, and the nearest pixel is that at a cell's corner.
    """
    count, kernel = KERNELS[interpolation]
    cells = np.arange(new)[:, None]
    centres = cells * old // new if count == 1 else (cells + 0.5) * old / new - 0.5
    places = np.floor(centres).astype(np.int64) + np.arange(count) - (count - 1) // 2
    weights = kernel(np.abs(places - centres))
    return places.clip(0, old - 1), (weights / weights.sum(1, keepdims=True)).astype(np.float32)


@dataclass(frozen=True)
class Scale:
    width: int
    height: int
    channels: int
    interpolation: str
    mode: str
    pad_value: int
    is_random = False

    def __call__(self, pixels: Array, rng: np.random.Generator) -> Array:
        rows, columns = pixels.shape[:2]
        height, width = self.height, self.width
        if self.mode != "fill":
            factor = (max if self.mode == "crop" else min)(height / rows, width / columns)
            height, width = (max(1, int(size * factor + 0.5)) for size in (rows, columns))
        top, left = max(0, height - self.height) // 2, max(0, width - self.width) // 2
        size = min(width, self.width), min(height, self.height)
        if (rows, columns) != (height, width):
            pixels = self._sampled(pixels, (height, top, size[1]), (width, left, size[0]))
        else:
            pixels = pixels[top : top + size[1], left : left + size[0]]
        if size == (self.width, self.height):
            return pixels
        spare = self.height - size[1], self.width - size[0], 0
        borders = [(cells // 2, cells - cells // 2) for cells in spare]
        if self.pad_value < 0:
            return np.pad(pixels, borders, "edge")
        return np.pad(pixels, borders, constant_values=self.pad_value)

    def _sampled(self, pixels: Array, *axes: tuple[int, int, int]) -> Array:
        """Resample each axis to a new size, of which only a part, from a start, is wanted."""
        scaled = pixels
        for new, start, count in axes:
            places, weights = (x[start : start + count] for x in _taps(self.interpolation, len(scaled), new))
            lines = weights[:, None] @ scaled[places].reshape(*places.shape, -1).astype(np.float32)
            scaled = lines.reshape(count, *scaled.shape[1:]).swapaxes(0, 1)
        return (scaled + 0.5).clip(0, 255).astype(np.uint8) if pixels.dtype == np.uint8 else scaled


def scale(
    width: int,
    height: int,
    channels: int,
    interpolations: str = "linear",
    scale_mode: str = "fill",
    pad_value: int = -1,
) -> Scale:
    """Resize the photo.

    The mode "fill" stretches, "crop" cuts off the rest, and "pad" adds `pad_value`, or for -1 the edge.
    """
    width, height, channels = as_integers((width, height, channels))
    if interpolations.lower() not in KERNELS:
        refuse(f"the interpolation {interpolations}", f"use one of {', '.join(KERNELS)}")
    fits = min(width, height) > 0 and width * height <= MOST_PIXELS
    _require(fits, f"a photo must be scaled to between 1 and {MOST_PIXELS:,} pixels")
    _require(channels in (1, 3), "a photo has 1 or 3 channels")
    _require(scale_mode in ("fill", "crop", "pad"), "a scale mode is fill, crop or pad")
    _require(-1 <= pad_value <= 255, "a pad value is from 0 to 255, or -1 to repeat the edge")
    return Scale(width, height, channels, interpolations.lower(), scale_mode, pad_value)


@dataclass(frozen=True, eq=False)
class Mean:
    pixels: Array
    path: Path
    is_random = False

    def __call__(self, pixels: Array, rng: np.random.Generator) -> Array:
        if pixels.shape != self.pixels.shape:
            raise NetsharpError(
                f"{self.path} is the mean of photos of {self.pixels.shape} (height, width, channels), but "
                f"these are {pixels.shape}; scale them to that first"
            )
        return np.asarray(pixels - self.pixels)


def mean(filename: str | PathLike[str]) -> Mean:
    """Subtract the mean photo that an OpenCV XML file holds."""
    path = Path(filename)
    try:
        with reading(path):
            root = ElementTree.parse(path).getroot()
        shape = [int(root.findtext(name, "")) for name in ("Row", "Col", "Channel")]
        pixels = np.array(root.findtext("MeanImg/data", "").split(), np.float32).reshape(shape)
    except NetsharpError:
        raise
    except (ElementTree.ParseError, ValueError, LookupError):
        raise NetsharpError(
            f"{path} is not a mean file: it must be XML with Row, Col, Channel and a MeanImg of that size"
        ) from None
    return Mean(pixels, path)


@dataclass(frozen=True)
class Color:
    radii: tuple[float, float, float]

    @property
    def is_random(self) -> bool:
        return any(self.radii)

    def __call__(self, pixels: Array, rng: np.random.Generator) -> Array:
        if not self.is_random:
            return pixels
        brightness, contrast, saturation = (radius * (2 * rng.random() - 1) for radius in self.radii)
        lit = (pixels * np.float32(1 + contrast) + np.float32(brightness * pixels.mean())).clip(0, 255)
        top = lit.max(-1, keepdims=True)
        fullest = top / np.maximum(top - lit.min(-1, keepdims=True), 1e-6)
        return np.asarray(top - (top - lit) * np.minimum(1 + saturation, fullest))


def color(
    brightness_radius: float = 0.0, contrast_radius: float = 0.0, saturation_radius: float = 0.0
) -> Color:
    """Change the brightness, the contrast and the saturation at random, each by up to the share given."""
    radii = brightness_radius, contrast_radius, saturation_radius
    _require(0 <= min(radii) <= max(radii) <= 1, "a colour's radius must be from 0 to 1")
    return Color(radii)


Transform = Crop | Scale | Mean | Color
