"""Moved."""

from netsharp.cntk.core.lowering import Lowering
from netsharp.cntk.core.rules import as_result

__all__ = ["Lowering", "as_result"]
