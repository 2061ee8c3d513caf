"""Moved."""

from netsharp.cntk.core.functions import Function

__all__ = ["Function"]
