"""Files become arrays. Importing this package doesn't import Polars."""

from netsharp.data.dataset import Dataset

__all__ = ["Dataset"]
