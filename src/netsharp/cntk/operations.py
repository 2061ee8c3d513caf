"""Moved."""

from netsharp.cntk.core.functions import alias

__all__ = ["alias"]
