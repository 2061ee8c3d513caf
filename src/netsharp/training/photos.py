"""Decoding photos for training, once the network that decides their size is known."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from netsharp import nn
from netsharp.data import Dataset
from netsharp.data.photos import Photos
from netsharp.data.schema import ImageFormat
from netsharp.errors import NetsharpError, Option
from netsharp.frontends.netsharp import Script
from netsharp.graph import Shape
from netsharp.model.script_file import stated_schema
from netsharp.options import Settings
from netsharp.training.designers import Net, is_built_in
from netsharp.training.progress import Observer
from netsharp.training.recipes.custom import NetworkMaker
from netsharp.training.recipes.photos import choose_for_photos
from netsharp.training.recipes.photos.saved import SavedNetwork

_USUAL_SIDE = 32
"""For a network of the user's that doesn't give its input's size."""


def choose_format(
    photos: Photos, net: Net, settings: Settings, earlier: ImageFormat | None
) -> tuple[Net, ImageFormat, dict[str, str]]:
    """Returns the network, the format to decode the photos in, and what to tell the user of both.

    Any script has been read by now. A resumed run passes its `earlier` format, and keeps it.
    """
    reason = None
    if net is None or is_built_in(net):
        net, image, reason = choose_for_photos(photos, None if net is None else str(net), settings)
    elif isinstance(net, SavedNetwork):
        assert net.model.schema.image
        if settings.image_size:
            raise NetsharpError("a saved model keeps its size of photo; leave out ", Option("image_size"))
        earlier = image = net.model.schema.image
    else:
        assert isinstance(net, Script | NetworkMaker | nn.Module)
        image = format_for(photos, net, settings.image_size)
    image = earlier or photos.fitted(image, settings.threads)
    facts = {
        "Photos": f"resized to {image.width} by {image.height}, {'grey' if image.channels == 1 else 'colour'}"
    }
    if image.levels:
        facts["Photos"] += f", with {image.levels[0][0]:,g} as black and {image.levels[-1][0]:,g} as white"
    if reason:
        facts["Choice"] = f"{net}: {reason}"
    return net, image, facts


def decode_photos(
    photos: Photos,
    validation: Dataset | Photos | None,
    image: ImageFormat,
    settings: Settings,
    observer: Observer | None,
) -> tuple[Dataset, Dataset | None]:
    """Returns the training and the validation data. A folder of photos may bring its own for validation."""
    progress = observer.decoded if observer else None
    dataset = photos.decoded(image, settings.threads, progress)
    if validation is None and settings.validation_fraction is None:
        validation = photos.splits.get("validation")
    if isinstance(validation, Photos):
        validation = validation.decoded(image, settings.threads, progress)
        dataset = replace(dataset, notes=(*dataset.notes, *validation.notes))
    return dataset, validation


class Looks(Protocol):
    """The facts about some photos that decide their format."""

    @property
    def typical_size(self) -> tuple[int, int]: ...
    @property
    def is_grey(self) -> bool: ...


def format_for(photos: Looks, net: Script | NetworkMaker | nn.Module, size: int | None) -> ImageFormat:
    """Returns the size and colours that photos are brought to for a network of the user's."""
    stated = stated_schema(net) if isinstance(net, Script) else None
    shapes = [None] if isinstance(net, nn.Module) else _input_shapes(net)
    if shapes == [None] and not (stated and stated.image):
        height, width = photos.typical_size
        zoom = (size or min(_USUAL_SIDE, max(height, width))) / max(height, width)
        height, width = (max(1, round(zoom * side)) for side in (height, width))
        return ImageFormat(1 if photos.is_grey else 3, height, width)
    image = stated.image if stated and stated.image else _format_of(shapes)
    if size not in (None, max(image.height, image.width)):
        raise NetsharpError(
            f"the image size is {size}, but the network's input takes photos of {image.width} by "
            f"{image.height} pixels; leave the size out, or change the input"
        )
    return image


def _input_shapes(net: Script | NetworkMaker) -> Sequence[Shape | None]:
    return net.input_shapes if isinstance(net, Script) else [net.input_shape]


def _format_of(shapes: Sequence[Shape | None]) -> ImageFormat:
    match shapes:
        case [(1 | 3 as channels, height, width)]:
            return ImageFormat(channels, height, width)
        case [(height, width, 1 | 3 as channels)]:
            return ImageFormat(channels, height, width, channels_last=True)
        case [(height, width)]:
            return ImageFormat(1, height, width)
        case [(height, width), green, blue] if green == blue == (height, width):
            return ImageFormat(3, height, width)
        case [(nodes,)]:
            for channels in (1, 3):
                if (side := math.isqrt(nodes // channels)) ** 2 * channels == nodes:
                    return ImageFormat(channels, side, side)
    shown = " and ".join(str(list(shape)) if shape else "auto" for shape in shapes)
    raise NetsharpError(
        f"photos cannot feed an input of shape {shown}; make it [3, height, width] for colour or "
        "[height, width] for grey"
    )
