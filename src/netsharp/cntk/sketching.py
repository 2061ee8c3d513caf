"""Moved."""

from netsharp.cntk.diagram import sketch_of_function

__all__ = ["sketch_of_function"]
