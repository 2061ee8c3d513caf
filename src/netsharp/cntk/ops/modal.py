"""Moved."""

from netsharp.cntk.ops.stateful import one_minus_exp

__all__ = ["one_minus_exp"]
