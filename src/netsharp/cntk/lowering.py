"""Moved."""

from netsharp.cntk.core.lowering import Lowering

__all__ = ["Lowering"]
