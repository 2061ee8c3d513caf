"""Whatever is passed as X to a model that takes images, turned into a Dataset."""

from typing import Any

from netsharp.data import Dataset
from netsharp.data.kinds import ImageFormat
from netsharp.data.photos import as_photos
from netsharp.errors import NetsharpError
from netsharp.model.inputs import as_dataset


def photo_dataset(
    X: Any, y: Any, image: ImageFormat, threads: int | None, *, labelled: bool = False
) -> Dataset:
    """X is photos of any kind, a Dataset, or flat rows of pixels in the format's order.

    `labelled` is for scoring: without y, a folder's labels are its class folders, and its test split is used.
    """
    photos = as_photos(X, labelled=labelled and y is None)
    if photos is not None:
        return as_dataset((photos.for_scoring() if labelled else photos).decoded(image, threads), y)
    if (
        isinstance(X, Dataset)
        or getattr(X, "ndim", 2) == 2
        and not isinstance(X, str)
        and not hasattr(X, "__fspath__")
    ):
        dataset = as_dataset(X, y)
        if dataset.features.shape[1] == image.channels * image.height * image.width:
            return dataset
    raise NetsharpError("this model takes photos")
