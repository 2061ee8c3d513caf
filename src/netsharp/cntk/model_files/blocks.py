"""Moved."""

from netsharp.cntk.ops.functions import block_output

holding = block_output
__all__ = ["holding"]
