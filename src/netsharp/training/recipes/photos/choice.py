"""Which network suits a set of photos, and at what size it takes them. This comes before they are decoded."""

import math
from dataclasses import dataclass

from netsharp.data.kinds import ImageFormat
from netsharp.data.photos import Photos
from netsharp.errors import NetsharpError
from netsharp.options import Settings
from netsharp.training.recipes.photos.recipes import REGIMENS, check_settings
from netsharp.training.recipes.photos.weights import UnavailableError, weights_file

NAMES = tuple(REGIMENS)

_MOST_ROWS_FOR_PRETRAINED = 5000
"""Beyond this, fine-tuning takes many minutes, and there are photos enough to learn from."""
_LEAST_SIDE_FOR_PRETRAINED = 64
_SIDES = {"cnn": 96, "resnet18": 192}
"""Of a square with the area that the photos are brought to."""
_MOST_BYTES = 1.25e9


@dataclass(frozen=True)
class PhotoChoice:
    name: str
    image: ImageFormat
    reason: str | None
    """Why this network; None if the user named it."""


def choose_for_photos(photos: Photos, name: str | None, settings: Settings) -> PhotoChoice:
    reason = None
    if name is None:
        name, reason = _suitable_network(photos, settings)
    elif name not in NAMES:
        raise NetsharpError(
            f'there is no built-in network "{name}"; those for photos are {" and ".join(NAMES)}'
        )
    check_settings(name, settings)
    if name == "resnet18":
        weights_file(settings.weights)
    return PhotoChoice(name, _image_format(photos, name, settings), reason)


def _suitable_network(photos: Photos, settings: Settings) -> tuple[str, str]:
    height, width = photos.typical_size
    if settings.weights is not None:
        return "resnet18", "its weights were given"
    if min(height, width) < _LEAST_SIDE_FOR_PRETRAINED:
        return "cnn", f"at {width}x{height} pixels the images are too small to gain much from resnet18"
    if photos.rows > _MOST_ROWS_FOR_PRETRAINED:
        return "cnn", f"{photos.rows:,} photos are enough to learn from scratch, and resnet18 would be slow"
    try:
        weights_file(None)
    except UnavailableError as error:
        return "cnn", f"resnet18 would do better on so few photos, but {error.cause}"
    return "resnet18", f"{photos.rows:,} photos are few, so pretrained weights do better"


def _image_format(photos: Photos, name: str, settings: Settings) -> ImageFormat:
    channels, (height, width) = 1 if photos.is_grey else 3, photos.typical_size
    if settings.image_size:
        scale = settings.image_size / max(height, width)
    else:
        side = min(_SIDES[name], math.sqrt(_MOST_BYTES / (photos.rows * channels)))
        scale = side / math.sqrt(height * width)
        if name == "cnn":  # resnet18 shrinks an image 32 times, so it needs small ones enlarged
            scale = min(1, scale)
    return ImageFormat(channels, max(1, round(height * scale)), max(1, round(width * scale)))
