"""Finding and decoding photos, for training and prediction alike. Importing this doesn't import Pillow."""

from netsharp.data.photos.photos import Photos
from netsharp.data.photos.sources import as_photos, find_photos, holds_photos

__all__ = ["Photos", "as_photos", "find_photos", "holds_photos"]
