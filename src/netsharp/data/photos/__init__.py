"""Finding and decoding photos, for training and prediction alike. Importing this doesn't import Pillow."""

from netsharp.data.photos.finding import as_photos, find_photos, holds_photos
from netsharp.data.photos.photos import Photos

__all__ = ["Photos", "as_photos", "find_photos", "holds_photos"]
