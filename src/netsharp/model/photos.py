"""Whatever is passed as X to a model that takes images, turned into a Dataset."""

import os
from math import prod
from typing import Any

from netsharp.data import Dataset
from netsharp.data.photos import as_photos
from netsharp.data.schema import ImageFormat
from netsharp.errors import NetsharpError
from netsharp.model.inputs import as_dataset

_PHOTOS = (
    "give the path of an image, a folder or a zip, a list of paths or of Pillow images, "
    "or uint8 arrays of [photos, height, width, 3]"
)


def photo_dataset(
    X: Any, y: Any, image: ImageFormat, threads: int | None, *, labelled: bool = False
) -> Dataset:
    """Convert X, which is photos of any kind, a Dataset, or flat rows of pixels in the format's order.

    `labelled` is for scoring: without y, a folder's labels are its class folders, and its test split is used.
    """
    photos = as_photos(X, labelled=labelled and y is None)
    if photos is not None:
        photos = photos.for_scoring() if labelled and y is None else photos
        return as_dataset(photos.decoded(image, threads), y)
    if isinstance(X, str | os.PathLike):
        fault = "holds none" if os.path.exists(X) else "doesn't exist"  # noqa: PTH110
        raise NetsharpError(f"this model takes photos, but {os.fspath(X)} {fault}; {_PHOTOS}")
    first = X[0] if isinstance(X, list | tuple) and X else None
    if getattr(X, "ndim", 0) > 2 or getattr(first, "ndim", 0) > 1:
        array = X if first is None else first
        raise NetsharpError(
            f"this model takes photos, but X holds {array.dtype} of shape {list(array.shape)}; {_PHOTOS}"
        )
    dataset = as_dataset(X, y)
    if dataset.features.shape[1] != prod(image.shape) or dataset.image not in (None, image):
        raise NetsharpError(
            f"this model takes photos, but {dataset.origin} has rows of {dataset.features.shape[1]:,} "
            f"features that are not pixels of {list(image.shape)}; {_PHOTOS}"
        )
    return dataset
