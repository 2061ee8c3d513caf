"""Moved."""

from netsharp.cntk.core.functions import chain

chained = chain
__all__ = ["chained"]
