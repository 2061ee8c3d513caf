"""The rules for ONNX's operators. Importing this fills the table in `rules.py`."""

from netsharp.frontends.onnx.operators import arithmetic, classic, indexing, layers, loops, shapes, trees

__all__ = ["arithmetic", "classic", "indexing", "layers", "loops", "shapes", "trees"]
