"""Moved."""

from netsharp.cntk.core.functions import Operation, alias

__all__ = ["Operation", "alias"]
