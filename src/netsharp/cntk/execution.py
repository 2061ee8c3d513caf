"""Moved."""

from netsharp.cntk.core.execution import Executable

__all__ = ["Executable"]
