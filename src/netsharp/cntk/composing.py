"""Moved."""

from netsharp.cntk.core.functions import chain, combine

chained = chain
__all__ = ["chained", "combine"]
